//! Which container is the box. Saving this record is what switches a box to a new one.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Sandbox;
use crate::backend::Choices;
use crate::backend::spec::ContainerSpec;
use crate::definition::software::Package;
use crate::error::Result;
use crate::host::file;
use crate::host::store::{self, Record};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Containers {
    pub current: Option<Container>,
    /// Replaced or half made; removed at the next chance, so a crash leaks nothing.
    pub leftovers: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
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
    pub fn lacks<'a>(&self, wanted: &'a [Package]) -> Vec<&'a str> {
        wanted.iter().filter(|package| !self.packages.contains(package)).map(Package::as_str).collect()
    }
}

impl Record for Containers {}

/// Also the tag of its image.
pub(super) fn new_container_name(sandbox: &Sandbox) -> String {
    format!("litterbox-{}-{}{}", sandbox.name, &file::random_hex()[..8], sandbox.paths.installation())
}

pub(super) fn path(sandbox: &Sandbox) -> PathBuf {
    sandbox.paths.records(&sandbox.name).join("container.json")
}

pub(super) fn replace(sandbox: &Sandbox, leftovers: Vec<String>) -> Result<()> {
    store::save(&path(sandbox), &Containers { current: None, leftovers })
}

pub(super) fn change(sandbox: &Sandbox, change: impl FnOnce(&mut Containers)) -> Result<()> {
    store::change(&path(sandbox), change)
}
