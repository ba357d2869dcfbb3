//! What the two sides of a mirror say to each other, and how either makes what arrives.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Uid};
use serde::{Deserialize, Serialize};

use super::Part;
use super::scan::{Entries, State};
use crate::error::Result;
use crate::host::file;
use crate::project::path_of;
use crate::project::tree::{STAND_IN_MODE, Tree};

/// Room for the list of a directory with a million entries.
pub const MAX_MESSAGE_BYTES: usize = 128 << 20;
const MAX_SPARED_BYTES: u64 = 1 << 30;
const CHUNK_BYTES: u64 = 256 << 10;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with [`Opened`]. The other requests are about that part.
    Open(Part),
    /// Answered with a [`Listed`] for each that differs, and then with `None`.
    List(Vec<Listing>),
    /// Answered for each with its [`Head`] and content, or with `None` if it is no file any more.
    Read(Vec<Vec<u8>>),
    /// [`Change`]s follow, and then `None`. Answered with [`Written`].
    Write,
    /// Answered for each with whether anything at or beneath it has been written since the box first started.
    Written(Vec<Vec<u8>>),
    /// Answered with nothing.
    Done,
}

#[derive(Serialize, Deserialize)]
pub struct Opened {
    pub exists: bool,
    pub is_empty: bool,
    pub is_running: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub directory: Vec<u8>,
    pub only_names: bool,
    /// Of what the mirror has there.
    pub digest: u64,
}

/// A file's mode, and when it was modified.
pub type Head = (u32, Option<SystemTime>);

/// With its place in the request.
pub type Listed = (usize, Entries);

/// The content of a file follows it.
#[derive(Serialize, Deserialize)]
pub struct Change {
    pub path: Vec<u8>,
    pub before: Option<State>,
    pub after: Option<State>,
}

/// The new names of files that the box had changed meanwhile.
pub type Written = Result<Vec<Vec<u8>>>;

/// In chunks, each after its length, since the file may change meanwhile. An empty one is the last.
pub fn send_content(mut content: impl Read, stream: &mut impl Write) -> io::Result<()> {
    let mut chunk = Vec::new();
    loop {
        chunk.clear();
        let length = content.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)?;
        stream.write_all(&(length as u32).to_be_bytes()).and_then(|()| stream.write_all(&chunk))?;
        if length == 0 {
            return Ok(());
        }
    }
}

/// Reads what [`send_content`] wrote.
pub struct Content<'a, R> {
    stream: &'a mut R,
    /// Of this chunk. `None` after the last.
    left: Option<u32>,
}

impl<'a, R: Read> Content<'a, R> {
    pub fn new(stream: &'a mut R) -> Self {
        Self { stream, left: Some(0) }
    }
}

impl<R: Read> Read for Content<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == Some(0) {
            let mut length = [0; 4];
            self.stream.read_exact(&mut length)?;
            self.left = Some(u32::from_be_bytes(length)).filter(|length| *length > 0);
        }
        let Some(left) = self.left.as_mut().filter(|_| !buffer.is_empty()) else { return Ok(0) };
        match self.stream.take((*left).into()).read(buffer)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            length => {
                *left -= length as u32;
                Ok(length)
            }
        }
    }
}

/// Zeros cost a box nothing, so they cost us nothing. The last of the disk is left alone.
fn write_sparsely(content: &mut dyn Read, file: &mut File) -> io::Result<()> {
    let (mut chunk, mut length) = (Vec::new(), 0);
    while content.take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
        let disk = fs::fstatvfs(&*file)?;
        if disk.f_bavail.saturating_mul(disk.f_frsize)
            < (disk.f_blocks / 20).saturating_mul(disk.f_frsize).min(MAX_SPARED_BYTES)
        {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is nearly full"));
        }
        chunk.iter().any(|byte| *byte != 0).then(|| file.write_all_at(&chunk, length)).transpose()?;
        length += chunk.len() as u64;
        chunk.clear();
    }
    file.set_len(length)
}

/// A new entry, under a name that no walk looks at. Dropping it removes whatever has that name.
pub struct Staged {
    pub directory: OwnedFd,
    pub name: PathBuf,
}

impl Staged {
    pub fn beside(tree: &Tree, path: &Path) -> io::Result<Self> {
        let name = file::temporary_beside(path).file_name().unwrap_or_default().into();
        Ok(Self { directory: tree.beneath(&path.with_file_name(""), OFlags::DIRECTORY)?, name })
    }

    /// Of a file's state only the mode counts.
    pub fn make(&self, state: &State, content: &mut dyn Read, owner: Option<u32>) -> io::Result<()> {
        let (directory, name, plain) =
            (&self.directory, &self.name, |mode: &u32| Mode::from_raw_mode(mode & 0o777 | 0o600));
        let open =
            |flags| fs::openat(directory, name, flags | OFlags::CLOEXEC | OFlags::NOFOLLOW, Mode::from_raw_mode(0o600));
        match state {
            State::Directory { mode } => {
                fs::mkdirat(directory, name, Mode::RWXU)?;
                fs::fchmod(open(OFlags::DIRECTORY)?, plain(mode) | Mode::RWXU)?;
            }
            State::File { mode, .. } => {
                let mut file = File::from(open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?);
                write_sparsely(content, &mut file)?;
                fs::fchmod(file, plain(mode))?;
            }
            State::Link { target } => fs::symlinkat(path_of(target), directory, name)?,
            State::Special => fs::mknodat(directory, name, FileType::Fifo, plain(&0), 0)?,
            State::LeftBehind => fs::mknodat(directory, name, FileType::Fifo, Mode::from_raw_mode(STAND_IN_MODE), 0)?,
        }
        let own = |id| {
            fs::chownat(directory, name, Some(Uid::from_raw(id)), Some(Gid::from_raw(id)), AtFlags::SYMLINK_NOFOLLOW)
        };
        Ok(owner.map_or(Ok(()), own)?)
    }

    pub fn set_modified(&self, time: SystemTime) -> io::Result<()> {
        File::from(fs::openat(&self.directory, &self.name, OFlags::CLOEXEC | OFlags::NOFOLLOW, Mode::empty())?)
            .set_modified(time)
    }

    pub fn rename_to(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::renameat(&self.directory, &self.name, &self.directory, name)?)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = fs::unlinkat(&self.directory, &self.name, AtFlags::empty())
            .or_else(|_| fs::unlinkat(&self.directory, &self.name, AtFlags::REMOVEDIR));
    }
}
