//! Carries changes into a tree that may have changed too: to the host for `apply`, to the copy for `sync`.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;
use serde::{Deserialize, Serialize};

use super::store::{self, Store};
use super::tree::{Found, Tree};
use super::{Change, Entry, Kind, path_of, shown, walk};
use crate::error::{Context, Error, Result};

/// Merging takes time by the square of the lines that differ.
const MAX_DIFFERING_LINES: usize = 10_000;

/// One file's way from `from` to `to`, and with it the base's.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    #[serde(with = "store::raw_path")]
    pub path: PathBuf,
    pub from: Option<Entry>,
    pub to: Option<Entry>,
    /// The permissions that the file had.
    pub mode: Option<u32>,
    pub base_from: Option<Entry>,
    pub base_to: Option<Entry>,
}

pub enum Outcome {
    /// The tree has the change already.
    Present,
    Becomes(Option<Entry>),
    Conflict,
}

fn merge(base: Entry, ours: Entry, theirs: Entry, store: &Store) -> Result<Option<Entry>> {
    let kind = if ours.kind == base.kind { theirs.kind } else { ours.kind };
    if [base, ours, theirs].iter().any(|entry| entry.kind == Kind::Link) {
        return Ok(None);
    }
    if ours.hash == base.hash || theirs.hash == base.hash {
        return Ok(Some(Entry { kind, ..if ours.hash == base.hash { theirs } else { ours } }));
    }
    let (Some(base), Some(ours), Some(theirs)) = (store.text(&base)?, store.text(&ours)?, store.text(&theirs)?) else {
        return Ok(None);
    };
    let lines = |text: &[u8]| text.iter().filter(|&&byte| byte == b'\n').count();
    let differing = |other: &[u8]| {
        let start = base.iter().zip(other).take_while(|(a, b)| a == b).count();
        let end = base[start..].iter().rev().zip(other[start..].iter().rev()).take_while(|(a, b)| a == b).count();
        lines(&base[start..base.len() - end]).max(lines(&other[start..other.len() - end]))
    };
    if [&base, &ours, &theirs].iter().any(|text| text.contains(&0) || differing(text) > MAX_DIFFERING_LINES) {
        return Ok(None);
    }
    let merged = diffy::merge_bytes(&base, &ours, &theirs).ok();
    merged.map(|merged| store.add(kind, &merged[..])).transpose().context("cannot record a merge")
}

fn look(tree: &Tree, path: &Path, store: Option<&Store>) -> Result<Found> {
    tree.look(path, store).context(format_args!("cannot read {}", shown(path)))
}

fn outcome(change: &Change, found: Found, store: &Store) -> Result<Outcome> {
    Ok(match (change.before, found.state(), change.after) {
        (_, Some(ours), theirs) if ours == theirs => Outcome::Present,
        (base, Some(ours), theirs) if ours == base => Outcome::Becomes(theirs),
        (Some(base), Some(Some(ours)), Some(theirs)) => match merge(base, ours, theirs, store)? {
            Some(merged) if merged == ours => Outcome::Present,
            Some(merged) => Outcome::Becomes(Some(merged)),
            None => Outcome::Conflict,
        },
        _ => Outcome::Conflict,
    })
}

/// What `change` would do to `tree`. Nothing is kept unless a merge needs it.
pub fn judge(change: &Change, tree: &Tree, store: &Store) -> Result<Outcome> {
    let found = look(tree, &change.path, None)?;
    let needs_merge = found.state().is_some_and(|ours| ours != change.before && ours != change.after);
    outcome(change, if needs_merge { look(tree, &change.path, Some(store))? } else { found }, store)
}

fn everything_in(tree: &Tree, directory: &Path) -> Result<walk::Listing> {
    walk::list(tree, directory, &BTreeMap::<_, ()>::new(), None)
}

/// The steps, and the paths that conflict. What a step replaces is kept in the store.
pub fn plan(changes: &[Change], tree: &Tree, store: &Store) -> Result<(Vec<Step>, Vec<PathBuf>)> {
    let (mut steps, mut conflicts) = (Vec::new(), Vec::new());
    let mut leaving: HashSet<&Path> = HashSet::new();
    let (deletions, writes): (Vec<&Change>, Vec<&Change>) = changes.iter().partition(|change| change.after.is_none());
    for change in deletions.into_iter().chain(writes) {
        let found = look(tree, &change.path, Some(store))?;
        let has_room = match found {
            _ if change.after.is_none() => true,
            Found::Blocked => change.path.ancestors().any(|above| leaving.contains(above)),
            Found::Directory => {
                let inside = everything_in(tree, &change.path)?;
                inside.held_back.is_empty() && inside.files.iter().all(|(path, _)| leaving.contains(path_of(path)))
            }
            _ => true,
        };
        let from = found.state().flatten();
        let to = match outcome(change, found, store)? {
            Outcome::Present => from,
            Outcome::Becomes(to) if has_room => to,
            _ => {
                conflicts.push(change.path.clone());
                continue;
            }
        };
        leaving.extend((from.is_some() && to.is_none()).then_some(&*change.path));
        let mode = match found {
            Found::File { entry, mode } if entry.kind != Kind::Link => Some(mode),
            _ => None,
        };
        steps.push(Step { path: change.path.clone(), from, to, mode, base_from: change.before, base_to: change.after });
    }
    Ok((steps, conflicts))
}

impl Step {
    pub fn reversed(&self) -> Self {
        Self {
            path: self.path.clone(),
            from: self.to,
            to: self.from,
            mode: self.mode,
            base_from: self.base_to,
            base_to: self.base_from,
        }
    }

    /// Can be run again after a crash. False, with nothing done, if someone has changed the file meanwhile.
    pub fn run(&self, tree: &Tree, store: &Store) -> Result<bool> {
        let found = look(tree, &self.path, None)?;
        let failed = |error: io::Error| Error::new(format!("cannot write {}: {error}", shown(&self.path)));
        match (found.state(), &self.to) {
            (Some(now), _) if now == self.to => {}
            (Some(now), None) if now == self.from => {
                tree.unlink(&self.path, AtFlags::empty()).map_err(|error| failed(error.into()))?
            }
            (Some(now), Some(to)) if now == self.from => {
                if let Found::Directory = found {
                    let inside = everything_in(tree, &self.path)?.directories;
                    for directory in inside.iter().rev().map(|path| path_of(path)).chain([&*self.path]) {
                        tree.unlink(directory, AtFlags::REMOVEDIR).map_err(|error| failed(error.into()))?;
                    }
                }
                // A write that fails may have made directories.
                tree.write(&self.path, to, self.mode, store)
                    .inspect_err(|_| tree.prune_above(&self.path))
                    .map_err(failed)?;
            }
            _ => return Ok(false),
        }
        if self.from.is_some() && self.to.is_none() {
            tree.prune_above(&self.path);
        }
        Ok(true)
    }
}
