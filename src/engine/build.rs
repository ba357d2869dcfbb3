//! The jobs that need the `podman` command.
//!
//! The API's `/build` runs each step in the host's own network namespace, whatever it is asked.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::Stdio;

use super::service::{cannot_run, podman};
use crate::error::{Context, Error, Result};
use crate::progress::Progress;
use crate::text;

const MAX_OUTPUT_LINE_BYTES: u64 = 4096;

pub struct Build<'a> {
    pub containerfile: &'a Path,
    pub context: &'a Path,
    pub arguments: Vec<(String, String)>,
    pub tag: &'a str,
}

impl Build<'_> {
    pub fn run(&self, progress: &dyn Progress) -> Result<()> {
        let (reader, writer) = io::pipe().context("cannot start the build")?;
        let mut command = podman();
        command.args(["build", "--network=private", "--http-proxy=false", "--layers", "--force-rm", "--tag", self.tag]);
        command.args(self.arguments.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
        command.arg("--file").arg(self.containerfile).arg(self.context);
        command.stdin(Stdio::null()).stdout(writer.try_clone().context("cannot start the build")?).stderr(writer);
        let mut child = command.spawn().map_err(cannot_run)?;
        drop(command);

        let mut reader = BufReader::new(reader);
        let (mut line, mut last) = (Vec::new(), String::new());
        while (&mut reader).take(MAX_OUTPUT_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            last = text::build_line(&line);
            progress.output(&last);
            line.clear();
        }
        match child.wait().context("cannot wait for the build")?.success() {
            true => Ok(()),
            false => Err(Error::new(format!("the build failed: {}", last.trim_start_matches("Error: ")))),
        }
    }
}

/// Removes a tree that a box wrote, with files of its subordinate users and of mode 000. Follows no link.
pub fn remove_box_tree(path: &Path) -> Result<()> {
    if crate::host::file::remove_if_present(path).is_ok() {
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
