//! A command in a box whose input and output are ours, not the user's.
//!
//! Reads hostile input: the guest's events and the command's output.

use std::io::{self, PipeReader, Read, Write};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::transport::{self, Connection};
use super::{MAX_CAUSE_CHARS, WithDeadline};
use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::protocol::{MAX_FROM_BOX_BYTES, Run, SessionEvent, wire};
use crate::text;

#[derive(Clone, Copy)]
pub struct Limits {
    pub output_bytes: u64,
    pub time: Duration,
}

struct Until(PipeReader, Instant);

impl Read for Until {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.1.checked_duration_since(Instant::now()).and_then(|left| Timespec::try_from(left).ok());
        match left.map(|left| poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&left))).transpose()? {
            None | Some(0) => Err(io::ErrorKind::TimedOut.into()),
            Some(_) => self.0.read(buffer),
        }
    }
}

/// False if the box is not running. A command that fails is an error, with what it said.
pub fn run(
    paths: &Paths,
    name: &BoxName,
    run: &Run,
    mut input: impl Read + Send + 'static,
    output: &mut impl Write,
    limits: Limits,
) -> Result<bool> {
    let Some((connection, _)) = transport::open(paths, name, run, false)? else { return Ok(false) };
    let Connection { control: _control, events, stdin: (_, mut stdin), stdout, stderr } = connection;
    let deadline = Instant::now() + limits.time;
    let event = || wire::read(WithDeadline(&events, deadline), MAX_FROM_BOX_BYTES);
    match event() {
        Ok(SessionEvent::Started { .. }) => {}
        Ok(SessionEvent::Failed { cause }) => return Err(Error::new(text::line(&cause, MAX_CAUSE_CHARS))),
        Err(error) if Instant::now() < deadline && error.kind() != io::ErrorKind::InvalidData => return Ok(false),
        _ => return Err(Error::new(format!("{name} did not start the command"))),
    }
    // Not joined: the box may never read.
    std::thread::spawn(move || io::copy(&mut input, &mut stdin));
    let complaint = std::thread::spawn(move || {
        let mut said = Vec::new();
        if let Some(mut stderr) = stderr.map(|pipe| Until(pipe, deadline)) {
            let _ = (&mut stderr).take(MAX_CAUSE_CHARS as u64).read_to_end(&mut said);
            let _ = io::copy(&mut stderr, &mut io::sink());
        }
        said
    });
    let copied = io::copy(&mut Until(stdout, deadline).take(limits.output_bytes + 1), output);
    if copied.context(format_args!("cannot read from {name}"))? > limits.output_bytes {
        return Err(Error::new(format!("{name} sent more than the limit of {} bytes", limits.output_bytes)));
    }
    match event() {
        Ok(SessionEvent::Exited { status: 0 }) => Ok(true),
        Ok(SessionEvent::Exited { status }) => {
            let said = complaint.join().unwrap_or_default();
            let said = text::line(&String::from_utf8_lossy(said.trim_ascii()).replace('\n', "; "), MAX_CAUSE_CHARS);
            Err(Error::new(format!("in {name}: {}", if said.is_empty() { format!("status {status}") } else { said })))
        }
        _ => Err(Error::new(format!("{name} did not finish the command"))),
    }
}
