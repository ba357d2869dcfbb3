//! When a box may read the clipboard: just after the user pressed something in one of its windows.
//!
//! Focus proves nothing, since any program can open a window and be given it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::sync::lock;

pub const OPEN_AFTER_PRESS: Duration = Duration::from_secs(2);

/// One for all of a box's clients: an editor in a terminal pastes by starting another program.
#[derive(Default)]
pub struct Clipboard {
    last_press: Mutex<Option<Instant>>,
}

impl Clipboard {
    pub fn note_press(&self, at: Instant) {
        let mut last_press = lock(&self.last_press);
        *last_press = Some(at).max(*last_press);
    }

    pub fn is_open(&self, now: Instant) -> bool {
        lock(&self.last_press).is_some_and(|press| now.saturating_duration_since(press) < OPEN_AFTER_PRESS)
    }
}
