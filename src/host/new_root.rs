//! Gives a process a root directory in which only listed paths exist.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use serde::{Deserialize, Serialize};

/// Any directory will do: the mount on it moves away at once.
const STAGE: &str = "/tmp";
const OLD: &str = "/old";
const NEW: &str = "/new";

/// What a confined program has of the host, each at its own path. Those that do not exist are left out.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Visible {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
}

/// Where an absolute path lies under another root.
pub fn beneath(root: impl AsRef<Path>, path: &Path) -> PathBuf {
    root.as_ref().join(path.strip_prefix("/").unwrap_or(path))
}

fn make_read_only(target: &Path) -> io::Result<()> {
    // A user namespace may not drop the flags that a mount came with.
    let kept = StatVfsMountFlags::NOSUID | StatVfsMountFlags::NODEV | StatVfsMountFlags::NOEXEC;
    let kept = MountFlags::from_bits_truncate((statvfs(target)?.f_flag & kept).bits() as u32);
    Ok(mount::mount_remount(target, MountFlags::BIND | MountFlags::RDONLY | kept, "")?)
}

/// Makes `target` if it is missing.
pub fn bind(source: &Path, target: &Path, is_writable: bool) -> io::Result<()> {
    if source.is_dir() {
        fs::create_dir_all(target)?;
    } else if !target.exists() {
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create(target)?;
    }
    mount::mount_bind_recursive(source, target)?;
    if is_writable { Ok(()) } else { make_read_only(target) }
}

/// The caller must be alone in a mount namespace, with the power to mount there. `furnish` gets the new root while
/// the old one still exists, which mounting /proc requires.
pub fn enter(visible: &Visible, furnish: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    // Each as its place, its real path and whether it is writable. Parents sort first.
    let mut binds = Vec::new();
    for (paths, is_writable) in [(&visible.read, false), (&visible.write, true)] {
        for (path, real) in paths.iter().filter_map(|path| Some((path, path.canonicalize().ok()?))) {
            binds.extend([(path.clone(), real.clone(), is_writable), (real.clone(), real, is_writable)]);
        }
    }
    binds.sort();
    binds.dedup();
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    mount::mount("tmpfs", STAGE, "tmpfs", MountFlags::empty(), None)?;
    [OLD, NEW].iter().try_for_each(|name| fs::create_dir(beneath(STAGE, name.as_ref())))?;
    rustix::process::pivot_root(STAGE, beneath(STAGE, OLD.as_ref()))?;
    mount::mount("tmpfs", NEW, "tmpfs", MountFlags::empty(), c"mode=755")?;
    for (place, real, is_writable) in &binds {
        // Beneath another bind the link itself is there, and leads to the real path.
        let is_linked = place != real && binds.iter().any(|(other, ..)| other != place && place.starts_with(other));
        if !is_linked {
            bind(&beneath(OLD, real), &beneath(NEW, place), *is_writable)
                .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", place.display())))?;
        }
    }
    furnish(NEW.as_ref())?;
    std::env::set_current_dir(NEW)?;
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}
