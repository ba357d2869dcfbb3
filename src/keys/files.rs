//! Writes and removes key files so that a crash leaves neither a mixture nor a stray copy of a key.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::error::{Context, Result};
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::host::store::{self, Record};
use crate::name::KeyName;

/// Leads the name of a key that no longer counts, but may still be attached.
const DELETED: &str = ".deleted-";

/// Files whose new contents are written beside them. A key may be a link to another file system.
#[derive(Default, Serialize, Deserialize)]
struct Journal {
    files: Vec<PathBuf>,
    /// All new contents are written, and count from now on.
    is_decided: bool,
}

impl Record for Journal {}

fn journal_path(paths: &Paths) -> PathBuf {
    paths.keys().join(".changing.json")
}

/// Held by whoever writes in the keys' directory.
pub(super) fn lock(paths: &Paths) -> Result<Lock> {
    Lock::exclusive(&paths.keys().with_extension("lock"))
}

/// Replaces all of the files, or none.
pub(super) fn replace(paths: &Paths, contents: &[(PathBuf, Zeroizing<String>)]) -> Result<()> {
    let _lock = lock(paths)?;
    finish_or_drop(paths)?;
    let files = contents.iter().map(|(path, _)| path.clone()).collect();
    let decide = || {
        let journal = Journal { files, is_decided: false };
        store::save(&journal_path(paths), &journal)?;
        for (path, text) in contents {
            store::stage(path, text.as_bytes())?;
        }
        store::save(&journal_path(paths), &Journal { is_decided: true, ..journal })
    };
    decide().and(finish_or_drop(paths))
}

/// The caller holds the lock.
fn finish_or_drop(paths: &Paths) -> Result<()> {
    let Journal { files, is_decided } = store::load(&journal_path(paths))?;
    for path in files.iter().filter(|path| store::staged(path).exists()) {
        match is_decided && path.exists() {
            true => store::put_in_place(path)?,
            false => file::remove_if_present(&store::staged(path))?,
        }
    }
    file::remove_if_present(&journal_path(paths))
}

/// Comes before a key is read.
pub(super) fn finish_replacing(paths: &Paths) -> Result<()> {
    if journal_path(paths).exists() { lock(paths).and_then(|_lock| finish_or_drop(paths)) } else { Ok(()) }
}

/// Removes what a killed writer left in the keys' directory.
pub fn remove_strays(paths: &Paths) -> Result<()> {
    finish_replacing(paths)?;
    for name in file::names_in(&paths.keys())? {
        if file::is_temporary(&name) {
            // A writer that is alive has moved it away by the time that we get the lock.
            lock(paths).and_then(|_lock| file::remove_if_present(&paths.keys().join(name)))?;
        }
    }
    Ok(())
}

fn deleted_path(paths: &Paths, key: &KeyName) -> PathBuf {
    paths.keys().join(format!("{DELETED}{key}"))
}

/// From here on the key is gone. It is [`half_deleted`] until [`end_deletion`].
pub fn begin_deletion(paths: &Paths, key: &KeyName) -> Result<()> {
    let path = super::path(paths, key);
    match fs::rename(&path, deleted_path(paths, key)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.context(format_args!("cannot remove {}", path.display())),
    }
}

pub fn half_deleted(paths: &Paths) -> Result<Vec<KeyName>> {
    Ok(file::names_in(&paths.keys())?.iter().filter_map(|name| name.strip_prefix(DELETED)?.parse().ok()).collect())
}

pub fn end_deletion(paths: &Paths, key: &KeyName) -> Result<()> {
    file::remove_if_present(&super::extras::path(paths, key))?;
    file::remove_if_present(&deleted_path(paths, key))
}
