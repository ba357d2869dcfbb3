//! Ports on the host's loopback that lead into the box.
//!
//! The guest gets a fresh socket for each connection. The TCP socket itself belongs to the host's network
//! namespace, and a box could connect it anew to anything there.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Supervisor;
use crate::definition::port::Port;
use crate::error::{Context, Error, Result};
use crate::gate::link::{CALLBACK_MINUTES, Link};
use crate::net::address;
use crate::protocol::channel::Peer;
use crate::protocol::rate::Rate;
use crate::protocol::{Order, accept, wire};

pub(super) const MAX_CONNECTIONS_PER_LISTENER: usize = 512;

/// Dropping it closes the port and its connections.
type Forward = JoinSet<()>;

#[derive(Default)]
pub struct Ports {
    published: Mutex<HashMap<Port, Forward>>,
    /// The latest login's. One at a time bounds what a box can occupy.
    callback: Mutex<Forward>,
}

fn listen(port: u16) -> Result<Vec<TcpListener>> {
    let listeners = address::listen_on_loopback(port).and_then(|all| all.into_iter().map(TryInto::try_into).collect());
    listeners.context(format_args!("cannot listen on the host's port {port}"))
}

async fn forward(listener: TcpListener, in_box: u16, supervisor: Arc<Supervisor>) {
    let attend = |(client, _)| relay(client, in_box, Arc::clone(&supervisor));
    accept::serve(MAX_CONNECTIONS_PER_LISTENER, &Rate::unlimited(), || listener.accept(), attend).await;
}

async fn relay(mut client: TcpStream, port: u16, supervisor: Arc<Supervisor>) -> io::Result<()> {
    let (mut near, far) = wire::socket_pair()?;
    supervisor.channel.open(&Order::Connect { port }, &[far.as_fd()]).await.map_err(|_| ErrorKind::NotConnected)?;
    drop(far);
    client.set_nodelay(true)?;
    join(client.split(), near.split()).await
}

pub(super) async fn join(
    (mut from_client, mut to_client): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    (mut from_server, mut to_server): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
) -> io::Result<()> {
    // A server that stops reading may have answered already.
    let unless_unread = |error: io::Error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) };
    let upload = async { pass(&mut from_client, &mut to_server).await.or_else(unless_unread) };
    tokio::try_join!(upload, pass(&mut from_server, &mut to_client)).map(drop)
}

async fn pass(from: &mut (impl AsyncRead + Unpin), to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    tokio::io::copy(from, to).await?;
    to.shutdown().await
}

impl Supervisor {
    /// Makes `wanted` the published ports. Returns why some could not be.
    pub(super) async fn publish(self: &Arc<Self>, wanted: &[Port]) -> Vec<Error> {
        let mut published = self.ports.published.lock().await;
        let unwanted: Vec<Forward> =
            published.extract_if(|port, _| !wanted.contains(port)).map(|(_, forward)| forward).collect();
        for mut forward in unwanted {
            forward.shutdown().await;
        }
        let mut failures = Vec::new();
        for port in wanted {
            if published.contains_key(port) {
                continue;
            }
            match listen(port.on_host) {
                Ok(listeners) => {
                    let forwards = listeners.into_iter().map(|it| forward(it, port.in_box, Arc::clone(self)));
                    published.insert(*port, forwards.collect());
                }
                Err(error) => failures.push(error.hint(format!("choose another, as in {}:HOSTPORT", port.in_box))),
            }
        }
        failures
    }

    pub(super) async fn published(&self) -> Vec<Port> {
        self.ports.published.lock().await.keys().copied().collect()
    }

    pub(super) async fn open_link(self: &Arc<Self>, text: &str, peer: Peer<'_>) -> Result<()> {
        let link = Link::parse(text, &self.published().await)?;
        link.approve(&self.context, peer).await?;
        if let Some(port) = link.callback {
            let mut callback = self.ports.callback.lock().await;
            callback.shutdown().await;
            for listener in listen(port)? {
                let serving = timeout(Duration::from_mins(CALLBACK_MINUTES), forward(listener, port, Arc::clone(self)));
                callback.spawn(async { serving.await.unwrap_or(()) });
            }
        }
        link.open(&self.context)
    }
}
