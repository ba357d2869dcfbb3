//! Makes boxes like another one, which may be running.
//!
//! Until a fork is whole it counts as half deleted, so a failure leaves nothing of it.

use std::path::PathBuf;

use super::record::{self, Container};
use super::{Locked, Sandbox, away, deletion, history, lifecycle, recovery, services, setup, source, state, workspace};
use crate::backend::Engine;
use crate::backend::spec::ContainerSpec;
use crate::definition::edit::{self, Change};
use crate::definition::project::Mode;
use crate::definition::request::Effect;
use crate::definition::{self, Definition, devcontainer, followed};
use crate::error::{Context, Error, Result};
use crate::gate::{known_hosts, packages, secrets};
use crate::host::file::{self, Lock};
use crate::host::live_copy::Pair;
use crate::host::log::Log;
use crate::host::{git, yaml};
use crate::name::BoxName;
use crate::progress::Progress;
use crate::{approval, image, keys, project};

const MAX_RECORD_BYTES: usize = 64 << 20;

/// The definition of `original`, less what two boxes cannot both have. Also returns a note on each change.
pub fn definition_of(original: &Sandbox) -> Result<(String, Vec<String>)> {
    let Sandbox { paths, name } = original;
    let (text, path, definition) = (definition::read(paths, name)?, paths.definition(name), original.definition()?);
    let written: serde_yaml::Value = yaml::parse(&text, &path, definition::VERSION)?;
    let spelled =
        |port: &serde_yaml::Value| port.as_str().map(str::to_owned).or(port.as_u64().map(|it| it.to_string()));
    let own: Vec<String> = written["ports"].as_sequence().into_iter().flatten().filter_map(spelled).collect();
    let granted = definition.requests().filter(|it| it.is_granted && matches!(it.effect, Some(Effect::Port(_))));
    let mut steps: Vec<edit::Step> = own.iter().map(|port| (&["ports"][..], Change::Remove(port))).collect();
    steps.extend(granted.map(|request| (&["granted"][..], Change::Remove(&request.id))));
    let mut notes = Vec::from_iter((!steps.is_empty()).then(|| format!("The published ports stay with {name}.")));
    let written: Vec<String> =
        definition.all_mounts().filter(|it| it.writable).map(|it| it.source.display().to_string()).collect();
    notes.extend(
        (!written.is_empty()).then(|| format!("A fork writes the same {} as {name} does.", written.join(" and "))),
    );
    if definition.shares_project() {
        steps.push((&["project", "mode"], Change::Set("review")));
        notes.push(format!("{name} shares its project with you. A fork gets a private copy of that, with what {name} has installed there."));
    }
    Ok((edit::in_text(&text, &path, &steps)?, notes))
}

/// Each gets the definition `text`, and the state that `original` has at one moment.
///
/// `on_made` hears of each that is whole, and of its branch. A throwaway box stays on that of `original`.
pub async fn run(
    original: &Sandbox,
    forks: &[Sandbox],
    text: &str,
    on_made: impl Fn(&Sandbox, Option<&BoxName>),
    progress: &dyn Progress,
) -> Result<()> {
    let Some((first, others)) = forks.split_first() else { return Ok(()) };
    let locked = original.lock(progress)?;
    record::repair(&locked).await?;
    // So that each log tells only of its own box's changes. A copy that cannot be compared can still be forked.
    let _ = history::note_copy(original);
    progress.step(&format!("Forking {}", original.name));
    let first = make(&locked, first, text, progress).await?;
    drop(locked);
    let finish = |fork: Locked| {
        let has_branch = project::exists(&fork.paths, &fork.name) && !fork.name.is_throwaway() && !fork.paths.is_far();
        let branch = has_branch.then(|| project::fork::start_branch(&fork.paths, &fork.name)).transpose();
        if let Err(error) = &branch {
            progress.warn(&format!("{} has no branch of its own: {error}", fork.name));
        }
        Log::of(&fork.paths, &fork.name).command("box", "forked", &format!("made like {}", original.name));
        deletion::end_deletion(&fork).map(|()| (fork.sandbox.clone(), branch.ok().flatten().flatten()))
    };
    let mut made = Vec::new();
    for other in others {
        // The first holds still, since it does not run yet.
        made.push(make(&first, other, text, progress).await.and_then(finish));
        if made.last().is_some_and(Result::is_err) {
            break;
        }
    }
    made.insert(0, finish(first));
    made.iter().flatten().for_each(|(fork, branch)| on_made(fork, branch.as_ref()));
    made.into_iter().try_for_each(|made| made.map(drop))
}

async fn make<'a>(original: &Locked<'_>, fork: &'a Sandbox, text: &str, progress: &dyn Progress) -> Result<Locked<'a>> {
    let busy = || Error::new(format!("another command is at work on {}", fork.name)).hint("choose another name");
    let locked = fork.locked_by(Lock::try_exclusive(&fork.lock_path())?.ok_or_else(busy)?);
    fork.ensure_nothing_has_name()?;
    deletion::mark_until_whole(&locked)?;
    let Err(error) = fill(original, &locked, text, progress).await else { return Ok(locked) };
    deletion::delete_locked(&locked, true).await.unwrap_or_else(|error| progress.warn(&error.to_string()));
    Err(error.within(format_args!("cannot make {}", fork.name)))
}

async fn fill(original: &Locked<'_>, fork: &Locked<'_>, text: &str, progress: &dyn Progress) -> Result<()> {
    let Sandbox { paths, name } = &**fork;
    file::create_atomic(&paths.definition(name), text.as_bytes(), file::PRIVATE)?;
    let (was, own) = (original.definition()?, Definition::parse(text, &paths.definition(name), paths)?);
    let same_project = own.project.as_ref().filter(|it| was.project.as_ref().is_some_and(|was| was.path == it.path));
    copy_records(original, fork, same_project.is_some()).await?;

    // No other command may look at half a copy.
    let review_lock = (recovery::of_copy(original)?, project::lock(paths, name)?);
    let parts = state::parts(original).into_iter().zip(state::parts(fork)).map(|(from, to)| (from.live, to.live));
    let mut pairs: Vec<Pair> =
        parts.filter(|(from, _)| from.is_dir() && *from != paths.review(&original.name)).collect();
    let is_in_use = was.project.as_ref().is_some_and(|it| it.mode == Mode::Review);
    let takes_copy =
        is_in_use && project::exists(paths, &original.name) && same_project.is_some_and(|it| it.mode == Mode::Review);
    if takes_copy {
        project::fork::share_records(paths, &original.name, name)?;
        pairs.push((paths.private_copy(&original.name), paths.private_copy(name)));
    }
    copy_live(original, &pairs, progress)?;
    away::fork(original, fork, &fork.definition()?, takes_copy, progress)?;
    drop(review_lock);
    takes_copy.then(|| project::fork::remove_git_locks(paths, name)).transpose()?;
    if same_project.is_none() {
        setup::forget_setup_of_project(fork)?;
    }
    let definition = fork.definition()?;
    workspace::prepare(fork, definition.project.as_ref(), progress)?;
    if same_project.is_some() && !is_in_use {
        copy_live(original, &workspace::private_directories(original, fork)?, progress)?;
    }
    match state::present_container(original, &*original.engine).await? {
        Some(container) => make_containers(original, container, fork, &definition, progress).await,
        None if original.is_away() => {
            let (made, spec) = (original.record()?.current, fork.plan(&definition)?.container);
            let made = made.map(|old| Container { name: record::new_container_name(fork), spec, ..old });
            record::change(fork, |record| record.current = made)
        }
        None => Ok(()),
    }
}

/// Grants are not among them.
async fn copy_records(original: &Sandbox, fork: &Sandbox, has_same_project: bool) -> Result<()> {
    let paths = &fork.paths;
    let files = |it: &Sandbox| -> Vec<PathBuf> {
        let name = &it.name;
        let own = [followed::path(paths, name), known_hosts::pins::path(paths, name), super::granted_mounts::path(it)];
        let repository = has_same_project.then(|| git::record_path(paths, name));
        own.into_iter()
            .chain(repository)
            .chain([super::installations::path(it), setup::finished_path(it), packages::record::path(paths, name)])
            .collect()
    };
    for (from, to) in files(original).iter().zip(files(fork)) {
        file::read(from, MAX_RECORD_BYTES)?
            .iter()
            .try_for_each(|bytes| file::write_atomic(&to, bytes, file::PRIVATE))?;
    }
    if let Some(stored) = devcontainer::stored::Stored::load(paths, &original.name)? {
        stored.save(paths, &fork.name)?;
        devcontainer::Metadata::load(paths, &original.name)?.save(paths, &fork.name)?;
    }
    for attachment in keys::attachments::of(paths, &original.name)? {
        approval::client::ensure_own_version(paths)?;
        keys::attachments::attach(paths, attachment, &fork.name)?;
    }
    Log::of(paths, &original.name).copy_packages(&Log::of(paths, &fork.name))?;
    secrets::manage::copy_all(paths, &original.name, &fork.name).await
}

/// The engine could save the container as an image, but would follow the links that a running box plants meanwhile.
/// So the new one is made from the same image, and gets a copy of what the old one has written.
async fn make_containers(
    original: &Locked<'_>,
    old: Container,
    fork: &Locked<'_>,
    definition: &Definition,
    progress: &dyn Progress,
) -> Result<()> {
    let (engine, plan, name) = (&*fork.engine, fork.plan(definition)?, record::new_container_name(fork));
    lifecycle::prepare_mounts(fork, &plan)?;
    record::change(fork, |record| record.leftovers.push(name.clone()))?;
    engine.tag(&image::reference(&old.name), image::REPOSITORY, &name).await?;
    // The copied files have the ids of the old one.
    let spec = ContainerSpec { owner: old.spec.owner, ..plan.container.clone() };
    engine.create(&name, &image::reference(&name), &spec).await?;
    let mut containers = vec![(old.name.clone(), name.clone())];
    // That of a dev container holds the box's name.
    let fingerprint = |it: &Sandbox| source::fingerprint(it, &plan.source).ok();
    let source = fingerprint(fork).filter(|_| fingerprint(original).as_ref() == Some(&old.source));
    let container = Container { name, spec, source: source.unwrap_or_else(|| old.source.clone()), ..old };
    record::change(fork, |record| (record.current, record.leftovers) = (Some(container), Vec::new()))?;
    containers.extend(services::make::like(original, fork, &plan, progress).await?);
    let mut pairs = Vec::new();
    for (from, to) in containers {
        pairs.extend(files_of(engine, &from, &to).await?);
    }
    copy_live(original, &pairs, progress)
}

async fn files_of(engine: &dyn Engine, from: &str, to: &str) -> Result<Vec<Pair>> {
    let (volumes, mut new) = (engine.volumes(from).await?, engine.volumes(to).await?);
    let volumes = volumes.into_iter().filter_map(|(target, from)| Some((from, new.remove(&target)?)));
    // One that the user may not look at exists all the same.
    let volumes = volumes.filter(|(from, _)| from.try_exists().unwrap_or(true));
    Ok(volumes.chain([(engine.own_files(from).await?, engine.own_files(to).await?)]).collect())
}

fn copy_live(original: &Locked, pairs: &[Pair], progress: &dyn Progress) -> Result<()> {
    let order = serde_json::to_string(pairs).context("cannot describe the copy")?;
    let printed = original.backend().run_as_root(&["live-copy", &std::process::id().to_string(), &order])?;
    let changing = serde_json::from_slice::<Result<Vec<String>>>(&printed).context("cannot copy the box's files")??;
    if !changing.is_empty() {
        let (name, changing) = (&original.name, changing.join(", "));
        progress.warn(&format!("{name} kept writing, so these may have been copied half way: {changing}"));
    }
    Ok(())
}
