//! Makes an allowed connection, directly or through the host's own proxy.
//!
//! Reads hostile input: DNS answers, which anyone who owns a name controls.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64ct::{Base64, Encoding};
use futures_util::future::select_ok;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};
use url::Url;

use super::policy::Policy;
use super::report_refusal;
use crate::error::{Context as _, Error, Result};
use crate::gate::Context;
use crate::net::{Host, HostRule};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Before the next address is tried as well, so that a dead IPv6 route costs little.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;
const MAX_PROXY_REPLY_BYTES: usize = 16 << 10;

pub(super) async fn connect(context: &Context, host: &Host, port: u16) -> Result<TcpStream> {
    within(|| context.network.policy(), host, port).await?.ok_or_else(|| {
        let why = Error::new(format!("{host} is this machine, in a private network or denied"));
        report_refusal(context, host, port, why.hint(super::how_to_allow(context, host, port)))
    })
}

/// Resolves the name once, and connects only to an address that the policy then allows. `None` if there is none.
pub async fn within(policy: impl FnOnce() -> Arc<Policy>, host: &Host, port: u16) -> Result<Option<TcpStream>> {
    let found: io::Result<Vec<SocketAddr>> = lookup_host((host.to_string(), port)).await.map(Iterator::collect);
    let policy = policy();
    let may_reach = |to: &SocketAddr| policy.may_reach(host, to.ip(), port);
    let usable = found.iter().flatten().filter(|to| may_reach(to));
    let usable: Vec<SocketAddr> = usable.take(MAX_ADDRESSES).copied().collect();
    let proxy = upstream_proxy(host, port);
    // A proxy resolves the name itself, so one bad address is too many.
    if found.as_ref().is_ok_and(|all| usable.is_empty() || (proxy.is_some() && !all.iter().all(may_reach))) {
        return Ok(None);
    }
    if let Some(error) = found.as_ref().err().filter(|_| proxy.is_some() && !policy.vouches_for(host, port)) {
        return Err(Error::new(format!("cannot look up {host}, so it may be a private address: {error}"))
            .hint(format!("if only your proxy knows it, list {} under `network.allow`", host.with_port(port))));
    }
    let connecting = async {
        if let Some(proxy) = proxy {
            return tunnel(&proxy, host, port).await;
        }
        found?;
        let attempts = usable.into_iter().zip(0..).map(|(to, place)| {
            Box::pin(async move {
                if place > 0 {
                    sleep(HEAD_START * place).await;
                }
                TcpStream::connect(to).await
            })
        });
        select_ok(attempts).await.map(|(stream, _)| stream)
    };
    let connected = timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|late| Err(late.into()));
    let is_refused = connected.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Unsupported);
    let connected = connected.map(Some).context(format_args!("cannot connect to {}", host.with_port(port)));
    connected.map_err(|error| match is_refused {
        true => error.hint(format!("the proxy must allow CONNECT to port {port}; many do only for HTTPS")),
        false => error,
    })
}

pub fn is_by_proxy(host: &Host, port: u16) -> bool {
    upstream_proxy(host, port).is_some()
}

fn variable(name: &str) -> Option<String> {
    [name.to_owned(), name.to_uppercase()]
        .iter()
        .filter_map(|name| std::env::var(name).ok())
        .find(|value| !value.is_empty())
}

fn parse_proxy(proxy: &str) -> Option<Url> {
    Url::parse(&if proxy.contains("://") { proxy.to_owned() } else { format!("http://{proxy}") }).ok()
}

/// Where the host's own proxies listen.
pub fn proxies() -> impl Iterator<Item = (Host, u16)> {
    let urls = ["http_proxy", "https_proxy"].into_iter().filter_map(|name| parse_proxy(&variable(name)?));
    urls.filter_map(|url| Some((Host::parse(url.host_str()?)?, url.port_or_known_default()?)))
}

/// ssh never follows these variables, so port 22 does not either.
fn upstream_proxy(host: &Host, port: u16) -> Option<String> {
    let proxy = match port {
        22 => None,
        _ if proxies().any(|proxy| (&proxy.0, proxy.1) == (host, port)) => None,
        80 => variable("http_proxy").or_else(|| variable("https_proxy")),
        _ => variable("https_proxy"),
    };
    let is_exempt = |entry: &str| {
        let entry = entry.trim().trim_start_matches("*.").trim_start_matches('.');
        [entry.to_owned(), format!("*.{entry}")]
            .iter()
            .flat_map(|rule| rule.parse::<HostRule>())
            .any(|rule| rule.matches(host, port))
    };
    proxy.filter(|_| !variable("no_proxy").unwrap_or_default().split(',').any(is_exempt))
}

async fn tunnel(proxy: &str, host: &Host, port: u16) -> io::Result<TcpStream> {
    let url = parse_proxy(proxy)
        .filter(|url| url.scheme() == "http")
        .ok_or_else(|| io::Error::other("the host's proxy is not an http:// one"))?;
    let mut stream =
        TcpStream::connect(format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80))).await?;
    let login: Vec<u8> =
        percent_decode_str(&format!("{}:{}", url.username(), url.password().unwrap_or_default())).collect();
    let login = if url.username().is_empty() {
        String::new()
    } else {
        format!("Proxy-Authorization: Basic {}\r\n", Base64::encode_string(&login))
    };
    stream
        .write_all(format!("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n{login}\r\n", host.with_port(port)).as_bytes())
        .await?;
    let mut reply = Vec::new();
    // Byte by byte, since the server's own first bytes may follow at once.
    while !reply.ends_with(b"\r\n\r\n") && reply.len() < MAX_PROXY_REPLY_BYTES {
        reply.push(stream.read_u8().await?);
    }
    match String::from_utf8_lossy(&reply).split(' ').nth(1).and_then(|status| status.parse::<u16>().ok()) {
        Some(200) => Ok(stream),
        Some(403) => Err(io::Error::new(io::ErrorKind::Unsupported, "the host's proxy answered 403")),
        status => Err(io::Error::other(format!("the host's proxy answered {}", status.unwrap_or_default()))),
    }
}
