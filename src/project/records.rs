//! The files in which a review keeps its lists, which are binary for speed.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::versioned::{self, Head};

/// Version 2 added fields at the end of the manifest, a reason for holding a path back, and further packs.
const VERSION: u32 = 2;
const HEADER: &str = "litterbox review, version ";
const MAX_BYTES: usize = 2 << 30;

pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    let bytes = postcard::to_extend(value, format!("{HEADER}{VERSION}\n").into_bytes()).context(path.display())?;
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
    let damaged = || Error::new(format!("{} is damaged", path.display()));
    let (head, body) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1));
    let version = str::from_utf8(head).ok().and_then(|line| line.strip_prefix(HEADER)?.trim().parse().ok());
    versioned::load(path, Head { version: Some(version.ok_or_else(damaged)?) }, VERSION, |version| {
        let value = if version == 1 { postcard::from_bytes(body).map(upgrade) } else { postcard::from_bytes(body) };
        value.map(Some).map_err(|_| damaged())
    })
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
