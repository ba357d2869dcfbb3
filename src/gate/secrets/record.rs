//! What the host records about the secrets of a box.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::write_rule::Writes;
use crate::error::{Error, Result};
use crate::gate::http::Origin;
use crate::gate::http::authority::Authority;
use crate::host::paths::Paths;
use crate::host::store;
use crate::name::BoxName;
use crate::net::Host;

const HTTPS_PORT: u16 = 443;

#[derive(Default, Serialize, Deserialize)]
pub struct Secrets {
    /// By the name of their variable.
    pub secrets: BTreeMap<String, Secret>,
    pub authority: Option<Authority>,
}

impl store::Record for Secrets {
    const VERSION: u32 = 2;

    /// A box that an earlier release has started reads version 1, and would let every write pass.
    fn version(&self) -> u32 {
        if self.secrets.values().all(|secret| secret.writes == Writes::default()) { 1 } else { 2 }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    pub placeholder: String,
    pub hosts: Vec<Destination>,
    /// In lower case. `Authorization` needs no mention.
    pub headers: Vec<String>,
    pub source: Source,
    #[serde(default)]
    pub writes: Writes,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// The record itself, which only the user can read.
    File(Zeroizing<String>),
    /// The name of an item of the Secret Service.
    Keyring(String),
    Command(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub name: String,
    pub port: u16,
}

impl Destination {
    pub(super) fn of(origin: &Origin) -> Self {
        Self { name: origin.host.to_string(), port: origin.port }
    }
}

impl FromStr for Destination {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (host, port) =
            text.split_once(':').map_or((text, Some(HTTPS_PORT)), |(host, port)| (host, port.parse().ok()));
        match (Host::parse(host), port) {
            (Some(Host::Name(name)), Some(port @ 1..)) => Ok(Self { name, port }),
            _ => Err(Error::new("that is not the name of one host")
                .hint("write one such as api.example.com or git.example.com:8443")),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            HTTPS_PORT => self.name.fmt(f),
            port => write!(f, "{}:{port}", self.name),
        }
    }
}

pub(super) fn path(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.records(name).join("secrets.json")
}

pub fn load(paths: &Paths, name: &BoxName) -> Result<Secrets> {
    store::load(&path(paths, name))
}
