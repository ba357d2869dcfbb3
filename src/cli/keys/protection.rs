//! The commands that handle a key's passphrase, or hand out its private half.

use std::fs::{File, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ssh_key::PrivateKey;
use zeroize::Zeroizing;

use crate::approval::client;
use crate::approval::protocol::Selection;
use crate::cli::{block_on, output, passphrase};
use crate::error::{Context, Error, Result};
use crate::host::desktop::Desktop;
use crate::host::paths::Paths;
use crate::host::{file, terminal};
use crate::keys::{self, Passphrase, extras};
use crate::name::KeyName;

#[derive(clap::Args, Default)]
pub struct Protection {
    /// Leave the key unencrypted
    #[arg(long)]
    pub no_passphrase: bool,
    /// Read passphrases from standard input, one on each line, the present one first
    #[arg(long)]
    pub passphrase_stdin: bool,
}

impl Protection {
    pub fn new_passphrase(&self, paths: &Paths, what: &str) -> Result<Option<Passphrase>> {
        if self.no_passphrase {
            return Ok(None);
        } else if self.passphrase_stdin {
            return passphrase::from_stdin(paths).map(Some).map_err(|error| {
                error.hint("give the new passphrase on a line of its own, after the present one if there is one")
            });
        }
        let ask = |prompt: &str| passphrase::ask(paths, prompt, "--passphrase-stdin or --no-passphrase");
        for _ in 0..passphrase::ATTEMPTS {
            let chosen = ask(&format!("New passphrase for {what}"))?;
            if chosen.is_empty() {
                output::message("The passphrase cannot be empty.");
            } else if chosen == ask("Repeat it")? {
                return Ok(Some(chosen));
            } else {
                output::message("The two differ.");
            }
        }
        Err(Error::new("no passphrase was chosen").hint("for a key without one, pass --no-passphrase"))
    }
}

/// Asks for the passphrase of `what` until `open` takes it.
pub fn until_right(
    paths: &Paths,
    flags: &Protection,
    what: &str,
    open: impl Fn(&str) -> Result<Option<PrivateKey>>,
) -> Result<(PrivateKey, Passphrase)> {
    for attempt in 0..if flags.passphrase_stdin { 1 } else { passphrase::ATTEMPTS } {
        if attempt > 0 {
            output::message("Wrong passphrase.");
        }
        let given = passphrase::present(paths, what, flags.passphrase_stdin)?;
        if let Some(private) = open(&given)? {
            return Ok((private, given));
        }
    }
    Err(Error::new(format!("wrong passphrase for {what}")).hint("no key was changed; try again"))
}

/// The key in the clear, and its passphrase if it has one.
fn open(paths: &Paths, key: &KeyName, flags: &Protection) -> Result<(PrivateKey, Option<Passphrase>)> {
    let stored = keys::private(paths, key)?;
    if !stored.is_encrypted() {
        return Ok((stored, None));
    }
    let (private, passphrase) =
        until_right(paths, flags, &format!("key {key}"), |given| Ok(stored.decrypt(given).ok()))?;
    Ok((private, Some(passphrase)))
}

/// Encrypted as it is stored, unless the flags ask for it in the clear.
fn private_text(paths: &Paths, key: &KeyName, flags: &Protection) -> Result<Zeroizing<String>> {
    let private = if flags.no_passphrase { open(paths, key, flags)?.0 } else { keys::private(paths, key)? };
    keys::encode(&private, None)
}

pub fn export(paths: &Paths, key: &KeyName, target: &Path, flags: &Protection) -> Result<()> {
    let certificate = extras::certificate(paths, key, keys::describe(paths, key)?.public.key_data())?;
    let certificate = certificate.map(|line| (keys::certificate_beside(target), line + "\n"));
    let mut targets = [target].into_iter().chain(certificate.iter().map(|(path, _)| path.as_path()));
    if let Some(taken) = targets.find(|path| path.symlink_metadata().is_ok()) {
        return Err(Error::new(format!("{} exists already", taken.display())).hint("choose another file"));
    }
    file::create_atomic(target, private_text(paths, key, flags)?.as_bytes(), file::PRIVATE)?;
    if let Some((path, line)) = &certificate {
        file::create_atomic(path, line.as_bytes(), file::PRIVATE)
            .inspect_err(|_| _ = file::remove_if_present(target))?;
    }
    output::message(format!("Wrote key {key} to {}.", target.display()));
    Ok(())
}

pub fn print_private(paths: &Paths, key: &KeyName, flags: &Protection) -> Result<()> {
    terminal::ensure_not_lent(paths)?;
    let text = private_text(paths, key, flags)?;
    // The shell makes the file of a redirection readable by all.
    let close_to_others = || {
        let target = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
        match target.metadata()?.is_file() {
            true => target.set_permissions(Permissions::from_mode(file::PRIVATE)),
            false => Ok(()),
        }
    };
    close_to_others().context("cannot keep others from reading the output")?;
    output::result(text.trim_end())
}

/// With no key named, changes all that have a passphrase. None is written until all have opened.
pub fn change(paths: &Paths, only: Option<KeyName>, flags: &Protection) -> Result<()> {
    let mut chosen = only.clone().map_or_else(|| keys::names(paths), |key| Ok(vec![key]))?;
    if only.is_none() {
        chosen.retain(|key| keys::describe(paths, key).map_err(output::warning).is_ok_and(|key| key.has_passphrase));
    }
    if chosen.is_empty() {
        return Err(Error::new("no key has a passphrase").hint("give one with `litterbox keys change-password KEY`"));
    }
    let (mut opened, mut known) = (Vec::new(), Vec::<Passphrase>::new());
    for key in &chosen {
        let stored = keys::private(paths, key)?;
        opened.push(match known.iter().find_map(|passphrase| stored.decrypt(passphrase.as_bytes()).ok()) {
            Some(private) => private,
            None if flags.passphrase_stdin && !known.is_empty() => {
                return Err(Error::new(format!("key {key} has another passphrase, so nothing was changed"))
                    .hint("name one key at a time"));
            }
            None => {
                let (private, passphrase) = open(paths, key, flags)?;
                known.extend(passphrase);
                private
            }
        });
    }
    let noun = if chosen.len() == 1 { "key" } else { "keys" };
    let new = flags.new_passphrase(paths, &format!("{noun} {}", super::joined(&chosen)))?;
    keys::replace(paths, &chosen.iter().zip(opened).collect::<Vec<_>>(), new.as_ref())?;
    for key in &chosen {
        output::message(format!("{} the passphrase of key {key}.", if new.is_some() { "Changed" } else { "Removed" }));
        if extras::is_remembered(paths, key) {
            let updated = match &new {
                Some(new) => block_on(extras::remember(paths, key, new, &Desktop::from_env())),
                None => block_on(extras::forget(paths, key, &Desktop::from_env())),
            };
            updated.unwrap_or_else(output::warning);
        }
    }
    Ok(())
}

pub fn remember(paths: &Paths, key: &KeyName, passphrase_stdin: bool) -> Result<()> {
    let (_, passphrase) = open(paths, key, &Protection { no_passphrase: false, passphrase_stdin })?;
    let passphrase = passphrase.ok_or_else(|| {
        Error::new(format!("key {key} has no passphrase"))
            .hint(format!("give it one with `litterbox keys change-password {key}`"))
    })?;
    block_on(extras::remember(paths, key, &passphrase, &Desktop::from_env()))?;
    output::message(format!("Your desktop's keyring now unlocks key {key}. Boxes still ask before they use it."));
    Ok(())
}

pub fn forget(paths: &Paths, key: &KeyName) -> Result<()> {
    keys::ensure_exists(paths, key)?;
    let removed = block_on(extras::forget(paths, key, &Desktop::from_env()));
    client::forget(paths, Selection { name: None, key: Some(key.clone()) })?;
    removed.map(|()| output::message(format!("Your desktop's keyring no longer holds the passphrase of key {key}.")))
}
