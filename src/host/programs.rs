//! The programs installed on the host.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

/// Relative entries of PATH are skipped: they lead into whichever project is the current directory.
pub fn find(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let is_program =
        |file: &PathBuf| file.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0);
    std::env::split_paths(&path).filter(|dir| dir.is_absolute()).map(|dir| dir.join(name)).find(is_program)
}

/// This program, and the directories from which it runs others.
pub fn places() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).filter(|dir| dir.is_absolute()).chain(std::env::current_exe()).collect()
}
