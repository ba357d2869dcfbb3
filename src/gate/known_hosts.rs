//! What the host's known_hosts files say about one name, or about one key.
//!
//! Reads hostile input: names and host keys come from the box. The list itself never enters it.

mod entry;
pub mod pins;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use ssh_key::certificate::CertType;
use ssh_key::public::KeyData;
use ssh_key::{Certificate, HashAlg, PublicKey};

use super::Context;
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::ssh_config::{MAX_FILE_BYTES, read_all};
use crate::name::BoxName;
use crate::net::Host;
use crate::protocol::rate::Rate;
use crate::sync::lock;
use entry::{Entry, Marker};

/// The longest DNS name, in brackets, with a port.
const MAX_NAME_BYTES: usize = 261;
const MAX_LINES_PER_ANSWER: usize = 64;
const MAX_HINTS: usize = 64;
const LOOKUP_BURST: u32 = 120;
const TIME_PER_LOOKUP: Duration = Duration::from_millis(50);
const FORGES: [&str; 8] = [
    "github.com",
    "gitlab.com",
    "bitbucket.org",
    "codeberg.org",
    "git.sr.ht",
    "ssh.dev.azure.com",
    "[ssh.github.com]:443",
    "[altssh.gitlab.com]:443",
];

/// One box's look-ups: their pace, and the latest names, which may be those of hashed entries.
pub(super) struct Lookups {
    rate: Rate,
    hints: Mutex<VecDeque<String>>,
    /// Held while the files are in memory.
    reading: tokio::sync::Mutex<()>,
}

impl Default for Lookups {
    fn default() -> Self {
        Self { rate: Rate::new(LOOKUP_BURST, TIME_PER_LOOKUP), hints: Mutex::default(), reading: Default::default() }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Identity {
    Named(String),
    Unknown,
    Revoked,
}

/// The lines that the host has for `host`, which is spelled `name` or `[name]:port`.
pub async fn answer(context: &Context, host: &str) -> Vec<String> {
    context.lookups.rate.pass().await;
    let Some(name) = plain_name(host) else { return Vec::new() };
    let wanted = name.clone();
    let lines = search(context, move |known| lines_for(known, &wanted)).await.unwrap_or_default();
    if !lines.is_empty() {
        let mut hints = lock(&context.lookups.hints);
        hints.retain(|hint| *hint != name);
        hints.push_front(name);
        hints.truncate(MAX_HINTS);
    }
    lines
}

/// Whose host key this is. A hint from the box counts only where an entry ties that name to this key.
pub async fn identify(context: &Context, host_key: &KeyData) -> Identity {
    if ensure_within_limit(&context.paths).is_err() {
        return Identity::Unknown;
    }
    let mut candidates: Vec<String> = lock(&context.lookups.hints).iter().cloned().collect();
    let (config, host_key) = (context.paths.user_home.join(".ssh/config"), host_key.clone());
    let identifying = search(context, move |known| {
        candidates.extend(FORGES.map(str::to_owned));
        candidates.extend(configured_names(&read_all([config])));
        identity_in(known, &host_key, &candidates)
    });
    identifying.await.unwrap_or(Identity::Unknown)
}

/// Whether the host's known_hosts ties this key to one of `names`.
pub async fn is_one_of(context: &Context, host_key: &KeyData, names: &[String]) -> bool {
    let (host_key, candidates) = (host_key.clone(), names.to_vec());
    let found = search(context, move |known| identity_in(known, &host_key, &candidates)).await;
    matches!(found, Some(Identity::Named(name)) if names.contains(&name))
}

/// On another thread, since the files may be large.
async fn search<T: Send + 'static>(context: &Context, find: impl FnOnce(&str) -> T + Send + 'static) -> Option<T> {
    let (_reading, paths, name) = (context.lookups.reading.lock().await, context.paths.clone(), context.name.clone());
    tokio::task::spawn_blocking(move || find(&read_known(&paths, &name))).await.ok()
}

/// Whether a server's key may be trusted under one name.
#[derive(Debug, PartialEq, Eq)]
pub enum Standing {
    Known,
    /// `known_as` is another name that has this key.
    Unknown {
        known_as: Option<String>,
    },
}

/// Fails if the key is revoked, or if the name is known with another.
pub async fn check(context: &Context, name: &str, host_key: &KeyData) -> Result<Standing> {
    ensure_within_limit(&context.paths)?;
    let is_pinned = pins::of(&context.paths, &context.name)?.contains_key(name);
    let plain = host_key.certificate().map_or(host_key, Certificate::public_key);
    let fingerprint = plain.fingerprint(HashAlg::Sha256);
    let known_as = match identify(context, host_key).await {
        Identity::Revoked => return Err(Error::new(format!("host key {fingerprint} is revoked in your known_hosts"))),
        Identity::Named(other) => Some(other),
        Identity::Unknown => None,
    };
    let lines = answer(context, name).await;
    if let Identity::Named(_) = identity_in(&lines.join("\n"), host_key, &[name.to_owned()]) {
        return Ok(Standing::Known);
    }
    if lines.iter().all(|line| line.starts_with('@')) {
        return Ok(Standing::Unknown { known_as });
    }
    let forget = if is_pinned {
        format!("litterbox unpin {} '{name}'", context.name)
    } else {
        format!("ssh-keygen -R '{name}'")
    };
    Err(Error::new(format!("the host key of {name} has changed, to {fingerprint}, so someone may be in between"))
        .hint(format!("if you expected that, run `{forget}` on the host")))
}

/// As known_hosts spells a server.
pub fn name_of(host: &Host, port: u16) -> String {
    if port == 22 { host.to_string() } else { format!("[{host}]:{port}") }
}

pub fn is_forge(name: &str) -> bool {
    FORGES.contains(&name)
}

/// Whether a login there would open git repositories.
pub fn is_git_server(context: &Context, name: &str, fingerprint: &str) -> bool {
    is_forge(name) || pins::is_git_server(&context.paths, fingerprint)
}

/// Only a name with no pattern, list or comment characters can be written into a line.
fn plain_name(host: &str) -> Option<String> {
    let plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]%".contains(&byte));
    (plain && (1..=MAX_NAME_BYTES).contains(&host.len())).then(|| host.to_ascii_lowercase())
}

fn files(paths: &Paths) -> impl Iterator<Item = PathBuf> {
    let own = [".ssh/known_hosts", ".ssh/known_hosts2"].map(|name| paths.user_home.join(name));
    own.into_iter().chain(["/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"].map(PathBuf::from))
}

/// A file that is skipped could hold a revocation, or another key for the same name.
fn ensure_within_limit(paths: &Paths) -> Result<()> {
    let large = files(paths).find(|file| file.metadata().is_ok_and(|found| found.len() > MAX_FILE_BYTES as u64));
    let Some(file) = large else { return Ok(()) };
    Err(Error::new(format!("{} is larger than the limit of {} MB", file.display(), MAX_FILE_BYTES >> 20))
        .hint("remove the hosts that you no longer use"))
}

/// The host's files, then the box's pins for names that those files do not have.
fn read_known(paths: &Paths, of_box: &BoxName) -> String {
    let known = read_all(files(paths));
    let is_new = |(name, _): &(String, String)| lines_for(&known, name).iter().all(|line| line.starts_with('@'));
    let pinned = pins::of(paths, of_box).unwrap_or_default().into_iter().filter(is_new);
    let pinned: String = pinned.map(|(name, key)| format!("{name} {key}\n")).collect();
    known + &pinned
}

/// Names in an ssh config, alone and with each port in it. They are mere guesses, so scope is ignored.
fn configured_names(config: &str) -> Vec<String> {
    let values_of = |keywords: &[&str]| -> Vec<String> {
        let values = config.lines().flat_map(|line| {
            let mut words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
            let wanted = words.next().is_some_and(|keyword| keywords.contains(&keyword.to_lowercase().as_str()));
            words.filter(move |_| wanted)
        });
        values.filter_map(plain_name).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    };
    let (names, ports) = (values_of(&["host", "hostname", "hostkeyalias"]), values_of(&["port"]));
    let with_ports = names.iter().flat_map(|name| ports.iter().map(move |port| format!("[{name}]:{port}")));
    names.iter().cloned().chain(with_ports).collect()
}

fn lines_for(known: &str, name: &str) -> Vec<String> {
    let mut entries: Vec<Entry> = known.lines().filter_map(Entry::parse).filter(|entry| entry.matches(name)).collect();
    // The limit must never cut off a revocation.
    entries.sort_by_key(|entry| entry.marker != Marker::Revoked);
    entries.iter().take(MAX_LINES_PER_ANSWER).map(|entry| entry.spelled_with(name)).collect()
}

fn identity_in(known: &str, host_key: &KeyData, candidates: &[String]) -> Identity {
    let with_key = |key: &KeyData| -> Vec<Entry> {
        let line = PublicKey::new(key.clone(), "").to_openssh().unwrap_or_default();
        let encoded = line.split(' ').nth(1);
        known.lines().filter_map(Entry::parse).filter(|entry| Some(entry.key) == encoded).collect()
    };
    let certificate = host_key.certificate();
    let own = with_key(certificate.map_or(host_key, Certificate::public_key));
    let authority = certificate.map(|certificate| with_key(certificate.signature_key())).unwrap_or_default();
    if own.iter().chain(&authority).any(|entry| entry.marker == Marker::Revoked) {
        return Identity::Revoked;
    }
    let own = || own.iter().filter(|entry| entry.marker == Marker::None);
    let guessed = || candidates.iter().find(|name| own().any(|entry| entry.names_exactly(name))).cloned();
    let written = || own().find_map(Entry::written_name);
    let certified = || certified_name(certificate?, &authority, candidates);
    guessed().or_else(written).or_else(certified).map_or(Identity::Unknown, Identity::Named)
}

/// A name that the certificate vouches for, and that its authority may vouch for.
fn certified_name(certificate: &Certificate, authority: &[Entry], candidates: &[String]) -> Option<String> {
    let now = SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs();
    certificate.validate_at(now, [&certificate.signature_key().fingerprint(HashAlg::Sha256)]).ok()?;
    if certificate.cert_type() != CertType::Host || !certificate.critical_options().is_empty() {
        return None;
    }
    let principals: Vec<String> = certificate.valid_principals().iter().filter_map(|name| plain_name(name)).collect();
    let is_principal = |name: &str| {
        let host = name.strip_prefix('[').and_then(|rest| rest.split_once("]:")).map_or(name, |(host, _)| host);
        principals.iter().any(|principal| principal == host)
    };
    let is_trusted =
        |name: &str| authority.iter().any(|entry| entry.marker == Marker::Authority && entry.matches(name));
    candidates.iter().chain(&principals).find(|name| is_principal(name) && is_trusted(name)).cloned()
}

#[cfg(test)]
mod tests;
