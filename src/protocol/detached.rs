//! Detached sessions: commands whose terminal the guest keeps, so that they need nothing of the host's.

use serde::{Deserialize, Serialize};

/// The host numbers each box's sessions from 1.
pub type SessionId = u32;

pub const MAX_RUNNING: usize = 64;
/// Of a session's scrollback and last screen together.
pub const MAX_TRANSCRIPT_BYTES: usize = 2 << 20;
/// So many of so long a line fit in one message.
pub const MAX_PROGRAMS_PER_REPORT: usize = 8;
pub const MAX_PROGRAM_CHARS: usize = 400;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Detached {
    /// Ends as soon as the command has started.
    Start(SessionId),
    /// With no terminal it prints the text so far, and ends.
    Attach(SessionId),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Working,
    /// It has shown nothing new since the user last looked.
    Running,
    /// It has shown something new, and then come to rest.
    Quiet,
    Bell,
    Attached,
    Exited(u8),
    /// It ended with its box.
    Stopped,
}

impl State {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Exited(_) | Self::Stopped)
    }

    pub fn wants_user(self) -> bool {
        matches!(self, Self::Quiet | Self::Bell)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Working => "working",
            Self::Running => "running",
            Self::Quiet => "quiet",
            Self::Bell => "bell",
            Self::Attached => "attached",
            Self::Exited(_) => "exited",
            Self::Stopped => "stopped",
        }
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exited(status) => f.pad(&format!("exited {status}")),
            other => f.pad(other.word()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub id: SessionId,
    pub pid: i32,
    pub state: State,
    /// Whether a terminal saw it end.
    pub was_seen: bool,
    /// The command lines of those that it has started since the last report.
    pub programs: Vec<String>,
    /// So many follow the last report.
    pub transcript_bytes: usize,
}
