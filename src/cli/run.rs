//! `litterbox run`

use std::ffi::OsString;

use super::losses::Losses;
use super::{apply, block_on, enter, here, output, question};
use crate::definition::project::Mode;
use crate::definition::{self};
use crate::error::Result;
use crate::host::paths::Paths;
use crate::host::{file, terminal};
use crate::name::BoxName;
use crate::sandbox::enter::Entry;
use crate::sandbox::{Sandbox, deletion, lifecycle, workspace};
use crate::{project, session};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    base: super::define::Base,
    /// How the box gets the current directory
    #[arg(long, value_name = "M", default_value = "review")]
    mode: Mode,
    #[command(flatten)]
    network: super::net::Choice,
    /// The command to run
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(paths: &Paths, args: Args) -> Result<u8> {
    let name = BoxName::throwaway(&file::random_hex())?;
    let sandbox = Sandbox::new(paths, &name);
    let directory = workspace::check(&sandbox, &here::current_directory()?, args.mode)?;
    let source = args.base.source();
    let text = definition::starter(&source)? + &definition::project_keys(Some((&directory, args.mode)))?;
    let text = args.network.applied_to(text)?;
    file::create_atomic(&paths.definition(&name), text.as_bytes(), file::PRIVATE)?;

    let entry = Entry { command: args.command, terminal: session::wanted_terminal(), ..Entry::default() };
    let status = sandbox.definition().and_then(|definition| enter::execute(&sandbox, &definition, entry));
    // Without a container nothing ran, so there is nothing to keep.
    let may_hold_work = project::exists(paths, &name) && sandbox.container()?.is_some();
    let is_settled = if may_hold_work { settle(&sandbox) } else { Ok(true) };
    if is_settled == Ok(true) {
        block_on(deletion::delete(&sandbox, true))?;
    } else {
        output::message(format_args!(
            "The changes are kept in {name}. See them with `litterbox diff {name}`, take them with \
             `litterbox apply {name}` or `litterbox cp`, then `litterbox delete {name} --home`."
        ));
    }
    status.and_then(|status| is_settled.map(|_| status))
}

/// Stops the box and offers its changes. True if it holds nothing worth keeping.
fn settle(sandbox: &Sandbox) -> Result<bool> {
    let Sandbox { paths, name } = sandbox;
    let commits = block_on(crate::sandbox::commits::unpushed(sandbox));
    block_on(lifecycle::stop(sandbox))?;
    apply::offer(paths, name)?;
    let made_commits = commits.as_ref().is_ok_and(|commits| !commits.is_empty());
    let losses = Losses::of(sandbox, commits);
    if made_commits && losses.commits_can_cross {
        output::message(format_args!("It made commits: `litterbox apply {name} --commits` brings them over."));
    }
    output::message(losses.all());
    let may_ask = || terminal::is_interactive() && terminal::ensure_not_lent(paths).is_ok();
    Ok(losses.work.is_empty()
        && (losses.other.is_empty()
            || (may_ask() && question::confirm(paths, "Delete the box with all that?", false, "")?)))
}
