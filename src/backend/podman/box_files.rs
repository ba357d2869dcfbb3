//! Works on files that a box made, in Podman's user namespace, where all of them can be read and removed.

use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Output;

use super::Podman;
use super::service::{cannot_run, podman};
use crate::backend::BoxFiles;
use crate::error::{Error, Result};
use crate::host::{daemon, file};
use crate::text;

/// A failure, in the words of the command that failed.
fn failed(doing: impl Display, output: &Output) -> Error {
    Error::of_program(doing, &text::line(String::from_utf8_lossy(&output.stderr).trim(), 1024))
}

impl BoxFiles for Podman {
    fn remove_tree(&self, path: &Path) -> Result<()> {
        if file::remove_if_present(path).is_ok() {
            return Ok(());
        }
        let removal = podman().args(["unshare", "rm", "-rf", "--"]).arg(path).output().map_err(cannot_run)?;
        let doing = format_args!("cannot remove {}", path.display());
        if removal.status.success() { Ok(()) } else { Err(failed(doing, &removal)) }
    }

    fn copy_tree(&self, from: &Path, to: &Path) -> Result<usize> {
        let mut command = podman();
        command.args(["unshare", "env", "LC_ALL=C", "cp", "-a", "--reflink=auto", "-T", "--"]).arg(from).arg(to);
        // `cp` outlives a killed Litterbox. With this as its input, it holds the lock for which `remove_copies` waits.
        if let Some(place) =
            to.parent().and_then(|parent| File::open(parent).ok()).filter(|it| it.lock_shared().is_ok())
        {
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

    fn remove_copies(&self, directory: &Path) -> Result<()> {
        let _ = File::open(directory).and_then(|directory| directory.lock());
        self.remove_tree(directory)
    }

    fn disk_usage(&self, places: &[PathBuf]) -> Result<u64> {
        let present: Vec<&PathBuf> = places.iter().filter(|place| place.try_exists().unwrap_or(true)).collect();
        if present.is_empty() {
            return Ok(0);
        }
        let usage = podman().args(["unshare", "du", "-skc", "--"]).args(present).output().map_err(cannot_run)?;
        let total =
            String::from_utf8_lossy(&usage.stdout).lines().last().and_then(|it| it.split('\t').next()?.parse().ok());
        total.map(|kilobytes: u64| kilobytes << 10).ok_or_else(|| failed("cannot measure a box", &usage))
    }

    fn run_as_root(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let mut command = podman();
        command.args(["unshare", "env"]);
        // The user's own, whatever Podman makes of them.
        for name in ["HOME", "XDG_CONFIG_HOME"] {
            command.arg(format!("{name}={}", std::env::var(name).unwrap_or_default()));
        }
        let output = command.arg(daemon::own_program()).args(arguments).output().map_err(cannot_run)?;
        if output.status.success() { Ok(output.stdout) } else { Err(failed("cannot reach the box's files", &output)) }
    }
}
