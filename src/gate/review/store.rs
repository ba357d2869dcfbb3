//! The host's own copies of contents, and the review's records, which are binary for speed.
//!
//! The first base is one pack, since a file for each would double the cost of making a copy.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Serialize, de::DeserializeOwned};

use super::{Entry, Kind};
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::text;

/// Larger files are compared and carried, but neither shown nor merged.
pub const MAX_TEXT_BYTES: u64 = 4 << 20;
pub const PACK: &str = "pack";
const HEADER: &[u8] = b"litterbox review, version 1\n";
const MAX_RECORD_BYTES: usize = 2 << 30;

pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    let bytes = postcard::to_extend(value, HEADER.to_vec()).context(path.display())?;
    file::write_atomic(path, &bytes, file::PRIVATE)
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(bytes) = file::read(path, MAX_RECORD_BYTES)? else { return Ok(None) };
    let value = bytes.strip_prefix(HEADER).and_then(|body| postcard::from_bytes(body).ok());
    let unreadable = || {
        Error::new(format!("{} is damaged, or from a newer Litterbox", path.display()))
            .hint("upgrade Litterbox, or restore a snapshot")
    };
    value.map(Some).ok_or_else(unreadable)
}

/// serde's own form of a path fails on names that are not UTF-8.
pub mod raw_path {
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serializer};

    use crate::gate::review::{bytes_of, path_of};

    pub fn serialize<S: Serializer>(path: &Path, writer: S) -> Result<S::Ok, S::Error> {
        writer.serialize_bytes(bytes_of(path))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(reader: D) -> Result<PathBuf, D::Error> {
        Vec::<u8>::deserialize(reader).map(|bytes| path_of(&bytes).to_owned())
    }
}

/// Copies `content`, and describes exactly the bytes that were copied.
pub fn measure(kind: Kind, mut content: impl Read, mut copy: impl Write) -> io::Result<Entry> {
    let (mut hash, mut buffer) = (blake3::Hasher::new(), Vec::new());
    while content.by_ref().take(256 << 10).read_to_end(&mut buffer)? > 0 {
        hash.update(&buffer);
        copy.write_all(&buffer)?;
        buffer.clear();
    }
    Ok(Entry { kind, size: hash.count(), hash: hash.finalize().into(), packed_at: None })
}

pub struct Store {
    objects: PathBuf,
    pack: PathBuf,
}

impl Store {
    pub fn at(directory: &Path) -> Self {
        Self { objects: directory.join("objects"), pack: directory.join(PACK) }
    }

    fn path(&self, hash: &[u8; 32]) -> PathBuf {
        self.objects.join(text::hex(hash))
    }

    pub fn add(&self, kind: Kind, content: impl Read) -> io::Result<Entry> {
        fs::create_dir_all(&self.objects)?;
        let incoming = self.objects.join("incoming");
        let entry = measure(kind, content, File::create(&incoming)?)?;
        // One that is already here may have been made durable for a journal.
        match self.path(&entry.hash) {
            path if File::open(&path).and_then(|old| measure(kind, old, io::sink())).is_ok_and(|old| old == entry) => {
                fs::remove_file(incoming)?
            }
            path => fs::rename(incoming, path)?,
        }
        Ok(entry)
    }

    pub fn make_durable(&self, entries: impl Iterator<Item = Entry>) -> io::Result<()> {
        entries
            .map(|entry| self.path(&entry.hash))
            .chain([self.objects.clone()])
            .flat_map(File::open)
            .try_for_each(|file| file.sync_all())
    }

    /// Fails if what was written is not the entry's content.
    pub fn write_to(&self, entry: &Entry, target: impl Write) -> io::Result<()> {
        let written = match entry.packed_at {
            Some(offset) => {
                let mut bytes = vec![0; entry.size.min(MAX_TEXT_BYTES) as usize];
                File::open(&self.pack)?.read_exact_at(&mut bytes, offset)?;
                measure(entry.kind, &bytes[..], target)?
            }
            None => measure(entry.kind, File::open(self.path(&entry.hash))?, target)?,
        };
        if written == *entry { Ok(()) } else { Err(io::Error::other("its recorded content is damaged")) }
    }

    pub fn text(&self, entry: &Entry) -> Result<Option<Vec<u8>>> {
        if entry.size > MAX_TEXT_BYTES {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        self.write_to(entry, &mut bytes).context("cannot read a recorded file")?;
        Ok(Some(bytes))
    }

    pub fn loose(&self) -> Result<HashSet<[u8; 32]>> {
        Ok(file::names_in(&self.objects)?.iter().flat_map(blake3::Hash::from_hex).map(Into::into).collect())
    }

    pub fn loose_bytes(&self) -> u64 {
        fs::read_dir(&self.objects)
            .into_iter()
            .flatten()
            .flatten()
            .flat_map(|entry| entry.metadata())
            .map(|found| found.len())
            .sum()
    }

    pub fn remove(&self, hash: &[u8; 32]) -> Result<()> {
        file::remove_if_present(&self.path(hash))
    }
}
