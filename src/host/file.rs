//! Private directories, atomic writes, bounded reads and locks, for paths that no box can write.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags};

use crate::error::{Context, Error, Result};
use crate::text;

pub const PRIVATE: u32 = 0o600;

pub fn create_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).context(format_args!("cannot create {}", path.display()))
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The path with its links followed, or as it is if that fails.
pub fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Whether it exists, with no link on the way.
pub fn is_real(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path)
}

/// Resolves `.` and `..` by their spelling, for a path whose links are not followed.
pub fn tidied(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() || tidy.has_root() => _ = tidy.pop(),
            _ => tidy.push(part),
        }
        tidy
    })
}

/// A name in the same directory that nothing else uses.
pub fn temporary_beside(path: &Path) -> PathBuf {
    parent_of(path).join(format!(".litterbox-{}.tmp", random_hex()))
}

/// Whether the name is one that [`temporary_beside`] gives.
pub fn is_temporary(name: &str) -> bool {
    name.starts_with(".litterbox-") && name.ends_with(".tmp")
}

pub fn random_hex() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}

fn fill(mut file: &File, bytes: &[u8], mode: u32) -> io::Result<()> {
    file.write_all(bytes)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    file.sync_all()
}

/// Writes a new file through to the disk. Not atomic.
pub(super) fn write_new(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    fill(&OpenOptions::new().write(true).create_new(true).mode(PRIVATE).open(path)?, bytes, mode)
}

/// Makes the name `path` outlast a power cut.
pub fn sync_name(path: &Path) -> io::Result<()> {
    File::open(parent_of(path))?.sync_all()
}

/// Replaces `path` whole or not at all.
pub fn write_atomic(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    create_private_dir(parent_of(path))?;
    let temporary = temporary_beside(path);
    let written = write_new(&temporary, bytes, mode).and_then(|()| fs::rename(&temporary, path));
    let _ = fs::remove_file(&temporary);
    written.and_then(|()| sync_name(path)).context(format_args!("cannot write {}", path.display()))
}

/// As [`write_atomic`], for a file that is written anew before each use. A power cut may leave it empty.
pub fn write_unsynced(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    create_private_dir(parent_of(path))?;
    let temporary = temporary_beside(path);
    let written = fs::write(&temporary, bytes)
        .and_then(|()| fs::set_permissions(&temporary, Permissions::from_mode(mode)))
        .and_then(|()| fs::rename(&temporary, path));
    written.inspect_err(|_| _ = fs::remove_file(&temporary)).context(format_args!("cannot write {}", path.display()))
}

/// A new file that has no name until it is whole, so that a crash leaves no copy.
pub struct Draft<'a> {
    pub file: File,
    path: &'a Path,
    /// NFS and FAT have no files without a name.
    temporary: Option<PathBuf>,
}

impl<'a> Draft<'a> {
    pub fn new(path: &'a Path) -> io::Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        if let Ok(unnamed) = rustix::fs::open(parent_of(path), flags, Mode::from_raw_mode(PRIVATE)) {
            return Ok(Self { file: unnamed.into(), path, temporary: None });
        }
        let temporary = temporary_beside(path);
        let file = OpenOptions::new().write(true).create_new(true).mode(PRIVATE).open(&temporary)?;
        Ok(Self { file, path, temporary: Some(temporary) })
    }

    /// Fails if the name is taken.
    pub fn publish(self) -> io::Result<()> {
        match &self.temporary {
            None => {
                let by_number = format!("/proc/self/fd/{}", self.file.as_raw_fd());
                rustix::fs::linkat(CWD, by_number, CWD, self.path, AtFlags::SYMLINK_FOLLOW)?;
            }
            Some(temporary) => {
                match rustix::fs::renameat_with(CWD, temporary, CWD, self.path, RenameFlags::NOREPLACE) {
                    // NFS has no such rename.
                    Err(rustix::io::Errno::INVAL) => fs::hard_link(temporary, self.path)?,
                    other => other?,
                }
            }
        }
        sync_name(self.path)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = self.temporary.iter().try_for_each(fs::remove_file);
    }
}

/// As [`write_atomic`], but fails if `path` exists.
pub fn create_atomic(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    create_private_dir(parent_of(path))?;
    let written = Draft::new(path).and_then(|draft| fill(&draft.file, bytes, mode).and_then(|()| draft.publish()));
    written.context(format_args!("cannot write {}", path.display()))
}

/// The file's bytes, or `None` if it does not exist.
pub fn read(path: &Path, limit: usize) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes)) {
        Ok(length) if length > limit => {
            Err(Error::new(format!("{} is larger than the limit of {limit} bytes", path.display())))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(|_| Some(bytes)).context(format_args!("cannot read {}", path.display())),
    }
}

/// The file's normalized text, or `None` if it does not exist.
pub fn read_text(path: &Path, limit: usize) -> Result<Option<String>> {
    let not_text = || Error::new(format!("{} is not text", path.display())).hint("save it as UTF-8");
    read(path, limit)?.map(|bytes| text::decode(&bytes).ok_or_else(not_text)).transpose()
}

pub fn remove_if_present(path: &Path) -> Result<()> {
    let removed = match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        _ => fs::remove_file(path),
    };
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.context(format_args!("cannot remove {}", path.display())),
    }
}

/// The names in a directory that are text, sorted. A missing directory is empty.
pub fn names_in(dir: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        other => other.context(format_args!("cannot list {}", dir.display()))?,
    };
    let mut names: Vec<String> = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}

/// Whether resolving `path` would pass beneath `zone`, where links may change. It looks at nothing in there.
pub fn leads_through(path: &Path, zone: &Path) -> bool {
    const MAX_LINKS: u32 = 40;
    let Ok(zone) = zone.canonicalize() else { return false };
    let parts = |path: &Path| path.iter().rev().map(PathBuf::from).collect::<Vec<_>>();
    let (mut at, mut ahead, mut links) = (PathBuf::new(), parts(path), 0);
    while let Some(part) = ahead.pop() {
        if part == Path::new("..") {
            at.pop();
            continue;
        }
        at.push(part);
        if at.starts_with(&zone) || links > MAX_LINKS {
            return true;
        }
        if let Ok(target) = fs::read_link(&at) {
            at.pop();
            ahead.extend(parts(&target));
            links += 1;
        }
    }
    false
}

/// A file lock, held until it is dropped or its process dies.
#[derive(Debug)]
pub struct Lock {
    file: File,
}

impl Lock {
    fn open(path: &Path) -> Result<File> {
        create_private_dir(parent_of(path))?;
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(PRIVATE);
        options.open(path).context(format_args!("cannot open {}", path.display()))
    }

    fn take(path: &Path, lock: fn(&File) -> io::Result<()>) -> Result<Self> {
        let file = Self::open(path)?;
        lock(&file).context(format_args!("cannot lock {}", path.display()))?;
        Ok(Self { file })
    }

    pub fn exclusive(path: &Path) -> Result<Self> {
        Self::take(path, File::lock)
    }

    /// Calls `on_wait` first if someone else holds it.
    pub fn exclusive_or_wait(path: &Path, on_wait: impl FnOnce()) -> Result<Self> {
        if let Some(lock) = Self::try_exclusive(path)? {
            return Ok(lock);
        }
        on_wait();
        Self::exclusive(path)
    }

    /// False once that file has been removed, as with its directory at a logout.
    pub fn is_still_at(&self, path: &Path) -> bool {
        let identity = |found: io::Result<fs::Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
        identity(self.file.metadata()) == identity(path.metadata())
    }

    /// For handing it to another process.
    pub fn into_file(self) -> File {
        self.file
    }

    pub fn from_file(file: File) -> Self {
        Self { file }
    }

    pub fn shared(path: &Path) -> Result<Self> {
        Self::take(path, File::lock_shared)
    }

    /// `None` while someone else holds it.
    pub fn try_exclusive(path: &Path) -> Result<Option<Self>> {
        let file = Self::open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            other => other.map(|()| Some(Self { file })).context(format_args!("cannot lock {}", path.display())),
        }
    }
}

/// The current directory relative to `directory`, if it lies inside.
pub fn place_in(directory: &Path) -> Option<PathBuf> {
    Some(std::env::current_dir().ok()?.strip_prefix(directory.canonicalize().ok()?).ok()?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_through_a_zone_is_noticed_wherever_it_ends() {
        let dir = tempfile::tempdir().unwrap();
        let at = |name: &str| dir.path().join(name);
        fs::create_dir(at("zone")).unwrap();
        std::os::unix::fs::symlink(at("safe"), at("zone/out")).unwrap();
        std::os::unix::fs::symlink("./zone/out", at("in")).unwrap();
        assert!(leads_through(&at("in/file"), &at("zone")));
        assert!(!leads_through(&at("safe/file"), &at("zone")));
    }

    #[test]
    fn create_never_replaces_and_leaves_nothing_behind() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a");
        create_atomic(&path, b"first", PRIVATE).unwrap();
        assert!(create_atomic(&path, b"second", PRIVATE).is_err());
        assert_eq!(read(&path, 5).unwrap().unwrap(), b"first");
        assert_eq!(names_in(dir.path()).unwrap(), ["a"]);
        assert!(read(&path, 4).unwrap_err().cause.contains("limit of 4 bytes"));
    }
}
