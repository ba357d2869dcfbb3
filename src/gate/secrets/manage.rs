//! Sets, lists and removes the secrets of a box.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::record::{self, Destination, Secret, Secrets, Source};
use super::value::in_keyring;
pub use super::value::{MAX_VALUE_BYTES, Value, from_command, parse};
use super::write_rule::{Mode, Rule, Writes};
use crate::error::{Error, Result};
use crate::gate::http::authority::Authority;
use crate::host::desktop::Desktop;
use crate::host::paths::Paths;
use crate::host::{file, store};
use crate::name::BoxName;

/// All about a secret but its value.
#[derive(Serialize)]
pub struct Listed {
    pub variable: String,
    pub hosts: Vec<String>,
    pub headers: Vec<String>,
    pub store: &'static str,
    pub writes: Mode,
    pub allowed_writes: Vec<Rule>,
}

impl Listed {
    pub fn describe(&self) -> String {
        let (hosts, headers) = (self.hosts.join(", "), self.headers.join(", "));
        let rules = Vec::from_iter(self.allowed_writes.iter().map(Rule::to_string)).join(", ");
        let but = if rules.is_empty() { rules } else { format!(" but {rules}") };
        let writes = match self.writes {
            Mode::Allow => String::new(),
            Mode::Ask => format!("; every write{but} asks first"),
            Mode::Deny => format!("; every write{but} is refused"),
        };
        format!("{}: it may use it at {hosts}, in {headers}, and sees only a placeholder{writes}", self.variable)
    }
}

pub fn list(paths: &Paths, name: &BoxName) -> Result<Vec<Listed>> {
    let listed = |(variable, secret): (String, Secret)| Listed {
        variable,
        hosts: secret.hosts.iter().map(Destination::to_string).collect(),
        headers: ["authorization".to_owned()].into_iter().chain(secret.headers).collect(),
        store: match secret.source {
            Source::File(_) => "file",
            Source::Keyring(_) => "keyring",
            Source::Command(_) => "command",
        },
        writes: secret.writes.mode,
        allowed_writes: secret.writes.allowed,
    };
    Ok(record::load(paths, name)?.secrets.into_iter().map(listed).collect())
}

/// A secret with its value, for an archive.
#[derive(Serialize, Deserialize)]
pub struct Portable {
    pub variable: String,
    pub hosts: Vec<String>,
    pub headers: Vec<String>,
    pub value: Value,
    #[serde(default)]
    pub writes: Writes,
}

/// Also returns the variables of those whose values come from a command, which no archive may bring to a host.
pub async fn portable(paths: &Paths, name: &BoxName) -> Result<(Vec<Portable>, Vec<String>)> {
    let (mut all, mut left_out) = (Vec::new(), Vec::new());
    for (variable, Secret { hosts, headers, source, writes, .. }) in record::load(paths, name)?.secrets {
        let value = match source {
            Source::File(value) => value,
            Source::Keyring(item) => load_from_keyring(&item, &variable).await?,
            Source::Command(_) => {
                left_out.push(variable);
                continue;
            }
        };
        all.push(Portable {
            variable,
            hosts: hosts.iter().map(Destination::to_string).collect(),
            headers,
            value,
            writes,
        });
    }
    Ok((all, left_out))
}

/// The variables that a command in the box gets.
pub fn placeholders(paths: &Paths, name: &BoxName) -> Result<Vec<(String, String)>> {
    Ok(record::load(paths, name)?.secrets.into_iter().map(|(variable, it)| (variable, it.placeholder)).collect())
}

pub async fn keep_in_keyring(name: &BoxName, variable: &str, value: &str) -> Result<Source> {
    let item = format!("{name}/{variable}/{}", file::random_hex());
    in_keyring(&item).store(&Desktop::from_env(), &format!("Litterbox: {variable} of {name}"), value).await?;
    Ok(Source::Keyring(item))
}

/// The placeholders and the authority stay, since the files of `from` have them. A keyring gets items for `to`.
pub async fn copy_all(paths: &Paths, from: &BoxName, to: &BoxName) -> Result<()> {
    let Secrets { secrets, authority } = record::load(paths, from)?;
    for (variable, secret) in secrets {
        let secret = Secret { source: own_source(&secret.source, to, &variable).await?, ..secret };
        // One by one, so that a failure leaves no item that is not on record.
        store::change(&record::path(paths, to), |all: &mut Secrets| {
            all.secrets.insert(variable, secret);
            all.authority.clone_from(&authority);
        })?;
    }
    Ok(())
}

async fn own_source(source: &Source, name: &BoxName, variable: &str) -> Result<Source> {
    match source {
        Source::Keyring(item) => keep_in_keyring(name, variable, &load_from_keyring(item, variable).await?).await,
        other => Ok(other.clone()),
    }
}

/// Those of `others` that have this very secret, because one box is a fork of the other.
pub fn holders(paths: &Paths, variable: &str, secret: &Secret, others: Vec<BoxName>) -> Vec<BoxName> {
    let placeholder = |name: &BoxName| Some(record::load(paths, name).ok()?.secrets.remove(variable)?.placeholder);
    others.into_iter().filter(|name| placeholder(name).as_ref() == Some(&secret.placeholder)).collect()
}

/// Gives `to` this secret as `from` has it. Returns what it replaced.
pub async fn copy_one(paths: &Paths, from: &BoxName, to: &BoxName, variable: &str) -> Result<Option<Secret>> {
    let Some(secret) = record::load(paths, from)?.secrets.remove(variable) else { return Ok(None) };
    set(
        paths,
        to,
        variable,
        secret.hosts,
        secret.headers,
        secret.writes,
        own_source(&secret.source, to, variable).await?,
    )
}

async fn load_from_keyring(item: &str, variable: &str) -> Result<Value> {
    let lost = || Error::new(format!("the keyring no longer has the value of {variable}"));
    in_keyring(item).load(&Desktop::from_env()).await?.ok_or_else(lost)
}

fn change<R>(paths: &Paths, name: &BoxName, edit: impl FnOnce(&mut Secrets) -> Result<R>) -> Result<R> {
    store::update(&record::path(paths, name), |all: &mut Secrets| {
        let result = edit(all)?;
        let names: BTreeSet<String> = all.secrets.values().flat_map(|it| &it.hosts).map(|to| to.name.clone()).collect();
        // An empty list of constraints would permit every name.
        let renewed = || Authority::for_names(names.iter().cloned().collect(), all.authority.as_ref());
        all.authority = (!names.is_empty()).then(renewed).transpose()?;
        Ok(result)
    })
}

/// Returns the secret that it replaced, whose placeholder stays good for running programs.
pub fn set(
    paths: &Paths,
    name: &BoxName,
    variable: &str,
    hosts: Vec<Destination>,
    headers: Vec<String>,
    writes: Writes,
    source: Source,
) -> Result<Option<Secret>> {
    change(paths, name, |all| {
        let fresh = || format!("litterbox-{}{}", file::random_hex(), file::random_hex());
        let placeholder = all.secrets.get(variable).map_or_else(fresh, |earlier| earlier.placeholder.clone());
        Ok(all.secrets.insert(variable.to_owned(), Secret { placeholder, hosts, headers, source, writes }))
    })
}

pub fn remove(paths: &Paths, name: &BoxName, variable: &str) -> Result<Secret> {
    let unknown =
        || Error::new(format!("{name} has no secret {variable}")).hint(format!("see `litterbox secret list {name}`"));
    change(paths, name, |all| all.secrets.remove(variable).ok_or_else(unknown))
}

/// Deletes the value of a secret that is no longer recorded.
pub async fn discard(secret: &Secret) -> Result<()> {
    match &secret.source {
        Source::Keyring(item) => in_keyring(item).remove(&Desktop::from_env()).await,
        Source::File(_) | Source::Command(_) => Ok(()),
    }
}

/// A keyring that is out of reach must not make a box undeletable.
pub async fn forget_box(paths: &Paths, name: &BoxName) {
    for secret in record::load(paths, name).unwrap_or_default().secrets.values() {
        let _ = discard(secret).await;
    }
}
