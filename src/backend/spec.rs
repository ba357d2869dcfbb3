//! What a backend is asked to make. It is stored with each box.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::definition::place::{Accelerator, Place};
use crate::protocol::User;

/// Only what is used takes memory; Electron wants far more than the usual 64 MB.
pub const SHM_BYTES: i64 = 2 << 30;
use crate::protocol::layout::USER_ID;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
}

/// All that is fixed when a container is created.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerSpec {
    pub hostname: String,
    pub entrypoint: Vec<String>,
    pub mounts: Vec<Mount>,
    pub no_new_privileges: bool,
    pub shm_bytes: i64,
    /// Otherwise it has none, until the supervisor gives it one.
    #[serde(default)]
    pub host_network: bool,
    #[serde(default)]
    pub options: Options,
    /// The user and the group in the box that stand for the host's.
    #[serde(default = "usual_owner")]
    pub owner: (u32, u32),
    /// It runs beside a box, in that box's network.
    #[serde(default)]
    pub is_sidecar: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_system: Option<HostSystem>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<Accelerator>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
}

/// What a box needs besides its mounts, if it has the host's programs in place of an image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostSystem {
    pub user: User,
    /// Whether the user's real home lies beneath the mount of the box's own.
    pub overlay: bool,
    /// Besides those that no box sees.
    pub hidden: Vec<PathBuf>,
    /// By a mount's target, the directory of the host's that the box reads beneath it.
    pub beneath: BTreeMap<PathBuf, PathBuf>,
}

impl ContainerSpec {
    pub fn mounts_beneath(&self, place: &Path) -> Vec<Mount> {
        self.mounts.iter().filter(|mount| mount.target.starts_with(place)).cloned().collect()
    }
}

fn usual_owner() -> (u32, u32) {
    (USER_ID, USER_ID)
}

/// What is seen to at each start, before anything runs in the container.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    /// The mounts of a live project. The start fails unless each is in its place.
    pub guarded: &'a [Mount],
    /// In the order in which they are mounted.
    pub placements: &'a [Placement],
    /// From one of its own, the container could rename a guarded file.
    pub forbids_mount_namespaces: bool,
}

/// A mount that is made inside the container before anything runs there. A link on its way can then lead nowhere else.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// One of the container's mounts.
    pub tree: PathBuf,
    /// The part of it that is wanted. If it is missing, it is made as a directory.
    pub part: PathBuf,
    pub target: PathBuf,
}

/// What a box gets only if its definition opts in. None of it adds a capability.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// The host's node for each path in the box.
    pub devices: BTreeMap<PathBuf, PathBuf>,
    pub nvidia: bool,
    pub sysctls: BTreeMap<String, String>,
    pub keep_groups: bool,
    pub unconfined_seccomp: bool,
    /// It can start containers of its own.
    pub nesting: bool,
    pub memory_bytes: Option<i64>,
    pub millicpus: Option<i64>,
    pub processes: Option<i64>,
}

impl Options {
    pub fn limits(&self) -> Self {
        let Self { memory_bytes, millicpus, processes, .. } = *self;
        Self { memory_bytes, millicpus, processes, ..Self::default() }
    }
}
