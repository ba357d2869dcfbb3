//! The host's programs, as every box of this backend sees them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::launcher::Arguments;
use crate::host::file;

/// Of /nix not the rest, which has the socket of its daemon.
const DIRECTORIES: &str = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /opt /nix/store /nix/var/nix/profiles /gnu/store \
    /run/current-system /home/linuxbrew/.linuxbrew";
/// Programs count processors there, and ask for the size of a huge page.
const HARDWARE: [&str; 2] = ["/sys/devices/system/cpu", "/sys/kernel/mm/transparent_hugepage"];
/// Drivers look for their devices there.
const FOR_DEVICES: [&str; 4] = ["/sys/bus", "/sys/class", "/sys/dev", "/sys/devices"];

pub fn directories() -> impl Iterator<Item = &'static Path> {
    DIRECTORIES.split_whitespace().map(Path::new).filter(|it| it.exists())
}

/// Whether a box sees this path as the host does, unless it is hidden.
pub fn is_shown(path: &Path) -> bool {
    DIRECTORIES.split_whitespace().any(|directory| path.starts_with(directory))
}

/// A read-only mount does not keep anybody from connecting to these.
fn listening_sockets() -> BTreeSet<PathBuf> {
    let table = crate::process::about(std::process::id().cast_signed(), "net/unix");
    table.lines().filter_map(|row| Some(PathBuf::from(&row[row.find(" /")? + 1..]))).collect()
}

/// `private` are the places that must not show, even if they lie among the programs.
pub fn mount(arguments: &mut Arguments, private: &[PathBuf], has_devices: bool) {
    // Each as its real path and its place in the box. /opt may be a link to a place that the box lacks.
    let mut bound = Vec::new();
    for directory in directories() {
        let real = file::resolved(directory);
        if real != directory && is_shown(&real) {
            arguments.link(&real, directory);
        } else {
            arguments.read_only(&real, directory);
            bound.push((real, directory));
        }
    }
    let hardware = HARDWARE.iter().chain(FOR_DEVICES.iter().filter(|_| has_devices)).map(Path::new);
    hardware.filter(|it| it.exists()).for_each(|it| arguments.read_only(it, it));

    let sockets =
        listening_sockets().into_iter().filter(|it| is_shown(it) || bound.iter().any(|(real, _)| it.starts_with(real)));
    let secret: BTreeSet<PathBuf> = private.iter().cloned().chain(sockets).flat_map(|it| it.canonicalize()).collect();
    for (real, directory) in &bound {
        for (path, inside) in secret.iter().filter_map(|path| Some((path, path.strip_prefix(real).ok()?))) {
            if path.is_dir() {
                arguments.add("--tmpfs", [directory.join(inside)]);
            } else if !path.ancestors().skip(1).any(|above| secret.contains(above)) {
                arguments.read_only("/dev/null".as_ref(), &directory.join(inside));
            }
        }
    }
}
