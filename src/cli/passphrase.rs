//! Passphrases, from a hidden prompt or from standard input.

use std::io::{self, BufRead, Read};

use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::terminal;
use crate::keys::Passphrase;

pub const ATTEMPTS: u32 = 3;
const MAX_PASSPHRASE_BYTES: usize = 1024;

/// The first line of standard input.
pub fn from_stdin(paths: &Paths) -> Result<Passphrase> {
    terminal::ensure_not_lent(paths)?;
    let mut line = Passphrase::new(String::with_capacity(MAX_PASSPHRASE_BYTES + 1));
    let mut input = io::stdin().lock().take(MAX_PASSPHRASE_BYTES as u64 + 1);
    if input.read_line(&mut line).context("cannot read the passphrase")? > MAX_PASSPHRASE_BYTES {
        return Err(Error::new(format!("the passphrase is longer than {MAX_PASSPHRASE_BYTES} bytes")));
    }
    match line.lines().next() {
        Some(passphrase) if !passphrase.is_empty() => Ok(Passphrase::new(passphrase.to_owned())),
        _ => Err(Error::new("standard input holds no passphrase").hint("give it on the first line")),
    }
}

/// The passphrase that `what` has now.
pub fn present(paths: &Paths, what: impl std::fmt::Display, on_stdin: bool) -> Result<Passphrase> {
    if on_stdin { from_stdin(paths) } else { ask(paths, &format!("Passphrase for {what}"), "--passphrase-stdin") }
}

/// Without a terminal, the error names `flags`, which answer the question.
pub fn ask(paths: &Paths, prompt: &str, flags: &str) -> Result<Passphrase> {
    if !terminal::is_interactive() {
        return Err(Error::new("there is no terminal to ask for the passphrase on").hint(format!("pass {flags}")));
    }
    terminal::ensure_not_lent(paths)?;
    let typed = dialoguer::Password::new().with_prompt(prompt).allow_empty_password(true).report(false).interact();
    typed.map(Passphrase::new).context("cannot read the passphrase")
}
