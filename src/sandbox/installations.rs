//! Which of the user's own programs a box with `host_system` gets: those that its command names, the tools of the project's languages,
//! and those under `programs:`.
//!
//! Reads hostile input: PATH may lead into a project, whose links and scripts could name any file.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Sandbox;
use super::mount_source::{MountCheck, Purpose, Refusal};
use crate::backend::{self, Kind, State};
use crate::definition::Definition;
use crate::definition::host_system::Home;
use crate::error::Result;
use crate::host::installation::Finder;
use crate::host::links::Trail;
use crate::host::paths::Paths;
use crate::host::{file, git, private_places, programs, store};
use crate::progress::Progress;
use crate::project::languages;

/// Of a command line, as in `env A=1 cargo test` or `sh -c 'cargo test'`.
const MAX_WORDS: usize = 64;

/// What has been mounted since the box started.
#[derive(Default, Serialize, Deserialize)]
struct Given {
    places: BTreeSet<PathBuf>,
}

impl store::Record for Given {}

pub(super) fn path(sandbox: &Sandbox) -> PathBuf {
    sandbox.paths.records(&sandbox.name).join("installations.json")
}

/// The places of each program that the box does not have by itself.
fn wanted(sandbox: &Sandbox, definition: &Definition, command: &[OsString]) -> Vec<Vec<PathBuf>> {
    let paths = &sandbox.paths;
    let (home, project) =
        (file::resolved(&paths.user_home), definition.project.as_ref().map(|it| file::resolved(&it.path)));
    // The rest of its repository is as hostile as the project.
    let whole = project.as_deref().map(|it| git::nearest_top(it).filter(|top| !home.starts_with(top)).unwrap_or(it));
    let is_in_project =
        |path: &Path| whole.is_some_and(|it| Trail::of(path).places().any(|place| place.starts_with(it)));
    let directories = programs::directories();
    let search = |name: &str| {
        let all = directories.iter().map(|directory| directory.join(name));
        all.filter(|it| programs::is_program(it)).find(|it| !is_in_project(it))
    };
    let of_languages = project.iter().flat_map(|project| languages::programs(project)).map(|name| name as &str);
    let words = command
        .iter()
        .filter_map(|it| it.to_str())
        .flat_map(|it| it.split(|c: char| c.is_whitespace() || ";&|()".contains(c)));
    // A path among the arguments is more likely data.
    let words = words
        .filter(|it| !it.is_empty() && !it.contains('/'))
        .take(MAX_WORDS)
        .chain(command.first().and_then(|it| it.to_str()));
    let names: BTreeSet<&str> =
        of_languages.chain(definition.programs.iter().map(|it| it.0.as_str())).chain(words).collect();
    let own_links = Trail::of(&paths.user_home).links;
    let is_seen = |place: &PathBuf| match place.starts_with(&home) {
        true => definition.home == Home::Overlay,
        false => backend::is_of_system(place) || place.starts_with("/etc") || own_links.contains(place),
    };
    let finder = Finder { home: &home, search: &search };
    // An absolute path stays as it is in a search, and a relative one is the box's.
    let found = names.into_iter().filter(|name| name.starts_with('/') || !name.contains('/')).filter_map(search);
    let places = found.map(|program| Vec::from_iter(finder.places(&program).into_iter().filter(|it| !is_seen(it))));
    places.filter(|places| !places.is_empty() && places.iter().all(|it| it.to_str().is_some())).collect()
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
    command: &[OsString],
    progress: &dyn Progress,
) -> Result<()> {
    let wanted = wanted(sandbox, definition, command);
    let Some(container) = sandbox.container()?.filter(|_| !wanted.is_empty()) else { return Ok(()) };
    if let State::Running(handle) = sandbox.backend().state(&container).await? {
        let vet = |all| vet(sandbox, definition, all, &|why| progress.warn(why));
        let note = |mounted: &[&PathBuf]| {
            store::change(&path(sandbox), |given: &mut Given| given.places.extend(mounted.iter().copied().cloned()))
        };
        let Given { places } = store::load(&path(sandbox)).unwrap_or_default();
        backend::show_installations(&handle, wanted, &places, vet, note)
            .unwrap_or_else(|error| progress.warn(&error.to_string()));
    }
    Ok(())
}

/// Removes the empty files and directories that programs were mounted on. The box must have stopped.
pub(super) fn remove_mount_points(sandbox: &Sandbox) {
    let Given { places } = store::load(&path(sandbox)).unwrap_or_default();
    let (home, own) = (file::resolved(&sandbox.paths.user_home), file::resolved(&sandbox.paths.home(&sandbox.name)));
    for place in places.iter().rev().flat_map(|place| place.strip_prefix(&home)).map(|inside| own.join(inside)) {
        if file::is_real(&place) && place.metadata().is_ok_and(|found| found.is_file() && found.len() == 0) {
            let _ = std::fs::remove_file(&place);
        }
        let directories = place.ancestors().take_while(|it| *it != own).filter(|it| file::is_real(it));
        directories.for_each(|directory| _ = std::fs::remove_dir(directory));
    }
    let _ = file::remove_if_present(&path(sandbox));
}

/// For `show`, by topic.
pub fn describe(sandbox: &Sandbox, definition: &Definition) -> Result<Vec<(&'static str, String)>> {
    let mut lines = Kind::wanted_by(definition).backend(&sandbox.paths, &sandbox.name).describe();
    if definition.host_system {
        let mut places = vet(sandbox, definition, wanted(sandbox, definition, &[]), &|_| ())?;
        places.extend(store::load::<Given>(&path(sandbox))?.places);
        let outermost =
            places.iter().filter(|it| !it.is_symlink() && !it.ancestors().skip(1).any(|above| places.contains(above)));
        lines.extend(
            outermost.map(|place| ("programs", format!("{}, read-only", sandbox.paths.abbreviate(place).display()))),
        );
        let unknown = definition.programs.iter().filter(|it| programs::find(&it.0).is_none());
        lines.extend(unknown.map(|it| ("programs", format!("not {}, which is not on your PATH", it.0))));
        let by_command = "the installation of each program that your command names, until the box stops";
        lines.extend((definition.home == Home::Own).then(|| ("programs", by_command.to_owned())));
    }
    Ok(lines)
}

/// What these programs need in order to work in a box.
pub(super) fn variables(paths: &Paths, definition: &Definition) -> Vec<(String, String)> {
    // npm's usual place for `-g` is read-only. mise asks before it trusts a project, and here the box is the protection.
    let prefix = file::resolved(&paths.user_home).join(".local").to_string_lossy().into_owned();
    let all = [
        ("RUSTUP_HOME", std::env::var("RUSTUP_HOME").ok()),
        ("NPM_CONFIG_PREFIX", (definition.home == Home::Own).then_some(prefix)),
        ("MISE_TRUSTED_CONFIG_PATHS", Some("/".to_owned())),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}
