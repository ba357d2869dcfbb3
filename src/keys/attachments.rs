//! Which keys a box may ask to use.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::host::store::{self, Record};
use crate::name::{BoxName, KeyName};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    pub key: KeyName,
    /// In OpenSSH's one-line form. It is kept here so that a supervisor never opens a private key's file.
    pub public: String,
    /// The key's certificate, in the same form.
    #[serde(default)]
    pub certificate: Option<String>,
    /// Logins go through the git gate only. The agent still makes signatures.
    #[serde(default)]
    pub git_only: bool,
    /// The only servers that the key logs in to, as known_hosts names them. Empty means any.
    #[serde(default)]
    pub hosts: Vec<String>,
}

impl Attachment {
    /// The name is `host`, or `[host]:port` for a port other than 22.
    pub fn allows_host(&self, known_hosts_name: &str) -> bool {
        self.hosts.is_empty() || self.hosts.iter().any(|host| host.eq_ignore_ascii_case(known_hosts_name))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Attachments {
    keys: Vec<Attachment>,
}

impl Record for Attachments {
    const VERSION: u32 = 1;
}

fn path(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.records(name).join("keys.json")
}

fn from_key_file(paths: &Paths, key: &KeyName) -> Result<Attachment> {
    let public = super::describe(paths, key)?.public.to_openssh().context(format_args!("cannot read key {key}"))?;
    Ok(Attachment { key: key.clone(), public, certificate: None, git_only: false, hosts: Vec::new() })
}

pub fn of(paths: &Paths, name: &BoxName) -> Result<Vec<Attachment>> {
    store::load(&path(paths, name)).map(|attached: Attachments| attached.keys)
}

/// A box whose record is damaged can use no key, so it is not among them.
pub fn boxes_with(paths: &Paths, key: &KeyName) -> Result<Vec<BoxName>> {
    let has_key = |name: &BoxName| of(paths, name).is_ok_and(|all| all.iter().any(|attached| attached.key == *key));
    Ok(file::names_in(&paths.all_records())?.iter().filter_map(|name| name.parse().ok()).filter(has_key).collect())
}

pub fn attach(paths: &Paths, key: &KeyName, name: &BoxName) -> Result<()> {
    let attachment = from_key_file(paths, key)?;
    if !paths.definition(name).exists() {
        return Err(Error::new(format!("there is no box named {name}")).hint("`litterbox list` shows your boxes"));
    }
    store::update(&path(paths, name), |attached: &mut Attachments| {
        attached.keys.retain(|other| other.key != *key);
        attached.keys.push(attachment);
        Ok(())
    })
}

pub fn detach(paths: &Paths, key: &KeyName, name: &BoxName) -> Result<()> {
    store::update(&path(paths, name), |attached: &mut Attachments| {
        attached.keys.retain(|other| other.key != *key);
        Ok(())
    })
}

/// Fails unless the key that is now in `key`'s file is attached to the box.
pub fn ensure_attached(paths: &Paths, key: &KeyName, name: &BoxName) -> Result<()> {
    let cause = match of(paths, name)?.into_iter().find(|attached| attached.key == *key) {
        Some(attached) if attached.public == from_key_file(paths, key)?.public => return Ok(()),
        Some(_) => format!("key {key} was replaced after it was attached to {name}"),
        None => format!("key {key} is not attached to {name}"),
    };
    Err(Error::new(cause).hint(format!("run `litterbox keys attach {key} {name}` on the host")))
}
