//! The root directory of an isolated build: Podman's programs and settings, one box's store, and the build's inputs.
//!
//! Some versions of Podman let a Dockerfile read and write any path that Podman itself can.

use std::env;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::mount::{self, MountFlags};

use super::worker::mount_proc;
use crate::host::new_root::{self, Visible};

const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /gnu/store /run/current-system/sw \
    /home/linuxbrew/.linuxbrew /sys /sys/fs/cgroup /etc/alternatives /etc/ld.so.cache /etc/passwd /etc/group \
    /etc/subuid /etc/subgid /etc/os-release /etc/static /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/ca-bundle.pem \
    /etc/pki/tls/certs /etc/pki/tls/cert.pem /etc/pki/ca-trust /etc/ca-certificates /var/lib/ca-certificates";
const DEVICES: [&str; 7] = ["null", "zero", "full", "random", "urandom", "tty", "fuse"];
/// Not `auth.json`, or the client keys in `certs.d`, which are logins.
const SETTINGS: &str = "containers.conf containers.conf.d containers.rootless.conf containers.rootless.conf.d \
    storage.conf registries.conf registries.conf.d registries.d policy.json seccomp.json";
const SETTINGS_VARIABLES: [&str; 4] =
    ["CONTAINERS_CONF", "CONTAINERS_CONF_OVERRIDE", "CONTAINERS_REGISTRIES_CONF", "CONTAINERS_STORAGE_CONF"];
/// Of a prefix such as `~/.local`, the parts that hold programs and no data of the user's.
const PARTS_OF_PREFIX: [&str; 6] = ["bin", "lib", "lib64", "libexec", "share/containers", "etc/containers"];
const RUNTIME: &str = "/run/user/0";

fn settings_files() -> Vec<PathBuf> {
    let home = env::var_os("HOME").map(|home| Path::new(&home).join(".config"));
    let places = [Some("/etc".into()), home, env::var_os("XDG_CONFIG_HOME").map(PathBuf::from)].into_iter().flatten();
    let directories: Vec<PathBuf> = places.map(|place| place.join("containers")).collect();
    let files = directories.iter().flat_map(|directory| SETTINGS.split_whitespace().map(|name| directory.join(name)));
    let mut files: Vec<PathBuf> =
        files.chain(SETTINGS_VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from)).collect();
    // A directory's files are taken one by one, since they may be links to elsewhere.
    let entries = |directory: &PathBuf| fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path());
    files.extend(files.iter().flat_map(entries).collect::<Vec<_>>());
    let registries = directories.iter().flat_map(|directory| entries(&directory.join("certs.d")));
    let of_registries = registries.flat_map(|registry| entries(&registry).collect::<Vec<_>>());
    files.extend(of_registries.filter(|file| file.extension().is_some_and(|extension| extension == "crt")));
    files.retain(|file| file.is_file());
    files
}

/// The programs and directories of helpers that the settings name.
fn configured_programs(settings: &[PathBuf]) -> Vec<PathBuf> {
    let (mut programs, mut ahead) = (Vec::new(), Vec::new());
    for table in settings.iter().filter_map(|file| fs::read_to_string(file).ok()?.parse::<toml::Table>().ok()) {
        let of_engine =
            ["conmon_path", "helper_binaries_dir", "runtime", "runtimes"].map(|key| table.get("engine")?.get(key));
        let seccomp = table.get("containers").and_then(|section| section.get("seccomp_profile"));
        ahead.extend(of_engine.into_iter().chain([seccomp]).flatten().cloned());
    }
    while let Some(value) = ahead.pop() {
        match value {
            toml::Value::String(path) if path.starts_with('/') => programs.push(path.into()),
            toml::Value::Array(values) => ahead.extend(values),
            toml::Value::Table(values) => ahead.extend(values.into_iter().map(|(_, value)| value)),
            _ => {}
        }
    }
    programs
}

fn furnish(root: &Path, resolver: Option<String>, hosts: String) -> io::Result<()> {
    mount_proc(&root.join("proc"))?;
    for directory in ["dev/pts", "dev/shm", "tmp", "var/tmp", &RUNTIME[1..]] {
        fs::create_dir_all(root.join(directory))?;
    }
    mount::mount("devpts", root.join("dev/pts"), "devpts", MountFlags::empty(), c"newinstance,ptmxmode=0666")?;
    let links =
        [("ptmx", "pts/ptmx"), ("fd", "/proc/self/fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2")];
    links.iter().try_for_each(|(name, target)| symlink(target, root.join("dev").join(name)))?;
    fs::write(root.join("etc/resolv.conf"), resolver.unwrap_or_default())?;
    fs::write(root.join("etc/hosts"), hosts)
}

/// Moves this process into the jail, and gives the command that runs `podman` on the box's store there.
pub fn enter(
    podman: &Path,
    cache: &Path,
    inputs: &Visible,
    resolver: Option<String>,
    with_hosts_file: bool,
) -> io::Result<Command> {
    let (store, temporary, settings) = (cache.join("store"), cache.join("tmp"), settings_files());
    let mut visible = inputs.clone();
    visible.read.extend(SYSTEM.split_whitespace().map(PathBuf::from).chain([podman.to_owned()]));
    let prefix = podman.ancestors().nth(2).filter(|prefix| !prefix.starts_with("/usr") && *prefix != Path::new("/"));
    visible.read.extend(prefix.iter().flat_map(|prefix| PARTS_OF_PREFIX.map(|part| prefix.join(part))));
    visible.read.extend(configured_programs(&settings).into_iter().chain(settings));
    visible
        .write
        .extend(DEVICES.iter().map(|name| Path::new("/dev").join(name)).chain([store.clone(), temporary.clone()]));
    let hosts = with_hosts_file.then(|| fs::read_to_string("/etc/hosts").ok()).flatten();
    // Steps have no power over this namespace, yet expect to listen on any port, and to ping.
    let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    let _ = fs::write("/proc/sys/net/ipv4/ping_group_range", "0 0");
    new_root::enter(&visible, |root| {
        furnish(root, resolver, hosts.unwrap_or("127.0.0.1 localhost\n::1 localhost\n".into()))
    })?;
    // A helper would be a login too.
    let dropped_in = Path::new(&env::var_os("HOME").unwrap_or_default()).join(".config/containers/registries.conf.d");
    fs::create_dir_all(&dropped_in)?;
    fs::write(dropped_in.join("~last.conf"), "credential-helpers = [\"containers-auth.json\"]\n")?;

    let is_kept = |name: &str| {
        name.starts_with("_CONTAINERS_")
            || SETTINGS_VARIABLES.contains(&name)
            || ["HOME", "PATH", "XDG_CONFIG_HOME"].contains(&name)
    };
    let mut command = Command::new(podman);
    command.env_clear().envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_kept)));
    // Cache mounts live in TMPDIR.
    command.env("XDG_RUNTIME_DIR", RUNTIME).env("TMPDIR", temporary);
    command.arg("--root").arg(store).args([format!("--runroot={RUNTIME}/store"), format!("--tmpdir={RUNTIME}/libpod")]);
    command.args(["--cgroup-manager=cgroupfs", "--events-backend=none"]);
    Ok(command)
}
