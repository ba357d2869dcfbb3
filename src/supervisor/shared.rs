//! The files that the host writes for a box to read.

use std::path::Path;

use crate::definition::Definition;
use crate::error::{Context, Result};
use crate::host::paths::Paths;
use crate::host::{file, time_zone};
use crate::name::BoxName;
use crate::protocol::{Settings, User, layout};

const READABLE: u32 = 0o644;

/// Gives the content of git's ignore or attributes file, if a box may have it.
pub type ReadRules<'a> = &'a dyn Fn(&Path) -> Option<Vec<u8>>;

pub fn publish(paths: &Paths, name: &BoxName, definition: &Definition, user: &User, read: ReadRules) -> Result<()> {
    let directory = paths.shared(name);
    super::git_settings::publish(paths, name, definition, read)?;
    let (time_zone, rules) = time_zone::current().unzip();
    match rules.flatten() {
        Some(rules) => write_if_changed(&directory.join(layout::TIME_ZONE), &rules)?,
        None => file::remove_if_present(&directory.join(layout::TIME_ZONE))?,
    }
    let host_network = definition.network.mode == crate::definition::network::Mode::Host;
    let settings = Settings {
        sudo: definition.sudo,
        stop_after: definition.stop_after(),
        host_network,
        user: user.clone(),
        time_zone,
        meeting_point: definition.has_sidecars().then(|| meeting_point(paths, name)),
        has_engine: definition.docker,
    };
    let settings = serde_json::to_vec(&settings).context("cannot write the box's settings")?;
    write_if_changed(&directory.join(layout::SETTINGS), &settings)
}

/// Reading is much quicker than a write that reaches the disk.
pub(super) fn write_if_changed(path: &Path, bytes: &[u8]) -> Result<()> {
    let is_same = file::read(path, bytes.len()).is_ok_and(|old| old.as_deref() == Some(bytes));
    if is_same { Ok(()) } else { file::write_atomic(path, bytes, READABLE) }
}

/// Unique, since boxes on the host's network share its abstract sockets.
pub fn meeting_point(paths: &Paths, name: &BoxName) -> String {
    format!("litterbox-{:.16}", crate::text::digest(paths.shared(name).as_os_str().as_encoded_bytes()))
}

pub fn hosts(name: &str, definition: &Definition) -> String {
    let services: String = definition.service_names().map(|service| format!("127.0.0.1 {service}\n")).collect();
    format!("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n{services}127.0.1.1 {name}\n")
}
