//! Commands that run in a box before the user's own: each once per home, per build or per start.

mod devcontainer;
pub(super) mod dotfiles;
mod steps;
pub(super) mod tools;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use steps::{Occasion, Steps};

use super::Sandbox;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::host::file::{self, Lock};
use crate::host::store::{self, Record};
use crate::progress::Progress;
use crate::protocol::Run;
use crate::session::{self, Outcome, Streams};

const MAX_TITLE_CHARS: usize = 120;
/// Steps whose ids start so are forgotten at each build, and at each start.
const PER_BUILD: &str = "created-";
const PER_START: &str = "started-";
const PREP_HOME_ID: &str = "prep-home";

pub struct Step {
    /// A step runs until it has succeeded once under this id.
    id: String,
    /// `None` for a step that mostly finds nothing to do.
    title: Option<String>,
    run: Run,
    input: Option<Box<dyn Fn() -> Result<File>>>,
    /// Even if it fails, it undoes the other steps whose ids start so.
    replaces: Option<&'static str>,
    /// Its failure is only a warning.
    is_optional: bool,
}

impl Step {
    fn new(id: String, title: Option<&str>, run: Run) -> Self {
        let title = title.map(|title| crate::text::line(title.trim(), MAX_TITLE_CHARS));
        Self { id, title, run, input: None, replaces: None, is_optional: false }
    }

    /// False if the box must be started first.
    fn run(&self, Sandbox { paths, name }: &Sandbox, progress: &dyn Progress) -> Result<bool> {
        self.title.iter().for_each(|title| progress.step(&format!("Setting up {name}: {title}")));
        let input = self.input.as_ref().map(|open| open()).transpose()?;
        match session::run(paths, name, &self.run, &mut Streams::Shown(input), &[], progress)? {
            Some(Outcome::Failed { status, .. }) => {
                let what = self.title.as_ref().unwrap_or(&self.id);
                Err(Error::new(format!("setting up {name} failed with status {status}, at this step: {what}")))
            }
            outcome => Ok(outcome.is_some()),
        }
    }
}

/// What has been done in a home.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Finished {
    steps: BTreeSet<String>,
    /// Of the directory that was last seen as `dotfiles:`.
    #[serde(default)]
    dotfiles: String,
    /// Whether it was first used at the path that a dev container's image gives its user.
    #[serde(default)]
    pub is_at_images_path: bool,
    /// Where the project lay on the machines that the box has come from.
    #[serde(default)]
    pub former_projects: BTreeSet<PathBuf>,
}

impl Record for Finished {}

/// Not among the box's records, because a home can outlive its box.
pub(super) fn finished_path(sandbox: &Sandbox) -> PathBuf {
    sandbox.paths.data.join("setup").join(format!("{}.json", sandbox.name))
}

pub(super) fn pending<'a>(sandbox: &Sandbox, steps: &'a [Step]) -> Result<Vec<&'a Step>> {
    let finished: Finished = if steps.is_empty() { Finished::default() } else { store::load(&finished_path(sandbox))? };
    Ok(steps.iter().filter(|step| !finished.steps.contains(&step.id)).collect())
}

/// Runs the steps that have not succeeded yet. False if the box must be started first.
pub fn run_once(sandbox: &Sandbox, steps: &[Step], progress: &dyn Progress) -> Result<bool> {
    let Sandbox { paths, name } = sandbox;
    if pending(sandbox, steps)?.is_empty() {
        return Ok(true);
    }
    let lock = paths.runtime.join("setup-locks").join(name.as_str());
    let _lock = Lock::exclusive_or_wait(&lock, || progress.step(&format!("Waiting for {name} to be set up")))?;
    for step in pending(sandbox, steps)? {
        forget_steps(sandbox, step.replaces.as_slice())?;
        match sandbox.supervisor_pid().map_or(Ok(false), |_| step.run(sandbox, progress)) {
            Ok(false) => return Ok(false),
            Ok(true) => store::change(&finished_path(sandbox), |finished: &mut Finished| {
                finished.steps.insert(step.id.clone());
            })?,
            Err(error) if step.is_optional => progress.warn(&error.or_hint("the next enter tries again").to_string()),
            Err(error) => {
                let way_in =
                    format!("the next enter resumes there; `litterbox enter {name} --no-setup` gets you in now");
                return Err(error.or_hint(way_in));
            }
        }
    }
    Ok(true)
}

/// A new image may also bring the `/prep-home.sh` that the old one lacked.
pub(super) fn note_build(sandbox: &Sandbox) -> Result<()> {
    forget_steps(sandbox, &[PREP_HOME_ID, PER_BUILD])
}

pub(super) fn note_start(sandbox: &Sandbox, definition: &Definition) -> Result<()> {
    let (path, stamp) = (finished_path(sandbox), dotfiles::stamp(sandbox, definition));
    if store::load::<Finished>(&path)?.dotfiles != stamp {
        forget_steps(sandbox, &[dotfiles::ID_START])?;
        store::change(&path, |finished: &mut Finished| finished.dotfiles = stamp)?;
    }
    forget_steps(sandbox, &[PER_START])
}

/// For a home that is now used with another project, whose files say which tools it needs.
pub(super) fn forget_setup_of_project(sandbox: &Sandbox) -> Result<()> {
    forget_steps(sandbox, &[tools::ID_START])
}

pub(super) fn forget_steps(sandbox: &Sandbox, starts: &[&str]) -> Result<()> {
    let (path, is_meant) = (finished_path(sandbox), |id: &String| starts.iter().any(|start| id.starts_with(start)));
    if !store::load::<Finished>(&path)?.steps.iter().any(is_meant) {
        return Ok(());
    }
    store::change(&path, |finished: &mut Finished| finished.steps.retain(|id| !is_meant(id)))
}

pub(super) fn forget_setup_of_missing_home(sandbox: &Sandbox) -> Result<()> {
    if sandbox.paths.home(&sandbox.name).exists() { Ok(()) } else { file::remove_if_present(&finished_path(sandbox)) }
}
