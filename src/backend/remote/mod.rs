//! Boxes on another machine, over `ssh` or `kubectl`. That machine is as hostile as the box.
//!
//! Litterbox runs there too. It does the desktop's errands, and its *outpost* stands between the guest and the link.

pub mod address;
mod attached;
mod bundle;
mod carrier;
pub mod cluster;
pub mod connection;
mod definition;
pub mod errand;
mod fence;
pub mod hold;
pub mod in_container;
pub mod in_pod;
mod link;
mod manifests;
pub mod outpost;
pub mod pulse;

use std::net::IpAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use async_trait::async_trait;

use self::address::Address;
use self::cluster::Cluster;
use self::connection::Connection;
pub use self::definition::{NAME_VARIABLE, for_other_machine};
use self::errand::Errand;
use super::local::box_files::Root;
use super::spec::{ContainerSpec, Layout, Options};
use super::{Backend, Check, Choices, Handle, Running, State, Supervise};
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::gate::Context;
use crate::host::file;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::progress::{Progress, Silent};
use crate::protocol::channel::Channel;

/// Our [`Choices`], and our [`Handle`].
pub const MARK: &str = "Remote";
const MAX_SHARED_FILE_BYTES: usize = 8 << 20;

/// The files that the box finds in its shared directory.
fn shared_files(paths: &Paths, name: &BoxName) -> Result<Vec<(String, Vec<u8>)>> {
    let directory = paths.shared(name);
    let is_plain = |name: &String| directory.join(name).symlink_metadata().is_ok_and(|found| found.is_file());
    let read = |name: String| {
        file::read(&directory.join(&name), MAX_SHARED_FILE_BYTES).map(|it| (name, it.unwrap_or_default()))
    };
    file::names_in(&directory)?.into_iter().filter(is_plain).map(read).collect()
}

/// False for a box of this machine.
pub fn is_running(paths: &Paths, name: &BoxName) -> Result<bool> {
    match Address::of(paths, name)?.filter(|address| address.may_run) {
        None => Ok(false),
        Some(address) if address.place.is_cluster() => Cluster::of(&address).is_running(),
        Some(_) => Connection::run(paths, name, &Errand::IsRunning, &Silent),
    }
}

pub struct Remote {
    paths: Paths,
    name: BoxName,
}

impl Remote {
    pub fn new(paths: &Paths, name: &BoxName) -> Self {
        Self { paths: paths.clone(), name: name.clone() }
    }
}

/// The desktop has only mirrors of the box's files, and all of those are the user's.
impl Root for Remote {
    fn env_as_root(&self) -> Command {
        Command::new("env")
    }

    fn cannot_run(&self, error: std::io::Error) -> Error {
        Error::foreign("cannot run env", error)
    }
}

#[async_trait(?Send)]
impl Backend for Remote {
    fn choose(&self) -> Result<Choices> {
        Ok(Choices(MARK.to_owned()))
    }

    fn unmountable(&self) -> &'static [char] {
        &[]
    }

    async fn state(&self, _id: &str) -> Result<State> {
        Ok(if is_running(&self.paths, &self.name)? { State::Running(Handle(MARK.to_owned())) } else { State::Stopped })
    }

    async fn start(
        &self,
        name: &BoxName,
        _id: &str,
        _spec: &ContainerSpec,
        _layout: Layout<'_>,
        supervise: Supervise<'_>,
        progress: &dyn Progress,
    ) -> Result<Handle> {
        let (paths, handle) = (&self.paths, Handle(MARK.to_owned()));
        let (address, files) = (Address::required(paths, name)?, shared_files(paths, name)?);
        let definition = for_other_machine(paths, name, &Definition::load(paths, name)?)?;
        Address::change(paths, name, |it| (it.has_started, it.may_run, it.is_mirrored) = (true, true, false))?;
        Connection::run(paths, name, &Errand::Start { definition, files }, progress)
            .and_then(|()| supervise(&handle))?;
        address.place.is_cluster().then(|| Cluster::of(&address).wait_for(manifests::BOX, progress)).transpose()?;
        Ok(handle)
    }

    fn while_supervisor_starts(&self, start: &dyn Fn() -> Result<()>) -> Result<()> {
        Connection::hand_over(&self.paths, &self.name, start)
    }

    async fn attach(
        &self,
        _handle: &Handle,
        _choices: &Choices,
        _guards_mounts: bool,
        gates: &Arc<Context>,
        channel: &Arc<Channel>,
    ) -> Result<Box<dyn Running>> {
        attached::attach(gates, channel)
    }

    async fn ask_to_stop(&self, _id: &str) -> bool {
        false
    }

    async fn stop(&self, _id: &str) -> Result<()> {
        let Some(address) = Address::of(&self.paths, &self.name)?.filter(|it| it.may_run) else { return Ok(()) };
        if address.place.is_cluster() {
            Connection::close_idle(&address);
            Cluster::of(&address).free(true)?;
        } else {
            Connection::run::<()>(&self.paths, &self.name, &Errand::Stop, &Silent)?;
        }
        Address::change(&self.paths, &self.name, |it| it.may_run = false)
    }

    /// With its home and its copy.
    async fn remove(&self, _id: &str) -> Result<()> {
        match Address::of(&self.paths, &self.name)? {
            Some(address) if address.place.is_cluster() => Cluster::of(&address).remove(),
            Some(_) => Connection::run(&self.paths, &self.name, &Errand::Remove, &Silent),
            None => Ok(()),
        }
    }

    fn check_host(&self) -> Vec<Check> {
        Vec::new()
    }

    async fn try_steps(&self, _guest: &Path, _command: &[String]) -> Result<Vec<Check>> {
        Ok(Vec::new())
    }

    /// The other machine says so as the box starts.
    fn shortfalls(&self, _handle: &Handle, _options: &Options) -> Vec<String> {
        Vec::new()
    }

    async fn check_firewall(&self, _handle: &Handle) -> Result<()> {
        Err(Error::new("it is on another machine"))
    }

    fn loopback_alias(&self, _choices: &Choices) -> Option<IpAddr> {
        None
    }
}
