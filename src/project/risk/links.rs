//! Finds the links in the host's project. One with a risky name makes its target risky.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::project::is_version_control;

const MAX_ENTRIES: usize = 5_000_000;

/// Relative paths. `enters` says whether a directory is worth looking into.
pub(super) fn beneath(project: &Path, enters: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let (mut ahead, mut links, mut seen) = (vec![PathBuf::new()], Vec::new(), 0);
    while let Some(directory) = ahead.pop() {
        for entry in project.join(&directory).read_dir().into_iter().flatten().flatten() {
            seen += 1;
            if seen > MAX_ENTRIES {
                return Err(
                    Error::new(format!("{} has over {MAX_ENTRIES} files", project.display())).hint("ignore some")
                );
            }
            let Some(kind) = entry.file_type().ok().filter(|kind| !kind.is_file()) else { continue };
            let path = directory.join(entry.file_name());
            if kind.is_symlink() {
                links.push(path);
            } else if kind.is_dir() && !is_version_control(&entry.file_name()) && enters(&path) {
                ahead.push(path);
            }
        }
    }
    Ok(links)
}
