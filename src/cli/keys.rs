//! `litterbox keys`

use serde::Serialize;

use super::output::{self, Format};
use super::{passphrase, question};
use crate::approval::client;
use crate::approval::protocol::Selection;
use crate::error::{Context, Error, Result};
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::keys::{self, Passphrase, attachments};
use crate::name::{BoxName, KeyName};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make an Ed25519 key and print its public half
    Generate {
        key: String,
        /// Store the key unencrypted
        #[arg(long, conflicts_with = "passphrase_stdin")]
        no_passphrase: bool,
        /// Read the passphrase from the first line of standard input
        #[arg(long)]
        passphrase_stdin: bool,
    },
    /// List keys and the boxes that they are attached to
    List(Format),
    /// Print a public key
    Print {
        key: String,
        #[command(flatten)]
        format: Format,
    },
    /// Let a box ask to use a key
    Attach { key: String, name: String },
    /// Take a key from one box, or from all
    Detach { key: String, name: Option<String> },
    /// Detach a key from all boxes and delete its file
    Delete {
        key: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Serialize)]
struct Listed {
    name: KeyName,
    boxes: Vec<BoxName>,
    #[serde(flatten)]
    public: Option<Public>,
    /// Why the file cannot be used.
    error: Option<String>,
}

#[derive(Serialize)]
struct Public {
    algorithm: String,
    fingerprint: String,
    public_key: String,
    has_passphrase: bool,
}

pub fn run(paths: &Paths, args: Args) -> Result<()> {
    match args.command {
        Command::Generate { key, no_passphrase, passphrase_stdin } => {
            let key = key.parse()?;
            keys::ensure_unused(paths, &key)?;
            let passphrase = match (no_passphrase, passphrase_stdin) {
                (true, _) => None,
                (_, true) => Some(passphrase::from_stdin(paths)?),
                _ => Some(choose_passphrase(paths, &key)?),
            };
            keys::generate(paths, &key, passphrase.as_ref())?;
            output::message(format!("Made key {key}. Let a box use it with `litterbox keys attach {key} NAME`."));
            output::result(public(paths, &key)?.public_key)
        }
        Command::List(format) => list(paths, &format),
        Command::Print { key, format } => {
            format.report(&public(paths, &key.parse()?)?, |public| output::result(&public.public_key))
        }
        Command::Attach { key, name } => attach(paths, &key.parse()?, &name.parse()?),
        Command::Detach { key, name } => detach(paths, &key.parse()?, name.map(|name| name.parse()).transpose()?),
        Command::Delete { key, yes } => delete(paths, &key.parse()?, yes),
    }
}

fn public(paths: &Paths, key: &KeyName) -> Result<Public> {
    let keys::Description { public, has_passphrase } = keys::describe(paths, key)?;
    Ok(Public {
        algorithm: public.algorithm().to_string(),
        fingerprint: keys::fingerprint(&public),
        public_key: public.to_openssh().context(format_args!("cannot print key {key}"))?,
        has_passphrase,
    })
}

fn choose_passphrase(paths: &Paths, key: &KeyName) -> Result<Passphrase> {
    let ask = |prompt: &str| passphrase::ask(paths, prompt, "--passphrase-stdin or --no-passphrase");
    for _ in 0..passphrase::ATTEMPTS {
        let chosen = ask(&format!("New passphrase for key {key}"))?;
        if chosen.is_empty() {
            output::message("The passphrase cannot be empty.");
        } else if chosen == ask("Repeat it")? {
            return Ok(chosen);
        } else {
            output::message("The two differ.");
        }
    }
    Err(Error::new("no passphrase was chosen")
        .hint(format!("for a key without one, run `litterbox keys generate {key} --no-passphrase`")))
}

fn joined(names: &[impl ToString]) -> String {
    names.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

fn list(paths: &Paths, format: &Format) -> Result<()> {
    let describe = |name: KeyName| {
        let public = public(paths, &name);
        let error = public.as_ref().err().map(Error::to_string);
        Ok(Listed { boxes: attachments::boxes_with(paths, &name)?, name, public: public.ok(), error })
    };
    let listed: Vec<Listed> = keys::names(paths)?.into_iter().map(describe).collect::<Result<_>>()?;
    format.report(&listed, |listed| {
        if listed.is_empty() {
            output::message("There are no keys. Make one with `litterbox keys generate KEY`.");
            return Ok(());
        }
        listed.iter().filter_map(|key| key.error.as_ref()).for_each(output::warning);
        let rows = listed.iter().map(|key| {
            let (fingerprint, passphrase) = match &key.public {
                Some(public) => (public.fingerprint.as_str(), if public.has_passphrase { "yes" } else { "no" }),
                None => ("(unusable)", ""),
            };
            [key.name.to_string(), fingerprint.to_owned(), passphrase.to_owned(), joined(&key.boxes)]
        });
        output::table(["KEY", "FINGERPRINT", "PASSPHRASE", "BOXES"], rows)
    })
}

fn attach(paths: &Paths, key: &KeyName, name: &BoxName) -> Result<()> {
    if attachments::ensure_attached(paths, key, name).is_err() {
        // An earlier key of this name must not pass on its grants.
        client::forget(paths, Selection { name: Some(name.clone()), key: Some(key.clone()) })?;
    }
    attachments::attach(paths, key, name)?;
    output::message(format!("Attached key {key} to {name}."));
    Log::of(paths, name).decision("key", "attached", key.as_str())
}

fn detach_from(paths: &Paths, key: &KeyName, name: &BoxName) -> Result<()> {
    attachments::detach(paths, key, name)?;
    client::forget(paths, Selection { name: Some(name.clone()), key: Some(key.clone()) })?;
    output::message(format!("Detached key {key} from {name}."));
    // A log that is out of order must not keep the key in the remaining boxes.
    Log::of(paths, name).decision("key", "detached", key.as_str()).unwrap_or_else(output::warning);
    Ok(())
}

fn detach(paths: &Paths, key: &KeyName, only: Option<BoxName>) -> Result<()> {
    let mut boxes = attachments::boxes_with(paths, key)?;
    boxes.retain(|name| only.as_ref().is_none_or(|only| only == name));
    if boxes.is_empty() {
        keys::ensure_exists(paths, key)?;
        match only {
            // A mistyped name must not look like success.
            Some(name) if !paths.definition(&name).exists() => {
                return Err(Error::new(format!("there is no box named {name}"))
                    .hint("`litterbox keys list` shows where the key is attached"));
            }
            Some(name) => output::message(format!("Key {key} was not attached to {name}.")),
            None => output::message(format!("Key {key} was not attached to any box.")),
        }
    }
    boxes.iter().try_for_each(|name| detach_from(paths, key, name))
}

fn delete(paths: &Paths, key: &KeyName, yes: bool) -> Result<()> {
    keys::ensure_exists(paths, key)?;
    if !yes && !question::confirm(paths, format_args!("Delete key {key} for good?"), false, "--yes")? {
        return Err(Error::new(format!("key {key} was kept")));
    }
    attachments::boxes_with(paths, key)?.iter().try_for_each(|name| detach_from(paths, key, name))?;
    keys::delete(paths, key)?;
    client::forget(paths, Selection { name: None, key: Some(key.clone()) })?;
    output::message(format!("Deleted key {key}."));
    Ok(())
}

/// Offers a new box one of the user's keys, or a new one. Needs a terminal.
pub fn offer_key(paths: &Paths, name: &BoxName) -> Result<()> {
    let known = keys::names(paths)?;
    let offer = match known.is_empty() {
        true => format!("Give {name} an SSH key? Name a new key, or press Enter to skip:"),
        false => format!("Give {name} an SSH key? Name one ({}) or a new one, or press Enter to skip:", joined(&known)),
    };
    loop {
        let answer = question::ask(paths, &offer, "nothing, and run `litterbox keys attach` later")?;
        let key: KeyName = match answer.to_lowercase().as_str() {
            "" | "n" | "no" => return Ok(()),
            "y" | "yes" => continue,
            _ => match answer.parse() {
                Ok(key) => key,
                Err(error) => {
                    output::error(&error);
                    continue;
                }
            },
        };
        if !known.contains(&key) {
            keys::generate(paths, &key, Some(&choose_passphrase(paths, &key)?))?;
            output::message(format!("Add this public key to your git server:\n{}", public(paths, &key)?.public_key));
        }
        return attach(paths, &key, name);
    }
}
