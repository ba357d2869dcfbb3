//! One `podman` command in namespaces of its own, as its caller sees it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;

use crate::backend::images::Egress;
use crate::backend::local::network::Network;
use crate::backend::local::uplink::{self, Uplink};
use crate::backend::podman::service::{cannot_run, podman};
use crate::error::{Context, Error, Result};
use crate::gate::network::names;
use crate::host::daemon;
use crate::host::new_root::Visible;
use crate::protocol::wire;
use crate::text;

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
const MAX_OUTPUT_LINE_BYTES: u64 = 4096;

/// How names are looked up.
#[derive(Debug, Serialize, Deserialize)]
pub struct Names {
    pub server: Ipv4Addr,
    pub with_hosts_file: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Place {
    UsersStore,
    /// A root with only Podman's programs, a box's own store in `cache`, and what is `visible`.
    Jail {
        cache: PathBuf,
        visible: Visible,
    },
}

/// A file that takes the place of one of Podman's streams.
pub enum Stream<'a> {
    Input(&'a File),
    Output(&'a File),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Task {
    pub place: Place,
    pub arguments: Vec<OsString>,
    pub variables: Vec<(String, OsString)>,
    pub names: Option<Names>,
    /// Otherwise a file that comes with the task is the input.
    pub file_is_output: bool,
    #[serde(skip)]
    pub keeps_hosts_network: bool,
}

/// The worker's first and only message.
#[derive(Serialize, Deserialize)]
pub struct Started {
    pub pid: i32,
}

impl Task {
    pub fn new(place: Place, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        Self { place, arguments, variables: Vec::new(), names: None, file_is_output: false, keeps_hosts_network: false }
    }

    /// Returns the last line of the output, as `Ok` if the command succeeded. Dropping the future ends the command.
    pub async fn run(
        mut self,
        egress: Option<Egress<'_>>,
        stream: Option<Stream<'_>>,
        show: &dyn Fn(&str),
    ) -> Result<Result<String, String>> {
        const FAILED: &str = "cannot start Podman in a namespace";
        let ((link, far), (reader, writer)) = (UnixStream::pair().context(FAILED)?, io::pipe().context(FAILED)?);
        let mut command = podman();
        command.arg("unshare").arg(daemon::own_program()).arg("build-namespaces");
        command.args((!self.keeps_hosts_network).then_some("--net"));
        // Ctrl-C must reach only us, so that the worker can end the build tidily.
        daemon::leave_terminal(&mut command);
        daemon::close_inherited(&mut command);
        command.stdin(OwnedFd::from(far)).stdout(writer.try_clone().context(FAILED)?).stderr(writer);
        let mut child = tokio::process::Command::from(command).spawn().map_err(cannot_run)?;

        let mut way_out = (None, None);
        // If this fails, the output says why.
        if let Ok(Started { pid }) = wire::read(&link, MAX_MESSAGE_BYTES) {
            match egress {
                Some(Egress { policy: Some(policy), gates, choices }) => {
                    way_out.0.insert(Network::for_build(pid, choices, gates)?).apply(policy).await?;
                    self.names = Some(Names { server: names::NAME_SERVER, with_hosts_file: false });
                }
                Some(Egress { choices, .. }) => {
                    way_out.1 = Some(Uplink::of(choices).attach(pid, pid).await?);
                    self.names = Some(Names { server: uplink::NAME_SERVER, with_hosts_file: true });
                }
                None => {}
            }
            self.file_is_output = matches!(stream, Some(Stream::Output(_)));
            let files = Vec::from_iter(stream.map(|(Stream::Input(file) | Stream::Output(file))| file.as_fd()));
            wire::write_with_fds(&link, &self, &files).context(FAILED)?;
        }
        let mut reader = BufReader::new(pipe::Receiver::from_owned_fd(reader.into()).context(FAILED)?);
        let (mut line, mut last) = (Vec::new(), String::new());
        while (&mut reader).take(MAX_OUTPUT_LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0) {
            let shown = text::build_line(&std::mem::take(&mut line));
            show(&shown);
            last = if shown.is_empty() { last } else { shown };
        }
        let status = child.wait().await.context("cannot wait for Podman")?;
        Ok(if status.success() { Ok(last) } else { Err(last.trim_start_matches("Error: ").to_owned()) })
    }
}

/// What a command prints, while our other tasks go on.
pub async fn output_of(mut command: Command, failure: String) -> Result<String> {
    let output = tokio::task::spawn_blocking(move || command.output()).await.context(&failure)?.map_err(cannot_run)?;
    let last = |bytes: &[u8]| text::line(String::from_utf8_lossy(bytes).lines().last().unwrap_or_default(), 2048);
    match output.status.success() {
        true => Ok(last(&output.stdout)),
        false => Err(Error::of_program(failure, last(&output.stderr).trim_start_matches("Error: "))),
    }
}
