//! What `enter`, `run` and `delete` say and decide about a box's project.

use std::path::PathBuf;

use super::output;
use crate::definition::project::{Mode, Project};
use crate::definition::{self, Definition};
use crate::error::{Context, Error, Result};
use crate::gate::review::{self, Review};
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::sandbox::Sandbox;
use crate::sandbox::project::watch::Watch;
use crate::text;

const MAX_LISTED: usize = 20;
const MAX_RISKY_LISTED: usize = 200;
const MAX_ITEM_CHARS: usize = 300;

pub fn current_directory() -> Result<PathBuf> {
    std::env::current_dir().context("cannot find the current directory")
}

/// The current directory relative to the project, if it lies inside.
pub fn place_in(project: &Project) -> Option<PathBuf> {
    Some(current_directory().ok()?.strip_prefix(project.path.canonicalize().ok()?).ok()?.to_owned())
}

/// The box whose project holds the current directory most closely.
pub fn box_here(paths: &Paths) -> Result<BoxName> {
    let depth = |name: &BoxName| Some(place_in(&Definition::load(paths, name).ok()?.project?)?.iter().count());
    let mut found: Vec<_> = definition::names(paths)?.into_iter().filter_map(|it| Some((depth(&it)?, it))).collect();
    // What `run` has kept is entered only by name.
    found.retain(|(_, name)| !name.is_throwaway());
    found.sort();
    let closest: Vec<&str> = found.iter().filter(|it| it.0 == found[0].0).map(|it| it.1.as_str()).collect();
    let cause = match closest[..] {
        [only] => return only.parse(),
        [] => "this directory belongs to no box".to_owned(),
        _ => format!("this directory belongs to several boxes: {}", closest.join(", ")),
    };
    Err(Error::new(cause).hint("name one: `litterbox enter NAME`; `litterbox list` shows them"))
}

pub fn introduce(Sandbox { paths, name }: &Sandbox, project: &Project) {
    let shown = project.path.display();
    output::message(match project.mode {
        Mode::Shared => format!("{shown} is shared: what the box writes is on the host at once."),
        Mode::Readonly => format!("{shown} is read-only here."),
        Mode::Review => match Review::open(paths, name).and_then(|review| review.host_is_ahead()) {
            Ok(true) => format!("This is a private copy of {shown}. The host is ahead: `litterbox sync {name}`."),
            Ok(false) => format!("This is a private copy of {shown}. The host's files are not ahead."),
            Err(error) => format!("This is a private copy of {shown}. It cannot be compared: {error}"),
        },
    });
}

pub fn report_risky(watch: Watch) {
    match watch.finish() {
        Ok(risky) if risky.is_empty() => {}
        Ok(risky) => {
            let lines: Vec<String> = risky.iter().map(|(path, why)| format!("{}: {why}", path.display())).collect();
            let list = list(&lines, MAX_RISKY_LISTED);
            output::warning(format_args!(
                "risky files appeared or changed; read them before the host runs them:{list}"
            ));
        }
        Err(error) => output::warning(format_args!("cannot look for risky files: {error}")),
    }
}

/// Fails if deleting the box would lose work, or if that cannot be ruled out.
pub fn ensure_nothing_is_lost(sandbox: &Sandbox) -> Result<()> {
    let Sandbox { paths, name } = sandbox;
    if !review::exists(paths, name) {
        return Ok(());
    }
    let record = Review::open(paths, name).and_then(|review| review.capture());
    let stranded: Vec<_> = record.iter().flat_map(|it| it.stranded()).map(|it| it.path.display().to_string()).collect();
    let by_hand = if stranded.is_empty() { "" } else { "move out by hand what cannot be applied; " };
    let changes = record.map(|record| record.changes.iter().map(|it| it.path.display().to_string()).collect());
    // Only the box's git can tell, and it sees the copy only in review mode.
    let commits = sandbox.definition().and_then(|definition| match sandbox.unused_copy(definition.project.as_ref()) {
        Some(_) => Err(Error::new("its private copy is not mounted outside review mode")),
        None => sandbox.unpushed_commits(),
    });
    let mut losses = Vec::new();
    let work =
        [("unapplied changes", changes), ("files that cannot be applied", Ok(stranded)), ("unpushed commits", commits)];
    for (what, found) in work {
        match found {
            Ok(items) if items.is_empty() => {}
            Ok(items) => losses.push(format!("{name} has {what}:{}", list(&items, MAX_LISTED))),
            Err(error) => losses.push(format!("{name} may have {what}: {}", error.cause)),
        }
    }
    if losses.is_empty() {
        return Ok(());
    }
    Err(Error::new(losses.join("\n")).hint(format!(
        "{by_hand}keep work with `litterbox apply {name}` and `litterbox apply {name} --commits`, or drop it with --yes"
    )))
}

fn list(items: &[String], limit: usize) -> String {
    let shown = items.iter().take(limit).map(|item| format!("\n  {}", text::line(item, MAX_ITEM_CHARS)));
    shown.chain((items.len() > limit).then(|| format!("\n  and {} more", items.len() - limit))).collect()
}
