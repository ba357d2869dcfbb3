//! Finds the programs that a box's network needs. Many systems keep them off the user's PATH.

use std::path::{Path, PathBuf};

use super::service::podman;
use crate::host::{file, programs};

const PLACES: [&str; 5] =
    ["/usr/sbin", "/sbin", "/usr/libexec/podman", "/usr/lib/podman", "/run/current-system/sw/bin"];

pub fn find(name: &str) -> Option<PathBuf> {
    let in_any = |directories: Vec<PathBuf>| {
        directories.into_iter().map(|it| it.join(name)).find(|it| it.is_absolute() && it.is_file())
    };
    let beside_podman = || Some(file::resolved(&programs::find("podman")?).ancestors().nth(2)?.join("libexec/podman"));
    // On NixOS `podman` is a wrapper that adds its helpers to its PATH. Asking is slow, so it comes last.
    let podmans_path = || {
        let printed = podman().args(["unshare", "printenv", "PATH"]).output().ok()?.stdout;
        Some(std::env::split_paths(str::from_utf8(&printed).ok()?.trim_end()).collect())
    };
    programs::find(name)
        .or_else(|| in_any(PLACES.iter().map(|place| Path::new(place).to_owned()).chain(beside_podman()).collect()))
        .or_else(|| in_any(podmans_path()?))
}
