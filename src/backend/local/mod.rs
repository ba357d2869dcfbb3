//! What the backends on this machine share: a box's processes, namespaces, uplink and sockets.

pub mod box_files;
pub mod connections;
pub mod enforcement;
pub mod firewall;
pub mod first_process;
pub mod guarding;
pub mod namespace;
pub mod network;
pub mod placing;
pub mod programs;
pub mod uplink;

use super::Handle;
use crate::error::{Context, Result};

/// A [`Handle`] of these backends is the pid of the box's first process.
pub fn pid_of(handle: &Handle) -> Result<i32> {
    handle.0.parse().context("the box has no process")
}
