//! A running container's connections: sockets of ours, in a directory that it mounts read-only.
//!
//! The box connects out, so the host never connects to a socket that a box could have planted.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::io::unix::AsyncFd;
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::namespace::{self, Namespace, With};
use super::network::{self, Network};
use crate::backend::Running;
use crate::error::{Context as _, Error, Result};
use crate::gate::Context;
use crate::gate::policy::Policy;
use crate::host::socket;
use crate::protocol::channel::{Call, Caller, Channel, Link, Program, Service};
use crate::protocol::rate::Rate;
use crate::protocol::{Order, accept, layout, multiplexer, wire};
use crate::{process, readiness};

/// With the value `multiplexed`, a box is served over one byte stream, as one on another machine would be.
const CHANNEL_VARIABLE: &str = "LITTERBOX_CHANNEL";
const TIME_PER_GUEST: Duration = Duration::from_millis(2);

struct Container {
    pid: i32,
    first_process: AsyncFd<OwnedFd>,
    /// The process by which its network is entered.
    in_network: OwnedFd,
    network: Arc<Mutex<Network>>,
    _tasks: JoinSet<()>,
}

#[async_trait]
impl Running for Container {
    async fn limit_network(&self, policy: Policy) -> Result<Option<Error>> {
        self.network.lock().await.apply(policy).await
    }

    async fn listen(&self, port: u16) -> Result<Vec<TcpListener>> {
        if namespace::has_hosts_network(self.pid) {
            return Ok(Vec::new());
        }
        let sockets = Namespace::enter(&self.in_network, With::Network).await?.listen_at(port).await?;
        sockets.into_iter().map(|socket| socket.try_into().context("cannot listen in the box's network")).collect()
    }

    fn listening_ports(&self) -> BTreeSet<u16> {
        let is_own = !namespace::has_hosts_network(self.pid);
        is_own.then(|| process::listeners(self.pid)).into_iter().flatten().map(|listener| listener.port).collect()
    }

    fn wake(&self) {
        let _ = rustix::process::pidfd_send_signal(self.first_process.get_ref(), rustix::process::Signal::CONT);
    }

    async fn ended(&self) {
        let _ = self.first_process.readable().await;
    }
}

pub fn attach(pid: i32, network: Network, gates: &Context, channel: &Arc<Channel>) -> Result<Box<dyn Running>> {
    let first_process = readiness::of_process(pid).context("the box has ended")?;
    let in_network = namespace::process(network.pid)?;
    let (network, mut tasks) = (Arc::new(Mutex::new(network)), JoinSet::new());
    tasks.spawn(network::follow_addresses(Arc::clone(&network)).map(drop));
    tasks.spawn(network::follow_uplink(Arc::clone(&network)));
    let shared = gates.paths.shared(&gates.name);
    let is_multiplexed = std::env::var_os(CHANNEL_VARIABLE).is_some_and(|value| value == "multiplexed");
    let mut for_guest = Vec::new();
    for service in Service::ALL {
        let listener = socket::listen(&shared.join(service.socket()), 0o666)?;
        match is_multiplexed && multiplexer::SERVICES.contains(&service) {
            true => for_guest.push(listener.into_std().context("cannot hand a socket to the box")?.into()),
            false => _ = tasks.spawn(take_calls(listener, service, Arc::clone(channel))),
        }
    }
    let guests = socket::listen(&shared.join(layout::GUEST_SOCKET), 0o666)?;
    tasks.spawn(take_guests(guests, pid, for_guest.into(), Arc::clone(channel)));
    Ok(Box::new(Container { pid, first_process, in_network, network, _tasks: tasks }))
}

fn pid_at(stream: &UnixStream) -> i32 {
    stream.peer_cred().ok().and_then(|peer| peer.pid()).unwrap_or_default()
}

async fn take_calls(listener: UnixListener, service: Service, channel: Arc<Channel>) {
    loop {
        let (stream, _) = accept::next(|| listener.accept()).await;
        channel.deliver(service, Call { caller: Box::new(HostPid(pid_at(&stream))), stream }).await;
    }
}

/// With `for_guest`, the guest takes the calls on those listeners, and sends them over its link.
async fn take_guests(listener: UnixListener, first_pid: i32, for_guest: Arc<[OwnedFd]>, channel: Arc<Channel>) {
    let attend = |(mut stream, _)| {
        let (channel, for_guest) = (Arc::clone(&channel), Arc::clone(&for_guest));
        async move {
            // Only the container's first process is taken for the guest.
            if pid_at(&stream) != first_pid {
                return std::io::Result::Ok(());
            } else if !channel.greet(&mut stream, !for_guest.is_empty()).await? {
                channel.connect(Link::OtherVersion).await;
            } else if for_guest.is_empty() {
                channel.connect(Link::Local(stream)).await;
            } else {
                let listeners: Vec<_> = for_guest.iter().map(AsFd::as_fd).collect();
                wire::write_with_fds_async(&mut stream, &Order::Multiplex, &listeners).await?;
                multiplexer::host::serve(stream, &channel).await;
            }
            Ok(())
        }
    };
    accept::serve(1, &Rate::new(1, TIME_PER_GUEST), || listener.accept(), attend).await;
}

struct HostPid(i32);

impl Caller for HostPid {
    fn command(&self) -> i32 {
        process::lineage(self.0).last().map_or(0, |command| command.inner_pid)
    }

    fn outermost(&self, names: &[&str]) -> Option<Program> {
        let id = process::lineage(self.0).filter(|process| names.contains(&&*process.name)).last()?.pid;
        Some(Program { id, ended: Box::pin(readiness::until_ended(id)) })
    }
}
