//! The base: each file as the copy and the host last agreed on it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::tree::Stamp;
use super::{Entry, bytes_of, path_of, store};
use crate::error::{Error, Result};

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub files: BTreeMap<Vec<u8>, Known>,
}

/// A file that still has its stamp still has the base's content, and need not be read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Known {
    pub entry: Entry,
    pub in_copy: Option<Stamp>,
    pub on_host: Option<Stamp>,
}

fn required<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    store::load(path)?.ok_or_else(|| Error::new(format!("{} is missing", path.display())).hint("restore a snapshot"))
}

pub fn project_of(directory: &Path) -> Result<PathBuf> {
    required::<Vec<u8>>(&directory.join("origin")).map(|bytes| path_of(&bytes).to_owned())
}

pub fn set_project(directory: &Path, project: &Path) -> Result<()> {
    store::save(&directory.join("origin"), &bytes_of(project))
}

impl Manifest {
    pub fn load(directory: &Path) -> Result<Self> {
        // Building the map from a sorted list is much faster than key by key.
        required::<Vec<(Vec<u8>, Known)>>(&directory.join("manifest"))
            .map(|files| Self { files: files.into_iter().collect() })
    }

    pub fn save(&self, directory: &Path) -> Result<()> {
        store::save(&directory.join("manifest"), self)
    }

    pub fn base(&self, path: &Path) -> Option<Entry> {
        self.files.get(bytes_of(path)).map(|known| known.entry)
    }

    pub fn set_base(&mut self, path: &Path, entry: Option<Entry>) {
        match entry {
            Some(entry) => self.files.insert(bytes_of(path).to_vec(), Known { entry, in_copy: None, on_host: None }),
            None => self.files.remove(bytes_of(path)),
        };
    }
}
