//! The `project:` part of a definition.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Project {
    /// A team's file leaves it out.
    #[serde(default)]
    pub path: PathBuf,
    #[serde(default)]
    pub mode: Mode,
    /// Ignored files that a private copy gets all the same, as .gitignore patterns. They never come back.
    #[serde(default)]
    pub include: Vec<String>,
    /// Whether a private copy gets the host's git hooks.
    #[serde(default)]
    pub hooks: bool,
    /// For a live mount, .gitignore patterns that follow the built-in ones; `!` takes one back.
    #[serde(default)]
    pub protect: Vec<String>,
    #[serde(default)]
    pub mask: Vec<String>,
    #[serde(default)]
    pub private: Vec<String>,
}

impl Project {
    pub fn new(path: PathBuf, mode: Mode) -> Self {
        Self { path, mode, ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// The box works on a private copy, and `apply` brings its changes over
    #[default]
    Review,
    /// The box writes the directory itself, apart from what the host is known to run
    Shared,
    /// The box can only read the directory
    Readonly,
}
