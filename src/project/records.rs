//! The files in which a review keeps its lists, which are binary for speed.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Context, Error, Result};
use crate::host::file;

/// Version 2 added fields at the end of the manifest, a reason for holding a path back, and further packs.
const HEADERS: [&[u8]; 2] = [b"litterbox review, version 1\n", b"litterbox review, version 2\n"];
const MAX_BYTES: usize = 2 << 30;

pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    let bytes = postcard::to_extend(value, HEADERS[1].to_vec()).context(path.display())?;
    file::write_atomic(path, &bytes, file::PRIVATE)
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    load_or_upgrade(path, |first: T| first)
}

/// For a value that version 1 stored as a `First`.
pub fn load_or_upgrade<First: DeserializeOwned, T: DeserializeOwned>(
    path: &Path,
    upgrade: impl FnOnce(First) -> T,
) -> Result<Option<T>> {
    let Some(bytes) = file::read(path, MAX_BYTES)? else { return Ok(None) };
    let value = match HEADERS.map(|header| bytes.strip_prefix(header)) {
        [Some(first), _] => postcard::from_bytes(first).ok().map(upgrade),
        [_, current] => current.and_then(|body| postcard::from_bytes(body).ok()),
    };
    value.map(Some).ok_or_else(|| Error::new(format!("{} is damaged, or from a newer Litterbox", path.display())))
}

/// serde's own form of a path fails on names that are not UTF-8.
pub mod raw_path {
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serializer};

    use crate::project::{bytes_of, path_of};

    pub fn serialize<S: Serializer>(path: &Path, writer: S) -> Result<S::Ok, S::Error> {
        writer.serialize_bytes(bytes_of(path))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(reader: D) -> Result<PathBuf, D::Error> {
        Vec::<u8>::deserialize(reader).map(|bytes| path_of(&bytes).to_owned())
    }
}

pub mod raw_paths {
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serializer};

    use crate::project::{bytes_of, path_of};

    pub fn serialize<S: Serializer>(paths: &[PathBuf], writer: S) -> Result<S::Ok, S::Error> {
        writer.collect_seq(paths.iter().map(|path| bytes_of(path)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(reader: D) -> Result<Vec<PathBuf>, D::Error> {
        Vec::<Vec<u8>>::deserialize(reader).map(|all| all.iter().map(|bytes| path_of(bytes).to_owned()).collect())
    }
}
