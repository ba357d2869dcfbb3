//! One line of a known_hosts file. Keys stay opaque, so types that we do not know still pass.

use base64ct::{Base64, Encoding};
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;

use crate::host::ssh_config::glob;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Marker {
    None,
    Authority,
    Revoked,
}

pub struct Entry<'a> {
    pub marker: Marker,
    hosts: &'a str,
    key_type: &'a str,
    /// In Base64.
    pub key: &'a str,
}

impl<'a> Entry<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let (marker, hosts) = match words.next()? {
            "@cert-authority" => (Marker::Authority, words.next()?),
            "@revoked" => (Marker::Revoked, words.next()?),
            other if other.starts_with(['#', '@']) => return None,
            hosts => (Marker::None, hosts),
        };
        Some(Self { marker, hosts, key_type: words.next()?, key: words.next()? })
    }

    /// The line for `name` alone, without the other names and the comment.
    pub fn spelled_with(&self, name: &str) -> String {
        let marker = match self.marker {
            Marker::None => "",
            Marker::Authority => "@cert-authority ",
            Marker::Revoked => "@revoked ",
        };
        format!("{marker}{name} {} {}", self.key_type, self.key)
    }

    fn is_hashed(&self) -> bool {
        self.hosts.starts_with('|')
    }

    fn hash_matches(&self, name: &str) -> Option<()> {
        let (salt, hash) = self.hosts.strip_prefix("|1|")?.split_once('|')?;
        let mac = Hmac::<Sha1>::new_from_slice(&Base64::decode_vec(salt).ok()?).ok()?;
        mac.chain_update(name).verify_slice(&Base64::decode_vec(hash).ok()?).ok()
    }

    pub fn matches(&self, name: &str) -> bool {
        if self.is_hashed() {
            return self.hash_matches(name).is_some();
        }
        let patterns = || self.hosts.split(',');
        patterns().any(|pattern| !pattern.starts_with('!') && glob(pattern, name))
            && !patterns().filter_map(|pattern| pattern.strip_prefix('!')).any(|pattern| glob(pattern, name))
    }

    /// Wildcards do not count, or the box could pick the name that the prompt shows.
    pub fn names_exactly(&self, name: &str) -> bool {
        self.matches(name) && (self.is_hashed() || self.hosts.split(',').any(|host| host.eq_ignore_ascii_case(name)))
    }

    /// The first name or pattern, as the user wrote it.
    pub fn written_name(&self) -> Option<String> {
        let first = self.hosts.split(',').find(|host| !host.is_empty() && !host.starts_with('!'));
        first.filter(|_| !self.is_hashed()).map(str::to_owned)
    }
}
