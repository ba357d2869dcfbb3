//! Building, starting, stopping and deleting a box. A failure at any point leaves the old box whole.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::image::{self, Maker};
use super::plan::Plan;
use super::record::Container;
use super::{Sandbox, deletion, devcontainer, enforcement, guest_files};
use crate::approval;
use crate::backend::podman::container::State;
use crate::backend::podman::uplink::Uplink;
use crate::backend::podman::{self, Engine};
use crate::definition::Definition;
use crate::definition::project::Mode;
use crate::definition::software::Package;
use crate::error::{Context, Error, Result};
use crate::gate::network::names::NAME_SERVER;
use crate::host::file;
use crate::host::log::Log;
use crate::progress::Progress;
use crate::protocol::layout;
use crate::supervisor::{self, shared};

/// Where a new container's files come from.
enum Origin<'a> {
    Source {
        refresh: bool,
    },
    /// The old container, with all that was installed in it.
    Container(&'a Container),
}

impl Sandbox {
    /// Makes the box anew from its source. The home and the volumes stay.
    pub async fn build(&self, progress: &dyn Progress) -> Result<()> {
        let definition = self.definition()?;
        let _lock = self.lock(|| progress.step(&format!("Waiting for another command on {}", self.name)))?;
        let was_running = self.supervisor_pid().is_some();
        self.build_locked(&Engine::connect(&self.paths)?, &definition, progress).await?;
        if was_running {
            progress.warn(&format!("{} was running and has been stopped", self.name));
        }
        Ok(())
    }

    pub(super) async fn build_locked(
        &self,
        engine: &Engine,
        definition: &Definition,
        progress: &dyn Progress,
    ) -> Result<()> {
        self.prepare_project(definition.project.as_ref(), progress)?;
        self.replace_container(engine, &self.plan(definition)?, Origin::Source { refresh: true }, progress)
            .await
            .map(drop)
    }

    /// Leaves the box running with a supervisor, whatever state it was in.
    pub async fn start(&self, definition: &Definition, plan: &Plan, progress: &dyn Progress) -> Result<()> {
        let current = self.record()?.current;
        let _lock = self.lock(|| {
            if current.is_none() {
                progress.step(&format!("Waiting for {} to be built", self.name));
            }
        })?;
        if self.supervisor_pid().is_some() {
            return Ok(());
        }
        if !crate::definition::exists(&self.paths, &self.name) {
            return Err(crate::definition::unknown(&self.paths, &self.name));
        }
        let engine = Engine::connect(&self.paths)?;
        let container = match self.record()?.current {
            Some(container) => match engine.state(&container.name).await? {
                State::Missing => None,
                State::Running { pid } if self.is_reachable(&container)? => {
                    return self.supervise(pid);
                }
                State::Running { .. } => engine.stop(&container.name).await.map(|()| Some(container))?,
                State::Stopped => Some(container),
            },
            None => None,
        };
        self.remove_mount_points();
        self.prepare_project(definition.project.as_ref(), progress)?;
        // The survey of a project may have changed the plan.
        let plan = &if definition.project.is_some() { self.plan(definition)? } else { plan.clone() };
        let name = match container {
            Some(container) if container.spec == plan.container && container.lacks(&plan.packages).is_empty() => {
                container.name
            }
            Some(container) => self.replace_container(&engine, plan, Origin::Container(&container), progress).await?,
            None => self.replace_container(&engine, plan, Origin::Source { refresh: false }, progress).await?,
        };
        let (name, plan) = &self.with_image_settings(&engine, name, plan, progress).await?;
        if definition.imported.is_some() {
            self.forget_steps(devcontainer::PER_START)?;
        }
        self.prepare_mounts(plan)?;
        guest_files::install(&self.paths, &self.name)?;
        file::write_atomic(&self.paths.hosts_file(&self.name), shared::hosts(&self.name).as_bytes(), 0o644)?;
        shared::publish(&self.paths, &self.name, definition)?;
        plan.company.publish(&self.paths.shared(&self.name))?;
        let links = serde_json::to_vec(&plan.links).context("cannot list the box's links")?;
        file::write_atomic(&self.paths.shared(&self.name).join(layout::LINKS), &links, 0o644)?;
        self.make_mount_points(plan)?;
        let has_limits = definition.limits != Default::default();
        let start = async {
            if definition.project.as_ref().is_some_and(|project| project.mode == Mode::Shared) {
                // Before the first process runs, since its loader obeys the image's /etc/ld.so.preload.
                supervisor::forbid_mount_namespaces(engine.prepare(name)?)?;
            }
            engine.start(name).await
        };
        start.await.map_err(|error| match has_limits && error.cause.contains("cgroup") {
            true => error.or_hint(enforcement::DELEGATION),
            false => error,
        })?;
        match engine.state(name).await? {
            State::Running { pid } => {
                enforcement::shortfalls(&plan.container.options, pid).iter().for_each(|note| progress.warn(note));
                self.supervise(pid)
            }
            _ => Err(Error::new(format!("{} ended as soon as it started", self.name))
                .hint(format!("`podman start --attach {name}` shows why"))),
        }
    }

    /// A dev container's features and label may add mounts, which only its build reveals.
    async fn with_image_settings(
        &self,
        engine: &Engine,
        name: String,
        plan: &Plan,
        progress: &dyn Progress,
    ) -> Result<(String, Plan)> {
        if !matches!(plan.source, crate::definition::Source::Devcontainer(_)) {
            return Ok((name, plan.clone()));
        }
        let plan = self.plan(&self.definition()?)?;
        match self.record()?.current.filter(|made| made.spec != plan.container) {
            Some(made) => Ok((self.replace_container(engine, &plan, Origin::Container(&made), progress).await?, plan)),
            None => Ok((name, plan)),
        }
    }

    fn supervise(&self, pid: i32) -> Result<()> {
        supervisor::start(&self.name, pid, self.record()?.current.map(|container| container.uplink).unwrap_or_default())
    }

    /// Whether a running container still sees our sockets. A logout can take their directory away.
    fn is_reachable(&self, container: &Container) -> Result<bool> {
        let ours = self.paths.shared(&self.name);
        let mounted = container.spec.mounts.iter().find(|mount| mount.target == Path::new(layout::SHARED));
        match mounted.map(|mount| &mount.source).filter(|source| source.join(layout::SETTINGS).exists()) {
            Some(source) if *source != ours => {
                Err(Error::new(format!("{} was started with another XDG_RUNTIME_DIR", self.name)).hint(format!(
                    "use the one that holds {}, or run `litterbox stop {}`",
                    source.display(),
                    self.name
                )))
            }
            source => Ok(source.is_some()),
        }
    }

    /// Podman would create a missing source as a directory, with the wrong mode.
    pub(super) fn prepare_mounts(&self, plan: &Plan) -> Result<()> {
        let shared = self.paths.shared(&self.name);
        self.forget_setup_of_missing_home()?;
        for directory in [&self.paths.home(&self.name), &guest_files::directory(&self.paths), &shared] {
            file::create_private_dir(directory)?;
        }
        // Made now, since a mark in it needs no free block.
        file::create_private_dir(&deletion::all_marks(&self.paths))?;
        plan.volumes.iter().try_for_each(|volume| file::create_private_dir(volume))?;
        for alias in plan.aliases.iter().filter(|alias| !alias.link.is_symlink()) {
            std::os::unix::fs::symlink(&alias.source, &alias.link).context(alias.link.display())?;
        }
        // Every user in the box may use the gates; the parent keeps out the host's other users.
        fs::set_permissions(&shared, Permissions::from_mode(0o755)).context(shared.display())?;
        let resolver = self.paths.resolver_file(&self.name);
        if !resolver.is_file() {
            file::write_atomic(&resolver, format!("nameserver {NAME_SERVER}\n").as_bytes(), 0o644)?;
        }
        match self.paths.hosts_file(&self.name) {
            hosts if hosts.is_file() => Ok(()),
            hosts => file::remove_if_present(&hosts).and_then(|()| file::write_atomic(&hosts, b"", 0o644)),
        }
    }

    async fn replace_container(
        &self,
        engine: &Engine,
        plan: &Plan,
        origin: Origin<'_>,
        progress: &dyn Progress,
    ) -> Result<String> {
        let uplink = Uplink::choose(engine.check()?)?;
        let name = self.new_container_name();
        self.change_record(|record| record.leftovers.push(name.clone()))?;
        let made: Result<()> = async {
            let keeps_files = matches!(origin, Origin::Container(_));
            let source = self.make_image(engine, plan, origin, uplink, &name, progress).await?;
            progress.step(&format!("Creating {} (slow the first time for each image)", self.name));
            self.prepare_mounts(plan)?;
            engine.create(&name, &image::reference(&name), &plan.container).await?;
            self.stop_locked(engine).await?;
            let data = self.hand_over(engine, &name, keeps_files, progress).await?;
            self.change_record(|record| {
                record.leftovers.retain(|leftover| *leftover != name);
                let old = record.current.replace(Container {
                    name: name.clone(),
                    source,
                    spec: plan.container.clone(),
                    uplink,
                    packages: plan.packages.clone(),
                    data,
                });
                record.leftovers.extend(old.map(|old| old.name));
            })
        }
        .await;
        if let Err(error) = self.remove_leftovers(engine).await {
            progress.warn(&error.to_string());
        }
        made?;
        Log::of(&self.paths, &self.name).event("box", "built", &format!("made from {}", plan.source));
        Ok(name)
    }

    /// Gives the image `tag`, and returns the fingerprint of its source.
    async fn make_image(
        &self,
        engine: &Engine,
        plan: &Plan,
        origin: Origin<'_>,
        uplink: Uplink,
        tag: &str,
        progress: &dyn Progress,
    ) -> Result<String> {
        let (definition, refresh) = (self.definition()?, matches!(origin, Origin::Source { refresh: true }));
        let (source, is_current) = match origin {
            Origin::Source { .. } => (self.fingerprint(&plan.source)?, true),
            Origin::Container(old) => {
                (old.source.clone(), self.fingerprint(&plan.source).is_ok_and(|it| it == old.source))
            }
        };
        // In an old container the box may have replaced the package manager, so that gets no more than a repository.
        let is_foreign = self.is_foreign(&plan.source);
        let is_limited = is_foreign || matches!(origin, Origin::Container(_));
        let is_template = is_current && matches!(plan.source, crate::definition::Source::Template(_));
        let (gate, notices) = image::network::Gate::new(self, &definition, is_limited, uplink)?;
        let (company, granted) = (plan.company, &definition.granted);
        let maker = Maker { sandbox: self, engine, gate: &gate, company, is_foreign, granted, tag, refresh, progress };
        let make = async {
            if let Origin::Container(old) = origin {
                progress.step(&format!("Applying the new settings of {}, keeping its packages", self.name));
                engine.commit(&old.name, image::REPOSITORY, tag).await?;
                return maker.install(&old.lacks(&plan.packages), is_template).await;
            }
            maker.make(&plan.source).await?;
            maker.install(&plan.packages.iter().map(Package::as_str).collect::<Vec<_>>(), is_template).await?;
            self.look_for_prep_home_again()
        };
        notices.shown_during(progress, make).await.map(|()| source)
    }

    pub(super) async fn remove_leftovers(&self, engine: &Engine) -> Result<()> {
        for name in self.record()?.leftovers {
            engine.remove(&name).await?;
            engine.untag(&image::reference(&name)).await?;
            self.change_record(|record| record.leftovers.retain(|leftover| *leftover != name))?;
        }
        Ok(())
    }

    pub async fn stop(&self) -> Result<()> {
        let _lock = self.lock(|| ())?;
        match self.container()? {
            Some(_) => self.stop_locked(&Engine::connect(&self.paths)?).await.map(|()| self.remove_mount_points()),
            None => Ok(()),
        }
    }

    pub(super) async fn stop_locked(&self, engine: &Engine) -> Result<()> {
        if let Some(container) = self.container()? {
            // Podman's own stop looks only ten times a second whether it has worked.
            if self.supervisor_pid().is_some() && engine.ask_to_stop(&container).await {
                self.wait_while_stopping();
            }
            engine.stop(&container).await?;
            supervisor::wait_for_exit(&self.paths, &self.name)?;
            // A supervisor that was killed has left it.
            file::remove_if_present(&self.paths.control_socket(&self.name))?;
        }
        Ok(())
    }

    pub async fn delete(&self, with_home: bool) -> Result<()> {
        self.delete_locked(with_home, file::Lock::exclusive(&self.lock_path())?).await
    }

    /// Writes no record, so that it works on a full disk. Each step can be repeated.
    pub(super) async fn delete_locked(&self, with_home: bool, _lock: file::Lock) -> Result<()> {
        let (paths, name) = (&self.paths, &self.name);
        let containers: Vec<String> = match self.record() {
            Ok(record) => record.current.map(|it| it.name).into_iter().chain(record.leftovers).collect(),
            Err(_) => self.end_unrecorded(&Engine::connect(paths)?).await?,
        };
        let engine = (!containers.is_empty()).then(|| Engine::connect(paths)).transpose()?;
        if let Some(engine) = engine.as_ref().filter(|_| !self.is_half_deleted()) {
            self.stop_locked(engine).await?;
        }
        let with_home = self.begin_deletion(with_home)?;
        approval::forget_box(paths, name)?;
        crate::gate::secrets::manage::forget_box(paths, name).await;
        self.delete_project_files()?;
        self.remove_build_cache()?;
        for part in self.parts().iter().filter(|part| !part.goes_with_home) {
            podman::box_files::remove_box_tree(&part.live)?;
        }
        if with_home {
            podman::box_files::remove_box_tree(&self.doomed_home())?;
            self.forget_setup_of_missing_home()?;
            self.remove_all_snapshots().await?;
        }
        Log::of(paths, name).remove()?;
        // After our own files, since Podman needs some free space to remove anything.
        if let Some(engine) = &engine {
            for container in &containers {
                engine.remove(container).await?;
                engine.untag(&image::reference(container)).await?;
            }
        }
        [paths.box_runtime(name), paths.records(name), paths.definition(name)]
            .iter()
            .try_for_each(|path| file::remove_if_present(path))?;
        self.end_deletion()
    }
}
