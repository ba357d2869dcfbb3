//! Names and addresses of hosts, and the rules that match them.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Serialize, Serializer};

use crate::error::Error;
use crate::host::yaml;
use crate::text;

const MAX_NAME_LEN: usize = 253;

/// After an entry: it may not lead to a private address, as it came from a prompt and was not written by the user.
pub const PUBLIC_ONLY: &str = " public";

/// A DNS name in lower case, or an address.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
    /// By its spelling alone.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name.rsplit('.').next() == Some("localhost"),
            Self::Address(address) => address.is_loopback() || address.is_unspecified(),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Some(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && !label.starts_with('-')
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // The resolver reads 2130706433 and 0x7f.1 as addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        let is_number = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
        (name.len() <= MAX_NAME_LEN && name.split('.').all(is_label) && !is_number).then_some(Self::Name(name))
    }

    /// `host:port`, as a rule spells it.
    pub fn with_port(&self, port: u16) -> String {
        match self {
            Self::Address(IpAddr::V6(address)) => format!("[{address}]:{port}"),
            other => format!("{other}:{port}"),
        }
    }
}

yaml::checked_scalar!(Host, |text| Host::parse(text).ok_or_else(|| Error::new("that is not a host")));

impl Serialize for Host {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        writer.collect_str(self)
    }
}

impl Serialize for HostRule {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        writer.collect_str(self)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// `host`, `*.domain` or `*`, with or without a port, or an address range.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostRule {
    pattern: Pattern,
    port: Option<u16>,
    public_only: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Pattern {
    Any,
    Exact(Host),
    /// With its leading dot.
    Beneath(String),
    Range(IpNet),
}

yaml::checked_scalar!(HostRule, |text| HostRule::parse(text).ok_or_else(|| {
    Error::new(format!("'{}' is not a host", text::line(text, MAX_NAME_LEN)))
        .hint("write one such as example.com, *.example.com, db.internal:5432 or 10.1.0.0/16")
}));

impl Pattern {
    fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix("*.").map(Host::parse) {
            Some(Some(Host::Name(domain))) => Some(Self::Beneath(format!(".{domain}"))),
            Some(_) => None,
            None if text == "*" => Some(Self::Any),
            None => text.parse().ok().map(Self::Range).or_else(|| Host::parse(text).map(Self::Exact)),
        }
    }
}

impl HostRule {
    fn parse(text: &str) -> Option<Self> {
        let (text, public_only) = text.strip_suffix(PUBLIC_ONLY).map_or((text, false), |rest| (rest, true));
        if let Some(pattern) = Pattern::parse(text) {
            return Some(Self { pattern, port: None, public_only });
        }
        let (host, port) = text.rsplit_once(':')?;
        let port = port.parse().ok().filter(|&port| port != 0)?;
        Some(Self { pattern: Pattern::parse(host)?, port: Some(port), public_only })
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The addresses that it stands for, unless it is about names.
    pub fn range(&self) -> Option<IpNet> {
        match &self.pattern {
            Pattern::Range(range) => Some(*range),
            Pattern::Exact(Host::Address(address)) => Some((*address).into()),
            _ => None,
        }
    }

    pub fn is_loopback(&self) -> bool {
        matches!(&self.pattern, Pattern::Exact(host) if host.is_loopback())
            || self.range().is_some_and(|range| range.network().is_loopback())
    }

    pub fn may_be_private(&self) -> bool {
        !self.public_only && matches!(self.pattern, Pattern::Exact(_) | Pattern::Range(_))
    }

    /// On some port.
    pub fn covers(&self, host: &Host) -> bool {
        match (&self.pattern, host) {
            (Pattern::Any, _) => true,
            (Pattern::Exact(exact), _) => exact == host,
            (Pattern::Beneath(domain), Host::Name(name)) => name.ends_with(domain),
            (Pattern::Range(range), Host::Address(address)) => range.contains(address),
            _ => false,
        }
    }

    pub fn matches(&self, host: &Host, port: u16) -> bool {
        self.port.is_none_or(|only| only == port) && self.covers(host)
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pattern {
            Pattern::Any => f.write_str("*"),
            Pattern::Exact(Host::Address(IpAddr::V6(address))) if self.port.is_some() => write!(f, "[{address}]"),
            Pattern::Exact(host) => host.fmt(f),
            Pattern::Beneath(domain) => write!(f, "*{domain}"),
            Pattern::Range(range) => range.fmt(f),
        }?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))?;
        f.write_str(if self.public_only { PUBLIC_ONLY } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_matches_its_host_and_port_only() {
        let matches =
            |rule: &str, host, port| rule.parse::<HostRule>().unwrap().matches(&Host::parse(host).unwrap(), port);
        assert!(matches("DB.internal:5432", "db.internal.", 5432) && !matches("db.internal:5432", "db.internal", 22));
        assert!(matches("10.1.0.0/16", "::ffff:10.1.2.3", 1) && !matches("10.1.0.0/16", "10.2.0.1", 1));
        assert!(matches("[fd00::1]:22", "fd00::1", 22) && !matches("example.com", "a.example.com", 22));
    }

    #[test]
    fn odd_spellings_are_no_hosts() {
        for bad in ["", "-oProxyCommand=x", "a b", "a..b", "2130706433", "0x7f.1", "127.1", "a/b", "é.com", "a\n"] {
            assert_eq!(Host::parse(bad), None, "{bad:?}");
        }
    }
}
