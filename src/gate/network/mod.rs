//! The network gate: takes the TCP connections that the firewall turns to the host, and makes the allowed ones anew.
//!
//! Reads hostile input: the destination, and through [`inspect`] the first bytes.

#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod inspect;
pub mod names;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddrV4;
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use rustix::net::{RecvFlags, Shutdown};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::timeout;

use self::names::{NAME_SERVER, STAND_INS};
use super::outbound::{self, report_refusal, tell_once, withdrawn};
use super::policy::{Decision, WEB_PORTS};
use crate::definition::network::Mode;
use crate::error::Error;
use crate::gate::Context;
use crate::net::{Host, dial, proxy, resolver};
use crate::protocol::accept;
use crate::protocol::rate::Rate;
use crate::sync::lock;

const MAX_CONNECTIONS: usize = 4096;
const MAX_HALF_CLOSED: usize = 2048;
const BURST: u32 = 5000;
const TIME_PER_CONNECTION: Duration = Duration::from_micros(100);
const INSPECTION_BUFFER_BYTES: usize = 16 << 10;
const RELAY_BUFFER_BYTES: usize = 256 << 10;
/// How long a refused client gets to show that it speaks HTTP, and so can read the reason.
const FAREWELL_TIME: Duration = Duration::from_millis(200);

/// Takes over a connection whose requests a gate must read.
pub type ReadRequests = fn(Arc<Context>, TcpStream, Host, u16) -> BoxFuture<'static, ()>;

pub async fn serve(listener: TcpListener, context: Arc<Context>, read_requests: ReadRequests) {
    let attend = |(client, _)| attend(client, Arc::clone(&context), read_requests);
    accept::serve(MAX_CONNECTIONS, &Rate::new(BURST, TIME_PER_CONNECTION), || listener.accept(), attend).await;
}

fn destination(context: &Context, to: SocketAddrV4) -> Option<Host> {
    match *to.ip() {
        address if STAND_INS.contains(&address) => lock(&context.stand_ins).name_of(address),
        // Someone in the box has found the proxy's own port.
        address if address.is_loopback() => None,
        address => Some(Host::Address(address.into())),
    }
}

async fn attend(client: TcpStream, context: Arc<Context>, read_requests: ReadRequests) -> io::Result<()> {
    let to = rustix::net::sockopt::ip_original_dst(&client)?;
    client.set_nodelay(true)?;
    dial::keep_alive(&client)?;
    let mut changes = context.network.policy.subscribe();
    let at_start = context.network.policy();
    if to == SocketAddrV4::new(NAME_SERVER, 53) && at_start.mode == Mode::Open {
        let resolver = resolver::connect().await?;
        return tokio::select! {
            relayed = async { tokio::try_join!(pump(&client, &resolver), pump(&resolver, &client)) } => relayed.map(drop),
            _ = changes.wait_for(|policy| policy.mode != Mode::Open) => Ok(()),
        };
    }
    let (host, port) = (destination(&context, to).ok_or(ErrorKind::NotFound)?, to.port());
    let authorize = async {
        match &context.desk {
            Some(_) if at_start.decide(&host, port) == Decision::Allow => Ok(()),
            Some(desk) => desk.authorize(&host, port).await,
            None => super::authorize(&context, &host, port).await,
        }
    };
    let authorized = tokio::select! {
        biased;
        authorized = authorize => authorized,
        // A client that has gone withdraws its prompt.
        () = closed(&client) => return Ok(()),
    };
    if let Err(why) = authorized {
        return refuse(client, &why).await;
    }
    let (policy, _counted) = (context.network.policy(), context.network.count(&host, port));
    let dialled = OnceLock::new();
    let carry = async {
        if policy.has_secret(&host, port) || policy.has_packages(&host, port) {
            read_requests(Arc::clone(&context), client, host.clone(), port).await;
            return Ok(());
        }
        let server = match outbound::dial_or_refuse(&context, &host, port).await {
            Ok(server) => server,
            Err(why) if why.kind == crate::error::ErrorKind::Refused => {
                tell_once(&context, &host, port, &why);
                return refuse(client, &why).await;
            }
            Err(_) => return reset(&client),
        };
        // The address of the host's own proxy is no destination.
        if proxy::for_destination(&host, port).is_none() {
            let _ = dialled.set(server.peer_addr()?.ip());
        }
        let accepts = |claimed: Option<&Host>| policy.accepts_site(&host, port, claimed);
        let relayed = relay(&context, client, server, WEB_PORTS.contains(&port) && !accepts(None), accepts).await;
        if let Some(why) = relayed.as_ref().err().filter(|error| error.kind() == ErrorKind::PermissionDenied) {
            tell_once(&context, &host, port, &report_refusal(&context, &host, port, Error::new(why)));
        }
        relayed
    };
    tokio::select! {
        carried = carry => carried,
        () = withdrawn(&context, &host, port, &dialled) => Ok(()),
    }
}

/// Ends when the client has closed. Unread bytes keep a socket readable, so this has to look now and then.
async fn closed(client: &TcpStream) {
    while client.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
        tokio::time::sleep(FAREWELL_TIME).await;
    }
}

/// Makes the close look like the failure that it is.
fn reset(client: &TcpStream) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_socket_linger(client, Some(Duration::ZERO))?)
}

async fn refuse(mut client: TcpStream, why: &Error) -> io::Result<()> {
    let mut start = vec![0; INSPECTION_BUFFER_BYTES];
    let length = timeout(FAREWELL_TIME, client.read(&mut start)).await.unwrap_or(Ok(0))?;
    if !start[..length].windows(8).any(|bytes| bytes == b" HTTP/1.") {
        return reset(&client);
    }
    let body = format!("litterbox: {why}\n");
    let fields = format!("Content-Type: text/plain\r\nContent-Length: {}\r\nConnection: close", body.len());
    client.write_all(format!("HTTP/1.1 403 Refused by Litterbox\r\n{fields}\r\n\r\n{body}").as_bytes()).await
}

async fn relay(
    context: &Context,
    mut client: TcpStream,
    mut server: TcpStream,
    only_web: bool,
    accepts: impl Fn(Option<&Host>) -> bool,
) -> io::Result<()> {
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, mut to_server)) = (client.split(), server.split());
    let upload = async {
        let mut buffered = BufReader::with_capacity(INSPECTION_BUFFER_BYTES, from_client);
        inspect::pass_checked(&mut buffered, &mut to_server, only_web, accepts).await?;
        to_server.write_all(buffered.buffer()).await?;
        pump(buffered.into_inner().as_ref(), to_server.as_ref()).await
    };
    let both = async {
        let (mut upload, mut download) = (pin!(upload), pin!(pump(from_server.as_ref(), to_client.as_ref())));
        tokio::select! {
            done = &mut download => match done {
                Err(error) => Err(error),
                Ok(()) => upload.await,
            },
            done = &mut upload => match done {
                Err(error) => Err(error),
                Ok(()) => tokio::select! {
                    done = download => done,
                    _ = context.half_closed.until_crowded_out() => Err(ErrorKind::TimedOut.into()),
                },
            },
        }
    };
    let relayed = tokio::select! {
        biased;
        relayed = both => relayed,
        // As when our probes find that the box has closed a connection on which the server is silent.
        _ = to_client.as_ref().ready(Interest::ERROR) => Err(ErrorKind::ConnectionReset.into()),
    };
    // A cut download must not look like a whole one.
    relayed.or_else(|error| reset(to_client.as_ref()).and(reset(from_server.as_ref())).and(Err(error)))
}

/// The connections on which the box has sent all that it will, oldest first. Nothing tells whether it still listens.
#[derive(Default)]
pub struct HalfClosed(Mutex<VecDeque<oneshot::Sender<()>>>);

impl HalfClosed {
    fn until_crowded_out(&self) -> oneshot::Receiver<()> {
        let ((place, lost), mut all) = (oneshot::channel(), lock(&self.0));
        if all.len() == MAX_HALF_CLOSED {
            all.retain(|place| !place.is_closed());
            let excess = all.len().saturating_sub(MAX_HALF_CLOSED / 2);
            all.drain(..excess);
        }
        all.push_back(place);
        lost
    }
}

/// Takes from `from` only what `to` has accepted, so a connection that stalls holds no memory of ours.
async fn pump(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; RELAY_BUFFER_BYTES]));
    loop {
        from.readable().await?;
        to.writable().await?;
        let moved = BUFFER.with_borrow_mut(|buffer| {
            let (length, _) =
                from.try_io(Interest::READABLE, || Ok(rustix::net::recv(from, &mut buffer[..], RecvFlags::PEEK)?))?;
            if length == 0 {
                return Ok(0);
            }
            let sent = to.try_write(&buffer[..length])?;
            rustix::net::recv(from, &mut buffer[..sent], RecvFlags::TRUNC)?;
            io::Result::Ok(sent)
        });
        match moved {
            Ok(0) => return rustix::net::shutdown(to, Shutdown::Write).or(Ok(())),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => tokio::task::coop::consume_budget().await,
        }
    }
}
