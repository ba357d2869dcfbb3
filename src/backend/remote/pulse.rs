//! The last word of a box's other machine on what the box takes and reaches, for `top`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::link::Pulse;
use crate::backend::Usage;
use crate::host::file;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::protocol::MAX_FROM_BOX_BYTES;
use crate::text;

/// Far more than any box has, and small enough to compute with.
const MAX_FIGURE: u64 = 1 << 48;

/// Where `top` does not watch, since it changes all the time.
fn path(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.box_runtime(name).join("pulse/last.json")
}

pub(super) fn publish(paths: &Paths, name: &BoxName, pulse: Pulse) {
    let _ = file::write_unsynced(&path(paths, name), &serde_json::to_vec(&pulse).unwrap_or_default(), file::PRIVATE);
}

/// With the number of open connections to each destination.
pub fn last(paths: &Paths, name: &BoxName) -> Option<(Usage, BTreeMap<String, usize>)> {
    let bytes = file::read(&path(paths, name), MAX_FROM_BOX_BYTES).ok()??;
    let Pulse { usage, connections, .. } = serde_json::from_slice(&bytes).ok()?;
    let connections = connections.into_iter().map(|(to, count)| (text::line(&to, 300), count.min(u16::MAX.into())));
    Some((Usage { ticks: usage.ticks.min(MAX_FIGURE), ..usage }, connections.collect()))
}
