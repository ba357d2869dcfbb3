//! Definitions that somebody else may have written: a project's `.litterbox.yaml`, or one from an archive.
//!
//! Reads hostile input. A box follows a stored copy, and that copy can only ask.

mod merge;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_yaml::Value;

use super::Definition;
use super::request::Request;
use super::software::Script;
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::store;
use crate::name::BoxName;
use merge::Merge;

pub const TEAM_FILE: &str = ".litterbox.yaml";

/// An entry of `follows:`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Team,
    Import,
    #[serde(rename = "sandbox-runtime")]
    SandboxRuntime,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Copies {
    pub team: Option<String>,
    /// An archive's definition, and then those that it followed itself.
    pub imported: Vec<String>,
    /// What `net import` has made of the `filesystem` part of its settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox_runtime: Option<String>,
}

impl store::Record for Copies {}

/// What the copies say besides the keys that they add to a definition.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Followed {
    pub requests: Vec<Request>,
    pub notes: Vec<String>,
    /// The team's `setup:`, which runs in the project.
    pub team_setup: Vec<Script>,
    /// Whether a copy, and not the user, has named the image.
    pub chose_image: bool,
}

pub fn path(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.records(name).join("followed.json")
}

impl Copies {
    pub fn load(paths: &Paths, name: &BoxName) -> Result<Self> {
        store::load(&path(paths, name))
    }

    pub fn save(&self, paths: &Paths, name: &BoxName) -> Result<()> {
        store::change(&path(paths, name), |stored: &mut Self| stored.clone_from(self))
    }

    /// Adds what is harmless or granted. The box's own keys, which are `written`, win.
    pub(super) fn add_to(&self, own: &mut Definition, written: &Value, paths: &Paths) -> Result<()> {
        let project = own.project.as_ref().map(|project| project.path.clone());
        if own.follows.contains(&Kind::Import) {
            for text in &self.imported {
                let file = Definition::keys_of(text, Path::new("the archive's definition"))?;
                Merge { own, written, paths, kind: Kind::Import, directory: &paths.definitions() }.take(file);
            }
        }
        if own.follows.contains(&Kind::Team) {
            let no_project =
                || Error::new(format!("`follows: [team]` needs a `project:`, which holds the {TEAM_FILE}"));
            let directory = &project.ok_or_else(no_project)?;
            if let Some(text) = &self.team {
                let file = Definition::keys_of(text, &directory.join(TEAM_FILE))?;
                Merge { own, written, paths, kind: Kind::Team, directory }.take(file);
            }
        }
        if let Some(text) = self.sandbox_runtime.as_ref().filter(|_| own.follows.contains(&Kind::SandboxRuntime)) {
            let file = Definition::keys_of(text, Path::new("the settings of sandbox-runtime"))?;
            Merge { own, written, paths, kind: Kind::SandboxRuntime, directory: &paths.user_home }.take(file);
        }
        Ok(())
    }
}
