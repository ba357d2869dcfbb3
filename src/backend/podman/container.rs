//! The life of a container.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bollard::errors::Error as ApiError;
use bollard::models::{ChangeType, ContainerConfig};
use bollard::query_parameters::{
    CommitContainerOptions, CreateContainerOptions, KillContainerOptions, RemoveContainerOptions, StopContainerOptions,
};
use futures_util::StreamExt;
use rustix::process::Signal;

use super::{Podman, checkup, failure, none_if_missing, service};
use crate::backend::local::first_process::{self, STOP_TIME, end};
use crate::backend::local::network::{self, Network};
use crate::backend::local::uplink::Uplink;
use crate::backend::local::{connections, enforcement, guarding, namespace, pid_of};
use crate::backend::spec::{ContainerSpec, Layout, Options};
use crate::backend::{Backend, Check, Choices, Engine, Handle, Running, State, Supervise, Volumes};
use crate::error::{Error, ErrorKind, Result};
use crate::gate::Context;
use crate::host::file::Lock;
use crate::name::BoxName;
use crate::progress::Progress;
use crate::protocol::channel::Channel;
use crate::{process, text};

const MAX_RUN_TIME: Duration = Duration::from_secs(3600);
/// An image's comment counts the layers that each change of settings has added. With too many, they all become one.
const SAVED: &str = "layers saved by Litterbox: ";
const MAX_SAVED_LAYERS: usize = 3;
const SETTLE_PAUSE: Duration = Duration::from_millis(25);
const SETTLE_TRIES: u32 = 400;

/// Empty unless Podman itself has answered.
fn message_of(error: &ApiError) -> &str {
    if let ApiError::DockerResponseServerError { message, .. } = error { message } else { "" }
}

fn lacks_files(error: &ApiError) -> bool {
    let message = message_of(error);
    message.ends_with("container not known") || message.ends_with("layer not known")
}

/// Podman 5 has seen the container end, and has no space to write that down.
fn cannot_record_exit(error: &ApiError) -> bool {
    let message = message_of(error);
    message.contains(" exit code") && ErrorKind::of_output(message) == ErrorKind::DiskFull
}

/// Podman 5 had no space to write down that it unmounted the container. The failed start corrects its record.
fn is_not_mounted(error: &ApiError) -> bool {
    let message = message_of(error);
    message.contains("/merged/") && message.ends_with("no such file or directory")
}

fn start_failure(said: &str, spec: &ContainerSpec) -> Error {
    let error = Error::of_program("cannot start the container", &text::line(said.trim(), 2048));
    let has_limits = spec.options.limits() != Options::default();
    if has_limits && said.contains("cgroup") { error.or_hint(enforcement::DELEGATION) } else { error }
}

impl Podman {
    /// Podman waits for conmon, the first process's parent, to report the end.
    fn wake(&self, id: &str) {
        first_process::noted(&self.paths, id)
            .into_iter()
            .flat_map(|pid| [Some(pid), process::parent_of(pid)])
            .flatten()
            .for_each(process::wake);
    }

    pub(super) async fn create_with(
        &self,
        id: &str,
        image: &str,
        spec: &ContainerSpec,
        arguments: &[String],
    ) -> Result<()> {
        self.ensure_asks_for_no_variables(image).await?;
        let options = CreateContainerOptions { name: Some(id.to_owned()), ..Default::default() };
        let under_systemd = self.paths.session().is_some_and(|dir| dir.join("systemd").is_dir());
        let mut spec = spec.clone();
        if spec.is_sidecar {
            spec.mounts.extend(self.mounts_of_sys()?);
        }
        let mut body = spec.body(image, arguments, under_systemd);
        let config = body.host_config.get_or_insert_default();
        // Podman wants to find something there already.
        let link = (spec.is_sidecar && !spec.host_network).then(|| self.link_network(id, "/dev/null".as_ref()));
        let link = link.transpose()?;
        link.iter().for_each(|link| config.network_mode = Some(link.mode()));
        if spec.options.nesting {
            // The kernel mounts a new /proc only where nothing hides a part of the old one.
            let options = [format!("seccomp={}", self.nesting_profile().await?.display()), "unmask=/proc/*".to_owned()];
            config.security_opt.get_or_insert_default().extend(options);
        }
        let service = if link.is_some() { self.service_without_sysctls()?.into() } else { self.service()? };
        // Of two creates at once, Podman 4.3's service may find no subordinate ids for one.
        let _lock = Lock::exclusive(&self.paths.runtime.join("creating.lock"))?;
        let created = super::api_of(&service)?.create_container(Some(options), body).await;
        created.map(drop).map_err(failure("cannot create the container"))
    }
}

#[async_trait(?Send)]
impl Backend for Podman {
    fn choose(&self) -> Result<Choices> {
        Uplink::choose(self.major_version()?).map(Uplink::into)
    }

    /// Podman joins a mount's fields into a line of CSV, unquoted, and would read part of some paths as options.
    fn unmountable(&self) -> &'static [char] {
        &[',', '"', '=', '\n', '\r']
    }

    async fn state(&self, id: &str) -> Result<State> {
        let mut tries = 0;
        let found = loop {
            match none_if_missing(self.api()?.inspect_container(id, None).await) {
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
        let state = container.state.unwrap_or_default();
        // Podman 4 waits for ever for the word of a conmon that was killed.
        Ok(match state.pid.filter(|_| state.running == Some(true)) {
            Some(pid) if process::open(pid as i32).is_ok() => State::Running(Handle(pid.to_string())),
            Some(_) => State::Stuck,
            None if state.status.is_some_and(|status| status.to_string() == "stopping") => State::Stuck,
            None => State::Stopped,
        })
    }

    async fn start(
        &self,
        name: &BoxName,
        id: &str,
        spec: &ContainerSpec,
        layout: Layout<'_>,
        supervise: Supervise<'_>,
        _progress: &dyn Progress,
    ) -> Result<Handle> {
        if !first_process::end_noted(&self.paths, id) {
            return Err(
                Error::new(format!("an earlier instance of {name} cannot be ended")).hint("restart the machine")
            );
        }
        let mut prepared = None;
        if layout.forbids_mount_namespaces || !layout.guarded.is_empty() {
            // Before the first process runs, since its loader obeys the image's /etc/ld.so.preload.
            let pid = service::initialize(&self.service()?.socket, id, |said| start_failure(said, spec))?;
            guarding::lay_out(&self.paths, pid, layout)
                .await
                .inspect_err(|_| first_process::end_wholly(pid, Signal::KILL, STOP_TIME))?;
            prepared = Some(pid);
        }
        let mut started = self.api()?.start_container(id, None).await;
        // A second start makes new namespaces, which nobody has checked.
        if prepared.is_none() && started.as_ref().is_err_and(is_not_mounted) {
            started = self.api()?.start_container(id, None).await;
        }
        started.map_err(|error| match error {
            ApiError::DockerResponseServerError { message, .. } => start_failure(&message, spec),
            other => failure("cannot start the container")(other),
        })?;
        let State::Running(handle) = self.state(id).await? else {
            let hint = format!("`podman start --attach {id}` shows why");
            return Err(Error::new(format!("{name} ended as soon as it started")).hint(hint));
        };
        let pid = pid_of(&handle)?;
        if prepared.is_some_and(|prepared| prepared != pid) {
            first_process::end_wholly(pid, Signal::KILL, STOP_TIME);
            return Err(Error::new(format!("Podman has made {name} anew as it started")).hint("try again"));
        }
        // Podman knows it too, so a box starts even if this fails.
        let _ = first_process::note(&self.paths, id, pid);
        supervise(&handle).map(|()| handle)
    }

    async fn attach(
        &self,
        handle: &Handle,
        choices: &Choices,
        guards_mounts: bool,
        gates: &Arc<Context>,
        channel: &Arc<Channel>,
    ) -> Result<Box<dyn Running>> {
        let pid = pid_of(handle)?;
        // An earlier release may have been killed between starting the box and this.
        if guards_mounts {
            namespace::forbid_mount_namespaces(pid).await?;
        }
        connections::attach(pid, Network::new(pid, choices, guards_mounts, gates)?, gates, channel)
    }

    async fn ask_to_stop(&self, id: &str) -> bool {
        self.wake(id);
        let Ok(api) = self.api() else { return false };
        api.kill_container(id, Some(KillContainerOptions { signal: "SIGTERM".to_owned() })).await.is_ok()
    }

    async fn stop(&self, id: &str) -> Result<()> {
        self.wake(id);
        let options = StopContainerOptions { t: STOP_TIME.as_secs().try_into().ok(), ..Default::default() };
        let failed = none_if_missing(self.api()?.stop_container(id, Some(options)).await).err();
        // Podman 5 stops nothing while it cannot write, and a box can fill the disk.
        // Podman also reports trouble with the clean-up of a container that did stop.
        if let Some(error) = failed
            && let State::Running(handle) = self.state(id).await?
            && !end(pid_of(&handle)?)
        {
            return Err(failure("cannot stop the container")(error));
        }
        first_process::end_noted(&self.paths, id)
            .then_some(())
            .ok_or_else(|| Error::new("the box's processes cannot be ended"))
    }

    async fn remove(&self, id: &str) -> Result<()> {
        // One that is half removed may be past stopping. One that still runs is ended by force.
        let _ = self.stop(id).await;
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        match none_if_missing(self.api()?.remove_container(id, Some(options)).await) {
            // Podman drops the record all the same.
            Err(error) if lacks_files(&error) => Ok(()),
            other => other.map(drop).map_err(failure("cannot remove the container")),
        }
    }

    fn check_host(&self) -> Vec<Check> {
        checkup::of_host(self)
    }

    async fn try_steps(&self, guest: &Path, command: &[String]) -> Result<Vec<Check>> {
        super::build::trial::run(self, guest, command).await
    }

    fn shortfalls(&self, handle: &Handle, options: &Options) -> Vec<String> {
        enforcement::shortfalls(options, pid_of(handle).unwrap_or_default())
    }

    async fn check_firewall(&self, handle: &Handle) -> Result<()> {
        network::check_firewall(pid_of(handle)?).await
    }

    fn loopback_alias(&self, choices: &Choices) -> Option<IpAddr> {
        Uplink::of(choices).loopback_alias()
    }
}

#[async_trait(?Send)]
impl Engine for Podman {
    fn is_installed(&self) -> bool {
        crate::host::programs::find("podman").is_some()
    }

    async fn create(&self, id: &str, image: &str, spec: &ContainerSpec) -> Result<()> {
        self.create_with(id, image, spec, &[if spec.is_sidecar { "service" } else { "init" }.to_owned()]).await
    }

    async fn run_to_end(&self, id: &str, image: &str, spec: &ContainerSpec, arguments: &[String]) -> Result<i64> {
        self.create_with(id, image, spec, arguments).await?;
        let api = self.api()?;
        api.start_container(id, None).await.map_err(failure("cannot start the container"))?;
        let ended = tokio::time::timeout(MAX_RUN_TIME, api.wait_container(id, None).next()).await;
        self.remove(id).await?;
        match ended {
            Ok(Some(Ok(answer))) => Ok(answer.status_code),
            Ok(Some(Err(ApiError::DockerContainerWaitError { code, .. }))) => Ok(code),
            Ok(Some(Err(error))) => Err(failure("cannot wait for the container")(error)),
            _ => Err(Error::new("the container did not end in an hour")),
        }
    }

    async fn last_started(&self, id: &str) -> Result<Option<String>> {
        if self.state(id).await? == State::Missing {
            return Ok(None);
        }
        let found = self.api()?.inspect_container(id, None).await.map_err(failure("cannot inspect the container"))?;
        Ok(Some(found.state.and_then(|state| state.started_at).unwrap_or_default()))
    }

    async fn volumes(&self, id: &str) -> Result<Volumes> {
        if self.state(id).await? == State::Missing {
            return Ok(BTreeMap::new());
        }
        let found = self.api()?.inspect_container(id, None).await.map_err(failure("cannot inspect the container"))?;
        let volumes =
            found.mounts.into_iter().flatten().filter(|mount| mount.name.as_ref().is_some_and(|it| !it.is_empty()));
        Ok(volumes.filter_map(|mount| Some((mount.destination?.into(), mount.source?.into()))).collect())
    }

    async fn own_files(&self, id: &str) -> Result<PathBuf> {
        const FAILED: &str = "cannot find the container's files";
        let driver = self.api()?.inspect_container(id, None).await.map_err(failure(FAILED))?.graph_driver;
        if let Some(layer) = driver.and_then(|mut driver| driver.data.remove("UpperDir")) {
            return Ok(layer.into());
        }
        // The other drivers keep each container whole, in a plain directory.
        let mut find = service::podman();
        find.args(["unshare", "sh", "-c", r#"podman mount "$0" && podman unmount "$0" >/dev/null"#, id]);
        Ok(super::build::output_of(find, FAILED.to_owned()).await?.trim().into())
    }

    async fn written(&self, id: &str) -> Result<BTreeSet<PathBuf>> {
        let changes =
            self.api()?.container_changes(id).await.map_err(failure("cannot list what the box has written"))?;
        Ok(changes.into_iter().flatten().filter(|it| it.kind != ChangeType::_2).map(|it| it.path.into()).collect())
    }

    async fn save(&self, id: &str, repository: &str, tag: &str) -> Result<()> {
        const FAILED: &str = "cannot save the box's installed packages";
        // What is saved must hold still, and Podman may have lost track of an instance.
        first_process::end_noted(&self.paths, id);
        let api = self.api()?;
        let image = api.inspect_container(id, None).await.map_err(failure(FAILED))?.image.unwrap_or_default();
        let comment = self.inspect_image(&image).await?.and_then(|image| image.comment).unwrap_or_default();
        let layers: usize = comment.strip_prefix(SAVED).and_then(|count| count.parse().ok()).unwrap_or(0);
        if layers >= MAX_SAVED_LAYERS {
            // Only the command can do that. It gives up the layers that the box shares with others.
            let mut squash = service::podman();
            squash.args([
                "commit",
                "--quiet",
                "--squash",
                "--format=docker",
                "--message=squashed",
                id,
                &format!("{repository}:{tag}"),
            ]);
            return super::build::output_of(squash, FAILED.to_owned()).await.map(drop);
        }
        let options = CommitContainerOptions {
            comment: Some(format!("{SAVED}{}", layers + 1)),
            container: Some(id.to_owned()),
            repo: Some(repository.to_owned()),
            tag: Some(tag.to_owned()),
            pause: false,
            ..Default::default()
        };
        let saved = api.commit_container(options, ContainerConfig::default()).await;
        saved.map(drop).map_err(failure(FAILED))
    }
}
