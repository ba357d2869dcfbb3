//! Takes changes back in a private copy, as an operation that can be undone.

use super::job::{self, Job};
use super::merge::{OnConflict, Party};
use super::mirror::{Part, Wish};
use super::transfer::Target;
use super::undo::{self, Command, Done, Draft, Place, Summary, Tracks};
use super::{Change, MAX_TEXT_BYTES, Review, conflict, records};
use crate::error::Result;
use crate::host::scratch::Scratch;

impl Review {
    /// Nothing is discarded if one of the files has changed again in a way that cannot be kept.
    pub fn discard(&self, changes: &[Change]) -> Result<Done> {
        let scratch = Scratch::new(&self.paths)?;
        let list = scratch.path().join("changes");
        records::save(&list, &changes)?;
        let written = (Part::Copy, Wish::of(changes.iter().map(|change| change.path.clone())));
        job::write_in_box(&self.paths, &self.name, &written, &Job::Discard(list), || self.discard_here(changes))
    }

    pub(super) fn discard_here(&self, changes: &[Change]) -> Result<Done> {
        let (_lock, draft) = (undo::lock_project(&self.paths, &self.project)?, Draft::new(&self.paths)?);
        let (host, copy) = (self.host()?, self.copy()?);
        // The base of a large file is not kept, so it must come from the host.
        let is_lost = |change: &&Change| {
            let on_host = || host.look(&change.path, Some(&self.store)).ok().and_then(|found| found.state());
            change.before.is_some_and(|before| before.size > MAX_TEXT_BYTES) && on_host() != Some(change.before)
        };
        let lost: Vec<_> = changes.iter().filter(is_lost).map(|change| change.path.clone()).collect();
        if !lost.is_empty() {
            let sync = format!("run `litterbox sync {} --take host` first", self.name);
            return Err(
                conflict("nothing was discarded, since the host has changed these large files too", &lost).hint(sync)
            );
        }
        let back = changes.iter().map(|it| Change { path: it.path.clone(), before: it.after, after: it.before });
        let target = Target { tree: &copy, owner: Party::Box, on_conflict: OnConflict::Refuse, store: &draft.store };
        let plan = target.plan(&draft.import(&self.store, &back.collect::<Vec<_>>())?)?;
        if !plan.conflicts.is_empty() {
            let error = conflict("nothing was discarded, since these have changed again", &plan.conflicts);
            return Err(error.hint("look at the diff anew"));
        }
        self.drop_record()?;
        let summary = Summary::new(Command::Discard, &self.name, &self.project, Place::Copy);
        draft.perform(&self.paths, summary, Tracks::Nothing.on(plan.steps).collect())
    }
}
