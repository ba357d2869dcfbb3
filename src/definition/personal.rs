//! What a user brings to every box: `shell:`, `dotfiles:`, and the `defaults:` of config.yaml.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_yaml::Value;

use super::software::{Package, Script};
use super::terminal::Terminal;
use super::{Definition, VariableName, VariableValue, quarantine};
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::{settings, yaml};
use crate::text;

/// A program's name, or its full path in the box.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shell(pub String);

yaml::checked_scalar!(Shell, |shell| {
    let name = if shell.starts_with('/') { shell.rsplit('/').next().unwrap_or_default() } else { shell };
    match name.parse::<Package>().is_ok() && !shell.contains(char::is_control) {
        true => Ok(Shell(shell.to_owned())),
        false => Err(Error::new(format!("'{}' is not a shell", text::line(shell, 200)))
            .hint("write a name such as zsh, or a full path in the box")),
    }
});

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Dotfiles {
    Directory(PathBuf),
    Repository(String),
}

yaml::checked_scalar!(Dotfiles, |place| {
    // As git has it: a colon before the first slash makes a URL.
    let is_url = place.split('/').next().is_some_and(|start| start.contains(':'));
    match is_url {
        _ if place.is_empty() || place.starts_with('-') || place.contains(char::is_control) => {
            Err(Error::new("that is no directory or git URL").hint("write one such as ~/dotfiles"))
        }
        true => Ok(Dotfiles::Repository(place.to_owned())),
        false => Ok(Dotfiles::Directory(place.into())),
    }
});

impl Dotfiles {
    pub(super) fn starting_at(self, directory: &Path, paths: &Paths) -> Self {
        match self {
            Self::Directory(path) => Self::Directory(directory.join(paths.expand(&path)).components().collect()),
            repository @ Self::Repository(_) => repository,
        }
    }
}

impl std::fmt::Display for Dotfiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Directory(path) => path.display().fmt(f),
            Self::Repository(url) => f.write_str(url),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Defaults {
    shell: Option<Shell>,
    dotfiles: Option<Dotfiles>,
    packages: Vec<Package>,
    programs: Vec<super::host_system::Program>,
    hide: Vec<PathBuf>,
    env: BTreeMap<VariableName, VariableValue>,
    setup: Vec<Script>,
    terminal: Terminal,
    quarantine: Option<quarantine::Time>,
    quarantine_exempt: Vec<quarantine::Exempt>,
}

#[derive(Deserialize)]
struct Config {
    defaults: Option<Defaults>,
}

/// Fills in what the box's own keys, which are `written`, leave open.
pub(super) fn add_defaults(definition: &mut Definition, written: &dyn Fn() -> Value, paths: &Paths) -> Result<()> {
    let Some(Config { defaults: Some(mut defaults) }) = settings::read(paths)? else { return Ok(()) };
    let written = written();
    // With an empty value a box does without.
    if written.get("shell").is_none() {
        definition.shell = defaults.shell;
    }
    if written.get("dotfiles").is_none() {
        definition.dotfiles = defaults.dotfiles.map(|dotfiles| dotfiles.starting_at(&paths.config, paths));
    }
    defaults.packages.retain(|package| !definition.packages.contains(package));
    definition.packages.splice(..0, defaults.packages.clone());
    definition.default_packages = defaults.packages;
    definition.programs.extend(defaults.programs);
    definition.hide.extend(defaults.hide.iter().map(|place| paths.user_home.join(paths.expand(place))));
    definition.quarantine = definition.quarantine.or(defaults.quarantine);
    definition.quarantine_exempt.extend(defaults.quarantine_exempt);
    definition.setup.splice(..0, defaults.setup);
    definition.env = defaults.env.into_iter().chain(std::mem::take(&mut definition.env)).collect();
    for ((key, own, _), (_, default, _)) in definition.terminal.switches().into_iter().zip(defaults.terminal.switches())
    {
        *own = written["terminal"][key].as_bool().unwrap_or(*default);
    }
    Ok(())
}
