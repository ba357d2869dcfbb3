//! Applies changes to the host wholly or not at all.
//!
//! The steps are written down first. The next command finishes an apply that was killed, and the same list,
//! reversed, is the undo.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::manifest::Manifest;
use super::transfer::{self, Step};
use super::{Change, Entry, Review, shown, store};
use crate::error::{Context, Error, Result};
use crate::host::file;

const JOURNAL: &str = "journal";
const UNDO: &str = "undo";
const MAX_CONFLICTS_NAMED: usize = 50;

#[derive(Serialize, Deserialize)]
struct Journal {
    steps: Vec<Step>,
    is_undo: bool,
}

pub(super) fn is_in(directory: &Path) -> bool {
    directory.join(JOURNAL).exists()
}

fn unfinished(error: Error) -> Error {
    error.hint("the next `litterbox diff` or `apply` finishes what was begun")
}

fn conflict(what: &str, paths: &[PathBuf]) -> Error {
    let mut lines: Vec<String> =
        paths.iter().take(MAX_CONFLICTS_NAMED).map(|path| format!("\n  {}", shown(path))).collect();
    lines.extend(
        (paths.len() > MAX_CONFLICTS_NAMED).then(|| format!("\n  and {} more", paths.len() - MAX_CONFLICTS_NAMED)),
    );
    Error::new(format!("{what}:{}", lines.concat()))
}

fn files_changed(steps: &[Step]) -> usize {
    steps.iter().filter(|step| step.from != step.to).count()
}

impl Review {
    /// Returns how many files changed on the host.
    pub fn apply(&mut self, changes: &[Change]) -> Result<usize> {
        let (steps, conflicts) = transfer::plan(changes, &self.host()?, &self.store)?;
        if !conflicts.is_empty() {
            return Err(conflict(
                "nothing was changed, because these files conflict with what the host has",
                &conflicts,
            )
            .hint("make the two sides agree, or apply the other files by path"));
        }
        // An apply of nothing must not cost the user the undo of the last one.
        if files_changed(&steps) == 0 {
            let mut manifest = Manifest::load(&self.directory)?;
            steps.iter().for_each(|step| manifest.set_base(&step.path, step.base_to));
            return manifest.save(&self.directory).map(|()| 0);
        }
        let contents = steps.iter().flat_map(|step| [step.from, step.to]).flatten();
        self.store.make_durable(contents).context("cannot record the changes")?;
        self.begin(Journal { steps, is_undo: false })
    }

    /// Reverses the last apply, whose changes are then pending again. Later edits on the host are kept.
    pub fn undo(&mut self) -> Result<usize> {
        let last = store::load::<Journal>(&self.directory.join(UNDO))?
            .ok_or_else(|| Error::new("there is no apply to undo"))?;
        let back = |step: &Step| Change { path: step.path.clone(), before: step.to, after: step.from };
        let changes: Vec<Change> = last.steps.iter().filter(|step| step.from != step.to).map(back).collect();
        let (mut steps, conflicts) = transfer::plan(&changes, &self.host()?, &self.store)?;
        if !conflicts.is_empty() {
            return Err(conflict(
                "nothing was changed, because these files were edited on the host after the apply",
                &conflicts,
            )
            .hint("take those edits back first"));
        }
        let original: std::collections::HashMap<&PathBuf, &Step> =
            last.steps.iter().map(|step| (&step.path, step)).collect();
        for step in &mut steps {
            if let Some(applied) = original.get(&step.path) {
                (step.mode, step.base_from, step.base_to) = (applied.mode, applied.base_to, applied.base_from);
            }
        }
        self.begin(Journal { steps, is_undo: true })
    }

    fn begin(&self, journal: Journal) -> Result<usize> {
        store::save(&self.directory.join(JOURNAL), &journal)?;
        self.carry_out(&journal)
    }

    pub(super) fn finish_interrupted(&self) -> Result<()> {
        store::load(&self.directory.join(JOURNAL))?.map(|journal| self.carry_out(&journal)).transpose().map(drop)
    }

    fn carry_out(&self, journal: &Journal) -> Result<usize> {
        let (host, mut manifest) = (self.host()?, Manifest::load(&self.directory)?);
        let (journal_path, undo_path) = (self.directory.join(JOURNAL), self.directory.join(UNDO));
        let (mut done, mut skipped) = (Vec::<Step>::new(), Vec::new());
        for step in &journal.steps {
            match step.run(&host, &self.store) {
                Ok(true) => {
                    manifest.set_base(&step.path, step.base_to);
                    done.push(step.clone());
                }
                // The user's newer edit wins, and the change stays pending.
                Ok(false) => skipped.push(step.path.clone()),
                Err(error) => {
                    let take_back = |done: &Step| done.reversed().run(&host, &self.store).map(drop);
                    done.iter().rev().try_for_each(take_back).map_err(unfinished)?;
                    file::remove_if_present(&journal_path)?;
                    return Err(error.hint("all files are as they were before"));
                }
            }
        }
        manifest.save(&self.directory).map_err(unfinished)?;
        let changed = files_changed(&done);
        match journal.is_undo {
            true => file::remove_if_present(&undo_path)?,
            false => store::save(&undo_path, &Journal { steps: done, is_undo: false }).map_err(unfinished)?,
        }
        file::remove_if_present(&journal_path)?;
        match skipped.is_empty() {
            true => Ok(changed),
            false => Err(conflict(
                &format!("{changed} files were changed, but not these, which you edited meanwhile"),
                &skipped,
            )
            .hint("run `litterbox diff` again")),
        }
    }

    pub(super) fn last_apply_took_any(&self, changes: &[Change]) -> Result<bool> {
        let steps = store::load::<Journal>(&self.directory.join(UNDO))?.into_iter().flat_map(|journal| journal.steps);
        let taken: std::collections::HashMap<_, _> =
            steps.map(|step| (step.path, (step.base_from, step.base_to))).collect();
        Ok(changes.iter().any(|change| taken.get(&change.path) == Some(&(change.before, change.after))))
    }

    pub(super) fn undoable_entries(&self) -> Result<Vec<Entry>> {
        let steps = store::load::<Journal>(&self.directory.join(UNDO))?.into_iter().flat_map(|journal| journal.steps);
        Ok(steps.flat_map(|step| [step.from, step.to, step.base_from, step.base_to]).flatten().collect())
    }
}
