//! `litterbox run`

use std::ffi::OsString;
use std::time::SystemTime;

use super::inherited::Inherited;
use super::losses::Losses;
use super::net::Choice;
use super::progress::Reporter;
use super::{apply, block_on, changes, enter, here, output, question};
use crate::definition::edit::{self, Change};
use crate::definition::followed::Kind;
use crate::definition::host_system::Home;
use crate::definition::project::Mode;
use crate::definition::{self, Source};
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::{file, terminal, yaml};
use crate::name::BoxName;
use crate::sandbox::enter::Entry;
use crate::sandbox::{Sandbox, away, commits, deletion, fork, lifecycle, workspace};
use crate::{project, session, text};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    base: super::define::Base,
    /// Start as a fork of this box, with its packages, home, keys and secrets
    #[arg(long, value_name = "NAME", group = "source")]
    like: Option<BoxName>,
    /// How the box gets the current directory [default: review]
    #[arg(long, value_name = "M")]
    mode: Option<Mode>,
    #[command(flatten)]
    network: Choice,
    #[command(flatten)]
    location: super::define::Location,
    /// The command to run
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(paths: &Paths, args: Args) -> Result<u8> {
    crate::host::git::warm_up();
    let name = BoxName::throwaway(&file::random_hex())?;
    let sandbox = Sandbox::new(paths, &name);
    let inherited = match &args.like {
        Some(original) if args.location.is_given() => {
            return Err(
                Error::new(format!("a fork runs as and where {original} does")).hint("leave out --isolation and --on")
            );
        }
        Some(original) => Some(make_like(&Sandbox::existing(paths, original)?, &sandbox, args.mode, &args.network)?),
        None => {
            let mode = args.mode.unwrap_or_default();
            let directory = workspace::check(&sandbox, &here::current_directory()?, mode)?;
            let text = definition::starter(&args.base.source())? + &definition::project_keys(Some((&directory, mode)))?;
            let text = args.location.applied_to(args.network.applied_to(text)?, &sandbox)?;
            file::create_atomic(&paths.definition(&name), text.as_bytes(), file::PRIVATE)?;
            None
        }
    };

    let entry = Entry { command: args.command, terminal: session::wanted_terminal(), ..Entry::default() };
    // A fork may have inherited commits.
    let mut was_fresh = None;
    let status = sandbox.definition().and_then(|definition| {
        if inherited.is_none() && args.mode.unwrap_or_default() == Mode::Review {
            block_on(lifecycle::start(&sandbox, &Reporter::new()))?;
            was_fresh = Some(SystemTime::now()).filter(|_| !sandbox.is_away());
        }
        enter::execute(&sandbox, &definition, entry)
    });
    // Its home looks like the user's own, so a change there may be work.
    let has_overlay = sandbox.definition().is_ok_and(|definition| definition.home == Home::Overlay);
    // Without a container nothing ran, so there is nothing to keep.
    let may_hold_work = (has_overlay || project::exists(paths, &name)) && sandbox.container()?.is_some();
    let is_settled = if may_hold_work { settle(&sandbox, inherited.as_ref(), was_fresh) } else { Ok(true) };
    if is_settled == Ok(true) {
        block_on(deletion::delete_throwaway(&sandbox))?;
    } else {
        output::message(format_args!(
            "The changes are kept in {name}. See them with `litterbox diff {name}`, take them with \
             `litterbox apply {name}` or `litterbox cp`, then `litterbox delete {name} --home`."
        ));
    }
    status.and_then(|status| is_settled.map(|_| status))
}

/// The box gets the project of `original`, unless the current directory is another one.
fn make_like(original: &Sandbox, sandbox: &Sandbox, mode: Option<Mode>, network: &Choice) -> Result<Inherited> {
    let (name, definition, (text, notes)) = (&original.name, original.definition()?, fork::definition_of(original)?);
    let is_here = definition.project.as_ref().is_some_and(|project| file::place_in(&project.path).is_some());
    let here = (!is_here).then(|| workspace::check(sandbox, &here::current_directory()?, mode.unwrap_or_default()));
    let is_bound = matches!(definition.source(), Source::Devcontainer(_)) || definition.follows.contains(&Kind::Team);
    let other = match (here, &definition.project) {
        (Some(Ok(_)), Some(project)) if is_bound => {
            return Err(Error::new(format!("{name} follows the files of its own project, and fits no other"))
                .hint(format!("run this in {}", project.path.display())));
        }
        // Such as the home directory.
        (Some(Err(_)), project) if mode.is_none() => {
            let has =
                project.as_ref().map_or("no project".to_owned(), |it| format!("the project {}", it.path.display()));
            output::message(format_args!("This directory cannot be a project, so the fork has {has}, as {name} has."));
            None
        }
        (here, _) => here.transpose()?,
    };
    let mode =
        mode.or(other.as_ref().map(|_| Mode::Review)).filter(|_| other.is_some() || definition.project.is_some());
    let (mode, path) = (mode.map(|mode| text::word_for(&mode)), other.as_deref().map(yaml::path_text).transpose()?);
    let path = path.map(|path| (&["project", "path"][..], Change::Set(path)));
    let steps =
        Vec::from_iter(path.into_iter().chain(mode.as_deref().map(|it| (&["project", "mode"][..], Change::Set(it)))));
    let text = network.applied_to(edit::in_text(&text, &original.paths.definition(name), &steps)?)?;
    notes.iter().for_each(output::message);
    if is_here && project::exists(&original.paths, name) && here::host_is_ahead(&original.paths, name) == Ok(true) {
        output::message(format_args!(
            "This runs on the copy of {name}, which lacks your newer work; see `litterbox sync {name}`."
        ));
    }
    block_on(fork::run(original, std::slice::from_ref(sandbox), &text, |_, _| (), &Reporter::new()))?;
    away::fetch_work(sandbox, false)?;
    Ok(Inherited::of(sandbox))
}

/// Stops the box and offers its changes. True if it holds nothing worth keeping.
fn settle(sandbox: &Sandbox, inherited: Option<&Inherited>, was_fresh: Option<SystemTime>) -> Result<bool> {
    let Sandbox { paths, name } = sandbox;
    let commits = if was_fresh.is_some_and(|since| commits::is_untouched(sandbox, since)) {
        Ok(Vec::new())
    } else {
        block_on(commits::unpushed(sandbox))
    };
    block_on(lifecycle::stop(sandbox))?;
    away::fetch_work(sandbox, inherited.is_some())?;
    let commits = if inherited.is_some_and(Inherited::has_all_commits) { Ok(Vec::new()) } else { commits };
    if project::exists(paths, name) && !inherited.is_some_and(Inherited::has_all_changes) {
        if let Some(paths) = inherited.map(Inherited::changed_paths).filter(|paths| !paths.is_empty()) {
            output::message("The box that it was forked from had unapplied changes in these, which are offered too:");
            changes::list_paths(&paths);
        }
        apply::offer(paths, name)?;
    }
    let made_commits = commits.as_ref().is_ok_and(|commits| !commits.is_empty());
    let losses = Losses::of(sandbox, commits, inherited);
    if made_commits && losses.commits_can_cross {
        output::message(format_args!("It made commits: `litterbox apply {name} --commits` brings them over."));
    }
    output::message(losses.all());
    let may_ask = || terminal::is_interactive() && terminal::ensure_not_lent(paths).is_ok();
    Ok(losses.work.is_empty()
        && (losses.other.is_empty()
            || (may_ask() && question::confirm(paths, "Delete the box with all that?", false, "")?)))
}
