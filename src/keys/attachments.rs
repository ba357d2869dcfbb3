//! Which keys a box may ask to use.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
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

    /// The limits in words, if there are any.
    pub fn limits(&self) -> Option<String> {
        let hosts = (!self.hosts.is_empty()).then(|| format!("only at {}", self.hosts.join(" and ")));
        let limits: Vec<String> = self.git_only.then(|| "git only".to_owned()).into_iter().chain(hosts).collect();
        (!limits.is_empty()).then(|| limits.join(", "))
    }

    /// `subject`, followed by the limits in brackets.
    pub fn labelled(&self, subject: impl std::fmt::Display) -> String {
        self.limits().map_or_else(|| subject.to_string(), |limits| format!("{subject} ({limits})"))
    }
}

/// Spells `host`, `host:port` or `[host]:port` as known_hosts does.
pub fn host_name(given: &str) -> Result<String> {
    let (host, port) = match (given.strip_prefix('['), given.split_once(':')) {
        (Some(rest), _) => rest.split_once("]:").or_else(|| Some((rest.strip_suffix(']')?, "22"))).unwrap_or_default(),
        (None, Some((host, port))) if !port.contains(':') => (host, port),
        _ => (given, "22"),
    };
    let is_name = !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    match (is_name || host.parse::<std::net::Ipv6Addr>().is_ok(), port.parse::<u16>()) {
        (true, Ok(22)) => Ok(host.to_ascii_lowercase()),
        (true, Ok(port @ 1..)) => Ok(format!("[{}]:{port}", host.to_ascii_lowercase())),
        _ => Err(Error::new(format!("'{}' is not a host", crate::text::line(given, 80)))
            .hint("give a name such as github.com or git.example.com:2222, with no user or wildcard")),
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Attachments {
    keys: Vec<Attachment>,
}

impl Record for Attachments {}

fn path(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.records(name).join("keys.json")
}

/// The key as it is now, with no limits.
pub fn from_key_file(paths: &Paths, key: &KeyName) -> Result<Attachment> {
    let described = super::describe(paths, key)?;
    let certificate = super::extras::certificate(paths, key, described.public.key_data())?;
    Ok(Attachment { key: key.clone(), public: described.line()?, certificate, git_only: false, hosts: Vec::new() })
}

pub(super) fn renew_certificates(paths: &Paths, key: &KeyName) -> Result<()> {
    let current = from_key_file(paths, key)?;
    boxes_with(paths, key)?.iter().try_for_each(|name| {
        store::change(&path(paths, name), |attached: &mut Attachments| {
            for same in attached.keys.iter_mut().filter(|other| other.public == current.public) {
                same.certificate.clone_from(&current.certificate);
            }
        })
    })
}

pub fn find(paths: &Paths, key: &KeyName, name: &BoxName) -> Result<Option<Attachment>> {
    Ok(of(paths, name)?.into_iter().find(|attached| attached.key == *key))
}

pub fn of(paths: &Paths, name: &BoxName) -> Result<Vec<Attachment>> {
    store::load(&path(paths, name)).map(|attached: Attachments| attached.keys)
}

/// A box whose record is damaged can use no key, so it is not among them.
pub fn boxes_with(paths: &Paths, key: &KeyName) -> Result<Vec<BoxName>> {
    let has_key = |name: &BoxName| of(paths, name).is_ok_and(|all| all.iter().any(|attached| attached.key == *key));
    Ok(file::names_in(&paths.all_records())?.iter().filter_map(|name| name.parse().ok()).filter(has_key).collect())
}

pub fn ensure_box_exists(paths: &Paths, name: &BoxName) -> Result<()> {
    match paths.definition(name).exists() {
        true => Ok(()),
        false => Err(Error::new(format!("there is no box named {name}")).hint("`litterbox list` shows your boxes")),
    }
}

pub fn attach(paths: &Paths, attachment: Attachment, name: &BoxName) -> Result<()> {
    ensure_box_exists(paths, name)?;
    store::change(&path(paths, name), |attached: &mut Attachments| {
        attached.keys.retain(|other| other.key != attachment.key);
        attached.keys.push(attachment);
    })
}

pub fn detach(paths: &Paths, key: &KeyName, name: &BoxName) -> Result<()> {
    store::change(&path(paths, name), |attached: &mut Attachments| attached.keys.retain(|other| other.key != *key))
}

/// Fails unless `public`, the key that is now in `key`'s file, is attached to the box.
pub fn ensure_attached(paths: &Paths, key: &KeyName, public: &str, name: &BoxName) -> Result<()> {
    let cause = match find(paths, key, name)? {
        Some(attached) if attached.public == public => return Ok(()),
        Some(_) => format!("key {key} was replaced after it was attached to {name}"),
        None => format!("key {key} is not attached to {name}"),
    };
    Err(Error::new(cause).hint(format!("run `litterbox keys attach {key} {name}` on the host")))
}

#[cfg(test)]
mod tests {
    use super::host_name;

    #[test]
    fn hosts_are_spelled_as_in_known_hosts() {
        for (given, name) in [("A.test:22", "a.test"), ("a:23", "[a]:23"), ("[::1]:23", "[::1]:23"), ("::1", "::1")] {
            assert_eq!(host_name(given).unwrap(), name);
        }
        for wrong in ["", "*.test", "git@a", "a:0", "a:b", "[a", "a,b", "ssh://a"] {
            assert!(host_name(wrong).is_err(), "{wrong}");
        }
    }
}
