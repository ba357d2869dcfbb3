//! The programs installed on the host.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Those of PATH. Relative ones are skipped: they lead into whichever project is the current directory.
pub fn directories() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).filter(|dir| dir.is_absolute()).collect()
}

/// The same, as a value for PATH.
pub fn search_path() -> OsString {
    std::env::join_paths(directories()).unwrap_or_default()
}

pub fn is_program(file: &Path) -> bool {
    file.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

pub fn find(name: &str) -> Option<PathBuf> {
    directories().into_iter().map(|dir| dir.join(name)).find(|file| is_program(file))
}

/// This program, and the directories from which it runs others.
pub fn places() -> Vec<PathBuf> {
    directories().into_iter().chain(std::env::current_exe()).collect()
}
