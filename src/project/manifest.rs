//! The base: each file as the copy and the host last agreed on it, and the commit that this rests on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize};

use super::lineage::Lineage;
use super::tree::Stamp;
use super::{Entry, bytes_of, path_of, records};
use crate::error::{Error, Result};

pub type Files = BTreeMap<Vec<u8>, Known>;

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    #[serde(deserialize_with = "from_sorted")]
    pub files: Files,
    /// What the box was given besides, and never gives back: included files, hooks and the like.
    #[serde(deserialize_with = "from_sorted")]
    pub supplied: Files,
    pub lineage: Lineage,
}

/// A file that still has its stamp still has the base's content, and need not be read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Known {
    pub entry: Entry,
    pub in_copy: Option<Stamp>,
    pub on_host: Option<Stamp>,
}

/// Building the map from a sorted list is much faster than key by key.
fn from_sorted<'de, D: Deserializer<'de>>(reader: D) -> Result<Files, D::Error> {
    Vec::<(Vec<u8>, Known)>::deserialize(reader).map(Files::from_iter)
}

/// Adds the ways out that need no record of the review in `directory`.
pub fn with_rescue(error: Error, directory: &Path) -> Error {
    let name = directory.file_name().unwrap_or_default().display();
    error.or_hint(format!(
        "restore a snapshot, or get the box's work out with `litterbox cp {name}:. DIRECTORY` and \
         `litterbox apply {name} --commits`, and then run `litterbox delete {name} --yes`"
    ))
}

fn required<T>(directory: &Path, name: &str, load: impl FnOnce(&Path) -> Result<Option<T>>) -> Result<T> {
    let path = directory.join(name);
    let loaded = load(&path).and_then(|it| it.ok_or_else(|| Error::new(format!("{} is missing", path.display()))));
    loaded.map_err(|error| with_rescue(error, directory))
}

pub fn project_of(directory: &Path) -> Result<PathBuf> {
    required(directory, "origin", records::load::<Vec<u8>>).map(|bytes| path_of(&bytes).to_owned())
}

pub fn set_project(directory: &Path, project: &Path) -> Result<()> {
    records::save(&directory.join("origin"), &bytes_of(project))
}

pub fn set(files: &mut Files, path: &Path, entry: Option<Entry>) {
    match entry {
        Some(entry) => files.insert(bytes_of(path).to_vec(), Known { entry, in_copy: None, on_host: None }),
        None => files.remove(bytes_of(path)),
    };
}

impl Manifest {
    pub fn load(directory: &Path) -> Result<Self> {
        let upgrade = |files: Vec<(Vec<u8>, Known)>| Self { files: Files::from_iter(files), ..Self::default() };
        required(directory, "manifest", |path| records::load_or_upgrade(path, upgrade))
    }

    pub fn save(&self, directory: &Path) -> Result<()> {
        records::save(&directory.join("manifest"), self)
    }

    pub fn base(&self, path: &Path) -> Option<Entry> {
        self.files.get(bytes_of(path)).map(|known| known.entry)
    }

    pub fn set_base(&mut self, path: &Path, entry: Option<Entry>) {
        set(&mut self.files, path, entry);
    }
}
