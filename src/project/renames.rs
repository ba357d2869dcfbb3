//! Lets an edit on one side follow a rename on the other, as git's merges do.

use std::collections::HashMap;
use std::path::PathBuf;

use super::merge::{OnConflict, Party};
use super::transfer::Target;
use super::{Change, Entry, Kind};
use crate::error::Result;

/// Of old and new files. Past this, the rest are conflicts.
const MAX_COMPARISONS: usize = 20_000;
/// As in git, a file is the same one if half of it is.
const MIN_PERCENT_ALIKE: usize = 50;

/// For each path whose change was replaced by what it does to the other side, the change that moves the base.
pub type Taken = HashMap<PathBuf, Change>;

fn percent_alike<'a>(old: &'a [u8], new: &'a [u8]) -> usize {
    let mut lines: HashMap<&[u8], usize> = HashMap::new();
    old.split_inclusive(|byte| *byte == b'\n').for_each(|line| *lines.entry(line).or_default() += 1);
    let is_shared = |line: &&'a [u8]| lines.get_mut(line).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
    let shared: usize = new.split_inclusive(|byte| *byte == b'\n').filter(is_shared).map(<[u8]>::len).sum();
    shared * 100 / old.len().max(new.len()).max(1)
}

impl Target<'_> {
    /// The position of the new file among `changes` that is most like `old`.
    fn renamed_to(&self, old: &Entry, changes: &[Change], budget: &mut usize) -> Result<Option<usize>> {
        let (Some(text), mut best) = (self.store.text(old)?, None) else { return Ok(None) };
        for (index, change) in changes.iter().enumerate().filter(|(_, change)| change.before.is_none()) {
            let is_near = |new: &Entry| new.kind != Kind::Link && new.size <= old.size * 2 && old.size <= new.size * 2;
            if let Some(new) = change.after.filter(|new| *budget > 0 && is_near(new)) {
                *budget -= 1;
                let alike = percent_alike(&text, &self.store.text(&new)?.unwrap_or_default());
                let is_same = old.size > 0 && new.hash == old.hash;
                best = best.max((alike >= MIN_PERCENT_ALIKE).then_some((alike, is_same, index)));
            }
        }
        Ok(best.map(|(.., index)| index))
    }

    /// Replaces the changes that meet a rename, and notes them in `taken`. `own` gives the tree's own changes.
    /// Returns the paths that will hold markers.
    pub fn follow_renames(
        &self,
        changes: &mut [Change],
        own: impl Fn() -> Result<Vec<Change>>,
        taken: &mut Taken,
    ) -> Result<Vec<PathBuf>> {
        let (mut budget, mut marked, mut own_changes) = (MAX_COMPARISONS, Vec::new(), None);
        for index in 0..changes.len() {
            let Change { path, before: Some(base), after } = changes[index].clone() else { continue };
            let is_edit = after.is_some();
            if taken.contains_key(&path) || self.tree.has(&path) == is_edit {
                continue;
            }
            match (after, self.judge(&changes[index])?.0) {
                // The other side has renamed what the tree has edited.
                (None, Some(here)) if here != base => {
                    let Some(new) = self.renamed_to(&base, changes, &mut budget)? else { continue };
                    let recorded = changes[new].clone();
                    let Some(renamed) = recorded
                        .after
                        .filter(|_| !self.tree.has(&recorded.path) && !taken.contains_key(&recorded.path))
                    else {
                        continue;
                    };
                    let Some(merged) = self.merge(Some(base), here, renamed, self.on_conflict)? else { continue };
                    marked.extend((merged.had_conflicts && self.owner == Party::Box).then(|| recorded.path.clone()));
                    taken.extend([(path, changes[index].clone()), (recorded.path.clone(), recorded)]);
                    (changes[index].before, changes[new].after) = (Some(here), Some(merged.entry));
                }
                // The tree has renamed what the other side has edited.
                (Some(edited), None) => {
                    let own: &Vec<Change> = match &mut own_changes {
                        Some(own) => own,
                        unknown => unknown.insert(own()?),
                    };
                    let Some(new) = self.renamed_to(&base, own, &mut budget)?.map(|new| &own[new]) else { continue };
                    let Some(here) = new.after.filter(|_| changes.iter().all(|change| change.path != new.path)) else {
                        continue;
                    };
                    // Markers are looked for only in files that have a base.
                    let on_conflict =
                        if self.on_conflict == OnConflict::Mark { OnConflict::Refuse } else { self.on_conflict };
                    let Some(merged) = self.merge(Some(base), here, edited, on_conflict)? else { continue };
                    let actual = Change { path: new.path.clone(), before: Some(here), after: Some(merged.entry) };
                    taken.insert(new.path.clone(), std::mem::replace(&mut changes[index], actual));
                }
                _ => {}
            }
        }
        Ok(marked)
    }
}
