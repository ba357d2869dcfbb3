//! Copies bytes between the user's streams and the command's pipes.
//!
//! `splice` would lend the box pages of the user's files, in which it could watch later changes.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, SeekFrom};
use rustix::io::Errno;
use rustix::pipe::{fcntl_getpipe_size, fcntl_setpipe_size};
use rustix::stdio;
use rustix::termios::{self, QueueSelector};

use crate::definition::terminal::Terminal;
use crate::gate::terminal::Filter;
use crate::host::detach_key::DetachKey;

const SMALL_BUFFER: usize = 16 << 10;
/// For bulk data only: large pipes count against a per-user limit.
const LARGE_BUFFER: usize = 256 << 10;
const LARGE_PIPE: usize = 1 << 20;
/// Room for a large paste that a program is slow to read. Further keys are dropped.
const MAX_UNSENT_KEYS: usize = 16 << 20;
/// A background job cannot wait for its turn at the terminal in any other way.
const BACKGROUND_RETRY: Duration = Duration::from_millis(200);

/// For a terminal to answer what the box asked it last.
const REPLY_TIME: Duration = Duration::from_millis(100);

type Output = JoinHandle<io::Result<Option<PipeReader>>>;

pub struct Relays {
    /// Dropped when the command has ended.
    running: PipeWriter,
    outputs: Vec<Output>,
    /// Only input from a file is waited for; a read from anything else may never return.
    file_input: Option<JoinHandle<(PipeReader, u64, u64)>>,
}

/// As after `2>&1`, when one pipe for both keeps their lines in order.
pub fn outputs_are_one_file() -> bool {
    let identity = |fd: BorrowedFd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
    identity(stdio::stdout()) == identity(stdio::stderr())
}

impl Relays {
    /// The pipe of `leaving` gets a byte when its key is pressed.
    pub fn start(
        stdin: Option<(PipeReader, PipeWriter)>,
        leaving: Option<(DetachKey, PipeWriter)>,
        stdout: PipeReader,
        stderr: Option<PipeReader>,
        allowed: Terminal,
    ) -> io::Result<Self> {
        let (ended, running) = io::pipe()?;
        let ended = Arc::new(ended);
        let mut outputs = Vec::new();
        for (pipe, user) in [(Some(stdout), stdio::stdout()), (stderr, stdio::stderr())] {
            let ended = Arc::clone(&ended);
            let relay = |pipe| thread::Builder::new().spawn(move || relay_filtered(pipe, user, allowed, &ended));
            outputs.extend(pipe.map(relay).transpose()?);
        }
        let is_file =
            rustix::fs::fstat(stdio::stdin()).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file());
        let relay = move |pipe: (PipeReader, PipeWriter)| match leaving {
            Some((key, pressed)) => {
                let _ = relay_keys(&pipe.1, key, &ended).then(|| rustix::io::write(pressed, &[0]));
                (pipe.0, 0, 0)
            }
            None => relay_input(pipe, &ended),
        };
        let input = stdin.map(|pipe| thread::Builder::new().spawn(move || relay(pipe))).transpose()?;
        Ok(Self { running, outputs, file_input: input.filter(|_| is_file) })
    }

    /// Passes on what the command wrote before it ended. Returns the pipes that some other process
    /// still holds, and any failure to write, such as a full disk.
    pub fn finish(self, unread_input: u64) -> (Vec<PipeReader>, Option<io::Error>) {
        drop(self.running);
        if let Some(Ok((far_end, taken, unsent))) = self.file_input.map(JoinHandle::join) {
            // What the command left of a file stays for the script's next command, as in `while read … done < list`.
            let unread = unread_input.saturating_add(unsent + rustix::io::ioctl_fionread(far_end).unwrap_or(0));
            let _ = rustix::fs::seek(stdio::stdin(), SeekFrom::Current(-(unread.min(taken) as i64)));
        }
        let (mut still_written, mut failure) = (Vec::new(), None);
        for outcome in self.outputs.into_iter().flat_map(JoinHandle::join) {
            match outcome {
                Ok(pipe) => still_written.extend(pipe),
                Err(error) => failure = Some(error),
            }
        }
        (still_written, failure)
    }
}

/// Waits for `fd`; false if the command ended instead.
fn wait(fd: BorrowedFd, flags: PollFlags, ended: &PipeReader) -> bool {
    let mut ready = [PollFd::new(&fd, flags), PollFd::new(ended, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut ready, None)).is_ok() && ready[1].revents().is_empty()
}

/// The user's stream grows too if it is a pipe: at its usual size, waking each other costs more than the copying.
fn grow_if_full(buffer: &mut Vec<u8>, used: usize, streams: [BorrowedFd; 2]) {
    if used == SMALL_BUFFER && buffer.len() == SMALL_BUFFER {
        buffer.resize(LARGE_BUFFER, 0);
        for pipe in streams.into_iter().filter(|it| fcntl_getpipe_size(it).is_ok_and(|size| size < LARGE_PIPE)) {
            let _ = fcntl_setpipe_size(pipe, LARGE_PIPE);
        }
    }
}

/// Returns the pipe, how much was taken from the user, and how much of that never entered the pipe.
fn relay_input((far_end, pipe): (PipeReader, PipeWriter), ended: &PipeReader) -> (PipeReader, u64, u64) {
    let user = stdio::stdin();
    let _ = rustix::io::ioctl_fionbio(&pipe, true);
    let mut buffer = vec![0; SMALL_BUFFER];
    let (mut taken, mut unsent): (usize, usize) = (0, 0);
    while unsent == 0 && wait(user, PollFlags::IN, ended) {
        let length = match rustix::io::read(user, &mut buffer[..]) {
            Ok(length @ 1..) => length,
            Err(Errno::INTR | Errno::AGAIN) => continue,
            Err(Errno::IO) if user.is_terminal() => {
                thread::sleep(BACKGROUND_RETRY);
                continue;
            }
            _ => break,
        };
        (taken, unsent) = (taken + length, length);
        while unsent > 0 {
            match rustix::io::write(&pipe, &buffer[length - unsent..length]) {
                Ok(written) => unsent -= written,
                Err(Errno::INTR | Errno::AGAIN) if wait(pipe.as_fd(), PollFlags::OUT, ended) => {}
                Err(_) => break,
            }
        }
        grow_if_full(&mut buffer, length, [pipe.as_fd(), user]);
    }
    (far_end, taken as u64, unsent as u64)
}

/// Returns whether `key` was pressed. It goes on reading while the box does not, so that no box can hold the key off.
fn relay_keys(pipe: &PipeWriter, key: DetachKey, ended: &PipeReader) -> bool {
    let (user, mut buffer, mut unsent) = (stdio::stdin(), [0; SMALL_BUFFER], VecDeque::new());
    let _ = rustix::io::ioctl_fionbio(pipe, true);
    loop {
        let room = if unsent.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        let mut ready = [PollFd::new(&user, PollFlags::IN), PollFd::new(ended, PollFlags::IN), PollFd::new(pipe, room)];
        if rustix::io::retry_on_intr(|| poll(&mut ready, None)).is_err() || !ready[1].revents().is_empty() {
            return false;
        }
        let length = match (!ready[0].revents().is_empty()).then(|| rustix::io::read(user, &mut buffer[..])) {
            None | Some(Err(Errno::INTR | Errno::AGAIN)) => 0,
            Some(Ok(length @ 1..)) => length,
            Some(_) => return false,
        };
        let found = key.find_in(&buffer[..length]);
        unsent.extend(buffer[..found.unwrap_or(length)].iter().take(MAX_UNSENT_KEYS - unsent.len()));
        unsent.drain(..rustix::io::write(pipe, unsent.as_slices().0).unwrap_or(0));
        if found.is_some() {
            return true;
        }
    }
}

fn write_all(user: BorrowedFd, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(user, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::INTR | Errno::AGAIN) => drop(poll(&mut [PollFd::new(&user, PollFlags::OUT)], None)),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// A terminal gets only harmless sequences, and its replies to them never reach the user's shell.
fn relay_filtered(
    pipe: PipeReader,
    user: BorrowedFd,
    allowed: Terminal,
    ended: &PipeReader,
) -> io::Result<Option<PipeReader>> {
    if !user.is_terminal() {
        return relay_output(pipe, user, ended, |bytes| write_all(user, bytes));
    }
    let (mut filter, mut passed, mut has_drawn) = (Filter::new(allowed), Vec::new(), false);
    let outcome = relay_output(pipe, user, ended, |bytes| {
        passed.clear();
        filter.apply(bytes, &mut passed);
        has_drawn = true;
        // A terminal that was closed is a reader that has gone.
        write_all(user, &passed).map_err(|_| Errno::PIPE)
    });
    let _ = write_all(user, filter.changed.undoing().as_bytes());
    if has_drawn && !termios::tcgetpgrp(user).is_ok_and(super::attended::is_other_group) {
        thread::sleep(filter.last_query.map_or(Duration::ZERO, |asked| REPLY_TIME.saturating_sub(asked.elapsed())));
        let _ = termios::tcflush(user, QueueSelector::IFlush);
    }
    outcome
}

/// Returns the pipe if a process that stayed behind can still write to it.
fn relay_output(
    pipe: PipeReader,
    user: BorrowedFd,
    ended: &PipeReader,
    mut write: impl FnMut(&[u8]) -> Result<(), Errno>,
) -> io::Result<Option<PipeReader>> {
    // The box can open the pipe for reading too, and must not leave us blocked by emptying it.
    rustix::io::ioctl_fionbio(&pipe, true)?;
    let mut buffer = vec![0; SMALL_BUFFER];
    let mut left_at_end: Option<usize> = None;
    loop {
        if left_at_end.is_none() && !wait(pipe.as_fd(), PollFlags::IN, ended) {
            left_at_end = Some(rustix::io::ioctl_fionread(&pipe)? as usize);
        }
        if left_at_end == Some(0) {
            let mut state = [PollFd::new(&pipe, PollFlags::empty())];
            let has_writer = poll(&mut state, Some(&Timespec::default())) == Ok(0);
            return Ok(has_writer.then_some(pipe));
        }
        let length = match rustix::io::read(&pipe, &mut buffer[..]) {
            Err(Errno::INTR | Errno::AGAIN) => {
                left_at_end = left_at_end.map(|_| 0);
                continue;
            }
            Ok(0) => return Ok(None),
            length => length?,
        };
        left_at_end = left_at_end.map(|left| left.saturating_sub(length));
        match write(&buffer[..length]) {
            Ok(()) => grow_if_full(&mut buffer, length, [pipe.as_fd(), user]),
            // Closing the pipe gives the command the SIGPIPE that it would have got here.
            Err(Errno::PIPE) => return Ok(None),
            Err(error) => return Err(error.into()),
        }
    }
}
