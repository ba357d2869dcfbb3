//! Connections that the host makes for a box.
//!
//! Reads hostile input: the host and port come from the box, and DNS answers from anyone.

pub mod address;

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::Context;
use crate::definition::Definition;
use crate::definition::network::Host;
use crate::error::{Context as _, Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ADDRESSES: usize = 8;

/// Resolves the name once, and connects only to an address that was checked.
pub async fn connect(context: &Context, host: &Host, port: u16) -> Result<TcpStream> {
    let rules = Definition::load(&context.paths, &context.name)?.network.allow;
    let is_listed = |host: &Host| rules.iter().any(|rule| rule.matches(host, port));
    let found = lookup_host((host.to_string(), port)).await.context(format_args!("cannot find {host}"))?;
    let may_reach = |to: &SocketAddr| {
        let ip = to.ip().to_canonical();
        is_listed(host) || is_listed(&Host::Address(ip)) || address::is_public(ip)
    };
    let mut outcome = Err(Error::new(format!("{host} is this machine or in a private network")).hint(format!(
        "to allow it, add \"{}\" to `network: allow:` with `litterbox edit {}`",
        host.with_port(port),
        context.name
    )));
    for to in found.filter(may_reach).take(MAX_ADDRESSES) {
        let connected = timeout(CONNECT_TIMEOUT, TcpStream::connect(to)).await.unwrap_or_else(|late| Err(late.into()));
        outcome = connected.context(format_args!("cannot connect to {}", host.with_port(port)));
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
