//! What a key's file has no room for: its certificate, and whether the desktop keeps its passphrase.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use ssh_key::Certificate;
use ssh_key::certificate::CertType;
use ssh_key::public::KeyData;

use super::Passphrase;
use crate::error::{Context, Error, Result};
use crate::host::desktop::Desktop;
use crate::host::paths::Paths;
use crate::host::secret_service::Secret;
use crate::host::store::{self, Record};
use crate::name::KeyName;

#[derive(Default, Serialize, Deserialize)]
struct Extras {
    certificate: Option<String>,
    remembered: bool,
}

impl Record for Extras {}

pub(super) fn path(paths: &Paths, key: &KeyName) -> PathBuf {
    paths.keys().join(".extras").join(format!("{key}.json"))
}

pub fn ensure_certifies(certificate: &Certificate, public: &KeyData) -> Result<()> {
    match certificate.cert_type() {
        _ if certificate.public_key() != public => Err(Error::new("the certificate is for another key")),
        CertType::User => Ok(()),
        _ => Err(Error::new("the certificate is for a host, not for a user")),
    }
}

/// In OpenSSH's one-line form. One that is left over from an earlier key of this name does not count.
pub fn certificate(paths: &Paths, key: &KeyName, public: &KeyData) -> Result<Option<String>> {
    let fits = |line: &String| Certificate::from_openssh(line).is_ok_and(|parsed| parsed.public_key() == public);
    Ok(store::load::<Extras>(&path(paths, key))?.certificate.filter(fits))
}

pub fn set_certificate(paths: &Paths, key: &KeyName, certificate: &Certificate) -> Result<()> {
    ensure_certifies(certificate, super::describe(paths, key)?.public.key_data())?;
    store_certificate(paths, key, certificate)?;
    super::attachments::renew_certificates(paths, key)
}

/// For a key that is about to be added, so that it never exists without its certificate.
pub fn prepare_certificate(paths: &Paths, key: &KeyName, certificate: &Certificate, public: &KeyData) -> Result<()> {
    ensure_certifies(certificate, public)?;
    super::ensure_unused(paths, key)?;
    store_certificate(paths, key, certificate)
}

fn store_certificate(paths: &Paths, key: &KeyName, certificate: &Certificate) -> Result<()> {
    let line = certificate.to_openssh().context("cannot store the certificate")?;
    let without_comment = line.split(' ').take(2).collect::<Vec<_>>().join(" ");
    store::change(&path(paths, key), |extras: &mut Extras| extras.certificate = Some(without_comment))
}

fn secret(key: &KeyName) -> Secret<'_> {
    Secret { kind: "key-passphrase", name: key.as_str() }
}

pub fn is_remembered(paths: &Paths, key: &KeyName) -> bool {
    store::load(&path(paths, key)).is_ok_and(|extras: Extras| extras.remembered)
}

pub async fn remember(paths: &Paths, key: &KeyName, passphrase: &Passphrase, desktop: &Desktop) -> Result<()> {
    secret(key).store(desktop, &format!("Passphrase of Litterbox key {key}"), passphrase).await?;
    store::change(&path(paths, key), |extras: &mut Extras| extras.remembered = true)
}

/// Stops using the passphrase even if the Secret Service cannot be reached to remove it.
pub async fn forget(paths: &Paths, key: &KeyName, desktop: &Desktop) -> Result<()> {
    store::change(&path(paths, key), |extras: &mut Extras| extras.remembered = false)?;
    secret(key).remove(desktop).await
}

/// The Secret Service is not even called unless the user chose it for this key.
pub async fn recall(paths: &Paths, key: &KeyName, desktop: &Desktop) -> Option<Passphrase> {
    if is_remembered(paths, key) { secret(key).load(desktop).await.ok()? } else { None }
}
