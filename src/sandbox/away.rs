//! What the desktop does differently for a box on another machine.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::{Locked, Sandbox, setup};
use crate::backend::remote;
use crate::backend::remote::address::Address;
use crate::backend::remote::cluster::Cluster;
use crate::backend::remote::connection::Connection;
use crate::backend::remote::errand::{Errand, Places};
use crate::backend::remote::hold::Hold;
use crate::definition::Definition;
use crate::definition::place::Place;
use crate::error::{Error, ErrorKind, Result};
use crate::host::file::Lock;
use crate::image::Refresh;
use crate::progress::{Progress, Silent};
use crate::project;
use crate::project::mirror::{self, Part, Wish};

const PATIENCE: Duration = Duration::from_secs(2);

/// For what only a box of this machine has.
pub fn ensure_here(sandbox: &Sandbox, what: &str) -> Result<()> {
    let name = &sandbox.name;
    match sandbox.is_away() {
        true => Err(Error::new(format!("{name} is on another machine, and {what} only on this one"))
            .hint(format!("`litterbox fork {name} NEW` keeps its state there, and `cp` brings files here"))),
        false => Ok(()),
    }
}

/// Sends what the box lacks. Its start must follow before the result is dropped.
pub(super) fn prepare_start(locked: &Locked, place: &Place, progress: &dyn Progress) -> Result<(Hold, Lock)> {
    let (paths, name) = (&locked.paths, &locked.name);
    let lock = project::lock(paths, name)?;
    let held = (Hold::new(&Address::assign(paths, name, place)?), lock);
    // Each Pod begins with the image's own files.
    place.is_cluster().then(|| setup::note_build(locked)).transpose()?;
    mirror::send_all(paths, name, progress).map(|()| held)
}

/// The box has stopped. A cluster pulls the image at each start.
pub(super) fn build(locked: &Locked, place: &Place, refresh: Refresh, progress: &dyn Progress) -> Result<()> {
    let (paths, name) = (&locked.paths, &locked.name);
    if place.is_cluster() {
        return Ok(());
    }
    drop(prepare_start(locked, place, progress)?);
    let definition = remote::for_other_machine(paths, name, &locked.definition()?)?;
    Connection::run::<()>(
        paths,
        name,
        &Errand::Build { definition, refreshes_all: refresh == Refresh::All },
        progress,
    )?;
    setup::note_build(locked)
}

/// For a box that has stopped, so that `diff` and `list` need no login. The next of them does it if this fails.
pub(super) fn fetch_last_changes(Sandbox { paths, name }: &Sandbox) -> Result<()> {
    if !project::exists(paths, name) || !Address::exists(paths, name) {
        return Ok(());
    }
    project::ensure_free_within(paths, name, PATIENCE)?;
    let _lock = project::lock(paths, name)?;
    mirror::refresh(paths, name, Part::Copy, &Wish::default())
}

/// For a throwaway box that does not run: all that tells whether it holds work.
///
/// With `marks_written`, the mirror also shows which of the files that stayed behind have been written.
pub fn fetch_work(Sandbox { paths, name }: &Sandbox, marks_written: bool) -> Result<()> {
    let Some(address) = Address::in_use(paths, name)? else { return Ok(()) };
    let _lock = project::lock(paths, name)?;
    let _hold = Hold::new(&address);
    let copy = project::exists(paths, name).then(|| (Part::Copy, Wish::default()));
    for (part, wish) in copy.into_iter().chain([(Part::Home, Wish::visible_names())]) {
        mirror::refresh(paths, name, part, &wish)?;
        marks_written.then(|| mirror::mark_written(paths, name, part)).transpose()?;
    }
    Ok(())
}

/// What to say before a deletion, of a box whose definition no longer names its machine.
pub fn given_up(sandbox: &Sandbox) -> Option<String> {
    let Address { place, id, .. } = Address::in_use(&sandbox.paths, &sandbox.name).ok()??;
    sandbox.definition().is_ok_and(|definition| definition.on.is_none()).then(|| {
        format!("If {place} cannot be reached, all that it has of {} stays there, under the name {id}.", sandbox.name)
    })
}

pub(super) fn data_outside_home(
    Sandbox { paths, name }: &Sandbox,
    only_since_first_start: bool,
) -> Result<BTreeSet<PathBuf>> {
    match Address::in_use(paths, name)?.filter(|address| !address.place.is_cluster()) {
        Some(_) => Connection::run::<Places>(paths, name, &Errand::Data { only_since_first_start }, &Silent)
            .map(BTreeSet::from_iter),
        None => Ok(BTreeSet::new()),
    }
}

/// Removes all that the other machine has of the box. A home that is to stay comes here first.
pub(super) async fn remove(locked: &Locked<'_>, with_home: bool) -> Result<()> {
    let (paths, name) = (&locked.paths, &locked.name);
    if Address::in_use(paths, name)?.is_none() {
        return Ok(());
    }
    let remove = async {
        super::lifecycle::stop_locked(locked).await?;
        let _lock = project::lock(paths, name)?;
        (!with_home).then(|| mirror::fetch_home(paths, name)).transpose()?;
        locked.backend().remove("").await
    };
    remove.await.or_else(|error| match error.kind {
        ErrorKind::Unreachable if with_home && given_up(locked).is_some() => Ok(()),
        ErrorKind::Unreachable => Err(error.hint(format!(
            "if that machine is gone for good, take `on:` out with `litterbox edit {name}`, and delete with --home"
        ))),
        _ => Err(error),
    })?;
    Address::forget(paths, name)
}

/// Gives `fork` the files that `original` has on its machine. The caller holds both review locks.
pub(super) fn fork(
    original: &Sandbox,
    fork: &Sandbox,
    definition: &Definition,
    takes_copy: bool,
    progress: &dyn Progress,
) -> Result<()> {
    let paths = &fork.paths;
    let Some(old) = Address::in_use(paths, &original.name)? else { return Ok(()) };
    let new = Address::assign(paths, &fork.name, &old.place)?;
    Address::change(paths, &fork.name, |it| (it.is_in_use, it.is_mirrored) = (true, !takes_copy))?;
    let _holds = [&old, &new].map(Hold::new);
    mirror::send_all(paths, &original.name, progress)?;
    if !old.place.is_cluster() {
        let definition = remote::for_other_machine(paths, &fork.name, definition)?;
        return Connection::run(paths, &original.name, &Errand::Fork { new: new.id, definition }, progress);
    }
    let pods = [Connection::open(paths, &original.name, progress)?, Connection::open(paths, &fork.name, progress)?];
    Cluster::of(&old).copy_to(&Cluster::of(&new), takes_copy)?;
    pods.into_iter().for_each(Connection::keep);
    // While it has a Pod.
    takes_copy.then(|| mirror::refresh(paths, &fork.name, Part::Copy, &Wish::default())).transpose().map(drop)
}
