//! A command that runs without the user: it gets no input, and its output is shown as progress.
//!
//! Reads hostile input: the guest's events and the command's output.

use std::io::{self, PipeReader};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::transport::{self, Connection};
use super::{MAX_CAUSE_CHARS, STALL_TIMEOUT, WithDeadline, show_notice};
use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::progress::Progress;
use crate::protocol::{MAX_FROM_BOX_BYTES, Run, SessionEvent, wire};
use crate::supervisor::control::Follow;
use crate::text;

/// A longer line is shown in parts.
const MAX_LINE_BYTES: usize = 4096;

struct Lines<'a> {
    pipe: PipeReader,
    is_open: bool,
    line: Vec<u8>,
    progress: &'a dyn Progress,
}

impl Lines<'_> {
    /// Shows what is in the pipe now, and never waits for more.
    fn show_waiting(&mut self) {
        let mut buffer = vec![0; (rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) as usize).max(1)];
        let length = match rustix::io::read(&self.pipe, &mut buffer[..]) {
            Ok(length @ 1..) => length,
            Err(Errno::AGAIN | Errno::INTR) => return,
            _ => {
                self.is_open = false;
                0
            }
        };
        for &byte in &buffer[..length] {
            self.line.push(byte);
            if byte == b'\n' || self.line.len() == MAX_LINE_BYTES {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        if !self.line.is_empty() {
            self.progress.output(&text::build_line(&std::mem::take(&mut self.line)));
        }
    }
}

/// The command's status. `None` if the box is not running, or stopped before the command began.
pub fn run(paths: &Paths, name: &BoxName, run: &Run, progress: &dyn Progress) -> Result<Option<u8>> {
    let Some((connection, warnings)) = transport::open(paths, name, run, true)? else { return Ok(None) };
    warnings.iter().for_each(|warning| progress.warn(warning));
    let Connection { control, events, stdin, stdout, .. } = connection;
    drop(stdin);
    rustix::io::ioctl_fionbio(&stdout, true).context("cannot read the command's output")?;
    let _ = events.set_write_timeout(Some(STALL_TIMEOUT));
    let mut lines = Lines { pipe: stdout, is_open: true, line: Vec::new(), progress };
    let (mut control, mut has_started) = (Some(control), false);
    let outcome = loop {
        let mut sources = vec![PollFd::new(&events, PollFlags::IN)];
        sources.extend(control.iter().map(|control| PollFd::new(control, PollFlags::IN)));
        sources.extend(lines.is_open.then(|| PollFd::new(&lines.pipe, PollFlags::IN)));
        rustix::io::retry_on_intr(|| poll(&mut sources, None)).context("cannot wait for the command")?;
        let ready: Vec<bool> = sources.iter().map(|source| !source.revents().is_empty()).collect();
        lines.show_waiting();
        if control.is_some() && ready[1] {
            show_notice(&mut control, &|notice| progress.warn(notice));
        }
        if !ready[0] {
            continue;
        }
        match wire::read(WithDeadline(&events, Instant::now() + STALL_TIMEOUT), MAX_FROM_BOX_BYTES) {
            Ok(SessionEvent::Started { pid }) if !has_started => {
                has_started = true;
                let _ = control.iter().try_for_each(|control| wire::write(control, &Follow { pid }));
            }
            Ok(SessionEvent::Started { .. }) => break Err(Error::new("the box broke the protocol")),
            Ok(SessionEvent::Exited { status }) => break Ok(Some(status)),
            Ok(SessionEvent::Failed { cause }) => break Err(Error::new(text::line(&cause, MAX_CAUSE_CHARS))),
            Err(error) if !has_started && error.kind() != io::ErrorKind::InvalidData => break Ok(None),
            Err(_) => break Err(Error::new("the box stopped while the command was running")),
        }
    };
    lines.end_line();
    transport::discard(&events, &[lines.pipe]);
    outcome
}
