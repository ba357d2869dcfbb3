//! A terminal of the box's own, relayed over the session's pipes.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Uid};
use rustix::pty::OpenptFlags;
use rustix::termios::{self, InputModes, OptionalActions, Winsize};

use crate::protocol::Size;

/// More than a terminal can hold, so only a program that stays behind reaches it.
pub const MAX_BYTES_AFTER_EXIT: usize = 256 << 10;

pub struct Pty {
    master: Arc<File>,
    /// Dropped to tell both relays that the command has ended.
    running: PipeWriter,
    output: JoinHandle<io::Result<()>>,
}

/// Returns the master, which never blocks, and the end for the command.
pub fn open(size: Size, owner: u32) -> io::Result<(File, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&master)?;
    let inner = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
    rustix::fs::fchown(&inner, Some(Uid::from_raw(owner)), None)?;
    let mut modes = termios::tcgetattr(&inner)?;
    modes.input_modes |= InputModes::IUTF8;
    termios::tcsetattr(&inner, OptionalActions::Now, &modes)?;
    rustix::io::ioctl_fionbio(&master, true)?;
    let master = File::from(master);
    resize(&master, size);
    Ok((master, inner))
}

pub fn resize(master: &File, size: Size) {
    let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: size.width, ws_ypixel: size.height };
    let _ = termios::tcsetwinsize(master, size);
}

impl Pty {
    /// Also returns the end for the command.
    pub fn open(size: Size, owner: u32, input: OwnedFd, output: OwnedFd) -> io::Result<(Self, OwnedFd)> {
        let (master, inner) = open(size, owner)?;
        let master = Arc::new(master);
        let (ended, running) = io::pipe()?;
        let (to_command, ended_too) = (Arc::clone(&master), ended.try_clone()?);
        thread::Builder::new().spawn(move || relay_input(&input.into(), &to_command, &ended_too))?;
        // Holding the inner end keeps the master readable while a command closes and reopens its terminal.
        let (from_command, held) = (Arc::clone(&master), inner.try_clone()?);
        let output = thread::Builder::new().spawn(move || {
            let _held = held;
            relay_output(&from_command, &output.into(), &ended)
        })?;
        Ok((Self { master, running, output }, inner))
    }

    pub fn resize(&self, size: Size) {
        resize(&self.master, size);
    }

    pub fn foreground(&self) -> Option<Pid> {
        termios::tcgetpgrp(&self.master).ok()
    }

    /// Returns once the command's last output has been passed on.
    pub fn finish(self) {
        drop(self.running);
        let _ = self.output.join();
    }
}

/// Waits for `fd`; false if the command ended instead.
fn wait(fd: impl AsFd, flags: PollFlags, ended: &PipeReader) -> io::Result<bool> {
    let mut ready = [PollFd::new(&fd, flags), PollFd::new(ended, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut ready, None))?;
    Ok(ready[1].revents().is_empty())
}

pub fn relay_input(mut input: &File, mut master: &File, ended: &PipeReader) -> io::Result<()> {
    let mut buffer = [0; 4096];
    while wait(input, PollFlags::IN, ended)? {
        let length = input.read(&mut buffer)?;
        if length == 0 {
            break;
        }
        let mut rest = &buffer[..length];
        while !rest.is_empty() && wait(master, PollFlags::OUT, ended)? {
            match master.write(rest) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => rest = &rest[written?..],
            }
        }
    }
    Ok(())
}

fn relay_output(mut master: &File, mut output: &File, ended: &PipeReader) -> io::Result<()> {
    let mut buffer = [0; 16 << 10];
    let mut after_exit = 0;
    while after_exit < MAX_BYTES_AFTER_EXIT {
        let running = wait(master, PollFlags::IN, ended)?;
        match master.read(&mut buffer) {
            Ok(length @ 1..) => {
                output.write_all(&buffer[..length])?;
                after_exit += if running { 0 } else { length };
            }
            Err(error) if running && error.kind() == io::ErrorKind::WouldBlock => {}
            _ => break,
        }
    }
    Ok(())
}
