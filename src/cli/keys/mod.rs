//! `litterbox keys`

mod import;
pub(super) mod protection;

use std::path::PathBuf;

use protection::Protection;
use serde::Serialize;
use ssh_key::{Algorithm, EcdsaCurve};

use super::output::{self, Format};
use super::progress::Reporter;
use super::{block_on, question};
use crate::approval::protocol::Selection;
use crate::approval::{client, detaching};
use crate::error::{Error, Result};
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::keys::attachments::{self, Attachment};
use crate::keys::{self, extras};
use crate::name::{BoxName, KeyName};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a key and print its public half
    Generate {
        key: String,
        /// Some servers, such as Azure DevOps, take only rsa
        #[arg(long = "type", short = 't', default_value = "ed25519")]
        kind: Kind,
        /// Store the key unencrypted
        #[arg(long, conflicts_with = "passphrase_stdin")]
        no_passphrase: bool,
        /// Read the passphrase from the first line of standard input
        #[arg(long)]
        passphrase_stdin: bool,
    },
    /// Take in an OpenSSH, PEM or PKCS#8 key, or one that stays in your own agent
    Import(import::Args),
    /// Write a private key, and its certificate, to a new file that only you can read
    Export {
        key: String,
        file: PathBuf,
        #[command(flatten)]
        protection: Protection,
    },
    /// Change the passphrase of one key, or of all that have one
    ChangePassword {
        key: Option<String>,
        #[command(flatten)]
        protection: Protection,
    },
    /// Keep a key's passphrase in the desktop's keyring
    RememberPassword {
        key: String,
        /// Read the passphrase from the first line of standard input
        #[arg(long)]
        passphrase_stdin: bool,
    },
    /// Take a key's passphrase out of the desktop's keyring, and lock the key
    ForgetPassword { key: String },
    /// List keys and the boxes that they are attached to
    List(Format),
    /// Print a public key
    Print {
        key: String,
        /// Print the private key instead, encrypted as it is stored
        #[arg(long, conflicts_with = "json")]
        private: bool,
        #[command(flatten)]
        protection: Protection,
        #[command(flatten)]
        format: Format,
    },
    /// Let a box ask to use a key
    Attach {
        key: String,
        name: String,
        /// Log in only to this server, once its host key is verified; may be repeated
        #[arg(long = "host", value_name = "HOST[:PORT]", value_parser = attachments::host_name)]
        hosts: Vec<String>,
        /// Log in only through the git gate; commits can still be signed
        #[arg(long)]
        git_only: bool,
    },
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

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Ed25519,
    Ecdsa,
    Rsa,
}

#[derive(Serialize)]
struct Listed {
    name: KeyName,
    boxes: Vec<BoxName>,
    attachments: Vec<Use>,
    #[serde(flatten)]
    public: Option<Public>,
    /// Why the file cannot be used.
    error: Option<String>,
}

#[derive(Serialize)]
struct Use {
    #[serde(rename = "box")]
    name: BoxName,
    git_only: bool,
    hosts: Vec<String>,
    #[serde(skip)]
    label: String,
}

#[derive(Serialize)]
struct Public {
    algorithm: String,
    fingerprint: String,
    public_key: String,
    certificate: Option<String>,
    has_passphrase: bool,
    passphrase_remembered: bool,
    in_agent: bool,
}

pub fn run(paths: &Paths, args: Args) -> Result<()> {
    match args.command {
        Command::Generate { key, kind, no_passphrase, passphrase_stdin } => {
            let key = key.parse()?;
            keys::ensure_unused(paths, &key)?;
            let passphrase =
                Protection { no_passphrase, passphrase_stdin }.new_passphrase(paths, &format!("key {key}"))?;
            let algorithm = match kind {
                Kind::Ed25519 => Algorithm::Ed25519,
                Kind::Ecdsa => Algorithm::Ecdsa { curve: EcdsaCurve::NistP256 },
                Kind::Rsa => Algorithm::Rsa { hash: None },
            };
            keys::generate(paths, &key, algorithm, passphrase.as_ref())?;
            output::message(format!("Made key {key}. Let a box use it with `litterbox keys attach {key} NAME`."));
            output::result(public(paths, &key)?.public_key)
        }
        Command::List(format) => list(paths, &format),
        Command::Import(args) => import::run(paths, args),
        Command::Export { key, file, protection } => protection::export(paths, &key.parse()?, &file, &protection),
        Command::ChangePassword { key, protection } => {
            protection::change(paths, key.map(|key| key.parse()).transpose()?, &protection)
        }
        Command::RememberPassword { key, passphrase_stdin } => {
            protection::remember(paths, &key.parse()?, passphrase_stdin)
        }
        Command::ForgetPassword { key } => protection::forget(paths, &key.parse()?),
        Command::Print { key, private: true, protection, .. } => {
            protection::print_private(paths, &key.parse()?, &protection)
        }
        Command::Print { key, format, .. } => {
            format.report(&public(paths, &key.parse()?)?, |public| output::result(&public.public_key))
        }
        Command::Attach { key, name, hosts, git_only } => {
            let unlimited = attachments::from_key_file(paths, &key.parse()?)?;
            attach(paths, Attachment { git_only, hosts, ..unlimited }, &name.parse()?)
        }
        Command::Detach { key, name } => detach(paths, &key.parse()?, name.map(|name| name.parse()).transpose()?),
        Command::Delete { key, yes } => delete(paths, &key.parse()?, yes),
    }
}

fn public(paths: &Paths, key: &KeyName) -> Result<Public> {
    let described = keys::describe(paths, key)?;
    Ok(Public {
        algorithm: described.public.algorithm().to_string(),
        fingerprint: keys::fingerprint(&described.public),
        public_key: described.line()?,
        certificate: extras::certificate(paths, key, described.public.key_data())?,
        has_passphrase: described.has_passphrase,
        passphrase_remembered: extras::is_remembered(paths, key),
        in_agent: described.in_agent,
    })
}

impl Public {
    fn protection(&self) -> &'static str {
        match self {
            Self { in_agent: true, .. } => "your agent's",
            Self { has_passphrase: false, .. } => "no",
            Self { passphrase_remembered: true, .. } => "remembered",
            _ => "yes",
        }
    }
}

fn joined(names: &[impl ToString]) -> String {
    names.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

fn list(paths: &Paths, format: &Format) -> Result<()> {
    let describe = |name: KeyName| {
        let public = public(paths, &name);
        let error = public.as_ref().err().map(Error::to_string);
        let boxes = attachments::boxes_with(paths, &name)?;
        let use_in = |place: &BoxName| {
            let attached = attachments::find(paths, &name, place).ok()??;
            let label = attached.labelled(place);
            Some(Use { name: place.clone(), git_only: attached.git_only, hosts: attached.hosts, label })
        };
        Ok(Listed { attachments: boxes.iter().filter_map(use_in).collect(), boxes, name, public: public.ok(), error })
    };
    let listed: Vec<Listed> = keys::names(paths)?.into_iter().map(describe).collect::<Result<_>>()?;
    format.report(&listed, |listed| {
        listed.iter().filter_map(|key| key.error.as_ref()).for_each(output::warning);
        let rows = listed.iter().map(|key| {
            let (fingerprint, passphrase) = match &key.public {
                Some(public) => (public.fingerprint.as_str(), public.protection()),
                None => ("(unusable)", ""),
            };
            let boxes: Vec<&String> = key.attachments.iter().map(|used| &used.label).collect();
            [key.name.to_string(), fingerprint.to_owned(), passphrase.to_owned(), joined(&boxes)]
        });
        let if_none = "There are no keys. Make one with `litterbox keys generate KEY`.";
        output::table_or(if_none, ["KEY", "FINGERPRINT", "PASSPHRASE", "BOXES"], rows)
    })
}

pub fn attach(paths: &Paths, attachment: Attachment, name: &BoxName) -> Result<()> {
    let (key, label) = (attachment.key.clone(), attachment.labelled(&attachment.key));
    let before = attachments::find(paths, &key, name)?;
    let lifted = before.as_ref().and_then(Attachment::limits).filter(|_| attachment.limits().is_none());
    let forget = || client::forget(paths, Selection { name: Some(name.clone()), key: Some(key.clone()) });
    attachments::ensure_box_exists(paths, name)?;
    client::ensure_own_version(paths)?;
    // First, so that no box gets a key without a trace.
    let log = Log::of(paths, name);
    log.decision("key", "attached", &label)?;
    if before.as_ref() != Some(&attachment) {
        // Neither an earlier key of this name nor wider limits may pass on grants or waiting requests.
        forget()?;
        attachments::attach(paths, attachment, name)
            .inspect_err(|why| _ = log.decision("key", "failed", &why.cause))?;
        forget()?;
    }
    output::message(format!("Attached key {label} to {name}."));
    lifted.inspect(|limits| output::message(format!("Its earlier limits ({limits}) are lifted.")));
    Ok(())
}

fn detach(paths: &Paths, key: &KeyName, only: Option<BoxName>) -> Result<()> {
    let mut boxes = attachments::boxes_with(paths, key)?;
    boxes.retain(|name| only.as_ref().is_none_or(|only| only == name));
    if boxes.is_empty() {
        keys::ensure_exists(paths, key)?;
        // A mistyped name must not look like success.
        let known = only.iter().try_for_each(|name| attachments::ensure_box_exists(paths, name));
        known.map_err(|error| error.hint("`litterbox keys list` shows where the key is attached"))?;
        output::message(format!("Key {key} was not attached to {}.", only.as_ref().map_or("any box", BoxName::as_str)));
    }
    detaching::detach_from_each(paths, key, &boxes, &Reporter::new())
}

fn delete(paths: &Paths, key: &KeyName, yes: bool) -> Result<()> {
    keys::ensure_exists(paths, key)?;
    if !yes && !question::confirm(paths, format_args!("Delete key {key} for good?"), false, "--yes")? {
        return Err(Error::new(format!("key {key} was kept")));
    }
    keys::files::begin_deletion(paths, key)?;
    block_on(detaching::finish_deletion(paths, key, &Reporter::new()))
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
        match answer.to_lowercase().as_str() {
            "" | "n" | "no" => return Ok(()),
            "y" | "yes" => continue,
            _ => {}
        }
        let Ok(key) = answer.parse::<KeyName>().inspect_err(output::error) else { continue };
        if !known.contains(&key) {
            let passphrase = Protection::default().new_passphrase(paths, &format!("key {key}"))?;
            keys::generate(paths, &key, Algorithm::Ed25519, passphrase.as_ref())?;
            output::message(format!("Add this public key to your git server:\n{}", public(paths, &key)?.public_key));
        }
        return attach(paths, attachments::from_key_file(paths, &key)?, name);
    }
}
