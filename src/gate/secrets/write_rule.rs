//! What a token may do beyond reading.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

use crate::error::Error;
use crate::host::yaml;
use crate::text;

const MAX_RULE_BYTES: usize = 400;
/// The first parts of a path say whose things it is about, as in /repos/me/app or /projects/7.
const OWNER_PARTS: usize = 3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Writes {
    pub mode: Mode,
    /// These pass whatever the mode is.
    pub allowed: Vec<Rule>,
}

/// From the laxest to the strictest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Every request passes; only a git push asks
    #[default]
    Allow,
    /// Reads pass, and any other request waits for your answer
    Ask,
    /// Reads pass, and any other request is refused
    Deny,
}

/// A method and a path, in which `*` stands for one part.
#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    method: String,
    path: String,
}

yaml::checked_scalar!(Rule, |rule| {
    let (method, path) = rule.split_once(' ').unwrap_or_default();
    let is_method = !method.is_empty() && method.bytes().all(|byte| byte.is_ascii_alphabetic());
    match is_method && rule.len() <= MAX_RULE_BYTES && is_plain(path) && !path.contains('?') {
        true => Ok(Rule { method: method.to_ascii_uppercase(), path: path.to_owned() }),
        false => Err(Error::new(format!("'{}' is not a method and a path", text::line(rule, MAX_RULE_BYTES)))
            .hint("write one such as 'POST /v1/messages' or 'PATCH /repos/me/app/issues/*'")),
    }
});

/// Whether every server divides the path as we do.
fn is_plain(path: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    path.starts_with('/')
        && path.bytes().all(|byte| byte.is_ascii_graphic())
        && !decoded.contains(['%', ';', '\\'])
        && !decoded.split('/').any(|part| matches!(part, "." | ".."))
}

fn is_id(part: &str) -> bool {
    let is_hex = part.len() >= 32 && part.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    is_hex || (!part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()))
}

impl Rule {
    /// What "Always" stores for a request: its path, with `*` for the numbers of issues and the like, unless it deletes.
    pub(super) fn like(method: &str, path: &str) -> Option<Self> {
        let is_prefix = |part: &str| ["", "api"].contains(&part) || part.strip_prefix('v').is_some_and(is_id);
        let prefix = Vec::from_iter(path.split('/').take(OWNER_PARTS + 1)).into_iter().rposition(is_prefix)?;
        let first_free = if method == "DELETE" { usize::MAX } else { prefix + 1 + OWNER_PARTS };
        let parts =
            path.split('/').enumerate().map(|(at, part)| if at >= first_free && is_id(part) { "*" } else { part });
        let rule: Self = format!("{method} {}", Vec::from_iter(parts).join("/")).parse().ok()?;
        (rule.method == method && !path.contains('*')).then_some(rule)
    }

    pub(super) fn covers(&self, method: &str, path: &str) -> bool {
        let fits = |(own, part): (&str, &str)| own == part || (own == "*" && !part.is_empty() && !part.contains('%'));
        self.method == method
            && is_plain(path)
            && self.path.split('/').count() == path.split('/').count()
            && self.path.split('/').zip(path.split('/')).all(fits)
    }

    pub(super) fn path(&self) -> &str {
        &self.path
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        writer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn always_frees_the_number_of_a_thing_but_not_of_its_owner() {
        let like = |method, path| Rule::like(method, path).map(|rule| rule.path);
        assert_eq!(like("PATCH", "/repos/me/7/issues/12").unwrap(), "/repos/me/7/issues/*");
        assert_eq!(like("POST", "/api/v4/projects/7/issues/3/notes").unwrap(), "/api/v4/projects/7/issues/*/notes");
        assert_eq!(like("PUT", "/client/v4/zones/7").unwrap(), "/client/v4/zones/7");
        assert_eq!(like("DELETE", "/repos/me/app/releases/7").unwrap(), "/repos/me/app/releases/7");
        for (method, path) in [("POST", "/a/../b"), ("POST", "/a/%2e%2e/b"), ("POST", "/a/*"), ("PUT or GET", "/a")] {
            assert_eq!(like(method, path), None, "{path}");
        }
    }

    #[test]
    fn a_star_stands_for_one_part() {
        let rule: Rule = "post /v1/*/cancel".parse().unwrap();
        assert!(rule.covers("POST", "/v1/a/cancel") && !rule.covers("PUT", "/v1/a/cancel"));
        for path in
            ["/v1/a/b/cancel", "/v1/a%2fb/cancel", "/v1/../cancel", "/v1//cancel", "/v1/a/cancel/x", "/v1/..;/cancel"]
        {
            assert!(!rule.covers("POST", path), "{path}");
        }
    }
}
