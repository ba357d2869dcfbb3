//! The jobs that need the `podman` command.
//!
//! The API's `/build` runs each step in the host's own network namespace, whatever it is asked, and
//! `--network=private` still leaves `ADD URL` there. So all of `podman build` gets a namespace of its own.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::Stdio;

use super::service::{cannot_run, podman};
use super::uplink::{NAME_SERVER, Uplink};
use crate::error::{Context, Error, Result};
use crate::guest::layout;
use crate::host::{daemon, file};
use crate::progress::Progress;
use crate::text;

const MAX_OUTPUT_LINE_BYTES: u64 = 4096;

const WRAPPER: &str = include_str!("build.sh");

/// Podman copies these, in either case, from its own environment unless it is told not to.
pub const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "ftp_proxy", "no_proxy"];

pub struct Build<'a> {
    pub containerfile: &'a Path,
    pub context: &'a Path,
    pub arguments: Vec<(String, String)>,
    /// The stage to stop at.
    pub target: Option<&'a str>,
    /// For the steps only: these variables do not stay in the image.
    pub proxy: Vec<(String, String)>,
    /// A directory that the steps see, read-only, at `/run/litterbox`.
    pub shared: Option<&'a Path>,
    pub uplink: Uplink,
}

impl Build<'_> {
    /// Returns the image's id. A build that named the image itself could lose the name that another gives it.
    pub fn run(&self, progress: &dyn Progress) -> Result<String> {
        let id_file = file::temporary_beside(self.containerfile);
        let resolver = self.containerfile.with_file_name("resolv.conf");
        file::write_atomic(&resolver, format!("nameserver {NAME_SERVER}\n").as_bytes(), 0o644)?;
        let (reader, writer) = io::pipe().context("cannot start the build")?;
        let mut command = podman();
        command.args(["unshare", "unshare", "--net", "--mount", "sh", "-c", WRAPPER, "sh"]).arg(&resolver);
        // Ctrl-C must reach only us, so that the wrapper can end the build tidily.
        daemon::leave_terminal(&mut command);
        // The "host" whose network the steps share is that new namespace.
        command.args(["podman", "build", "--network=host", "--layers", "--force-rm"]);
        // Whatever containers.conf says.
        command.args(["--pid=private", "--ipc=private", "--uts=private"]);
        // By the environment, since a password on the command line would show in `ps`.
        command.arg(format!("--http-proxy={}", !self.proxy.is_empty()));
        if !self.proxy.is_empty() {
            for name in PROXY_VARIABLES {
                command.env_remove(name).env_remove(name.to_uppercase());
            }
            command.envs(self.proxy.iter().cloned());
        }
        if let Some(shared) = self.shared {
            command.arg(format!("--volume={}:{}:ro,z", shared.display(), layout::SHARED));
        }
        command.args(self.arguments.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
        command.args(self.target.map(|stage| format!("--target={stage}")));
        command.arg("--iidfile").arg(&id_file).arg("--file").arg(self.containerfile).arg(self.context);
        command.stdin(Stdio::piped()).stdout(writer.try_clone().context("cannot start the build")?).stderr(writer);
        let mut child = command.spawn().map_err(cannot_run)?;
        drop(command);

        let mut reader = BufReader::new(reader);
        let mut wrapper = child.stdin.take().ok_or_else(|| Error::new("cannot start the build"))?;
        let mut uplink = None;
        let (mut line, mut last) = (Vec::new(), String::new());
        while (&mut reader).take(MAX_OUTPUT_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            last = text::build_line(&line);
            let pid = last.strip_prefix("litterbox-build ").and_then(|pid| pid.parse().ok());
            match pid.filter(|_| uplink.is_none()) {
                Some(pid) => {
                    uplink = Some(self.uplink.attach(pid, pid)?);
                    wrapper.write_all(b"\n").context("cannot start the build")?;
                }
                // The arguments are ours, and most Containerfiles have no use for them.
                None if last.contains("build args were not consumed") => {}
                None => progress.output(&last),
            }
            line.clear();
        }
        let status = child.wait().context("cannot wait for the build")?;
        let _ = wrapper.write_all(b"\n");
        if !status.success() {
            return Err(Error::new(format!("the build failed: {}", last.trim_start_matches("Error: "))));
        }
        let id = std::fs::read_to_string(&id_file).context("the build made no image")?;
        file::remove_if_present(&id_file).map(|()| id.trim().trim_start_matches("sha256:").to_owned())
    }
}

/// Removes a tree that a box wrote, with files of its subordinate users and of mode 000. Follows no link.
pub fn remove_box_tree(path: &Path) -> Result<()> {
    if file::remove_if_present(path).is_ok() {
        return Ok(());
    }
    let removal = podman().args(["unshare", "rm", "-rf", "--"]).arg(path).output().map_err(cannot_run)?;
    match removal.status.success() {
        true => Ok(()),
        false => {
            let said = text::line(String::from_utf8_lossy(&removal.stderr).trim(), 1024);
            Err(Error::new(format!("cannot remove {}: {said}", path.display())))
        }
    }
}

/// Copies a tree that a box wrote, with its owners and modes. Follows no link, provided that no box is writing it.
/// Returns the number of device files, which only the host's root could make.
pub fn copy_box_tree(from: &Path, to: &Path) -> Result<usize> {
    let mut command = podman();
    command.args(["unshare", "env", "LC_ALL=C", "cp", "-a", "--reflink=auto", "-T", "--"]).arg(from).arg(to);
    // `cp` outlives a killed Litterbox. With this as its input, it holds the lock for which `remove_copies` waits.
    if let Some(place) = to.parent().and_then(|parent| File::open(parent).ok()).filter(|it| it.lock_shared().is_ok()) {
        command.stdin(place);
    }
    let copy = command.output().map_err(cannot_run)?;
    let said = String::from_utf8_lossy(&copy.stderr);
    let (devices, others): (Vec<&str>, Vec<&str>) =
        said.lines().partition(|line| line.starts_with("cp: cannot create special file"));
    match copy.status.success() || (copy.status.code() == Some(1) && others.is_empty() && !devices.is_empty()) {
        true => Ok(devices.len()),
        false => Err(Error::new(format!("cannot copy {}: {}", from.display(), text::line(&others.join("; "), 1024)))),
    }
}

/// Removes a directory that [`copy_box_tree`] copied into, once no copy is writing there any more.
pub fn remove_copies(directory: &Path) -> Result<()> {
    let _ = File::open(directory).and_then(|directory| directory.lock());
    remove_box_tree(directory)
}

/// Runs this program where it may read and write whatever a box made, and returns what it prints.
pub fn run_own_as_box_root(arguments: &[&std::ffi::OsStr]) -> Result<Vec<u8>> {
    let mut command = podman();
    command.args(["unshare", "env"]);
    // The user's own, whatever Podman makes of them.
    for name in ["HOME", "XDG_CONFIG_HOME"] {
        command.arg(format!("{name}={}", std::env::var(name).unwrap_or_default()));
    }
    let output = command
        .arg(std::env::current_exe().context("cannot find our own program")?)
        .args(arguments)
        .output()
        .map_err(cannot_run)?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(Error::new(format!(
            "cannot reach the box's files: {}",
            text::line(String::from_utf8_lossy(&output.stderr).trim(), 1024)
        ))),
    }
}
