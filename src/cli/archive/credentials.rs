//! The keys and secrets in an archive.

use ssh_key::{Certificate, PrivateKey};

use crate::cli::menu::{self, Choice};
use crate::cli::{self, output};
use crate::error::{Context, Error, Result};
use crate::gate::secrets::manage::Portable;
use crate::host::paths::Paths;
use crate::host::terminal;
use crate::keys::attachments::{self, Attachment};
use crate::keys::decode::Encoded;
use crate::keys::{self, extras};
use crate::name::{self, KeyName};
use crate::sandbox::Sandbox;
use crate::sandbox::archive::{Description, Key};
use crate::text;

const MAX_OF_A_KIND: usize = 100;

pub fn keys_of(Sandbox { paths, name }: &Sandbox) -> Result<Vec<Key>> {
    let mut all = Vec::new();
    for Attachment { key, certificate, git_only, hosts, .. } in attachments::of(paths, name)? {
        if keys::describe(paths, &key)?.in_agent {
            output::warning(format_args!("key {key} stays in your SSH agent, and is left out"));
            continue;
        }
        all.push(Key {
            private: keys::encode(&keys::private(paths, &key)?, None)?,
            name: key,
            certificate,
            git_only,
            hosts,
        });
    }
    Ok(all)
}

pub enum Credential<'a> {
    Key(&'a Key),
    Secret(&'a Portable),
}

impl std::fmt::Display for Credential<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Key(key) => {
                let fingerprint = private_of(key).map(|private| keys::fingerprint(private.public_key()));
                write!(f, "key {} ({})", key.name, fingerprint.as_deref().unwrap_or("damaged"))
            }
            Self::Secret(Portable { variable, hosts, .. }) => {
                write!(f, "secret {} for {}", text::line(variable, 80), text::line(&hosts.join(", "), 1000))
            }
        }
    }
}

/// Whoever made the archive knows them, so none is taken unless the user says so.
pub fn choose<'a>(paths: &Paths, from: &'a Description, keys: bool, secrets: bool) -> Result<Vec<Credential<'a>>> {
    let keys = from.keys.iter().take(MAX_OF_A_KIND).map(|key| (Credential::Key(key), keys, "--keys"));
    let secrets = from.secrets.iter().take(MAX_OF_A_KIND).map(|it| (Credential::Secret(it), secrets, "--secrets"));
    let (mut taken, mut choices) = (Vec::new(), Vec::new());
    for (value, is_wanted, flag) in keys.chain(secrets) {
        if is_wanted {
            taken.push(value);
        } else if terminal::is_interactive() {
            choices.push(Choice { label: value.to_string(), is_default: false, value });
        } else {
            output::warning(format_args!("the {value} is left out; {flag} takes it"));
        }
    }
    taken.extend(menu::choose(paths, "The file holds these. Take them only if you have made it yourself:", choices)?);
    Ok(taken)
}

/// The box is whole without them, so a failure is only a warning.
pub fn import(sandbox: &Sandbox, all: &[Credential]) {
    for credential in all {
        let imported = match credential {
            Credential::Key(key) => import_key(sandbox, key),
            Credential::Secret(secret) => cli::secret::import(&sandbox.paths, &sandbox.name, secret),
        };
        match imported {
            Ok(()) => output::message(format_args!("Imported the {credential}.")),
            Err(error) => output::warning(format_args!("the {credential} is left out: {error}")),
        }
    }
}

fn private_of(key: &Key) -> Result<PrivateKey> {
    Encoded::parse(&key.private)?.unopened()?.ok_or_else(|| Error::new("it is no OpenSSH key"))
}

/// It is always the archive's own file that is attached. Its public half could claim to be any key of the user's.
fn import_key(Sandbox { paths, name }: &Sandbox, key: &Key) -> Result<()> {
    let private = private_of(key)?;
    let hosts = key.hosts.iter().map(|host| attachments::host_name(host)).collect::<Result<_>>()?;
    let is_same = keys::private(paths, &key.name).is_ok_and(|had| had == private);
    let stored: KeyName = if is_same {
        key.name.clone()
    } else {
        name::first_free(key.name.as_str(), "key", |it| keys::ensure_unused(paths, it).is_ok())?
    };
    if !is_same {
        if let Some(line) = &key.certificate {
            let certificate = Certificate::from_openssh(line).context("its certificate is damaged")?;
            extras::prepare_certificate(paths, &stored, &certificate, private.public_key().key_data())?;
        }
        keys::add(paths, &stored, private, None)?;
    }
    cli::keys::attach(
        paths,
        Attachment { git_only: key.git_only, hosts, ..attachments::from_key_file(paths, &stored)? },
        name,
    )
}
