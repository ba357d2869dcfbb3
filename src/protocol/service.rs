//! What the host and the first process of a side service tell each other, as two files.
//!
//! A service outlives an upgrade: add fields with defaults.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// In [`super::layout::SHARED`].
pub const TASK: &str = "task.json";
/// Where a service's mounts of the project wait until they are put in their places. Then it is covered.
pub const STAGE: &str = "/run/litterbox/project";
/// The project is there twice, so that each part of it can be had in either way.
pub const STAGED: [&str; 2] = ["read", "write"];
/// Writable: the files named below.
pub const REPORTS: &str = "/.litterbox-service";
pub const REPORT: &str = "report.json";
/// The older first.
pub const LOGS: [&str; 2] = ["log.1", "log"];
pub const MAX_LOG_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Task {
    /// Tells the reports of this start from older ones.
    pub run: String,
    /// A fingerprint of the settings that it was made from.
    pub settings: String,
    /// Fingerprints of the grants that its variables may rest on.
    pub grants: Vec<String>,
    pub name: String,
    /// The name of the box's abstract socket. A service's own is that, a slash and its name.
    pub meeting_point: String,
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// `USER[:GROUP]`
    pub user: String,
    pub directory: String,
    pub stop_signal: String,
    pub stop_time: Duration,
    pub restart: Restart,
    pub readiness: Readiness,
    /// Its data was copied while it ran. A database then listens before it has recovered.
    #[serde(default)]
    pub must_recover: bool,
    pub health: Option<Health>,
    /// It starts when these have come so far.
    pub needs: BTreeMap<String, Stage>,
    /// It stops after these.
    pub needed_by: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Restart {
    #[default]
    No,
    OnFailure,
    #[serde(alias = "unless-stopped")]
    Always,
}

/// What a service must have done before its health is checked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Readiness {
    #[default]
    AtOnce,
    /// It listens on a port, or has done nothing for so long.
    Listens {
        or_rests: Duration,
    },
    Ends,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    pub command: Vec<String>,
    pub interval: Duration,
    pub timeout: Duration,
    pub start_period: Duration,
    pub retries: u32,
}

/// How far a service has come. It sends each as one byte, to the services that wait for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    Waiting,
    /// Whether or not it is well.
    Started,
    Ready,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub run: String,
    pub phase: Phase,
    /// Since the container started.
    pub was_ready: bool,
    pub ports: BTreeSet<u16>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// For the services that it needs.
    #[default]
    Waiting,
    Starting,
    Ready,
    Unhealthy,
    Exited {
        status: u8,
    },
}
