//! What makes and runs boxes. The code above this knows only these traits.

mod bubblewrap;
pub mod images;
mod local;
mod podman;
pub mod remote;
pub mod sidecars;
pub mod spec;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use self::images::Images;
use self::sidecars::Sidecars;
use self::spec::{ContainerSpec, Layout, Options};
use crate::definition::Definition;
use crate::definition::place::Isolation;
use crate::error::{Context as _, Error, Result};
use crate::gate::Context;
use crate::gate::policy::Policy;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::progress::Progress;
use crate::protocol::channel::Channel;

pub use bubblewrap::installations::show as show_installations;
pub use bubblewrap::system::is_shown as is_of_system;
pub use local::first_process::{is_noted, peers, started, usage};
pub use podman::vm;

pub use crate::process::Usage;

/// It is reached at the first call that needs that, and kept awake until it is dropped.
pub fn engine(paths: &Paths) -> Rc<dyn Engine> {
    Rc::new(podman::Podman::new(paths))
}

/// For boxes that have the host's own programs in place of an image.
pub fn host_system(paths: &Paths) -> Rc<dyn Backend> {
    Rc::new(bubblewrap::Bubblewrap::new(paths))
}

/// Which backend runs a box.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Container,
    Vm,
    HostSystem,
    /// On another machine.
    Away,
}

impl Kind {
    pub fn wanted_by(definition: &Definition) -> Self {
        match definition {
            Definition { on: Some(_), .. } => Self::Away,
            Definition { host_system: true, .. } => Self::HostSystem,
            Definition { isolation: Isolation::Vm, .. } => Self::Vm,
            _ => Self::Container,
        }
    }

    pub fn of_spec(spec: &ContainerSpec) -> Self {
        match spec {
            ContainerSpec { place: Some(_), .. } => Self::Away,
            ContainerSpec { host_system: Some(_), .. } => Self::HostSystem,
            ContainerSpec { vm: Some(_), .. } => Self::Vm,
            _ => Self::Container,
        }
    }

    pub fn of_running(handle: &Handle, choices: &Choices) -> Self {
        match choices {
            _ if choices.0 == remote::MARK => Self::Away,
            _ if bubblewrap::has_chosen(choices) => Self::HostSystem,
            _ if vm::has_handle(handle) => Self::Vm,
            _ => Self::Container,
        }
    }

    /// Whether this machine's [`engine`] has the box's files.
    pub fn is_in_engine(self) -> bool {
        matches!(self, Self::Container | Self::Vm)
    }

    pub fn backend(self, paths: &Paths, name: &BoxName) -> Rc<dyn Backend> {
        match self {
            Self::Container => engine(paths),
            Self::Vm => Rc::new(vm::Vm::new(paths)),
            Self::HostSystem => host_system(paths),
            Self::Away => Rc::new(remote::Remote::new(paths, name)),
        }
    }
}

/// Goes by the box's definition, which may be broken or gone.
pub fn of_box(paths: &Paths, name: &BoxName) -> Rc<dyn Backend> {
    Kind::wanted_by(&Definition::load(paths, name).unwrap_or_default()).backend(paths, name)
}

/// The hidden subcommands by which the backends run parts of themselves, if `word` is one.
pub fn helper(word: &str, arguments: &[OsString]) -> Option<Result<ExitCode>> {
    Some(match word {
        "network-helper" => {
            local::namespace::serve().map(|()| ExitCode::SUCCESS).context("cannot set up the box's network")
        }
        "tethered-pasta" => local::uplink::run_pasta(arguments).context("cannot run pasta"),
        _ => return podman::helper(word, arguments).or_else(|| bubblewrap::helper(word, arguments)),
    })
}

/// How a backend finds a box that is running. Only that backend can read it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Handle(pub String);

/// What a backend chose for a box when it made it, and needs at each start. Only that backend can read it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Choices(pub String);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum State {
    Missing,
    Stopped,
    /// It does not run, and the engine will never start it again. Its files can still be saved.
    Stuck,
    Running(Handle),
}

/// Starts a box's supervisor. A backend calls it as soon as it can attach that to the box.
pub type Supervise<'a> = &'a dyn Fn(&Handle) -> Result<()>;

/// The directories on the host that hold an image's volumes, by their paths in the box.
pub type Volumes = BTreeMap<PathBuf, PathBuf>;

/// One thing that `doctor` looks at.
pub struct Check {
    pub name: &'static str,
    /// Otherwise a failure is only a warning.
    pub is_needed: bool,
    pub outcome: Result<String>,
}

/// A box's life. `id` names one container of a box.
///
/// With `guards_mounts` the box gets no mount namespace of its own, in which it could rename a guarded file.
#[async_trait(?Send)]
pub trait Backend: BoxFiles {
    /// Comes before a box is made. Fails unless a safe box can be made here.
    fn choose(&self) -> Result<Choices>;
    /// The characters that no path of a mount may have.
    fn unmountable(&self) -> &'static [char];
    async fn state(&self, id: &str) -> Result<State>;
    /// The box has no network, until [`Running::limit_network`] gives it one.
    async fn start(
        &self,
        name: &BoxName,
        id: &str,
        spec: &ContainerSpec,
        layout: Layout<'_>,
        supervise: Supervise<'_>,
        progress: &dyn Progress,
    ) -> Result<Handle>;

    /// Runs `start`, which starts the box's supervisor, and hands that what it needs of this process.
    fn while_supervisor_starts(&self, start: &dyn Fn() -> Result<()>) -> Result<()> {
        start()
    }
    /// For the box's supervisor. From here on its connections arrive at `channel`.
    async fn attach(
        &self,
        handle: &Handle,
        choices: &Choices,
        guards_mounts: bool,
        gates: &Arc<Context>,
        channel: &Arc<Channel>,
    ) -> Result<Box<dyn Running>>;
    /// Does not wait.
    async fn ask_to_stop(&self, id: &str) -> bool;
    async fn stop(&self, id: &str) -> Result<()>;
    async fn remove(&self, id: &str) -> Result<()>;
    /// What each of its boxes has of the host and what holds it in, by topic, beyond what the spec says.
    fn describe(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }
    fn check_host(&self) -> Vec<Check>;
    /// Really takes the steps that builds and boxes need. `command` runs the copy of this program that is in `guest`.
    async fn try_steps(&self, guest: &Path, command: &[String]) -> Result<Vec<Check>>;
    /// Which of these options a running box lacks.
    fn shortfalls(&self, handle: &Handle, options: &Options) -> Vec<String>;
    /// A protection that this machine cannot give any of its boxes.
    fn missing_wall(&self) -> Option<Error> {
        None
    }
    async fn check_firewall(&self, handle: &Handle) -> Result<()>;
    /// Where a box would find the host's loopback, if that were open to it.
    fn loopback_alias(&self, choices: &Choices) -> Option<IpAddr>;
}

/// A backend whose boxes are containers of images, and keep the files that they write over those.
#[async_trait(?Send)]
pub trait Engine: Backend + Images + Sidecars {
    fn is_installed(&self) -> bool;
    async fn create(&self, id: &str, image: &str, spec: &ContainerSpec) -> Result<()>;
    /// Runs the entry point with these arguments in a container that is then removed, and returns its status.
    async fn run_to_end(&self, id: &str, image: &str, spec: &ContainerSpec, arguments: &[String]) -> Result<i64>;

    /// A time that sorts as text, if there is such a container.
    async fn last_started(&self, id: &str) -> Result<Option<String>>;
    /// Saves a stopped container's files as an image.
    async fn save(&self, id: &str, repository: &str, tag: &str) -> Result<()>;
    async fn volumes(&self, id: &str) -> Result<Volumes>;
    /// The directory on the host that holds what the container has written. Its copy serves another of the same image.
    async fn own_files(&self, id: &str) -> Result<PathBuf>;
    /// The paths that the container has added or changed, with the directories above them.
    async fn written(&self, id: &str) -> Result<BTreeSet<PathBuf>>;
}

/// The files that a box made, with the power of its root: some belong to other users, or have mode 000.
pub trait BoxFiles {
    /// Follows no link.
    fn remove_tree(&self, path: &Path) -> Result<()>;
    /// Keeps owners and modes. Follows no link, provided that no box is writing there.
    /// Returns the number of device files, which only the host's root could make.
    fn copy_tree(&self, from: &Path, to: &Path) -> Result<usize>;
    /// Writes these entries of a directory as a tar archive, with their owners. No box may be writing there.
    fn pack_tree(&self, directory: &Path, entries: &[String], archive: &mut dyn std::io::Write) -> Result<()>;

    /// Removes a directory that [`Self::copy_tree`] copied into, once no copy is writing there any more.
    fn remove_copies(&self, directory: &Path) -> Result<()>;
    /// The bytes on disk of those places that exist. What they share counts once.
    fn disk_usage(&self, places: &[PathBuf]) -> Result<u64>;
    /// This program with that power. Its arguments are yet to be added.
    fn own_command_as_root(&self) -> std::process::Command;

    /// Runs this program with that power, and returns what it prints.
    fn run_as_root(&self, arguments: &[&str]) -> Result<Vec<u8>>;
}

/// A running box, as its supervisor holds it. Dropping it takes the box's network and connections away.
#[async_trait]
pub trait Running: Send + Sync {
    /// After a failure the box has no network. `Ok` may hold a warning.
    async fn limit_network(&self, policy: Policy) -> Result<Option<Error>>;
    /// Sockets of ours that this port of the box's loopback leads to, for as long as the tasks are kept.
    async fn listen(&self, port: u16) -> Result<(Vec<tokio::net::TcpListener>, tokio::task::JoinSet<()>)>;
    /// The TCP ports that something listens on in the box's network.
    async fn listening_ports(&self) -> BTreeSet<u16>;
    /// Lets its guest go on, if a signal has stopped that.
    fn wake(&self);
    async fn ended(&self) -> Ending;

    /// Comes last, for a box that has stopped.
    async fn release(&self) {}
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Stopped,
    /// Only the link to its machine has ended.
    Cut,
}
