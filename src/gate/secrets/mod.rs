//! Secrets that never enter a box: it holds a placeholder, which the gate swaps on the way to one host.

pub mod record;

use crate::definition::network::Host;
use crate::error::Result;
use crate::host::paths::Paths;
use crate::name::BoxName;

/// Where the gate must end TLS for this box.
pub fn hosts(paths: &Paths, name: &BoxName) -> Result<Vec<(Host, u16)>> {
    let secrets = record::load(paths, name)?.secrets;
    Ok(secrets.into_values().flat_map(|secret| secret.hosts).map(|to| (Host::Name(to.name), to.port)).collect())
}
