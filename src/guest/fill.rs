//! Gives a new home or volume its first files.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};

use crate::protocol::User;

const SKELETON: &str = "/etc/skel";

/// Takes threes of `home`, `volume` or `service-volume`, a directory of the image, and the empty mount that will hide it.
/// Runs in a container of its own, and exits with the number of any error.
pub fn from_image(args: &[OsString]) -> io::Result<ExitCode> {
    let fill = |[kind, source, target]: &[OsString; 3]| {
        let (source, target) = (Path::new(source), Path::new(target));
        if kind == "service-volume" {
            // As Docker makes it.
            lchown(target, Some(0), Some(0)).and(fs::set_permissions(target, fs::Permissions::from_mode(0o755)))?;
        }
        let Some(found) = source.metadata().ok().filter(|found| found.is_dir()) else { return Ok(()) };
        // The mount belongs to the user.
        let owner = target.metadata().map(|mount| (mount.uid(), mount.gid()))?;
        if kind == "home" {
            copy(source, target, Some(owner))?;
            return if Path::new(SKELETON).is_dir() { copy(SKELETON.as_ref(), target, Some(owner)) } else { Ok(()) };
        }
        copy(source, target, None)?;
        if found.uid() != 0 {
            lchown(target, Some(found.uid()), Some(found.gid()))?;
        }
        fs::set_permissions(target, found.permissions())
    };
    let filled: io::Result<()> = args.as_chunks().0.iter().try_for_each(fill);
    Ok(filled.map_or_else(|error| (error.raw_os_error().unwrap_or(libc::EIO) as u8).into(), |()| ExitCode::SUCCESS))
}

pub fn empty_home() -> io::Result<()> {
    let user = User::of_this_box();
    match Path::new(SKELETON).is_dir() && holds_only_mounts(&user.home) {
        true => copy(SKELETON.as_ref(), &user.home, Some((user.id, user.group))),
        false => Ok(()),
    }
}

/// A project or mount beneath the home does not make it a used one.
fn holds_only_mounts(directory: &Path) -> bool {
    let is_mount = |path: &Path| {
        let found = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
        found.is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    };
    let leads_to_mounts = |path: PathBuf| is_mount(&path) || (!path.is_symlink() && holds_only_mounts(&path));
    fs::read_dir(directory).is_ok_and(|entries| entries.flatten().map(|entry| entry.path()).all(leads_to_mounts))
}

/// Replaces nothing. Without `owner`, each file keeps its own.
fn copy(from: &Path, to: &Path, owner: Option<(u32, u32)>) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target, found) = (entry.path(), to.join(entry.file_name()), entry.metadata()?);
        if target.symlink_metadata().is_ok() {
            continue;
        } else if found.is_dir() {
            fs::create_dir(&target)?;
            copy(&source, &target, owner)?;
        } else if found.is_symlink() {
            symlink(fs::read_link(&source)?, &target)?;
        } else if found.is_file() {
            fs::copy(&source, &target)?;
        } else {
            continue;
        }
        let (user, group) = owner.unwrap_or((found.uid(), found.gid()));
        lchown(&target, Some(user), Some(group))?;
        if !found.is_symlink() {
            fs::set_permissions(&target, found.permissions())?;
            File::open(&target)?.set_modified(found.modified()?)?;
        }
    }
    Ok(())
}
