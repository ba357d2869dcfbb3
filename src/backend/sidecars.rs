//! Containers that run beside a box, in its network: its services and its engine.
//!
//! Each has users and processes of its own, so that its root has no power over the box or over that network.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::Handle;
use super::spec::{ContainerSpec, Layout};
use crate::error::Result;

/// After that, one that still runs is ended by force.
pub const MAX_STOP_TIME: Duration = Duration::from_secs(30);

/// `id` names a container that [`super::Backend::create`] has made from a spec with `is_sidecar`.
#[async_trait(?Send)]
pub trait Sidecars {
    /// What an image runs. Whoever made the image wrote it.
    async fn program_of(&self, image: &str) -> Result<Program>;
    /// Stops it at once if it runs, whatever depends on it.
    async fn end_sidecar(&self, id: &str);
    async fn start_sidecar(&self, id: &str, spec: &ContainerSpec, beside: &Handle, layout: Layout<'_>) -> Result<()>;
    /// Quick, and asks no engine.
    fn is_up(&self, id: &str) -> bool;
    /// Runs a command there as root. Returns what it prints, of which it takes no more than `limit`.
    async fn run_in(&self, id: &str, command: &[String], input: &[u8], limit: (u64, Duration)) -> Result<Vec<u8>>;
}

/// In the words of an image's configuration.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Program {
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub env: Option<Vec<String>>,
    pub user: String,
    pub working_dir: String,
    pub stop_signal: String,
    pub volumes: Option<serde_json::Map<String, serde_json::Value>>,
    pub exposed_ports: Option<serde_json::Map<String, serde_json::Value>>,
    pub healthcheck: Option<ProgramHealth>,
}

/// Times are in nanoseconds, and 0 stands for the usual.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ProgramHealth {
    pub test: Option<Vec<String>>,
    pub interval: u64,
    pub timeout: u64,
    pub start_period: u64,
    pub retries: u32,
}
