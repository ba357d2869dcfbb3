//! What a running box is connected to, and what it was refused last. Its supervisor keeps this up to date for `top`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::file;
use super::paths::Paths;
use crate::name::BoxName;

const VERSION: u32 = 1;
const MAX_REFUSALS: usize = 5;
const MAX_BYTES: usize = 4 << 20;

/// The box has chosen the names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    /// How many are open to each `HOST:PORT`.
    pub connections: BTreeMap<String, usize>,
    /// Oldest first.
    pub refusals: Vec<Refusal>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub destination: String,
    pub why: String,
    pub times: u64,
    /// Whether it only lacks an entry in the allow-list.
    pub is_unlisted: bool,
}

fn path(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.box_runtime(name).join("traffic.json")
}

impl Traffic {
    pub fn add_refusal(&mut self, destination: String, why: String, is_unlisted: bool) {
        let earlier = self.refusals.extract_if(.., |it| it.destination == destination).map(|it| it.times).sum::<u64>();
        self.refusals.push(Refusal { destination, why, times: earlier + 1, is_unlisted });
        self.refusals.drain(..self.refusals.len().saturating_sub(MAX_REFUSALS));
    }

    /// Empty for a supervisor that does not write it.
    pub fn load(paths: &Paths, name: &BoxName) -> Self {
        let bytes = file::read(&path(paths, name), MAX_BYTES).ok().flatten();
        let stored = bytes.and_then(|bytes| serde_json::from_slice::<(u32, Self)>(&bytes).ok());
        stored.filter(|(version, _)| *version == VERSION).map(|(_, traffic)| traffic).unwrap_or_default()
    }

    /// It need not reach the disk, and no gate may wait for that.
    pub fn publish(&self, paths: &Paths, name: &BoxName) {
        let (path, bytes) = (path(paths, name), serde_json::to_vec(&(VERSION, self)).unwrap_or_default());
        let _ =
            fs::write(path.with_extension("new"), bytes).and_then(|()| fs::rename(path.with_extension("new"), path));
    }
}
