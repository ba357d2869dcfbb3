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
    socket: std::path::PathBuf,
}

#[derive(Debug, Clone)]
pub struct EngineFacts {
    pub version: String,
    pub major: u32,
    pub storage_driver: String,
}

impl Engine {
    /// Uses the user's API service, or starts a private one. Either runs as the user, never as root.
    pub fn connect(paths: &Paths) -> Result<Self> {
        let socket = service::find_or_start(paths)?;
        let api = Docker::connect_with_unix(&socket.to_string_lossy(), REQUEST_TIMEOUT_SECS, &API)
            .map_err(failure("cannot connect to Podman"))?;
        Ok(Self { api, socket })
    }

    /// Fails unless this is a rootless Podman that is new enough. Slow, so only done before a create.
    pub async fn check(&self) -> Result<EngineFacts> {
        let version = self.api.version().await.map_err(failure("Podman does not answer"))?;
        let info = service::info(&self.socket)?;
        let is_podman = version.components.iter().flatten().any(|component| component.name.contains("Podman"));
        if !is_podman || !info.rootless {
            return Err(service::not_rootless());
        }
        let version = version.version.unwrap_or_default();
        let mut numbers = version.split(['.', '-']).map(|number| number.parse::<u32>().unwrap_or(0));
        let (major, minor) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        if (major, minor) < OLDEST_PODMAN {
            return Err(Error::new(format!("Podman {version} is too old"))
                .hint(format!("install Podman {}.{} or later", OLDEST_PODMAN.0, OLDEST_PODMAN.1)));
        }
        Ok(EngineFacts { version, major, storage_driver: info.driver })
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
