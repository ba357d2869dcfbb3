//! Boxes as containers of rootless Podman. No other code talks to Podman.

mod build;
mod checkup;
mod container;
mod create;
mod image;
pub(super) mod service;
mod sidecar;
mod sysctls;
pub mod vm;

use std::cell::RefCell;
use std::ffi::OsString;
use std::process::{Command, ExitCode};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bollard::errors::Error as ApiError;
use bollard::{ClientVersion, Docker};
use service::Service;

use super::local::box_files::Root;
use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::text;

const OLDEST_PODMAN: (u32, u32) = (4, 3);
/// The newest that Podman 4.3 speaks.
const API: ClientVersion = ClientVersion { major_version: 1, minor_version: 41 };
/// As good as none: copying a large image on a slow disk can take hours.
const REQUEST_TIMEOUT_SECS: u64 = 7 * 24 * 3600;
/// A service that has answered this recently is still there.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

pub struct Podman {
    paths: Paths,
    /// With the time at which it last answered.
    service: RefCell<Option<(Rc<Service>, Instant)>>,
}

/// The hidden subcommands by which this backend runs parts of itself, if `word` is one.
pub fn helper(word: &str, arguments: &[OsString]) -> Option<Result<ExitCode>> {
    Some(match word {
        "build-namespaces" => {
            build::worker::start_in_namespaces(!arguments.is_empty()).context("cannot make the build's namespaces")
        }
        "build-worker" => build::worker::run().context("cannot isolate the build"),
        _ => return None,
    })
}

impl Podman {
    pub fn new(paths: &Paths) -> Self {
        Self { paths: paths.clone(), service: RefCell::default() }
    }

    /// The user's API service, or else a private one. Either runs as the user, never as root.
    ///
    /// It can end between two calls, as while we are suspended. Then a private one takes over.
    fn service(&self) -> Result<Rc<Service>> {
        let mut known = self.service.borrow_mut();
        let service = match &*known {
            Some((service, answered)) if answered.elapsed() < TRUSTED_FOR => return Ok(Rc::clone(service)),
            Some((service, _)) if service.answers() => Rc::clone(service),
            Some(_) => service::private(&self.paths)?.into(),
            None => service::find_or_start(&self.paths)?.into(),
        };
        *known = Some((Rc::clone(&service), Instant::now()));
        Ok(service)
    }

    fn api(&self) -> Result<Docker> {
        api_of(&*self.service()?)
    }

    /// Podman's major version. Fails unless it is rootless and new enough.
    fn major_version(&self) -> Result<u32> {
        let service = self.service()?;
        let version = service.podman_version.as_ref().ok_or_else(service::not_rootless)?;
        // Asking is slow. The user's socket may lead anywhere, but ours is served by our own unprivileged child.
        if !service.is_private {
            service::info(&service.socket)?.ensure_rootless()?;
        }
        let mut numbers = version.split(['.', '-']).map(|number| number.parse::<u32>().unwrap_or(0));
        let (major, minor) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        if (major, minor) < OLDEST_PODMAN {
            return Err(Error::new(format!("Podman {version} is too old"))
                .hint(format!("install Podman {}.{} or later", OLDEST_PODMAN.0, OLDEST_PODMAN.1)));
        }
        Ok(major)
    }
}

impl Root for Podman {
    fn env_as_root(&self) -> Command {
        let mut command = service::podman();
        command.args(["unshare", "env"]);
        command
    }

    fn cannot_run(&self, error: std::io::Error) -> Error {
        service::cannot_run(error)
    }
}

fn api_of(service: &Service) -> Result<Docker> {
    Docker::connect_with_unix(&service.socket.to_string_lossy(), REQUEST_TIMEOUT_SECS, &API)
        .map_err(failure("cannot connect to Podman"))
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
