//! Works on files that a box made, as the root of its user namespace, where all of them can be read and removed.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::backend::BoxFiles;
use crate::error::{Context, Error, Result};
use crate::host::{daemon, file};

/// A way to be the root of a backend's boxes.
pub trait Root {
    /// Runs `env` as that root, with the arguments that are added.
    fn env_as_root(&self) -> Command;
    fn cannot_run(&self, error: io::Error) -> Error;
}

impl<T: Root> BoxFiles for T {
    fn remove_tree(&self, path: &Path) -> Result<()> {
        if file::remove_if_present(path).is_ok() {
            return Ok(());
        }
        let removal =
            self.env_as_root().args(["rm", "-rf", "--"]).arg(path).output().map_err(|it| self.cannot_run(it))?;
        let doing = format_args!("cannot remove {}", path.display());
        if removal.status.success() { Ok(()) } else { Err(Error::of_stderr(doing, &removal.stderr)) }
    }

    fn copy_tree(&self, from: &Path, to: &Path) -> Result<usize> {
        let mut command = self.env_as_root();
        command.args(["LC_ALL=C", "cp", "-a", "--reflink=auto", "-T", "--"]).arg(from).arg(to);
        // `cp` outlives a killed Litterbox. With this as its input, it holds the lock for which `remove_copies` waits.
        if let Some(place) =
            to.parent().and_then(|parent| File::open(parent).ok()).filter(|it| it.lock_shared().is_ok())
        {
            command.stdin(place);
        }
        let copy = command.output().map_err(|it| self.cannot_run(it))?;
        let said = String::from_utf8_lossy(&copy.stderr);
        let (devices, others): (Vec<&str>, Vec<&str>) =
            said.lines().partition(|line| line.starts_with("cp: cannot create special file"));
        let lacks_only_devices = copy.status.code() == Some(1) && others.is_empty() && !devices.is_empty();
        let failure = Error::of_stderr(format_args!("cannot copy {}", from.display()), others.join("; ").as_bytes());
        if copy.status.success() || lacks_only_devices { Ok(devices.len()) } else { Err(failure) }
    }

    fn pack_tree(&self, directory: &Path, entries: &[String], archive: &mut dyn Write) -> Result<()> {
        let mut command = self.env_as_root();
        command.args(["-u", "TAR_OPTIONS", "tar", "--format=gnu", "--numeric-owner", "--sparse"]);
        command.args(["--warning=none", "-cf", "-", "-C"]).arg(directory).args(entries);
        let mut tar =
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(|it| self.cannot_run(it))?;
        let (output, mut errors) = (tar.stdout.take(), tar.stderr.take());
        let (copied, said) = std::thread::scope(|scope| {
            let said = scope.spawn(|| errors.as_mut().map(io::read_to_string));
            (output.map(|mut output| io::copy(&mut output, archive)).transpose(), said.join())
        });
        let status = tar.wait().map_err(|it| self.cannot_run(it))?;
        copied.context("cannot write the archive")?;
        let said = said.ok().flatten().and_then(Result::ok).unwrap_or_default();
        if status.success() { Ok(()) } else { Err(Error::of_stderr("cannot pack the box's files", said.as_bytes())) }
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
        let usage =
            self.env_as_root().args(["du", "-skc", "--"]).args(present).output().map_err(|it| self.cannot_run(it))?;
        let total =
            String::from_utf8_lossy(&usage.stdout).lines().last().and_then(|it| it.split('\t').next()?.parse().ok());
        total
            .map(|kilobytes: u64| kilobytes << 10)
            .ok_or_else(|| Error::of_stderr("cannot measure a box", &usage.stderr))
    }

    fn own_command_as_root(&self) -> Command {
        let mut command = self.env_as_root();
        // The user's own, whatever Podman makes of them.
        for name in ["HOME", "XDG_CONFIG_HOME"] {
            command.arg(format!("{name}={}", std::env::var(name).unwrap_or_default()));
        }
        command.arg(daemon::own_program());
        command
    }

    fn run_as_root(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let output = self.own_command_as_root().args(arguments).output().map_err(|it| self.cannot_run(it))?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(Error::of_stderr(format_args!("cannot reach the box's files ({})", output.status), &output.stderr))
        }
    }
}
