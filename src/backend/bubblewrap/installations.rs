//! Adds programs from outside the system's directories to a running box, read-only.
//!
//! Reads hostile input: the box's files, where the mounts go. No link is followed there.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

use rustix::fs::{self, AtFlags, CWD, FileType, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{self, OpenTreeFlags, UnmountFlags};
use rustix::thread::{ThreadNameSpaceType, UnshareFlags, move_into_thread_name_spaces};

use super::holder_of;
use crate::backend::Handle;
use crate::backend::local::placing::{self, open, open_or_make};
use crate::backend::local::{namespace, pid_of};
use crate::error::{Context, Error, Result};
use crate::host::daemon;

const PLAINLY: ResolveFlags = ResolveFlags::IN_ROOT.union(ResolveFlags::NO_SYMLINKS);

pub fn root_of(guest: i32) -> Result<OwnedFd> {
    std::fs::File::open(format!("/proc/{guest}/root")).map(Into::into).context("the box has ended")
}

fn is_there(root: BorrowedFd, path: &Path) -> bool {
    let in_box = |path: &Path| open(root, path.strip_prefix("/").unwrap_or(path), PLAINLY);
    let identity = |found: fs::Stat| (found.st_dev, found.st_ino);
    match (path.read_link(), path.parent().zip(path.file_name())) {
        (Ok(target), Some((directory, name))) => in_box(directory)
            .and_then(|directory| fs::readlinkat(directory, name, Vec::new()))
            .is_ok_and(|own| own.as_bytes() == target.as_os_str().as_encoded_bytes()),
        _ => in_box(path).and_then(fs::fstat).map(identity) == fs::stat(path).map(identity),
    }
}

/// Puts each of the host's files, directories and links at its own path in the box. No link may be on the way there.
/// `vet` gets the lists of which the box lacks a part, and returns all that it may have.
pub fn show(
    handle: &Handle,
    mut wanted: Vec<Vec<PathBuf>>,
    vet: impl FnOnce(Vec<Vec<PathBuf>>) -> Result<BTreeSet<PathBuf>>,
) -> Result<()> {
    let guest = pid_of(handle)?;
    let root = root_of(guest)?;
    wanted.retain(|places| !places.iter().all(|place| is_there(root.as_fd(), place)));
    let places = if wanted.is_empty() { BTreeSet::new() } else { vet(wanted)? };
    let is_covered = |place: &Path| place.ancestors().skip(1).any(|above| places.contains(above));
    let missing = Vec::from_iter(places.iter().filter(|it| !is_covered(it) && !is_there(root.as_fd(), it)));
    if missing.is_empty() {
        return Ok(());
    }
    const FAILED: &str = "cannot give the box your programs";
    let mut helper = daemon::own_command();
    helper.arg("mount-installations").arg(serde_json::to_string(&(guest, missing)).context(FAILED)?);
    let output = helper.stdin(Stdio::null()).output().context(FAILED)?;
    serde_json::from_slice::<Result<()>>(&output.stdout).context(FAILED)?
}

enum Part {
    Link(PathBuf),
    Mount(OwnedFd),
}

#[allow(unsafe_code)]
fn take(path: &Path) -> std::io::Result<Part> {
    if let Ok(target) = path.read_link() {
        return Ok(Part::Link(target));
    }
    let source = open(placing::root().map_err(std::io::Error::other)?.as_fd(), path, PLAINLY)?;
    let whole = OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE;
    let copy = mount::open_tree(source, "", whole | OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV,
        attr_clr: 0,
        // Or what the host mounts there later would arrive, and be writable.
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    // SAFETY: the path and the attributes outlive the call, and the size is theirs.
    let failed = unsafe {
        let size = size_of_val(&attributes);
        libc::syscall(
            libc::SYS_mount_setattr,
            copy.as_raw_fd(),
            c"".as_ptr(),
            whole.bits(),
            &raw const attributes,
            size,
        )
    };
    if failed == 0 { Ok(Part::Mount(copy)) } else { Err(std::io::Error::last_os_error()) }
}

/// Runs in the box's mount namespace.
fn put(root: BorrowedFd, path: &Path, part: &Part) -> Result<(), Errno> {
    let (directory, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let directory = open_or_make(root, directory, PLAINLY, FileType::Directory)?;
    let found = fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW).ok();
    // The host has replaced the program since. A mount whose source still exists may be a guard, and stays.
    if found.is_some_and(|found| found.st_nlink == 0) {
        rustix::process::fchdir(&directory)?;
        mount::unmount(name, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?;
    }
    // What an earlier start has left: a link, or the empty file or directory beneath a mount.
    let _ = match fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW)
        .map(|it| (FileType::from_raw_mode(it.st_mode), it.st_size))
    {
        Ok((FileType::Directory, _)) => fs::unlinkat(&directory, name, AtFlags::REMOVEDIR),
        Ok((FileType::Symlink, _) | (_, 0)) => fs::unlinkat(&directory, name, AtFlags::empty()),
        _ => Ok(()),
    };
    match part {
        // The box may have installed a program of its own there.
        Part::Link(target) => {
            fs::symlinkat(target, &directory, name).or_else(|it| if it == Errno::EXIST { Ok(()) } else { Err(it) })
        }
        Part::Mount(copy) => placing::attach(root, copy, path, PLAINLY),
    }
}

#[allow(unsafe_code)]
fn mount_all(guest: i32, paths: &[PathBuf]) -> Result<()> {
    const FAILED: &str = "cannot enter the box";
    let (holder, guest) = (namespace::process(holder_of(guest)?)?, namespace::process(guest)?);
    move_into_thread_name_spaces(holder.as_fd(), ThreadNameSpaceType::USER).context(FAILED)?;
    // Only in a mount namespace of its own can it copy a tree.
    // SAFETY: the table of descriptors stays shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }.context(FAILED)?;
    let failed = |path: &Path| format!("cannot give the box {}", path.display());
    let parts: Vec<Part> = paths.iter().map(|path| take(path).context(failed(path))).collect::<Result<_>>()?;
    move_into_thread_name_spaces(guest.as_fd(), ThreadNameSpaceType::MOUNT).context(FAILED)?;
    let root = open(CWD, "/".as_ref(), ResolveFlags::empty()).context(FAILED)?;
    let outcomes = paths
        .iter()
        .zip(&parts)
        .map(|(path, part)| put(root.as_fd(), path, part).map_err(|it| Error::foreign(failed(path), it)));
    // One that fails does not keep the others out.
    Vec::from_iter(outcomes).into_iter().collect()
}

/// The hidden command. Only a process with one thread can enter a box.
pub fn mount(order: &OsStr) -> Result<ExitCode> {
    let (guest, paths): (i32, Vec<PathBuf>) =
        serde_json::from_slice(order.as_encoded_bytes()).context("cannot read the order")?;
    serde_json::to_writer(std::io::stdout(), &mount_all(guest, &paths)).context("cannot write to standard output")?;
    Ok(ExitCode::SUCCESS)
}
