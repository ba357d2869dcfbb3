//! The host's side of one command in a box.
//!
//! Reads hostile input: the guest's events and the command's output. The box gets only fresh pipes
//! and a fresh socket, which lead here directly, so a session outlives its supervisor.

pub mod piped;
pub mod raw_mode;
mod relay;
mod signals;
mod transport;
pub mod unattended;

use std::io::{self, IsTerminal};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
use rustix::process::Pid;

use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::terminal;
use crate::name::BoxName;
use crate::protocol::{MAX_FROM_BOX_BYTES, Run, SessionEvent, SessionOrder, Terminal, wire};
use crate::supervisor::control::{Follow, MAX_REPLY_BYTES, Reply};
use crate::{definition, text};
use raw_mode::RawMode;
use relay::Relays;
use signals::Signals;
use transport::Connection;

/// How long the guest may take over the rest of a message that it has begun, or to take one of ours.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_CAUSE_CHARS: usize = 1024;

pub struct Session {
    connection: Connection,
    has_terminal: bool,
    pub warnings: Vec<String>,
}

/// A command gets a terminal only if the user is at one: not in a pipeline, and not as a background job.
pub fn wanted_terminal() -> Option<Terminal> {
    let in_background = rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(is_other_group);
    (io::stdin().is_terminal() && io::stdout().is_terminal() && !in_background)
        .then(|| Terminal { size: raw_mode::size(), takes_stderr: io::stderr().is_terminal() })
}

impl Session {
    /// `None` if the box is not running, or stopped before it took the order.
    pub fn open(paths: &Paths, name: &BoxName, run: &Run) -> Result<Option<Self>> {
        let opened = transport::open(paths, name, run, relay::outputs_are_one_file())?;
        Ok(opened.map(|(connection, warnings)| Self { connection, has_terminal: run.terminal.is_some(), warnings }))
    }

    /// Relays until the command ends, and returns its status. `None` if the box stopped before it began.
    pub fn attend(
        self,
        paths: &Paths,
        allowed: definition::terminal::Terminal,
        notify: &dyn Fn(&str),
    ) -> Result<Option<u8>> {
        let Connection { control, events, stdin, stdout, stderr } = self.connection;
        let _lent = terminal::lend_to_box(paths)?;
        // Nothing is read from the user's input until the command is known to run.
        let first = match wire::read(&events, MAX_FROM_BOX_BYTES) {
            Err(error) if error.kind() != io::ErrorKind::InvalidData => return Ok(None),
            other => other.context("the box broke the protocol")?,
        };
        let mut signals = Signals::catch(self.has_terminal).context("cannot catch signals")?;
        let _ = events.set_write_timeout(Some(STALL_TIMEOUT));
        let raw_mode = self.has_terminal.then(RawMode::enter).transpose().context("cannot set up the terminal")?;
        let input = (matches!(first, SessionEvent::Started { .. }) && (self.has_terminal || !shares_keyboard()))
            .then_some(stdin);
        let relays = Relays::start(input, stdout, stderr, allowed).context("cannot relay the command's streams")?;

        let mut control = Some(control);
        let last = match first {
            SessionEvent::Started { pid } => {
                let _ = control.iter().try_for_each(|control| wire::write(control, &Follow { pid }));
                if self.has_terminal {
                    // The terminal may have changed while the box was starting.
                    let _ = wire::write(&events, &SessionOrder::Resize(raw_mode::size()));
                }
                wait_for_end(&events, &mut control, &mut signals, notify)
            }
            last => Ok(last),
        };
        signals.release();
        let (still_written, write_failure) = relays.finish();
        transport::discard(&events, &still_written);
        // The supervisor closes its end once it has sent what it has.
        let _ = control.iter().try_for_each(|control| control.shutdown(std::net::Shutdown::Write));
        while control.as_ref().is_some_and(is_soon_readable) {
            show_notice(&mut control, notify);
        }
        drop(raw_mode);
        match (last?, write_failure) {
            (_, Some(error)) => Err(error).context("cannot write the command's output"),
            (SessionEvent::Exited { status }, _) => Ok(Some(status)),
            (SessionEvent::Failed { cause }, _) => Err(Error::new(text::line(&cause, MAX_CAUSE_CHARS))),
            (SessionEvent::Started { .. }, _) => Err(Error::new("the box broke the protocol")),
        }
    }
}

/// One deadline for all reads, so that a message cannot be dripped in for ever.
struct WithDeadline<'a>(&'a UnixStream, Instant);

impl io::Read for WithDeadline<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // No time left is an error too.
        self.0.set_read_timeout(Some(self.1.saturating_duration_since(Instant::now())))?;
        self.0.read(buffer)
    }
}

/// As in `enter … | sudo tee`, where what the user types is meant for the other program.
fn shares_keyboard() -> bool {
    let own = rustix::process::getpid();
    let Some(group) = process_group(own) else { return false };
    let is_piped = || rustix::fs::fstat(io::stdout()).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_fifo());
    let others = || {
        std::fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
    };
    io::stdin().is_terminal() && is_piped() && others().any(|pid| pid != own && process_group(pid) == Some(group))
}

/// Not by `getpgrp`: a group led from outside our pid namespace is 0, on which rustix panics.
fn is_other_group(group: Pid) -> bool {
    process_group(rustix::process::getpid()).is_some_and(|own| own != group.as_raw_pid())
}

fn process_group(pid: Pid) -> Option<i32> {
    let stat = std::fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(2)?.parse().ok()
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
    signals: &mut Signals,
    notify: &dyn Fn(&str),
) -> Result<SessionEvent> {
    loop {
        let mut sources = vec![PollFd::new(events, PollFlags::IN), PollFd::new(signals.wakeups(), PollFlags::IN)];
        sources.extend(control.iter().map(|control| PollFd::new(control, PollFlags::IN)));
        rustix::io::retry_on_intr(|| poll(&mut sources, signals.patience().as_ref()))
            .context("cannot wait for the command")?;
        let ready: Vec<bool> = sources.iter().map(|source| !source.revents().is_empty()).collect();
        if ready[0] {
            return wire::read(WithDeadline(events, Instant::now() + STALL_TIMEOUT), MAX_FROM_BOX_BYTES)
                .map_err(|_| Error::new("the box stopped while the command was running"));
        }
        for order in signals.orders() {
            let _ = wire::write(events, &order);
        }
        if let Some(status) = signals.given_up() {
            let _ = events.shutdown(std::net::Shutdown::Both);
            return Ok(SessionEvent::Exited { status });
        }
        if ready.get(2) == Some(&true) {
            show_notice(control, notify);
        }
    }
}
