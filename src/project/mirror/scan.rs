//! What a directory holds, in the form in which both machines compare it.
//!
//! Reads hostile input: a tree that a box may be writing. No link is followed.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, OFlags, Stat, statat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::host::file;
use crate::project::tree::{self, Stamp, Tree};
use crate::project::{generated, path_of, records};

pub type Hash = [u8; 32];
/// By their names.
pub type Entries = BTreeMap<Vec<u8>, State>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Directory {
        mode: u32,
    },
    File {
        mode: u32,
        size: u64,
        hash: Hash,
    },
    Link {
        target: Vec<u8>,
    },
    Special,
    /// It stays on the other machine. The mirror has a stand-in.
    LeftBehind,
}

impl State {
    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory { .. })
    }
}

pub fn digest(entries: &Entries) -> u64 {
    let hash = blake3::hash(&postcard::to_stdvec(entries).unwrap_or_default());
    u64::from_le_bytes(hash.as_bytes().as_chunks().0[0])
}

/// Whether it tells that its directory is generated.
pub fn is_sign(name: &[u8]) -> bool {
    generated::SIGNS.iter().any(|sign| sign.as_bytes() == name)
}

pub struct Scanner {
    pub tree: Tree,
    cache: PathBuf,
    known: HashMap<Stamp, Hash>,
    used: HashMap<Stamp, Hash>,
}

impl Scanner {
    /// `cache` spares it reading the files that have not changed. It can be lost.
    pub fn open(root: &Path, cache: PathBuf) -> Result<Self> {
        let known = records::load(&cache).ok().flatten().unwrap_or_default();
        Ok(Self { tree: Tree::open(root)?, cache, known, used: HashMap::new() })
    }

    pub fn save(&self) {
        if self.used != self.known {
            let _ = records::save(&self.cache, &self.used);
        }
    }

    fn hash(&mut self, path: &Path, stat: &Stat) -> io::Result<Hash> {
        let (stamp, settled) = (Stamp::of(stat), Stamp::of(stat).settled());
        let read = || {
            let file = File::from(self.tree.beneath(path, OFlags::RDONLY)?);
            io::Result::Ok(blake3::Hasher::new().update_reader(io::Read::take(file, stamp.size))?.finalize().into())
        };
        let hash = self.used.get(&stamp).or(self.known.get(&stamp)).copied().map_or_else(read, Ok)?;
        self.used.extend(settled.map(|stamp| (stamp, hash)));
        Ok(hash)
    }

    /// Of a mode, only the permissions cross, and those of the owner always do.
    fn state_of(&mut self, path: &Path, stat: &Stat) -> io::Result<State> {
        Ok(match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => {
                self.tree.beneath(path, OFlags::DIRECTORY)?;
                State::Directory { mode: stat.st_mode & 0o777 | 0o700 }
            }
            FileType::RegularFile => State::File {
                mode: stat.st_mode & 0o777 | 0o600,
                size: stat.st_size as u64,
                hash: self.hash(path, stat)?,
            },
            FileType::Symlink => State::Link { target: self.tree.link_target(path)? },
            _ if tree::is_stand_in(stat) => State::LeftBehind,
            _ => State::Special,
        })
    }

    pub fn state(&mut self, path: &Path) -> io::Result<Option<State>> {
        match self.tree.stat(path) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            stat => self.state_of(path, &stat?).map(Some),
        }
    }

    /// With `only_names`, all but the signs of a generated directory count as left behind, and are not read.
    pub fn list(&mut self, directory: &Path, only_names: bool) -> io::Result<Entries> {
        let (fd, mut entries) = (self.tree.beneath(directory, OFlags::DIRECTORY)?, Entries::new());
        for entry in Dir::read_from(&fd)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if matches!(name, b"." | b"..") || str::from_utf8(name).is_ok_and(file::is_temporary) {
                continue;
            }
            let state = match statat(&fd, name, AtFlags::SYMLINK_NOFOLLOW) {
                _ if only_names && !is_sign(name) => Ok(State::LeftBehind),
                stat => stat.map_err(Into::into).and_then(|stat| self.state_of(&directory.join(path_of(name)), &stat)),
            };
            if !state.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
                // What cannot be read is not thereby deleted.
                entries.insert(name.to_vec(), state.unwrap_or(State::LeftBehind));
            }
        }
        Ok(entries)
    }

    /// By their paths.
    pub fn all(&mut self) -> Result<Entries> {
        let (mut all, mut ahead) = (Entries::new(), vec![PathBuf::new()]);
        while let Some(directory) = ahead.pop() {
            for (name, state) in
                self.list(&directory, false).context(format_args!("cannot list {}", directory.display()))?
            {
                let path = directory.join(path_of(&name));
                ahead.extend(state.is_directory().then(|| path.clone()));
                all.insert(path.into_os_string().into_encoded_bytes(), state);
            }
        }
        Ok(all)
    }
}
