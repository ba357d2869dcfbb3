//! Gets a box's project ready, and clears up after it.

mod git_places;
pub mod guards;
mod walk;
pub mod watch;

use std::fs;
use std::path::{Path, PathBuf};

use super::Sandbox;
use super::plan::Plan;
use crate::definition::access::{Mount, Target};
use crate::definition::project::{Mode, Project};
use crate::definition::{self, yaml};
use crate::engine::build::remove_box_tree;
use crate::error::{Context, Error, Result};
use crate::gate::review;
use crate::guest::layout;
use crate::host::{file, store};
use crate::progress::Progress;
use guards::{Guard, Survey};

/// What the plan needs to know of a project.
#[derive(Debug, Clone, Default)]
pub struct Offer {
    /// The host directory that is mounted.
    pub source: PathBuf,
    pub survey: Survey,
    /// Holds what is mounted over masked and private paths.
    pub stand_ins: PathBuf,
}

impl Sandbox {
    /// The project's real path, unless a box must not have it.
    pub fn check_project(&self, path: &Path, mode: Mode) -> Result<PathBuf> {
        let resolved = resolve(path)?;
        let refusal = |danger: &str| {
            Error::new(format!("{} cannot be a project: that would expose {danger}", path.display()))
                .hint("choose the directory of one project")
        };
        let (source, target) = (path.to_owned(), Target(path.to_owned()));
        let mount = Mount { source, target, writable: mode == Mode::Shared, dangerous: false };
        if let Some(danger) = self.danger(&mount, &resolved, &self.places_boxes_write()?)? {
            return Err(refusal(&danger));
        }
        yaml::path_text(path)?.parse::<Target>().map(|_| resolved)
    }

    pub(super) fn project_offer(&self, project: &Project) -> Result<Offer> {
        if project.mode == Mode::Review {
            return Ok(Offer { source: self.paths.private_copy(&self.name), ..Offer::default() });
        }
        let source = resolve(&project.path)?;
        let mut survey: Survey = store::load(&self.survey_path())?;
        if !survey.is_of(project) {
            survey = Survey::take(&self.check_project(&project.path, project.mode)?, project)?;
        }
        Ok(Offer { source, survey, stand_ins: self.stand_ins() })
    }

    /// Makes the private copy, or finds what a live mount must guard. Runs before each start.
    pub(super) fn prepare_project(&self, project: Option<&Project>, progress: &dyn Progress) -> Result<()> {
        let Self { paths, name } = self;
        self.unused_copy(project).iter().for_each(|note| progress.warn(note));
        let Some(project) = project else { return Ok(()) };
        let root = self.check_project(&project.path, project.mode)?;
        if project.mode == Mode::Review {
            if !review::exists(paths, name) {
                progress.step(&format!("Copying {} for {name}", project.path.display()));
            }
            return review::create(paths, name, project, |copy| review::git::add_repository(&root, copy));
        }
        if project.mode == Mode::Shared {
            self.ensure_only_writer(&root)?;
        }
        let mut survey = Survey::take(&root, project)?;
        // A build surveys while the box may still be using them.
        survey.lent.extend(store::load::<Survey>(&self.survey_path())?.lent);
        file::create_private_dir(&self.stand_ins().join(guards::EMPTY_DIRECTORY))?;
        file::write_atomic(&self.stand_ins().join(guards::EMPTY_FILE), b"", 0o444)?;
        for (path, _) in survey.guards.iter().filter(|(_, guard)| **guard == Guard::Private) {
            file::create_private_dir(&self.stand_ins().join(guards::private_name(path)))?;
        }
        store::save(&self.survey_path(), &survey)
    }

    /// A running box could swap a surveyed path for a link before Podman mounts it.
    fn ensure_only_writer(&self, root: &Path) -> Result<()> {
        for name in definition::names(&self.paths)?.iter().filter(|name| **name != self.name) {
            let other = Self::new(&self.paths, name);
            let mut mounts = other.record().ok().and_then(|it| it.current).into_iter().flat_map(|it| it.spec.mounts);
            let is_inside = |source: &Path| source.canonicalize().is_ok_and(|source| source.starts_with(root));
            if mounts.any(|mount| mount.writable && is_inside(&mount.source)) && other.supervisor_pid().is_some() {
                return Err(Error::new(format!("{name} is running and can write in {}", root.display()))
                    .hint(format!("run `litterbox stop {name}` first, or use review mode")));
            }
        }
        Ok(())
    }

    /// Says where the work is when the definition no longer uses the private copy.
    pub fn unused_copy(&self, project: Option<&Project>) -> Option<String> {
        let Self { paths, name } = self;
        (project.is_none_or(|project| project.mode != Mode::Review) && review::exists(paths, name)).then(|| {
            format!("{name} keeps a private copy from review mode; `litterbox diff {name}` and `apply` still reach it")
        })
    }

    /// The runtime would make these as the box's root, whose files the user cannot remove.
    pub(super) fn make_mount_points(&self, plan: &Plan) -> Result<()> {
        let directories = plan.container.mounts.iter().filter(|mount| mount.source.is_dir()).map(|it| &*it.target);
        let links = plan.links.keys().filter_map(|link| link.parent());
        let mounted = |path: &Path| {
            let mut targets = plan.container.mounts.iter().map(|mount| &mount.target);
            targets.any(|target| target != Path::new(layout::HOME) && target != path && path.starts_with(target))
        };
        for inside in directories.chain(links).filter(|it| !mounted(it)).flat_map(|it| it.strip_prefix(layout::HOME)) {
            let mut at = self.paths.home(&self.name);
            for part in inside {
                at.push(part);
                let _ = fs::create_dir(&at);
                // The box is stopped, so what is no link now stays none.
                if !at.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                    break;
                }
            }
        }
        for path in plan.lent.iter().filter(|path| !path.exists()) {
            fs::create_dir(path).context(format_args!("cannot make {}", path.display()))?;
        }
        Ok(())
    }

    /// Removes the empty directories that private ones were mounted on. The box must have stopped.
    pub fn remove_mount_points(&self) {
        let _ = store::load(&self.survey_path()).and_then(|mut survey: Survey| {
            let lent = std::mem::take(&mut survey.lent);
            for path in lent.iter().filter(|path| path.canonicalize().is_ok_and(|real| real == **path)) {
                let _ = fs::remove_dir(path);
            }
            if lent.is_empty() { Ok(()) } else { store::save(&self.survey_path(), &survey) }
        });
    }

    pub(super) fn delete_project_files(&self) -> Result<()> {
        self.remove_mount_points();
        remove_box_tree(&self.stand_ins())
    }

    fn survey_path(&self) -> PathBuf {
        self.paths.records(&self.name).join("guards.json")
    }

    fn stand_ins(&self) -> PathBuf {
        self.paths.records(&self.name).join("stand-ins")
    }
}

fn resolve(path: &Path) -> Result<PathBuf> {
    path.canonicalize().ok().filter(|real| real.is_dir()).ok_or_else(|| {
        Error::new(format!("the project {} is not a directory", path.display()))
            .hint("create it, or correct the project's path")
    })
}
