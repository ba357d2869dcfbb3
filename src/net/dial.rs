//! Makes an allowed connection, directly or through the host's own proxy.
//!
//! Reads hostile input: DNS answers, which anyone who owns a name controls.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::future::select_ok;
use rustix::net::sockopt;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::{marked, proxy, resolver};
use crate::error::{Context as _, Error, ErrorKind, Result};
use crate::net::Host;
use crate::sync::lock;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Before the next address is tried as well, so that a dead IPv6 route costs little.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;
const ANSWER_LASTS: Duration = Duration::from_millis(250);
const MAX_ANSWERS: usize = 64;

/// Has the stream fail a minute after its other end has vanished. A program's own probes end at the gate.
pub fn keep_alive(stream: &TcpStream) -> io::Result<()> {
    sockopt::set_tcp_keepidle(stream, Duration::from_secs(30))?;
    sockopt::set_tcp_keepintvl(stream, Duration::from_secs(10))?;
    sockopt::set_tcp_keepcnt(stream, 3)?;
    Ok(sockopt::set_socket_keepalive(stream, true)?)
}

/// A program that makes many connections looks its host up once, and so does this.
async fn look_up(host: &Host, port: u16) -> io::Result<Vec<SocketAddr>> {
    type Answers = BTreeMap<(String, u16), (Instant, Vec<SocketAddr>)>;
    static RECENT: Mutex<Answers> = Mutex::new(BTreeMap::new());
    let destination = (host.to_string(), port);
    if let Some((_, addresses)) = lock(&RECENT).get(&destination).filter(|(when, _)| when.elapsed() < ANSWER_LASTS) {
        return Ok(addresses.clone());
    }
    let addresses: Vec<SocketAddr> = match marked::is_on() {
        true => marked::look_up(host, port).await?,
        false => lookup_host(destination.clone()).await?.collect(),
    };
    let mut recent = lock(&RECENT);
    recent.retain(|_, (when, _)| when.elapsed() < ANSWER_LASTS);
    if recent.len() < MAX_ANSWERS {
        recent.insert(destination, (Instant::now(), addresses.clone()));
    }
    Ok(addresses)
}

/// Resolves the name once, and connects only to an address that `allows` then accepts. `None` if there is none.
///
/// `allows` gets `None` for a name that only the proxy can resolve.
pub async fn connect(host: &Host, port: u16, allows: impl Fn(Option<IpAddr>) -> bool) -> Result<Option<TcpStream>> {
    let found = look_up(host, port).await;
    let may_reach = |to: &SocketAddr| allows(Some(to.ip()));
    let usable = found.iter().flatten().filter(|to| may_reach(to));
    let usable: Vec<SocketAddr> = usable.take(MAX_ADDRESSES).copied().collect();
    let proxy = proxy::for_destination(host, port);
    if usable.is_empty() && found.iter().flatten().any(|to| resolver::is_fake(to.ip())) {
        let cause =
            format!("the host's resolver gives {host} an address in {}, which is not the Internet", resolver::FAKE_IPS);
        return Err(Error::new(cause).kind(ErrorKind::Refused).hint(resolver::HOW_TO_USE_FAKE_IPS));
    }
    // A proxy resolves the name itself, so one bad address is too many.
    if found.as_ref().is_ok_and(|all| usable.is_empty() || (proxy.is_some() && !all.iter().all(may_reach))) {
        return Ok(None);
    }
    if let Some(error) = found.as_ref().err().filter(|_| proxy.is_some() && !allows(None)) {
        return Err(Error::new(format!("cannot look up {host}, so it may be a private address: {error}"))
            .kind(ErrorKind::Refused)
            .hint(format!("if only your proxy knows it, list {} under `network.allow`", host.with_port(port))));
    }
    let connecting = async {
        if let Some(proxy) = proxy {
            return proxy::tunnel(&proxy, host, port).await;
        }
        found?;
        let attempts = usable.into_iter().zip(0..).map(|(to, place)| {
            Box::pin(async move {
                if place > 0 {
                    sleep(HEAD_START * place).await;
                }
                marked::connect(to).await
            })
        });
        select_ok(attempts).await.map(|(stream, _)| stream)
    };
    let connected = timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|late| Err(late.into()));
    let connected = connected.and_then(|stream| keep_alive(&stream).map(|()| stream));
    let is_refused = connected.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Unsupported);
    let connected = connected.map(Some).context(format_args!("cannot connect to {}", host.with_port(port)));
    connected.map_err(|error| match is_refused {
        true => error
            .kind(ErrorKind::Refused)
            .hint(format!("the proxy must allow CONNECT to port {port}; many do only for HTTPS")),
        false => error,
    })
}
