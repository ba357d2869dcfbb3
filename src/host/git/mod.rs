//! The one way to run git on the host.
//!
//! A project and its `.git` are hostile. So git is told where the repository is, sees only that, the project and the
//! user's own settings, and can start no other program.

mod installation;
mod job;
mod location;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use installation::{own_settings, settings_files, warm_up};
pub use job::Job;
pub use location::{Location, forget_lost, nearest_top, pointed_to, record_path};

use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::name::BoxName;

/// git for one directory.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Git {
    /// A real path.
    directory: PathBuf,
    location: Option<Location>,
    readable: Vec<PathBuf>,
}

impl Git {
    fn new(directory: PathBuf, location: Option<Location>) -> Self {
        let repository = location.iter().map(|location| location.common.clone());
        Self { readable: repository.chain([directory.clone()]).collect(), directory, location }
    }

    /// For a box's project, with the repository that it had when the box was defined.
    pub fn of_box(paths: &Paths, name: &BoxName, project: &Path) -> Result<Self> {
        let project = project.canonicalize().context(format_args!("cannot open {}", project.display()))?;
        let location = location::recorded(paths, name, &project)?;
        Ok(Self::new(project, location))
    }

    /// For a working tree and `.git` that we have made ourselves.
    pub fn of_own(directory: &Path) -> Self {
        let (top, own) = (file::resolved(directory), file::resolved(directory).join(".git"));
        Self::new(top.clone(), Some(Location { top, common: own.clone(), own }))
    }

    /// For the whole working tree.
    pub fn at_top(&self) -> Option<Self> {
        self.location.clone().map(|location| Self::new(location.top.clone(), Some(location)))
    }

    /// Lets git read what `other` may, as a repository needs that borrows its objects.
    #[must_use]
    pub fn also_reading(mut self, other: &Self) -> Self {
        self.readable.extend(other.readable.iter().cloned());
        self
    }

    /// Lets git read beneath real paths that nobody else can replace.
    #[must_use]
    pub fn also_seeing(mut self, places: impl IntoIterator<Item = PathBuf>) -> Self {
        self.readable.extend(places);
        self
    }

    /// Sees the same files, and takes no settings from the repository.
    #[must_use]
    pub fn without_repository(&self) -> Self {
        Self { location: None, ..self.clone() }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// `None` outside a repository.
    pub fn location(&self) -> Option<&Location> {
        self.location.as_ref()
    }

    /// Whether git is installed, and has a repository here.
    pub fn has_repository(&self) -> bool {
        self.location.is_some() && installation::get().is_some()
    }

    /// Fails if the user's own git would use a repository here that we do not, since its rules and hooks are unknown.
    pub fn ensure_repository_is_known(&self) -> Result<()> {
        let nearest = location::nearest_top(&self.directory).filter(|_| self.location.is_none());
        let Some(dot_git) = nearest.map(|top| top.join(".git")) else { return Ok(()) };
        let Some([own, common]) = pointed_to(&dot_git).filter(|[own, _]| own.join("HEAD").exists()) else {
            return Ok(());
        };
        // In a linked worktree `core.worktree` would move the main one.
        let mend = if own == common { "git config core.worktree \"$PWD\"" } else { "git worktree repair" };
        Err(Error::new(format!(
            "{} leads to a repository that the box was not defined with, or that does not name this working tree",
            dot_git.display()
        ))
        .hint(format!("if it is yours, run `{mend}` beside it and then `litterbox edit`; if not, remove that .git")))
    }

    pub fn job<A: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = A>) -> Job<'_> {
        Job::new(self, arguments.into_iter().map(|argument| argument.as_ref().to_owned()).collect())
    }

    /// What a query prints. Empty outside a repository.
    pub fn ask(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        if self.has_repository() { self.job(arguments).run() } else { Ok(Vec::new()) }
    }

    /// What `git config` prints. Empty if nothing matches, or git is not installed.
    pub fn config(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        if installation::get().is_none() {
            return Ok(Vec::new());
        }
        let arguments = [OsStr::new("config")].into_iter().chain(arguments.iter().map(AsRef::as_ref));
        Ok(self.job(arguments).query()?.unwrap_or_default())
    }

    /// The real path of a file that the repository names, if it exists. Fails if git itself may not read it.
    pub fn reachable(&self, path: &Path) -> Result<Option<PathBuf>> {
        let Ok(real) = path.canonicalize() else { return Ok(None) };
        let is_own_setting = || settings_files().iter().any(|own| own.canonicalize().is_ok_and(|own| own == real));
        if self.readable.iter().any(|place| real.starts_with(place)) || is_own_setting() {
            return Ok(Some(real));
        }
        let (directory, real) = (self.directory.display(), real.display());
        Err(Error::new(format!("the repository of {directory} leads to {real}, outside the project")))
    }

    /// Each submodule's path, with git for it if it is checked out. None is reached through a link.
    pub fn submodules(&self) -> Result<Vec<(PathBuf, Option<Self>)>> {
        if !self.location.as_ref().is_some_and(|location| location.top.join(".gitmodules").exists()) {
            return Ok(Vec::new());
        }
        let submodule = |entry: &[u8]| {
            let path =
                Path::new(OsStr::from_bytes(entry.strip_prefix(b"160000 ")?.splitn(2, |it| *it == b'\t').nth(1)?));
            let is_plain = |part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
            let directory = self.directory.join(path);
            let has_link = path.ancestors().any(|part| self.directory.join(part).is_symlink());
            (path.components().all(is_plain) && directory != self.directory && !has_link).then(|| {
                let is_within = |location: &Location| self.readable.iter().any(|it| location.common.starts_with(it));
                let location = Location::named_in(&directory).filter(is_within);
                let git = location.map(|location| Self { directory, location: Some(location), ..self.clone() });
                (path.to_owned(), git)
            })
        };
        let listed = self.ask(&["ls-files", "--stage", "-z"])?;
        // During a merge a path has several entries.
        let found: BTreeMap<_, _> = listed.split(|byte| *byte == 0).filter_map(submodule).collect();
        Ok(found.into_iter().collect())
    }
}
