//! Finds the paths that a `.git` leads git to. Reads hostile input: a box may have made that `.git`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::host::git::{self, Git};

/// The git directories of a `.git` in `project`, with the hooks directory and included files that they configure.
pub fn used_by(project: &Git, dot_git: &Path) -> Result<Vec<PathBuf>> {
    let mut places = Vec::from_iter(git::pointed_to(dot_git).into_iter().flatten());
    places.dedup();
    for directory in places.clone() {
        let config = project.reachable(&directory.join("config")).ok().flatten();
        let Some(config) = config.filter(|config| config.is_file()) else { continue };
        let keys = r"^(core\.hookspath|include(if\..*)?\.path)$";
        let options = ["--no-includes", "--null", "--file"].map(OsStr::new);
        let arguments = [&options[..], &[config.as_ref(), "--get-regexp".as_ref(), keys.as_ref()]].concat();
        for setting in project.without_repository().config(&arguments)?.split(|byte| *byte == 0) {
            let Some(value) = setting.splitn(2, |byte| *byte == b'\n').nth(1) else { continue };
            let start = if setting.starts_with(b"core.") { dot_git.with_file_name("") } else { directory.clone() };
            places.extend(start.join(OsStr::from_bytes(value)).canonicalize());
        }
    }
    Ok(places)
}
