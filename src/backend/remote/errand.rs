//! What the desktop asks of the Litterbox on a box's other machine: one errand after another, on one byte stream.
//!
//! Reads hostile input, on the desktop: every answer. It asks nothing of the desktop here.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::address::Address;
use crate::error::{Error, Result};
use crate::name::BoxName;
use crate::progress::Progress;
use crate::text;

/// The line with which the other side begins. A box outlives an upgrade, so its number rises with any change here.
pub const GREETING: &str = "litterbox-far 1";
pub const MAX_ERRAND_BYTES: usize = 32 << 20;
const MAX_ANSWER_BYTES: usize = 64 << 10;
/// Of one errand: steps and warnings, and lines of a build that are shown.
const MAX_MESSAGES: usize = 100;
const MAX_LINES: usize = 50_000;
const MAX_SHOWN_CHARS: usize = 2048;

/// Each comes with the box's name there.
#[derive(Serialize, Deserialize)]
pub enum Errand {
    /// Answered with a `bool`.
    IsRunning,
    Build {
        definition: String,
        refreshes_all: bool,
    },
    /// With the names and contents of what the box reads in its shared directory.
    Start {
        definition: String,
        files: Vec<(String, Vec<u8>)>,
    },
    Stop,
    Remove,
    Fork {
        new: BoxName,
        definition: String,
    },
    /// Answered with the places where it has data outside its home.
    Data {
        only_since_first_start: bool,
    },
    /// The stream is the mirror's, until that is done.
    Files,
    /// After the answer the stream is the link, for good.
    Attach,
}

impl Errand {
    /// For its answer. A build's step, or Podman's first copy of an image, may take very long.
    pub fn max_time(&self) -> Duration {
        match self {
            Self::IsRunning => Duration::from_secs(20),
            Self::Stop | Self::Data { .. } | Self::Files | Self::Attach => Duration::from_secs(120),
            Self::Build { .. } | Self::Start { .. } | Self::Remove | Self::Fork { .. } => Duration::from_hours(6),
        }
    }
}

pub type Places = Vec<PathBuf>;

#[derive(Serialize, Deserialize)]
pub enum Answer<T> {
    Step(String),
    Output(String),
    Warning(String),
    Done(Result<T>),
}

/// A 32-bit length, and then the message. It is binary, since names and contents of files are.
pub fn send(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    stream.write_all(&frame)
}

pub fn receive<T: DeserializeOwned>(stream: impl Read, limit: usize) -> io::Result<T> {
    let body = crate::protocol::wire::read_frame(stream, limit)?;
    postcard::from_bytes(&body).map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "malformed message"))
}

/// The other machine's words, safe to show, and marked as not ours.
pub fn quoted(error: &Error, place: impl std::fmt::Display) -> Error {
    let hint = error.hint.as_ref().map(|hint| format!("{place} advises: {}", text::line(hint, MAX_SHOWN_CHARS)));
    Error { hint, ..Error::new(format!("on {place}: {}", text::line(&error.cause, MAX_SHOWN_CHARS))) }
}

/// Shows the progress of an errand, until its outcome arrives.
pub fn outcome<T: DeserializeOwned>(
    mut stream: impl Read,
    Address { place, id, .. }: &Address,
    name: &BoxName,
    progress: &dyn Progress,
) -> io::Result<Result<T>> {
    let shown = |line: String| text::line(&line.replace(id.as_str(), name.as_str()), MAX_SHOWN_CHARS);
    let (mut messages, mut lines) = (0, 0);
    loop {
        let answer = receive(&mut stream, MAX_ANSWER_BYTES)?;
        *if matches!(answer, Answer::Output(_)) { &mut lines } else { &mut messages } += 1;
        match answer {
            _ if messages > MAX_MESSAGES => return Err(io::Error::other("it says too much")),
            Answer::Output(_) if lines > MAX_LINES => {}
            Answer::Step(step) => progress.step(&format!("On {place}: {}", shown(step))),
            Answer::Output(line) => progress.output(&shown(line)),
            Answer::Warning(warning) => progress.warn(&format!("on {place}: {}", shown(warning))),
            Answer::Done(outcome) => return Ok(outcome.map_err(|error| quoted(&error, place))),
        }
    }
}
