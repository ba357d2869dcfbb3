//! Which container is the box. Saving this record is what switches a box to a new one.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::prune::owner_of;
use super::services::{Sidecar, Sidecars};
use super::{Locked, Sandbox, source};
use crate::backend::spec::ContainerSpec;
use crate::backend::{Choices, Kind};
use crate::definition::software::Package;
use crate::error::{ErrorKind, Result};
use crate::host::file;
use crate::host::log::Log;
use crate::host::store::{self, Record};
use crate::image;
use crate::name::ServiceName;

/// In the name of a container, it comes before that of a service. No name has it.
pub(super) const BEFORE_SERVICE: &str = "..";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Containers {
    pub current: Option<Container>,
    /// Replaced or half made; removed at the next chance, so a crash leaks nothing.
    pub leftovers: Vec<String>,
    #[serde(default, skip_serializing_if = "Sidecars::is_empty")]
    pub services: Sidecars,
}

impl Containers {
    /// Without the leftovers.
    pub fn into_containers(self) -> impl Iterator<Item = Container> {
        self.services.into_values().map(|sidecar| sidecar.container).chain(self.current)
    }

    /// With the leftovers.
    pub(super) fn into_names(mut self) -> Vec<String> {
        let leftovers = std::mem::take(&mut self.leftovers);
        leftovers.into_iter().chain(self.into_containers().map(|it| it.name)).collect()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Container {
    /// Also the tag of its image.
    pub name: String,
    /// A fingerprint of what the image was made from.
    pub source: String,
    pub spec: ContainerSpec,
    #[serde(default, rename = "uplink")]
    pub choices: Choices,
    /// The entries of `packages:` that have been installed.
    #[serde(default)]
    pub packages: Vec<Package>,
    /// Where its image has data that an earlier container wrote.
    #[serde(default)]
    pub data: BTreeSet<PathBuf>,
    /// Its image came in an archive, and so is not what its source says.
    #[serde(default)]
    pub is_imported: bool,
}

impl Container {
    /// With settings that match no plan, so that a start makes a new container of its files.
    #[must_use]
    pub fn marked_for_replacement(mut self) -> Self {
        self.spec.hostname.clear();
        self
    }

    pub fn lacks<'a>(&self, wanted: &'a [Package]) -> Vec<&'a str> {
        wanted.iter().filter(|package| !self.packages.contains(package)).map(Package::as_str).collect()
    }
}

impl Record for Containers {
    const VERSION: u32 = 3;

    /// An earlier release would ask Podman for a box that has no container there, or start a VM's as one.
    fn version(&self) -> u32 {
        match self.current.as_ref().map(|it| Kind::of_spec(&it.spec)) {
            None | Some(Kind::Container) => 1,
            Some(Kind::HostSystem) => 2,
            Some(Kind::Vm | Kind::Away) => 3,
        }
    }
}

/// Also the tag of its image.
pub(super) fn new_container_name(sandbox: &Sandbox) -> String {
    format!("litterbox-{}-{}{}", sandbox.name, &file::random_hex()[..8], sandbox.paths.installation())
}

pub(super) fn new_service_name(sandbox: &Sandbox, service: &ServiceName) -> String {
    format!("{}{BEFORE_SERVICE}{service}", new_container_name(sandbox))
}

pub(super) fn path(sandbox: &Sandbox) -> PathBuf {
    sandbox.paths.records(&sandbox.name).join("container.json")
}

pub(super) fn replace(sandbox: &Sandbox, leftovers: Vec<String>) -> Result<()> {
    store::save(&path(sandbox), &Containers { leftovers, ..Containers::default() })
}

/// For a box whose record is damaged: stops its containers, and returns their names.
pub(super) async fn end_unrecorded(locked: &Locked<'_>) -> Result<Vec<String>> {
    let mut own = match locked.kind() {
        Kind::Away => return locked.backend().stop("").await.map(|()| Vec::new()),
        Kind::HostSystem => crate::backend::started(&locked.paths)?,
        Kind::Container | Kind::Vm => locked.engine.tags_of(image::REPOSITORY).await?,
    };
    own.retain(|tag| owner_of(&locked.paths, tag).as_ref() == Some(&locked.name));
    for container in &own {
        locked.backend().stop(container).await?;
    }
    crate::supervisor::wait_for_exit(&locked.paths, &locked.name).map(|()| own)
}

/// Makes a damaged record anew from the box's container. Its settings are unknown, so the next start replaces it, and
/// keeps its files.
pub(super) async fn repair(locked: &Locked<'_>) -> Result<()> {
    if !locked.record().is_err_and(|error| error.kind == ErrorKind::Damaged) {
        return Ok(());
    }
    let (mut leftovers, mut current) = (end_unrecorded(locked).await?, None);
    // Of such a box nothing is left once it has stopped.
    if !locked.kind().is_in_engine() {
        leftovers.clear();
    }
    let mut used = Vec::new();
    for name in &leftovers {
        used.extend(locked.engine.last_started(name).await?.map(|when| (when, name.clone())));
    }
    used.sort();
    let mut services = Sidecars::new();
    for (_, name) in used.extract_if(.., |(_, name)| name.contains(BEFORE_SERVICE)) {
        let service = name.rsplit(BEFORE_SERVICE).next().and_then(|service| service.parse().ok());
        services.extend(service.map(|service| (service, Sidecar::of_unknown_settings(name))));
    }
    leftovers.retain(|other| services.values().all(|sidecar| sidecar.container.name != *other));
    if let Some((_, name)) = used.pop() {
        leftovers.retain(|other| *other != name);
        let plan = locked.plan(&locked.definition()?)?;
        let (source, choices) =
            (source::fingerprint(locked, &plan.source).unwrap_or_default(), locked.engine.choose()?);
        let spec = plan.container;
        current = Some(
            Container {
                name,
                source,
                spec,
                choices,
                packages: Vec::new(),
                // It may have data anywhere, so a build takes a snapshot first.
                data: BTreeSet::from(["/".into()]),
                is_imported: true,
            }
            .marked_for_replacement(),
        );
    }
    Log::of(&locked.paths, &locked.name).event("box", "repaired", "container.json was damaged, and has been made anew");
    store::save(&path(locked), &Containers { current, leftovers, services })
}

pub(super) fn change(sandbox: &Sandbox, change: impl FnOnce(&mut Containers)) -> Result<()> {
    store::change(&path(sandbox), change)
}
