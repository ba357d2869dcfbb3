//! Records that we write and read back: JSON objects that carry their format's version.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Serialize, de::DeserializeOwned};

use super::file::{self, Lock};
use super::versioned;
use crate::error::{Context, Error, ErrorKind, Result};

const MAX_RECORD_BYTES: usize = 16 << 20;

/// A struct stored in a file of its own. A missing file reads as the default.
pub trait Record: Serialize + DeserializeOwned + Default {
    /// Raise it when a record that is written now could be misread by an earlier release.
    const VERSION: u32 = 1;

    /// The oldest version that says all that this record says.
    fn version(&self) -> u32 {
        Self::VERSION
    }
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    record: &'a T,
}

pub fn load<T: Record>(path: &Path) -> Result<T> {
    let Some(bytes) = file::read(path, MAX_RECORD_BYTES)? else { return Ok(T::default()) };
    let text = crate::text::decode(&bytes).unwrap_or_default();
    let damaged = |cause: serde_json::Error| {
        Error::new(format!("{} is damaged: {cause}", path.display()))
            .kind(ErrorKind::Damaged)
            .hint("repair or remove that file")
    };
    let head = serde_json::from_str(&text).map_err(damaged)?;
    versioned::load(path, head, T::VERSION, |_| serde_json::from_str(&text).map_err(damaged))
}

fn encode<T: Record>(path: &Path, record: &T) -> Result<Vec<u8>> {
    let mut json = serde_json::to_vec_pretty(&Versioned { version: record.version(), record })
        .context(format_args!("cannot write {}", path.display()))?;
    json.push(b'\n');
    Ok(json)
}

pub fn save<T: Record>(path: &Path, record: &T) -> Result<()> {
    file::write_atomic(path, &encode(path, record)?, file::PRIVATE)
}

/// As [`save`], but fails if `path` exists.
pub fn create<T: Record>(path: &Path, record: &T) -> Result<()> {
    file::create_atomic(path, &encode(path, record)?, file::PRIVATE)
}

/// Loads, changes and saves under a lock, so that no concurrent change is lost.
pub fn update<T: Record, R>(path: &Path, change: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
    let _lock = Lock::exclusive(&path.with_extension("lock"))?;
    let mut record = load(path)?;
    let result = change(&mut record)?;
    let bytes = encode(path, &record)?;
    // A record may hold secrets, so no copy that a crash leaves may outlast the next change.
    if bytes == encode(path, &T::default())? {
        // This needs no space, so a box that fills the disk can still lose its only key, secret or grant.
        [&staged(path), path].into_iter().try_for_each(file::remove_if_present)?;
        file::sync_name(path).context(format_args!("cannot remove {}", path.display()))?;
    } else {
        stage(path, &bytes)?;
        put_in_place(path)?;
    }
    Ok(result)
}

/// As [`update`], for a change that cannot fail.
pub fn change<T: Record, R>(path: &Path, change: impl FnOnce(&mut T) -> R) -> Result<R> {
    update(path, |record| Ok(change(record)))
}

/// Where the next contents of `path` wait. The name is fixed, so that what a crash leaves can be found.
pub fn staged(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.litterbox-new", path.file_name().unwrap_or_default().display()))
}

/// Writes the [`staged`] file. The caller keeps other writers out.
pub fn stage(path: &Path, bytes: &[u8]) -> Result<()> {
    let staged = staged(path);
    file::remove_if_present(&staged)?;
    let written = file::write_new(&staged, bytes, file::PRIVATE);
    written.inspect_err(|_| _ = fs::remove_file(&staged)).context(format_args!("cannot write {}", path.display()))
}

pub fn put_in_place(path: &Path) -> Result<()> {
    let placed = fs::rename(staged(path), path).and_then(|()| file::sync_name(path));
    placed.context(format_args!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, Serialize, serde::Deserialize)]
    struct Counter {
        count: u32,
    }

    impl Record for Counter {}

    #[test]
    fn a_newer_format_is_refused_and_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("counter.json");
        save(&path, &Counter { count: 3 }).unwrap();
        assert_eq!(load::<Counter>(&path).unwrap().count, 3);
        std::fs::write(&path, r#"{"version":2}"#).unwrap();
        let error = update(&path, |_: &mut Counter| Ok(())).unwrap_err();
        assert!(error.cause.contains("format version 2"));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), r#"{"version":2}"#);
    }
}
