//! A box's side services and its engine: their containers, their start and stop, and what they report.
//!
//! Their containers are made while the box is stopped. They start with the first command that needs them.

pub(super) mod make;
pub mod reports;
pub mod start;
mod task;
mod troubles;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Sandbox;
use super::mount_source::{Fixed, MountSource};
use super::record::Container;
use super::state;
use crate::backend::sidecars::{MAX_STOP_TIME, Program};
use crate::backend::spec::Placement;
use crate::backend::{Engine, State};
use crate::error::Result;
use crate::name::ServiceName;
use crate::protocol::layout;

const PAUSE: Duration = Duration::from_millis(5);

/// Nobody installs packages in a service, so all else that it has written is data. The last ones are our own doing.
const NOT_DATA: &str = "/dev /proc /run /sys /tmp /root/.cache /var/cache /var/lock /var/log /var/run /var/tmp /etc/group \
    /etc/hostname /etc/mtab /etc/passwd /.litterbox-mounts /etc/ca-certificates /etc/litterbox-authority.pem /etc/pki \
    /etc/ssl/certs /usr/local/share/ca-certificates";

pub type Sidecars = BTreeMap<ServiceName, Sidecar>;

/// A service's container, as the box's record has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sidecar {
    #[serde(flatten)]
    pub container: Container,
    /// The id of the image that its source gave, and what that runs.
    image: String,
    program: Program,
    placements: Vec<Placement>,
    /// Otherwise it has left the definition, and is kept with its files until the next build.
    pub is_used: bool,
    /// It is a fork's, and has not been started yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    must_recover: bool,
}

impl Sidecar {
    /// The next start replaces it, after a snapshot, since it may have data anywhere.
    pub(super) fn of_unknown_settings(name: String) -> Self {
        let (image, program, placements) = Default::default();
        Self {
            container: Container { name, data: BTreeSet::from(["/".into()]), ..Container::default() },
            image,
            program,
            placements,
            is_used: true,
            must_recover: false,
        }
    }

    /// The one directory of ours that every service can read.
    pub(super) fn task_directory(&self) -> &Path {
        let mount = self.container.spec.mounts.iter().find(|mount| mount.target == Path::new(layout::SHARED));
        mount.map_or(Path::new(""), |mount| &mount.source)
    }

    /// Where it has data among its own files. `None` if the backend has lost it.
    pub(super) async fn data(&self, engine: &dyn Engine) -> Result<Option<BTreeSet<PathBuf>>> {
        if engine.state(&self.container.name).await? == State::Missing {
            return Ok(None);
        }
        // The engine keeps all in its mounts.
        if self.container.spec.options.nesting {
            return Ok(Some(BTreeSet::new()));
        }
        let mounts =
            self.container.spec.mounts.iter().map(|it| &*it.target).chain(self.placements.iter().map(|it| &*it.target));
        let others: Vec<&Path> = NOT_DATA.split_whitespace().map(Path::new).chain(mounts).collect();
        let is_data = |path: &Path| !path.iter().any(|name| name == "__pycache__") && !state::overlaps(path, &others);
        state::places_written(engine, &self.container, is_data).await.map(Some)
    }
}

fn directory(sandbox: &Sandbox, which: Fixed, name: &ServiceName) -> PathBuf {
    MountSource::fixed(&sandbox.paths, &sandbox.name, which).path().join(name.as_str())
}

/// For a box that has ended. Its services notice that, and stop in their order.
pub async fn stop(sandbox: &Sandbox, engine: &dyn Engine) -> Result<()> {
    let all = sandbox.record()?.services;
    let used: Vec<&str> = all.values().filter(|it| it.is_used).map(|it| &*it.container.name).collect();
    let start = Instant::now();
    while used.iter().any(|it| engine.is_up(it)) && start.elapsed() < MAX_STOP_TIME {
        tokio::time::sleep(PAUSE).await;
    }
    futures_util::future::join_all(used.iter().map(|it| engine.stop(it))).await.into_iter().collect()
}

/// The directories that hold the services' logs and the engine's files. They go with the box.
pub(super) fn own_directories(Sandbox { paths, name }: &Sandbox) -> [PathBuf; 2] {
    [Fixed::ServiceReports, Fixed::Engine].map(|which| MountSource::fixed(paths, name, which).path().to_owned())
}
