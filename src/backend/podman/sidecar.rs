//! Starts a container in the network of a running box.
//!
//! It joins that network by a link, and not by the box's id. So it outlasts the box's container with its files, and
//! Podman never starts a stopped box for its sake, which would lack its guards.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Podman, failure, service};
use crate::backend::local::first_process::{self, STOP_TIME, end_wholly};
use crate::backend::local::{guarding, namespace, pid_of};
use crate::backend::sidecars::{MAX_STOP_TIME, Program, Sidecars};
use crate::backend::spec::{ContainerSpec, Layout, Mount};
use crate::backend::{Backend, Handle};
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::text;

const MAX_PROGRAM_BYTES: usize = 128 << 10;
/// Only a network's owner can mount its sysfs. The host's whole one would show its interfaces, and give power over the
/// user's FUSE mounts. So a container gets only what programs size themselves by.
const PARTS_OF_SYS: [&str; 2] = ["devices/system", "kernel/mm"];
const START_TRIES: u32 = 4;
const USUAL_PROFILE: &str = "/usr/share/containers/seccomp.json";
/// What a container needs to start others, and Podman's profile allows only with a capability.
const NESTING_CALLS: [&str; 2] = ["sethostname", "setdomainname"];

/// Leads to a network namespace for as long as it is held. Without it the container cannot start.
pub(super) struct NetworkLink(PathBuf);

impl Drop for NetworkLink {
    fn drop(&mut self) {
        let _ = file::remove_if_present(&self.0);
    }
}

impl NetworkLink {
    pub fn mode(&self) -> String {
        format!("ns:{}", self.0.display())
    }
}

impl Podman {
    pub(super) fn link_network(&self, id: &str, to: &Path) -> Result<NetworkLink> {
        let directory = self.paths.runtime.join("networks");
        let link = directory.join(text::digest(id));
        file::create_private_dir(&directory).and_then(|()| file::remove_if_present(&link))?;
        std::os::unix::fs::symlink(to, &link).context(link.display()).map(|()| NetworkLink(link))
    }

    /// Also makes the directory that stands in for /sys.
    pub(super) fn mounts_of_sys(&self) -> Result<Vec<Mount>> {
        let (stand_in, real) = (self.paths.runtime.join("sys"), Path::new("/sys"));
        for place in PARTS_OF_SYS.iter().chain(&["fs/cgroup"]).flat_map(|part| Path::new(part).ancestors()) {
            let place = stand_in.join(place);
            file::create_private_dir(&place)?;
            std::fs::set_permissions(&place, Permissions::from_mode(0o755)).context(place.display())?;
        }
        let parts = PARTS_OF_SYS.iter().map(|part| real.join(part)).filter(|it| it.exists()).map(|it| (it.clone(), it));
        let all = [(stand_in, real.to_owned())].into_iter().chain(parts);
        Ok(all.map(|(source, target)| Mount { source, target, writable: false }).collect())
    }

    async fn ask_libpod(&self, method: &'static str, path: String) -> Result<(u16, Value)> {
        let socket = self.service()?.socket.clone();
        tokio::task::spawn_blocking(move || service::call(&socket, method, &path)).await.context("cannot ask Podman")
    }

    /// Writes Podman's own seccomp profile with the [`NESTING_CALLS`], and returns its path.
    pub(super) async fn nesting_profile(&self) -> Result<PathBuf> {
        let (_, info) = self.ask_libpod("GET", "info".to_owned()).await?;
        let named = info["host"]["security"]["seccompProfilePath"].as_str().filter(|path| !path.is_empty());
        let usual = Path::new(named.unwrap_or(USUAL_PROFILE));
        let missing = || {
            Error::new(format!("`docker: true` needs Podman's seccomp profile, and {} is missing", usual.display()))
                .hint("install the `containers-common` package")
        };
        let text = file::read_text(usual, 1 << 20)?.ok_or_else(missing)?;
        let mut profile: Value = serde_json::from_str(&text).context(usual.display())?;
        let rules = profile.get_mut("syscalls").and_then(Value::as_array_mut).ok_or_else(missing)?;
        for names in rules.iter_mut().filter_map(|rule| rule.get_mut("names")?.as_array_mut()) {
            names.retain(|name| !NESTING_CALLS.iter().any(|call| name == call));
        }
        rules.push(json!({ "names": NESTING_CALLS, "action": "SCMP_ACT_ALLOW" }));
        let path = self.paths.runtime.join("nesting-seccomp.json");
        file::write_atomic(&path, profile.to_string().as_bytes(), file::PRIVATE).map(|()| path)
    }

    /// Makes its namespaces, and returns its first process, which runs nothing yet.
    async fn initialize_beside(&self, id: &str, spec: &ContainerSpec, box_pid: i32) -> Result<i32> {
        let network = namespace::network_of(box_pid).ok_or_else(|| Error::new("the box has stopped"))?;
        // Once this has gone, Podman cannot make them anew behind our back.
        let _link = self.link_network(id, format!("/proc/{box_pid}/ns/net").as_ref())?;
        let (status, said) = self.ask_libpod("POST", format!("containers/{id}/init")).await?;
        let pid = service::first_pid(&self.ask_libpod("GET", format!("containers/{id}/json")).await?.1);
        let is_beside = |pid: &i32| {
            namespace::network_of(*pid) == Some(network) && namespace::has_hosts_network(*pid) == spec.host_network
        };
        pid.filter(|pid| status == 204 && is_beside(pid)).ok_or_else(|| {
            pid.into_iter().for_each(|pid| end_wholly(pid, Signal::KILL, STOP_TIME));
            let said = if status == 204 { "it is not in the box's network" } else { service::reason(&said) };
            Error::of_program("cannot start the container", &text::line(said, 2048))
        })
    }

    /// The inner error would only come again.
    async fn try_start(&self, id: &str, spec: &ContainerSpec, box_pid: i32, layout: Layout<'_>) -> Result<Result<()>> {
        let pid = self.initialize_beside(id, spec, box_pid).await?;
        if let Err(error) = guarding::lay_out(&self.paths, pid, layout).await {
            let has_ended = namespace::network_of(pid).is_none();
            end_wholly(pid, Signal::KILL, STOP_TIME);
            return if has_ended { Err(error) } else { Ok(Err(error)) };
        }
        self.api()?.start_container(id, None).await.map_err(failure("cannot start the container"))?;
        let _ = first_process::note(&self.paths, id, pid);
        self.is_up(id).then_some(Ok(())).ok_or_else(|| Error::new("it ended as soon as it started"))
    }
}

#[async_trait(?Send)]
impl Sidecars for Podman {
    /// By Podman's own API, since the other leaves out the health check.
    async fn program_of(&self, image: &str) -> Result<Program> {
        let id = self.inspect_image(image).await?.and_then(|found| found.id).unwrap_or_default();
        let mut answer = (0, Value::Null);
        // It fails if any other image is removed meanwhile.
        for _ in 0..super::image::MAX_TRIES {
            answer = self.ask_libpod("GET", format!("images/{id}/json")).await?;
            if answer.0 != 500 {
                break;
            }
        }
        let (200, found) = answer else {
            return Err(Error::of_program("cannot inspect the image", &text::line(service::reason(&answer.1), 2048)));
        };
        let mut config = found["Config"].as_object().cloned().unwrap_or_default();
        config.remove("Labels");
        config.insert("Healthcheck".to_owned(), found["Healthcheck"].clone());
        match Value::Object(config) {
            config if config.to_string().len() > MAX_PROGRAM_BYTES => {
                Err(Error::new(format!("the image's settings are larger than the limit of {MAX_PROGRAM_BYTES} bytes")))
            }
            config => serde_json::from_value(config).context("the image's settings are malformed"),
        }
    }

    async fn end_sidecar(&self, id: &str) {
        if let Some(pid) = first_process::noted(&self.paths, id) {
            let _ = tokio::task::spawn_blocking(move || end_wholly(pid, Signal::TERM, MAX_STOP_TIME)).await;
        }
    }

    async fn start_sidecar(&self, id: &str, spec: &ContainerSpec, beside: &Handle, layout: Layout<'_>) -> Result<()> {
        self.mounts_of_sys()?;
        let mut tries = 1..;
        // An interrupted start may have left it prepared, and Podman's late clean-up of the last instance ends a new one.
        loop {
            match self.try_start(id, spec, pid_of(beside)?, layout).await {
                Ok(outcome) => return outcome,
                Err(error) if self.stop(id).await.is_err() || tries.next() == Some(START_TRIES) => return Err(error),
                Err(_) => {}
            }
        }
    }

    fn is_up(&self, id: &str) -> bool {
        let process = first_process::noted(&self.paths, id).and_then(|pid| crate::process::open(pid).ok());
        process.is_some_and(|process| !crate::process::ends_within(&process, Duration::ZERO))
    }

    async fn run_in(&self, id: &str, command: &[String], input: &[u8], limit: (u64, Duration)) -> Result<Vec<u8>> {
        let mut exec = tokio::process::Command::from(service::podman());
        exec.args(["exec", "--interactive", "--user=0:0", id]).args(command).kill_on_drop(true);
        exec.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = exec.spawn().map_err(service::cannot_run)?;
        let (streams, mut output) = (child.stdin.take().zip(child.stdout.take()), Vec::new());
        let talk = async {
            let (mut stdin, stdout) = streams.ok_or(std::io::ErrorKind::BrokenPipe)?;
            stdin.write_all(input).await?;
            drop(stdin);
            stdout.take(limit.0).read_to_end(&mut output).await
        };
        tokio::time::timeout(limit.1, talk)
            .await
            .context("it does not answer")?
            .context("cannot run a command there")?;
        Ok(output)
    }
}
