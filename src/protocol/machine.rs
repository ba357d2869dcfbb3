//! What the host tells the container of a VM, and what that tells the VM's first process.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// In [`super::layout::SHARED`]: the [`Machine`], and the socket that hears how its boot went.
pub const ORDER: &str = "machine.json";
pub const BOOT_SOCKET: &str = "boot.sock";
/// All that the VM sees of its container. It has that at the same path.
pub const SHARE: &str = "/share";
/// [`SHARE`] again, in the VM, whose kernel keeps what it has read there. Only for what the host does not change:
/// otherwise each start of a program reads all its libraries anew.
pub const CACHED: &str = "/cached";
/// In both.
pub const ROOT: &str = "root";
pub const BUILDS: &str = "builds";
pub const SHARED: &str = "shared";
/// Where the VM finds its container's loopback.
pub const CONTAINER_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 9, 2);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Machine {
    pub uses_kvm: bool,
    pub memory_bytes: u64,
    pub processors: u64,
    /// The user and the group that stand for the host's.
    pub owner: (u32, u32),
    pub hostname: String,
    pub entrypoint: Vec<String>,
    /// The image's.
    pub env: Vec<String>,
    /// Each place in [`SHARE`] or [`CACHED`] with its place in the box, in the order of mounting.
    pub mounts: Vec<(PathBuf, PathBuf)>,
    pub no_new_privileges: bool,
    pub shm_bytes: i64,
    pub processes: Option<i64>,
}

/// How each stream on the VM's serial port begins.
#[derive(Serialize, Deserialize)]
pub enum Opening {
    /// To be joined to the guest.
    Guest,
    Stop,
}
