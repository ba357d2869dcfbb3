//! The host process of one running box. It reads the box's input and holds no key.

pub mod control;
mod guest_link;
mod network;
mod notices;
mod ports;
mod requests;
pub mod shared;

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::process::{Pid, PidfdFlags, Resource, Rlimit};
use tokio::io::Interest;

use crate::backend::podman::uplink::Uplink;
use crate::definition::Definition;
use crate::definition::project::Mode;
use crate::error::{Context as _, Error, Result};
use crate::gate::network::namespace::Namespace;
use crate::gate::network::policy::Policy;
use crate::gate::{self, Context};
use crate::host::desktop::Desktop;
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::host::{daemon, readiness, socket};
use crate::name::BoxName;
use crate::protocol::layout;
use crate::sandbox::Sandbox;
use guest_link::GuestLink;
pub use network::Network;
use notices::Notices;

/// What the supervisor's tasks share.
struct Supervisor {
    context: Arc<Context>,
    guest: GuestLink,
    notices: Arc<Notices>,
    ports: ports::Ports,
    network: tokio::sync::Mutex<network::Network>,
}

/// Starts the supervisor of the container whose first process is `pid`.
pub fn start(name: &BoxName, pid: i32, uplink: Uplink) -> Result<()> {
    daemon::start("supervisor", ["supervisor", name.as_str(), &pid.to_string(), uplink.program()])
}

fn first_process(pid: i32) -> Result<OwnedFd> {
    let init = Pid::from_raw(pid.max(0)).ok_or_else(|| Error::new("the container has no process"))?;
    rustix::process::pidfd_open(init, PidfdFlags::empty()).context("the box has ended")
}

/// For the container whose first process is `pid`.
pub fn forbid_mount_namespaces(pid: i32) -> Result<()> {
    Namespace::enter(&first_process(pid)?, false)?.forbid_mount_namespaces()
}

fn lock_path(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.box_runtime(name).join("supervisor.lock")
}

/// A supervisor ends with its container.
pub fn wait_for_exit(paths: &Paths, name: &BoxName) -> Result<()> {
    Lock::exclusive(&lock_path(paths, name)).map(drop)
}

/// Serves the box until its first process ends. Calls `ready` once commands can enter.
pub async fn run(paths: &Paths, name: &BoxName, pid: i32, uplink: Uplink, ready: impl FnOnce()) -> Result<()> {
    let _only_one = Lock::exclusive(&lock_path(paths, name))?;
    let files = rustix::process::getrlimit(Resource::Nofile);
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let init = first_process(pid)?;
    let definition = Definition::load(paths, name)?;
    let is_shared = definition.project.as_ref().is_some_and(|project| project.mode == Mode::Shared);
    // An earlier release may have been killed between starting the box and this.
    if is_shared {
        forbid_mount_namespaces(pid)?;
    }
    let network =
        network::Network::new(pid, init.try_clone().context("cannot watch the container")?, uplink, !is_shared).into();
    let ended = readiness::watch(init, Interest::READABLE).context("cannot watch the container")?;

    let notices = Arc::new(Notices::new(name));
    let for_gates = Arc::clone(&notices);
    let context = Arc::new(Context::new(paths.clone(), name.clone(), move |peer, line| for_gates.tell(peer, line)));
    let supervisor = Arc::new(Supervisor {
        context: Arc::clone(&context),
        guest: GuestLink::new(pid),
        notices,
        ports: Default::default(),
        network,
    });
    supervisor.move_to(Desktop::from_env());

    tokio::spawn(network::follow_addresses(Arc::clone(&supervisor)));
    let policy = Policy::load(paths, name, &definition)?;
    if let Some(warning) = supervisor.network.lock().await.apply(&context, policy)? {
        context.log.event("network", "limited", &warning.to_string());
        supervisor.guest.add_problem(warning.to_string());
    }

    let for_box = |socket: &str| socket::listen(&paths.shared(name).join(socket), 0o666);
    tokio::spawn(gate::agent::serve(for_box(layout::AGENT_SOCKET)?, Arc::clone(&context)));
    tokio::spawn(gate::wayland::serve(for_box(layout::WAYLAND_SOCKET)?, Arc::clone(&context)));
    tokio::spawn(requests::serve(for_box(layout::GATE_SOCKET)?, Arc::clone(&supervisor)));
    tokio::spawn(guest_link::serve(for_box(layout::GUEST_SOCKET)?, Arc::clone(&supervisor)));
    tokio::spawn(control::serve(socket::listen(&paths.control_socket(name), file::PRIVATE)?, supervisor));
    ready();
    context.log.event("box", "started", "the supervisor is serving the box");

    let _ = ended.readable().await;
    context.log.event("box", "stopped", "the box has stopped");
    Sandbox::new(paths, name).remove_mount_points();
    file::remove_if_present(&paths.control_socket(name))
}

impl Supervisor {
    /// Puts the parts of the definition that need no restart into force. Returns what failed.
    async fn reload(self: &Arc<Self>) -> Vec<Error> {
        match Definition::load(&self.context.paths, &self.context.name) {
            Ok(definition) => {
                let mut failures = self.publish(&definition.ports).await;
                let policy = Policy::load(&self.context.paths, &self.context.name, &definition);
                failures.extend(policy.as_ref().err().cloned());
                failures.extend(
                    self.network
                        .lock()
                        .await
                        .apply(&self.context, policy.unwrap_or(Policy::CLOSED))
                        .unwrap_or_else(Some),
                );
                failures
            }
            Err(error) => vec![error],
        }
    }

    fn move_to(&self, newer: Desktop) {
        self.context.set_desktop(newer);
        self.notices.set_desktop(self.context.desktop());
    }
}
