//! A box as the user knows it. [`Sandbox`] only names one; each file here has one job with it.

pub mod archive;
pub mod away;
pub mod carry;
pub mod checkup;
mod command;
pub mod commits;
pub mod deletion;
pub mod dependencies;
pub mod detached;
pub mod enter;
pub mod facts;
pub mod far;
pub mod fork;
mod granted_mounts;
pub mod history;
mod home;
pub mod installations;
pub mod lifecycle;
mod mount_source;
pub mod plan;
pub mod probe;
pub mod prune;
mod record;
pub mod recovery;
pub mod registries;
pub mod rename;
mod replace;
pub mod repository;
pub mod restore;
pub mod services;
mod setup;
pub mod snapshot;
pub mod source;
pub mod state;
pub mod suggest;
pub mod sync;
pub mod unapplied;
pub mod unseen;
pub mod workspace;

use plan::Plan;
use serde::Serialize;

use self::facts::HostFacts;
use crate::backend::remote::address::Address;
use crate::backend::{self, Backend, Engine, Kind, State as ContainerState};
use crate::definition::{self, Definition};
use crate::error::{Error, ErrorKind, Result};
use crate::host::file::Lock;
use crate::host::paths::Paths;
use crate::host::store;
use crate::name::BoxName;
use crate::progress::Progress;
use crate::supervisor::control;
use std::rc::Rc;

/// A box by name. Its definition may be broken or gone: stopping and deleting need none.
#[derive(Debug, Clone)]
pub struct Sandbox {
    pub paths: Paths,
    pub name: BoxName,
}

/// A box that no other command makes, starts, stops or removes meanwhile.
struct Locked<'a> {
    sandbox: &'a Sandbox,
    engine: Rc<dyn Engine>,
    lock: Lock,
}

impl Locked<'_> {
    /// With the one connection to the engine that the lock has.
    fn backend(&self) -> Rc<dyn Backend> {
        match self.kind() {
            Kind::Container => self.engine.clone(),
            other => other.backend(&self.paths, &self.name),
        }
    }
}

impl std::ops::Deref for Locked<'_> {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        self.sandbox
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Stopped,
    #[serde(rename = "not built")]
    NotBuilt,
    /// Its machine does not say.
    Unknown,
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

    /// Fails if there is such a box, or if an earlier one has left its home or snapshots.
    pub fn ensure_name_is_free(&self) -> Result<()> {
        match self.name.is_throwaway() && !definition::exists(&self.paths, &self.name) {
            true => {
                Err(Error::new(format!("{} is the name of a throwaway box", self.name)).hint("choose another name"))
            }
            false => self.ensure_nothing_has_name(),
        }
    }

    fn ensure_nothing_has_name(&self) -> Result<()> {
        let name = &self.name;
        if definition::exists(&self.paths, name) {
            return Err(Error::new(format!("the box '{name}' already exists")).hint("choose another name"));
        }
        recovery::ensure_settled(self)?;
        match rename::places(self).iter().find(|place| place.symlink_metadata().is_ok()) {
            Some(place) => Err(Error::new(format!("an earlier box '{name}' has left {}", place.display()))
                .hint(format!("choose another name, or remove that with `litterbox delete {name} --home`"))),
            None => Ok(()),
        }
    }

    pub fn definition(&self) -> Result<Definition> {
        Definition::load(&self.paths, &self.name)
    }

    pub fn plan(&self, definition: &Definition) -> Result<Plan> {
        Plan::new(&self.paths, &self.name, definition, &HostFacts::gather(self, definition)?)
    }

    fn engine(&self) -> Rc<dyn Engine> {
        backend::engine(&self.paths)
    }

    /// As it was made. For a box that has not been, as it is defined.
    fn kind(&self) -> Kind {
        match self.record().ok().and_then(|record| record.current) {
            Some(container) => Kind::of_spec(&container.spec),
            None if Address::exists(&self.paths, &self.name) => Kind::Away,
            None => Kind::wanted_by(&self.definition().unwrap_or_default()),
        }
    }

    pub fn is_away(&self) -> bool {
        self.kind() == Kind::Away
    }

    fn backend(&self) -> Rc<dyn Backend> {
        self.kind().backend(&self.paths, &self.name)
    }

    fn record(&self) -> Result<record::Containers> {
        store::load(&record::path(self)).map_err(|error| match error.kind {
            ErrorKind::Damaged => {
                error.hint(format!("`litterbox stop {}` makes that file anew, and loses nothing", self.name))
            }
            _ => error,
        })
    }

    /// The backend's name for the container.
    pub fn container(&self) -> Result<Option<String>> {
        Ok(self.record()?.current.map(|container| container.name))
    }

    /// The same for it and for its services.
    pub fn containers(&self) -> Result<Vec<String>> {
        Ok(self.record()?.into_containers().map(|container| container.name).collect())
    }

    pub fn supervisor_pid(&self) -> Option<i32> {
        control::supervisor_pid(&self.paths, &self.name)
    }

    pub async fn state(&self) -> Result<State> {
        let Some(container) = self.container()? else { return Ok(State::NotBuilt) };
        if self.supervisor_pid().is_some() {
            return Ok(State::Running);
        }
        Ok(match self.backend().state(&container).await? {
            ContainerState::Running(_) => State::Running,
            ContainerState::Stopped | ContainerState::Stuck => State::Stopped,
            ContainerState::Missing => State::NotBuilt,
        })
    }

    /// Also settles what a killed command has left of this box.
    fn lock(&self, progress: &dyn Progress) -> Result<Locked<'_>> {
        self.lock_or(|| progress.step(&format!("Waiting for another command on {}", self.name)))
    }

    fn lock_or(&self, on_wait: impl FnOnce()) -> Result<Locked<'_>> {
        let locked = self.locked_by(Lock::exclusive_or_wait(&self.lock_path(), on_wait)?);
        recovery::of_box(&locked).map(|()| locked)
    }

    fn locked_by(&self, lock: Lock) -> Locked<'_> {
        Locked { sandbox: self, engine: self.engine(), lock }
    }

    fn lock_path(&self) -> std::path::PathBuf {
        self.paths.runtime.join("locks").join(self.name.as_str())
    }
}
