//! What the host records about the secrets of a box.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::error::{Error, Result};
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

impl store::Record for Secrets {}

#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    pub placeholder: String,
    pub hosts: Vec<Destination>,
    /// In lower case. `Authorization` needs no mention.
    pub headers: Vec<String>,
    pub source: Source,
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

/// The box's certificate authority, in PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    pub names: Vec<String>,
    pub certificate: String,
    pub key: Zeroizing<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub name: String,
    pub port: u16,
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
