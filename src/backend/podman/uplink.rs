//! Connects a network namespace to the outside, without the host's loopback.

use std::io::{self, PipeWriter, Read};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::error::{Context, Error, Result};
use crate::host::programs;
use crate::text;

/// Where both programs answer DNS, by asking the host's resolver.
pub const NAME_SERVER: std::net::Ipv4Addr = std::net::Ipv4Addr::new(10, 0, 2, 3);

/// Where slirp4netns offers the host's loopback, unless it is told not to.
pub const SLIRP_HOST: std::net::Ipv4Addr = std::net::Ipv4Addr::new(10, 0, 2, 2);

const START_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, clap::ValueEnum)]
pub enum Uplink {
    Pasta,
    #[default]
    #[value(name = "slirp4netns")]
    Slirp,
}

/// The uplink ends when this is dropped, or our process dies.
pub struct Attached {
    exit: Arc<Mutex<Option<PipeWriter>>>,
}

impl Attached {
    fn while_running(mut child: Child, exit: PipeWriter) -> Self {
        let exit = Arc::new(Mutex::new(Some(exit)));
        let when_ended = Arc::downgrade(&exit);
        std::thread::spawn(move || {
            let _ = child.stderr.take().map(|mut said| io::copy(&mut said, &mut io::sink()));
            if let Some(exit) = when_ended.upgrade() {
                drop(exit.lock().map(|mut exit| exit.take()));
            }
            child.wait()
        });
        Self { exit }
    }

    pub fn has_ended(&self) -> bool {
        !self.exit.lock().is_ok_and(|exit| exit.is_some())
    }
}

impl Uplink {
    /// The pasta that comes with Podman 4 is too young to rely on.
    pub fn choose(podman_major: u32) -> Result<Self> {
        match (programs::find("pasta"), programs::find("slirp4netns")) {
            (Some(_), _) if podman_major >= 5 => Ok(Self::Pasta),
            (_, Some(_)) => Ok(Self::Slirp),
            _ => Err(Error::new("rootless Podman has no way to a network").hint("install the `slirp4netns` package")),
        }
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::Pasta => "pasta",
            Self::Slirp => "slirp4netns",
        }
    }

    /// Returns once the namespace of process `pid` has its addresses and routes.
    /// pasta moves into the user namespace of `owner`, and must be able to make a mount namespace there.
    pub fn attach(self, pid: u32, owner: u32) -> Result<Attached> {
        let cannot_run = format!("cannot run {}", self.program());
        let failed = |said: &[u8]| {
            let said = String::from_utf8_lossy(said);
            Error::new(format!("{} failed: {}", self.program(), text::line(said.trim(), 1024)))
                .hint("run `litterbox doctor`")
        };
        let (until_closed, exit) = io::pipe().context(&cannot_run)?;
        if self == Self::Pasta {
            // pasta has no way of its own to end with us.
            let mut command = Command::new("sh");
            command.args([
                "-c",
                r#"exec 3<&0; (read -r _ <&3; kill $$) 2>/dev/null & exec pasta "$@" 3<&- </dev/null"#,
                "sh",
            ]);
            command.args([
                "--foreground",
                "--no-netns-quit",
                "--config-net",
                "--quiet",
                "--no-map-gw",
                "--dns-forward",
                &NAME_SERVER.to_string(),
            ]);
            command.args(["-t", "none", "-u", "none", "-T", "none", "-U", "none"]);
            command.args(["--userns", &format!("/proc/{owner}/ns/user"), "--netns", &format!("/proc/{pid}/ns/net")]);
            let mut child = command
                .stdin(until_closed)
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .context(&cannot_run)?;
            let deadline = Instant::now() + START_TIMEOUT;
            while !has_default_route(pid) && Instant::now() < deadline {
                if child.try_wait().context(&cannot_run)?.is_some() {
                    return Err(failed(&child.wait_with_output().context(cannot_run)?.stderr));
                }
                std::thread::sleep(Duration::from_millis(2));
            }
            return Ok(Attached::while_running(child, exit));
        }
        let (mut ready, tell_ready) = io::pipe().context(&cannot_run)?;
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec slirp4netns "$@" 3>&1 >/dev/null"#, "sh"]);
        command.args([
            "--configure",
            "--enable-ipv6",
            "--disable-host-loopback",
            "--mtu=65520",
            "--exit-fd=0",
            "--ready-fd=3",
        ]);
        command.args([&pid.to_string(), "tap0"]).stdin(until_closed).stdout(tell_ready).stderr(Stdio::piped());
        let child = command.spawn().context(&cannot_run)?;
        drop(command);
        let mut first = [0];
        if ready.read_exact(&mut first).is_err() || first != *b"1" {
            drop(exit);
            return Err(failed(&child.wait_with_output().context(cannot_run)?.stderr));
        }
        Ok(Attached::while_running(child, exit))
    }
}

fn has_default_route(pid: u32) -> bool {
    let routes = std::fs::read_to_string(format!("/proc/{pid}/net/route")).unwrap_or_default();
    routes.lines().any(|route| !route.starts_with("lo\t") && route.split('\t').nth(1) == Some("00000000"))
}
