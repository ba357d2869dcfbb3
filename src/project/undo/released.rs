//! Version 1 kept one undo, and the journal of a killed apply, with each box. Both move into the log.

use std::path::Path;

use serde::Deserialize;

use super::perform::{Draft, Logged, Tracks, put_mark};
use super::{Command, ID_DIGITS, Operation, Place, Summary};
use crate::error::{Context, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::manifest::{self, Manifest};
use crate::project::store::Store;
use crate::project::transfer::Step;
use crate::project::{self, Entry, records};

const LAST_APPLY: &str = "undo";
const JOURNAL: &str = "journal";

#[derive(Deserialize)]
struct Journal {
    steps: Vec<Step>,
    is_undo: bool,
}

pub(super) fn has_journal(paths: &Paths, name: &BoxName) -> bool {
    paths.review(name).join(JOURNAL).exists()
}

/// The caller holds the box's review lock.
pub fn adopt_released(paths: &Paths, name: &BoxName) -> Result<()> {
    let (directory, mut last_apply) = (paths.review(name), None);
    let found: Vec<_> =
        [LAST_APPLY, JOURNAL].map(|it| directory.join(it)).into_iter().filter(|it| it.exists()).collect();
    for path in &found {
        let give_up = |error: crate::error::Error| error.or_hint(format!("to give it up, remove {}", path.display()));
        last_apply = adopt(paths, name, path, last_apply).map_err(give_up)?;
    }
    if !found.is_empty()
        && let Ok(manifest) = Manifest::load(&directory)
    {
        project::drop_used_record(&directory, &manifest)?;
    }
    found.iter().rev().try_for_each(|path| file::remove_if_present(path))
}

fn adopt(paths: &Paths, name: &BoxName, path: &Path, last_apply: Option<String>) -> Result<Option<String>> {
    let Some(Journal { steps, is_undo }) = records::load(path)? else { return Ok(None) };
    let (directory, time) = (paths.review(name), path.metadata().and_then(|it| it.modified()).context(path.display())?);
    // A restore can bring the same file back, which must not make it a second operation.
    let id = blake3::hash(format!("{name} {time:?} {steps:?}").as_bytes()).to_hex()[..ID_DIGITS].to_owned();
    if path.ends_with(JOURNAL) {
        put_mark(paths, name, &id)?;
    }
    if Operation::load(paths, &id)?.is_some() {
        return Ok(Some(id));
    }
    let (draft, store, project) = (Draft::new(paths)?, Store::at(&directory), manifest::project_of(&directory)?);
    let import = |step: Step| {
        let content = |entry: Option<Entry>| entry.map(|it| draft.store.import(&store, &it)).transpose();
        let base = |entry: Option<Entry>| entry.map(|it| draft.store.import_base(&store, &it)).transpose();
        let (from, to) = (content(step.from)?, content(step.to)?);
        Ok(Step { from, to, base_from: base(step.base_from)?, base_to: base(step.base_to)?, ..step })
    };
    let steps = steps.into_iter().map(import).collect::<std::io::Result<_>>().context("cannot read the last apply")?;
    let command = if is_undo { Command::Undo } else { Command::Apply };
    let summary = Summary::new(command, name, &project, Place::Host(file::resolved(&project)));
    let summary = Summary { time, reverses: last_apply.filter(|_| is_undo), ..summary };
    draft.log(paths, id, summary, &Tracks::Base.on(steps).collect::<Vec<Logged>>()).map(|logged| Some(logged.id))
}
