//! What the host has learnt about the registries of a box.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::definition::Definition;
use crate::definition::quarantine::{Address, Kind, Registry};
use crate::error::Result;
use crate::gate::http::authority::Authority;
use crate::gate::policy::{Quarantine, Watched};
use crate::host::paths::Paths;
use crate::host::store;
use crate::name::BoxName;

#[derive(Default, Serialize, Deserialize)]
pub struct Learnt {
    authority: Option<Authority>,
    /// For each registry that has answered, the other places that it has named.
    pub places: BTreeMap<Address, BTreeSet<Address>>,
    /// A fingerprint of the box's programs when its package managers were last asked.
    pub asked: Option<String>,
    /// All that they ever named, so that one which the user has taken out stays out.
    pub named: BTreeSet<Registry>,
}

impl store::Record for Learnt {}

pub fn path(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.records(name).join("packages.json")
}

pub fn load(paths: &Paths, name: &BoxName) -> Result<Learnt> {
    store::load(&path(paths, name))
}

pub fn forget_places(paths: &Paths, name: &BoxName, registry: &Registry) -> Result<()> {
    store::change(&path(paths, name), |learnt: &mut Learnt| drop(learnt.places.remove(&registry.url)))
}

/// It is made at the first call.
pub(in crate::gate) fn authority(paths: &Paths, name: &BoxName) -> Result<Authority> {
    let make = |learnt: &mut Learnt| {
        let authority = learnt.authority.take().map_or_else(|| Authority::for_names(Vec::new(), None), Ok)?;
        Ok(learnt.authority.insert(authority).clone())
    };
    load(paths, name)?.authority.map_or_else(|| store::update(&path(paths, name), make), Ok)
}

impl Learnt {
    pub(super) fn watched(&self, registry: &Registry) -> Watched {
        let learnt = self.places.get(&registry.url).into_iter().flatten().map(|place| place.0.clone());
        // No page of an index says where it takes uploads, but PyPI's software has them there.
        let uploads = registry.url.0.domain().filter(|_| registry.kind == Kind::Pypi);
        let uploads = uploads.and_then(|host| Url::parse(&format!("https://upload.{host}/")).ok());
        Watched {
            registry: registry.clone(),
            // A Go proxy's files are beneath its own URL.
            has_answered: registry.kind == Kind::Go || self.places.contains_key(&registry.url),
            places: [registry.url.0.clone()].into_iter().chain(learnt).chain(uploads).collect(),
        }
    }
}

/// `None` if the box has none.
pub fn quarantine(paths: &Paths, name: &BoxName, definition: &Definition) -> Result<Option<Quarantine>> {
    let Some(time) = definition.quarantine() else { return Ok(None) };
    let learnt = load(paths, name)?;
    let registries = definition.network.registries.iter().map(|registry| learnt.watched(registry)).collect();
    Ok(Some(Quarantine { time, exempt: definition.quarantine_exempt.clone(), registries }))
}
