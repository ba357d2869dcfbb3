//! Unpacks an archive, in a process of its own that can reach no other directory. Reads hostile input.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::Path;

use flate2::read::GzDecoder;
use rustix::process::{Resource, Rlimit, chroot, setrlimit};

use super::DESCRIPTION;
use crate::error::{Context, Result};

const MAX_ENTRIES: usize = 20_000_000;
/// A name in an archive can be of any length, and is read whole.
const MAX_MEMORY_BYTES: u64 = 2 << 30;

/// This much of the disk stays free, or a twentieth of a small one.
const RESERVE_BYTES: u64 = 1 << 30;

fn has_room_for(entry: &tar::Entry<impl io::Read>) -> io::Result<bool> {
    let (disk, header) = (rustix::fs::statvfs("/")?, entry.header());
    let needed = if header.entry_type().is_gnu_sparse() { header.entry_size()? } else { entry.size() };
    let reserve = RESERVE_BYTES.min(disk.f_blocks * disk.f_frsize / 20);
    Ok(needed.saturating_add(reserve) <= disk.f_bavail * disk.f_frsize)
}

/// Runs in the backend's user namespace, where it can give files their owners.
pub fn run(archive: &Path, directory: &Path) -> Result<()> {
    let unpack = || {
        let mut archive = tar::Archive::new(GzDecoder::new(File::open(archive)?));
        chroot(directory)?;
        std::env::set_current_dir("/")?;
        setrlimit(Resource::Data, Rlimit { current: Some(MAX_MEMORY_BYTES), maximum: Some(MAX_MEMORY_BYTES) })?;
        archive.set_preserve_permissions(true);
        archive.set_preserve_ownerships(true);
        for (number, entry) in archive.entries()?.enumerate() {
            let mut entry = entry?;
            if number == MAX_ENTRIES {
                return Err(io::Error::other(format!("it has more than {MAX_ENTRIES} files")));
            } else if !has_room_for(&entry)? {
                return Err(io::Error::other("it would fill the disk"));
            } else if *entry.path_bytes() != *DESCRIPTION.as_bytes() {
                entry.unpack_in("/")?;
            }
        }
        // The checksum comes last.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        lchown("/", Some(0), Some(0)).and_then(|()| fs::set_permissions("/", Permissions::from_mode(0o700)))
    };
    unpack().context("cannot unpack the archive")
}
