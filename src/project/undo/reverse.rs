//! Takes an operation back. That is an operation too, so it can be taken back in turn.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{BranchMove, Command, Done, Draft, Logged, Operation, Place, Summary, lock_project};
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::project::job::{self, Job};
use crate::project::merge::{OnConflict, Party};
use crate::project::mirror::{Part, Wish};
use crate::project::transfer::{Step, Target};
use crate::project::tree::Tree;
use crate::project::{self, Change, conflict, is_version_control, manifest, records};

#[derive(Debug, Serialize, Deserialize)]
pub enum Reversed {
    InPlace(Done),
    /// The directory that it changed is gone, so the files that it replaced are now in this one.
    Aside(#[serde(with = "records::raw_path")] PathBuf),
}

/// Later edits are kept. If they conflict, nothing is changed.
pub fn reverse(paths: &Paths, operation: &Operation) -> Result<Reversed> {
    let (name, id) = (&operation.summary.name, &operation.id);
    let _lock = project::lock(paths, name)?;
    super::finish_interrupted(paths, name)?;
    match operation.is_in_box() {
        false => reverse_here(paths, id),
        true => {
            job::write_in_box(paths, name, &operation.written()?, &Job::Undo(id.clone()), || reverse_here(paths, id))
        }
    }
}

pub fn reverse_here(paths: &Paths, id: &str) -> Result<Reversed> {
    let _lock = lock_project(paths, &Operation::find(paths, id)?.summary.project)?;
    let operation = Operation::find(paths, id)?;
    if operation.is_undone {
        return Err(Error::new(format!("{id} has been undone already")).hint("`litterbox undo --list` shows by what"));
    }
    let (summary, logged) = (&operation.summary, operation.steps()?);
    if !operation.has_its_place(paths) {
        let aside = operation.put_aside(paths, &logged)?;
        let new = Summary::new(Command::Undo, &summary.name, &summary.project, Place::Host(aside.clone()));
        let new = Summary { reverses: Some(operation.id.clone()), ..new };
        return Draft::new(paths)?.perform(paths, new, Vec::new()).map(|_| Reversed::Aside(aside));
    }
    let (draft, store, tree) = (Draft::new(paths)?, operation.store(), operation.tree(paths)?);
    let back = |Logged { step, .. }: &Logged| Change { path: step.path.clone(), before: step.to, after: step.from };
    let changes =
        draft.import(&store, &logged.iter().map(back).filter(|it| it.before != it.after).collect::<Vec<_>>())?;
    let target = Target { tree: &tree, owner: Party::Host, on_conflict: OnConflict::Refuse, store: &draft.store };
    let plan = target.plan(&changes)?;
    if !plan.conflicts.is_empty() {
        let what =
            format!("nothing was changed, because these files were edited after the {}", summary.command.as_str());
        let aside = operation.put_aside(paths, &logged)?;
        return Err(conflict(&what, &plan.conflicts)
            .hint(format!("undo those edits first, or take the earlier files from {}", aside.display())));
    }
    let original: HashMap<&Path, &Logged> = logged.iter().map(|it| (&*it.step.path, it)).collect();
    let mut steps = Vec::new();
    let of_base =
        logged.iter().filter(|it| !it.step.changes_file()).map(|it| Step { from: None, to: None, ..it.step.clone() });
    for step in plan.steps.into_iter().chain(of_base) {
        let Some(Logged { step: first, tracks }) = original.get(&*step.path) else { continue };
        let base_to = first.base_from.map(|entry| draft.store.import_base(&store, &entry)).transpose();
        let base_from = first.base_to.map(|entry| draft.store.import_base(&store, &entry)).transpose();
        let (base_from, base_to) = base_from.and_then(|from| Ok((from, base_to?))).context("cannot record the undo")?;
        let step = Step { mode: step.mode.or(first.mode), base_from, base_to, ..step };
        steps.push(Logged { step, tracks: *tracks });
    }
    let new = Summary::new(Command::Undo, &summary.name, &summary.project, summary.place.clone());
    let moves = summary.moves.iter().cloned().map(|it| BranchMove { from: it.to, to: it.from, ..it }).collect();
    draft.perform(paths, Summary { reverses: Some(operation.id.clone()), moves, ..new }, steps).map(Reversed::InPlace)
}

impl Operation {
    /// For one that is in a box.
    pub(super) fn written(&self) -> Result<(Part, Wish)> {
        Ok((self.summary.place.part(), Wish::of(self.steps()?.into_iter().map(|logged| logged.step.path))))
    }

    fn has_its_place(&self, paths: &Paths) -> bool {
        let project = || manifest::project_of(&paths.review(&self.summary.name)).map(|it| file::resolved(&it));
        // A later box of the same name may have another project.
        self.tree(paths).is_ok() && (self.summary.place != Place::Copy || project() == Ok(self.summary.project.clone()))
    }

    /// Writes the files that it replaced into a new directory.
    fn put_aside(&self, paths: &Paths, steps: &[Logged]) -> Result<PathBuf> {
        let (directory, store) = (paths.data.join("recovered").join(&self.id), self.store());
        file::create_private_dir(&directory)?;
        let tree = Tree::open(&directory)?;
        for Logged { step, .. } in steps.iter().filter(|it| it.step.changes_file() && it.step.from.is_some()) {
            if !step.path.iter().any(is_version_control) {
                let temporary = file::temporary_beside(Path::new(""));
                let temporary = temporary.file_name().unwrap_or_default();
                Step { from: None, ..step.reversed() }.run(&tree, &store, temporary)?;
            }
        }
        Ok(directory)
    }
}
