//! The `network:` part of a definition.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use serde::Deserialize;

use crate::definition::yaml;
use crate::error::{Error, Result};
use crate::host::file;
use crate::host::paths::Paths;
pub use crate::name::ListName;
use crate::text;

const MAX_NAME_LEN: usize = 253;

/// After an entry: it may not lead to a private address, as it came from a prompt and not from the user's pen.
pub const PUBLIC_ONLY: &str = " public";

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    pub mode: Mode,
    pub allow: Vec<HostRule>,
    pub deny: Vec<HostRule>,
    pub lists: Vec<ListName>,
    pub dangerous: bool,
    pub build: BuildNetwork,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BuildNetwork {
    /// Open mode for a repository's build. The user's own also reaches the local network.
    #[default]
    Default,
    /// The box's own mode and lists.
    Same,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// The Internet, but not this machine or private networks
    #[default]
    Open,
    /// Listed hosts, and a prompt for others
    Ask,
    /// Only listed hosts
    Allowlist,
    /// No network
    None,
    /// This machine's own network, with no isolation
    Host,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Ask => "ask",
            Self::Allowlist => "allowlist",
            Self::None => "none",
            Self::Host => "host",
        }
    }
}

/// Entries that several boxes share.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct List {
    pub version: u32,
    pub allow: Vec<HostRule>,
    pub deny: Vec<HostRule>,
}

pub fn list_path(paths: &Paths, name: &ListName) -> PathBuf {
    paths.config.join("lists").join(format!("{name}.yaml"))
}

impl List {
    pub fn load(paths: &Paths, name: &ListName) -> Result<Self> {
        let path = list_path(paths, name);
        let missing = || {
            Error::new(format!("there is no list {name}"))
                .hint(format!("write {}, or take it out of `lists:`", path.display()))
        };
        yaml::parse(&file::read_text(&path, super::MAX_DEFINITION_BYTES)?.ok_or_else(missing)?, &path, super::VERSION)
    }
}

impl Network {
    /// All that is allowed and all that is denied. Fails if the mode could not hold to that.
    pub fn with_lists(&self, paths: &Paths) -> Result<(Vec<HostRule>, Vec<HostRule>)> {
        let (mut allow, mut deny) = (self.allow.clone(), self.deny.clone());
        for name in &self.lists {
            let list = List::load(paths, name)?;
            allow.extend(list.allow);
            deny.extend(list.deny);
        }
        if self.mode == Mode::Host && !self.dangerous {
            return Err(Error::new("with the host's network a box reaches its abstract sockets, such as X11, and may answer its own prompts")
                .hint("if you mean that, add `dangerous: true` under `network:`"));
        }
        match deny.iter().find(|rule| self.mode == Mode::Host || (self.mode == Mode::Open && rule.range().is_none())) {
            Some(rule) => {
                Err(Error::new(format!("network mode {} cannot enforce the deny entry {rule}", self.mode.as_str()))
                    .hint("use mode ask or allowlist, where allowing \"*\" leaves all else open"))
            }
            None => Ok((allow, deny)),
        }
    }
}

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
        Some(Self {
            pattern: Pattern::parse(host)?,
            port: Some(port.parse().ok().filter(|&port| port != 0)?),
            public_only,
        })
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
