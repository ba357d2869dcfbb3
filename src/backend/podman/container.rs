//! Containers: what to ask Podman for, and their life.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::models::{
    ChangeType, ContainerConfig, ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, MountType,
};
use bollard::query_parameters::{
    CommitContainerOptions, CreateContainerOptions, KillContainerOptions, RemoveContainerOptions, StopContainerOptions,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use super::build::PROXY_VARIABLES;
use super::options::Options;
use super::{Engine, failure, none_if_missing, service};
use crate::error::{ErrorKind, Result};
use crate::host::file::Lock;
use crate::protocol::layout::USER_ID;

const STOP_TIMEOUT_SECS: i32 = 5;
const SETTLE_PAUSE: Duration = Duration::from_millis(25);
const SETTLE_TRIES: u32 = 400;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
}

impl Mount {
    /// Podman joins a mount's fields into a line of CSV, unquoted, and would read part of some paths as options.
    pub fn can_name(path: &Path) -> bool {
        !path.to_string_lossy().contains([',', '"', '=', '\n', '\r'])
    }
}

/// All that is fixed when a container is created.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Missing,
    Stopped,
    Running { pid: i32 },
}

fn strings<const N: usize>(words: [&str; N]) -> Option<Vec<String>> {
    Some(words.map(str::to_owned).to_vec())
}

impl ContainerSpec {
    fn body(&self, image: &str, under_systemd: bool) -> ContainerCreateBody {
        let mounts = self.mounts.iter().map(|mount| bollard::models::Mount {
            typ: Some(MountType::BIND),
            source: Some(mount.source.to_string_lossy().into_owned()),
            target: Some(mount.target.to_string_lossy().into_owned()),
            read_only: Some(!mount.writable),
            ..Default::default()
        });
        // Without label=disable SELinux would block our sockets, unless we relabelled host files.
        let mut security = vec!["label=disable".to_owned()];
        security.extend(self.no_new_privileges.then(|| "no-new-privileges".to_owned()));
        let no_proxy =
            PROXY_VARIABLES.iter().flat_map(|name| [format!("{name}="), format!("{}=", name.to_uppercase())]);
        ContainerCreateBody {
            image: Some(image.to_owned()),
            hostname: Some(self.hostname.clone()),
            user: Some("0:0".to_owned()),
            entrypoint: Some(self.entrypoint.clone()),
            cmd: strings(["init"]),
            env: Some(no_proxy.collect()),
            working_dir: Some("/".to_owned()),
            stop_signal: Some("SIGTERM".to_owned()),
            healthcheck: Some(HealthConfig { test: strings(["NONE"]), ..Default::default() }),
            host_config: Some(self.options.apply(HostConfig {
                mounts: Some(mounts.collect()),
                network_mode: Some(if self.host_network { "host" } else { "none" }.to_owned()),
                userns_mode: Some(format!("keep-id:uid={USER_ID},gid={USER_ID}")),
                ipc_mode: Some("private".to_owned()),
                pid_mode: Some("private".to_owned()),
                uts_mode: Some("private".to_owned()),
                security_opt: Some(security),
                // Chromium's own sandbox needs chroot, which some Podman versions leave out.
                cap_add: strings(["SYS_CHROOT"]),
                cap_drop: strings(["NET_RAW"]),
                // Only there does Podman set a limit. Elsewhere runc fails to lift it, for want of a cgroup.
                pids_limit: under_systemd.then_some(-1),
                shm_size: Some(self.shm_bytes),
                log_config: Some(HostConfigLogConfig { typ: Some("none".to_owned()), config: None }),
                ..Default::default()
            })),
            ..Default::default()
        }
    }
}

fn lacks_files(error: &ApiError) -> bool {
    let ApiError::DockerResponseServerError { message, .. } = error else { return false };
    message.ends_with("container not known") || message.ends_with("layer not known")
}

/// Podman 5 has seen the container end, and has no space to write that down.
fn cannot_record_exit(error: &ApiError) -> bool {
    let ApiError::DockerResponseServerError { message, .. } = error else { return false };
    message.contains(" exit code") && ErrorKind::of_output(message) == ErrorKind::DiskFull
}

/// Ends a container's first process, and with it all others.
fn end(pid: i32) -> Option<()> {
    let process = match pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()) {
        Err(rustix::io::Errno::SRCH) => return Some(()),
        other => other.ok()?,
    };
    let patience = Timespec { tv_sec: STOP_TIMEOUT_SECS.into(), tv_nsec: 0 };
    [Signal::TERM, Signal::KILL].into_iter().find_map(|signal| {
        let _ = pidfd_send_signal(&process, signal);
        (poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&patience)) == Ok(1)).then_some(())
    })
}

impl Engine {
    pub async fn create(&self, name: &str, image: &str, spec: &ContainerSpec) -> Result<()> {
        self.ensure_asks_for_no_variables(image).await?;
        let options = CreateContainerOptions { name: Some(name.to_owned()), ..Default::default() };
        // Of two creates at once, Podman 4.3's service may find no subordinate ids for one.
        let _lock = Lock::exclusive(&self.runtime.join("creating.lock"))?;
        let created = self.api()?.create_container(Some(options), spec.body(image, self.under_systemd)).await;
        created.map(drop).map_err(failure("cannot create the container"))
    }

    pub async fn state(&self, name: &str) -> Result<State> {
        let mut tries = 0;
        let found = loop {
            match none_if_missing(self.api()?.inspect_container(name, None).await) {
                // Between an exit and its clean-up Podman reports a state that bollard cannot read.
                Err(ApiError::JsonDataError { .. } | ApiError::JsonSerdeError { .. }) if tries < SETTLE_TRIES => {
                    tries += 1
                }
                // A Podman that dies while it makes or removes a container leaves a record without files.
                Err(error) if lacks_files(&error) => return Ok(State::Missing),
                Err(error) if cannot_record_exit(&error) => return Ok(State::Stopped),
                other => break other.map_err(failure("cannot inspect the container"))?,
            }
            tokio::time::sleep(SETTLE_PAUSE).await;
        };
        let Some(container) = found else { return Ok(State::Missing) };
        let pid = container.state.filter(|state| state.running == Some(true)).and_then(|state| state.pid);
        Ok(pid.and_then(|pid| i32::try_from(pid).ok()).map_or(State::Stopped, |pid| State::Running { pid }))
    }

    pub async fn start(&self, name: &str) -> Result<()> {
        self.api()?.start_container(name, None).await.map_err(failure("cannot start the container"))
    }

    /// Makes the container's namespaces and first process, which runs nothing until [`Self::start`]. Returns its pid.
    pub fn prepare(&self, name: &str) -> Result<i32> {
        service::initialize(&self.socket()?, name)
    }

    /// Sends TERM, and does not wait.
    pub async fn ask_to_stop(&self, name: &str) -> bool {
        let Ok(api) = self.api() else { return false };
        api.kill_container(name, Some(KillContainerOptions { signal: "SIGTERM".to_owned() })).await.is_ok()
    }

    pub async fn stop(&self, name: &str) -> Result<()> {
        let options = StopContainerOptions { t: Some(STOP_TIMEOUT_SECS), ..Default::default() };
        let Err(error) = none_if_missing(self.api()?.stop_container(name, Some(options)).await) else { return Ok(()) };
        match self.state(name).await? {
            // Podman 5 stops nothing while it cannot write, and a box can fill the disk.
            State::Running { pid } => end(pid).ok_or_else(|| failure("cannot stop the container")(error)),
            // Podman also reports trouble with the clean-up of a container that did stop.
            _ => Ok(()),
        }
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        // One that is half removed may be past stopping. One that still runs is ended by force.
        let _ = self.stop(name).await;
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        match none_if_missing(self.api()?.remove_container(name, Some(options)).await) {
            // Podman drops the record all the same.
            Err(error) if lacks_files(&error) => Ok(()),
            other => other.map(drop).map_err(failure("cannot remove the container")),
        }
    }

    /// The volumes that its image declares: each one's directory on the host, by its path in the container.
    pub async fn volumes(&self, name: &str) -> Result<BTreeMap<PathBuf, PathBuf>> {
        if self.state(name).await? == State::Missing {
            return Ok(BTreeMap::new());
        }
        let found = self.api()?.inspect_container(name, None).await.map_err(failure("cannot inspect the container"))?;
        let volumes =
            found.mounts.into_iter().flatten().filter(|mount| mount.name.as_ref().is_some_and(|it| !it.is_empty()));
        Ok(volumes.filter_map(|mount| Some((mount.destination?.into(), mount.source?.into()))).collect())
    }

    /// The paths that the container has added or changed, with the directories above them.
    pub async fn written(&self, name: &str) -> Result<BTreeSet<PathBuf>> {
        let changes =
            self.api()?.container_changes(name).await.map_err(failure("cannot list what the box has written"))?;
        Ok(changes.into_iter().flatten().filter(|it| it.kind != ChangeType::_2).map(|it| it.path.into()).collect())
    }

    /// Saves a stopped container's files as an image.
    pub async fn commit(&self, name: &str, repository: &str, tag: &str) -> Result<()> {
        let options = CommitContainerOptions {
            container: Some(name.to_owned()),
            repo: Some(repository.to_owned()),
            tag: Some(tag.to_owned()),
            pause: false,
            ..Default::default()
        };
        let saved = self.api()?.commit_container(options, ContainerConfig::default()).await;
        saved.map(drop).map_err(failure("cannot save the box's installed packages"))
    }
}
