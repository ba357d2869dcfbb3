//! Compares the private copies of two boxes of one project.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::manifest::Manifest;
use super::{Change, Entry, Record, Review, path_of};
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::sync::in_order;

impl Review {
    pub fn open_pair(paths: &Paths, one: &BoxName, other: &BoxName) -> Result<(Self, Self)> {
        if one == other {
            return Err(Error::new(format!("{one} cannot be compared with itself")).hint("name another box"));
        }
        let (first, second) = in_order(one, other, |name| Self::open(paths, name))?;
        if file::resolved(&first.project) != file::resolved(&second.project) {
            return Err(Error::new(format!("{one} and {other} are boxes of different projects"))
                .hint(format!("`litterbox fork {one} NEW` makes another one of the same")));
        }
        Ok((first, second))
    }

    /// Each file of the copy that `record` was just captured from.
    fn files(&self, record: &Record) -> Result<BTreeMap<PathBuf, Entry>> {
        let base = Manifest::load(&self.directory)?.files.into_iter();
        let mut files: BTreeMap<PathBuf, Entry> =
            base.map(|(path, known)| (path_of(&path).into(), known.entry)).collect();
        for Change { path, after, .. } in &record.changes {
            match after {
                Some(entry) => files.insert(path.clone(), *entry),
                None => files.remove(path),
            };
        }
        Ok(files)
    }

    /// What would turn the copy of `other` into ours. Our store gets all the contents.
    pub fn differences(&self, own: Record, other: &Self, others: Record) -> Result<Record> {
        let (after, before) = (self.files(&own)?, other.files(&others)?);
        let mut held_back = [own.held_back, others.held_back].concat();
        held_back.sort_by(|a, b| (&a.path, a.why).cmp(&(&b.path, b.why)));
        held_back.dedup();
        let unseen: HashSet<&Path> = held_back.iter().map(|held| &*held.path).collect();
        let differs =
            |path: &&PathBuf| before.get(*path) != after.get(*path) && !path.ancestors().any(|it| unseen.contains(it));
        let change = |path: &PathBuf| {
            let before = before.get(path).map(|entry| self.store.import_base(&other.store, entry)).transpose();
            Ok(Change {
                path: path.clone(),
                before: before.context("cannot record the changes")?,
                after: after.get(path).copied(),
            })
        };
        let paths: BTreeSet<&PathBuf> = before.keys().chain(after.keys()).filter(differs).collect();
        let changes = paths.into_iter().map(change).collect::<Result<_>>()?;
        Ok(Record { changes, held_back, stale_because: None })
    }
}
