//! The host's own copies of contents.
//!
//! Many small contents go into packs, since a file for each would double the cost of copying or applying them.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{Entry, Kind};
use crate::error::{Context, Result};
use crate::host::file;
use crate::text;

/// Larger files are compared and carried, but neither shown nor merged.
pub const MAX_TEXT_BYTES: u64 = 4 << 20;
/// Pack 0, which holds the first base.
pub const PACK: &str = "pack";
pub const OBJECTS: &str = "objects";
/// Among the objects, the one that is being written.
pub const INCOMING: &str = "incoming";
/// The bits of `Entry::packed_at` above these are the pack's number.
const OFFSET_BITS: u32 = 40;
/// A pack stays for as long as any content in it is needed.
const FULL_PACK_BYTES: u64 = 4 << 20;
/// The usual few contents of a command get a file each, which later commands share.
const UNPACKED: usize = 100;

/// Copies `content`, and describes exactly the bytes that were copied.
pub fn measure(kind: Kind, mut content: impl Read, mut copy: impl Write) -> io::Result<Entry> {
    let (mut hash, mut buffer) = (blake3::Hasher::new(), Vec::with_capacity(8 << 10));
    while content.by_ref().take(256 << 10).read_to_end(&mut buffer)? > 0 {
        hash.update(&buffer);
        copy.write_all(&buffer)?;
        buffer.clear();
    }
    Ok(Entry { kind, size: hash.count(), hash: hash.finalize().into(), packed_at: None })
}

fn damaged(path: &Path) -> io::Error {
    io::Error::other(format!("{} is damaged", path.display()))
}

#[derive(Default)]
struct Use {
    unpacked_left: usize,
    /// With the place of the next content.
    writing: Option<(File, u64)>,
    /// The packs that were read last, with their numbers.
    reading: Vec<(u64, File)>,
    written: Vec<PathBuf>,
}

pub struct Store {
    directory: PathBuf,
    objects: PathBuf,
    state: RefCell<Use>,
}

impl Store {
    pub fn at(directory: &Path) -> Self {
        let store = Self::packing_all(directory);
        store.state.borrow_mut().unpacked_left = UNPACKED;
        store
    }

    /// For contents that are kept and dropped together.
    pub fn packing_all(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), objects: directory.join(OBJECTS), state: RefCell::default() }
    }

    fn pack(&self, number: u64) -> PathBuf {
        if number == 0 { self.directory.join(PACK) } else { self.objects.join(format!("{PACK}-{number}")) }
    }

    fn path(&self, entry: &Entry) -> PathBuf {
        entry.packed_at.map_or_else(|| self.objects.join(text::hex(&entry.hash)), |at| self.pack(at >> OFFSET_BITS))
    }

    pub fn add(&self, kind: Kind, mut content: impl Read) -> io::Result<Entry> {
        let (mut state, mut start) = (self.state.borrow_mut(), Vec::with_capacity(8 << 10));
        if state.unpacked_left == 0
            && content.by_ref().take(MAX_TEXT_BYTES + 1).read_to_end(&mut start)? as u64 <= MAX_TEXT_BYTES
        {
            let (size, hash) = (start.len() as u64, blake3::hash(&start).into());
            return Ok(Entry { kind, size, hash, packed_at: Some(self.append(&mut state, &start)?) });
        }
        state.unpacked_left = state.unpacked_left.saturating_sub(1);
        fs::create_dir_all(&self.objects)?;
        let incoming = self.objects.join(INCOMING);
        let entry = measure(kind, start.chain(content), File::create(&incoming)?)?;
        let path = self.path(&entry);
        // One that is already here may have been made durable.
        match File::open(&path).and_then(|old| measure(kind, old, io::sink())).is_ok_and(|old| old == entry) {
            true => fs::remove_file(incoming)?,
            false => fs::rename(incoming, &path)?,
        }
        state.written.push(path);
        Ok(entry)
    }

    fn append(&self, state: &mut Use, bytes: &[u8]) -> io::Result<u64> {
        let (mut pack, at) = match state.writing.take().filter(|(_, at)| at % (1 << OFFSET_BITS) < FULL_PACK_BYTES) {
            Some(open) => open,
            None => loop {
                fs::create_dir_all(&self.objects)?;
                let number = u64::from_str_radix(&file::random_hex(), 16).unwrap_or_default() >> OFFSET_BITS | 1;
                match File::create_new(self.pack(number)) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    created => {
                        state.written.push(self.pack(number));
                        break (created?, number << OFFSET_BITS);
                    }
                }
            },
        };
        pack.write_all(bytes)?;
        state.writing = Some((pack, at + bytes.len() as u64));
        Ok(at)
    }

    /// The same content, as this store has it from now on.
    pub fn import(&self, from: &Self, entry: &Entry) -> io::Result<Entry> {
        if entry.size <= MAX_TEXT_BYTES {
            let bytes = from.read(entry)?;
            let mut state = self.state.borrow_mut();
            if state.unpacked_left == 0 {
                return Ok(Entry { packed_at: Some(self.append(&mut state, &bytes)?), ..*entry });
            }
            drop(state);
            return self.add(entry.kind, &bytes[..]);
        }
        fs::create_dir_all(&self.objects)?;
        if fs::hard_link(from.path(entry), self.path(entry)).is_err() {
            return self.add(entry.kind, File::open(from.path(entry))?).map(|_| *entry);
        }
        self.state.borrow_mut().written.push(self.path(entry));
        Ok(*entry)
    }

    /// As [`Self::import`], for a base. The content of a large one is never read, and often not kept.
    pub fn import_base(&self, from: &Self, entry: &Entry) -> io::Result<Entry> {
        if entry.size > MAX_TEXT_BYTES { Ok(*entry) } else { self.import(from, entry) }
    }

    /// Makes all that was added outlast a power cut.
    pub fn make_durable(&self) -> Result<()> {
        let mut state = self.state.borrow_mut();
        state.writing = None;
        let written = std::mem::take(&mut state.written);
        let mut files = written.iter().chain(written.first().map(|_| &self.objects)).flat_map(File::open);
        files.try_for_each(|file| file.sync_all()).context(format_args!("cannot write {}", self.objects.display()))
    }

    fn read(&self, entry: &Entry) -> io::Result<Vec<u8>> {
        const OPEN_PACKS: usize = 8;
        let mut bytes = vec![0; entry.size.min(MAX_TEXT_BYTES) as usize];
        let read = match entry.packed_at {
            None => File::open(self.path(entry)).and_then(|file| file.read_exact_at(&mut bytes, 0)),
            Some(at) => {
                let (open, number) = (&mut self.state.borrow_mut().reading, at >> OFFSET_BITS);
                if !open.iter().any(|(known, _)| *known == number) {
                    open.truncate(OPEN_PACKS - 1);
                    open.insert(0, (number, File::open(self.pack(number)).map_err(|_| damaged(&self.path(entry)))?));
                }
                let mut pack = open.iter().filter(|(known, _)| *known == number);
                pack.try_for_each(|(_, pack)| pack.read_exact_at(&mut bytes, at % (1 << OFFSET_BITS)))
            }
        };
        if read.is_ok() && blake3::hash(&bytes) == entry.hash { Ok(bytes) } else { Err(damaged(&self.path(entry))) }
    }

    /// Fails if what was written is not the entry's content.
    pub fn write_to(&self, entry: &Entry, mut target: impl Write) -> io::Result<()> {
        if entry.size <= MAX_TEXT_BYTES {
            return target.write_all(&self.read(entry)?);
        }
        let written = measure(entry.kind, File::open(self.path(entry))?, target)?;
        if written == *entry { Ok(()) } else { Err(damaged(&self.path(entry))) }
    }

    pub fn text(&self, entry: &Entry) -> Result<Option<Vec<u8>>> {
        (entry.size <= MAX_TEXT_BYTES).then(|| self.read(entry)).transpose().context("cannot read a recorded file")
    }

    /// Without the first base.
    pub fn added_bytes(&self) -> u64 {
        let files = fs::read_dir(&self.objects).into_iter().flatten().flatten();
        files.flat_map(|entry| entry.metadata()).map(|found| found.len()).sum()
    }

    /// Drops all contents but those of `needed`, and the first base.
    pub fn keep_only(&self, needed: impl Iterator<Item = Entry>) -> Result<()> {
        let mut unneeded: HashSet<PathBuf> =
            file::names_in(&self.objects)?.iter().map(|name| self.objects.join(name)).collect();
        let mut packs = HashSet::new();
        for entry in needed.filter(|entry| entry.packed_at.is_none_or(|at| packs.insert(at >> OFFSET_BITS))) {
            unneeded.remove(&self.path(&entry));
        }
        self.state.borrow_mut().writing = None;
        unneeded.iter().try_for_each(|path| file::remove_if_present(path))
    }
}
