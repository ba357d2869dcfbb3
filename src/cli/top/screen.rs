//! The terminal, for as long as the dashboard has it. No box can draw on it meanwhile.

use std::io::{self, Write};

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use rustix::termios::{self, QueueSelector};

use super::painter;
use super::state::State;
use super::view::View;
use crate::cli::output;
use crate::error::{Context, Result};
use crate::host::file::Lock;
use crate::host::paths::Paths;
use crate::host::terminal;
use crate::host::terminal_reset::Changed;
use crate::protocol::Size;
use crate::session::raw_mode::{self, RawMode};

const FAILED: &str = "cannot draw on this terminal";
/// The other screen, cleared. No line wraps there, so one that a terminal draws wider cannot spill into the next.
const BEGINNING: &str = "\x1b[?1049h\x1b[2J\x1b[?7l\x1b[?25l";
const END: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

pub struct Screen {
    shown: Buffer,
    _raw_mode: RawMode,
    _reserved: Vec<Lock>,
}

fn write(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
}

impl Screen {
    pub fn take(paths: &Paths) -> Result<Self> {
        let (_reserved, _raw_mode) = (terminal::reserve(paths)?, RawMode::enter().context(FAILED)?);
        // A box's output may have got here unfiltered, and what was typed before was not meant for us.
        write(&(Changed::ANYTHING.undoing() + BEGINNING)).context(FAILED)?;
        termios::tcflush(io::stdin(), QueueSelector::IFlush).context(FAILED)?;
        Ok(Self { shown: Buffer::default(), _raw_mode, _reserved })
    }

    pub fn draw(&mut self, state: &mut State) -> Result<()> {
        let view = View { has_colour: output::wants_colour(&io::stdout()) };
        let Size { rows, columns, .. } = raw_mode::size().usable();
        let mut wanted = Buffer::empty(Rect::new(0, 0, columns, rows));
        view.draw(&mut wanted, state);
        write(&painter::changes(&std::mem::replace(&mut self.shown, wanted), &self.shown)).context(FAILED)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = write(END);
    }
}
