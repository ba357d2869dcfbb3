//! Ports on the box's loopback that lead to the same port on the host's.
//!
//! Reads hostile input: bytes that are passed on as they are.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::Supervisor;
use super::ports::{MAX_CONNECTIONS_PER_LISTENER, join};
use crate::definition::Definition;
use crate::definition::port::HostPort;
use crate::error::Error;
use crate::protocol::accept;
use crate::protocol::rate::Rate;

const BURST: u32 = 5000;
const TIME_PER_CONNECTION: Duration = Duration::from_micros(200);

/// Dropping an entry closes its port and its connections.
#[derive(Default)]
pub struct HostPorts(Mutex<HashMap<HostPort, JoinSet<()>>>);

async fn forward(listener: TcpListener, HostPort(port): HostPort) {
    let (rate, attend) = (Rate::new(BURST, TIME_PER_CONNECTION), |(client, _)| relay(client, port));
    accept::serve(MAX_CONNECTIONS_PER_LISTENER, &rate, || listener.accept(), attend).await;
}

async fn relay(mut client: TcpStream, port: u16) -> io::Result<()> {
    let addresses = [SocketAddr::from((Ipv4Addr::LOCALHOST, port)), (Ipv6Addr::LOCALHOST, port).into()];
    let relayed = async {
        let mut server = TcpStream::connect(&addresses[..]).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        join(client.split(), server.split()).await
    };
    // A failure must not look like a server that has said all that it had to say.
    relayed.await.or_else(|_| Ok(rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO))?))
}

impl Supervisor {
    /// Puts `network.host_ports` into force. Returns why some ports could not be.
    pub(super) async fn lead_to_host(self: &Arc<Self>, definition: &Definition) -> Vec<Error> {
        let (mut open, mut failures) = (self.host_ports.0.lock().await, Vec::new());
        let (looping, wanted): (Vec<HostPort>, Vec<HostPort>) = (definition.network.host_ports.iter())
            .partition(|port| definition.ports.iter().any(|published| published.on_host == port.0));
        for HostPort(port) in looping {
            let error = Error::new(format!("the host's port {port} leads into the box, so `host_ports` leaves it out"));
            failures.push(error.hint("take it out of `ports` or of `host_ports`"));
        }
        for (_, mut forward) in Vec::from_iter(open.extract_if(|port, _| !wanted.contains(port))) {
            forward.shutdown().await;
        }
        for port in wanted {
            if open.contains_key(&port) {
                continue;
            }
            match self.running.listen(port.0).await {
                Ok((listeners, mut tasks)) => {
                    listeners.into_iter().for_each(|it| _ = tasks.spawn(forward(it, port)));
                    open.insert(port, tasks);
                }
                Err(error) => {
                    failures.push(error.hint("end the program in the box that has it, or correct `host_ports`"))
                }
            }
        }
        failures
    }

    pub(super) async fn leads_to_host(&self, port: u16) -> bool {
        self.host_ports.0.lock().await.contains_key(&HostPort(port))
    }
}
