//! Host keys that the user accepted for one box, and which host keys belong to git servers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::host::store::{self, Record};
use crate::name::BoxName;

#[derive(Default, Serialize, Deserialize)]
struct Hosts {
    /// From `host` or `[host]:port` to a key in OpenSSH's one-line form.
    pins: BTreeMap<String, String>,
    /// The fingerprints of servers that the git gate has logged in to.
    git_servers: BTreeSet<String>,
}

impl Record for Hosts {}

pub fn path(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.records(name).join("hosts.json")
}

pub fn of(paths: &Paths, name: &BoxName) -> Result<BTreeMap<String, String>> {
    store::load(&path(paths, name)).map(|hosts: Hosts| hosts.pins)
}

/// Never replaces a pin: two prompts for one name may have shown different keys.
pub fn add(paths: &Paths, name: &BoxName, host: &str, key: &str) -> Result<()> {
    store::update(&path(paths, name), |hosts: &mut Hosts| {
        match hosts.pins.entry(host.to_owned()).or_insert(key.to_owned()) {
            pinned if pinned == key => Ok(()),
            _ => Err(Error::new(format!("the host key of {host} has changed"))),
        }
    })
}

/// Whether there was such a pin.
pub fn remove(paths: &Paths, name: &BoxName, host: &str) -> Result<bool> {
    store::change(&path(paths, name), |hosts: &mut Hosts| hosts.pins.remove(host).is_some())
}

fn has_served(paths: &Paths, name: &BoxName, fingerprint: &str) -> bool {
    store::load(&path(paths, name)).is_ok_and(|hosts: Hosts| hosts.git_servers.contains(fingerprint))
}

pub fn note_git_server(paths: &Paths, name: &BoxName, fingerprint: &str) -> Result<()> {
    if has_served(paths, name, fingerprint) {
        return Ok(());
    }
    store::change(&path(paths, name), |hosts: &mut Hosts| hosts.git_servers.insert(fingerprint.to_owned())).map(drop)
}

/// Any box's experience counts, or a box could stay away from the gate to keep a server unmarked.
pub fn is_git_server(paths: &Paths, fingerprint: &str) -> bool {
    let names = file::names_in(&paths.all_records()).unwrap_or_default();
    names.iter().filter_map(|name| name.parse().ok()).any(|name| has_served(paths, &name, fingerprint))
}
