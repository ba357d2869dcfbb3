//! Works on files that a box made, in Podman's user namespace, where all of them can be read and removed.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::service::{cannot_run, podman};
use crate::error::{Error, Result};
use crate::host::{daemon, file};
use crate::text;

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
        false => {
            Err(Error::of_program(format!("cannot copy {}", from.display()), &text::line(&others.join("; "), 1024)))
        }
    }
}

/// Removes a directory that [`copy_box_tree`] copied into, once no copy is writing there any more.
pub fn remove_copies(directory: &Path) -> Result<()> {
    let _ = File::open(directory).and_then(|directory| directory.lock());
    remove_box_tree(directory)
}

/// The bytes on disk of those places that exist. What they share counts once.
pub fn disk_usage(places: &[PathBuf]) -> Result<u64> {
    let present: Vec<&PathBuf> = places.iter().filter(|place| place.try_exists().unwrap_or(true)).collect();
    if present.is_empty() {
        return Ok(0);
    }
    let usage = podman().args(["unshare", "du", "-skc", "--"]).args(present).output().map_err(cannot_run)?;
    let total =
        String::from_utf8_lossy(&usage.stdout).lines().last().and_then(|it| it.split('\t').next()?.parse().ok());
    let said = || text::line(String::from_utf8_lossy(&usage.stderr).trim(), 1024);
    total.map(|kilobytes: u64| kilobytes << 10).ok_or_else(|| Error::new(format!("cannot measure a box: {}", said())))
}

/// Runs this program where it may read and write whatever a box made, and returns what it prints.
pub fn run_own_as_box_root(arguments: &[&std::ffi::OsStr]) -> Result<Vec<u8>> {
    let mut command = podman();
    command.args(["unshare", "env"]);
    // The user's own, whatever Podman makes of them.
    for name in ["HOME", "XDG_CONFIG_HOME"] {
        command.arg(format!("{name}={}", std::env::var(name).unwrap_or_default()));
    }
    let output = command.arg(daemon::own_program()).args(arguments).output().map_err(cannot_run)?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(Error::new(format!(
            "cannot reach the box's files: {}",
            text::line(String::from_utf8_lossy(&output.stderr).trim(), 1024)
        ))),
    }
}
