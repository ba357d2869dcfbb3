//! Something of the host's that a file which is not the user's own asks for.

use super::access::{Device, Mount, Size};
use super::port::Port;
use crate::text;

/// Further ones are left out, so that a long file cannot slow every command down.
pub const MAX_REQUESTS: usize = 500;
const MAX_SHOWN_CHARS: usize = 600;

/// The id of the request for `docker: true`, and what that exposes.
pub const DOCKER: (&str, &str) =
    ("docker", "a container engine of the box's own, behind its gates; more of the kernel to attack");

/// The same for a service. That is a request only in a box whose user has set `limits`.
pub fn of_service(name: &crate::name::ServiceName) -> (String, &'static str) {
    (format!("service:{name}"), "a further container, which may use as much again as your `limits` allow the box")
}

#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    /// Spells out all that is asked, so that a changed request is a new one.
    pub id: String,
    pub exposes: String,
    pub origin: String,
    /// `None` if it cannot be granted.
    pub effect: Option<Effect>,
    pub is_granted: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    Mount(Mount),
    Port(Port),
    Device(Device),
    SharedMemory(Size),
    UnconfinedSeccomp,
    Docker,
    /// An allowed host that any box in open mode reaches.
    PublicHost,
    /// Takes effect where it is read.
    AsRead,
}

impl Request {
    pub fn is_open(&self) -> bool {
        self.effect.is_some() && !self.is_granted
    }

    /// Whether all of it can be shown in a question.
    pub fn is_short(&self) -> bool {
        self.id.len().max(self.exposes.len()) <= MAX_SHOWN_CHARS
    }

    pub fn describe(&self) -> String {
        let line = |text: &str| text::line(text, MAX_SHOWN_CHARS);
        format!("{} from {}: {}", line(&self.id), line(&self.origin), line(&self.exposes))
    }
}

impl std::fmt::Display for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let state = match (&self.effect, self.is_granted) {
            (None, _) => "left out, cannot be granted",
            (_, false) => "left out",
            (_, true) => "granted",
        };
        write!(f, "[{state}] {}", self.describe())
    }
}
