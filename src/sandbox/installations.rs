//! Which of the user's own programs a box with `host_system` gets: the command, the tools of the project's languages,
//! and those under `programs:`.
//!
//! Reads hostile input: PATH may lead into a project, whose links and scripts could name any file.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::Sandbox;
use super::mount_source::{MountCheck, Purpose, Refusal};
use crate::backend::{self, State};
use crate::definition::Definition;
use crate::definition::host_system::Home;
use crate::error::Result;
use crate::host::installation::Finder;
use crate::host::links::Trail;
use crate::host::{file, private_places, programs};
use crate::progress::Progress;
use crate::project::languages;

/// The places of each program that the box does not have by itself.
fn wanted(sandbox: &Sandbox, definition: &Definition, command: Option<&OsStr>) -> Vec<Vec<PathBuf>> {
    let (home, project) =
        (file::resolved(&sandbox.paths.user_home), definition.project.as_ref().map(|it| file::resolved(&it.path)));
    // The box has its own view of the project.
    let is_in_project =
        |path: &Path| project.as_ref().is_some_and(|it| Trail::of(path).places().any(|place| place.starts_with(it)));
    let directories = programs::directories();
    let search = |name: &str| {
        let all = directories.iter().map(|directory| directory.join(name));
        all.filter(|it| programs::is_program(it)).find(|it| !is_in_project(it))
    };
    let of_languages = project.iter().flat_map(|project| languages::programs(project)).map(|name| name as &str);
    let listed =
        definition.programs.iter().map(|it| it.0.as_str()).chain(definition.shell.iter().map(|it| it.0.as_str()));
    let names: BTreeSet<&str> = of_languages.chain(listed).chain(command.and_then(OsStr::to_str)).collect();
    let is_seen = |place: &PathBuf| {
        let is_in_home = place.starts_with(&home);
        if is_in_home {
            definition.home == Home::Overlay
        } else {
            backend::is_of_system(place) || place.starts_with("/etc")
        }
    };
    let finder = Finder { home: &home, search: &search };
    // An absolute path stays as it is in a search, and a relative one is the box's.
    let found = names.into_iter().filter(|name| name.starts_with('/') || !name.contains('/')).filter_map(search);
    let places = found.map(|program| Vec::from_iter(finder.places(&program).into_iter().filter(|it| !is_seen(it))));
    places.filter(|places| !places.is_empty()).collect()
}

/// Leaves out each program that needs a place which no box may have, and says why.
fn vet(
    sandbox: &Sandbox,
    definition: &Definition,
    all: Vec<Vec<PathBuf>>,
    tell: &dyn Fn(&str),
) -> Result<BTreeSet<PathBuf>> {
    let (check, private) =
        (MountCheck::new(&sandbox.paths, None)?, private_places::all(&sandbox.paths, &definition.hide));
    let flaw = |place: &PathBuf| match place {
        _ if check.is_untrusted(place) => Some("a box or a project can change it".to_owned()),
        _ if private.iter().any(|it| it.starts_with(place) || place.starts_with(it)) => Some("it is hidden".to_owned()),
        // Only its text crosses.
        _ if place.is_symlink() => None,
        _ => match check.source(place, Purpose::Read, false).err()? {
            Refusal::Exposes(danger) => Some(format!("it would expose {danger}")),
            Refusal::Missing(error) => Some(error.to_string()),
        },
    };
    let is_sound = |places: &Vec<PathBuf>| {
        let found = places.iter().find_map(|place| Some((place, flaw(place)?)));
        found.inspect(|(place, why)| tell(&format!("the box does without {}, since {why}", place.display()))).is_none()
    };
    Ok(all.into_iter().filter(is_sound).flatten().collect())
}

/// For a running box. A program that cannot be given is then not found there.
pub(super) async fn add(
    sandbox: &Sandbox,
    definition: &Definition,
    command: Option<&OsStr>,
    progress: &dyn Progress,
) -> Result<()> {
    let wanted = wanted(sandbox, definition, command);
    let Some(container) = sandbox.container()?.filter(|_| !wanted.is_empty()) else { return Ok(()) };
    if let State::Running(handle) = sandbox.backend().state(&container).await? {
        let vet = |all| vet(sandbox, definition, all, &|why| progress.warn(why));
        backend::show_installations(&handle, wanted, vet).unwrap_or_else(|error| progress.warn(&error.to_string()));
    }
    Ok(())
}

/// For `show`, by topic.
pub fn describe(sandbox: &Sandbox, definition: &Definition) -> Result<Vec<(&'static str, String)>> {
    let mut lines = backend::for_definition(&sandbox.paths, definition).describe();
    if definition.host_system {
        let places = vet(sandbox, definition, wanted(sandbox, definition, None), &|_| ())?;
        let outermost =
            places.iter().filter(|it| !it.is_symlink() && !it.ancestors().skip(1).any(|above| places.contains(above)));
        let named: String = outermost.map(|place| format!("{}, ", sandbox.paths.abbreviate(place).display())).collect();
        let and = if named.is_empty() { "" } else { "and " };
        lines.push((
            "programs",
            format!("{named}{and}the installation of each command that you enter it with, read-only"),
        ));
    }
    Ok(lines)
}
