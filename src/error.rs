//! An error is a cause and, where one is known, the fix.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub cause: String,
    pub hint: Option<String>,
}

impl Error {
    pub fn new(cause: impl Display) -> Self {
        Self { cause: cause.to_string(), hint: None }
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Display) -> Self {
        self.hint = Some(hint.to_string());
        self
    }

    /// For a guess at the fix, which must not displace a known one.
    #[must_use]
    pub fn or_hint(self, hint: impl Display) -> Self {
        if self.hint.is_some() || self.is_lack_of_space() { self } else { self.hint(hint) }
    }

    /// Whether a file was closed to the user.
    pub fn is_denied(&self) -> bool {
        ["Permission denied", "Operation not permitted"].iter().any(|words| self.cause.contains(words))
    }

    /// Goes by the words, since most causes come from Podman, git or `cp`.
    pub fn is_lack_of_space(&self) -> bool {
        let cause = self.cause.to_lowercase();
        // The last is what Podman's SQLite says when it cannot make its journal.
        ["no space left on device", "disk quota exceeded", "disk is full", "unable to open database file: no such file"]
            .iter()
            .any(|words| cause.contains(words))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hint {
            Some(hint) => write!(f, "{}; {hint}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

/// For clap's value parsers. `Error` is no `std::error::Error`, so that `context` cannot bury a hint.
impl From<Error> for Box<dyn std::error::Error + Send + Sync> {
    fn from(error: Error) -> Self {
        error.to_string().into()
    }
}

/// Says what was being done when a foreign error struck.
pub trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| Error::new(format!("{doing}: {cause}")))
    }
}
