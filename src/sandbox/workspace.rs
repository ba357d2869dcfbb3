//! Gets a box's project ready, and clears up after it.

use std::fs;
use std::path::{Component, Path, PathBuf};

use super::mount_source::{Fixed, MountCheck, MountSource, Purpose};
use super::plan::Plan;
use super::{Locked, Sandbox, dependencies};
use crate::backend::spec::{ContainerSpec, Mount};
use crate::definition::Definition;
use crate::definition::access::Target;
use crate::definition::project::{Mode, Project};
use crate::error::{Context, Error, Result};
use crate::host::git::Git;
use crate::host::programs;
use crate::host::{file, store, yaml};
use crate::name::BoxName;
use crate::progress::Progress;
use crate::project::live::guards::{self, Guard, Survey};
use crate::{definition, project, text};

/// What the plan needs to know of a project that is mounted live.
#[derive(Debug, Clone)]
pub struct LiveProject {
    pub source: MountSource,
    pub survey: Survey,
    /// Where a linked worktree or a submodule has its repository.
    pub outside_git: Option<MountSource>,
}

fn ignored_note(name: &BoxName, left_behind: &[PathBuf]) -> String {
    const MAX_NAMED: usize = 5;
    let mut paths: Vec<&PathBuf> = left_behind.iter().collect();
    paths.sort_by_key(|path| (path.iter().count(), *path));
    let names = text::first_few(paths.iter().map(|it| text::line(&it.to_string_lossy(), 100)), MAX_NAMED);
    let way_in = match name.is_throwaway() {
        true => "With `--mode readonly` or `--mode shared` the box has the directory itself.".to_owned(),
        false => format!("`litterbox cp PATH {name}:PATH` or `project.include` brings them in."),
    };
    format!("Ignored files stayed behind: {}. {way_in}", names.join(", "))
}

/// The project's real path, unless a box must not have it.
pub fn check(sandbox: &Sandbox, path: &Path, mode: Mode) -> Result<PathBuf> {
    let source = MountCheck::new(&sandbox.paths, None)?.project(path, mode)?;
    let in_box = if path.components().any(|part| part == Component::ParentDir) { source.path() } else { path };
    yaml::path_text(in_box)?.parse::<Target>().map(|_| source.path().to_owned())
}

pub(super) fn live(sandbox: &Sandbox, check: &MountCheck, project: &Project) -> Result<LiveProject> {
    let source = check.project(&project.path, project.mode)?;
    let (root, git) = (source.path(), Git::of_box(&sandbox.paths, &sandbox.name, source.path())?);
    let mut survey: Survey = store::load(&survey_path(sandbox))?;
    if !survey.is_of(&sandbox.paths, root, project) {
        survey = Survey::take(&sandbox.paths, &git, project, sandbox.backend().unmountable())?;
    }
    let is_private = |place: &Path| {
        survey.guards.iter().any(|(path, guard)| *guard == Guard::Private && place.starts_with(root.join(path)))
    };
    let exposed = |place: &PathBuf| file::leads_through(place, root) && !is_private(&file::resolved(place));
    if let Some(place) = programs::places().into_iter().filter(|_| project.mode == Mode::Shared).find(exposed) {
        return Err(Error::new(format!(
            "{} cannot be shared: that would expose programs that the host runs",
            root.display()
        ))
        .hint(format!("take {} off your PATH, or use review mode", place.display())));
    }
    let repository = git.location().filter(|location| location.top == root).map(|location| &location.common);
    let outside = repository.filter(|it| !it.starts_with(root) && !root.starts_with(it));
    // The box works without its repository, so a refusal only leaves that out.
    let outside_git = outside.and_then(|repository| check.source(repository, Purpose::Read, false).ok());
    Ok(LiveProject { source, survey, outside_git })
}

/// Those that give a container a live project, and that guard it.
pub(super) fn guarded_mounts(definition: &Definition, spec: &ContainerSpec) -> Vec<Mount> {
    let live = definition.project.iter().filter(|project| project.mode != Mode::Review);
    live.flat_map(|project| spec.mounts_beneath(&project.path)).collect()
}

/// Makes the private copy, or finds what a live mount must guard. Runs before each start.
pub(super) fn prepare(sandbox: &Sandbox, project: Option<&Project>, progress: &dyn Progress) -> Result<()> {
    let Sandbox { paths, name } = sandbox;
    // On a box's other machine the copy comes from the desktop.
    if paths.is_far() {
        return Ok(());
    }
    unused_copy(sandbox, project).iter().for_each(|note| progress.warn(note));
    let Some(project) = project else { return Ok(()) };
    let root = check(sandbox, &project.path, project.mode)?;
    let git = Git::of_box(paths, name, &root)?;
    if project.mode == Mode::Review {
        if !project::exists(paths, name) {
            progress.step(&format!("Copying {} for {name}", project.path.display()));
        }
        let mut left_behind = project::create(paths, name, project, &git)?;
        let copy = file::resolved(&paths.private_copy(name));
        let borrowed = dependencies::choose(sandbox, &root, left_behind.iter().map(|it| (it.clone(), copy.join(it))))?;
        dependencies::make_mount_points(sandbox);
        left_behind.retain(|path| !borrowed.contains(path));
        if !left_behind.is_empty() {
            progress.note(&ignored_note(name, &left_behind));
        }
        return Ok(());
    }
    git.ensure_repository_is_known().unwrap_or_else(|why| progress.warn(&format!("the box gets no history: {why}")));
    if project.mode == Mode::Shared {
        ensure_only_writer(sandbox, &root)?;
    }
    let mut survey = Survey::take(paths, &git, project, sandbox.backend().unmountable())?;
    // A build surveys while the box may still be using them.
    survey.mount_points.extend(store::load::<Survey>(&survey_path(sandbox))?.mount_points);
    file::create_private_dir(&stand_ins(sandbox).join(guards::EMPTY_DIRECTORY))?;
    file::write_unsynced(&stand_ins(sandbox).join(guards::EMPTY_FILE), b"", 0o444)?;
    for (path, _) in survey.guards.iter().filter(|(_, guard)| **guard == Guard::Private) {
        file::create_private_dir(&stand_ins(sandbox).join(guards::private_name(path)))?;
    }
    let private = survey.guards.iter().filter(|(_, guard)| **guard == Guard::Private);
    let own = file::resolved(&stand_ins(sandbox));
    dependencies::choose(
        sandbox,
        &root,
        private.map(|(path, _)| (path.clone(), own.join(guards::private_name(path)))),
    )?;
    store::save(&survey_path(sandbox), &survey)
}

/// What `original` has in the private directories of a live project, such as `node_modules`, each with its place in
/// `fork`. No box has been run on that yet.
pub(super) fn private_directories(original: &Sandbox, fork: &Sandbox) -> Result<Vec<(PathBuf, PathBuf)>> {
    let survey: Survey = store::load(&survey_path(original))?;
    let has_copy = project::exists(&fork.paths, &fork.name);
    let pair = |path: &PathBuf| {
        let [from, stand_in] = [original, fork].map(|it| stand_ins(it).join(guards::private_name(path)));
        let in_copy = file::resolved(&fork.paths.private_copy(&fork.name)).join(path);
        // The project may have files there, or a link on the way.
        let is_empty = file::is_real(&in_copy) && file::names_in(&in_copy).is_ok_and(|names| names.is_empty());
        let is_free = is_empty || (in_copy.parent().is_some_and(file::is_real) && in_copy.symlink_metadata().is_err());
        let to = if has_copy { is_free.then_some(in_copy)? } else { stand_in };
        file::names_in(&from).map_or(true, |names| !names.is_empty()).then_some((from, to))
    };
    Ok(survey.guards.iter().filter(|(_, guard)| **guard == Guard::Private).filter_map(|(path, _)| pair(path)).collect())
}

/// A running box could swap a surveyed path for a link before Podman mounts it.
fn ensure_only_writer(sandbox: &Sandbox, root: &Path) -> Result<()> {
    for name in definition::names(&sandbox.paths)?.iter().filter(|name| **name != sandbox.name) {
        let other = Sandbox::new(&sandbox.paths, name);
        let mut mounts = other.record().unwrap_or_default().into_containers().flat_map(|it| it.spec.mounts);
        let is_inside = |source: &Path| source.canonicalize().is_ok_and(|source| source.starts_with(root));
        if mounts.any(|mount| mount.writable && is_inside(&mount.source)) && other.supervisor_pid().is_some() {
            return Err(Error::new(format!("{name} is running and can write in {}", root.display()))
                .hint(format!("run `litterbox stop {name}` first, or use review mode")));
        }
    }
    Ok(())
}

/// Says where the work is when the definition no longer uses the private copy.
pub fn unused_copy(sandbox: &Sandbox, project: Option<&Project>) -> Option<String> {
    let Sandbox { paths, name } = sandbox;
    (project.is_none_or(|project| project.mode != Mode::Review) && project::exists(paths, name)).then(|| {
        format!("{name} keeps a private copy from review mode; `litterbox diff {name}` and `apply` still reach it")
    })
}

/// The runtime would make these as the box's root, whose files the user cannot remove.
pub(super) fn make_mount_points(sandbox: &Sandbox, plan: &Plan) -> Result<()> {
    let directories = plan.container.mounts.iter().filter(|mount| mount.source.is_dir()).map(|it| &*it.target);
    let links = plan.links.keys().filter_map(|link| link.parent());
    let mounted = |path: &Path| {
        let mut targets = plan.container.mounts.iter().map(|mount| &mount.target);
        targets.any(|target| *target != plan.user.home && target != path && path.starts_with(target))
    };
    for inside in directories.chain(links).filter(|it| !mounted(it)).flat_map(|it| it.strip_prefix(&plan.user.home)) {
        let mut at = sandbox.paths.home(&sandbox.name);
        for part in inside {
            at.push(part);
            let _ = fs::create_dir(&at);
            // The box is stopped, so what is no link now stays none.
            if !at.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                break;
            }
        }
    }
    for path in plan.host_paths.iter().filter(|path| !path.exists()) {
        fs::create_dir(path).context(format_args!("cannot make {}", path.display()))?;
    }
    Ok(())
}

/// Removes the empty directories that private ones were mounted on. The box must have stopped.
pub fn remove_mount_points(sandbox: &Sandbox) {
    super::installations::remove_mount_points(sandbox);
    dependencies::remove_mount_points(sandbox);
    let _ = store::load(&survey_path(sandbox)).and_then(|mut survey: Survey| {
        let mount_points = std::mem::take(&mut survey.mount_points);
        for path in mount_points.iter().filter(|path| file::is_real(path)) {
            let _ = fs::remove_dir(path);
        }
        if mount_points.is_empty() { Ok(()) } else { store::save(&survey_path(sandbox), &survey) }
    });
}

pub(super) fn delete_files(locked: &Locked) -> Result<()> {
    remove_mount_points(locked);
    locked.backend().remove_tree(&stand_ins(locked))
}

fn survey_path(sandbox: &Sandbox) -> PathBuf {
    sandbox.paths.records(&sandbox.name).join("guards.json")
}

fn stand_ins(sandbox: &Sandbox) -> PathBuf {
    MountSource::fixed(&sandbox.paths, &sandbox.name, Fixed::StandIns).path().to_owned()
}
