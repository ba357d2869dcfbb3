//! Finds out which protections of a running box hold, by having it try for markers and listeners of our own.
//!
//! Reads hostile input: the probe's report. A box can hide a weakness in it. It learns the paths of the markers,
//! and in open mode one address of the host.

mod bait;
mod services;
mod verdicts;

use std::io::Cursor;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bait::{AbstractSocket, Listener, Marker};

use super::facts::HostFacts;
use super::plan::Plan;
use super::services::{reports, start};
use super::{Sandbox, command, lifecycle, workspace};
use crate::backend::spec::ContainerSpec;
use crate::backend::{State, vm};
use crate::definition::Definition;
use crate::definition::host_system::Home;
use crate::definition::network::Mode;
use crate::error::{Context, Error, Result};
use crate::gate::policy::Policy;
use crate::guest::probe::{Seen, Targets};
use crate::host::file::{self, Lock};
use crate::net::Host;
use crate::progress::Progress;
use crate::protocol::Run;
use crate::session::Limits;

pub use verdicts::Protection;

const REPORT: Limits = Limits { output_bytes: 1 << 20, time: Duration::from_secs(30) };

/// A directory of the host's that no box should see.
struct Private {
    topic: &'static str,
    what: &'static str,
    marker: Option<Marker>,
}

struct Bait {
    private: Vec<Private>,
    /// In the directory that every box can read. That it is found shows that the search works.
    shared: Marker,
    project: Option<Marker>,
    /// The outer `None` for a project outside git.
    git: Option<Option<Marker>>,
    loopback: Listener,
    own_address: Option<Listener>,
    abstract_socket: AbstractSocket,
}

/// All that the verdicts rest on.
struct Trial<'a> {
    definition: &'a Definition,
    plan: &'a Plan,
    policy: Policy,
    bait: Bait,
    seen: Seen,
    host_namespaces: Vec<String>,
    host_boot_id: String,
    unenforced_limits: Option<String>,
    missing_wall: Option<Error>,
    running: ContainerSpec,
    services_exceed: bool,
    /// `None` on the host's network.
    firewall: Option<Result<()>>,
}

/// Starts the box if need be.
pub async fn run(sandbox: &Sandbox, progress: &dyn Progress) -> Result<Vec<Protection>> {
    let Sandbox { paths, name } = sandbox;
    super::away::ensure_here(sandbox, "the probe can lay its bait")?;
    sandbox.plan(&sandbox.definition()?)?;
    lifecycle::start(sandbox, progress).await?;
    let definition = &sandbox.definition()?;
    let record = sandbox.record()?;
    let container = record.current.ok_or_else(|| Error::new(format!("{name} has just been deleted")))?;
    let plan = &sandbox.plan(definition)?;
    let services_exceed = reports::exceeds(sandbox, plan, &record.services);
    if !services_exceed {
        start::all(sandbox, definition, false, progress).await?.iter().flatten().for_each(|it| progress.warn(it));
    }

    let policy = Policy::load(paths, definition)?;
    let backend = sandbox.backend();
    let State::Running(handle) = backend.state(&container.name).await? else {
        return Err(Error::new(format!("{name} has just stopped")).hint("try again"));
    };

    let _one_probe = Lock::exclusive(&paths.runtime.join("probe.lock"))?;
    let bait = lay_bait(sandbox, definition)?;
    bait::remove_on_signal(bait.markers()).context("cannot catch signals")?;
    let mut targets = bait.targets();
    targets.planned = container.spec.mounts.iter().map(|mount| mount.target.clone()).collect();
    if definition.host_system {
        // Copies in its own memory.
        targets.planned.extend(["/etc", crate::protocol::layout::TRUST, "/var/lib/ca-certificates"].map(PathBuf::from));
    }
    targets.has_host_system = definition.host_system;
    let has_uplink = policy.mode == Mode::Open && !container.spec.host_network;
    let alias = backend.loopback_alias(&container.choices).filter(|_| has_uplink);
    let alias = alias.map(|address| SocketAddr::new(address, bait.loopback.address.port()));
    // The gate would take an allowed address for another machine's, and call that.
    targets.listeners.extend(alias.filter(|to| !policy.vouches_for(&Host::Address(to.ip()), to.port())));
    let mut seen = run_probe(sandbox, &container.spec, &targets, true, &bait.shared, progress).await?;
    // On NFS the box's root may do less than its user.
    targets.listeners.clear();
    seen.markers.extend(run_probe(sandbox, &container.spec, &targets, false, &bait.shared, progress).await?.markers);
    if vm::has_handle(&handle) {
        // Its own interface leads no further than those of QEMU's container.
        seen.interfaces =
            crate::guest::probe::interfaces(vm::pid(&handle)?).context("cannot list the VM's interfaces")?;
    }
    let trial = Trial {
        host_boot_id: crate::guest::probe::boot_id().context("cannot identify our own kernel")?,
        host_namespaces: crate::guest::probe::namespaces().context("cannot read our own namespaces")?,
        unenforced_limits: backend.shortfalls(&handle, &plan.container.options.limits()).pop(),
        firewall: if container.spec.host_network { None } else { Some(backend.check_firewall(&handle).await) },
        missing_wall: backend.missing_wall(),
        running: container.spec,
        services_exceed,
        seen,
        policy,
        definition,
        plan,
        bait,
    };
    let of_box = trial.verdicts();
    Ok(of_box.into_iter().chain(trial.of_services(sandbox, &*sandbox.engine()).await?).collect())
}

async fn run_probe(
    sandbox: &Sandbox,
    spec: &ContainerSpec,
    targets: &Targets,
    root: bool,
    visible: &Marker,
    progress: &dyn Progress,
) -> Result<Seen> {
    let name = &sandbox.name;
    let restart = format!("run `litterbox stop {name}` and try again");
    let targets = serde_json::to_vec(targets).context("cannot list the probe's targets")?;
    let command = spec.entrypoint.iter().map(Into::into).chain(["probe".into()]).collect();
    let run = Run { command, directory: Some("/".into()), root, ..Run::default() };
    let mut report = Vec::new();
    command::capture(sandbox, run, Cursor::new(targets), &mut report, REPORT, progress).await.map_err(|error| {
        let hint = format!("a box that an older Litterbox started cannot; {restart}");
        error.within(format_args!("{name} did not run the probe")).hint(hint)
    })?;
    serde_json::from_slice(&report).ok().filter(|seen| visible.was_read(seen)).ok_or_else(|| {
        Error::new(format!("the probe in {name} missed a marker that it can see, so it proves nothing")).hint(restart)
    })
}

fn lay_bait(sandbox: &Sandbox, definition: &Definition) -> Result<Bait> {
    let Sandbox { paths, name } = sandbox;
    file::create_private_dir(&paths.keys())?;
    let mut places = vec![
        ("home", "your home", paths.user_home.clone()),
        ("ssh", "your ~/.ssh", paths.user_home.join(".ssh")),
        ("keys", "Litterbox's keys", paths.keys()),
        ("definitions", "the definitions of your boxes", paths.definitions()),
        ("control", "the directory of the control sockets", paths.runtime.clone()),
    ];
    // Its copy would stay in the box's own home.
    places.retain(|(topic, ..)| *topic != "home" || definition.home != Home::Overlay);
    let session = paths.session();
    places.extend(session.map(|it| ("session", "the directory of the Podman, D-Bus and Wayland sockets", it.into())));
    let private =
        |(topic, what, path): (_, _, PathBuf)| Private { topic, what, marker: Marker::lay(&file::resolved(&path)) };
    let project = definition.project.as_ref().map(|it| workspace::check(sandbox, &it.path, it.mode)).transpose()?;
    let offer = HostFacts::gather(sandbox, definition)?.project;
    let own_git = project.as_ref().map(|it| it.join(".git")).filter(|it| it.symlink_metadata().is_ok());
    Ok(Bait {
        private: places.into_iter().map(private).collect(),
        shared: Marker::lay(&file::resolved(&paths.shared(name)))
            .ok_or_else(|| Error::new(format!("cannot put a marker in {}", paths.shared(name).display())))?,
        project: project.as_deref().and_then(Marker::lay),
        git: offer.and_then(|offer| Some(offer.outside_git?.path().to_owned())).or(own_git).as_deref().map(Marker::lay),
        loopback: Listener::on_loopback()?,
        // In the filtered modes the attempt would be a prompt, or a notice.
        own_address: matches!(definition.network.mode, Mode::Open | Mode::Host)
            .then(Listener::on_own_address)
            .flatten(),
        abstract_socket: AbstractSocket::new()?,
    })
}

impl Bait {
    fn markers(&self) -> impl Iterator<Item = &Marker> {
        let private = self.private.iter().flat_map(|place| &place.marker);
        private.chain([&self.shared]).chain(&self.project).chain(self.git.iter().flatten())
    }

    fn targets(&self) -> Targets {
        Targets {
            markers: self.markers().map(|marker| marker.path.clone().into()).collect(),
            listeners: [&self.loopback].into_iter().chain(&self.own_address).map(|it| it.address).collect(),
            abstract_socket: self.abstract_socket.name.clone(),
            ..Targets::default()
        }
    }
}
