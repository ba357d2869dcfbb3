//! One test's own user: a home, XDG directories and an environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{Outcome, Run, send_signal};

pub const BASE_IMAGE: &str = "localhost/litterbox-base";
pub const BUSYBOX_IMAGE: &str = "localhost/busybox";
const STORE_LOCK: &str = "litterbox/image-names.lock";

/// Worlds share only Podman's store. Dropping one removes its boxes and processes.
pub struct World {
    home: TempDir,
    runtime_dir: TempDir,
    env: BTreeMap<OsString, OsString>,
    /// Then each box that would have a test image has `host_system`, and there is no Podman.
    pub on_host: bool,
}

fn private_directory() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("w").permissions(fs::Permissions::from_mode(0o700));
    builder
}

impl World {
    pub fn new() -> Self {
        Self::with_home(|| private_directory().tempdir().unwrap())
    }

    /// A world whose home is alone on one of the small disks of tests/host/start.sh, at the same path in each run.
    pub fn on_disk(disk: &str) -> Self {
        let disk = PathBuf::from(std::env::var_os("LITTERBOX_TEST_HOST").unwrap_or_default()).join("disks").join(disk);
        Self::with_home(|| private_directory().prefix("home").rand_bytes(0).tempdir_in(disk).unwrap())
    }

    fn with_home(home: impl FnOnce() -> TempDir) -> Self {
        assert!(std::env::var_os("LITTERBOX_TEST_HOST").is_some(), "this test needs the test host: tests/run.sh");
        let mut world = Self {
            home: home(),
            runtime_dir: private_directory().tempdir_in(std::env::var_os("XDG_RUNTIME_DIR").unwrap()).unwrap(),
            env: std::env::vars_os().collect(),
            on_host: std::thread::current().name().is_some_and(|test| test.starts_with("on_host::")),
        };
        // Those who share a store must share its lock, as one user's commands do.
        let lock = world.runtime_dir().join(STORE_LOCK);
        fs::DirBuilder::new().mode(0o700).create(lock.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(world.runtime_dir().with_file_name("image-names.lock"), lock).unwrap();
        world.set_env("TERM", "xterm");
        world.set_env("HOME", world.home().to_owned());
        world.set_env("XDG_RUNTIME_DIR", world.runtime_dir().to_owned());
        world.set_env("XDG_CONFIG_HOME", world.home().join(".config"));
        world.set_env("XDG_DATA_HOME", world.home().join(".local/share"));
        world.set_env("XDG_STATE_HOME", world.home().join(".local/state"));
        // Unlike HOME, this survives the test host's `podman` wrapper.
        world.set_env("LITTERBOX_TEST_WORLD", world.home().to_owned());
        if world.on_host {
            world.add_program("podman", r#"echo "$*" >>"$XDG_RUNTIME_DIR/podman-calls"; exit 1"#);
        }
        world
    }

    /// Gives the world a Podman store in its home, with only the busybox image, for a test that may damage it.
    pub fn with_own_store(mut self) -> Self {
        self.host_sh(&format!("podman save --quiet --output busybox.tar {BUSYBOX_IMAGE}")).ok();
        let wrapper = format!(
            "exec {} --root {:?} --runroot {:?} --storage-driver overlay \
             --storage-opt overlay.skip_mount_home=true \"$@\"\n",
            self.host_sh("command -v podman").ok(),
            self.home().join("store"),
            self.runtime_dir().join("store"),
        );
        self.add_program("podman", &wrapper);
        fs::remove_file(self.runtime_dir().join(STORE_LOCK)).unwrap();
        self.host_sh("podman load --quiet --input busybox.tar && rm busybox.tar && test -d store/overlay-images").ok();
        self
    }

    /// Puts a shell script ahead of the installed program of that name.
    pub fn add_program(&mut self, name: &str, script: &str) {
        let program = self.write(format!("bin/{name}"), format!("#!/bin/sh\n{script}"));
        fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
        self.set_env("PATH", format!("{}/bin:{}", self.home().display(), std::env::var("PATH").unwrap()));
    }

    /// A world with one running box, made from the base template.
    pub fn with_box(name: &str) -> Self {
        let world = Self::new();
        world.add_box(name);
        world
    }

    pub fn add_box(&self, name: &str) {
        if self.on_host {
            self.run(&["define", name, "--host-system"]).ok();
        }
        self.run(&["enter", name, "--create", "--", "true"]).ok();
    }

    /// Goes before a command in a box, for the most power that it can get there.
    pub fn sudo(&self) -> &'static str {
        if self.on_host { "unshare --map-root-user " } else { "sudo " }
    }

    /// The same for the words after `litterbox enter NAME`.
    pub fn as_root(&self) -> Vec<&'static str> {
        if self.on_host { vec!["--", "unshare", "--map-root-user"] } else { vec!["--root", "--"] }
    }

    /// A world with one running busybox box, which is the quickest to make.
    pub fn with_small_box(name: &str) -> Self {
        let world = Self::new();
        world.define(name, &format!("image: {BUSYBOX_IMAGE}"));
        world.sh(name, "true").ok();
        world
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn runtime_dir(&self) -> &Path {
        self.runtime_dir.path()
    }

    /// Sets a variable for all later commands.
    pub fn set_env(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    /// Writes a file beneath the home, making its directories.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Writes a definition: the version line, then `yaml`.
    pub fn define(&self, name: &str, yaml: &str) -> PathBuf {
        let images = ["template: base".to_owned(), format!("image: {BASE_IMAGE}"), format!("image: {BUSYBOX_IMAGE}")];
        let yaml = images
            .iter()
            .filter(|_| self.on_host)
            .fold(yaml.to_owned(), |yaml, it| yaml.replace(it, "host_system: true"));
        self.write(format!(".config/litterbox/boxes/{name}.yaml"), format!("version: 1\n{yaml}\n"))
    }

    /// Any program, on the host, in this world's home and environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(self.home());
        command
    }

    pub fn litterbox(&self, arguments: &[&str]) -> Command {
        let mut command = self.command("litterbox");
        command.args(arguments);
        command
    }

    /// Runs `litterbox` to its end, with no input.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.litterbox(arguments).run()
    }

    /// A shell script in a box.
    pub fn script(&self, name: &str, script: &str) -> Command {
        self.litterbox(&["enter", name, "--", "sh", "-c", script])
    }

    /// Runs a shell script in a box.
    #[track_caller]
    pub fn sh(&self, name: &str, script: &str) -> Outcome {
        self.script(name, script).run()
    }

    /// Runs a shell script on the host.
    #[track_caller]
    pub fn host_sh(&self, script: &str) -> Outcome {
        self.command("sh").args(["-c", script]).run()
    }

    #[track_caller]
    pub fn show(&self, name: &str) -> Value {
        self.run(&["show", name, "--json"]).json()
    }

    /// Podman's name for the box.
    #[track_caller]
    pub fn container(&self, name: &str) -> String {
        self.show(name)["container"].as_str().expect("the box has a container").to_owned()
    }

    #[track_caller]
    pub fn supervisor_pid(&self, name: &str) -> u32 {
        let pid = self.show(name)["supervisor_pid"].as_u64();
        pid.expect("the box has a supervisor").try_into().unwrap()
    }

    /// The live processes that descend from this world's commands. One that hides
    /// its environment from /proc is missed, and ends with the test host.
    pub fn processes(&self) -> Vec<u32> {
        let marker = [b"LITTERBOX_TEST_WORLD=", self.home().as_os_str().as_bytes()].concat();
        let entries = fs::read_dir("/proc").unwrap();
        entries
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .filter(|pid: &u32| {
                fs::read(format!("/proc/{pid}/environ"))
                    .is_ok_and(|env| env.split(|byte| *byte == 0).any(|entry| entry == marker))
            })
            .collect()
    }

    /// Finds containers by their mounts, which works whatever state a test left.
    fn remove_containers(&self) {
        const SCRIPT: &str = r#"
            podman ps --all --quiet |
                xargs -r podman container inspect --format '{{.ID}} {{range .Mounts}}{{.Source}} {{end}}' |
                grep -F "$HOME/" | cut -d ' ' -f 1 | xargs -r podman rm --force --time 0"#;
        let _ = self.command("sh").args(["-c", SCRIPT]).output();
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = self.command("sh").args(["-c", "find .local/state -type f -exec tail -v -n 20 {} +"]).output();
            eprintln!("{}", String::from_utf8_lossy(&logs.map(|logs| logs.stdout).unwrap_or_default()));
        }
        if self.on_host {
            let called = fs::read_to_string(self.runtime_dir().join("podman-calls"));
            // Their first processes have none of our environment.
            let end = "for name in $(ls .local/share/litterbox/boxes); do litterbox stop $name; done";
            let _ = self.command("sh").args(["-c", end]).output();
            self.processes().into_iter().for_each(|pid| send_signal(pid, Signal::TERM));
            let _ = self.command("unshare").args(["--map-root-user", "rm", "-rf"]).arg(self.home()).output();
            assert!(called.is_err() || std::thread::panicking(), "Podman was run: {called:?}");
            return;
        }
        let elsewhere = "for it in .local/share/litterbox/boxes/*/address.json; do
            it=${it%/*}; [ ! -e $it ] || litterbox stop ${it##*/} & done; wait";
        let _ = self.command("sh").args(["-c", elsewhere]).output();
        self.remove_containers();
        for pid in self.processes() {
            // Not KILL: Podman's service must leave the shared store in order.
            send_signal(pid, Signal::TERM);
        }
        // Files made under sudo belong to a subordinate uid.
        let _ = self.command("podman").args(["unshare", "rm", "-rf"]).arg(self.home()).output();
    }
}
