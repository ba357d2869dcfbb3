//! Finds Podman's API service, or starts a private one.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::Value;

use crate::error::{Context, Error, Result};
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::host::{daemon, socket};
use crate::text;

const MAX_REPLY_BYTES: u64 = 1 << 20;
const IDLE_SECS: u32 = 120;
/// Well within the five seconds after which systemd's service exits.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const START_TIMEOUT: Duration = Duration::from_secs(60);
const START_CHECK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

pub fn not_rootless() -> Error {
    Error::new("the container engine is not rootless Podman, so an escape from a box would be root")
        .hint("stop that service or remove its socket; Litterbox then starts a rootless one for you")
}

/// The `podman` command, kept from any remote or rootful engine that the environment names.
pub fn podman() -> Command {
    let mut command = Command::new("podman");
    for variable in ["CONTAINER_HOST", "CONTAINER_CONNECTION", "BUILDAH_ISOLATION", "NOTIFY_SOCKET", "LISTEN_FDS"] {
        command.env_remove(variable);
    }
    command
}

pub fn cannot_run(error: std::io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::new("Podman is not installed").hint("install the `podman` package, 4.3 or later"),
        _ => Error::new(format!("cannot run podman: {error}")),
    }
}

pub struct Service {
    pub socket: PathBuf,
    /// Started by Litterbox.
    pub is_private: bool,
    pub podman_version: Option<String>,
    /// The pings end when this is dropped.
    _keep_awake: Sender<()>,
}

impl Service {
    pub fn answers(&self) -> bool {
        answers(&self.socket)
    }
}

fn answers(socket: &Path) -> bool {
    socket::connect(socket).ok().and_then(|stream| get(stream, "/_ping")).is_some()
}

/// The service exits when it takes itself for idle. An open request does not prevent that, since any other client's
/// reply starts the idle timer anew.
fn keep_awake(socket: PathBuf) -> Sender<()> {
    let (keep, until_dropped) = mpsc::channel();
    std::thread::spawn(move || {
        while until_dropped.recv_timeout(PING_INTERVAL) == Err(RecvTimeoutError::Timeout) && answers(&socket) {}
    });
    keep
}

/// The head and the body of the reply. `request` is a method and a path.
fn exchange(mut stream: UnixStream, request: &str, patience: Option<Duration>) -> Option<(String, String)> {
    stream.set_read_timeout(patience).ok()?;
    stream.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    let reply = std::io::read_to_string(stream.take(MAX_REPLY_BYTES)).ok()?;
    reply.split_once("\r\n\r\n").map(|(head, body)| (head.to_owned(), body.to_owned()))
}

/// The same, if it is a success.
fn get(stream: UnixStream, path: &str) -> Option<(String, String)> {
    exchange(stream, &format!("GET {path}"), Some(START_TIMEOUT))
        .filter(|(head, _)| head.split(' ').nth(1) == Some("200"))
}

/// Asks Podman's own API. The status is 0 if there is no answer.
pub fn call(socket: &Path, method: &str, path: &str) -> (u16, Value) {
    let request = format!("{method} /v4.0.0/libpod/{path}");
    let (head, body) = socket::connect(socket).ok().and_then(|it| exchange(it, &request, None)).unwrap_or_default();
    let status = head.split(' ').nth(1).and_then(|status| status.parse().ok());
    (status.unwrap_or(0), serde_json::from_str(&body).unwrap_or_default())
}

pub fn reason(refusal: &Value) -> &str {
    refusal["message"].as_str().unwrap_or("Podman gave no reason")
}

pub fn first_pid(container: &Value) -> Option<i32> {
    container["State"]["Pid"].as_i64().and_then(|pid| i32::try_from(pid).ok()).filter(|pid| *pid > 0)
}

/// Makes the container's namespaces and its first process, which runs nothing yet. Only Podman's own API can.
pub fn initialize(socket: &Path, container: &str, failure: impl Fn(&str) -> Error) -> Result<i32> {
    // It fails for a container that an interrupted start has left prepared, which is as good.
    let (_, said) = call(socket, "POST", &format!("containers/{container}/init"));
    first_pid(&call(socket, "GET", &format!("containers/{container}/json")).1).ok_or_else(|| failure(reason(&said)))
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Info {
    #[serde(default)]
    rootless: bool,
    pub driver: String,
}

impl Info {
    pub fn ensure_rootless(&self) -> Result<()> {
        if self.rootless { Ok(()) } else { Err(not_rootless()) }
    }
}

/// Not through bollard, which drops `Rootless`: Podman 4.3 says it nowhere else.
pub fn info(socket: &Path) -> Result<Info> {
    let reply = socket::connect(socket).ok().and_then(|stream| get(stream, "/v1.41/info"));
    let (_, body) = reply.ok_or_else(|| Error::new("Podman does not answer").hint("`podman info` shows why"))?;
    serde_json::from_str(&body).context("cannot read Podman's description of itself")
}

/// The ping also restarts the service's idle timer.
pub fn ping(path: &Path, is_private: bool) -> Result<Option<Service>> {
    let Ok(stream) = (if is_private { socket::connect_to_helper(path) } else { socket::connect(path) }) else {
        return Ok(None);
    };
    let peer = rustix::net::sockopt::socket_peercred(&stream).context("cannot identify the container engine")?;
    if peer.uid != rustix::process::getuid() {
        return Err(not_rootless());
    }
    Ok(get(stream, "/_ping").map(|(head, _)| {
        let podman_version = head.lines().filter_map(|line| line.split_once(':')).find_map(|(name, value)| {
            name.eq_ignore_ascii_case("Libpod-Api-Version").then(|| text::line(value.trim(), 64))
        });
        Service { socket: path.to_owned(), is_private, podman_version, _keep_awake: keep_awake(path.to_owned()) }
    }))
}

pub fn find_or_start(paths: &Paths) -> Result<Service> {
    if let Some(session) = paths.session()
        && let Some(service) = ping(&session.join("podman/podman.sock"), false)?
    {
        return Ok(service);
    }
    private(paths)
}

pub fn command(socket: &Path, idle_secs: u32) -> Command {
    let mut command = podman();
    command.args(["system", "service", &format!("--time={idle_secs}"), &format!("unix://{}", socket.display())]);
    command
}

pub fn private(paths: &Paths) -> Result<Service> {
    let socket = paths.runtime.join("podman.sock");
    let _one_starter = Lock::exclusive(&paths.runtime.join("podman.lock"))?;
    if let Some(running) = ping(&socket, true)? {
        return Ok(running);
    }
    let plain = command(&socket, IDLE_SECS);
    let in_scope = daemon::in_own_scope(&plain, "podman", paths).and_then(|scoped| start(&socket, scoped).ok());
    in_scope.map_or_else(|| start(&socket, plain), Ok)
}

pub fn start(socket: &Path, mut command: Command) -> Result<Service> {
    if socket.as_os_str().len() > socket::MAX_ADDRESS_BYTES {
        return Err(Error::new(format!("{} is too long for Podman's socket", socket.display()))
            .hint("set XDG_RUNTIME_DIR to a shorter path"));
    }
    file::remove_if_present(socket)?;
    let log_path = socket.with_extension("log");
    let log = File::create(&log_path).context(log_path.display())?;
    // The service prints nothing on standard output, which only tells us when it has ended.
    command.stdout(Stdio::piped()).stderr(log);
    let launcher = daemon::detach(&mut command).map_err(cannot_run)?;
    let mut ended: Vec<PollFd> = launcher.stdout.iter().map(|pipe| PollFd::new(pipe, PollFlags::empty())).collect();
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        if let Some(service) = ping(socket, true)? {
            return Ok(service);
        }
        if poll(&mut ended, Some(&START_CHECK_INTERVAL)) == Ok(1) || Instant::now() > deadline {
            let said = std::fs::read_to_string(&log_path).unwrap_or_default();
            let last = text::line(said.lines().last().unwrap_or("it gave no reason"), 1024);
            return Err(Error::of_program("Podman's API service did not start", &last).hint("run `litterbox doctor`"));
        }
    }
}
