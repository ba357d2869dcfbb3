//! The user's SSH keys: ordinary OpenSSH files, and the only code that holds private keys.
#![forbid(unsafe_code)]

pub mod attachments;
pub mod decode;
pub mod discover;
pub mod extras;
pub mod files;
mod keyring;
pub mod upstream;

use std::path::{Path, PathBuf};

use ssh_key::getrandom::SysRng;
use ssh_key::rand_core::UnwrapErr;
use ssh_key::{Algorithm, HashAlg, LineEnding, PrivateKey, PublicKey};
use zeroize::Zeroizing;

pub use keyring::{Keyring, RsaHash};

use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::{file, store};
use crate::name::{self, KeyName};
use upstream::AgentKey;

pub const MAX_KEY_FILE_BYTES: usize = 64 << 10;

pub type Passphrase = Zeroizing<String>;

/// What a key's file tells without its passphrase.
pub struct Description {
    /// Its comment is the key's name.
    pub public: PublicKey,
    pub has_passphrase: bool,
    /// The private half stays in the user's own agent.
    pub in_agent: bool,
}

impl Description {
    /// The public key in OpenSSH's one-line form.
    pub fn line(&self) -> Result<String> {
        self.public.to_openssh().context("cannot write the public key")
    }
}

/// What a key's file holds.
enum Stored {
    File(Box<PrivateKey>),
    Agent(AgentKey),
}

impl Stored {
    fn describe(&self, key: &KeyName) -> Result<Description> {
        let (public, has_passphrase) = match self {
            Self::File(private) => (private.public_key().clone(), private.is_encrypted()),
            Self::Agent(held) => {
                (PublicKey::from_openssh(&held.public).context(format_args!("key {key} is damaged"))?, false)
            }
        };
        let in_agent = matches!(self, Self::Agent(_));
        Ok(Description { public: PublicKey::new(public.into(), key.as_str()), has_passphrase, in_agent })
    }
}

/// Where OpenSSH looks for the certificate of the key in `file`.
pub fn certificate_beside(file: &Path) -> PathBuf {
    let mut path = file.as_os_str().to_owned();
    path.push("-cert.pub");
    path.into()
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
    let near = name::nearest(key.as_str(), known.iter().map(KeyName::as_str));
    let hint = near.map_or(format!("make it with `litterbox keys generate {key}`"), |it| format!("did you mean {it}?"));
    Error::new(format!("there is no key named {key}")).hint(hint)
}

pub fn ensure_exists(paths: &Paths, key: &KeyName) -> Result<()> {
    path(paths, key).symlink_metadata().map(drop).map_err(|_| missing(paths, key))
}

pub fn ensure_unused(paths: &Paths, key: &KeyName) -> Result<()> {
    match path(paths, key).symlink_metadata() {
        Ok(_) => Err(Error::new(format!("a key named {key} exists already")).hint("choose another name")),
        Err(_) if files::half_deleted(paths)?.contains(key) => {
            Err(Error::new(format!("an earlier key named {key} is half deleted"))
                .hint("`litterbox keys list` finishes that, or says why it cannot"))
        }
        Err(_) => Ok(()),
    }
}

fn read(paths: &Paths, key: &KeyName) -> Result<Stored> {
    files::finish_replacing(paths)?;
    let path = path(paths, key);
    let bytes = Zeroizing::new(file::read(&path, MAX_KEY_FILE_BYTES)?.ok_or_else(|| missing(paths, key))?);
    if bytes.starts_with(b"{") {
        return store::load(&path).map(Stored::Agent);
    }
    PrivateKey::from_openssh(&*bytes).map(|private| Stored::File(Box::new(private))).map_err(|cause| {
        Error::new(format!("the key file {} is damaged: {cause}", path.display()))
            .hint(format!("restore it from a backup, or run `litterbox keys delete {key}`"))
    })
}

pub fn describe(paths: &Paths, key: &KeyName) -> Result<Description> {
    read(paths, key)?.describe(key)
}

/// The key as it is stored: still encrypted, if it has a passphrase.
pub fn private(paths: &Paths, key: &KeyName) -> Result<PrivateKey> {
    match read(paths, key)? {
        Stored::File(private) => Ok(*private),
        Stored::Agent(_) => Err(Error::new(format!("key {key} stays in your SSH agent"))
            .hint("Litterbox has only its public half; use that agent's own tools")),
    }
}

/// The text of an OpenSSH key file.
pub fn encode(private: &PrivateKey, passphrase: Option<&Passphrase>) -> Result<Zeroizing<String>> {
    let text = match passphrase {
        Some(passphrase) => {
            private.encrypt(&mut SysRng, passphrase.as_bytes()).and_then(|sealed| sealed.to_openssh(LineEnding::LF))
        }
        None => private.to_openssh(LineEnding::LF),
    };
    text.context("cannot write the key")
}

/// Stores a key under a new name. Never replaces one. One that is still encrypted keeps its passphrase.
pub fn add(paths: &Paths, key: &KeyName, mut private: PrivateKey, passphrase: Option<&Passphrase>) -> Result<()> {
    ensure_unused(paths, key)?;
    if !private.is_encrypted() {
        private.set_comment(key.as_str());
    }
    let text = encode(&private, passphrase)?;
    let _lock = files::lock(paths)?;
    file::create_atomic(&path(paths, key), text.as_bytes(), file::PRIVATE)
}

pub fn add_from_agent(paths: &Paths, key: &KeyName, public: &PublicKey, socket: PathBuf) -> Result<()> {
    let public =
        PublicKey::new(public.key_data().clone(), key.as_str()).to_openssh().context("cannot store the key")?;
    let _lock = files::lock(paths)?;
    store::create(&path(paths, key), &AgentKey { public, socket })
}

/// The key by which `ssh NAME.litterbox` knows us. It is made at its first use, and no box can ask for it.
pub fn host_key(paths: &Paths) -> Result<PrivateKey> {
    let path = paths.data.join("ssh").join("host_key");
    if !path.exists() {
        let private = PrivateKey::random(&mut UnwrapErr(SysRng), Algorithm::Ed25519).context("cannot make a key")?;
        let created = file::create_atomic(&path, encode(&private, None)?.as_bytes(), file::PRIVATE);
        created.or_else(|error| if path.exists() { Ok(()) } else { Err(error) })?;
    }
    let bytes = Zeroizing::new(file::read(&path, MAX_KEY_FILE_BYTES)?.unwrap_or_default());
    let damaged = |error: Error| error.hint("remove that file, and run `litterbox ssh-config --install`");
    PrivateKey::from_openssh(&*bytes).context(path.display()).map_err(damaged)
}

pub fn generate(paths: &Paths, key: &KeyName, algorithm: Algorithm, passphrase: Option<&Passphrase>) -> Result<()> {
    let private = PrivateKey::random(&mut UnwrapErr(SysRng), algorithm).context("cannot make a key")?;
    add(paths, key, private, passphrase)
}

/// Stores the same keys, given decrypted, with another passphrase: all of them, or none.
pub fn replace(paths: &Paths, keys: &[(&KeyName, PrivateKey)], passphrase: Option<&Passphrase>) -> Result<()> {
    let mut contents = Vec::new();
    for (key, private) in keys {
        // Replacing a link would leave the key behind it under the old passphrase.
        contents.push((file::resolved(&path(paths, key)), encode(private, passphrase)?));
    }
    for (key, private) in keys {
        if describe(paths, key)?.public.key_data() != private.public_key().key_data() {
            return Err(Error::new(format!("key {key} was replaced meanwhile")).hint("try again"));
        }
    }
    files::replace(paths, &contents)
}
