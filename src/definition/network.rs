//! The `network:` part of a definition.

use std::path::PathBuf;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::{file, yaml};
pub use crate::name::ListName;
use crate::net::HostRule;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    pub mode: Mode,
    pub allow: Vec<HostRule>,
    pub deny: Vec<HostRule>,
    pub lists: Vec<ListName>,
    pub dangerous: bool,
    pub build: BuildNetwork,
    pub host_ports: Vec<super::port::HostPort>,
    pub registries: Vec<super::quarantine::Registry>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BuildNetwork {
    /// Open mode for a repository's build. The user's own also reaches the local network.
    #[default]
    Default,
    /// The box's own mode and lists.
    Same,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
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
    /// A name can be denied only where the gate makes each connection.
    pub fn can_deny(self, rule: &HostRule) -> bool {
        self != Self::Host && (self != Self::Open || rule.range().is_some())
    }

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

/// Takes a bare mode as well, as in `network: none`.
pub(super) fn mode_or_keys<'de, D: Deserializer<'de>>(reader: D) -> Result<Network, D::Error> {
    struct Either;
    impl<'de> Visitor<'de> for Either {
        type Value = Network;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a mode such as `ask`, or keys such as `mode` and `allow`")
        }

        fn visit_unit<E: de::Error>(self) -> Result<Network, E> {
            Ok(Network::default())
        }

        fn visit_str<E: de::Error>(self, mode: &str) -> Result<Network, E> {
            Mode::deserialize(StrDeserializer::new(mode)).map(|mode| Network { mode, ..Network::default() })
        }

        fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<Network, A::Error> {
            Network::deserialize(MapAccessDeserializer::new(keys))
        }
    }
    reader.deserialize_any(Either)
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
        let Some(rule) = deny.iter().find(|rule| !self.mode.can_deny(rule)) else { return Ok((allow, deny)) };
        Err(Error::new(format!("network mode {} cannot enforce the deny entry {rule}", self.mode.as_str()))
            .hint("use mode ask or allowlist, where allowing \"*\" leaves all else open"))
    }
}
