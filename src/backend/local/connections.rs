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
use crate::backend::{Ending, Running};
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
    /// Only for a VM, whose own loopback only its guest can see.
    guest: Option<Arc<Channel>>,
    tasks: JoinSet<()>,
}

#[async_trait]
impl Running for Container {
    async fn limit_network(&self, policy: Policy) -> Result<Option<Error>> {
        self.network.lock().await.apply(policy).await
    }

    async fn listen(&self, port: u16) -> Result<(Vec<TcpListener>, JoinSet<()>)> {
        if namespace::has_hosts_network(self.pid) {
            return Ok(Default::default());
        }
        let sockets = Namespace::enter(&self.in_network, With::Network).await?.listen_at(port).await?;
        let sockets = sockets.into_iter().map(|it| it.try_into().context("cannot listen in the box's network"));
        let (sockets, mut tasks) = (sockets.collect::<Result<_>>()?, JoinSet::new());
        if let Some(guest) = &self.guest {
            let failed = format!("cannot listen on the box's port {port}");
            let (outcome, held) = guest.ask::<Result<(), String>>(&Order::LeadOut { port }).await.context(&failed)?;
            outcome.map_err(|said| Error::of_stderr(failed, said.as_bytes()))?;
            tasks.spawn(std::future::pending().map(move |()| drop(held)));
        }
        Ok((sockets, tasks))
    }

    async fn listening_ports(&self) -> BTreeSet<u16> {
        match &self.guest {
            Some(guest) => guest.listening_ports().await,
            None if namespace::has_hosts_network(self.pid) => BTreeSet::new(),
            None => process::listeners(self.pid).iter().map(|listener| listener.port).collect(),
        }
    }

    fn wake(&self) {
        let _ = rustix::process::pidfd_send_signal(self.first_process.get_ref(), rustix::process::Signal::CONT);
    }

    async fn ended(&self) -> Ending {
        let _ = self.first_process.readable().await;
        Ending::Stopped
    }
}

impl Container {
    fn new(pid: i32, network: Network) -> Result<Self> {
        let first_process = readiness::of_process(pid).context("the box has ended")?;
        let (in_network, (network, tasks)) = (namespace::process(network.pid)?, network::follow(network));
        Ok(Self { pid, first_process, in_network, network, guest: None, tasks })
    }
}

/// Its first process brings the VM's link, which is multiplexed from the start.
pub fn attach_vm(pid: i32, network: Network, gates: &Context, channel: &Arc<Channel>) -> Result<Box<dyn Running>> {
    let mut container = Container { guest: Some(Arc::clone(channel)), ..Container::new(pid, network)? };
    let guests = socket::listen(&gates.paths.shared(&gates.name).join(layout::GUEST_SOCKET), 0o666)?;
    container.tasks.spawn(take_guests(guests, pid, Carriage::Multiplexed(None), Arc::clone(channel)));
    Ok(Box::new(container))
}

pub fn attach(pid: i32, network: Network, gates: &Context, channel: &Arc<Channel>) -> Result<Box<dyn Running>> {
    let mut container = Container::new(pid, network)?;
    let shared = gates.paths.shared(&gates.name);
    let is_multiplexed = std::env::var_os(CHANNEL_VARIABLE).is_some_and(|value| value == "multiplexed");
    let mut for_guest = Vec::new();
    for service in Service::ALL {
        let listener = socket::listen(&shared.join(service.socket()), 0o666)?;
        match is_multiplexed && multiplexer::SERVICES.contains(&service) {
            true => for_guest.push(listener.into_std().context("cannot hand a socket to the box")?.into()),
            false => _ = container.tasks.spawn(take_calls(listener, service, Arc::clone(channel))),
        }
    }
    let guests = socket::listen(&shared.join(layout::GUEST_SOCKET), 0o666)?;
    let carriage = if is_multiplexed { Carriage::Multiplexed(Some(for_guest.into())) } else { Carriage::Descriptors };
    container.tasks.spawn(take_guests(guests, pid, carriage, Arc::clone(channel)));
    Ok(Box::new(container))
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

#[derive(Clone)]
enum Carriage {
    Descriptors,
    /// With the listeners on which the guest takes calls, unless it has got them already.
    Multiplexed(Option<Arc<[OwnedFd]>>),
}

async fn take_guests(listener: UnixListener, first_pid: i32, carriage: Carriage, channel: Arc<Channel>) {
    let attend = |(mut stream, _)| {
        let (channel, carriage) = (Arc::clone(&channel), carriage.clone());
        async move {
            // Only the container's first process is taken for the guest.
            if pid_at(&stream) != first_pid {
                return std::io::Result::Ok(());
            } else if !channel.greet(&mut stream, matches!(carriage, Carriage::Multiplexed(_))).await? {
                channel.connect(Link::OtherVersion).await;
            } else if let Carriage::Multiplexed(for_guest) = carriage {
                if let Some(for_guest) = for_guest {
                    let listeners: Vec<_> = for_guest.iter().map(AsFd::as_fd).collect();
                    wire::write_with_fds_async(&mut stream, &Order::Multiplex, &listeners).await?;
                }
                multiplexer::host::serve(stream, &channel).await;
            } else {
                channel.connect(Link::Local(stream)).await;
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
