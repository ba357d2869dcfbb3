//! The SSH keys that the user has already: ours, those in their agent, and those in ~/.ssh.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ssh_key::{Certificate, PrivateKey, PublicKey};
use zeroize::Zeroizing;

use super::decode::{self, Encoded};
use super::{extras, upstream};
use crate::error::Result;
use crate::host::paths::Paths;
use crate::host::{file, ssh_config};
use crate::name::{self, KeyName};
use crate::text;

const AGENT_TIME: Duration = Duration::from_secs(3);

enum Holder {
    Litterbox(KeyName),
    Agent(PathBuf),
    File(PathBuf, Box<PrivateKey>),
}

pub struct Found {
    public: PublicKey,
    certificate: Option<Certificate>,
    holder: Holder,
}

fn in_file(path: &Path) -> Option<Found> {
    let read = |path: &Path| file::read(path, super::MAX_KEY_FILE_BYTES).ok().flatten().map(Zeroizing::new);
    let text = Zeroizing::new(text::decode(&path.is_file().then(|| read(path))??)?);
    let private = Encoded::parse(&text).ok()?.unopened().ok()??;
    let public = private.public_key().clone();
    let certificate = read(&super::certificate_beside(path)).and_then(|it| text::decode(&it));
    let certificate = certificate.and_then(|line| Certificate::from_openssh(line.trim()).ok());
    let certificate = certificate.filter(|it| extras::ensure_certifies(it, public.key_data()).is_ok());
    Some(Found { public, certificate, holder: Holder::File(path.to_owned(), private.into()) })
}

async fn in_agent() -> Option<Vec<Found>> {
    let socket = std::path::absolute(std::env::var_os("SSH_AUTH_SOCK")?).ok()?;
    let held = tokio::time::timeout(AGENT_TIME, upstream::identities(&socket)).await.ok()?.ok()?;
    let strong = held.into_iter().filter(|it| decode::ensure_strong(it.public.key_data()).is_ok());
    Some(
        strong
            .map(|it| Found { public: it.public, certificate: it.certificate, holder: Holder::Agent(socket.clone()) })
            .collect(),
    )
}

/// Each key once, the likeliest first: that is one which the user's ssh config names for `server`.
pub async fn all(paths: &Paths, server: Option<&str>) -> Result<Vec<Found>> {
    let ours = super::names(paths)?.into_iter().filter_map(|key| {
        Some(Found {
            public: super::describe(paths, &key).ok()?.public,
            certificate: None,
            holder: Holder::Litterbox(key),
        })
    });
    let options = server.map(|server| ssh_config::Options::of(paths, server)).unwrap_or_default();
    let named: Vec<Found> =
        options.all("identityfile").iter().filter_map(|it| in_file(&paths.expand(it.as_ref()))).collect();
    let preferred: Vec<_> = named.iter().map(|found| found.public.key_data().clone()).collect();
    let directory = paths.user_home.join(".ssh");
    let mut names = file::names_in(&directory).unwrap_or_default();
    names.sort_by_key(|name| !name.starts_with("id_"));
    let files = names.iter().filter_map(|name| in_file(&directory.join(name)));

    let mut all: Vec<Found> = Vec::new();
    for found in ours.chain(in_agent().await.unwrap_or_default()).chain(named).chain(files) {
        if all.iter().all(|other| other.public.key_data() != found.public.key_data()) {
            all.push(found);
        }
    }
    all.sort_by_key(|found| !preferred.contains(found.public.key_data()));
    Ok(all)
}

impl std::fmt::Display for Found {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.holder {
            Holder::Litterbox(key) => write!(f, "key {key}"),
            Holder::Agent(_) => {
                write!(f, "key '{}' in your SSH agent", text::line(self.public.comment().as_str_lossy(), 80))
            }
            Holder::File(path, _) => write!(f, "key {}", text::line(&path.to_string_lossy(), 200)),
        }
    }
}

impl Found {
    /// Makes it one of ours. A file is copied as it is, so its passphrase stays and is not asked for.
    pub fn adopt(self, paths: &Paths) -> Result<KeyName> {
        // Another `init` may have taken it in since it was found.
        let is_same =
            |key: &KeyName| super::describe(paths, key).is_ok_and(|it| it.public.key_data() == self.public.key_data());
        if let Some(key) = super::names(paths)?.into_iter().find(is_same) {
            return Ok(key);
        }
        let wanted = match &self.holder {
            Holder::Litterbox(key) => return Ok(key.clone()),
            Holder::Agent(_) => self.public.comment().as_str_lossy().rsplit('/').next().unwrap_or_default().to_owned(),
            Holder::File(path, _) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        };
        let key: KeyName = name::first_free(&wanted, "key", |key| super::ensure_unused(paths, key).is_ok())?;
        self.certificate
            .iter()
            .try_for_each(|it| extras::prepare_certificate(paths, &key, it, self.public.key_data()))?;
        match self.holder {
            Holder::Agent(socket) => super::add_from_agent(paths, &key, &self.public, socket)?,
            Holder::File(_, private) => super::add(paths, &key, *private, None)?,
            Holder::Litterbox(_) => {}
        }
        Ok(key)
    }
}
