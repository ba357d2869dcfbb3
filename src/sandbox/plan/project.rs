//! The part of a plan that gives a box its project.

use std::path::Path;

use super::Plan;
use crate::backend::spec::ContainerSpec;
use crate::definition::project::{Mode, Project};
use crate::error::{Error, Result};
use crate::project::live::guards::{EMPTY_DIRECTORY, EMPTY_FILE, Guard, private_name};
use crate::sandbox::facts::HostFacts;
use crate::sandbox::mount_source::{Fixed, MountSource};
use crate::sandbox::workspace::LiveProject;

impl Plan {
    pub(super) fn project(
        &mut self,
        project: &Project,
        live: Option<&LiveProject>,
        fixed: impl Fn(Fixed) -> MountSource,
    ) -> Result<()> {
        let shown = project.path.display();
        if let Some(other) = self.container.mounts.iter().find(|other| other.target.starts_with(&project.path)) {
            return Err(Error::new(format!("the project {shown} overlaps the mount at {}", other.target.display()))
                .hint("choose another project directory, or another target"));
        }
        let how = match project.mode {
            Mode::Review => format!("a private copy of {shown}; changes reach you only through `litterbox apply`"),
            Mode::Shared => format!("{shown} itself, to read and write: weaker than review mode"),
            Mode::Readonly => format!("{shown} itself, read-only"),
        };
        self.tell("project", how);
        if project.mode == Mode::Review && !project.include.is_empty() {
            self.tell("project", format!("copies of these ignored files: {}", project.include.join(", ")));
        }
        if project.mode == Mode::Review && project.hooks {
            self.tell("project", "copies of its git hooks".to_owned());
        }
        let Some(LiveProject { source, survey, outside_git }) = live else {
            return self.mount(&fixed(Fixed::PrivateCopy), &project.path);
        };
        self.mount(source, &project.path)?;
        if let Some(repository) = outside_git {
            self.tell("project", format!("its repository, {}, read-only", repository.path().display()));
            self.mount(repository, repository.path())?;
        }
        let stand_ins = fixed(Fixed::StandIns);
        for (path, guard) in &survey.guards {
            let from = match guard {
                Guard::ReadOnly => source.join(path).read_only(),
                Guard::Pinned => source.join(path),
                Guard::MaskedFile => stand_ins.join(EMPTY_FILE).read_only(),
                Guard::MaskedDirectory => stand_ins.join(EMPTY_DIRECTORY).read_only(),
                Guard::Private => stand_ins.join(private_name(path)),
            };
            self.mount(&from, project.path.join(path))?;
            self.guarded.push(project.path.join(path));
        }
        self.host_paths.extend(survey.mount_points.iter().filter(|path| path.starts_with(source.path())).cloned());
        for (how, kinds) in [
            ("read-only", &[Guard::ReadOnly][..]),
            ("masked", &[Guard::MaskedFile, Guard::MaskedDirectory]),
            ("private to the box", &[Guard::Private]),
        ] {
            let paths = survey.guards.iter().filter(|(_, guard)| kinds.contains(guard));
            let names: Vec<_> = paths.map(|(path, _)| path.to_string_lossy()).collect();
            if !names.is_empty() {
                self.tell("project", format!("{how}: {}", names.join(", ")));
            }
        }
        Ok(())
    }

    /// What `host_system` adds.
    pub(super) fn project_on_host(&mut self, project: &Project, facts: &HostFacts, copy: &MountSource) -> Result<()> {
        let Some((system, real)) = self.container.host_system.as_mut().zip(facts.real_project.as_ref()) else {
            return Ok(());
        };
        // Through the overlay it would be there a second time, with no guard.
        system.hidden.extend((*real != project.path).then(|| real.clone()));
        system.beneath.extend(facts.borrowed.iter().map(|path| (project.path.join(path), real.join(path))));
        for path in &facts.borrowed {
            self.tell("project", format!("your {}, copy-on-write", path.display()));
            if project.mode == Mode::Review {
                self.mount(&copy.join(path), project.path.join(path))?;
            }
        }
        Ok(())
    }

    pub(super) fn has_more_guards_than(&self, running: &ContainerSpec) -> bool {
        let has = |target: &Path| running.mounts.iter().any(|mount| mount.target == target);
        !self.guarded.iter().all(|target| has(target))
    }
}
