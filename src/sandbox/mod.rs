//! A box as the user knows it: its plan, its image and its life.

mod carry;
pub mod checkup;
pub mod commits;
pub mod company;
pub mod deletion;
pub mod devcontainer;
mod enforcement;
mod granted_mounts;
pub mod guest_files;
mod image;
mod lifecycle;
mod mount_source;
pub mod offers;
mod piped;
pub mod plan;
pub mod probe;
pub mod project;
pub mod prune;
mod record;
pub mod restore;
pub mod setup;
pub mod snapshot;
mod state;
pub mod suggest;
pub mod sync;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags};
use serde::Serialize;

use crate::backend::podman::Engine;
use crate::backend::podman::container::State as ContainerState;
use crate::definition::{self, Definition};
use crate::error::{Error, Result};
use crate::host::file::Lock;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::supervisor::control;
use plan::Plan;

const STOPPING_TIME: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

/// A box by name. Its definition may be broken or gone: stopping and deleting need none.
#[derive(Debug, Clone)]
pub struct Sandbox {
    pub paths: Paths,
    pub name: BoxName,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Stopped,
    #[serde(rename = "not built")]
    NotBuilt,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::NotBuilt => "not built",
        }
    }
}

impl Sandbox {
    pub fn new(paths: &Paths, name: &BoxName) -> Self {
        Self { paths: paths.clone(), name: name.clone() }
    }

    /// Fails unless the box has a definition or the remains of one.
    pub fn existing(paths: &Paths, name: &BoxName) -> Result<Self> {
        match definition::exists(paths, name) || paths.records(name).exists() {
            true => Ok(Self::new(paths, name)),
            false => Err(definition::unknown(paths, name)),
        }
    }

    pub fn definition(&self) -> Result<Definition> {
        Definition::load(&self.paths, &self.name)
    }

    pub fn plan(&self, definition: &Definition) -> Result<Plan> {
        Plan::new(
            &self.paths,
            &self.name,
            definition,
            &plan::Host { offers: self.offers(definition)?, ..plan::Host::look() },
        )
    }

    /// Podman's name for the container.
    pub fn container(&self) -> Result<Option<String>> {
        Ok(self.record()?.current.map(|container| container.name))
    }

    pub fn supervisor_pid(&self) -> Option<i32> {
        control::supervisor_pid(&self.paths, &self.name)
    }

    pub async fn state(&self) -> Result<State> {
        let Some(container) = self.container()? else { return Ok(State::NotBuilt) };
        if self.supervisor_pid().is_some() {
            return Ok(State::Running);
        }
        Ok(match Engine::connect(&self.paths)?.state(&container).await? {
            ContainerState::Running { .. } => State::Running,
            ContainerState::Stopped => State::Stopped,
            ContainerState::Missing => State::NotBuilt,
        })
    }

    /// What the definition asks for and the existing container does not have yet.
    pub fn unapplied(&self, plan: &Plan) -> Result<Vec<String>> {
        let name = &self.name;
        let Some(container) = self.record()?.current else { return Ok(Vec::new()) };
        let mut notes = Vec::new();
        if self.fingerprint(&plan.source).is_ok_and(|source| source != container.source) {
            notes.push(format!(
                "the source of {name} has changed; `litterbox build {name}` applies that and drops packages installed by hand"
            ));
        }
        if container.spec != plan.container {
            notes.push(format!(
                "changed settings apply when {name} next starts; `litterbox stop {name}` brings that about"
            ));
        }
        if let missing @ [_, ..] = &container.lacks(&plan.packages)[..] {
            let missing = missing.join(", ");
            notes.push(format!("{name} gets {missing} when it next starts; `litterbox stop {name}` brings that about"));
        }
        Ok(notes)
    }

    /// Fails if the running container may do what its definition now forbids.
    pub fn ensure_within(&self, plan: &Plan) -> Result<()> {
        match self.record()?.current {
            Some(running) if plan.is_stricter_than(&running.spec) => {
                Err(Error::new(format!("{} is running with more access than its definition now gives", self.name))
                    .hint(format!("run `litterbox stop {}` and enter again; files and packages are kept", self.name)))
            }
            _ => Ok(()),
        }
    }

    /// Gives a guest that is on its way out a moment to take its supervisor along.
    pub fn wait_while_stopping(&self) {
        if let Some(pid) = self.supervisor_pid().and_then(Pid::from_raw)
            && let Ok(process) = rustix::process::pidfd_open(pid, PidfdFlags::empty())
        {
            let _ = poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&STOPPING_TIME));
        }
    }

    /// Held while the container is made, started, stopped or removed.
    fn lock(&self, on_wait: impl FnOnce()) -> Result<Lock> {
        let lock = Lock::exclusive_or_wait(&self.lock_path(), on_wait)?;
        self.ensure_not_half_deleted()?;
        self.reprieve_home()?;
        self.finish_restore().map(|()| lock)
    }

    fn lock_path(&self) -> std::path::PathBuf {
        self.paths.runtime.join("locks").join(self.name.as_str())
    }
}
