//! A command whose input and output are ours, and not the user's.
//!
//! Reads hostile input: the command's output.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::transport::Pipes;
use super::{Flow, MAX_CAUSE_CHARS};
use crate::error::{Context, Error, Result};
use crate::name::BoxName;
use crate::progress::Progress;
use crate::text;

/// A longer line is shown in parts.
const MAX_LINE_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub struct Limits {
    pub output_bytes: u64,
    pub time: Duration,
}

pub struct Capture<'a> {
    /// Taken only once the command runs.
    pub input: Option<Box<dyn Read + Send>>,
    pub output: &'a mut dyn Write,
    pub limits: Limits,
}

/// Takes a pipe's bytes, and an empty slice at the end.
type Sink<'a> = Box<dyn FnMut(&[u8]) -> Result<()> + 'a>;

pub struct Unattended<'a> {
    open: Vec<(PipeReader, Sink<'a>)>,
    deadline: Option<Instant>,
}

fn feed(stdin: Option<(PipeReader, PipeWriter)>, input: Option<Box<dyn Read + Send>>) {
    if let Some(((_, mut stdin), mut input)) = stdin.zip(input) {
        // Not joined: the box may never read.
        std::thread::spawn(move || io::copy(&mut input, &mut stdin));
    }
}

impl<'a> Unattended<'a> {
    pub fn shown(pipes: Pipes, input: Option<File>, progress: &'a dyn Progress) -> Self {
        feed(pipes.stdin, input.map(|file| Box::new(file) as _));
        let mut line = Vec::new();
        let show = move |bytes: &[u8]| {
            for byte in bytes.iter().map(Some).chain(bytes.is_empty().then_some(None)) {
                line.extend(byte);
                if !line.is_empty() && (byte.is_none_or(|byte| *byte == b'\n') || line.len() == MAX_LINE_BYTES) {
                    progress.output(&text::build_line(&std::mem::take(&mut line)));
                }
            }
            Ok(())
        };
        Self { open: vec![(pipes.stdout, Box::new(show))], deadline: None }
    }

    /// `complaint` gets the start of the command's standard error.
    pub fn captured(pipes: Pipes, capture: &'a mut Capture, complaint: &'a mut Vec<u8>, name: &'a BoxName) -> Self {
        feed(pipes.stdin, capture.input.take());
        let (Limits { output_bytes, time }, mut total) = (capture.limits, 0);
        let store: Sink = Box::new(move |bytes| {
            total += bytes.len() as u64;
            if total > output_bytes {
                return Err(Error::new(format!("{name} sent more than the limit of {output_bytes} bytes")));
            }
            capture.output.write_all(bytes).context(format_args!("cannot read from {name}"))
        });
        let keep: Sink = Box::new(|bytes| {
            complaint.extend(bytes.iter().take(MAX_CAUSE_CHARS - complaint.len()));
            Ok(())
        });
        let open = [pipes.stdout].into_iter().chain(pipes.stderr).zip([store, keep]).collect();
        Self { open, deadline: Some(Instant::now() + time) }
    }

    /// Takes what is in the pipes now, and never waits for more.
    fn drain(&mut self) -> Result<()> {
        for (pipe, mut sink) in std::mem::take(&mut self.open) {
            let mut buffer = vec![0; (rustix::io::ioctl_fionread(&pipe).unwrap_or(0) as usize).max(1)];
            let read = rustix::io::ioctl_fionbio(&pipe, true).and_then(|()| rustix::io::read(&pipe, &mut buffer[..]));
            if !matches!(read, Err(Errno::AGAIN | Errno::INTR)) {
                sink(&buffer[..read.unwrap_or(0)])?;
            }
            self.open.extend(matches!(read, Ok(1..) | Err(Errno::AGAIN | Errno::INTR)).then_some((pipe, sink)));
        }
        Ok(())
    }
}

impl Flow for Unattended<'_> {
    fn waits_for(&self) -> (Vec<BorrowedFd<'_>>, Option<Instant>) {
        (self.open.iter().map(|(pipe, _)| pipe.as_fd()).collect(), self.deadline)
    }

    fn advance(&mut self, _: &UnixStream) -> Result<Option<u8>> {
        match self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            true => Err(Error::new("the command in the box timed out")),
            false => self.drain().map(|()| None),
        }
    }

    fn finish(&mut self, _: u64) -> (Vec<PipeReader>, Result<()>) {
        let drained = self.drain().and_then(|()| self.open.iter_mut().try_for_each(|(_, sink)| sink(&[])));
        (self.open.drain(..).map(|(pipe, _)| pipe).collect(), drained)
    }
}
