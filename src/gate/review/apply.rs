//! Brings recorded changes to the host.

use std::collections::HashMap;
use std::path::PathBuf;

use super::merge::{self, OnConflict, Party};
use super::transfer::{Outcome, Target};
use super::undo::{self, Command, Done, Draft, Place, Summary, Tracks};
use super::{Change, Review, conflict};
use crate::error::Result;
use crate::host::file;

/// For each path whose change `--take` has replaced, the change that was recorded.
pub type Taken = HashMap<PathBuf, Change>;

impl Review {
    /// Whether the change adds a conflict that `sync` marked.
    pub(super) fn adds_markers(&self, change: &Change) -> Result<bool> {
        let has_markers = |entry: Option<super::Entry>| -> Result<bool> {
            let text = entry.map(|entry| self.content(&entry)).transpose()?.flatten();
            Ok(text.is_some_and(|text| merge::has_markers(&text)))
        };
        Ok(change.before.is_some() && has_markers(change.after)? && !has_markers(change.before)?)
    }

    /// Replaces each change that conflicts by what taking a side does to the host's file, so that this is shown.
    pub fn take(&self, changes: &mut [Change], party: Party) -> Result<Taken> {
        let (host, mut taken) = (self.host()?, Taken::new());
        let target =
            Target { tree: &host, owner: Party::Host, on_conflict: OnConflict::Take(party), store: &self.store };
        for change in changes {
            let recorded = change.clone();
            if let (Some(marked), true) = (change.after, self.adds_markers(change)?) {
                change.after = merge::without_markers(&marked, party, &self.store)?;
            }
            if let (before, Outcome::Settled(after)) = target.judge(change)? {
                (change.before, change.after) = (before, after);
            }
            taken.extend((*change != recorded).then(|| (recorded.path.clone(), recorded)));
        }
        Ok(taken)
    }

    pub fn apply(&self, changes: &[Change], taken: &Taken) -> Result<Done> {
        let (name, mut marked) = (&self.name, Vec::new());
        for change in changes {
            marked.extend(self.adds_markers(change)?.then(|| change.path.clone()));
        }
        if !marked.is_empty() {
            return Err(conflict("nothing was changed, because these files still hold conflict markers", &marked)
                .hint("edit them in the box, or choose a side with `--take host` or `--take box`"));
        }
        let (host, draft) = (self.host()?, Draft::new(&self.paths)?);
        let _lock = undo::lock_project(&self.paths, &self.project)?;
        let target = Target { tree: &host, owner: Party::Host, on_conflict: OnConflict::Refuse, store: &draft.store };
        let mut plan = target.plan(&draft.import(&self.store, changes)?)?;
        if !plan.conflicts.is_empty() {
            let what = "nothing was changed, because these files conflict with what the host has";
            return Err(conflict(what, &plan.conflicts).hint(format!(
                "`litterbox sync {name}` marks the conflicts in the box, for you to merge; \
                 or choose a side with `--take host` or `--take box`"
            )));
        }
        for step in &mut plan.steps {
            for recorded in draft.import(&self.store, taken.get(&step.path).cloned().as_slice())? {
                (step.base_from, step.base_to) = (recorded.before, recorded.after);
            }
        }
        let summary = Summary::new(Command::Apply, name, &self.project, Place::Host(file::resolved(&self.project)));
        draft.perform(&self.paths, summary, Tracks::Base.on(plan.steps).collect())
    }
}
