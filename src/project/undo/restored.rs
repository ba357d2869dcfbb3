//! A restored copy has the base of its snapshot, which knows nothing of what was applied since.

use super::perform::{self, Logged};
use super::{Command, list};
use crate::error::Result;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project;

/// Notes that those of the copy's files have crossed which an apply took just as they are. The caller holds the review lock.
pub fn note_restored(paths: &Paths, name: &BoxName) -> Result<()> {
    if !project::exists(paths, name) {
        return Ok(());
    }
    let copy = super::Place::Copy.open(paths, name)?;
    for operation in list(paths)?.iter().rev() {
        if (operation.summary.command, &operation.summary.name) == (Command::Apply, name) && operation.is_in_effect() {
            let mut steps = operation.steps()?;
            steps.retain(|Logged { step, .. }| {
                copy.look(&step.path, None).is_ok_and(|it| it.state() == Some(step.base_to))
            });
            perform::note(paths, &operation.summary, &steps, &operation.store())?;
        }
    }
    Ok(())
}
