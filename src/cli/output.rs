//! Results go to standard output, messages to standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use serde::Serialize;

use crate::error::{Context, Error, ErrorKind, Result};
use crate::text;

const MAX_LINE_CHARS: usize = 4096;

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints `value` as JSON if that was asked for, and otherwise calls `plain`.
    pub fn report<T: Serialize>(&self, value: &T, plain: impl FnOnce(&T) -> Result<()>) -> Result<()> {
        if self.json { result(serde_json::to_string_pretty(value).context("cannot print JSON")?) } else { plain(value) }
    }
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

/// Prints one result and a line end. A reader that has gone, such as `head`, ends the program quietly.
pub fn result(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(128 + libc::SIGPIPE),
        other => other.context("cannot write to standard output"),
    }
}

/// Prints aligned columns under a header.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let cleaned = rows.into_iter().map(|row| row.map(|cell| text::line(&cell, MAX_LINE_CHARS)));
    let rows: Vec<[String; N]> = std::iter::once(header.map(str::to_owned)).chain(cleaned).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells: Vec<String> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        result(cells.join("  ").trim_end())
    })
}

/// As [`table`], but says `if_none` in place of an empty one.
pub fn table_or<const N: usize>(
    if_none: &str,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    let mut rows = rows.peekable();
    if rows.peek().is_some() {
        return table(header, rows);
    }
    message(if_none);
    Ok(())
}

pub fn message(message: impl Display) {
    for line in message.to_string().lines() {
        // With standard error gone there is nobody left to tell.
        let _ = writeln!(io::stderr(), "{}", text::line(line, MAX_LINE_CHARS));
    }
}

fn labelled(label: &str, colour: u8, text: impl Display) {
    let _ = match wants_colour(&io::stderr()) {
        true => write!(io::stderr(), "\x1b[1;{colour}m{label}:\x1b[0m "),
        false => write!(io::stderr(), "{label}: "),
    };
    // A path in it may hold a line break, and must not begin a line that reads as ours.
    message(text.to_string().replace("\n  ", "\n").replace('\n', "\n  "));
}

pub fn warning(text: impl Display) {
    labelled("warning", 33, text);
}

pub fn error(error: &Error) {
    labelled("error", 31, &error.cause);
    if let Some(hint) = &error.hint {
        labelled("hint", 36, hint);
    }
    if error.kind == ErrorKind::DiskFull {
        labelled("hint", 36, "the disk is full; free some space and try again");
    }
}
