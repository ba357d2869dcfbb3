//! Unlocked keys, held in the keeper's memory. A private key zeroizes itself when it is dropped.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rsa::signature::Signer;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use ssh_key::{HashAlg, PrivateKey, Signature};

use super::{Passphrase, Stored};
use crate::error::{Context, Error, Result};
use crate::host::desktop::Desktop;
use crate::host::paths::Paths;
use crate::host::settings::Settings;
use crate::name::KeyName;
use crate::sync::lock;

/// Timers stand still while the machine sleeps, so none is trusted for longer.
const MAX_TIME_BETWEEN_CHECKS: Duration = Duration::from_secs(30);

/// SHA-1 is left out on purpose.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RsaHash {
    Sha256,
    Sha512,
}

impl RsaHash {
    /// Its flag in an agent's sign request.
    pub fn agent_flag(self) -> u32 {
        match self {
            Self::Sha256 => 2,
            Self::Sha512 => 4,
        }
    }
}

/// A key's file, parsed once for as long as it stays the same.
struct Parsed {
    /// Inode, size and time of the last change.
    stamp: (u64, u64, i64, i64),
    stored: Stored,
    public: String,
}

struct Unlocked {
    private: Arc<PrivateKey>,
    last_used: Duration,
    lock_after: Duration,
}

impl Unlocked {
    fn time_left(&self) -> Duration {
        self.lock_after.saturating_sub(now().saturating_sub(self.last_used))
    }
}

/// Counts the time that the machine sleeps.
fn now() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

type UnlockedKeys = Mutex<HashMap<KeyName, Unlocked>>;

/// Locks the keys that have been idle too long, and gives the rest.
fn still_unlocked(keys: &UnlockedKeys) -> MutexGuard<'_, HashMap<KeyName, Unlocked>> {
    let mut keys = lock(keys);
    keys.retain(|_, held| !held.time_left().is_zero());
    keys
}

pub struct Keyring {
    paths: Paths,
    parsed: Mutex<HashMap<KeyName, Arc<Parsed>>>,
    unlocked: Arc<UnlockedKeys>,
}

impl Keyring {
    pub fn new(paths: Paths) -> Self {
        Self { paths, parsed: Mutex::default(), unlocked: Arc::default() }
    }

    /// The file is looked at each time, so a key that was removed or replaced stops signing at once.
    fn current(&self, key: &KeyName) -> Result<Arc<Parsed>> {
        let mut parsed = lock(&self.parsed);
        let known = parsed.remove(key);
        let file = super::path(&self.paths, key).metadata().map_err(|_| super::missing(&self.paths, key))?;
        let stamp = (file.ino(), file.size(), file.ctime(), file.ctime_nsec());
        let current = match known.filter(|known| known.stamp == stamp) {
            Some(known) => known,
            None => {
                lock(&self.unlocked).remove(key);
                let stored = super::read(&self.paths, key)?;
                Arc::new(Parsed { stamp, public: stored.describe(key)?.line()?, stored })
            }
        };
        parsed.insert(key.clone(), Arc::clone(&current));
        Ok(current)
    }

    /// In OpenSSH's one-line form.
    pub fn public(&self, key: &KeyName) -> Result<String> {
        Ok(self.current(key)?.public.clone())
    }

    pub fn is_locked(&self, key: &KeyName) -> bool {
        self.current(key).is_ok_and(|file| matches!(&file.stored, Stored::File(private) if private.is_encrypted()))
            && !still_unlocked(&self.unlocked).contains_key(key)
    }

    /// Whether we sign with it ourselves, and not the user's agent.
    pub fn holds(&self, key: &KeyName) -> bool {
        self.current(key).is_ok_and(|file| matches!(file.stored, Stored::File(_)))
    }

    pub fn is_empty(&self) -> bool {
        still_unlocked(&self.unlocked).is_empty()
    }

    /// Returns whether the passphrase was right.
    pub async fn unlock(&self, key: &KeyName, passphrase: Passphrase) -> Result<bool> {
        let lock_after = Settings::load(&self.paths)?.lock_after;
        let file = self.current(key)?;
        let stamp = file.stamp;
        let decrypting = tokio::task::spawn_blocking(move || match &file.stored {
            Stored::File(private) => private.decrypt(passphrase.as_bytes()).ok().map(Arc::new),
            Stored::Agent(_) => None,
        });
        let Some(private) = decrypting.await.context(format_args!("cannot unlock key {key}"))? else {
            return Ok(false);
        };
        if self.current(key)?.stamp != stamp {
            return Err(Error::new(format!("key {key} changed while it was being unlocked")).hint("try again"));
        }
        lock(&self.unlocked).insert(key.clone(), Unlocked { private, last_used: now(), lock_after });
        let (keys, key) = (Arc::clone(&self.unlocked), key.clone());
        tokio::spawn(async move {
            let time_left = || still_unlocked(&keys).get(&key).map(Unlocked::time_left);
            while let Some(left) = time_left() {
                tokio::time::sleep(left.min(MAX_TIME_BETWEEN_CHECKS)).await;
            }
        });
        Ok(true)
    }

    /// Unlocks the key with the passphrase in the Secret Service, if the user put one there.
    pub async fn unlock_if_remembered(&self, key: &KeyName, desktop: &Desktop) -> Result<()> {
        match super::extras::recall(&self.paths, key, desktop).await {
            Some(passphrase) => self.unlock(key, passphrase).await.map(drop),
            None => Ok(()),
        }
    }

    pub fn lock(&self, key: &KeyName) {
        lock(&self.parsed).remove(key);
        lock(&self.unlocked).remove(key);
    }

    pub fn lock_all(&self) {
        lock(&self.unlocked).clear();
    }

    /// A signature in SSH's wire format. `desktop` is where the user's own agent is looked for.
    pub async fn sign(&self, key: &KeyName, data: &[u8], hash: Option<RsaHash>, desktop: &Desktop) -> Result<Vec<u8>> {
        let private = match &self.current(key)?.stored {
            Stored::Agent(agent_key) => return agent_key.sign(data, hash, desktop).await,
            Stored::File(private) if !private.is_encrypted() => Arc::new(PrivateKey::clone(private)),
            Stored::File(_) => self.use_unlocked(key)?,
        };
        if private.key_data().rsa().is_none() {
            return sign_with(&private, data, hash);
        }
        // RSA takes so long that a box with a grant could keep the keeper from all others.
        let data = data.to_vec();
        tokio::task::spawn_blocking(move || sign_with(&private, &data, hash)).await.context("cannot sign")?
    }

    fn use_unlocked(&self, key: &KeyName) -> Result<Arc<PrivateKey>> {
        let mut unlocked = still_unlocked(&self.unlocked);
        let held = unlocked.get_mut(key).ok_or_else(|| Error::new(format!("key {key} is locked")))?;
        held.last_used = now();
        Ok(Arc::clone(&held.private))
    }
}

fn sign_with(private: &PrivateKey, data: &[u8], rsa_hash: Option<RsaHash>) -> Result<Vec<u8>> {
    let signature: Result<Signature, _> = match (private.key_data().rsa(), rsa_hash) {
        (None, _) => private.try_sign(data),
        (Some(rsa), Some(RsaHash::Sha256)) => (rsa, Some(HashAlg::Sha256)).try_sign(data),
        (Some(rsa), Some(RsaHash::Sha512)) => (rsa, Some(HashAlg::Sha512)).try_sign(data),
        (Some(_), None) => return Err(Error::new("RSA signatures with SHA-1 are refused")),
    };
    signature.context("cannot sign")?.try_into().context("cannot sign")
}
