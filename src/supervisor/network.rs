//! Keeps a box's network namespace in line with its policy.
//!
//! The container starts with no network. The limits go in first, and only then is an uplink attached, which
//! ends with the supervisor.

use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::io::Interest;

use super::Supervisor;
use crate::backend::podman::uplink::{Attached, Uplink};
use crate::definition::network::Mode;
use crate::error::{Context as _, Error, Result};
use crate::gate::Context;
use crate::gate::network::firewall::{self, Ports, Route};
use crate::gate::network::namespace::Namespace;
use crate::gate::network::policy::Policy;
use crate::gate::network::{names, proxy};
use crate::host::{process, readiness};

pub struct Network {
    pid: i32,
    process: OwnedFd,
    uplink: Uplink,
    may_make_mount_namespaces: bool,
    /// Has the proxy refuse connections to the LAN in open mode, so that the user hears of them.
    pub explains_refusals: bool,
    attached: Option<Attached>,
    ports: Option<Ports>,
    /// Listed anew only when they change, which keeps that off each `enter`.
    own_addresses: Option<Vec<IpAddr>>,
    /// What the firewall was last made for.
    in_force: Option<(Policy, Vec<IpAddr>)>,
}

fn hosts_own_addresses() -> Result<Vec<IpAddr>> {
    Ok(if_addrs::get_if_addrs()
        .context("cannot list the host's addresses")?
        .iter()
        .map(if_addrs::Interface::ip)
        .collect())
}

impl Network {
    pub fn new(pid: i32, process: OwnedFd, uplink: Uplink, may_make_mount_namespaces: bool) -> Self {
        Self {
            pid,
            process,
            uplink,
            may_make_mount_namespaces,
            explains_refusals: false,
            attached: None,
            ports: None,
            own_addresses: None,
            in_force: None,
        }
    }

    fn is_the_hosts(&self) -> bool {
        let namespace = |pid: &str| std::fs::metadata(format!("/proc/{pid}/ns/net")).map(|found| found.ino()).ok();
        namespace("self") == namespace(&self.pid.to_string())
    }

    /// A process in whose user namespace pasta can make its sandbox: the box's first, or else its parent, conmon.
    fn uplink_owner(&self) -> Result<u32> {
        if self.may_make_mount_namespaces {
            return Ok(self.pid.unsigned_abs());
        }
        process::parent_of(self.pid).map(i32::unsigned_abs).ok_or_else(|| Error::new("the box has stopped"))
    }

    /// After a failure the box has no network. `Ok` may hold a warning.
    pub fn apply(&mut self, context: &Arc<Context>, mut policy: Policy) -> Result<Option<Error>> {
        if self.is_the_hosts() {
            let is_wanted = policy.mode == Mode::Host;
            context.network.set_policy(policy);
            let hint = format!("run `litterbox stop {}`", context.name);
            return Ok((!is_wanted)
                .then(|| Error::new(format!("{} keeps the host's network until it stops", context.name)).hint(hint)));
        }
        if policy.mode == Mode::Host {
            // That needs a new container. Until then nothing is widened.
            policy = Policy::clone(&context.network.policy());
        }
        let own = self.own_addresses.take().map_or_else(hosts_own_addresses, Ok);
        self.own_addresses = own.as_ref().ok().cloned();
        let outcome = own.and_then(|own| self.put_in_force(context, (policy, own)));
        if outcome.is_err() {
            (self.attached, self.in_force) = (None, None);
            context.network.set_policy(Policy::CLOSED);
        }
        outcome
    }

    fn put_in_force(&mut self, context: &Arc<Context>, wanted: (Policy, Vec<IpAddr>)) -> Result<Option<Error>> {
        let (policy, own) = &wanted;
        context.network.set_policy(policy.clone());
        if self.attached.as_ref().is_some_and(Attached::has_ended) {
            (self.attached, self.in_force) = (None, None);
        }
        if self.in_force.as_ref() == Some(&wanted) {
            return Ok(None);
        }
        let namespace = Namespace::enter(&self.process, true)?;
        let ports = self.ports.map_or_else(|| listen(&namespace, context), Ok)?;
        self.ports = Some(ports);
        let mut warning = None;
        let route = match policy.mode {
            Mode::Open => Route::Direct { explains_refusals: self.explains_refusals },
            _ => Route::ByProxy,
        };
        namespace.load(&firewall::rules(policy, route, ports, own))?;
        if policy.mode != Mode::Open {
            self.attached = None;
        } else if self.attached.is_none() {
            match self.uplink_owner().and_then(|owner| self.uplink.attach(self.pid.unsigned_abs(), owner)) {
                Ok(attached) => self.attached = Some(attached),
                Err(error) => {
                    namespace.load(&firewall::rules(policy, Route::ByProxy, ports, own))?;
                    warning =
                        Some(Error { cause: format!("only TCP works in the box, since {}", error.cause), ..error });
                }
            }
        }
        self.in_force = Some(wanted);
        Ok(warning)
    }
}

fn listen(namespace: &Namespace, context: &Arc<Context>) -> Result<Ports> {
    let (tcp, udp) = namespace.listen()?;
    let serve = || {
        let ports = Ports { proxy: tcp.local_addr()?.port(), dns: udp.local_addr()?.port() };
        tokio::spawn(proxy::serve(tokio::net::TcpListener::from_std(tcp)?, Arc::clone(context)));
        tokio::spawn(names::serve(tokio::net::UdpSocket::from_std(udp)?, Arc::clone(context)));
        std::io::Result::Ok(ports)
    };
    serve().context("cannot serve the box's network")
}

/// A laptop gains addresses as it moves, and each must be closed to the box.
pub(super) async fn follow_addresses(supervisor: Arc<Supervisor>) -> std::io::Result<()> {
    let changes = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        None,
    )?;
    rustix::net::bind(
        &changes,
        &SocketAddrNetlink::new(0, (libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR) as u32),
    )?;
    let changes = readiness::watch(changes, Interest::READABLE)?;
    loop {
        // An overflow is a change too.
        let _ = changes.async_io(Interest::READABLE, |socket| Ok(rustix::io::read(socket, &mut [0; 256])?)).await;
        let mut network = supervisor.network.lock().await;
        network.own_addresses = None;
        let _ = network.apply(&supervisor.context, Policy::clone(&supervisor.context.network.policy()));
    }
}
