//! Raw mode on the user's terminal, undone however the CLI ends.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use rustix::termios::{self, OptionalActions, Termios};

use crate::host::daemon;
use crate::host::terminal_reset::Changed;
use crate::protocol::Size;

pub fn size() -> Size {
    let Ok(size) = termios::tcgetwinsize(io::stdout()).or_else(|_| termios::tcgetwinsize(io::stdin())) else {
        return Size::default();
    };
    Size { rows: size.ws_row, columns: size.ws_col, width: size.ws_xpixel, height: size.ws_ypixel }
}

pub struct RawMode {
    original: Termios,
    /// A second process, since nothing in ours runs after a SIGKILL.
    guard: Child,
}

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let original = termios::tcgetattr(io::stdin())?;
        let mut guard = daemon::own_command();
        guard.arg("terminal-guard").stdin(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut guard = guard.spawn()?;
        // It has noted the modes once it says so.
        guard.stderr.take().map(|mut said| said.read_exact(&mut [0])).transpose()?;
        let mut raw = original.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self { original, guard })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // Flushing drops replies that the box made the terminal type, which the user's shell would run.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Flush, &self.original);
        let _ = self.guard.kill().and_then(|()| self.guard.wait());
    }
}

/// The guard process: restores the terminal on standard output when standard input ends.
#[allow(unsafe_code)]
pub fn guard() -> io::Result<()> {
    // SAFETY: ignoring installs no handler. A background process may then set the terminal's modes.
    unsafe { libc::signal(libc::SIGTTOU, libc::SIG_IGN) };
    let original = termios::tcgetattr(io::stdout())?;
    io::stderr().write_all(b"\n")?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let mut raw = original.clone();
    raw.make_raw();
    // The user's shell may have been quicker, and set modes of its own.
    let now = termios::tcgetattr(io::stdout())?;
    if (now.local_modes, now.output_modes) == (raw.local_modes, raw.output_modes) {
        termios::tcsetattr(io::stdout(), OptionalActions::Now, &original)?;
    }
    io::stdout().write_all(Changed::ANYTHING.undoing().as_bytes()).and_then(|()| io::stdout().flush())?;
    Ok(termios::tcflush(io::stdout(), termios::QueueSelector::IFlush)?)
}
