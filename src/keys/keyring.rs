//! Unlocked keys, held in the keeper's memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rsa::signature::Signer;
use serde::{Deserialize, Serialize};
use ssh_key::{HashAlg, PrivateKey, Signature};

use super::Passphrase;
use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::name::KeyName;

/// SHA-1 is left out on purpose.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RsaHash {
    Sha256,
    Sha512,
}

pub struct Keyring {
    paths: Paths,
    unlocked: Mutex<HashMap<KeyName, Arc<PrivateKey>>>,
}

impl Keyring {
    pub fn new(paths: Paths) -> Self {
        Self { paths, unlocked: Mutex::default() }
    }

    fn unlocked(&self) -> MutexGuard<'_, HashMap<KeyName, Arc<PrivateKey>>> {
        self.unlocked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The file is read each time, so a key that was removed or replaced stops signing at once.
    fn usable(&self, key: &KeyName) -> Result<Option<Arc<PrivateKey>>> {
        let stored = super::read(&self.paths, key)?;
        if !stored.is_encrypted() {
            return Ok(Some(Arc::new(stored)));
        }
        let is_stored = |held: &Arc<PrivateKey>| held.public_key().key_data() == stored.public_key().key_data();
        Ok(self.unlocked().get(key).cloned().filter(is_stored))
    }

    pub fn is_locked(&self, key: &KeyName) -> bool {
        matches!(self.usable(key), Ok(None))
    }

    pub fn is_empty(&self) -> bool {
        self.unlocked().is_empty()
    }

    /// Returns whether the passphrase was right.
    pub async fn unlock(&self, key: &KeyName, passphrase: Passphrase) -> Result<bool> {
        let stored = super::read(&self.paths, key)?;
        let decrypting = tokio::task::spawn_blocking(move || stored.decrypt(passphrase.as_bytes()).map(Arc::new));
        let Ok(private) = decrypting.await.context(format_args!("cannot unlock key {key}"))? else { return Ok(false) };
        self.unlocked().insert(key.clone(), private);
        Ok(true)
    }

    pub fn lock(&self, key: &KeyName) {
        self.unlocked().remove(key);
    }

    /// A signature in SSH's wire format.
    pub fn sign(&self, key: &KeyName, data: &[u8], rsa_hash: Option<RsaHash>) -> Result<Vec<u8>> {
        let private = self.usable(key)?.ok_or_else(|| Error::new(format!("key {key} is locked")))?;
        let signature: Result<Signature, _> = match (private.key_data().rsa(), rsa_hash) {
            (None, _) => private.try_sign(data),
            (Some(rsa), Some(RsaHash::Sha256)) => (rsa, Some(HashAlg::Sha256)).try_sign(data),
            (Some(rsa), Some(RsaHash::Sha512)) => (rsa, Some(HashAlg::Sha512)).try_sign(data),
            (Some(_), None) => return Err(Error::new("RSA signatures with SHA-1 are refused")),
        };
        let failed = format!("cannot sign with key {key}");
        signature.context(&failed)?.try_into().context(&failed)
    }
}
