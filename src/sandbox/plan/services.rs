//! The part of a plan that runs beside the box: its services and its engine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Alias, Plan};
use crate::backend::sidecars::Program;
use crate::backend::spec::{ContainerSpec, Mount, Placement};
use crate::definition::Definition;
use crate::definition::devcontainer::Base;
use crate::definition::network::Mode;
use crate::definition::service::{self, ENGINE, Service, Volume, VolumeSource};
use crate::error::{Error, Result};
use crate::name::ServiceName;
use crate::protocol::layout;
use crate::protocol::service::{REPORTS, STAGE, STAGED};
use crate::sandbox::facts::{HostFacts, TUN};
use crate::sandbox::mount_source::{Fixed, MountSource};
use crate::text;

#[derive(Debug, Clone)]
pub struct ServicePlan {
    pub name: ServiceName,
    /// `None` for the engine.
    pub service: Option<Service>,
    /// The directory of each volume, by its place in the service.
    pub volumes: BTreeMap<PathBuf, PathBuf>,
    spec: ContainerSpec,
    placements: Vec<Placement>,
    all_volumes: MountSource,
    unmountable: &'static [char],
    links: PathBuf,
}

/// A service's container, once its image is known.
pub struct Complete {
    pub spec: ContainerSpec,
    pub placements: Vec<Placement>,
    pub volumes: BTreeMap<PathBuf, PathBuf>,
    pub aliases: Vec<Alias>,
}

impl ServicePlan {
    pub fn base(&self) -> Option<Base> {
        self.service.as_ref()?.base()
    }

    fn add_volume(&mut self, volume: &Volume) {
        let Volume { source, target, writable } = volume;
        let key = match source {
            VolumeSource::Private => format!("service {} {}", self.name, target.display()),
            VolumeSource::Named(name) => name.clone(),
            VolumeSource::Project(part) => {
                let tree = Path::new(STAGE).join(STAGED[usize::from(*writable)]);
                return self.placements.push(Placement { tree, part: part.clone(), target: target.clone() });
            }
        };
        let source = self.all_volumes.join(text::digest(key));
        self.spec.mounts.push(if *writable { source.at(target) } else { source.read_only().at(target) });
        self.volumes.insert(target.clone(), source.path().to_owned());
    }

    fn targets(&self) -> impl Iterator<Item = &PathBuf> {
        self.spec.mounts.iter().map(|it| &it.target).chain(self.placements.iter().map(|it| &it.target))
    }

    /// Each volume that the image declares becomes one of the box's.
    pub fn with(&self, program: &Program) -> Result<Complete> {
        let (mut plan, declared) = (self.clone(), program.volumes.clone().unwrap_or_default());
        if declared.len() > service::MAX_VOLUMES {
            return Err(Error::new(format!("its image declares more than {} volumes", service::MAX_VOLUMES)));
        }
        // An image with systemd declares /sys/fs/cgroup. /run holds our own mounts, and nothing that is worth keeping.
        let holds_data =
            |place: &PathBuf| !place.starts_with("/sys") && !["/run", "/var/run"].map(Path::new).contains(&&**place);
        for place in declared.keys().map(|place| Path::new("/").join(place)).filter(holds_data) {
            let target =
                service::place_of_volume(&place.to_string_lossy()).map_err(|it| it.within("its image's volume"))?;
            if !plan.targets().any(|taken| *taken == target) {
                plan.add_volume(&Volume { source: VolumeSource::Private, target, writable: true });
            }
        }
        let Self { mut spec, mut placements, volumes, .. } = plan;
        // The project would hide these, so they are mounted again on top of it.
        let is_hidden = |mount: &&Mount| self.placements.iter().any(|it| mount.target.starts_with(&it.target));
        let again = |it: &Mount| Placement { tree: it.target.clone(), part: PathBuf::new(), target: it.target.clone() };
        placements.extend(spec.mounts.iter().filter(is_hidden).map(again));
        placements.sort_by(|one, other| one.target.cmp(&other.target));
        let aliases;
        (spec.mounts, aliases) = Plan::with_plain_sources(spec.mounts, &self.links, self.unmountable);
        Ok(Complete { spec, placements, volumes, aliases })
    }
}

impl Plan {
    fn sidecar(&self, name: &ServiceName, facts: &HostFacts, fixed: &dyn Fn(Fixed) -> MountSource) -> ServicePlan {
        let mut mounts = vec![
            fixed(Fixed::Guest).at(layout::BUILDS.as_ref()),
            // It has none of the box's gates but that of the network.
            fixed(Fixed::ServiceTasks).join(name.as_str()).at(layout::SHARED.as_ref()),
            fixed(Fixed::ServiceReports).join(name.as_str()).at(REPORTS.as_ref()),
            fixed(Fixed::Hosts).read_only().at("/etc/hosts".as_ref()),
        ];
        mounts.extend((!self.container.host_network).then(|| fixed(Fixed::Resolver).at("/etc/resolv.conf".as_ref())));
        let (hostname, options) = (name.to_string(), self.container.options.limits());
        ServicePlan {
            name: name.clone(),
            service: None,
            volumes: BTreeMap::new(),
            spec: ContainerSpec { hostname, mounts, options, is_sidecar: true, ..self.container.clone() },
            placements: Vec::new(),
            all_volumes: fixed(Fixed::Volumes),
            unmountable: facts.unmountable,
            links: fixed(Fixed::Sockets).path().with_file_name(""),
        }
    }

    /// The project as the box has it, with its guards.
    fn staged_project(&self, project: &Path, writable: bool) -> impl Iterator<Item = Mount> {
        let stage = Path::new(STAGE).join(STAGED[usize::from(writable)]);
        let of_project =
            self.container.mounts.iter().filter(move |it| it.target == project || self.guarded.contains(&it.target));
        of_project.filter_map(move |Mount { source, target, writable: may_write }| {
            let target = stage.join(target.strip_prefix(project).ok()?).components().collect();
            Some(Mount { source: source.clone(), target, writable: writable && *may_write })
        })
    }

    pub(super) fn services(
        &mut self,
        definition: &Definition,
        facts: &HostFacts,
        fixed: impl Fn(Fixed) -> MountSource,
    ) -> Result<()> {
        service::ensure_startable(&definition.services)?;
        if definition.has_sidecars() && definition.network.mode == Mode::Host && !definition.sudo {
            return Err(Error::new("on the host's network, `sudo: false` cannot close abstract sockets to a service")
                .hint("choose another network mode, or do without services and `docker`"));
        }
        let network = match definition.network.mode {
            Mode::Host => "on this machine's network, where others may reach it",
            _ => "in the box's network and behind its gate",
        };
        let mut sources = facts.sources.iter().skip(definition.mounts.len());
        for (name, service) in &definition.services {
            let about = |error: Error| error.within(format_args!("the service {name}"));
            let mut plan = ServicePlan { service: Some(service.clone()), ..self.sidecar(name, facts, &fixed) };
            let from = service.image.as_ref().map_or("its Dockerfile".to_owned(), ToString::to_string);
            self.tell("service", format!("{name}, from {from}, {network}"));
            for volume in &service.volumes {
                plan.add_volume(volume);
                if let VolumeSource::Project(part) = &volume.source {
                    let (part, how) = (Path::new(".").join(part), if volume.writable { "" } else { ", read-only" });
                    self.tell("service", format!("{name} has {} of the box's project{how}", part.display()));
                }
            }
            for (mount, source) in service.mounts.iter().zip(&mut sources) {
                plan.spec.mounts.push(source.at(&mount.target.path));
                self.tell(
                    "service",
                    format!("{name} has {}", super::opt_in::describe(mount, source, &mount.target.path)),
                );
            }
            // A box can hand a service a directory, and only a mount there keeps that from renaming a guarded file.
            if !plan.placements.is_empty() || definition.shares_project() {
                let no_project = || about(Error::new("it mounts a part of the project, and the box has no `project:`"));
                let project = &definition.project.as_ref().ok_or_else(no_project)?.path;
                let ways = [false].into_iter().chain((!plan.placements.is_empty()).then_some(true));
                plan.spec.mounts.extend(ways.flat_map(|writable| self.staged_project(project, writable)));
            }
            ensure_plain_targets(&plan).map_err(about)?;
            self.services.push(plan);
        }
        if definition.has_sidecars() && definition.limits != Default::default() {
            self.tell(
                "service",
                "the box's `limits` do not cover its services or its engine; each has the same of its own",
            );
        }
        if definition.docker { self.engine(definition, facts, &fixed) } else { Ok(()) }
    }

    fn engine(
        &mut self,
        definition: &Definition,
        facts: &HostFacts,
        fixed: &dyn Fn(Fixed) -> MountSource,
    ) -> Result<()> {
        if definition.shares_project() {
            return Err(Error::new(
                "from a container of its own engine, a box could move the guards of a shared project",
            )
            .hint("use `mode: review` for the project, or do without `docker`"));
        }
        let (mut plan, own) = (self.sidecar(&ENGINE.parse()?, facts, fixed), fixed(Fixed::Engine));
        if !self.container.mounts.iter().any(|mount| mount.target == Path::new("/tmp")) {
            self.mount(&own.join("tmp"), "/tmp")?;
        }
        // All of the box's files at the box's paths, so that a bind mount means what it says.
        let is_files = |mount: &&Mount| {
            !plan.targets().any(|taken| *taken == mount.target) && mount.source != fixed(Fixed::PipeWire).path()
        };
        let files: Vec<Mount> = self.container.mounts.iter().filter(is_files).cloned().collect();
        plan.spec.mounts.extend(files.into_iter().map(|mut mount| {
            mount.target = Self::plain_target(&mount.target, facts.unmountable).unwrap_or(mount.target);
            mount
        }));
        plan.spec.mounts.push(own.join("offer").at(layout::ENGINE.as_ref()));
        plan.spec.mounts.push(own.join("store").at(layout::ENGINE_STORE.as_ref()));
        plan.add_volume(&Volume {
            source: VolumeSource::Private,
            target: layout::ENGINE_VOLUMES.into(),
            writable: true,
        });
        plan.spec.options.devices.extend(facts.devices.get(Path::new(TUN)).map(|node| (TUN.into(), node.clone())));
        (plan.spec.options.nesting, plan.spec.no_new_privileges) = (true, true);
        self.services.push(plan);
        self.tell(
            "docker",
            "an engine of its own, behind its gates; more of the kernel, and the names of your kernel keys",
        );
        self.mount(&own.join("offer").read_only(), layout::ENGINE)
    }
}

fn ensure_plain_targets(plan: &ServicePlan) -> Result<()> {
    let targets: Vec<&PathBuf> = plan.targets().collect();
    if let Some((_, twice)) = targets.iter().enumerate().find(|(index, target)| targets[..*index].contains(target)) {
        return Err(Error::new(format!("two mounts have the target {}", twice.display())).hint("remove one"));
    }
    match plan.spec.mounts.iter().find(|it| it.target.to_str().is_none_or(|it| it.contains(plan.unmountable))) {
        Some(odd) => Err(Error::new(format!("cannot mount {}", odd.target.display()))
            .hint("use a path with no comma, equals sign, double quote or line break")),
        None => Ok(()),
    }
}
