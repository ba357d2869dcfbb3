//! An error has a cause for the user, a kind for the code and, where one is known, the fix.

use std::fmt::{self, Display};
use std::io;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Decisions go by this, and never by an error's words.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// A file is closed to the user.
    Denied,
    DiskFull,
    /// A rule, ours or the proxy's, forbids a connection.
    Refused,
    /// A record of ours is not what we wrote.
    Damaged,
    /// A process of ours belongs to another release.
    OtherVersion,
    /// The other machine of a box does not answer.
    Unreachable,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub cause: String,
    pub hint: Option<String>,
    #[serde(default)]
    pub kind: ErrorKind,
}

impl ErrorKind {
    /// The one place that reads the words of Podman, git or `cp` for these kinds.
    pub fn of_output(said: &str) -> Self {
        let said = said.to_lowercase();
        let has = |all: &[&str]| all.iter().any(|words| said.contains(words));
        // The last is what Podman's SQLite says when it cannot make its journal.
        if has(&["no space left on device", "disk quota exceeded", "disk is full", "database file: no such file"]) {
            Self::DiskFull
        } else if has(&["permission denied", "operation not permitted"]) {
            Self::Denied
        } else {
            Self::Other
        }
    }

    fn of(error: &(dyn std::error::Error + 'static)) -> Self {
        let number = error.downcast_ref::<rustix::io::Errno>().map(|number| number.kind());
        match number.or_else(|| error.downcast_ref().map(io::Error::kind)) {
            Some(io::ErrorKind::PermissionDenied) => Self::Denied,
            Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => Self::DiskFull,
            _ => error.source().map_or(Self::Other, Self::of),
        }
    }
}

impl Error {
    pub fn new(cause: impl Display) -> Self {
        Self { cause: cause.to_string(), hint: None, kind: ErrorKind::Other }
    }

    pub fn foreign(doing: impl Display, cause: impl std::error::Error + 'static) -> Self {
        Self { kind: ErrorKind::of(&cause), ..Self::new(format_args!("{doing}: {cause}")) }
    }

    /// For another program that failed. `said` must be safe to show.
    pub fn of_program(doing: impl Display, said: &str) -> Self {
        Self { kind: ErrorKind::of_output(said), ..Self::new(format_args!("{doing}: {said}")) }
    }

    /// The same, from what it wrote to standard error.
    pub fn of_stderr(doing: impl Display, said: &[u8]) -> Self {
        Self::of_program(doing, &crate::text::line(String::from_utf8_lossy(said).trim(), 1024))
    }

    #[must_use]
    pub fn kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Says in front what was being done.
    #[must_use]
    pub fn within(self, doing: impl Display) -> Self {
        Self { cause: format!("{doing}: {}", self.cause), ..self }
    }

    #[must_use]
    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    /// For a guess at the fix, which must not displace a known one.
    #[must_use]
    pub fn or_hint(self, hint: impl Display) -> Self {
        if self.hint.is_some() || self.kind == ErrorKind::DiskFull { self } else { self.hint(hint) }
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

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| Error::foreign(doing, cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_comes_from_the_fault_and_not_from_a_files_name() {
        let kind = |number: i32| {
            Err::<(), _>(io::Error::from_raw_os_error(number)).context("disk is full").unwrap_err().within("a").kind
        };
        assert_eq!(
            [libc::EPERM, libc::EDQUOT, libc::EIO].map(kind),
            [ErrorKind::Denied, ErrorKind::DiskFull, ErrorKind::Other]
        );
        for sent in [r#"{"cause":"a","hint":null}"#, r#"{"cause":"a","hint":null,"kind":"Newer"}"#] {
            assert_eq!(serde_json::from_str::<Error>(sent).unwrap(), Error::new("a"));
        }
    }
}
