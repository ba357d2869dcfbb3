//! git for a private copy: the repository that it starts with, and the commits that come back.
//!
//! The host's git runs only in the project and in repositories that the host made, never in a copy that a box has seen.

pub mod blobs;
pub mod box_refs;
mod config;
pub mod filters;
pub mod incoming;
mod inspect;
pub(super) mod lfs;
pub(super) mod overlay;
mod seed;
pub mod standing;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub use seed::add_repository;

use super::path_of;
use crate::error::Result;
use crate::host::file;
use crate::host::git::{Git, Location};
use crate::text;
use box_refs::{HEADS, Position};

const MAX_SHOWN_CHARS: usize = 2048;
const SHARED_REFS: [&str; 3] = ["refs/heads", "refs/tags", "refs/remotes"];

/// A repository of the host's.
pub struct Repository {
    git: Git,
    location: Location,
}

impl Repository {
    fn around(git: &Git) -> Option<Self> {
        Some(Self { location: git.location().filter(|_| git.has_repository())?.clone(), git: git.clone() })
    }

    /// `None` unless the directory is the top of a working tree.
    pub fn at_top(git: &Git) -> Option<Self> {
        Self::around(git).filter(|repository| repository.location.top == git.directory())
    }

    /// `None` unless the directory is inside a working tree, below its top.
    pub fn above(git: &Git) -> Option<Self> {
        Self::around(git).filter(|repository| repository.location.top != git.directory())
    }

    fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        self.git.job(arguments).run()
    }

    fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(self.run(arguments)?.trim_ascii_end()).into_owned())
    }

    /// Those that are checked out, at any depth, each with its path.
    pub fn submodules(&self) -> Result<Vec<(PathBuf, Self)>> {
        let mut all = Vec::new();
        for (path, git) in self.git.submodules()? {
            let Some(submodule) = git.as_ref().and_then(Self::at_top) else { continue };
            all.extend(submodule.submodules()?.into_iter().map(|(inner, it)| (path.join(inner), it)));
            all.push((path, submodule));
        }
        Ok(all)
    }

    /// Whether the commit is in the history of HEAD, a branch or a remote branch.
    pub fn has_in_history(&self, id: &str) -> bool {
        let beyond = || self.run(&["rev-list", "--max-count=1", id, "--not", "HEAD", "--branches", "--remotes", "--"]);
        is_id(id) && beyond().is_ok_and(|beyond| beyond.is_empty())
    }

    /// `None` on a branch without commits.
    pub fn head(&self) -> Option<String> {
        self.text(&["rev-parse", "--quiet", "--verify", "HEAD"]).ok()
    }

    /// The full name of the current branch.
    pub fn branch(&self) -> Option<String> {
        self.text(&["symbolic-ref", "--quiet", "HEAD"]).ok()
    }

    pub fn position(&self) -> Position {
        let branch = self.branch().and_then(|name| Some(name.strip_prefix(HEADS)?.to_owned()));
        Position { branch, head: self.head() }
    }

    /// The id of the tree that the commit has for the directory in which git runs.
    pub fn own_directory_in(&self, commit: &str) -> Option<String> {
        self.text(&["rev-parse", "--quiet", "--verify", &format!("{commit}:./")]).ok()
    }

    /// HEAD and each branch, as an id and the name under `refs/host/` that a box gets it by.
    pub fn branches(&self) -> Result<Vec<(String, String)>> {
        let listed = self.text(&["for-each-ref", "--format=%(objectname) %(refname:lstrip=2)", "refs/heads"])?;
        let branches = listed.lines().filter_map(|line| line.split_once(' '));
        let branches = branches.filter(|(_, name)| name.split('/').next() != Some("HEAD"));
        let head = self.head().map(|id| (id, "HEAD".into()));
        Ok(branches.map(|(id, name)| (id.into(), name.into())).chain(head).collect())
    }

    /// Lines that tell `git rev-list --stdin` to leave out all that this repository's refs reach.
    pub fn exclusions(&self) -> Result<String> {
        Ok(self.tips()?.lines().map(|id| format!("^{id}\n")).collect())
    }

    /// The ids of HEAD, the branches, tags and remote branches, one a line.
    pub fn tips(&self) -> Result<String> {
        let tips = self.text(&[&["for-each-ref", "--format=%(objectname)"], &SHARED_REFS[..]].concat())?;
        Ok(tips.lines().chain(self.head().as_deref()).map(|id| format!("{id}\n")).collect())
    }

    /// Writes a pack of what the `tips` reach and the `known` commits do not, and returns its path.
    pub fn pack(&self, tips: &[&str], known: &[&str], directory: &Path) -> Result<PathBuf> {
        seed::ensure_has_own_objects(self)?;
        let asked: String = known.iter().filter(|id| is_id(id)).map(|id| format!("{id}\n")).collect();
        let found = self.git.job(["cat-file", "--batch-check=%(objectname)"]).input(asked.as_bytes()).run()?;
        let found = String::from_utf8_lossy(&found);
        let excluded: String = found.lines().filter(|id| is_id(id)).map(|id| format!("^{id}\n")).collect();
        self.write_pack(&format!("{}\n{excluded}", tips.join("\n")), &["--missing=allow-any"], directory)
    }

    /// The pack goes into `objects/pack`.
    fn write_pack(&self, revisions: &str, options: &[&str], objects: &Path) -> Result<PathBuf> {
        file::create_private_dir(&objects.join("pack"))?;
        let objects = file::resolved(objects);
        let base = objects.join("pack/pack");
        let fixed = ["pack-objects", "--quiet", "--revs", "--delta-base-offset", "--window=0", "--compression=1"];
        let arguments = fixed.iter().chain(options).map(OsStr::new).chain([base.as_os_str()]);
        // The repository's own limit on a pack's size would split it.
        let arguments = ["-c", "pack.packSizeLimit=0"].map(OsStr::new).into_iter().chain(arguments);
        let hash = self.git.job(arguments).input(revisions.as_bytes()).objects_into(&objects).bulk().run()?;
        Ok(objects.join(format!("pack/pack-{}.pack", String::from_utf8_lossy(hash.trim_ascii()))))
    }
}

pub fn is_id(word: &str) -> bool {
    matches!(word.len(), 40 | 64) && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The items of output that was asked for with `-z`.
fn items(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|item| !item.is_empty())
}

/// The path and id in an item of `git ls-files --stage -z`, unless it is a submodule's.
fn staged_file(item: &[u8]) -> Option<(&Path, &str)> {
    let (fields, path) = item.split_at(item.iter().position(|byte| *byte == b'\t')?);
    let id = str::from_utf8(fields).ok().filter(|it| !it.starts_with(overlay::SUBMODULE))?.split(' ').nth(1)?;
    Some((path_of(&path[1..]), id))
}

fn shown(bytes: &[u8]) -> String {
    text::line(&String::from_utf8_lossy(bytes), MAX_SHOWN_CHARS)
}
