//! Directories of the host's that a box has copy-on-write.
//!
//! `home: overlay` lays the box's own home over the user's real one, with the private places taken out between them.
//!
//! They are taken out by whiteouts rather than covered by mounts. So one that appears later is hidden too, and the box
//! can keep a history or a login of its own there.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, mknodat, openat2};
use rustix::mount::{MountFlags, mount};

use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::{file, private_places};

/// It must be on the file system of the homes.
pub fn work_directory(paths: &Paths, id: &str) -> PathBuf {
    paths.data.join("homes/.overlays").join(id)
}

/// For a path that does not exist, its first part that does not.
fn white_out(layer: &Path, home: &Path, inside: &Path) -> io::Result<()> {
    let mut so_far = PathBuf::new();
    for part in inside {
        so_far.push(part);
        let place = layer.join(&so_far);
        let real = home.join(&so_far).symlink_metadata().ok().filter(|found| found.is_dir() && so_far != inside);
        match (real, place.symlink_metadata()) {
            (_, Ok(made)) if made.is_dir() => {}
            (_, Ok(_)) => break,
            (Some(real), _) => fs::create_dir(&place).and_then(|()| fs::set_permissions(&place, real.permissions()))?,
            (None, _) => return Ok(mknodat(CWD, &place, FileType::CharacterDevice, Mode::empty(), 0)?),
        }
    }
    Ok(())
}

fn failure(home: &Path, error: io::Error) -> Error {
    let table = crate::process::about(std::process::id().cast_signed(), "mountinfo");
    let mut points = table.lines().filter_map(|row| row.split(' ').nth(4)).map(Path::new);
    let error = Error::foreign("cannot lay the box's home over yours", error);
    match points.find(|point| point.starts_with(home) && *point != home) {
        Some(point) => error.hint(format!(
            "the kernel refuses that while {} is a mount; unmount it, or take `home: overlay` out",
            point.display()
        )),
        None => error.or_hint("that needs Linux 5.11, and a local file system with extended attributes"),
    }
}

/// Runs in a mount namespace of its own. `stage` is a directory in memory. Returns where the joined home is.
pub fn lay(paths: &Paths, id: &str, own: &Path, hidden: &[PathBuf], stage: &Path) -> Result<PathBuf> {
    let (home, layer) = (file::resolved(&paths.user_home), stage.join("hidden"));
    file::create_private_dir(&layer)?;
    // Sorted, so that a directory comes before what it holds.
    let places: BTreeSet<PathBuf> = private_places::all(paths, hidden);
    for inside in places.iter().flat_map(|place| place.strip_prefix(&home)) {
        white_out(&layer, &home, inside).context(format_args!("cannot hide ~/{}", inside.display()))?;
    }
    join(&[&layer, &home], own, &work_directory(paths, id).join("home"), &stage.join("home"))
        .map_err(|error| failure(&home, error))
}

/// The same for a directory of the project, the `number`th. No link is followed to that.
pub fn borrow(paths: &Paths, id: &str, number: usize, own: &Path, lower: &Path, stage: &Path) -> io::Result<PathBuf> {
    let lower = openat2(CWD, lower, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    let (by_number, name) = (PathBuf::from(format!("/proc/self/fd/{}", lower.as_raw_fd())), number.to_string());
    join(&[&by_number], own, &work_directory(paths, id).join(&name), &stage.join(&name))
}

fn join(lower: &[&Path], own: &Path, work: &Path, joined: &Path) -> io::Result<PathBuf> {
    [work, joined].iter().try_for_each(fs::create_dir_all)?;
    let escaped = |path: &&Path| path.to_string_lossy().replace('\\', r"\\").replace(',', r"\,").replace(':', r"\:");
    let (lower, own, work) = (Vec::from_iter(lower.iter().map(escaped)).join(":"), escaped(&own), escaped(&work));
    let options = CString::new(format!("userxattr,lowerdir={lower},upperdir={own},workdir={work}"))?;
    mount("overlay", joined, "overlay", MountFlags::NOSUID | MountFlags::NODEV, &*options)?;
    Ok(joined.to_owned())
}
