//! What a throwaway fork began with. The box that it came from still has that, so it is no loss.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::project::fork::is_written;
use crate::project::{Change, Entry, Record, Review};
use crate::sandbox::Sandbox;

pub struct Inherited {
    sandbox: Sandbox,
    pub forked: SystemTime,
    changes: BTreeMap<PathBuf, Option<Entry>>,
    held_back: HashSet<PathBuf>,
}

fn record(Sandbox { paths, name }: &Sandbox) -> Option<Record> {
    Review::open(paths, name).and_then(|review| review.survey()).ok()
}

impl Inherited {
    /// Before anything has run in it.
    pub fn of(sandbox: &Sandbox) -> Self {
        let Record { changes, held_back, .. } = record(sandbox).unwrap_or_default();
        Self {
            sandbox: sandbox.clone(),
            forked: SystemTime::now(),
            changes: changes.into_iter().map(|change| (change.path, change.after)).collect(),
            held_back: held_back.into_iter().map(|held| held.path).collect(),
        }
    }

    /// `apply` would bring these too.
    pub fn changed_paths(&self) -> Vec<PathBuf> {
        self.changes.keys().cloned().collect()
    }

    pub fn has(&self, change: &Change) -> bool {
        self.changes.get(&change.path) == Some(&change.after)
    }

    /// For a path that `apply` leaves out.
    pub fn has_held_back(&self, path: &Path) -> bool {
        self.held_back.contains(path) && self.has_in_copy(path)
    }

    pub fn has_in_copy(&self, path: impl AsRef<Path>) -> bool {
        !is_written(&self.sandbox.paths.private_copy(&self.sandbox.name), path.as_ref(), self.forked)
    }

    pub fn has_in_home(&self, name: &str) -> bool {
        !is_written(&self.sandbox.paths.home(&self.sandbox.name), name.as_ref(), self.forked)
    }

    pub fn has_all_commits(&self) -> bool {
        self.has_in_copy(".git/objects")
    }

    pub fn has_all_changes(&self) -> bool {
        record(&self.sandbox).is_some_and(|record| record.changes.iter().all(|change| self.has(change)))
    }
}
