//! Directories for the work of one command. What a killed command leaves is cleared by the next that needs one.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::host::file;
use crate::host::paths::Paths;

/// A directory that goes when it is dropped.
pub struct Scratch {
    path: PathBuf,
    _in_use: File,
}

fn locked(directory: &Path) -> Result<File> {
    file::create_private_dir(directory)?;
    let locked = File::open(directory).and_then(|opened| opened.lock().map(|()| opened));
    locked.context(format_args!("cannot lock {}", directory.display()))
}

fn all(paths: &Paths) -> PathBuf {
    paths.data.join("scratch")
}

/// Removes those whose command has ended, and returns how many there were.
pub fn clear_abandoned(paths: &Paths) -> Result<usize> {
    let all = all(paths);
    if file::names_in(&all)?.is_empty() {
        return Ok(0);
    }
    // Without this lock one could be seen that is made and not yet in use.
    let no_new_ones = locked(&all)?;
    let claim = |name: &String| {
        let path = all.join(name);
        Some(Scratch { _in_use: File::open(&path).ok().filter(|opened| opened.try_lock().is_ok())?, path })
    };
    let abandoned: Vec<Scratch> = file::names_in(&all)?.iter().filter_map(claim).collect();
    drop(no_new_ones);
    Ok(abandoned.len())
}

impl Scratch {
    pub fn new(paths: &Paths) -> Result<Self> {
        clear_abandoned(paths)?;
        let _no_clearing = locked(&all(paths))?;
        let path = file::resolved(&all(paths)).join(file::random_hex());
        Ok(Self { _in_use: locked(&path)?, path })
    }

    /// A real path.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = file::remove_if_present(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_no_command_holds_is_cleared() {
        let home = tempfile::tempdir().unwrap();
        let paths = Paths::beneath(home.path());
        let (held, left) = (Scratch::new(&paths).unwrap(), all(&paths).join("left"));
        file::create_private_dir(&left.join("deep")).unwrap();
        assert_eq!(clear_abandoned(&paths).unwrap(), 1);
        assert!(held.path().exists() && !left.exists());
    }
}
