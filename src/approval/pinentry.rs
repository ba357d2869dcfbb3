//! Dialogs, drawn by a graphical pinentry.
//!
//! The `pinentry` crate always hands over a terminal and cannot close an open dialog, so the few
//! Assuan commands that we need are spoken here.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use zeroize::Zeroizing;

use crate::error::{Context, Error, Result};
use crate::host::desktop::Desktop;

const PROGRAMS: [&str; 6] =
    ["pinentry", "pinentry-gnome3", "pinentry-qt", "pinentry-gtk-2", "pinentry-gtk", "pinentry-fltk"];
const TERMINAL_FLAVOURS: [&str; 3] = ["curses", "tty", "emacs"];
const START_TIMEOUT: Duration = Duration::from_secs(5);
const FAILED: &str = "cannot show a pinentry dialog";

const MAX_LINE_BYTES: usize = 1000;
const MAX_REPLY_LINES: usize = 64;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'\\');
/// The low half of a libgpg-error value is its code.
const ERROR_CODE_MASK: u32 = 0xffff;
const CANCELLED: u32 = 99;
const NOT_CONFIRMED: u32 = 114;

/// Dropping it closes its dialog.
pub struct Pinentry {
    _process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    name: String,
    flavour: String,
}

pub enum Button {
    Ok,
    NotOk,
    /// Also Escape, and closing the window.
    Cancel,
}

struct Response {
    button: Button,
    data: Zeroizing<String>,
}

fn command_line(command: &str, text: &str) -> String {
    format!("{command} {}\n", utf8_percent_encode(text, ESCAPED))
}

pub fn fits_description(text: &str, margin: usize) -> bool {
    command_line("SETDESC", text).len() + margin <= MAX_LINE_BYTES
}

impl Pinentry {
    /// The `chosen` program, or else the first installed one, if it can draw on this desktop.
    pub async fn find(desktop: &Desktop, chosen: Option<&Path>) -> Option<Self> {
        if !desktop.has_display() {
            return None;
        }
        for program in chosen.map_or_else(|| PROGRAMS.map(Path::new).to_vec(), |chosen| vec![chosen]) {
            if let Ok(Ok(found)) = tokio::time::timeout(START_TIMEOUT, Self::start(desktop, program)).await
                && !found.flavour.split(':').any(|part| TERMINAL_FLAVOURS.contains(&part))
            {
                return Some(found);
            }
        }
        None
    }

    async fn start(desktop: &Desktop, program: &Path) -> Result<Self> {
        let mut command = std::process::Command::new(program);
        desktop.apply(&mut command);
        // It is never told of a terminal, so it cannot fall back to one that a box draws on.
        command.env_remove("GPG_TTY").env_remove("TERM").env_remove("INSIDE_EMACS");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = tokio::process::Command::from(command).kill_on_drop(true).spawn().context(FAILED)?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).ok_or_else(|| Error::new(FAILED))?;
        let name = program.display().to_string();
        let mut pinentry =
            Self { _process: process, input, output: BufReader::new(output), name, flavour: String::new() };
        pinentry.response().await?;
        // Not every pinentry knows its flavour.
        if let Ok(response) = pinentry.send("GETINFO", "flavor").await {
            pinentry.flavour = response.data.to_string();
        }
        Ok(pinentry)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// In other flavours Enter presses OK, and some have no third button.
    pub fn defaults_to_cancel(&self) -> bool {
        self.flavour == "gtk2"
    }

    async fn response(&mut self) -> Result<Response> {
        let mut data = Zeroizing::new(String::with_capacity(MAX_LINE_BYTES));
        for _ in 0..MAX_REPLY_LINES {
            let mut line = Zeroizing::new(String::with_capacity(2 * MAX_LINE_BYTES));
            (&mut self.output).take(2 * MAX_LINE_BYTES as u64).read_line(&mut line).await.context(FAILED)?;
            let Some(line) = line.strip_suffix('\n') else { break };
            let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
            let code = rest.split(' ').next().and_then(|code| code.parse::<u32>().ok());
            match (word, code.map(|code| code & ERROR_CODE_MASK)) {
                ("OK", _) => return Ok(Response { button: Button::Ok, data }),
                ("ERR", Some(NOT_CONFIRMED)) => return Ok(Response { button: Button::NotOk, data }),
                ("ERR", Some(CANCELLED)) => return Ok(Response { button: Button::Cancel, data }),
                ("ERR", _) => return Err(Error::new(format!("{FAILED}: {rest}"))),
                ("D", _) => {
                    data.push_str(&Zeroizing::new(percent_decode(rest.as_bytes()).decode_utf8_lossy().into_owned()));
                }
                _ => {}
            }
        }
        Err(Error::new(format!("{FAILED}: {} gave no answer", self.name)))
    }

    async fn send(&mut self, command: &str, text: &str) -> Result<Response> {
        let line = command_line(command, text);
        if line.len() > MAX_LINE_BYTES {
            return Err(Error::new(format!("{FAILED}: the text is too long")));
        }
        self.input.write_all(line.as_bytes()).await.context(FAILED)?;
        self.response().await
    }

    /// Sets parts of the next dialog, such as `("SETDESC", text)`.
    pub async fn set(&mut self, parts: &[(&str, &str)]) -> Result<()> {
        for (command, text) in parts {
            self.send(command, text).await?;
        }
        Ok(())
    }

    pub async fn confirm(&mut self) -> Result<Button> {
        Ok(self.send("CONFIRM", "").await?.button)
    }

    /// What the user typed, or `None` if they cancelled.
    pub async fn read_hidden(&mut self) -> Result<Option<Zeroizing<String>>> {
        let Response { button, data } = self.send("GETPIN", "").await?;
        Ok(matches!(button, Button::Ok).then_some(data))
    }
}
