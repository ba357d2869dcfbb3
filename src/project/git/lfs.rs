//! Git LFS commits a short pointer in place of a file.

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::project::Entry;
use crate::project::store::Store;
use crate::project::tree::Tree;
use crate::text;

const POINTER_BYTES: Range<u64> = 120..200;

struct Hashing(Sha256);

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The tree's file at `path`, if `pointer` is a pointer to it.
pub fn behind_pointer(pointer: &Entry, tree: &Tree, path: &Path, store: &Store) -> Option<Entry> {
    let pointer = POINTER_BYTES.contains(&pointer.size).then(|| store.text(pointer).ok()?)??;
    let pointer = String::from_utf8(pointer).ok().filter(|text| text.starts_with("version https://git-lfs"))?;
    let (mut hash, entry) = (Hashing(Sha256::new()), tree.look(path, Some(store)).ok()?.state()??);
    store.write_to(&entry, &mut hash).ok()?;
    pointer.contains(&format!("oid sha256:{}\n", text::hex(&hash.0.finalize()))).then_some(entry)
}
