//! A running container's connections: sockets of ours, in a directory that it mounts read-only.
//!
//! The box connects out, so the host never connects to a socket that a box could have planted.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::io::unix::AsyncFd;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::network::{self, Network};
use crate::backend::Running;
use crate::error::{Context as _, Error, Result};
use crate::gate::Context;
use crate::gate::policy::Policy;
use crate::host::socket;
use crate::protocol::channel::{Call, Caller, Channel, Link, Program, Service};
use crate::protocol::rate::Rate;
use crate::protocol::{accept, layout};
use crate::{process, readiness};

const TIME_PER_GUEST: Duration = Duration::from_millis(2);

struct Container {
    first_process: AsyncFd<OwnedFd>,
    network: Arc<Mutex<Network>>,
    _tasks: JoinSet<()>,
}

#[async_trait]
impl Running for Container {
    async fn limit_network(&self, policy: Policy) -> Result<Option<Error>> {
        self.network.lock().await.apply(policy).await
    }

    async fn ended(&self) {
        let _ = self.first_process.readable().await;
    }
}

pub fn attach(pid: i32, network: Network, gates: &Context, channel: &Arc<Channel>) -> Result<Box<dyn Running>> {
    let first_process = readiness::of_process(pid).context("the box has ended")?;
    let (network, mut tasks) = (Arc::new(Mutex::new(network)), JoinSet::new());
    tasks.spawn(network::follow_addresses(Arc::clone(&network)).map(drop));
    let shared = gates.paths.shared(&gates.name);
    for service in Service::ALL {
        tasks.spawn(take_calls(socket::listen(&shared.join(service.socket()), 0o666)?, service, Arc::clone(channel)));
    }
    tasks.spawn(take_guests(socket::listen(&shared.join(layout::GUEST_SOCKET), 0o666)?, pid, Arc::clone(channel)));
    Ok(Box::new(Container { first_process, network, _tasks: tasks }))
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

async fn take_guests(listener: UnixListener, first_pid: i32, channel: Arc<Channel>) {
    let attend = |(mut stream, _)| {
        let channel = Arc::clone(&channel);
        async move {
            // Only the container's first process is taken for the guest.
            if pid_at(&stream) == first_pid
                && let Ok(is_ours) = channel.greet(&mut stream).await
            {
                channel.connect(if is_ours { Link::Local(stream) } else { Link::OtherVersion }).await;
            }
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
