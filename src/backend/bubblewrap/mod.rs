//! Boxes that have the host's own programs in place of an image, on bubblewrap.
//!
//! A launcher makes a user namespace and a network, and becomes `bwrap`. That process, the *holder*, stays outside the
//! box's own user namespace, so the box has no power over its network or its mounts. Its one child is the guest.

mod checkup;
mod etc;
pub mod installations;
mod launcher;
mod overlay;
mod seccomp;
pub mod system;
mod user_namespace;

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;

use async_trait::async_trait;
use rustix::process::{Signal, pidfd_send_signal};

use self::launcher::Launch;
use super::local::box_files::Root;
use super::local::network::{self, Network};
use super::local::uplink::Uplink;
use super::local::{connections, enforcement, first_process, guarding, pid_of, programs};
use super::spec::{ContainerSpec, Layout, Mount, Options};
use super::{Backend, BoxFiles, Check, Choices, Handle, Running, State, Supervise};
use crate::error::{Context, Error, Result};
use crate::host::daemon;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::progress::Progress;
use crate::protocol::channel::Channel;
use crate::{gate, process};

/// Our [`Choices`] start so.
const MARK: &str = "Bubblewrap ";
const MAX_COMPLAINT_BYTES: u64 = 16 << 10;

pub struct Bubblewrap {
    paths: Paths,
}

pub fn has_chosen(choices: &Choices) -> bool {
    choices.0.starts_with(MARK)
}

pub fn helper(word: &str, arguments: &[OsString]) -> Option<Result<ExitCode>> {
    match (word, arguments) {
        ("launcher-of-bubblewrap", [order]) => Some(launcher::run(order.as_ref())),
        ("mount-installations", [order]) => Some(installations::mount(order)),
        _ => None,
    }
}

/// Fails if it has been killed, so that the guest's parent is some other process.
fn holder_of(guest: i32) -> Result<i32> {
    let is_holder =
        |pid: &i32| process::about(*pid, "uid_map") != process::about(std::process::id().cast_signed(), "uid_map");
    process::parent_of(guest).filter(is_holder).ok_or_else(|| Error::new("the box has ended"))
}

/// What systemd is asked to enforce.
fn scope_properties(options: &Options) -> Vec<String> {
    let all = [
        options.memory_bytes.map(|bytes| format!("MemoryMax={bytes}")),
        options.millicpus.map(|millicpus| format!("CPUQuota={}%", millicpus / 10)),
        Some(format!("TasksMax={}", options.processes.map_or("infinity".to_owned(), |count| count.to_string()))),
    ];
    all.into_iter().flatten().collect()
}

impl Bubblewrap {
    pub fn new(paths: &Paths) -> Self {
        Self { paths: paths.clone() }
    }

    /// Returns the guest's pid as soon as it has one, and the standard error of all that starts it.
    fn launch(&self, name: &BoxName, launch: &Launch) -> Result<(i32, UnixStream)> {
        const FAILED: &str = "cannot start the box";
        let order = self.paths.box_runtime(name).join("launch.json");
        std::fs::write(&order, serde_json::to_vec(launch).context(FAILED)?).context(order.display())?;
        let mut plain = daemon::own_command();
        plain.arg("launcher-of-bubblewrap").arg(&order);
        // Or systemd ends the whole box when one process runs out of memory. Before version 253 it knows no such thing.
        let properties = [vec!["OOMPolicy=continue".to_owned()], Vec::new()]
            .map(|more| [scope_properties(&launch.spec.options), more].concat());
        let scoped =
            Vec::from_iter(properties.iter().filter_map(|it| daemon::in_scope_with(&plain, "box", it, &self.paths)));
        let mut failure = Error::new(FAILED);
        // A systemd that does not answer is no reason to have no box. The start then says which limits it lacks.
        for mut command in scoped.into_iter().chain([plain]) {
            let (link, far) = UnixStream::pair().context(FAILED)?;
            let info =
                daemon::detach(command.stdout(Stdio::piped()).stderr(OwnedFd::from(far))).context(FAILED)?.stdout;
            drop(command);
            let mut values =
                info.into_iter().flat_map(|it| serde_json::Deserializer::from_reader(BufReader::new(it)).into_iter());
            let pid = |info: serde_json::Value| info["child-pid"].as_i64()?.try_into().ok();
            match values.next().and_then(|it| pid(it.ok()?)) {
                Some(guest) => return Ok((guest, link)),
                None => failure = wait_until_set_up(&link).err().unwrap_or(failure),
            }
        }
        Err(failure)
    }
}

/// The guest says so with a NUL, and then takes no order until it gets one back.
fn wait_until_set_up(link: &UnixStream) -> Result<()> {
    let mut said = Vec::new();
    let _ = BufReader::new(link.take(MAX_COMPLAINT_BYTES)).read_until(0, &mut said);
    if said.ends_with(&[0]) {
        return Ok(());
    }
    let of_bwrap = |_| Error::of_stderr("cannot start the box", &said).or_hint("run `litterbox doctor`");
    Err(serde_json::from_slice(&said).unwrap_or_else(of_bwrap))
}

impl Root for Bubblewrap {
    fn env_as_root(&self) -> Command {
        user_namespace::command("env")
    }

    fn cannot_run(&self, error: std::io::Error) -> Error {
        user_namespace::refusal(error)
    }
}

#[async_trait(?Send)]
impl Backend for Bubblewrap {
    fn choose(&self) -> Result<Choices> {
        launcher::program()?;
        // There is no Podman whose age would tell that of pasta.
        let uplink =
            if programs::find_quickly(Uplink::Slirp.program()).is_some() { Uplink::Slirp } else { Uplink::Pasta };
        Ok(Choices(format!("{MARK}{}", Choices::from(uplink).0)))
    }

    fn unmountable(&self) -> &'static [char] {
        &[]
    }

    async fn state(&self, id: &str) -> Result<State> {
        Ok(match first_process::noted(&self.paths, id) {
            Some(guest) if holder_of(guest).is_ok() => State::Running(Handle(guest.to_string())),
            Some(_) => State::Stuck,
            None => State::Stopped,
        })
    }

    /// No box of ours can make a mount namespace, whatever the layout says.
    async fn start(
        &self,
        name: &BoxName,
        id: &str,
        spec: &ContainerSpec,
        layout: Layout<'_>,
        supervise: Supervise<'_>,
        _progress: &dyn Progress,
    ) -> Result<Handle> {
        self.stop(id).await?;
        let is_plain = |mount: &&Mount| !spec.host_system.iter().any(|it| it.beneath.contains_key(&mount.target));
        let expected = layout.guarded.iter().filter(is_plain).map(|mount| guarding::expected(&self.paths, mount));
        let expected: Vec<_> = expected.collect::<Result<_>>()?;
        let (guest, mut link) =
            self.launch(name, &Launch { paths: self.paths.clone(), id: id.to_owned(), spec: spec.clone() })?;
        let handle = Handle(guest.to_string());
        // The network is made while bwrap mounts. After any failure the guest ends, since its link does.
        let supervised = first_process::note(&self.paths, id, guest).and_then(|()| supervise(&handle));
        wait_until_set_up(&link).and(supervised)?;
        guarding::check(installations::root_of(guest)?.as_fd(), &expected)?;
        link.write_all(&[0]).context("the box has ended").map(|()| handle)
    }

    async fn attach(
        &self,
        handle: &Handle,
        choices: &Choices,
        _guards_mounts: bool,
        gates: &Arc<gate::Context>,
        channel: &Arc<Channel>,
    ) -> Result<Box<dyn Running>> {
        let guest = pid_of(handle)?;
        connections::attach(guest, Network::new(holder_of(guest)?, choices, false, gates)?, gates, channel)
    }

    async fn ask_to_stop(&self, id: &str) -> bool {
        let guest = first_process::noted(&self.paths, id).and_then(|pid| process::open(pid).ok());
        guest.is_some_and(|guest| [Signal::TERM, Signal::CONT].iter().all(|it| pidfd_send_signal(&guest, *it).is_ok()))
    }

    async fn stop(&self, id: &str) -> Result<()> {
        let has_ended = first_process::end_noted(&self.paths, id);
        has_ended
            .then_some(())
            .ok_or_else(|| Error::new("the box's processes cannot be ended").hint("restart the machine"))
    }

    async fn remove(&self, id: &str) -> Result<()> {
        self.stop(id).await?;
        self.remove_tree(&overlay::work_directory(&self.paths, id))
    }

    fn describe(&self) -> Vec<(&'static str, String)> {
        let shown = Vec::from_iter(system::directories().map(|it| it.display().to_string())).join(", ");
        let landlock = checkup::landlock().unwrap_or_else(|lack| lack.cause);
        vec![
            ("system", format!("this machine's {shown}, and the part of /etc that programs need, read-only")),
            ("walls", format!("namespaces and a seccomp filter; {landlock}")),
        ]
    }

    fn check_host(&self) -> Vec<Check> {
        checkup::of_host(self)
    }

    async fn try_steps(&self, _guest: &Path, _command: &[String]) -> Result<Vec<Check>> {
        Ok(checkup::try_sandbox())
    }

    fn shortfalls(&self, handle: &Handle, options: &Options) -> Vec<String> {
        let options = Options { keep_groups: false, ..options.clone() };
        enforcement::shortfalls(&options, pid_of(handle).unwrap_or_default())
    }

    fn missing_wall(&self) -> Option<Error> {
        checkup::landlock().err().filter(|_| !checkup::has_landlock())
    }

    async fn check_firewall(&self, handle: &Handle) -> Result<()> {
        network::check_firewall(holder_of(pid_of(handle)?)?).await
    }

    fn loopback_alias(&self, choices: &Choices) -> Option<IpAddr> {
        Uplink::of(choices).loopback_alias()
    }
}
