//! Secrets that never enter a box: it holds a placeholder, which the gate swaps on the way to one host.

mod graphql;
pub mod manage;
mod proxy;
mod push;
mod range;
pub mod record;
mod scrub;
mod swap;
mod value;
mod websocket;
pub mod write_rule;
mod writes;

use crate::error::Result;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::net::Host;
pub use proxy::{authority, forward, report};

/// What the gate keeps between connections.
#[derive(Default)]
pub struct Memory {
    outputs: value::Outputs,
    uploads: push::Uploads,
}

/// Where the gate must end TLS for this box.
pub fn hosts(paths: &Paths, name: &BoxName) -> Result<Vec<(Host, u16)>> {
    let secrets = record::load(paths, name)?.secrets;
    Ok(secrets.into_values().flat_map(|secret| secret.hosts).map(|to| (Host::Name(to.name), to.port)).collect())
}
