//! A box as one file: a gzipped tar archive of a description, and then of what a snapshot holds.
//!
//! Reads hostile input: anybody may have made an archive.

pub mod export;
pub mod import;
pub mod unpack;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::definition::devcontainer::Metadata;
use crate::definition::software::Package;
use crate::error::{Context, Error, Result};
use crate::gate::secrets::manage::Portable;
use crate::host::versioned;
use crate::name::{BoxName, KeyName};

const VERSION: u32 = 1;
const MAX_DESCRIPTION_BYTES: u64 = 16 << 20;
/// The first entry.
const DESCRIPTION: &str = "litterbox-box.json";
const IMAGE: &str = "image.tar";

#[derive(Serialize, Deserialize)]
pub struct Description {
    version: u32,
    pub name: BoxName,
    /// Its definition, and then those of earlier archives that it follows.
    pub definitions: Vec<String>,
    /// From `~` where it lay in the home.
    pub project: Option<PathBuf>,
    user_home: PathBuf,
    pub has_private_copy: bool,
    container: Option<Built>,
    devcontainer: Metadata,
    pub keys: Vec<Key>,
    pub secrets: Vec<Portable>,
}

#[derive(Serialize, Deserialize)]
struct Built {
    /// Whether it was made from the source as that was at the export.
    is_current: bool,
    packages: Vec<Package>,
    data: BTreeSet<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Key {
    pub name: KeyName,
    /// An OpenSSH key file, encrypted as it was stored.
    pub private: Zeroizing<String>,
    pub certificate: Option<String>,
    pub git_only: bool,
    pub hosts: Vec<String>,
}

impl Description {
    /// A path of the definitions', as it was on the other machine.
    pub fn in_full(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~").map_or(path.to_owned(), |inside| self.user_home.join(inside))
    }

    pub fn read(path: &Path) -> Result<Self> {
        let wrong =
            || Error::new(format!("{} is no archive of a box", path.display())).hint("`litterbox export` makes one");
        let mut archive = tar::Archive::new(GzDecoder::new(
            File::open(path).context(format_args!("cannot read {}", path.display()))?,
        ));
        let first = archive.entries().ok().and_then(|entries| entries.raw(true).next()?.ok());
        let first =
            first.filter(|it| *it.path_bytes() == *DESCRIPTION.as_bytes() && it.size() <= MAX_DESCRIPTION_BYTES);
        let mut bytes = Zeroizing::new(Vec::new());
        first.ok_or_else(wrong)?.read_to_end(&mut bytes).map_err(|_| wrong())?;
        let head = serde_json::from_slice(&bytes).map_err(|_| wrong())?;
        versioned::load(path, head, VERSION, |_| serde_json::from_slice(&bytes).map_err(|_| wrong()))
    }
}
