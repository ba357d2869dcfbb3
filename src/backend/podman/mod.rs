//! The only code that talks to Podman.

pub mod box_files;
pub mod build;
pub mod container;
mod image;
pub mod options;
mod service;
pub mod uplink;

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bollard::errors::Error as ApiError;
use bollard::{ClientVersion, Docker};

use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::text;
use service::Service;

const OLDEST_PODMAN: (u32, u32) = (4, 3);
/// The newest that Podman 4.3 speaks.
const API: ClientVersion = ClientVersion { major_version: 1, minor_version: 41 };
/// As good as none: copying a large image on a slow disk can take hours.
const REQUEST_TIMEOUT_SECS: u64 = 7 * 24 * 3600;
/// A service that has answered this recently is still there.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

pub struct Engine {
    /// With the time at which it last answered.
    service: RefCell<(Service, Instant)>,
    /// Where the locks are.
    runtime: PathBuf,
    under_systemd: bool,
}

impl Engine {
    /// Uses the user's API service, or starts a private one. Either runs as the user, never as root.
    pub fn connect(paths: &Paths) -> Result<Self> {
        let service = RefCell::new((service::find_or_start(paths)?, Instant::now()));
        let under_systemd = paths.session().is_some_and(|dir| dir.join("systemd").is_dir());
        Ok(Self { service, runtime: paths.runtime.clone(), under_systemd })
    }

    /// The service can end between two calls, as while we are suspended. Then a private one takes over.
    fn socket(&self) -> Result<PathBuf> {
        let (service, answered) = &mut *self.service.borrow_mut();
        if answered.elapsed() > TRUSTED_FOR {
            if !service.answers() {
                *service = service::private(&self.runtime)?;
            }
            *answered = Instant::now();
        }
        Ok(service.socket.clone())
    }

    fn api(&self) -> Result<Docker> {
        Docker::connect_with_unix(&self.socket()?.to_string_lossy(), REQUEST_TIMEOUT_SECS, &API)
            .map_err(failure("cannot connect to Podman"))
    }

    /// Podman's major version. Fails unless it is rootless and new enough. Comes before each create.
    pub fn check(&self) -> Result<u32> {
        let version = self.version().ok_or_else(service::not_rootless)?;
        // Asking is slow. The user's socket may lead anywhere, but ours is served by our own unprivileged child.
        if !self.service.borrow().0.is_private {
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
    pub fn version(&self) -> Option<String> {
        self.service.borrow().0.podman_version.clone()
    }

    pub fn info(&self) -> Result<service::Info> {
        service::info(&self.socket()?)
    }
}

/// Podman's messages can quote a registry or an image.
fn failure(doing: impl std::fmt::Display) -> impl FnOnce(ApiError) -> Error {
    move |error| {
        let about = |cause: &str| Error::of_program(&doing, &text::line(cause.trim(), 2048));
        match error {
            ApiError::DockerResponseServerError { message, .. } | ApiError::DockerStreamError { error: message } => {
                about(&message)
            }
            ApiError::HyperLegacyError { .. } | ApiError::HyperResponseError { .. } | ApiError::IOError { .. } => {
                about("Podman's API service has ended").hint("run the command again")
            }
            other => about(&other.to_string()),
        }
    }
}

fn none_if_missing<T>(reply: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match reply {
        Err(ApiError::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}
