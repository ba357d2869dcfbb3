//! Output that is written in full before it is shown, so that a pager left open holds no lock.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, IsTerminal, Seek, Write};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::cli::output;
use crate::error::{Context, Result};
use crate::host::paths::Paths;
use crate::host::terminal_reset::Changed;
use crate::host::{file, programs};

const WRITING: &str = "cannot write the list of changes";

#[derive(Clone, Copy)]
pub enum Style {
    Plain = 0,
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

pub struct Page {
    text: BufWriter<File>,
    colour: bool,
}

impl Page {
    pub fn new(paths: &Paths) -> Result<Self> {
        file::create_private_dir(&paths.data)?;
        let path = file::temporary_beside(&paths.data.join("page"));
        let text = File::create_new(&path).context(WRITING)?;
        file::remove_if_present(&path)?;
        let colour = output::wants_colour(&io::stdout()) && io::stderr().is_terminal();
        Ok(Self { text: BufWriter::new(text), colour })
    }

    #[must_use]
    pub fn without_colour(self) -> Self {
        Self { colour: false, ..self }
    }

    /// Words of ours, which may quote a box.
    pub fn say(&mut self, words: &str) -> Result<()> {
        self.line(Style::Plain, &crate::text::line(words, usize::MAX))
    }

    pub fn into_lines(self) -> Result<Vec<String>> {
        let mut text = self.text.into_inner().context(WRITING)?;
        text.rewind().and_then(|()| BufReader::new(text).lines().collect()).context(WRITING)
    }

    pub(super) fn paint(&self, style: Style, text: &str) -> String {
        match style as u8 {
            code @ 1.. if self.colour && !text.is_empty() => format!("\x1b[{code}m{text}\x1b[0m"),
            _ => text.to_owned(),
        }
    }

    pub(super) fn line(&mut self, style: Style, text: &str) -> Result<()> {
        let painted = self.paint(style, text);
        writeln!(self.text, "{painted}").context(WRITING)
    }

    /// For a command whose standard output belongs to the box.
    pub fn show_as_message(self) -> Result<()> {
        reset_terminal(io::stderr());
        let mut text = self.text.into_inner().context(WRITING)?;
        text.rewind().and_then(|()| io::copy(&mut text, &mut io::stderr())).map(drop).context(WRITING)
    }

    pub fn show(self, paged: bool) -> Result<()> {
        let mut text = self.text.into_inner().context(WRITING)?;
        if text.stream_position().context(WRITING)? == 0 {
            return Ok(());
        }
        reset_terminal(io::stdout());
        text.rewind().context(WRITING)?;
        if let Some(mut pager) = pager().filter(|_| paged && io::stdout().is_terminal()) {
            // Ctrl-C belongs to the pager, which would otherwise be left behind on the terminal.
            let pager_ended = Arc::new(AtomicBool::new(false));
            signal_hook::flag::register_conditional_default(libc::SIGINT, pager_ended.clone()).context(WRITING)?;
            let status = pager.stdin(text.try_clone().context(WRITING)?).status();
            pager_ended.store(true, Ordering::SeqCst);
            if status.is_ok_and(|status| status.success()) {
                return Ok(());
            }
            text.rewind().context(WRITING)?;
        }
        match io::copy(&mut text, &mut io::stdout()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(128 + libc::SIGPIPE),
            other => other.map(drop).context("cannot write to standard output"),
        }
    }
}

/// A box's output may have got here unfiltered, as through a pipe, or from a session that was killed.
fn reset_terminal(mut stream: impl IsTerminal + Write) {
    if stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb") {
        let _ = stream.write_all(Changed::ANYTHING.undoing().as_bytes()).and_then(|()| stream.flush());
    }
}

/// `$PAGER` is a program and its arguments. No shell reads it, and nothing is looked up in the current directory.
fn pager() -> Option<Command> {
    let setting = std::env::var("PAGER").unwrap_or_else(|_| "less".to_owned());
    let mut words = setting.split_whitespace();
    let name = words.next()?;
    let mut pager = Command::new(programs::find(name)?);
    pager.args(words).current_dir(Path::new("/")).env_remove("LESSOPEN").env_remove("LESSCLOSE");
    // Long lines wrap, so that nothing hides beyond the edge.
    pager.env("LESS", "FRX");
    Some(pager)
}
