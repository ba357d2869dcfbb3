//! Connects a network namespace to the outside, without the host's loopback.

use std::io::{self, PipeWriter, Read};
use std::process::{Command, Stdio};

use crate::error::{Context, Error, Result};
use crate::host::programs;
use crate::text;

/// Where both programs answer DNS, by asking the host's resolver.
pub const NAME_SERVER: &str = "10.0.2.3";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Uplink {
    Pasta,
    Slirp,
}

/// slirp4netns ends when this is dropped; pasta ends with the namespace's process.
pub struct Attached {
    _exit: Option<PipeWriter>,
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

    /// Also Podman's name for the network mode.
    pub fn program(self) -> &'static str {
        match self {
            Self::Pasta => "pasta",
            Self::Slirp => "slirp4netns",
        }
    }

    /// Returns once the namespace of process `pid` has its addresses and routes.
    pub fn attach(self, pid: u32) -> Result<Attached> {
        let cannot_run = format!("cannot run {}", self.program());
        let failed = |said: &[u8]| {
            let said = String::from_utf8_lossy(said);
            Error::new(format!("{} failed: {}", self.program(), text::line(said.trim(), 1024)))
                .hint("run `litterbox doctor`")
        };
        let mut command = Command::new(self.program());
        if self == Self::Pasta {
            command.args(["--config-net", "--quiet", "--no-map-gw", "--dns-forward", NAME_SERVER]);
            command.args(["-t", "none", "-u", "none", "-T", "none", "-U", "none", &pid.to_string()]);
            let output = command.stdin(Stdio::null()).output().context(cannot_run)?;
            return if output.status.success() { Ok(Attached { _exit: None }) } else { Err(failed(&output.stderr)) };
        }
        let (until_closed, exit) = io::pipe().context(&cannot_run)?;
        let (mut ready, tell_ready) = io::pipe().context(&cannot_run)?;
        command.args(["--configure", "--disable-host-loopback", "--mtu=65520", "--exit-fd=0", "--ready-fd=1"]);
        command.args([&pid.to_string(), "tap0"]).stdin(until_closed).stdout(tell_ready).stderr(Stdio::piped());
        let child = command.spawn().context(&cannot_run)?;
        drop(command);
        // Its own messages are buffered on standard output, and so come after this byte or at its end.
        let mut first = [0];
        if ready.read_exact(&mut first).is_err() || first != *b"1" {
            drop(exit);
            return Err(failed(&child.wait_with_output().context(cannot_run)?.stderr));
        }
        std::thread::spawn(move || (child.wait_with_output(), ready));
        Ok(Attached { _exit: Some(exit) })
    }
}
