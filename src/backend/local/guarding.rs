//! Checks that the mounts which guard a project have landed where they belong, before anything runs in a container.
//!
//! Reads hostile input: the container's files. The runtime follows an image's links, and a volume can hide a link half
//! way through, so that a guard lands beside the project and not on it.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, CWD, ResolveFlags, StatVfsMountFlags, StatxAttributes, StatxFlags};
use serde::{Deserialize, Serialize};

use super::namespace::{self, Namespace, With};
use super::placing::open;
use crate::backend::spec::{Layout, Mount};
use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::protocol::machine::SHARE;
use crate::protocol::service::STAGE;

#[derive(Serialize, Deserialize)]
pub struct Expected {
    target: PathBuf,
    /// The device and inode of its source.
    file: (u64, u64),
    writable: bool,
}

pub fn expected(paths: &Paths, Mount { source, target, writable }: &Mount) -> Result<Expected> {
    let is_alias = source.starts_with(&paths.runtime);
    let source = source.read_link().ok().filter(|_| is_alias).unwrap_or_else(|| source.clone());
    // A guard falls away when an editor replaces its file, and the box can then put a link there.
    let resolve = if source.starts_with(&paths.data) { ResolveFlags::empty() } else { ResolveFlags::NO_SYMLINKS };
    let found =
        open(CWD, &source, resolve).and_then(fs::fstat).context(format_args!("cannot mount {}", source.display()))?;
    Ok(Expected { target: target.clone(), file: (found.st_dev, found.st_ino), writable: *writable })
}

/// For a container whose first process `pid` runs nothing yet.
pub async fn lay_out(paths: &Paths, pid: i32, layout: Layout<'_>) -> Result<()> {
    if !layout.guarded.is_empty() {
        let expected = layout.guarded.iter().map(|mount| expected(paths, mount)).collect::<Result<_>>()?;
        Namespace::enter(&namespace::process(pid)?, With::Mounts).await?.lay_out(expected, layout.placements).await?;
    }
    // Last, since the kernel makes a mount namespace for each tree that is copied.
    if layout.forbids_mount_namespaces { namespace::forbid_mount_namespaces(pid).await } else { Ok(()) }
}

/// `root` is the container's.
pub fn check(root: BorrowedFd, all: &[Expected]) -> Result<()> {
    let is_in_place = |Expected { target, file, writable }: &Expected| {
        // With a link on the way, the project would land where the stage's cover does not reach.
        // In QEMU's container it could land on that one's own programs.
        let links = if target.starts_with(STAGE) || target.starts_with(SHARE) {
            ResolveFlags::NO_SYMLINKS
        } else {
            ResolveFlags::empty()
        };
        let place = open(root, target, ResolveFlags::IN_ROOT | links)?;
        let (found, kind) = (fs::fstat(&place)?, fs::statx(&place, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?);
        let is_readonly = fs::fstatvfs(&place)?.f_flag.contains(StatVfsMountFlags::RDONLY);
        let is_mount = kind.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
        rustix::io::Result::Ok(is_mount && (found.st_dev, found.st_ino) == *file && (*writable || is_readonly))
    };
    match all.iter().find(|it| is_in_place(it) != Ok(true)) {
        None => Ok(()),
        Some(Expected { target, .. }) => Err(Error::new(format!(
            "the mount at {} is not in its place, so the project would be unguarded",
            target.display()
        ))
        .hint("a link in the image, a volume or the home has led it astray; remove that, or use review mode")),
    }
}

pub fn is_staged(all: &[Expected]) -> bool {
    all.iter().any(|it| it.target.starts_with(STAGE))
}
