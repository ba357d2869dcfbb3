//! How a session's streams reach the guest: as descriptors, by way of the supervisor.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use crate::error::{Context, Error, Result};
use crate::host::desktop::Desktop;
use crate::host::paths::Paths;
use crate::host::socket;
use crate::name::BoxName;
use crate::protocol::{Run, SessionOrder, VERSION, wire};
use crate::supervisor::control::{DETACHING_VERSION, MAX_REPLY_BYTES, REPLY_TIME, Reply, Request};

pub struct Connection {
    pub control: UnixStream,
    pub events: UnixStream,
    pub pipes: Pipes,
    /// The supervisor's.
    pub warnings: Vec<String>,
}

pub struct Pipes {
    /// Both ends: ours shows what the command left unread.
    pub stdin: Option<(PipeReader, PipeWriter)>,
    pub stdout: PipeReader,
    /// `None` when it shares the pipe of standard output.
    pub stderr: Option<PipeReader>,
}

/// `None` if no supervisor took the request.
pub fn open(paths: &Paths, name: &BoxName, run: &Run, merge_outputs: bool) -> Result<Option<Connection>> {
    let Ok(control) = socket::connect_to_helper(&paths.control_socket(name)) else { return Ok(None) };
    let make = || {
        io::Result::Ok((UnixStream::pair()?, io::pipe()?, io::pipe()?, (!merge_outputs).then(io::pipe).transpose()?))
    };
    let ((events, far_events), stdin, (stdout, far_stdout), stderr) = make().context("cannot make pipes")?;
    let (stderr, far_stderr) = stderr.unzip();
    let far_stderr = far_stderr.as_ref().unwrap_or(&far_stdout);
    let fds = [far_events.as_fd(), stdin.0.as_fd(), far_stdout.as_fd(), far_stderr.as_fd()];
    let version = if run.detached.is_some() { DETACHING_VERSION } else { VERSION };
    let request = Request::Enter { version, run: Box::new(run.clone()), desktop: Desktop::from_env() };
    // A supervisor that dies before replying may have passed the order on, so the guest's word decides.
    if wire::write_with_fds(&control, &request, &fds).is_err() {
        return Ok(None);
    }
    let _ = control.set_read_timeout(Some(REPLY_TIME));
    let warnings = match wire::read(&control, MAX_REPLY_BYTES) {
        Ok(Reply::Accepted { warnings }) => warnings,
        Ok(Reply::Refused(error)) => return Err(error),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            return Err(Error::new(format!("the supervisor of {name} does not answer"))
                .hint(format!("run `litterbox stop {name}`")));
        }
        _ => Vec::new(),
    };
    Ok(Some(Connection { control, events, pipes: Pipes { stdin: Some(stdin), stdout, stderr }, warnings }))
}

/// Leaves pipes to the guest, so that a detached program can go on writing to them.
pub fn discard(events: &UnixStream, pipes: &[PipeReader]) {
    let fds: Vec<BorrowedFd> = pipes.iter().map(AsFd::as_fd).collect();
    if !fds.is_empty() {
        let _ = wire::write_with_fds(events, &SessionOrder::Discard, &fds);
    }
}
