//! Lists a live project. Reads hostile input: a box writes there. No link is entered.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

const MAX_ENTRIES: usize = 2_000_000;

/// `visit` gets each relative path, and says whether to go into it. Returns the directories that cannot be read.
pub fn walk(root: &Path, mut visit: impl FnMut(&Path, &Metadata) -> bool) -> Result<Vec<PathBuf>> {
    let (mut ahead, mut unreadable, mut seen) = (vec![PathBuf::new()], Vec::new(), 0);
    while let Some(directory) = ahead.pop() {
        let Ok(entries) = list(&root.join(&directory), MAX_ENTRIES + 1 - seen) else {
            unreadable.push(directory);
            continue;
        };
        seen += entries.len();
        if seen > MAX_ENTRIES {
            return Err(Error::new(format!("{} has over {MAX_ENTRIES} files", root.display()))
                .hint("list its large directories under `private:` in `project:`"));
        }
        for (name, found) in entries {
            let path = directory.join(name);
            if visit(&path, &found) && found.is_dir() {
                ahead.push(path);
            }
        }
    }
    Ok(unreadable)
}

fn list(directory: &Path, limit: usize) -> std::io::Result<Vec<(PathBuf, Metadata)>> {
    let entries = fs::read_dir(directory)?.take(limit).map(|entry| {
        let entry = entry?;
        Ok((entry.file_name().into(), entry.metadata()?))
    });
    let has_gone = |error: &std::io::Error| error.kind() == std::io::ErrorKind::NotFound;
    entries.filter(|entry| !entry.as_ref().is_err_and(has_gone)).collect()
}
