//! Brings recorded changes to the host.

use super::manifest::Manifest;
use super::merge::{self, OnConflict, Party};
use super::transfer::{Outcome, Target};
use super::undo::{self, Command, Done, Draft, Place, Summary, Tracks};
use super::{Change, Review, Taken, conflict};
use crate::error::Result;
use crate::host::file;

impl Review {
    /// Whether the change adds a conflict that `sync` marked.
    pub(super) fn adds_markers(&self, change: &Change) -> Result<bool> {
        let has_markers = |entry: Option<super::Entry>| -> Result<bool> {
            let text = entry.map(|entry| self.content(&entry)).transpose()?.flatten();
            Ok(text.is_some_and(|text| merge::has_markers(&text)))
        };
        Ok(change.before.is_some() && has_markers(change.after)? && !has_markers(change.before)?)
    }

    /// Replaces each change that needs a merge by what it does to the host's file, so that this is shown and judged.
    /// Also returns whether any does more than its recorded lines say, by a rename or because a side was taken.
    pub fn resolve(&self, changes: &mut [Change], take: Option<Party>) -> Result<(Taken, bool)> {
        let (host, mut taken) = (self.host()?, Taken::new());
        let on_conflict = take.map_or(OnConflict::Refuse, OnConflict::Take);
        let target = Target { tree: &host, owner: Party::Host, on_conflict, store: &self.store };
        let on_host = || Ok(self.changes_on_host(&mut Manifest::load(&self.directory)?, Some(&self.store))?.changes);
        target.follow_renames(changes, on_host, &mut taken)?;
        let mut is_news = !taken.is_empty();
        for change in changes.iter_mut().filter(|change| change.before.is_some() || take.is_some()) {
            let recorded = change.clone();
            if let (Some(marked), Some(party), true) = (change.after, take, self.adds_markers(change)?) {
                (change.after, is_news) = (merge::without_markers(&marked, party, &self.store)?, true);
            }
            match target.judge(change)? {
                (before, Outcome::Settled(after)) => (change.before, change.after, is_news) = (before, after, true),
                (before, Outcome::Becomes(after)) if before != change.before => {
                    (change.before, change.after) = (before, after)
                }
                _ => {}
            }
            if *change != recorded {
                taken.entry(recorded.path.clone()).or_insert(recorded);
            }
        }
        Ok((taken, is_news))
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
        let plan = draft.plan(&target, &self.store, changes, taken)?;
        if !plan.conflicts.is_empty() {
            let what = "nothing was changed, because these files conflict with what the host has";
            return Err(conflict(what, &plan.conflicts).hint(format!(
                "`litterbox sync {name}` marks the conflicts in the box, for you to merge; \
                 or choose a side with `--take host` or `--take box`"
            )));
        }
        if self.sides().is_ok_and(|sides| sides.is_some_and(|it| it.is_same_line)) {
            self.note_host_branch()?;
        }
        let summary = Summary::new(Command::Apply, name, &self.project, Place::Host(file::resolved(&self.project)));
        draft.perform(&self.paths, summary, Tracks::Base.on(plan.steps).collect())
    }
}
