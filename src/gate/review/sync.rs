//! Brings the host's newer files into the copy.

use std::path::{Path, PathBuf};

use super::manifest::Manifest;
use super::store::Store;
use super::{Change, Ignores, Review, bytes_of, capture, copy, path_of, transfer, walk};
use crate::error::Result;

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
#[serde(from = "(usize, Vec<Vec<u8>>)", into = "(usize, Vec<Vec<u8>>)")]
pub struct Synced {
    pub updated: usize,
    /// Changed on both sides; the box keeps its own.
    pub conflicts: Vec<PathBuf>,
}

impl From<(usize, Vec<Vec<u8>>)> for Synced {
    fn from((updated, conflicts): (usize, Vec<Vec<u8>>)) -> Self {
        Self { updated, conflicts: conflicts.iter().map(|path| path_of(path).to_owned()).collect() }
    }
}

impl From<Synced> for (usize, Vec<Vec<u8>>) {
    fn from(synced: Synced) -> Self {
        (synced.updated, synced.conflicts.iter().map(|path| bytes_of(path).to_vec()).collect())
    }
}

impl Review {
    fn changes_on_host(&self, manifest: &mut Manifest, store: Option<&Store>) -> Result<Vec<Change>> {
        let host = self.host()?;
        let mut tracked = copy::tracked_on_host(self.git()?)?;
        tracked.extend(manifest.files.keys().map(|path| (path.clone(), ())));
        let ignores = Ignores::of(self.git()?)?;
        let listing = walk::list(&host, Path::new(""), &tracked, Some(&ignores))?;
        let (mut record, restamped) = capture::compare(&host, listing, manifest, |known| &mut known.on_host, store)?;
        if restamped {
            manifest.save(&self.directory)?;
        }
        self.hold_back_ignored(&mut record, &ignores)?;
        Ok(record.changes)
    }

    /// Whether the host has working files that the box has not seen.
    pub fn host_is_ahead(&self) -> Result<bool> {
        let (copy, changes) = (self.copy()?, self.changes_on_host(&mut Manifest::load(&self.directory)?, None)?);
        Ok(changes
            .iter()
            .any(|change| !copy.look(&change.path, None).is_ok_and(|found| found.state() == Some(change.after))))
    }

    /// Needs no journal: after a crash, what has arrived is found to be present.
    pub(super) fn sync_here(&self) -> Result<Synced> {
        let (copy, mut manifest) = (self.copy()?, Manifest::load(&self.directory)?);
        let changes = self.changes_on_host(&mut manifest, Some(&self.store))?;
        let (steps, conflicts) = transfer::plan(&changes, &copy, &self.store)?;
        let mut synced = Synced { updated: 0, conflicts };
        for step in steps {
            if step.run(&copy, &self.store)? {
                manifest.set_base(&step.path, step.base_to);
                synced.updated += usize::from(step.from != step.to);
            } else {
                synced.conflicts.push(step.path);
            }
        }
        manifest.save(&self.directory)?;
        Ok(synced)
    }
}
