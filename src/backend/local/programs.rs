//! Finds the programs that a box's network needs. Many systems keep them off the user's PATH.

use std::path::PathBuf;

use crate::backend::podman::service::podman;
use crate::host::{file, programs};

const PLACES: [&str; 5] =
    ["/usr/sbin", "/sbin", "/usr/libexec/podman", "/usr/lib/podman", "/run/current-system/sw/bin"];

fn in_any(directories: impl Iterator<Item = PathBuf>, name: &str) -> Option<PathBuf> {
    directories.map(|it| it.join(name)).find(|it| it.is_absolute() && it.is_file())
}

/// Without asking Podman.
pub fn find_quickly(name: &str) -> Option<PathBuf> {
    let beside_podman = || Some(file::resolved(&programs::find("podman")?).ancestors().nth(2)?.join("libexec/podman"));
    programs::find(name).or_else(|| in_any(PLACES.iter().map(PathBuf::from).chain(beside_podman()), name))
}

pub fn find(name: &str) -> Option<PathBuf> {
    // On NixOS `podman` is a wrapper that adds its helpers to its PATH. Asking is slow, so it comes last.
    find_quickly(name).or_else(|| {
        let printed = podman().args(["unshare", "printenv", "PATH"]).output().ok()?.stdout;
        in_any(std::env::split_paths(str::from_utf8(&printed).ok()?.trim_end()), name)
    })
}
