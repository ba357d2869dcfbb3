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
use crate::definition::Definition;
use crate::definition::place::Place;
use crate::error::{Error, Result};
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

/// Sends what the box lacks. Its start must follow before the returned lock is dropped.
pub(super) fn prepare_start(locked: &Locked, place: &Place, progress: &dyn Progress) -> Result<Lock> {
    let (paths, name) = (&locked.paths, &locked.name);
    let lock = project::lock(paths, name)?;
    remote::begin_start(&Address::assign(paths, name, place)?);
    // Each Pod begins with the image's own files.
    place.is_cluster().then(|| setup::note_build(locked)).transpose()?;
    mirror::send_all(paths, name, progress).map(|()| lock)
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

/// For a throwaway box that has stopped: all that tells whether it holds work.
pub fn fetch_work(sandbox: &Sandbox) -> Result<()> {
    let Sandbox { paths, name } = sandbox;
    fetch_last_changes(sandbox)?;
    let _lock = project::lock(paths, name)?;
    mirror::refresh(paths, name, Part::Home, &Wish::visible_names())
}

pub(super) fn data_outside_home(Sandbox { paths, name }: &Sandbox) -> Result<BTreeSet<PathBuf>> {
    match Address::in_use(paths, name)?.filter(|address| !address.place.is_cluster()) {
        Some(_) => Connection::run::<Places>(paths, name, &Errand::Data, &Silent).map(BTreeSet::from_iter),
        None => Ok(BTreeSet::new()),
    }
}

/// Removes all that the other machine has of the box. A home that is to stay comes here first.
pub(super) async fn remove(locked: &Locked<'_>, with_home: bool) -> Result<()> {
    let (paths, name) = (&locked.paths, &locked.name);
    let Some(address) = Address::in_use(paths, name)? else { return Ok(()) };
    let remove = async {
        super::lifecycle::stop_locked(locked).await?;
        let _lock = project::lock(paths, name)?;
        (!with_home).then(|| mirror::refresh(paths, name, Part::Home, &Wish::everything())).transpose()?;
        locked.backend().remove("").await
    };
    let is_given_up = locked.definition().is_ok_and(|definition| definition.on.as_ref() != Some(&address.place));
    remove.await.or_else(|error| match is_given_up {
        true => Ok(()),
        false => Err(Error::new(error).hint(format!(
            "if that machine is gone for good, take `on:` out with `litterbox edit {name}`, and delete again"
        ))),
    })?;
    Address::forget(paths, name)
}

/// Gives `fork` the files that `original` has on its machine. The caller holds the review lock of `original`.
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
    mirror::send_all(paths, &original.name, progress)?;
    if !old.place.is_cluster() {
        let definition = remote::for_other_machine(paths, &fork.name, definition)?;
        return Connection::run(paths, &original.name, &Errand::Fork { new: new.id, definition }, progress);
    }
    let _pods = [Connection::open(paths, &original.name, progress)?, Connection::open(paths, &fork.name, progress)?];
    Cluster::of(&old).copy_to(&Cluster::of(&new), takes_copy)
}
