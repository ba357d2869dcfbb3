//! Which box a command is about, and what `enter` says of a box's project.

use std::path::PathBuf;

use super::changes::status::Status;
use super::output;
use crate::definition::project::{Mode, Project};
use crate::definition::{self, Definition};
use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::{file, yaml};
use crate::name::BoxName;
use crate::project::{self, Review};
use crate::sandbox::{Sandbox, workspace};

pub fn current_directory() -> Result<PathBuf> {
    std::env::current_dir().context("cannot find the current directory")
}

/// The box that was named, or else the one of the current directory. A project that has moved here is followed.
pub fn chosen_box(paths: &Paths, name: Option<BoxName>) -> Result<BoxName> {
    match name {
        Some(name) => follow_moved(paths, &name).map(|()| name),
        None => box_here(paths),
    }
}

fn follow_moved(paths: &Paths, name: &BoxName) -> Result<()> {
    let Some(new) = current_directory().ok().and_then(|here| project::moved_to(paths, name, &here)) else {
        return Ok(());
    };
    let Some(old) = Definition::load(paths, name).ok().and_then(|it| it.project).filter(|it| !it.path.exists()) else {
        return Ok(());
    };
    let new = workspace::check(&Sandbox::new(paths, name), &new, old.mode)?;
    definition::edit::set(paths, name, &["project", "path"], yaml::path_text(&new)?)?;
    output::message(format_args!("The project of {name} has moved from {} to {}.", old.path.display(), new.display()));
    if Sandbox::new(paths, name).supervisor_pid().is_some() {
        output::message(format_args!("To enter it at its new path, run `litterbox stop {name}` first."));
    }
    Ok(())
}

/// The boxes whose project holds the current directory most closely.
pub fn boxes_here(paths: &Paths) -> Result<Vec<BoxName>> {
    definition::names(paths)?.iter().try_for_each(|name| follow_moved(paths, name))?;
    let depth =
        |name: &BoxName| Some(file::place_in(&Definition::load(paths, name).ok()?.project?.path)?.iter().count());
    let mut found: Vec<_> = definition::names(paths)?.into_iter().filter_map(|it| Some((depth(&it)?, it))).collect();
    // What `run` has kept is entered only by name.
    found.retain(|(_, name)| !name.is_throwaway());
    let closest = found.iter().map(|(depth, _)| *depth).min();
    Ok(found.into_iter().filter_map(|(depth, name)| (Some(depth) == closest).then_some(name)).collect())
}

fn box_here(paths: &Paths) -> Result<BoxName> {
    let by_name = "name one, as in `litterbox enter NAME`; `litterbox list` shows them";
    match &boxes_here(paths)?[..] {
        [only] => Ok(only.clone()),
        [] => Err(Error::new("this directory belongs to no box")
            .hint(format!("make one with `litterbox init`, or {by_name}"))),
        several => {
            let names: Vec<&str> = several.iter().map(BoxName::as_str).collect();
            Err(Error::new(format!("this directory belongs to several boxes: {}", names.join(", "))).hint(by_name))
        }
    }
}

pub fn introduce(Sandbox { paths, name }: &Sandbox, project: &Project) {
    let shown = project.path.display();
    output::message(match project.mode {
        Mode::Shared => format!("{shown} is shared: what the box writes is on the host at once."),
        Mode::Readonly => format!("{shown} is read-only here."),
        Mode::Review => match comparison(paths, name) {
            Ok(comparison) => format!("This is a private copy of {shown}. {comparison}"),
            Err(error) => format!("This is a private copy of {shown}. It cannot be compared: {error}"),
        },
    });
}

fn comparison(paths: &Paths, name: &BoxName) -> Result<String> {
    let review = Review::open(paths, name)?;
    let pending = review.capture(&[])?.changes.len();
    let advice =
        if is_behind(&review)? { format!(" The host is ahead: `litterbox sync {name}`.") } else { String::new() };
    Ok(Status::new(&review, pending).sentences(name) + &advice)
}

pub fn host_is_ahead(paths: &Paths, name: &BoxName) -> Result<bool> {
    is_behind(&Review::open(paths, name)?)
}

fn is_behind(review: &Review) -> Result<bool> {
    let standing = review.standing()?;
    let is_comparable =
        review.sides()?.is_none_or(|it| it.is_same_line) && standing.as_ref().is_none_or(|it| it.anchor == it.fork);
    let lacks_commits = standing.as_ref().is_some_and(|it| it.behind > 0 && it.heads.has_own_counterpart());
    Ok(lacks_commits || (is_comparable && review.host_is_ahead()?))
}
