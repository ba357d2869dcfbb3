//! `litterbox net`

mod filesystem;
mod import;
pub mod registry;
mod rules;

use std::path::PathBuf;

use super::progress::Reporter;
use super::{block_on, output};
use crate::definition::edit::{self, Change};
use crate::definition::network::{ListName, Mode};
use crate::error::{Error, Result};
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::sandbox::{Sandbox, State, lifecycle, suggest, unapplied};
use crate::supervisor::control;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Choose what the box can reach
    Mode {
        mode: Mode,
        /// Confirm `host`, which takes the network isolation away
        #[arg(long)]
        dangerous: bool,
    },
    /// Let the box reach hosts
    Allow(rules::Args),
    /// Keep the box from hosts, even allowed ones
    Deny(rules::Args),
    /// Have the box follow a named list as well
    Use {
        list: ListName,
        /// Stop following it
        #[arg(long)]
        remove: bool,
    },
    /// Mark a package registry, so that the quarantine covers it
    Registry(registry::Args),
    /// Propose hosts and registries from the box's package managers, its project's remotes and its log
    Suggest(output::Format),
    /// Take the hosts from a sandbox-runtime settings file, and its paths as requests
    Import { file: PathBuf },
}

/// The flags of commands that write a new definition.
#[derive(clap::Args)]
pub struct Choice {
    /// What the box can reach
    #[arg(long, value_name = "N")]
    network: Option<Mode>,
    /// Confirm `--network host`, which takes the network isolation away
    #[arg(long, requires = "network")]
    dangerous: bool,
}

impl Choice {
    pub fn applied_to(&self, definition: String) -> Result<String> {
        let Some(mode) = self.network else { return Ok(definition) };
        ensure_meant(mode, self.dangerous)?;
        edit::in_text(&definition, "the template".as_ref(), &mode_changes(mode, false))
    }
}

fn ensure_meant(mode: Mode, dangerous: bool) -> Result<()> {
    if mode == Mode::Host && !dangerous {
        let risk = "on the host's network a box reaches your local services, and may answer its own prompts";
        return Err(Error::new(risk).hint("add `--dangerous` if you mean it"));
    }
    Ok(())
}

/// Leaving `host` takes the mark away, so that going back must be meant again.
fn mode_changes(mode: Mode, is_marked: bool) -> Vec<edit::Step<'static>> {
    let mut changes: Vec<edit::Step> = vec![(&["network", "mode"], Change::Set(mode.as_str()))];
    if is_marked != (mode == Mode::Host) {
        changes.push((&["network", "dangerous"], Change::Set(if is_marked { "false" } else { "true" })));
    }
    changes
}

pub fn run(paths: &Paths, Args { name, action }: Args) -> Result<()> {
    let sandbox = Sandbox::existing(paths, &name)?;
    match action {
        Action::Mode { mode, dangerous } => set_mode(&sandbox, mode, dangerous),
        Action::Allow(args) => rules::change(&sandbox, "allow", args),
        Action::Deny(args) => rules::change(&sandbox, "deny", args),
        Action::Use { list, remove } => rules::follow(&sandbox, &list, remove),
        Action::Registry(args) => registry::change(&sandbox, args),
        Action::Suggest(format) => suggest(&sandbox, &format),
        Action::Import { file } => import::run(&sandbox, &file),
    }
}

fn set_mode(sandbox: &Sandbox, mode: Mode, dangerous: bool) -> Result<()> {
    let Sandbox { paths, name } = sandbox;
    ensure_meant(mode, dangerous)?;
    let old = sandbox.definition()?.network;
    edit::apply(paths, name, &mode_changes(mode, old.dangerous))?;
    if mode == Mode::Host && block_on(sandbox.state())? == State::Running {
        output::message(format_args!(
            "{name} has the host's network from its next start: `litterbox stop {name}` brings that about."
        ));
        return Ok(());
    }
    put_in_force(sandbox)?;
    output::message(format_args!("The network mode of {name} is {}.", mode.as_str()));
    Ok(())
}

/// As Always in a prompt. The box has chosen the name, so that may lead only to public addresses. It prints nothing.
pub fn allow_public(Sandbox { paths, name }: &Sandbox, destination: &str) -> Result<()> {
    let entry = format!("{destination}{}", crate::net::PUBLIC_ONLY);
    Log::of(paths, name).decision(
        "network",
        "allowed",
        &format!("{name} may connect to {destination} (allowed in top)"),
    )?;
    edit::add_to_list(paths, name, &["network", "allow"], &entry)?;
    control::reload(paths, name)?.into_iter().next().map_or(Ok(()), Err)
}

/// Succeeds only if the box is not running, or now follows its definition.
fn put_in_force(sandbox: &Sandbox) -> Result<()> {
    let Sandbox { paths, name } = sandbox;
    let attempt = || {
        if block_on(sandbox.state())? != State::Running {
            return Ok(());
        }
        let definition = sandbox.definition()?;
        let plan = sandbox.plan(&definition)?;
        // The limits of a box that has lost its supervisor stay as they were until it has a new one.
        block_on(lifecycle::start(sandbox, &Reporter::new()))?;
        let failures = control::reload(paths, name)?;
        unapplied::ensure_within(sandbox, &plan)?;
        failures.into_iter().next().map_or(Ok(()), Err)
    };
    let unsure = |error: Error| error.within("the change is saved, but may not be in force");
    attempt().map_err(|error| unsure(error).or_hint(format_args!("`litterbox stop {name}` makes sure of it")))
}

fn suggest(sandbox: &Sandbox, format: &output::Format) -> Result<()> {
    let name = &sandbox.name;
    let suggestions = block_on(suggest::all(sandbox, &Reporter::new()))?;
    format.report(&suggestions, |suggestions| {
        if suggestions.is_empty() {
            output::message(format_args!("Found no host that the rules of {name} leave open."));
            return Ok(());
        }
        output::table(["HOST", "FROM"], suggestions.iter().map(|found| [found.host.clone(), found.from.join(", ")]))?;
        let hosts = Vec::from_iter(
            suggestions.iter().filter(|found| !found.settled).map(|found| text::shell_quote(&found.host)),
        );
        let allow = (!hosts.is_empty()).then(|| format!("allow {}", hosts.join(" ")));
        let registries = suggestions.iter().flat_map(|found| &found.registries);
        let marks = registries.map(|it| format!("registry {} {}", it.kind, text::shell_quote(&it.url.to_string())));
        let commands: String =
            allow.into_iter().chain(marks).map(|words| format!("\n  litterbox net {name} {words}")).collect();
        output::message(format_args!(
            "Nothing was changed. A box can put any host on this list, so keep only those that you know:{commands}"
        ));
        Ok(())
    })
}
