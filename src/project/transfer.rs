//! Carries changes into a tree that may have changed too: to the host for `apply`, to the copy for `sync`.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, OFlags};
use serde::{Deserialize, Serialize};

use super::merge::{self, Merged, OnConflict, Party};
use super::replace::Replacement;
use super::store::Store;
use super::tree::{self, Found, Tree};
use super::{Change, Entry, Kind, path_of, records, shown, walk};
use crate::error::{Context, Error, Result};

/// One file's way from `from` to `to`, and with it the base's.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    #[serde(with = "records::raw_path")]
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
    /// The same, once a conflict was marked or a side was taken.
    Settled(Option<Entry>),
    Conflict,
}

/// A tree that is to get changes from the other side.
pub struct Target<'a> {
    pub tree: &'a Tree,
    pub owner: Party,
    pub on_conflict: OnConflict,
    /// Has the contents of the changes, and gets those that are merged or replaced.
    pub store: &'a Store,
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// These have no step.
    pub conflicts: Vec<PathBuf>,
    /// These have one, with markers or with the side that was asked for.
    pub settled: Vec<PathBuf>,
}

fn look(tree: &Tree, path: &Path, store: Option<&Store>) -> Result<Found> {
    tree.look(path, store).context(format_args!("cannot read {}", shown(path)))
}

fn everything_in(tree: &Tree, directory: &Path) -> Result<walk::Listing> {
    walk::list(tree, directory, &BTreeMap::<_, ()>::new(), None)
}

impl Target<'_> {
    /// Of the tree's file and the other side's.
    pub fn merge(
        &self,
        base: Option<Entry>,
        here: Entry,
        other: Entry,
        on_conflict: OnConflict,
    ) -> Result<Option<Merged>> {
        let (of_box, of_host) = if self.owner == Party::Box { (here, other) } else { (other, here) };
        merge::merge(base, of_box, of_host, on_conflict, self.store)
    }

    fn outcome(&self, change: &Change, found: Found) -> Result<Outcome> {
        let Some(here) = found.state() else { return Ok(Outcome::Conflict) };
        if here == change.after {
            return Ok(Outcome::Present);
        }
        if here == change.before {
            return Ok(Outcome::Becomes(change.after));
        }
        let (of_box, of_host) = if self.owner == Party::Box { (here, change.after) } else { (change.after, here) };
        let merge = |(of_box, of_host)| merge::merge(change.before, of_box, of_host, self.on_conflict, self.store);
        Ok(match (of_box.zip(of_host).map(merge).transpose()?.flatten(), self.on_conflict) {
            (Some(merged), _) if merged.had_conflicts => Outcome::Settled(Some(merged.entry)),
            (Some(merged), _) if Some(merged.entry) == here => Outcome::Present,
            (Some(merged), _) => Outcome::Becomes(Some(merged.entry)),
            (None, OnConflict::Take(party)) => Outcome::Settled(if party == Party::Box { of_box } else { of_host }),
            (None, _) => Outcome::Conflict,
        })
    }

    /// What the tree has, and what `change` would do to that. Nothing is kept unless a merge needs it.
    pub fn judge(&self, change: &Change) -> Result<(Option<Entry>, Outcome)> {
        let mut found = look(self.tree, &change.path, None)?;
        if found.state().is_some_and(|here| here != change.before && here != change.after) {
            found = look(self.tree, &change.path, Some(self.store))?;
        }
        Ok((found.state().flatten(), self.outcome(change, found)?))
    }

    /// What a step replaces is kept in the store.
    pub fn plan(&self, changes: &[Change]) -> Result<Plan> {
        let (mut plan, mut leaving) = (Plan::default(), HashSet::<&Path>::new());
        let (deletions, writes): (Vec<&Change>, Vec<&Change>) = changes.iter().partition(|it| it.after.is_none());
        for change in deletions.into_iter().chain(writes) {
            let found = look(self.tree, &change.path, Some(self.store))?;
            let has_room = match found {
                Found::Blocked => change.path.ancestors().any(|above| leaving.contains(above)),
                Found::Directory => {
                    let inside = everything_in(self.tree, &change.path)?;
                    inside.held_back.is_empty() && inside.files.iter().all(|(path, _)| leaving.contains(path_of(path)))
                }
                _ => true,
            };
            let from = found.state().flatten();
            let to = match self.outcome(change, found)? {
                Outcome::Present => from,
                Outcome::Becomes(to) if has_room => to,
                Outcome::Settled(to) if has_room || to.is_none() => {
                    plan.settled.push(change.path.clone());
                    to
                }
                _ if self.on_conflict == OnConflict::Take(self.owner) && found.state().is_some() => {
                    plan.settled.push(change.path.clone());
                    from
                }
                _ => {
                    plan.conflicts.push(change.path.clone());
                    continue;
                }
            };
            leaving.extend((from.is_some() && to.is_none()).then_some(&*change.path));
            let mode = match found {
                Found::File { entry, mode } if entry.kind != Kind::Link => Some(mode),
                _ => None,
            };
            let (base_from, base_to) = (change.before, change.after);
            plan.steps.push(Step { path: change.path.clone(), from, to, mode, base_from, base_to });
        }
        Ok(plan)
    }
}

impl Step {
    /// Moves the base, and leaves the file alone.
    pub fn of_base(Change { path, before, after }: Change) -> Self {
        Self { path, from: None, to: None, mode: None, base_from: before, base_to: after }
    }

    pub fn changes_file(&self) -> bool {
        self.from != self.to
    }

    pub fn reversed(&self) -> Self {
        Self { from: self.to, to: self.from, base_from: self.base_to, base_to: self.base_from, ..self.clone() }
    }

    fn failed(&self, error: impl Into<io::Error>) -> Error {
        Error::foreign(format_args!("cannot write {}", shown(&self.path)), error.into())
    }

    /// Comes before [`Self::run`] when the step may have been killed.
    pub fn clear_up(&self, tree: &Tree, temporary: &OsStr) -> Result<()> {
        let Ok(parent) = tree.beneath(tree::split(&self.path).0, OFlags::DIRECTORY) else { return Ok(()) };
        Replacement::new(tree, self, parent, temporary).clear_up().map_err(|error| self.failed(error))
    }

    /// False, with nothing done, if someone has changed the file meanwhile or is writing it.
    pub fn run(&self, tree: &Tree, store: &Store, temporary: &OsStr) -> Result<bool> {
        if !self.changes_file() {
            return Ok(true);
        }
        let found = look(tree, &self.path, None)?;
        let is_done = match found.state() {
            Some(now) if now == self.to => true,
            Some(now) if now == self.from => {
                if let Found::Directory = found {
                    let inside = everything_in(tree, &self.path)?.directories;
                    for directory in inside.iter().rev().map(|path| path_of(path)).chain([&*self.path]) {
                        tree.unlink(directory, AtFlags::REMOVEDIR).map_err(|error| self.failed(error))?;
                    }
                }
                let parent = tree.make_directories(tree::split(&self.path).0).map_err(io::Error::from);
                let replaced = parent.and_then(|parent| Replacement::new(tree, self, parent, temporary).run(store));
                // A write that fails may have made directories.
                replaced.inspect_err(|_| tree.prune_above(&self.path)).map_err(|error| self.failed(error))?
            }
            _ => false,
        };
        if is_done && self.from.is_some() && self.to.is_none() {
            tree.prune_above(&self.path);
        }
        Ok(is_done)
    }
}
