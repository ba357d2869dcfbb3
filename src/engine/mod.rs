//! The only code that talks to Podman.

pub mod build;
pub mod container;
mod image;
pub mod options;
mod service;
mod triggers;
pub mod uplink;

use bollard::errors::Error as ApiError;
use bollard::{ClientVersion, Docker};

use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::text;

const OLDEST_PODMAN: (u32, u32) = (4, 3);
/// The newest that Podman 4.3 speaks.
const API: ClientVersion = ClientVersion { major_version: 1, minor_version: 41 };
/// The first container of a large image takes minutes.
const REQUEST_TIMEOUT_SECS: u64 = 3600;

pub struct Engine {
    api: Docker,
    service: service::Service,
    /// Where the locks are.
    runtime: std::path::PathBuf,
    under_systemd: bool,
}

impl Engine {
    /// Uses the user's API service, or starts a private one. Either runs as the user, never as root.
    pub fn connect(paths: &Paths) -> Result<Self> {
        let service = service::find_or_start(paths)?;
        let api = Docker::connect_with_unix(&service.socket.to_string_lossy(), REQUEST_TIMEOUT_SECS, &API)
            .map_err(failure("cannot connect to Podman"))?;
        let under_systemd = paths.session().is_some_and(|dir| dir.join("systemd").is_dir());
        Ok(Self { api, service, runtime: paths.runtime.clone(), under_systemd })
    }

    /// Podman's major version. Fails unless it is rootless and new enough. Comes before each create.
    pub fn check(&self) -> Result<u32> {
        let version = self.version().ok_or_else(service::not_rootless)?;
        // Asking is slow. The user's socket may lead anywhere, but ours is served by our own unprivileged child.
        if !self.service.is_private {
            self.info()?.ensure_rootless()?;
        }
        let mut numbers = version.split(['.', '-']).map(|number| number.parse::<u32>().unwrap_or(0));
        let (major, minor) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        if (major, minor) < OLDEST_PODMAN {
            return Err(Error::new(format!("Podman {version} is too old"))
                .hint(format!("install Podman {}.{} or later", OLDEST_PODMAN.0, OLDEST_PODMAN.1)));
        }
        Ok(major)
    }

    /// `None` if the engine is not Podman.
    pub fn version(&self) -> Option<&str> {
        self.service.podman_version.as_deref()
    }

    pub fn info(&self) -> Result<service::Info> {
        service::info(&self.service.socket)
    }
}

/// Podman's messages can quote a registry or an image.
fn failure(doing: impl std::fmt::Display) -> impl FnOnce(ApiError) -> Error {
    move |error| {
        let cause = match error {
            ApiError::DockerResponseServerError { message, .. } | ApiError::DockerStreamError { error: message } => {
                message
            }
            other => other.to_string(),
        };
        Error::new(format!("{doing}: {}", text::line(cause.trim(), 2048)))
    }
}

fn none_if_missing<T>(reply: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match reply {
        Err(ApiError::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}
