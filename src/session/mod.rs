//! The host's side of one command in a box.
//!
//! Reads hostile input: the guest's events and the command's output. The box gets only fresh pipes
//! and a fresh socket, which lead here directly, so a session outlives its supervisor.

mod attended;
pub mod raw_mode;
mod relay;
mod signals;
mod transport;
mod unattended;

use std::io::{self, IsTerminal, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use attended::Attended;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use transport::Connection;
use unattended::Unattended;

use crate::error::{Context, Error, Result};
use crate::host::detach_key::DetachKey;
use crate::host::paths::Paths;
use crate::host::terminal;
use crate::name::BoxName;
use crate::progress::Progress;
use crate::protocol::wire::WithDeadline;
use crate::protocol::{MAX_FROM_BOX_BYTES, Run, SessionEvent, wire};
use crate::supervisor::control::{Follow, MAX_REPLY_BYTES, Reply};
use crate::{definition, text};

pub use attended::{is_pipe, wanted_terminal};
pub use unattended::{Capture, Limits};

/// How long the guest may take over the rest of a message that it has begun, or to take one of ours.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_CAUSE_CHARS: usize = 1024;

/// Where a command's input comes from, and where its output goes.
pub enum Streams<'a> {
    /// The user's own, with what may pass to their terminal.
    Users(definition::terminal::Terminal),
    /// The same for a detached session, with the key that leaves it.
    Attached(definition::terminal::Terminal, Option<DetachKey>),
    /// The user's own output, and no input.
    Printed(definition::terminal::Terminal),
    /// At most a file as input, and the output is shown as progress.
    Shown(Option<std::fs::File>),
    Captured(Capture<'a>),
}

pub enum Outcome {
    Succeeded,
    /// The complaint is the start of a captured command's standard error, safe to show.
    Failed {
        status: u8,
        complaint: String,
    },
    /// The user has left it running, with the detach key.
    Left,
}

impl Outcome {
    pub fn status(&self) -> u8 {
        if let Self::Failed { status, .. } = self { *status } else { 0 }
    }
}

/// What moves a running command's bytes, for one kind of [`Streams`].
trait Flow {
    /// [`Self::advance`] is due when one of these can be read, or at that time.
    fn waits_for(&self) -> (Vec<BorrowedFd<'_>>, Option<Instant>);
    /// A status gives up on the command.
    fn advance(&mut self, events: &UnixStream) -> Result<Option<u8>>;
    /// Passes on the last output. Returns the pipes that some other process may still write to.
    fn finish(&mut self, unread_input: u64) -> (Vec<PipeReader>, Result<()>);
    /// Whether the user has pressed the detach key.
    fn was_left(&self) -> bool {
        false
    }
}

/// `None` if the box is not running, or stopped before the command began. `warnings` are shown only if it answers.
pub fn run(
    paths: &Paths,
    name: &BoxName,
    run: &Run,
    streams: &mut Streams,
    warnings: &[String],
    progress: &dyn Progress,
) -> Result<Option<Outcome>> {
    let (is_users, merges_outputs, time) = match streams {
        Streams::Users(_) | Streams::Attached(..) | Streams::Printed(_) => (true, relay::outputs_are_one_file(), None),
        Streams::Shown(_) => (false, true, None),
        Streams::Captured(capture) => (false, false, Some(capture.limits.time)),
    };
    let Some(connection) = transport::open(paths, name, run, merges_outputs)? else { return Ok(None) };
    let Connection { control, events, mut pipes, .. } = connection;
    // A captured command is a step of some other work, with which notices about the box have nothing to do.
    let mut control = (!matches!(streams, Streams::Captured(_))).then_some(control);
    warnings.iter().chain(&connection.warnings).filter(|_| control.is_some()).for_each(|it| progress.warn(it));
    let notify = |line: &str| if is_users { progress.notice(line) } else { progress.warn(line) };
    let _lent = is_users.then(|| progress.pause()).map(|()| terminal::lend_to_box(paths)).transpose()?;
    let first = match wire::read(WithDeadline(&events, time.map(|time| Instant::now() + time)), MAX_FROM_BOX_BYTES) {
        Err(error) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
            return Ok(None);
        }
        other => other.context("the box broke the protocol")?,
    };
    let _ = events.set_write_timeout(Some(STALL_TIMEOUT));
    // No input is read for a command that does not run.
    pipes.stdin.take_if(|_| !matches!(first, SessionEvent::Started { .. }) || matches!(streams, Streams::Printed(_)));
    let mut said = Vec::new();
    let mut flow: Box<dyn Flow> = match streams {
        Streams::Users(allowed) | Streams::Printed(allowed) => {
            Box::new(Attended::begin(pipes, &events, run.terminal.is_some(), *allowed, None)?)
        }
        Streams::Attached(allowed, key) => Box::new(Attended::begin(pipes, &events, true, *allowed, *key)?),
        Streams::Shown(input) => Box::new(Unattended::shown(pipes, input.take(), progress)),
        Streams::Captured(capture) => Box::new(Unattended::captured(pipes, capture, &mut said, name)),
    };
    let last = match first {
        SessionEvent::Started { pid } => {
            let follow = Follow { pid, is_on_terminal: is_users && io::stderr().is_terminal() };
            let _ = control.iter().try_for_each(|control| wire::write(control, &follow));
            wait_for_end(&events, &mut control, &mut *flow, &notify)
        }
        last => Ok(last),
    };
    let (still_written, written) =
        flow.finish(if let Ok(SessionEvent::Exited { unread_input, .. }) = last { unread_input } else { 0 });
    transport::discard(&events, &still_written);
    // The supervisor closes its end once it has sent what it has.
    let _ = control.iter().try_for_each(|control| control.shutdown(std::net::Shutdown::Write));
    while control.as_ref().is_some_and(is_soon_readable) {
        show_notice(&mut control, &notify);
    }
    let was_left = flow.was_left();
    drop(flow);
    let complaint = text::line(&String::from_utf8_lossy(said.trim_ascii()).replace('\n', "; "), MAX_CAUSE_CHARS);
    match last.and_then(|last| written.map(|()| last))? {
        _ if was_left => Ok(Some(Outcome::Left)),
        SessionEvent::Exited { status: 0, .. } => Ok(Some(Outcome::Succeeded)),
        SessionEvent::Exited { status, .. } => Ok(Some(Outcome::Failed { status, complaint })),
        SessionEvent::Failed { cause } => Err(Error::new(text::line(&cause, MAX_CAUSE_CHARS))),
        SessionEvent::Started { .. } => Err(Error::new("the box broke the protocol")),
    }
}

/// The box does not stop by itself until this is dropped. `guest` is the command that runs its guest.
pub fn keep_awake(paths: &Paths, name: &BoxName, guest: &[String]) -> Result<impl Sized + use<>> {
    transport::open(paths, name, &Run::of(guest.iter().map(String::as_str).chain(["hold"])), true)
}

fn time_until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}

fn is_soon_readable(socket: &UnixStream) -> bool {
    poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&Timespec { tv_sec: 0, tv_nsec: 200_000_000 })) == Ok(1)
}

/// Forgets the control socket once its supervisor has gone.
fn show_notice(control: &mut Option<UnixStream>, notify: &dyn Fn(&str)) {
    match control.as_ref().map(|control| wire::read(control, MAX_REPLY_BYTES)) {
        Some(Ok(Reply::Notice(line))) => notify(&line),
        _ => *control = None,
    }
}

fn wait_for_end(
    events: &UnixStream,
    control: &mut Option<UnixStream>,
    flow: &mut dyn Flow,
    notify: &dyn Fn(&str),
) -> Result<SessionEvent> {
    loop {
        let (own, deadline) = flow.waits_for();
        let sources = [events].into_iter().chain(&*control).map(AsFd::as_fd).chain(own);
        let mut sources: Vec<PollFd> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let patience = || deadline.and_then(|deadline| Timespec::try_from(time_until(deadline)).ok());
        rustix::io::retry_on_intr(|| poll(&mut sources, patience().as_ref())).context("cannot wait for the command")?;
        let ready: Vec<bool> = sources.iter().map(|source| !source.revents().is_empty()).collect();
        if ready[0] {
            return wire::read(WithDeadline(events, Some(Instant::now() + STALL_TIMEOUT)), MAX_FROM_BOX_BYTES)
                .map_err(|_| Error::new("the box stopped while the command was running, or its link broke"));
        }
        if let Some(status) = flow.advance(events)? {
            let _ = events.shutdown(std::net::Shutdown::Both);
            return Ok(SessionEvent::Exited { status, unread_input: 0 });
        }
        if control.is_some() && ready[1] {
            show_notice(control, notify);
        }
    }
}
