//! git on the host.

use std::path::Path;
use std::process::{Command, Stdio};

/// Only for a directory that no box can write: git runs what a repository's files tell it to.
pub fn command(directory: &Path) -> Command {
    let mut git = Command::new("git");
    git.args(["-c", "core.fsmonitor=false", "--no-optional-locks", "-C"]).arg(directory).stdin(Stdio::null());
    for variable in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"] {
        git.env_remove(variable);
    }
    git
}

/// What a query prints, without its last line end. `None` if it fails, as it does outside a repository.
pub fn ask(directory: &Path, arguments: &[&str]) -> Option<Vec<u8>> {
    let output = command(directory).args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(output.stdout.strip_suffix(b"\n").unwrap_or(&output.stdout).to_vec())
}
