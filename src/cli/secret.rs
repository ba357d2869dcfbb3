//! `litterbox secret`

use std::io::{self, IsTerminal, Read};

use hyper::header::{self, HeaderName};
use zeroize::Zeroizing;

use super::output::{self, Format};
use super::{block_on, passphrase, question};
use crate::definition::Definition;
use crate::definition::network::Mode;
use crate::error::{Context, Error, Result};
use crate::gate::policy::{Decision, Policy};
use crate::gate::secrets::manage::{self, Listed, MAX_VALUE_BYTES, Portable, Value};
use crate::gate::secrets::record::{self, Destination, Secret, Source};
use crate::gate::secrets::write_rule::{self, Rule, Writes};
use crate::host::paths::Paths;
use crate::host::terminal;
use crate::name::BoxName;
use crate::net::Host;
use crate::sandbox::{Sandbox, unapplied};
use crate::supervisor::control;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Keep a value on the host, from standard input or a hidden prompt; the box gets a placeholder
    Set(Set),
    /// List a box's secrets, without their values
    List {
        name: BoxName,
        #[command(flatten)]
        format: Format,
    },
    /// Take a secret from a box, and delete its value
    Remove {
        name: BoxName,
        #[arg(value_name = "VAR", value_parser = variable)]
        variable: String,
    },
}

#[derive(clap::Args)]
struct Set {
    name: BoxName,
    /// The variable that holds the placeholder in the box
    #[arg(value_name = "VAR")]
    variable: String,
    /// Where the value may be sent, over HTTPS; can be repeated
    #[arg(long, required = true, value_name = "HOST[:PORT]")]
    host: Vec<Destination>,
    /// A header that may carry it besides Authorization, such as x-api-key; can be repeated
    #[arg(long, value_parser = header_name)]
    header: Vec<String>,
    /// Keep no value: run this shell command on the host to get it
    #[arg(long, conflicts_with = "store")]
    command: Option<String>,
    /// Where to keep the value [default: the keyring if there is one, else a file]
    #[arg(long)]
    store: Option<Store>,
    /// What it may do beyond reading [default: as before if it is replaced, else your answer on a terminal, else allow]
    #[arg(long)]
    writes: Option<write_rule::Mode>,
    /// A write that always passes, such as 'POST /v1/messages'; `*` is one part of a path; can be repeated
    #[arg(long, value_name = "'METHOD PATH'", requires = "writes")]
    allow_write: Vec<Rule>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Store {
    Keyring,
    File,
}

/// The error does not quote the word, which may be `VAR=value`.
fn variable(word: &str) -> Result<String> {
    let is_name =
        word.starts_with(|c: char| !c.is_ascii_digit()) && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| word.to_owned()).ok_or_else(|| {
        Error::new("VAR is not the name of a variable").hint("write one such as API_TOKEN; the value is asked for")
    })
}

fn header_name(word: &str) -> Result<String> {
    let name: HeaderName = word.parse().context("that is no header")?;
    match [header::HOST, header::CONTENT_LENGTH, header::TRANSFER_ENCODING].contains(&name) {
        true => Err(Error::new("that header cannot carry a secret")),
        false => Ok(name.to_string()),
    }
}

pub fn run(paths: &Paths, args: Args) -> Result<()> {
    match args.command {
        Command::Set(args) => set(paths, args),
        Command::List { name, format } => {
            Sandbox::existing(paths, &name)?;
            format.report(&manage::list(paths, &name)?, |all| {
                let row = |it: &Listed| {
                    [
                        it.variable.clone(),
                        it.hosts.join(","),
                        it.headers.join(","),
                        it.store.into(),
                        text::word_for(&it.writes),
                    ]
                };
                let if_none = format!("{name} has no secrets; `litterbox secret set` adds one.");
                output::table_or(&if_none, ["VARIABLE", "HOSTS", "HEADERS", "STORE", "WRITES"], all.iter().map(row))
            })
        }
        Command::Remove { name, variable } => {
            Sandbox::existing(paths, &name)?;
            let removed = manage::remove(paths, &name, &variable)?;
            relatives(paths, &name, &variable, &removed)?;
            put_in_force(paths, &name, Some(removed))?;
            output::message(format_args!("{name} can no longer use {variable}."));
            Ok(())
        }
    }
}

fn read_value(paths: &Paths, variable: &str) -> Result<Value> {
    if io::stdin().is_terminal() {
        let typed = passphrase::ask(paths, &format!("Value of {variable}"), "the value on standard input")?;
        return manage::parse(typed.as_bytes());
    }
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_VALUE_BYTES + 1));
    io::stdin().take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut bytes).context("cannot read the value")?;
    manage::parse(&bytes).map_err(|why| why.hint("give it as one line on standard input"))
}

/// Checks a secret from an archive as one that was typed.
pub fn import(paths: &Paths, name: &BoxName, secret: &Portable) -> Result<()> {
    let (variable, value) = (variable(&secret.variable)?, manage::parse(secret.value.as_bytes())?);
    if secret.hosts.is_empty() {
        return Err(Error::new("it names no host"));
    }
    let hosts = secret.hosts.iter().map(|host| host.parse()).collect::<Result<_>>()?;
    let headers = secret.headers.iter().map(|header| header_name(header)).collect::<Result<_>>()?;
    manage::set(paths, name, &variable, hosts, headers, secret.writes.clone(), put_away(name, &variable, value, None)?)
        .map(drop)
}

fn put_away(name: &BoxName, variable: &str, value: Value, store: Option<Store>) -> Result<Source> {
    if store == Some(Store::File) {
        return Ok(Source::File(value));
    }
    match block_on(manage::keep_in_keyring(name, variable, &value)) {
        Err(_) if store.is_none() => {
            output::message("No keyring took the value, so it is in a file that only you can read.");
            Ok(Source::File(value))
        }
        kept => kept,
    }
}

/// A new value for a token must not quietly lift its limits.
fn choose_writes(paths: &Paths, name: &BoxName, variable: &str) -> Result<Writes> {
    if let Some(earlier) = record::load(paths, name)?.secrets.remove(variable) {
        return Ok(earlier.writes);
    }
    if !terminal::is_interactive() {
        return Ok(Writes::default());
    }
    let question = format!("When {name} writes with {variable}, as with POST or DELETE: ask, allow or deny? [allow]");
    loop {
        let answer = question::ask(paths, &question, "--writes")?;
        if let Ok(mode) = clap::ValueEnum::from_str(if answer.is_empty() { "allow" } else { &answer }, true) {
            return Ok(Writes { mode, allowed: Vec::new() });
        }
    }
}

fn set(
    paths: &Paths,
    Set { name, variable: word, host, header, command, store, writes, allow_write }: Set,
) -> Result<()> {
    let variable = variable(&word)?;
    let definition = Definition::load(paths, &name)?;
    terminal::ensure_not_lent(paths)?;
    let value = match &command {
        Some(command) => block_on(manage::from_command(paths, command))?,
        None => read_value(paths, &variable)?,
    };
    let given = writes.map(|mode| Ok(Writes { mode, allowed: allow_write }));
    let writes = given.unwrap_or_else(|| choose_writes(paths, &name, &variable))?;
    if writes != Writes::default()
        && record::load(paths, &name)?.secrets.values().all(|it| it.writes == Writes::default())
    {
        unapplied::ensure_own_gates(&Sandbox::new(paths, &name), "limits on writes")?;
    }
    let source = match command {
        Some(command) => Source::Command(command),
        None => put_away(&name, &variable, value, store)?,
    };
    let replaced = manage::set(paths, &name, &variable, host.clone(), header, writes, source)?;
    put_in_force(paths, &name, replaced.clone())?;
    let others = replaced.map(|old| relatives(paths, &name, &variable, &old)).transpose()?.unwrap_or_default();
    if !others.is_empty() && terminal::is_interactive() && question::confirm(paths, "Set it there too?", true, "")? {
        for other in &others {
            put_in_force(paths, other, block_on(manage::copy_one(paths, &name, other, &variable))?)?;
        }
    }
    let hosts = host.iter().map(Destination::to_string).collect::<Vec<_>>().join(", ");
    output::message(format_args!("New commands in {name} find a placeholder in {variable}, which works at {hosts}."));
    let policy = Policy::load(paths, &definition)?;
    for to in &host {
        let why = match policy.decide(&Host::Name(to.name.clone()), to.port) {
            _ if policy.mode == Mode::Host => "host mode has no gate to put the value in".to_owned(),
            Decision::Allow | Decision::Ask => continue,
            Decision::Denied => format!("its network settings close that host; see `litterbox show {name}`"),
            Decision::Unlisted => format!("first run `litterbox net {name} allow {}:{}`", to.name, to.port),
        };
        output::warning(format_args!("{name} cannot use it at {to} yet: {why}"));
    }
    Ok(())
}

/// Names the boxes that have got the same secret by a fork.
fn relatives(paths: &Paths, name: &BoxName, variable: &str, secret: &Secret) -> Result<Vec<BoxName>> {
    let others = crate::definition::names(paths)?.into_iter().filter(|other| other != name).collect();
    let holders = manage::holders(paths, variable, secret, others);
    if !holders.is_empty() {
        let names = Vec::from_iter(holders.iter().map(BoxName::as_str)).join(", ");
        output::message(format_args!(
            "These have their own copy of {variable} from a fork, which stays as it is: {names}"
        ));
    }
    Ok(holders)
}

fn put_in_force(paths: &Paths, name: &BoxName, replaced: Option<Secret>) -> Result<()> {
    if let Some(Err(why)) = replaced.map(|secret| block_on(manage::discard(&secret))) {
        output::warning(format_args!("the old value stays in the keyring: {why}"));
    }
    control::reload(paths, name)?.iter().for_each(output::warning);
    Ok(())
}
