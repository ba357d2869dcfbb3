//! Keeps a box's network namespace in line with its policy.
//!
//! The container starts with no network. The limits go in first, and only then is an uplink attached, which
//! ends with the supervisor.

use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Signal, pidfd_send_signal};
use tokio::io::Interest;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::firewall::{self, Ports, Route};
use super::namespace::{self, Namespace, With};
use super::uplink::Uplink;
use crate::backend::Choices;
use crate::definition::network::Mode;
use crate::error::{Context as _, Error, Result};
use crate::gate::policy::Policy;
use crate::gate::{self, Context};
use crate::{process, readiness};

const PAUSE_BEFORE_NEW_UPLINK: Duration = Duration::from_millis(300);

pub struct Network {
    /// A process in that namespace, and in the user namespace that owns it.
    pub(super) pid: i32,
    process: OwnedFd,
    gates: Arc<Context>,
    uplink: Uplink,
    guards_mounts: bool,
    /// Has the gate refuse connections to the LAN in open mode, so that the user hears of them.
    explains_refusals: bool,
    attached: Option<tokio::process::Child>,
    /// The pid of the last uplink that was attached.
    latest: watch::Sender<Option<u32>>,
    /// pasta itself, which would outlive a tether that is killed.
    tethered: Option<OwnedFd>,
    /// With the task that serves them.
    ports: Option<(Ports, JoinSet<()>)>,
    /// Listed anew only when they change, which keeps that off each `enter`.
    own_addresses: Option<Vec<IpAddr>>,
    /// What the firewall was last made for.
    in_force: Option<(Policy, Vec<IpAddr>)>,
}

fn hosts_own_addresses() -> Result<Vec<IpAddr>> {
    let interfaces = if_addrs::get_if_addrs().context("cannot list the host's addresses")?;
    Ok(interfaces.iter().map(if_addrs::Interface::ip).collect())
}

impl Network {
    pub fn new(pid: i32, choices: &Choices, guards_mounts: bool, gates: &Arc<Context>) -> Result<Self> {
        Ok(Self {
            pid,
            process: namespace::process(pid)?,
            gates: Arc::clone(gates),
            uplink: Uplink::of(choices),
            guards_mounts,
            explains_refusals: false,
            attached: None,
            latest: watch::Sender::new(None),
            tethered: None,
            ports: None,
            own_addresses: None,
            in_force: None,
        })
    }

    pub fn for_build(pid: i32, choices: &Choices, gates: &Arc<Context>) -> Result<Self> {
        Ok(Self { explains_refusals: true, ..Self::new(pid, choices, false, gates)? })
    }

    /// pasta makes its sandbox in a user namespace. If the box's allows no mounts, it takes that of conmon, the parent.
    async fn attach_uplink(&self) -> Result<tokio::process::Child> {
        let owner = if self.guards_mounts { process::parent_of(self.pid) } else { Some(self.pid) };
        self.uplink.attach(self.pid, owner.ok_or_else(|| Error::new("the box has stopped"))?).await
    }

    /// After a failure the box has no network. `Ok` may hold a warning.
    pub async fn apply(&mut self, mut policy: Policy) -> Result<Option<Error>> {
        let context = Arc::clone(&self.gates);
        if namespace::has_hosts_network(self.pid) {
            let is_wanted = policy.mode == Mode::Host;
            context.network.set_policy(policy);
            let kept = Error::new(format!("{} keeps the host's network until it stops", context.name));
            return Ok((!is_wanted).then(|| kept.hint(format!("run `litterbox stop {}`", context.name))));
        }
        if policy.mode == Mode::Host {
            // That needs a new container. Until then nothing is widened.
            policy = Policy::clone(&context.network.policy());
        }
        let outcome = self.put_in_force(policy).await;
        if outcome.is_err() {
            (self.attached, self.in_force) = (None, None);
            context.network.set_policy(Policy::CLOSED);
        }
        outcome
    }

    async fn put_in_force(&mut self, policy: Policy) -> Result<Option<Error>> {
        let own = self.own_addresses.take().map_or_else(hosts_own_addresses, Ok)?;
        let wanted = (policy, self.own_addresses.insert(own).clone());
        let (policy, own) = &wanted;
        self.gates.network.set_policy(policy.clone());
        if self.attached.as_mut().is_some_and(|uplink| !matches!(uplink.try_wait(), Ok(None))) {
            self.gates.log.event(
                "network",
                "revived",
                &format!("{} has ended, and is started again", self.uplink.program()),
            );
            if let Some(pasta) = self.tethered.take().filter(|pasta| pidfd_send_signal(pasta, Signal::KILL).is_ok()) {
                process::ends_within(&pasta, PAUSE_BEFORE_NEW_UPLINK);
            }
            (self.attached, self.in_force) = (None, None);
        }
        if self.in_force.as_ref() == Some(&wanted) {
            return Ok(None);
        }
        let mut namespace = Namespace::enter(&self.process, With::Network).await?;
        let is_first = self.ports.is_none();
        let ports = match &self.ports {
            Some((ports, _)) => *ports,
            None => self.ports.insert(listen(&mut namespace, &self.gates).await?).0,
        };
        let mut warning = None;
        let route = match policy.mode {
            Mode::Open => Route::Direct { explains_refusals: self.explains_refusals },
            _ => Route::ByProxy,
        };
        let rules = |start: &str, route| start.to_owned() + &firewall::rules(policy, route, ports, own);
        // An earlier supervisor may have left its rules.
        let is_new = is_first && namespace.load(&rules(firewall::CREATING, route)).await.is_ok();
        if !is_new {
            namespace.load(&rules(firewall::REPLACING, route)).await?;
        }
        if policy.mode != Mode::Open {
            self.attached = None;
        } else if self.attached.is_none() {
            // A box that has just started has none, and is spared the time.
            let is_established = |row: &str| row.split_whitespace().nth(3) == Some("01");
            if !is_new
                && ["net/tcp", "net/tcp6"]
                    .iter()
                    .any(|table| process::about(self.pid, table).lines().any(is_established))
            {
                let _ = namespace.end_outside_connections().await;
            }
            match self.attach_uplink().await {
                Ok(attached) => {
                    let pid = self.attached.insert(attached).id();
                    let child = pid.and_then(|pid| {
                        process::about(pid.cast_signed(), &format!("task/{pid}/children")).trim().parse().ok()
                    });
                    self.tethered = child.and_then(|pid| process::open(pid).ok());
                    self.latest.send_replace(pid);
                }
                Err(error) => {
                    namespace.load(&rules(firewall::REPLACING, Route::ByProxy)).await?;
                    let cause = format!("only TCP works in the box, since {}", error.cause);
                    warning = Some(Error { cause, ..error });
                }
            }
        }
        self.in_force = Some(wanted);
        Ok(warning)
    }
}

/// Fails unless our rules are in the network of this process.
pub async fn check_firewall(pid: i32) -> Result<()> {
    let mut namespace = Namespace::enter(&namespace::process(pid)?, With::Network).await?;
    for listing in firewall::LISTINGS {
        namespace.load(listing).await?;
    }
    Ok(())
}

async fn listen(namespace: &mut Namespace, gates: &Arc<Context>) -> Result<(Ports, JoinSet<()>)> {
    let (tcp, udp) = namespace.listen().await?;
    let serve = || {
        let ports = Ports { proxy: tcp.local_addr()?.port(), dns: udp.local_addr()?.port() };
        let serving = gate::serve_network(tcp.try_into()?, udp.try_into()?, Arc::clone(gates));
        std::io::Result::Ok((ports, JoinSet::from_iter([serving])))
    };
    serve().context("cannot serve the box's network")
}

/// Keeps it in line for as long as the tasks are kept.
pub fn follow(network: Network) -> (Arc<tokio::sync::Mutex<Network>>, JoinSet<()>) {
    let (network, mut tasks) = (Arc::new(tokio::sync::Mutex::new(network)), JoinSet::new());
    tasks.spawn(follow_addresses(Arc::clone(&network)).map(drop));
    tasks.spawn(follow_uplink(Arc::clone(&network)));
    (network, tasks)
}

/// Attaches a new uplink when one is killed.
async fn follow_uplink(network: Arc<tokio::sync::Mutex<Network>>) {
    let mut latest = network.lock().await.latest.subscribe();
    latest.mark_changed();
    while latest.changed().await.is_ok() {
        let Some(pid) = *latest.borrow_and_update() else { continue };
        readiness::until_ended(pid.cast_signed()).await;
        // It also ends with the box, and one that keeps failing must not take a processor.
        tokio::time::sleep(PAUSE_BEFORE_NEW_UPLINK).await;
        let mut network = network.lock().await;
        let policy = Policy::clone(&network.gates.network.policy());
        if let Err(error) | Ok(Some(error)) = network.apply(policy).await {
            network.gates.log.event("network", "limited", &error.to_string());
        }
    }
}

/// A laptop gains addresses as it moves, and each must be closed to the box.
async fn follow_addresses(network: Arc<tokio::sync::Mutex<Network>>) -> std::io::Result<()> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let changes = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
    let groups = (libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR) as u32;
    rustix::net::bind(&changes, &SocketAddrNetlink::new(0, groups))?;
    let changes = readiness::watch(changes, Interest::READABLE)?;
    loop {
        // An overflow is a change too.
        let _ = changes.async_io(Interest::READABLE, |socket| Ok(rustix::io::read(socket, &mut [0; 256])?)).await;
        let mut network = network.lock().await;
        network.own_addresses = None;
        let policy = Policy::clone(&network.gates.network.policy());
        let _ = network.apply(policy).await;
    }
}
