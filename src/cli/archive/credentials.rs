//! The keys and secrets in an archive.

use ssh_key::Certificate;

use crate::cli::{self, output};
use crate::error::{Context, Error, Result};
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

/// The box is whole without them, so a failure is only a warning.
pub fn import(sandbox: &Sandbox, description: &Description) {
    for key in description.keys.iter().take(MAX_OF_A_KIND) {
        import_key(sandbox, key)
            .unwrap_or_else(|error| output::warning(format_args!("key {} is left out: {error}", key.name)));
    }
    for secret in description.secrets.iter().take(MAX_OF_A_KIND) {
        let variable = text::line(&secret.variable, 80);
        match cli::secret::import(&sandbox.paths, &sandbox.name, secret) {
            Ok(()) => output::message(format_args!("Imported the secret {variable}.")),
            Err(error) => output::warning(format_args!("the secret {variable} is left out: {error}")),
        }
    }
}

/// It is always the archive's own file that is attached. Its public half could claim to be any key of the user's.
fn import_key(Sandbox { paths, name }: &Sandbox, key: &Key) -> Result<()> {
    let private = Encoded::parse(&key.private)?.unopened()?.ok_or_else(|| Error::new("it is no OpenSSH key"))?;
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
