//! Which container is the box. Saving this record is what switches a box to a new one.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Sandbox;
use crate::backend::podman::container::ContainerSpec;
use crate::definition::software::Package;
use crate::error::Result;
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
    #[serde(default)]
    pub uplink: crate::backend::podman::uplink::Uplink,
    /// The entries of `packages:` that have been installed.
    #[serde(default)]
    pub packages: Vec<Package>,
    /// Where its image has data that an earlier container wrote.
    #[serde(default)]
    pub data: BTreeSet<PathBuf>,
}

impl Container {
    pub fn lacks<'a>(&self, wanted: &'a [Package]) -> Vec<&'a str> {
        wanted.iter().filter(|package| !self.packages.contains(package)).map(Package::as_str).collect()
    }
}

impl Record for Containers {
    const VERSION: u32 = 1;
}

impl Sandbox {
    fn record_path(&self) -> PathBuf {
        self.paths.records(&self.name).join("container.json")
    }

    pub(super) fn record(&self) -> Result<Containers> {
        store::load(&self.record_path())
    }

    pub(super) fn replace_record(&self, leftovers: Vec<String>) -> Result<()> {
        store::save(&self.record_path(), &Containers { current: None, leftovers })
    }

    pub(super) fn change_record(&self, change: impl FnOnce(&mut Containers)) -> Result<()> {
        store::update(&self.record_path(), |record| {
            change(record);
            Ok(())
        })
    }
}
