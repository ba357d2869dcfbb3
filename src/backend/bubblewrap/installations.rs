//! Adds programs from outside the system's directories to a running box, read-only.
//!
//! Reads hostile input: the box's files, where the mounts go. No link is followed there.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{self, OpenTreeFlags, UnmountFlags};
use rustix::thread::{ThreadNameSpaceType, UnshareFlags, move_into_thread_name_spaces};

use super::holder_of;
use crate::backend::Handle;
use crate::backend::local::placing::{self, open_or_make};
use crate::backend::local::{namespace, pid_of};
use crate::error::{Context, Error, Result};
use crate::host::daemon;

const PLAINLY: ResolveFlags = ResolveFlags::IN_ROOT.union(ResolveFlags::NO_SYMLINKS);

pub fn root_of(guest: i32) -> Result<OwnedFd> {
    std::fs::File::open(format!("/proc/{guest}/root")).map(Into::into).context("the box has ended")
}

/// It may be a link itself.
fn open_plainly(root: BorrowedFd, path: &Path) -> Result<OwnedFd, Errno> {
    fs::openat2(root, path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty(), PLAINLY)
}

/// Whether the box has that very file there, or something of its own.
fn is_taken(root: BorrowedFd, path: &Path, given: &BTreeSet<PathBuf>) -> bool {
    let Ok((place, found)) = open_plainly(root, path).and_then(|it| fs::fstat(&it).map(|found| (it, found))) else {
        return false;
    };
    let is_empty = || match FileType::from_raw_mode(found.st_mode) {
        FileType::Directory => fs::openat(&place, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            .and_then(fs::Dir::new)
            .is_ok_and(|mut entries| entries.nth(2).is_none()),
        _ => found.st_size == 0,
    };
    let is_same = fs::lstat(path).is_ok_and(|ours| (ours.st_dev, ours.st_ino) == (found.st_dev, found.st_ino));
    is_same || !(given.iter().any(|it| it.starts_with(path)) || is_empty())
}

/// Mounts each of the host's files, directories and links at its own path in the box. No link may be on the way there.
///
/// `given` are those of earlier calls. `vet` gets the lists of which the box lacks a part, and returns all that it may have.
/// `note` hears of those that are about to be mounted.
pub fn show(
    handle: &Handle,
    mut wanted: Vec<Vec<PathBuf>>,
    given: &BTreeSet<PathBuf>,
    vet: impl FnOnce(Vec<Vec<PathBuf>>) -> Result<BTreeSet<PathBuf>>,
    note: impl FnOnce(&[&PathBuf]) -> Result<()>,
) -> Result<()> {
    let guest = pid_of(handle)?;
    let root = root_of(guest)?;
    let is_missing = |place: &Path| !is_taken(root.as_fd(), place, given);
    wanted.retain(|places| places.iter().any(|place| is_missing(place)));
    let places = if wanted.is_empty() { BTreeSet::new() } else { vet(wanted)? };
    let is_covered = |place: &Path| place.ancestors().skip(1).any(|above| places.contains(above));
    let missing = Vec::from_iter(places.iter().filter(|it| !is_covered(it) && is_missing(it)));
    if missing.is_empty() {
        return Ok(());
    }
    note(&missing)?;
    const FAILED: &str = "cannot give the box your programs";
    let mut helper = daemon::own_command();
    helper.arg("mount-installations").arg(serde_json::to_string(&(guest, missing)).context(FAILED)?);
    let output = helper.stdin(Stdio::null()).output().context(FAILED)?;
    serde_json::from_slice::<Result<()>>(&output.stdout).context(FAILED)?
}

/// A read-only copy of its mount.
#[allow(unsafe_code)]
fn take(root: BorrowedFd, path: &Path) -> std::io::Result<OwnedFd> {
    let whole = OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE;
    let flags = whole | OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let copy = mount::open_tree(open_plainly(root, path)?, "", flags)?;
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
    if failed == 0 { Ok(copy) } else { Err(std::io::Error::last_os_error()) }
}

/// Runs in the box's mount namespace.
fn put(root: BorrowedFd, path: &Path, copy: &OwnedFd) -> Result<(), Errno> {
    let (directory, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let directory = open_or_make(root, directory, PLAINLY, FileType::Directory)?;
    // The host has replaced the program since. A mount whose source still exists may be a guard, and stays.
    if fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|found| found.st_nlink == 0) {
        rustix::process::fchdir(&directory)?;
        mount::unmount(name, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?;
    }
    let kind = FileType::from_raw_mode(fs::fstat(copy)?.st_mode);
    let place = open_plainly(root, path).or_else(|_| open_or_make(root, path, PLAINLY, kind))?;
    placing::attach(copy, place)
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
    let root = placing::root()?;
    let parts: Vec<OwnedFd> =
        paths.iter().map(|path| take(root.as_fd(), path).context(failed(path))).collect::<Result<_>>()?;
    move_into_thread_name_spaces(guest.as_fd(), ThreadNameSpaceType::MOUNT).context(FAILED)?;
    let root = placing::root()?;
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
