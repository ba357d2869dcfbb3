//! The program of the service that `docker: true` adds: a Podman that serves Docker's API to the box.
//!
//! It stands in for what Podman would get from systemd: a socket, and the timers of health checks.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Child, Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use serde_json::Value;

use super::service::{order, this_task};
use crate::protocol::layout::{self, ENGINE_READY, ENGINE_SOCKET};
use crate::{nested, process};

const PREPARE: &str = include_str!("../../images/engine-prepare.sh");
/// Gives Podman our standard input as the socket of systemd's protocol. An imported box has volumes, and no store.
const SERVE: &str = r#"exec 3<&0 </dev/null
[ -e "$1/images" ] || ls "$2" | xargs --no-run-if-empty --max-args=1 podman volume create 3<&-
LISTEN_PID=$$ LISTEN_FDS=1 exec podman system service --time=0"#;
const PAUSE: Duration = Duration::from_millis(500);
const STOP_SECS: u32 = 7;

fn ask(method: &str, path: &str) -> io::Result<Value> {
    let mut stream = UnixStream::connect(ENGINE_SOCKET)?;
    stream.write_all(format!("{method} /v5.0.0/libpod/containers/{path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let reply = io::read_to_string(stream)?;
    Ok(serde_json::from_str(reply.split_once("\r\n\r\n").unwrap_or_default().1).unwrap_or_default())
}

/// Podman is asked only while a container has its monitor, so an idle engine does no work.
fn running_containers() -> Vec<String> {
    let has_any = process::all().any(|pid| process::about(pid, "comm") == "conmon\n");
    let listed = if has_any { ask("GET", "json").unwrap_or_default() } else { Value::Null };
    listed.as_array().into_iter().flatten().filter_map(|it| Some(it["Id"].as_str()?.to_owned())).collect()
}

/// Returns when the container has ended, or at once if it has no check.
fn check_health(id: &str) -> io::Result<()> {
    let found = ask("GET", &format!("{id}/json"))?;
    let Some(interval) = found["Config"]["Healthcheck"]["Interval"].as_u64().map(Duration::from_nanos) else {
        return Ok(());
    };
    while ask("GET", &format!("{id}/healthcheck"))?.get("Status").is_some() {
        thread::sleep(interval.max(PAUSE));
    }
    Ok(())
}

fn serve(listener: &UnixListener) -> io::Result<Child> {
    let mut podman = Command::new("sh");
    podman
        .args(["-c", SERVE, "sh", layout::ENGINE_STORE, layout::ENGINE_VOLUMES])
        .stdin(OwnedFd::from(listener.try_clone()?));
    // As after `podman unshare`. With the same ids inside, files get the owners that they get from Docker.
    podman.env("_CONTAINERS_USERNS_CONFIGURED", "done");
    podman.env("_CONTAINERS_ROOTLESS_UID", "1000").env("_CONTAINERS_ROOTLESS_GID", "1000");
    nested::spawn(podman)
}

pub fn run() -> io::Result<ExitCode> {
    let (task, is_stopping) = (this_task()?, Arc::new(AtomicBool::new(false)));
    signal_hook::flag::register(libc::SIGTERM, Arc::clone(&is_stopping))?;
    let _ = super::prepare::link_mounts();
    if !Command::new("sh")
        .args(["-c", PREPARE, "sh", layout::ENGINE, layout::ENGINE_STORE, layout::ENGINE_VOLUMES])
        .status()?
        .success()
    {
        return Err(io::Error::other("cannot prepare the engine"));
    }
    let _ = fs::remove_file(ENGINE_SOCKET);
    let listener = UnixListener::bind(ENGINE_SOCKET)?;
    fs::set_permissions(ENGINE_SOCKET, Permissions::from_mode(0o666))?;
    fs::write(ENGINE_READY, "")?;

    // Podman starts with its first client, so a box that uses none does not pay for it.
    while poll(&mut [PollFd::new(&listener, PollFlags::IN)], PAUSE.try_into().ok().as_ref()) != Ok(1) {
        if is_stopping.load(Ordering::Relaxed) {
            return Ok(ExitCode::SUCCESS);
        }
    }
    let (mut podman, mut checks, mut awake) = (serve(&listener)?, HashMap::new(), None);
    while !is_stopping.load(Ordering::Relaxed) {
        if podman.try_wait()?.is_some() {
            return Err(io::Error::other("Podman has ended"));
        }
        let running = running_containers();
        awake = (!running.is_empty()).then(|| awake.or_else(|| order::keep_box_awake(&task).ok())).flatten();
        checks.retain(|id, _| running.contains(id));
        for id in running {
            checks.entry(id.clone()).or_insert_with(|| thread::Builder::new().spawn(move || check_health(&id)));
        }
        thread::sleep(PAUSE);
    }
    let stop =
        |id: String| thread::Builder::new().spawn(move || ask("POST", &format!("{id}/stop?timeout={STOP_SECS}")));
    Vec::from_iter(running_containers().into_iter().flat_map(stop)).into_iter().for_each(|it| drop(it.join()));
    Ok(ExitCode::SUCCESS)
}

/// For the box: puts the engine's socket and clients where programs look for them, unless it has its own.
pub fn link_into_box(has_engine: bool) -> io::Result<()> {
    let has_client = Path::new("/usr/bin/docker").exists();
    for (link, name, is_needed) in [
        ("/var/run/docker.sock", "docker.sock", true),
        ("/usr/local/bin/docker", "bin/docker", !has_client),
        ("/usr/local/bin/docker-compose", "bin/docker-compose", !has_client),
        ("/usr/local/libexec/docker/cli-plugins/docker-compose", "bin/docker-compose", !has_client),
    ] {
        let (link, target) = (Path::new(link), Path::new(layout::ENGINE).join(name));
        let is_wanted = is_needed && has_engine;
        match link.read_link().is_ok_and(|now| now == target) {
            true if !is_wanted => fs::remove_file(link)?,
            false if is_wanted && link.symlink_metadata().is_err() => {
                fs::create_dir_all(link.parent().unwrap_or(link))?;
                std::os::unix::fs::symlink(target, link)?;
            }
            _ => {}
        }
    }
    Ok(())
}
