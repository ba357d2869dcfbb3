//! A command that has the user's own streams, terminal and signals.

use std::io::{self, IsTerminal, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::fs::FileType;
use rustix::process::Pid;

use super::Flow;
use super::raw_mode::{self, RawMode};
use super::relay::Relays;
use super::signals::Signals;
use super::transport::Pipes;
use crate::error::{Context, Result};
use crate::host::detach_key::DetachKey;
use crate::protocol::{SessionOrder, Terminal, wire};
use crate::{definition, process};

pub struct Attended {
    signals: Signals,
    relays: Option<Relays>,
    /// Gets a byte when the detach key is pressed.
    leaving: Option<(PipeReader, PipeWriter)>,
    _raw_mode: Option<RawMode>,
}

impl Attended {
    pub fn begin(
        pipes: Pipes,
        events: &UnixStream,
        has_terminal: bool,
        allowed: definition::terminal::Terminal,
        key: Option<DetachKey>,
    ) -> Result<Self> {
        let signals = Signals::catch(has_terminal).context("cannot catch signals")?;
        let _raw_mode = has_terminal.then(RawMode::enter).transpose().context("cannot set up the terminal")?;
        let input = pipes.stdin.filter(|_| has_terminal || !shares_keyboard());
        let leaving = key.map(|_| io::pipe()).transpose().context("cannot make pipes")?;
        let pressed =
            leaving.as_ref().map(|(_, pressed)| pressed.try_clone()).transpose().context("cannot make pipes")?;
        let relays = Relays::start(input, key.zip(pressed), pipes.stdout, pipes.stderr, allowed);
        if has_terminal {
            // The terminal may have changed while the box was starting.
            let _ = wire::write(events, &SessionOrder::Resize(raw_mode::size()));
        }
        Ok(Self { signals, relays: Some(relays.context("cannot relay the command's streams")?), leaving, _raw_mode })
    }
}

impl Flow for Attended {
    fn waits_for(&self) -> (Vec<BorrowedFd<'_>>, Option<Instant>) {
        let leaving = self.leaving.iter().map(|(pressed, _)| pressed.as_fd());
        (leaving.chain([self.signals.wakeups().as_fd()]).collect(), self.signals.deadline())
    }

    fn advance(&mut self, events: &UnixStream) -> Result<Option<u8>> {
        self.signals.orders().iter().for_each(|order| _ = wire::write(events, order));
        Ok(self.signals.given_up().or(self.was_left().then_some(0)))
    }

    fn was_left(&self) -> bool {
        self.leaving.as_ref().is_some_and(|(pressed, _)| rustix::io::ioctl_fionread(pressed).is_ok_and(|it| it > 0))
    }

    fn finish(&mut self, unread_input: u64) -> (Vec<PipeReader>, Result<()>) {
        self.signals.release();
        let (still_written, failure) = self.relays.take().map(|it| it.finish(unread_input)).unwrap_or_default();
        (still_written, failure.map_or(Ok(()), Err).context("cannot write the command's output"))
    }
}

/// A command gets a terminal only if the user is at one: not in a pipeline, and not as a background job.
pub fn wanted_terminal() -> Option<Terminal> {
    let in_background = rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(is_other_group);
    (io::stdin().is_terminal() && io::stdout().is_terminal() && !in_background)
        .then(|| Terminal { size: raw_mode::size(), takes_stderr: io::stderr().is_terminal() })
}

pub fn is_pipe(stream: impl AsFd) -> bool {
    rustix::fs::fstat(stream).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_fifo())
}

/// As in `enter … | sudo tee`, where what the user types is meant for the other program.
fn shares_keyboard() -> bool {
    let own = rustix::process::getpid().as_raw_pid();
    let Some(group) = process_group(own) else { return false };
    io::stdin().is_terminal()
        && is_pipe(io::stdout())
        && process::all().any(|pid| pid != own && process_group(pid) == Some(group))
}

/// Not by `getpgrp`: a group led from outside our pid namespace is 0, on which rustix panics.
pub fn is_other_group(group: Pid) -> bool {
    process_group(rustix::process::getpid().as_raw_pid()).is_some_and(|own| own != group.as_raw_pid())
}

fn process_group(pid: i32) -> Option<i32> {
    process::Stat::of(pid).map(|stat| stat.group)
}
