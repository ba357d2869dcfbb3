//! The `network:` part of a definition.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;

use crate::definition::yaml;
use crate::error::Error;
use crate::text;

const MAX_NAME_LEN: usize = 253;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    pub mode: Mode,
    pub allow: Vec<HostRule>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Open,
}

/// A DNS name in lower case, or an address.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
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

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// `host`, `host:port` or an address range.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostRule {
    pattern: Pattern,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Pattern {
    Exact(Host),
    Range(IpNet),
}

yaml::checked_scalar!(HostRule, |text| HostRule::parse(text).ok_or_else(|| {
    Error::new(format!("'{}' is not a host", text::line(text, MAX_NAME_LEN)))
        .hint("write one such as example.com, db.internal:5432 or 10.1.0.0/16")
}));

impl Pattern {
    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self::Range).or_else(|| Host::parse(text).map(Self::Exact))
    }
}

impl HostRule {
    fn parse(text: &str) -> Option<Self> {
        if let Some(pattern) = Pattern::parse(text) {
            return Some(Self { pattern, port: None });
        }
        let (host, port) = text.rsplit_once(':')?;
        Some(Self { pattern: Pattern::parse(host)?, port: Some(port.parse().ok().filter(|&port| port != 0)?) })
    }

    pub fn matches(&self, host: &Host, port: u16) -> bool {
        self.port.is_none_or(|only| only == port)
            && match (&self.pattern, host) {
                (Pattern::Exact(exact), _) => exact == host,
                (Pattern::Range(range), Host::Address(address)) => range.contains(address),
                (Pattern::Range(_), Host::Name(_)) => false,
            }
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.pattern, self.port) {
            (Pattern::Exact(host), Some(port)) => host.with_port(port).fmt(f),
            (Pattern::Exact(host), None) => host.fmt(f),
            (Pattern::Range(range), Some(port)) => write!(f, "{range}:{port}"),
            (Pattern::Range(range), None) => range.fmt(f),
        }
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
