//! A directory whose paths are opened beneath its handle, through no link.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat, fstat, openat2, statat, unlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::store::{self, Store};
use super::{Entry, Kind};
use crate::error::{Context, Result};

pub const MAX_FILE_BYTES: u64 = 1 << 30;
/// Longer than a tick of any file system's clock.
const SETTLING_SECS: i64 = 2;

/// Changes with every write. A box can set a file's mtime, but not its ctime.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    pub size: u64,
    changed: (i64, u32),
}

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        Self { inode: stat.st_ino, size: stat.st_size as u64, changed: (stat.st_ctime, stat.st_ctime_nsec as u32) }
    }

    /// `None` while another write could still leave the same stamp.
    pub fn settled(self) -> Option<Self> {
        let now = SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs() as i64;
        (self.changed.0 + SETTLING_SECS < now).then_some(self)
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Found {
    Nothing,
    Directory,
    /// Something other than a directory stands where a parent would be.
    Blocked,
    Special,
    TooLarge,
    File {
        entry: Entry,
        mode: u32,
    },
}

impl Found {
    /// `None` if there is something that no entry describes.
    pub fn state(self) -> Option<Option<Entry>> {
        match self {
            Self::Nothing | Self::Directory | Self::Blocked => Some(None),
            Self::Special | Self::TooLarge => None,
            Self::File { entry, .. } => Some(Some(entry)),
        }
    }
}

pub fn kind_of(stat: &Stat) -> Option<Kind> {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Symlink => Some(Kind::Link),
        FileType::RegularFile if stat.st_mode & 0o100 != 0 => Some(Kind::Executable),
        FileType::RegularFile => Some(Kind::File),
        _ => None,
    }
}

/// A mirror has a pipe of this mode in the place of what has stayed on the box's machine. It is never read or applied.
pub const STAND_IN_MODE: u32 = 0o1600;

pub fn is_stand_in(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Fifo && stat.st_mode & 0o7777 == STAND_IN_MODE
}

pub fn split(path: &Path) -> (&Path, &OsStr) {
    (path.parent().unwrap_or(Path::new("")), path.file_name().unwrap_or_default())
}

pub struct Tree {
    root: OwnedFd,
}

impl Tree {
    pub fn open(path: &Path) -> Result<Self> {
        let root = rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        Ok(Self { root: root.context(format_args!("cannot open {}", path.display()))? })
    }

    /// For a real path, into which a link may have been put since.
    pub fn open_real(path: &Path) -> Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = openat2(rustix::fs::CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
        Ok(Self { root: root.context(format_args!("cannot open {}", path.display()))? })
    }

    /// Never waits, as opening a pipe would.
    pub fn beneath(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        openat2(&self.root, path, flags, Mode::empty(), ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS)
    }

    pub fn has(&self, path: &Path) -> bool {
        self.stat(path).is_ok()
    }

    pub fn stat(&self, path: &Path) -> Result<Stat, Errno> {
        let (parent, name) = split(path);
        statat(self.beneath(parent, OFlags::DIRECTORY)?, name, AtFlags::SYMLINK_NOFOLLOW)
    }

    pub fn link_target(&self, path: &Path) -> io::Result<Vec<u8>> {
        let (parent, name) = split(path);
        Ok(rustix::fs::readlinkat(self.beneath(parent, OFlags::DIRECTORY)?, name, Vec::new())?.into_bytes())
    }

    /// The first names in a directory. None if it cannot be read.
    pub fn names_in(&self, path: &Path) -> Vec<Vec<u8>> {
        const MAX_NAMES: usize = 1000;
        let entries = self.beneath(path, OFlags::DIRECTORY).and_then(rustix::fs::Dir::new).into_iter().flatten();
        let names = entries.map_while(Result::ok).map(|entry| entry.file_name().to_bytes().to_vec());
        names.filter(|name| name != b"." && name != b"..").take(MAX_NAMES).collect()
    }

    /// The start of a plain file. `None` if there is none that can be read.
    pub fn read(&self, path: impl AsRef<Path>, limit: u64) -> Option<Vec<u8>> {
        let (file, mut bytes) = (File::from(self.beneath(path.as_ref(), OFlags::RDONLY).ok()?), Vec::new());
        file.metadata().ok().filter(|found| found.is_file())?;
        file.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    /// What is at `path`. With `store`, the very bytes that the entry describes are kept there.
    pub fn look(&self, path: &Path, store: Option<&Store>) -> io::Result<Found> {
        let stat = match self.stat(path) {
            Err(Errno::NOENT) => return Ok(Found::Nothing),
            Err(Errno::NOTDIR | Errno::LOOP) => return Ok(Found::Blocked),
            other => other?,
        };
        let read = |kind, content: &mut dyn Read| match store {
            Some(store) => store.add(kind, content),
            None => store::measure(kind, content, io::sink()),
        };
        let entry = match kind_of(&stat) {
            None if FileType::from_raw_mode(stat.st_mode).is_dir() => return Ok(Found::Directory),
            None if is_stand_in(&stat) => return Ok(Found::TooLarge),
            None => return Ok(Found::Special),
            Some(Kind::Link) => read(Kind::Link, &mut &self.link_target(path)?[..])?,
            Some(_) if stat.st_size as u64 > MAX_FILE_BYTES => return Ok(Found::TooLarge),
            Some(_) => {
                let file = self.beneath(path, OFlags::RDONLY)?;
                // It may have been swapped since.
                let Some(kind) = kind_of(&fstat(&file)?) else { return Ok(Found::Special) };
                read(kind, &mut File::from(file).take(MAX_FILE_BYTES + 1))?
            }
        };
        let mode = stat.st_mode & 0o777;
        Ok(if entry.size > MAX_FILE_BYTES { Found::TooLarge } else { Found::File { entry, mode } })
    }

    pub fn make_directories(&self, path: &Path) -> Result<OwnedFd, Errno> {
        match self.beneath(path, OFlags::DIRECTORY) {
            Err(Errno::NOENT) if path.parent().is_some() => {
                let (parent, name) = split(path);
                rustix::fs::mkdirat(self.make_directories(parent)?, name, Mode::from_raw_mode(0o777))?;
                self.beneath(path, OFlags::DIRECTORY)
            }
            other => other,
        }
    }

    pub fn unlink(&self, path: &Path, flags: AtFlags) -> Result<(), Errno> {
        let (parent, name) = split(path);
        unlinkat(self.beneath(parent, OFlags::DIRECTORY)?, name, flags)
    }

    /// As git does, takes along the directories that a removed file leaves empty.
    /// One that is more private than its parent stays, since an undo would not know that.
    pub fn prune_above(&self, path: &Path) {
        for directory in path.ancestors().skip(1).filter(|directory| directory.parent().is_some()) {
            let mode = |path: &Path| self.beneath(path, OFlags::DIRECTORY).and_then(fstat).map(|it| it.st_mode & 0o055);
            let is_private = matches!((mode(directory), mode(split(directory).0)), (Ok(0), Ok(1..)));
            if is_private || !matches!(self.unlink(directory, AtFlags::REMOVEDIR), Ok(()) | Err(Errno::NOENT)) {
                break;
            }
        }
    }
}
