//! Commands whose terminal process 1 keeps. They need no terminal, supervisor or link of the host's to go on.

mod attention;
mod modes;
mod reporting;
mod screen;
mod viewer;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};

use self::attention::{Attention, Census};
use self::screen::Screen;
use self::viewer::Viewer;
pub use self::viewer::attach;
use super::pty::{self, MAX_BYTES_AFTER_EXIT};
use super::reaper::{Child, Reaper};
use crate::protocol::Size;
use crate::protocol::detached::{MAX_RUNNING, SessionId, State};
use crate::sync::lock;

const MAX_UNREPORTED_PROGRAMS: usize = 256;

/// Each stays until the host has its last report.
static SESSIONS: Mutex<BTreeMap<SessionId, Arc<Session>>> = Mutex::new(BTreeMap::new());

struct Session {
    id: SessionId,
    pid: i32,
    master: File,
    shared: Mutex<Shared>,
    /// For a change of the state or the programs.
    news: Condvar,
    /// For a change of the viewer or its bytes, and for the end.
    flow: Condvar,
}

struct Shared {
    screen: Screen,
    attention: Attention,
    viewer: Option<Viewer>,
    /// With whether a terminal saw it.
    end: Option<(State, bool)>,
    programs: Vec<String>,
}

impl Shared {
    fn is_watched(&self) -> bool {
        self.viewer.as_ref().is_some_and(Viewer::keeps_up)
    }

    fn state(&self) -> State {
        match self.end {
            Some((state, _)) => state,
            None if self.is_watched() => State::Attached,
            None => self.attention.state(),
        }
    }
}

/// A terminal for a command that has not started yet.
pub struct Prepared {
    id: SessionId,
    master: File,
    inner: OwnedFd,
    screen: Screen,
}

impl Prepared {
    pub fn new(id: SessionId, size: Size, owner: u32, command: &mut Command) -> io::Result<Self> {
        if lock(&SESSIONS).len() >= MAX_RUNNING {
            return Err(io::Error::other(format!("the box has {MAX_RUNNING} detached sessions, which is the limit")));
        }
        let size = size.usable();
        let (master, inner) = pty::open(size, owner)?;
        command.stdin(inner.try_clone()?).stdout(inner.try_clone()?).stderr(inner.try_clone()?);
        Ok(Self { id, master, inner, screen: Screen::new(size)? })
    }

    pub fn keep(self, child: Child, reaper: &Arc<Reaper>) -> io::Result<()> {
        let Self { id, master, inner, screen } = self;
        let attention = Attention::new(screen.fingerprint());
        let shared = Shared { screen, attention, viewer: None, end: None, programs: Vec::new() };
        let (pid, news, flow) = (child.pid.as_raw_pid(), Condvar::new(), Condvar::new());
        let session = Arc::new(Session { id, pid, master, shared: shared.into(), news, flow });
        let (read, reported, awake, reaper) = (session.clone(), session.clone(), reaper.keep_awake(), reaper.clone());
        thread::Builder::new().spawn(move || {
            // Holding the inner end keeps the master readable while a command closes and reopens its terminal.
            let _held = inner;
            let status = read.read_to_end(&child).unwrap_or(u8::MAX);
            read.end(if reaper.is_stopping() { State::Stopped } else { State::Exited(status) });
        })?;
        lock(&SESSIONS).insert(id, session);
        let report = move || {
            let _awake = awake;
            reporting::until_ended(&reported);
            lock(&SESSIONS).remove(&id);
        };
        thread::Builder::new().spawn(report).map(drop)
    }
}

impl Session {
    /// Returns the command's status.
    fn read_to_end(&self, child: &Child) -> io::Result<u8> {
        let mut census = Census::new(self.pid);
        let (mut buffer, mut unread, mut after_exit, mut has_drawn) = ([0; 16 << 10], Vec::new(), 0, false);
        while after_exit < MAX_BYTES_AFTER_EXIT {
            let is_active = has_drawn || matches!(lock(&self.shared).state(), State::Working | State::Attached);
            let patience = census.time_until_next(is_active);
            if patience.is_zero() {
                self.take_stock(&mut census);
                has_drawn = false;
                continue;
            }
            let mut ready = [PollFd::new(&self.master, PollFlags::IN), PollFd::new(&child.exit, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut ready, patience.try_into().ok().as_ref()))?;
            let is_running = ready[1].revents().is_empty();
            match (&self.master).read(&mut buffer) {
                Ok(length @ 1..) => {
                    unread.extend(&buffer[..length]);
                    self.draw(&take_text(&mut unread));
                    has_drawn = true;
                    after_exit += if is_running { 0 } else { length };
                }
                Err(error) if is_running && error.kind() == io::ErrorKind::WouldBlock => {}
                _ => break,
            }
        }
        let mut status = [0];
        (&child.exit).read_exact(&mut status).map(|()| status[0])
    }

    fn draw(&self, text: &str) {
        let mut shared = self.when_viewer_has_room();
        let (answers, is_watched) = (shared.screen.draw(text), shared.is_watched());
        if shared.screen.take_bell() {
            shared.attention.note_bell();
        }
        shared.viewer.iter_mut().for_each(|viewer| viewer.add(text));
        self.flow.notify_all();
        if !is_watched && !answers.is_empty() {
            let _ = (&self.master).write(answers.as_bytes());
        }
    }

    fn take_stock(&self, census: &mut Census) {
        let (is_computing, programs) = census.take();
        let shared = &mut *lock(&self.shared);
        shared.attention.note(shared.screen.fingerprint(), is_computing);
        shared.programs.extend(programs);
        shared.programs.truncate(MAX_UNREPORTED_PROGRAMS);
        self.news.notify_all();
    }

    fn end(&self, state: State) {
        let mut shared = lock(&self.shared);
        shared.end = Some((state, shared.is_watched()));
        self.news.notify_all();
        self.flow.notify_all();
    }
}

/// Leaves the start of a character whose end has not been read.
fn take_text(bytes: &mut Vec<u8>) -> String {
    let last = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_cut = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
    let rest = bytes.split_off(bytes.len() - if is_cut { last.len() } else { 0 });
    String::from_utf8_lossy(&std::mem::replace(bytes, rest)).into_owned()
}
