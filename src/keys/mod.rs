//! The user's SSH keys: ordinary OpenSSH files, and the only code that holds private keys.

pub mod attachments;
mod keyring;

use std::path::PathBuf;

use ssh_key::getrandom::SysRng;
use ssh_key::rand_core::UnwrapErr;
use ssh_key::{Algorithm, HashAlg, LineEnding, PrivateKey, PublicKey};
use zeroize::Zeroizing;

pub use keyring::{Keyring, RsaHash};

use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::name::{self, KeyName};

const MAX_KEY_FILE_BYTES: usize = 64 << 10;

pub type Passphrase = Zeroizing<String>;

/// What a key's file tells without its passphrase.
pub struct Description {
    /// Its comment is the key's name.
    pub public: PublicKey,
    pub has_passphrase: bool,
}

pub fn path(paths: &Paths, key: &KeyName) -> PathBuf {
    paths.keys().join(key.as_str())
}

pub fn names(paths: &Paths) -> Result<Vec<KeyName>> {
    Ok(file::names_in(&paths.keys())?.iter().filter_map(|name| name.parse().ok()).collect())
}

pub fn fingerprint(public: &PublicKey) -> String {
    public.fingerprint(HashAlg::Sha256).to_string()
}

fn missing(paths: &Paths, key: &KeyName) -> Error {
    let known = names(paths).unwrap_or_default();
    Error::new(format!("there is no key named {key}")).hint(
        match name::nearest(key.as_str(), known.iter().map(KeyName::as_str)) {
            Some(near) => format!("did you mean {near}?"),
            None => format!("make it with `litterbox keys generate {key}`"),
        },
    )
}

pub fn ensure_exists(paths: &Paths, key: &KeyName) -> Result<()> {
    path(paths, key).symlink_metadata().map(drop).map_err(|_| missing(paths, key))
}

pub fn ensure_unused(paths: &Paths, key: &KeyName) -> Result<()> {
    match path(paths, key).symlink_metadata() {
        Ok(_) => Err(Error::new(format!("a key named {key} exists already")).hint("choose another name")),
        Err(_) => Ok(()),
    }
}

fn read(paths: &Paths, key: &KeyName) -> Result<PrivateKey> {
    let path = path(paths, key);
    let bytes = Zeroizing::new(file::read(&path, MAX_KEY_FILE_BYTES)?.ok_or_else(|| missing(paths, key))?);
    PrivateKey::from_openssh(&*bytes).map_err(|cause| {
        Error::new(format!("the key file {} is damaged: {cause}", path.display()))
            .hint(format!("restore it from a backup, or run `litterbox keys delete {key}`"))
    })
}

pub fn describe(paths: &Paths, key: &KeyName) -> Result<Description> {
    let private = read(paths, key)?;
    let public = PublicKey::new(private.public_key().key_data().clone(), key.as_str());
    Ok(Description { public, has_passphrase: private.is_encrypted() })
}

/// Makes an Ed25519 key. Never replaces one.
pub fn generate(paths: &Paths, key: &KeyName, passphrase: Option<&Passphrase>) -> Result<()> {
    ensure_unused(paths, key)?;
    let make = || {
        let mut private = PrivateKey::random(&mut UnwrapErr(SysRng), Algorithm::Ed25519)?;
        private.set_comment(key.as_str());
        if let Some(passphrase) = passphrase {
            private = private.encrypt(&mut SysRng, passphrase.as_bytes())?;
        }
        private.to_openssh(LineEnding::LF)
    };
    file::create_atomic(&path(paths, key), make().context("cannot make a key")?.as_bytes(), file::PRIVATE)
}

pub fn delete(paths: &Paths, key: &KeyName) -> Result<()> {
    file::remove_if_present(&path(paths, key))
}
