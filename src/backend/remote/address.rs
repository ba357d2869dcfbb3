//! Where a box is that is not on this machine, and what is known of it without asking there.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::definition::place::Place;
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::{file, store};
use crate::name::BoxName;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Address {
    pub place: Place,
    /// Its name there, which no rename changes.
    pub id: BoxName,
    /// Otherwise that place has never been reached, and has nothing of the box.
    pub is_in_use: bool,
    pub has_started: bool,
    /// Otherwise it has stopped.
    pub may_run: bool,
    /// Its Pod has a NetworkPolicy in the place of a firewall.
    pub is_fenced: bool,
    /// Whether the desktop has its project as it was when it stopped.
    pub is_mirrored: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    address: Option<Address>,
}

impl store::Record for Stored {}

fn path(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.records(name).join("address.json")
}

impl Address {
    pub fn exists(paths: &Paths, name: &BoxName) -> bool {
        path(paths, name).exists()
    }

    /// `None` for a box of this machine, and for one that has never been elsewhere.
    pub fn of(paths: &Paths, name: &BoxName) -> Result<Option<Self>> {
        let stored = store::load::<Stored>(&path(paths, name));
        stored.map(|it| it.address).map_err(|error| error.hint("repair it: it alone says where the box's files are"))
    }

    pub fn in_use(paths: &Paths, name: &BoxName) -> Result<Option<Self>> {
        Ok(Self::of(paths, name)?.filter(|address| address.is_in_use))
    }

    pub fn required(paths: &Paths, name: &BoxName) -> Result<Self> {
        Self::of(paths, name)?.ok_or_else(|| Error::new(format!("{name} has not been made yet")))
    }

    /// A box keeps the one that it has, unless that was never reached.
    pub fn assign(paths: &Paths, name: &BoxName, place: &Place) -> Result<Self> {
        let words = name.as_str().split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let stem = Vec::from_iter(words).join("-").to_lowercase();
        let id = format!("{:.30}-{:.12}", stem, file::random_hex()).parse()?;
        let new = Self {
            place: place.clone(),
            id,
            is_in_use: false,
            has_started: false,
            is_fenced: false,
            may_run: false,
            is_mirrored: true,
        };
        store::change(&path(paths, name), |stored: &mut Stored| {
            stored.address.take_if(|it| !it.is_in_use);
            stored.address.get_or_insert(new).clone()
        })
    }

    pub fn change(paths: &Paths, name: &BoxName, change: impl FnOnce(&mut Self)) -> Result<()> {
        store::change(&path(paths, name), |stored: &mut Stored| _ = stored.address.as_mut().map(change))
    }

    /// Comes before anything of the box is made there.
    pub fn note_use(&self, paths: &Paths, name: &BoxName) -> Result<()> {
        if self.is_in_use { Ok(()) } else { Self::change(paths, name, |it| it.is_in_use = true) }
    }

    pub fn forget(paths: &Paths, name: &BoxName) -> Result<()> {
        file::remove_if_present(&path(paths, name))
    }
}
