//! A throwaway box on the host's own system reads the dependencies that the host has installed in the project.
//!
//! They were made for this very system, and the box would otherwise fetch them at each run. A named box installs its
//! own, once: over weeks, the host's would drift beneath it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Sandbox;
use crate::definition::Definition;
use crate::definition::project::Mode;
use crate::error::Result;
use crate::host::{file, store};
use crate::project::live::guards;

const MAX_PLACES: usize = 200;

/// Chosen once, since what the box writes there makes sense only on top of the same.
#[derive(Default, Serialize, Deserialize)]
struct Borrowed {
    /// From the top of the project.
    places: Vec<PathBuf>,
}

impl store::Record for Borrowed {}

fn path(sandbox: &Sandbox) -> PathBuf {
    sandbox.paths.records(&sandbox.name).join("borrowed.json")
}

/// Each candidate is a path in the project at `root`, with the box's own directory for it. Returns those that it takes.
pub(super) fn choose(
    sandbox: &Sandbox,
    root: &Path,
    candidates: impl Iterator<Item = (PathBuf, PathBuf)>,
) -> Result<Vec<PathBuf>> {
    if !sandbox.name.is_throwaway() || sandbox.kind() != crate::backend::Kind::HostSystem || path(sandbox).exists() {
        return Ok(Vec::new());
    }
    let is_empty = |directory: &Path| file::names_in(directory).is_ok_and(|names| names.is_empty());
    let is_installed = |place: &PathBuf| place.is_dir() && file::is_real(place) && !is_empty(place);
    let mut places = Vec::new();
    for (place, own) in
        candidates.filter(|(place, _)| guards::is_of_dependencies(place) && place.to_str().is_some()).take(MAX_PLACES)
    {
        if is_installed(&root.join(&place))
            && own.parent().is_some_and(file::is_real)
            && !own.is_symlink()
            && is_empty(&own)
        {
            places.push(place);
        }
    }
    let borrowed = Borrowed { places };
    if borrowed.places.is_empty() {
        Ok(Vec::new())
    } else {
        store::save(&path(sandbox), &borrowed).map(|()| borrowed.places)
    }
}

/// Those that both sides still have.
pub(super) fn borrowed(sandbox: &Sandbox, definition: &Definition) -> Result<Vec<PathBuf>> {
    let Some(project) = definition.project.as_ref().filter(|_| sandbox.name.is_throwaway()) else {
        return Ok(Vec::new());
    };
    let copy = (project.mode == Mode::Review).then(|| sandbox.paths.private_copy(&sandbox.name));
    let tops = Vec::from_iter(copy.iter().chain([&project.path]).map(|top| file::resolved(top)));
    let Borrowed { places } = store::load(&path(sandbox))?;
    Ok(places.into_iter().filter(|place| tops.iter().all(|top| file::is_real(&top.join(place)))).collect())
}

/// From the top of the project.
pub fn places(sandbox: &Sandbox) -> Vec<PathBuf> {
    store::load::<Borrowed>(&path(sandbox)).unwrap_or_default().places
}

/// Their places in the private copy of a stopped box, where no link is on the way.
fn in_copy(sandbox: &Sandbox) -> impl Iterator<Item = PathBuf> {
    let copy = file::resolved(&sandbox.paths.private_copy(&sandbox.name));
    places(sandbox)
        .into_iter()
        .map(move |place| copy.join(place))
        .filter(|place| place.parent().is_some_and(file::is_real))
}

pub(super) fn make_mount_points(sandbox: &Sandbox) {
    in_copy(sandbox).for_each(|place| _ = std::fs::create_dir(place));
}

/// A review would name even the empty ones.
pub(super) fn remove_mount_points(sandbox: &Sandbox) {
    in_copy(sandbox).for_each(|place| _ = std::fs::remove_dir(place));
}
