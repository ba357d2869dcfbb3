//! Connects a network namespace to the outside, without the host's loopback.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{ExitCode, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::programs;
use crate::backend::Choices;
use crate::error::{Context, Error, Result};
use crate::host::daemon;
use crate::process;

/// Where both programs answer DNS, by asking the host's resolver.
pub const NAME_SERVER: std::net::Ipv4Addr = std::net::Ipv4Addr::new(10, 0, 2, 3);

/// Where slirp4netns offers the host's loopback, unless it is told not to.
const SLIRP_HOST: std::net::Ipv4Addr = std::net::Ipv4Addr::new(10, 0, 2, 2);

const APPARMOR_LABEL: &str = "/proc/thread-self/attr/apparmor/current";
const START_TIMEOUT: Duration = Duration::from_secs(3);

const PASTA_OPTIONS: &str =
    "--foreground --no-netns-quit --config-net --quiet --no-map-gw -t none -u none -T none -U none";
const SLIRP_OPTIONS: &str = "--configure --enable-ipv6 --disable-host-loopback --mtu=65520 --exit-fd=0";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Uplink {
    Pasta,
    Slirp,
}

impl From<Uplink> for Choices {
    fn from(uplink: Uplink) -> Self {
        Self(if uplink == Uplink::Pasta { "Pasta" } else { "Slirp" }.to_owned())
    }
}

impl Uplink {
    /// The pasta that comes with Podman 4 is too young to rely on.
    pub fn choose(podman_major: u32) -> Result<Self> {
        let mut usable = [Self::Pasta, Self::Slirp].into_iter().filter(|it| *it == Self::Slirp || podman_major >= 5);
        usable.find(|it| programs::find(it.program()).is_some()).ok_or_else(|| {
            Error::new("rootless Podman has no way to a network").hint("install the `slirp4netns` package")
        })
    }

    /// Where a box would find the host's loopback, if that were open to it.
    pub fn loopback_alias(self) -> Option<std::net::IpAddr> {
        (self == Self::Slirp).then_some(SLIRP_HOST.into())
    }

    fn command(self) -> std::process::Command {
        std::process::Command::new(programs::find(self.program()).unwrap_or_else(|| self.program().into()))
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::Pasta => "pasta",
            Self::Slirp => "slirp4netns",
        }
    }

    pub fn of(choices: &Choices) -> Self {
        if choices.0.ends_with("Pasta") { Self::Pasta } else { Self::Slirp }
    }

    /// Returns once the namespace of process `pid` has its addresses and routes.
    /// The uplink ends when its input closes: when the child is dropped, or our process dies.
    pub async fn attach(self, pid: i32, owner: i32) -> Result<Child> {
        let started = if self == Self::Pasta { start_pasta(pid, owner).await } else { start_slirp(pid).await };
        let cannot_run = format!("cannot run {}", self.program());
        let (mut child, is_up) = started.context(&cannot_run)?;
        if !is_up {
            let said = child.wait_with_output().await.context(cannot_run)?.stderr;
            return Err(Error::of_stderr(format!("{} failed", self.program()), &said).hint("run `litterbox doctor`"));
        }
        if let Some(mut said) = child.stderr.take() {
            tokio::spawn(async move { tokio::io::copy(&mut said, &mut tokio::io::sink()).await });
        }
        Ok(child)
    }
}

fn spawn(command: std::process::Command) -> io::Result<Child> {
    Command::from(command).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()
}

/// pasta moves into the user namespace of `owner`, and must be able to make a mount namespace there.
async fn start_pasta(pid: i32, owner: i32) -> io::Result<(Child, bool)> {
    let mut command = daemon::own_command();
    command
        .arg0("tether")
        .arg("tethered-pasta")
        .args(PASTA_OPTIONS.split(' '))
        .args(["--dns-forward", &NAME_SERVER.to_string()]);
    command.args(["--userns", &format!("/proc/{owner}/ns/user"), "--netns", &format!("/proc/{pid}/ns/net")]);
    let (mut child, deadline) = (spawn(command)?, Instant::now() + START_TIMEOUT);
    let is_default = |route: &str| !route.starts_with("lo\t") && route.split('\t').nth(1) == Some("00000000");
    while !process::about(pid, "net/route").lines().any(is_default) && Instant::now() < deadline {
        if child.try_wait()?.is_some() {
            return Ok((child, false));
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok((child, true))
}

async fn start_slirp(pid: i32) -> io::Result<(Child, bool)> {
    let (ready, tell_ready) = io::pipe()?;
    let mut command = Uplink::Slirp.command();
    command.args(SLIRP_OPTIONS.split(' ')).arg(format!("--ready-fd={}", tell_ready.as_raw_fd()));
    daemon::hand_down(command.args([&pid.to_string(), "tap0"]), tell_ready.into());
    let child = spawn(command)?;
    Ok((child, pipe::Receiver::from_owned_fd(ready.into())?.read_u8().await.is_ok_and(|word| word == b'1')))
}

/// Runs pasta until our input closes. It cannot watch that itself, and changing namespaces clears a parent-death signal.
pub fn run_pasta(arguments: &[OsString]) -> io::Result<ExitCode> {
    // With another name and first argument, since `pkill litterbox` must leave us time to end pasta.
    rustix::thread::set_name(c"tether")?;
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    // pasta's AppArmor profile takes signals only from a process with no label, and VS Code's terminals have one.
    // That label confines nothing, so nothing is gained by leaving it.
    if std::fs::read_to_string(APPARMOR_LABEL).is_ok_and(|label| label.trim_end().ends_with(" (unconfined)")) {
        let _ = std::fs::write(APPARMOR_LABEL, "changeprofile unconfined");
    }
    let mut pasta = Uplink::Pasta.command().args(arguments).stdin(Stdio::null()).spawn()?;
    let watched = process::open(pasta.id().cast_signed()).and_then(|ended| {
        let mut either = [rustix::stdio::stdin(), ended.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut either, None))
    });
    pasta.kill().and(pasta.wait())?;
    Ok(watched.map(|_| ExitCode::SUCCESS)?)
}
