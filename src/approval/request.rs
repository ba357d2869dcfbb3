//! What is asked, and what can be answered.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Brief, Point};
use crate::name::{BoxName, KeyName};
use crate::text;

const MAX_LINE_CHARS: usize = 512;
const MAX_DETAIL_LINES: usize = 256;

pub type RequestId = u64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub name: BoxName,
    /// One word for the log and for scripts, such as `login`.
    pub kind: String,
    /// Completes "BOX wants to …".
    pub action: String,
    pub detail: Vec<String>,
    /// What a grant would cover. Without one, the request is asked every time.
    pub scope: Option<Scope>,
    /// A key that must be attached to the box, and that an Allow unlocks.
    pub key: Option<KeyName>,
    /// For the desktop. The supervisors of earlier releases send none.
    #[serde(default)]
    pub brief: Option<Brief>,
}

/// Requests share a grant when their box, key, kind and scope id are all equal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub id: String,
    /// Completes "BOX may …".
    pub description: String,
    /// The label of an answer that never expires, which the desktop then offers in place of a timed one.
    pub always: Option<String>,
    /// What that answer adds to the definition's `network.allow`, in place of a grant.
    #[serde(default)]
    pub allow_entry: Option<String>,
}

impl Scope {
    /// One that can be granted only for a while.
    pub fn new(id: String, description: &str) -> Self {
        Self { id, description: description.to_owned(), always: None, allow_entry: None }
    }
}

impl Request {
    pub fn new(name: &BoxName, kind: &str, action: String, scope: Option<Scope>) -> Self {
        Self { name: name.clone(), kind: kind.to_owned(), action, detail: Vec::new(), scope, key: None, brief: None }
    }

    #[must_use]
    pub fn briefly(self, headline: impl Into<String>, points: Vec<Point>) -> Self {
        Self { brief: Some(Brief::new(headline, points)), ..self }
    }

    pub fn brief(&self) -> Brief {
        let lines =
            [self.summary()].into_iter().chain(self.detail.iter().map(|it| it.trim_end_matches('.').to_owned()));
        self.brief.clone().unwrap_or_else(|| Brief::new(&self.kind, lines.map(Point::says).collect()))
    }

    pub fn summary(&self) -> String {
        format!("{} wants to {}", self.name, self.action)
    }

    pub fn offers_always(&self) -> bool {
        self.scope.as_ref().is_some_and(|scope| scope.always.is_some())
    }

    /// Bounds and cleans all that is shown, whichever gate wrote it.
    #[must_use]
    pub fn cleaned(mut self) -> Self {
        if self.detail.len() > MAX_DETAIL_LINES {
            let left_out = self.detail.drain(MAX_DETAIL_LINES..).count();
            self.detail.push(format!("and {left_out} more lines"));
        }
        self.brief.iter_mut().for_each(Brief::clean);
        let description = self.scope.as_mut().map(|scope| &mut scope.description);
        for line in [&mut self.kind, &mut self.action].into_iter().chain(&mut self.detail).chain(description) {
            *line = text::line(line, MAX_LINE_CHARS);
        }
        self
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    AllowOnce,
    AllowFor(Duration),
    AllowAlways,
    Deny,
    /// Denies all that this request's box has waiting.
    DenyAll,
}

impl Answer {
    pub fn allows(self) -> bool {
        matches!(self, Self::AllowOnce | Self::AllowFor(_) | Self::AllowAlways)
    }
}

/// A waiting request, as `litterbox pending --json` prints it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pending {
    pub id: RequestId,
    #[serde(rename = "box")]
    pub name: BoxName,
    pub kind: String,
    pub summary: String,
    pub detail: Vec<String>,
    /// What `approve --for` would cover.
    pub grantable: Option<String>,
    /// Whether `approve --always` is possible.
    pub always: bool,
    /// The key whose passphrase an Allow needs.
    pub locked_key: Option<KeyName>,
}

/// A standing Allow, as `litterbox grants --json` prints it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Grant {
    /// That of the request whose answer made it.
    pub id: RequestId,
    #[serde(rename = "box")]
    pub name: BoxName,
    pub kind: String,
    pub key: Option<KeyName>,
    pub covers: String,
    /// `None` for a grant that never expires.
    pub seconds_left: Option<u64>,
}

impl Grant {
    pub fn time_left(&self) -> String {
        let left = |seconds| format!("{} left", humantime::format_duration(Duration::from_secs(seconds)));
        self.seconds_left.map_or("always".to_owned(), left)
    }
}
