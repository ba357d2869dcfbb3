//! Commands that run in a box before the user's own, each once per home.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Sandbox;
use crate::definition::{Definition, Source};
use crate::error::{Error, Result};
use crate::host::file::{self, Lock};
use crate::host::store::{self, Record};
use crate::progress::Progress;
use crate::protocol::Run;
use crate::session::{self, Outcome, Streams};
use crate::text;

pub(super) const MAX_TITLE_CHARS: usize = 120;
const PREP_HOME_ID: &str = "prep-home";
/// What Litterbox 0.5 does for its Dockerfiles.
const PREP_HOME: &str = r#"[ -e .home-built ] || [ ! -e /prep-home.sh ] || {
    echo "Running /prep-home.sh"
    if [ -x /prep-home.sh ]; then /prep-home.sh; else sh /prep-home.sh; fi && : >.home-built
}"#;

pub struct Step {
    /// A step runs until it has succeeded once under this id.
    pub id: String,
    pub title: String,
    /// False for a step that mostly finds nothing to do.
    pub is_announced: bool,
    pub run: Run,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Finished {
    steps: BTreeSet<String>,
}

impl Record for Finished {}

/// The definition's steps, in order.
pub fn steps(definition: &Definition, env: &[(OsString, OsString)]) -> Vec<Step> {
    let shell = |script: &str| Run { env: env.to_vec(), ..Run::of(["/bin/sh", "-ec", script]) };
    let prep_home = matches!(definition.source(), Source::Containerfile(_)).then(|| Step {
        id: PREP_HOME_ID.to_owned(),
        title: "/prep-home.sh".to_owned(),
        is_announced: false,
        run: shell(PREP_HOME),
    });
    let defined = definition.setup.iter().enumerate().map(|(index, script)| {
        let repeats = definition.setup[..index].iter().filter(|earlier| *earlier == script).count();
        Step {
            id: format!("setup-{}-{repeats}", text::digest(&script.0)),
            title: text::line(script.0.trim(), MAX_TITLE_CHARS),
            is_announced: true,
            run: shell(&script.0),
        }
    });
    prep_home.into_iter().chain(defined).collect()
}

/// Not among the box's records, because a home can outlive its box.
pub(super) fn finished_path(sandbox: &Sandbox) -> PathBuf {
    sandbox.paths.data.join("setup").join(format!("{}.json", sandbox.name))
}

/// Runs the steps that have not succeeded yet. False if the box must be started first.
pub fn run_once(sandbox: &Sandbox, steps: &[Step], progress: &dyn Progress) -> Result<bool> {
    let Sandbox { paths, name } = sandbox;
    let path = finished_path(sandbox);
    let pending = || -> Result<Vec<&Step>> {
        let finished: Finished = store::load(&path)?;
        Ok(steps.iter().filter(|step| !finished.steps.contains(&step.id)).collect())
    };
    if steps.is_empty() || pending()?.is_empty() {
        return Ok(true);
    }
    let lock = paths.runtime.join("setup-locks").join(name.as_str());
    let _lock = Lock::exclusive_or_wait(&lock, || progress.step(&format!("Waiting for {name} to be set up")))?;
    for step in pending()? {
        if sandbox.supervisor_pid().is_none() {
            return Ok(false);
        }
        if step.is_announced {
            progress.step(&format!("Setting up {name}: {}", step.title));
        }
        match session::run(paths, name, &step.run, &mut Streams::Shown, &[], progress)? {
            None => return Ok(false),
            Some(Outcome::Succeeded) => store::change(&path, |finished: &mut Finished| {
                finished.steps.insert(step.id.clone());
            })?,
            Some(Outcome::Failed { status, .. }) => {
                return Err(Error::new(format!("setting up {name} failed: `{}` exited with {status}", step.title))
                    .hint(format!(
                        "the next enter resumes there; `litterbox enter {name} --no-setup` gets you in now"
                    )));
            }
        }
    }
    Ok(true)
}

/// A new image may bring the `/prep-home.sh` that the old one lacked.
pub(super) fn look_for_prep_home_again(sandbox: &Sandbox) -> Result<()> {
    forget_steps(sandbox, PREP_HOME_ID).and_then(|()| forget_steps(sandbox, super::devcontainer::PER_BUILD))
}

pub(super) fn forget_steps(sandbox: &Sandbox, prefix: &str) -> Result<()> {
    let path = finished_path(sandbox);
    if !path.exists() {
        return Ok(());
    }
    store::change(&path, |finished: &mut Finished| finished.steps.retain(|id| !id.starts_with(prefix)))
}

pub(super) fn forget_setup_of_missing_home(sandbox: &Sandbox) -> Result<()> {
    if sandbox.paths.home(&sandbox.name).exists() { Ok(()) } else { file::remove_if_present(&finished_path(sandbox)) }
}
