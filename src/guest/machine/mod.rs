//! The two first processes of a box with a kernel of its own: that of QEMU's container, and that of the VM.

pub mod init;
pub mod launcher;
mod memory;
mod root;

use std::io;
use std::path::Path;

use crate::protocol::machine::{self, Machine, SHARE};

fn order() -> io::Result<Machine> {
    Ok(serde_json::from_slice(&std::fs::read(Path::new(SHARE).join(machine::SHARED).join(machine::ORDER))?)?)
}
