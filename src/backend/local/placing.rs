//! Mounts parts of the project at their places in a service. This runs in the service's own mount namespace.
//!
//! Reads hostile input: the box's project, which it may be changing, and the service's image.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, MoveMountFlags, OpenTreeFlags};

use crate::backend::spec::Placement;
use crate::error::{Context, Error, Result};
use crate::protocol::service::{STAGE, STAGED};

pub fn open(top: BorrowedFd, path: &Path, resolve: ResolveFlags) -> Result<OwnedFd, Errno> {
    let open = || {
        let resolve = resolve | ResolveFlags::NO_MAGICLINKS;
        fs::openat2(top, Path::new(".").join(path), OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)
    };
    // The kernel gives up on `..` while anything on the machine is being mounted or renamed.
    (0..100).map(|_| open()).find(|opened| !matches!(opened, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
}

/// What is missing is made, for the owner of the directory above it.
pub fn open_or_make(top: BorrowedFd, path: &Path, resolve: ResolveFlags, kind: FileType) -> Result<OwnedFd, Errno> {
    let (mut reached, mut so_far) = (open(top, "".as_ref(), resolve)?, PathBuf::new());
    let path = path.strip_prefix("/").unwrap_or(path);
    for part in path {
        so_far.push(part);
        if matches!(open(top, &so_far, resolve), Err(Errno::NOENT)) {
            match kind == FileType::Directory || so_far != path {
                true => fs::mkdirat(&reached, part, Mode::from_raw_mode(0o755))?,
                false => fs::mknodat(&reached, part, FileType::RegularFile, Mode::from_raw_mode(0o644), 0)?,
            }
            let above = fs::fstat(&reached)?;
            let (user, group) = (Uid::from_raw(above.st_uid), Gid::from_raw(above.st_gid));
            fs::chownat(&reached, part, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        reached = open(top, &so_far, resolve)?;
    }
    Ok(reached)
}

fn copy_of(root: BorrowedFd, Placement { tree, part, .. }: &Placement) -> Result<OwnedFd> {
    let copy = || {
        let in_tree = |tree: &Path| {
            let tree = open(root, tree, ResolveFlags::IN_ROOT)?;
            open_or_make(tree.as_fd(), part, ResolveFlags::BENEATH, FileType::Directory)
        };
        let part = match in_tree(tree) {
            Err(Errno::ROFS) => in_tree(&Path::new(STAGE).join(STAGED[1])).and_then(|_| in_tree(tree))?,
            other => other?,
        };
        let whole = OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE;
        mount::open_tree(part, "", whole | OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)
    };
    let part = part.display();
    copy().map_err(|error| match error {
        _ if !tree.starts_with(STAGE) => Error::foreign(format_args!("cannot mount {}", tree.display()), error),
        Errno::XDEV => {
            Error::new(format!("./{part} is a link that leads out of the project")).hint("make it a relative one")
        }
        Errno::ROFS => Error::new(format!("the project has no ./{part}, and is read-only")).hint("create it"),
        error => Error::foreign(format_args!("cannot mount ./{part} of the project"), error),
    })
}

/// Mounts a copied tree on an open file or directory.
pub fn attach(copy: &OwnedFd, place: OwnedFd) -> Result<(), Errno> {
    let empty_paths = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    mount::move_mount(copy, "", place, "", empty_paths)
}

pub fn root() -> Result<OwnedFd> {
    open(CWD, "/".as_ref(), ResolveFlags::empty()).context("cannot open the container's files")
}

pub fn run(placements: &[Placement]) -> Result<()> {
    let root = root()?;
    // All are copied first, since one may come to hide the next.
    let of_project =
        placements.iter().map(|it| it.tree.starts_with(STAGE).then(|| copy_of(root.as_fd(), it)).transpose());
    let of_project: Vec<Option<OwnedFd>> = of_project.collect::<Result<_>>()?;
    // The mounts stay beneath it, and so the files that they guard cannot be renamed from here either.
    mount::mount("tmpfs", STAGE, "tmpfs", MountFlags::RDONLY, None).context("cannot hide the project")?;
    // Only now, since a link in the image could lead from a volume's place to the stage.
    let copies =
        of_project.into_iter().zip(placements).map(|(copy, it)| copy.map_or_else(|| copy_of(root.as_fd(), it), Ok));
    let copies: Vec<OwnedFd> = copies.collect::<Result<_>>()?;
    for (copy, Placement { target, .. }) in copies.iter().zip(placements) {
        let kind = fs::fstat(copy).map(|found| FileType::from_raw_mode(found.st_mode));
        let place = kind.and_then(|kind| open_or_make(root.as_fd(), target, ResolveFlags::IN_ROOT, kind));
        place.and_then(|place| attach(copy, place)).map_err(|error| {
            match Error::foreign(format_args!("cannot mount {}", target.display()), error) {
                failure if error == Errno::ROFS => {
                    failure.hint("it lies in a read-only part of the project; create it there")
                }
                failure => failure,
            }
        })?;
    }
    Ok(())
}
