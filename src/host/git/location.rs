//! Where a project's repository is: found once, by our own rules, and then recorded with the box.
//!
//! Reads hostile input: `.git`, and the files by which it points elsewhere.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Git;
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::{file, store};
use crate::name::BoxName;

const MAX_POINTER_BYTES: usize = 8192;

/// All three are real paths.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    /// Of the working tree. It may lie above the project.
    pub top: PathBuf,
    /// Has HEAD and the index.
    pub own: PathBuf,
    /// Has the objects, refs and config. Differs from `own` in a linked worktree, and then holds it.
    pub common: PathBuf,
}

/// By project, since a private copy outlasts a change of the definition.
#[derive(Default, Serialize, Deserialize)]
struct Recorded {
    projects: BTreeMap<PathBuf, Option<Location>>,
}

impl store::Record for Recorded {}

/// The real path that a one-line file names.
fn pointer(path: &Path, prefix: &str) -> Option<PathBuf> {
    path.symlink_metadata().ok().filter(|found| found.is_file())?;
    let text = file::read_text(path, MAX_POINTER_BYTES).ok()??;
    path.parent()?.join(text.strip_prefix(prefix)?.trim()).canonicalize().ok()
}

/// The git directory that a `.git` names, and the common one. Nothing is checked.
pub fn pointed_to(dot_git: &Path) -> Option<[PathBuf; 2]> {
    let own = if dot_git.is_dir() { dot_git.canonicalize().ok() } else { pointer(dot_git, "gitdir:") }?;
    let common = pointer(&own.join("commondir"), "").unwrap_or_else(|| own.clone());
    Some([own, common])
}

/// Only a `.git` makes a repository, so a directory that looks like a bare one never counts. As in git, neither does
/// another user's above the project, or one on another file system.
pub fn nearest_top(project: &Path) -> Option<&Path> {
    let device = project.metadata().ok()?.dev();
    let is_near = |top: &&Path| top.metadata().is_ok_and(|found| found.dev() == device);
    let (top, dot_git) = project.ancestors().take_while(is_near).find_map(|top| {
        let found = top.join(".git").symlink_metadata().ok()?;
        (!found.is_dir() || top.join(".git/HEAD").exists()).then_some((top, found))
    })?;
    (top == project || dot_git.uid() == rustix::process::getuid().as_raw()).then_some(top)
}

impl Location {
    /// What the `.git` in `top` leads to, if that has the shape of a repository.
    pub(super) fn named_in(top: &Path) -> Option<Self> {
        let [own, common] = pointed_to(&top.join(".git"))?;
        let is_sound = (own == common || own.parent() == Some(&common.join("worktrees")))
            && [own.join("HEAD"), common.join("HEAD"), common.join("objects")].iter().all(|part| part.exists());
        is_sound.then(|| Self { top: top.to_owned(), own, common })
    }

    /// Linked worktrees and submodules are named by their repositories.
    fn names_its_tree(&self) -> bool {
        if self.own != self.common {
            return pointer(&self.own.join("gitdir"), "") == Some(self.top.join(".git"));
        }
        let arguments = ["--no-includes", "--null", "--file", "config", "core.worktree"];
        let tree = Git::new(self.own.clone(), None).config(&arguments).unwrap_or_default();
        tree.strip_suffix(b"\0").is_some_and(|tree| file::resolved(&self.own.join(OsStr::from_bytes(tree))) == self.top)
    }

    fn find(paths: &Paths, project: &Path) -> Option<Self> {
        let location = Self::named_in(nearest_top(project)?)?;
        let Self { top, common, .. } = &location;
        // An archive can spread a repository's files over the directory that it is unpacked in, and all else there.
        let is_too_wide = top.starts_with(common) && !common.as_os_str().as_bytes().ends_with(b".git");
        let is_vouched = || common.starts_with(top) || location.names_its_tree();
        (!is_too_wide && !paths.holds_private_files(common) && is_vouched()).then_some(location)
    }
}

pub fn record_path(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.records(name).join("repository.json")
}

/// The first look at a defined box's project is recorded. That is `define`'s, unless the definition was written by hand.
pub(super) fn recorded(paths: &Paths, name: &BoxName, project: &Path) -> Result<Option<Location>> {
    if !paths.definition(name).exists() {
        return Ok(Location::find(paths, project));
    }
    let path = record_path(paths, name);
    let known = match store::load::<Recorded>(&path)?.projects.remove(project) {
        Some(known) => known,
        None => store::update(&path, |recorded: &mut Recorded| {
            Ok(recorded.projects.entry(project.to_owned()).or_insert_with(|| Location::find(paths, project)).clone())
        })?,
    };
    // After a `git init` or a new clone. Whoever made that `.git`, it leads nowhere outside the project.
    let own = || Location::named_in(project).filter(|found| found.common == project.join(".git"));
    match known {
        Some(known) if file::is_real(&known.own) => Ok(Some(known)),
        Some(lost) if !lost.common.starts_with(project) => own().map(Some).ok_or_else(|| {
            Error::new(format!("the repository of {} is no longer at {}", project.display(), lost.own.display()))
                .hint(format!("if you have moved it, `litterbox edit {name}` looks for it again"))
        }),
        _ => Ok(own()),
    }
}

/// For when the user defines the box anew: where there is no repository any more, the next use looks again.
pub fn forget_lost(paths: &Paths, name: &BoxName) -> Result<()> {
    store::change(&record_path(paths, name), |recorded: &mut Recorded| {
        recorded.projects.retain(|_, location| location.as_ref().is_some_and(|it| file::is_real(&it.own)))
    })
}
