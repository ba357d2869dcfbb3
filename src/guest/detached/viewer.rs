//! The one terminal that is attached to a detached session. One that stalls does not hold the command up.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use super::attention::Attention;
use super::{SESSIONS, Session, Shared};
use crate::guest::pty;
use crate::protocol::detached::{SessionId, State};
use crate::protocol::{MAX_FROM_HOST_BYTES, SessionEvent, SessionOrder, Size, wire};
use crate::sync::lock;
use crate::text;

const MAX_UNSENT_BYTES: usize = 64 << 10;
const MAX_STALL: Duration = Duration::from_secs(2);
/// Ends a sequence that was cut, and undoes what the lost output may have undone.
const AFTER_A_GAP: &str = "\x18\x1b[?1049l\x1b[!p\x1b[?1000;1002;1003;1004;1006l\x1b[<99u\x1b[r\x1b[999B\r\n";
/// As a shell reports a command that a hang-up has ended.
const HUNG_UP: u8 = 128 + libc::SIGHUP as u8;

static TURNS: AtomicU64 = AtomicU64::new(0);

pub struct Viewer {
    turn: u64,
    unsent: String,
    /// It gets the screen anew, once it reads again.
    has_gap: bool,
}

impl Viewer {
    pub fn keeps_up(&self) -> bool {
        !self.has_gap
    }

    pub fn add(&mut self, text: &str) {
        self.unsent.push_str(if self.has_gap { "" } else { text });
    }

    fn is_full(&self) -> bool {
        self.unsent.len() > MAX_UNSENT_BYTES
    }
}

/// `size` is `None` without a terminal.
pub fn attach(
    id: SessionId,
    size: Option<Size>,
    socket: &UnixStream,
    input: File,
    mut output: File,
) -> io::Result<SessionEvent> {
    let session =
        lock(&SESSIONS).get(&id).cloned().ok_or_else(|| io::Error::other(format!("session {id} has ended")))?;
    wire::write(socket, &SessionEvent::Started { pid: session.pid })?;
    let Some(size) = size else {
        let transcript = lock(&session.shared).screen.transcript();
        output.write_all(text::without_colours(&transcript).as_bytes())?;
        return Ok(SessionEvent::Exited { status: 0, unread_input: 0 });
    };
    let (turn, redrawing) = session.seat(size);
    let relay = || {
        let (ended, _running) = io::pipe()?;
        let (typed_into, ordered, orders) = (Arc::clone(&session), Arc::clone(&session), socket.try_clone()?);
        thread::Builder::new().spawn(move || pty::relay_input(&input, &typed_into.master, &ended))?;
        thread::Builder::new().spawn(move || ordered.take_orders(turn, &orders))?;
        output.write_all(redrawing.as_bytes())?;
        session.relay_output(turn, &output)
    };
    let relayed = relay();
    session.unseat(turn);
    relayed.map(|status| SessionEvent::Exited { status, unread_input: 0 })
}

impl Shared {
    fn viewer(&mut self, turn: u64) -> Option<&mut Viewer> {
        self.viewer.as_mut().filter(|viewer| viewer.turn == turn)
    }
}

impl Session {
    /// In the place of any earlier one.
    fn seat(&self, size: Size) -> (u64, String) {
        let (mut shared, turn) = (lock(&self.shared), TURNS.fetch_add(1, Ordering::Relaxed));
        self.resize(&mut shared, size);
        shared.viewer = Some(Viewer { turn, unsent: String::new(), has_gap: false });
        self.news.notify_all();
        self.flow.notify_all();
        (turn, shared.screen.redrawing(true))
    }

    fn unseat(&self, turn: u64) {
        let mut shared = lock(&self.shared);
        if shared.viewer.take_if(|viewer| viewer.turn == turn).is_some_and(|viewer| viewer.keeps_up()) {
            shared.attention = Attention::new(shared.screen.fingerprint());
        }
        self.news.notify_all();
        self.flow.notify_all();
    }

    fn resize(&self, shared: &mut Shared, size: Size) {
        shared.screen.resize(size.usable());
        pty::resize(&self.master, size.usable());
    }

    /// A signal to `attach` is not meant for the command.
    fn take_orders(&self, turn: u64, socket: &UnixStream) {
        while let Ok(order) = wire::read(socket, MAX_FROM_HOST_BYTES) {
            let mut shared = lock(&self.shared);
            if let (SessionOrder::Resize(size), Some(_)) = (order, shared.viewer(turn)) {
                self.resize(&mut shared, size);
            }
        }
        self.unseat(turn);
    }

    fn relay_output(&self, turn: u64, mut output: &File) -> io::Result<u8> {
        loop {
            let has_nothing = |shared: &mut Shared| {
                shared.end.is_none() && shared.viewer(turn).is_some_and(|it| it.unsent.is_empty() && !it.has_gap)
            };
            let mut shared =
                self.flow.wait_while(lock(&self.shared), has_nothing).unwrap_or_else(PoisonError::into_inner);
            let viewer = shared.viewer(turn).ok_or_else(|| io::Error::other("another terminal has attached"))?;
            let (unsent, has_gap) = (std::mem::take(&mut viewer.unsent), std::mem::take(&mut viewer.has_gap));
            let text = if has_gap { AFTER_A_GAP.to_owned() + &shared.screen.redrawing(false) } else { unsent };
            let end = shared.end;
            drop(shared);
            self.flow.notify_all();
            output.write_all(text.as_bytes())?;
            match end {
                Some((State::Exited(status), _)) => return Ok(status),
                Some(_) => return Ok(HUNG_UP),
                None => {}
            }
        }
    }

    pub(super) fn when_viewer_has_room(&self) -> MutexGuard<'_, Shared> {
        let is_full = |shared: &mut Shared| shared.viewer.as_ref().is_some_and(Viewer::is_full);
        let waited = self.flow.wait_timeout_while(lock(&self.shared), MAX_STALL, is_full);
        let (mut shared, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if let Some(viewer) = shared.viewer.as_mut().filter(|viewer| viewer.is_full()) {
            (viewer.unsent, viewer.has_gap) = (String::new(), true);
            shared.attention = Attention::new(shared.screen.fingerprint());
        }
        shared
    }
}
