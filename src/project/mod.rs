//! The review gate: a box works on a private copy, and only recorded, shown bytes cross to the host.
//!
//! Reads hostile input: the copy. It is opened beneath a directory handle, no link in it is followed, and git
//! is never run in it. The *base* is what the copy and the host last had in common: their newest shared commit,
//! and the files that have crossed since.
#![forbid(unsafe_code)]

mod against;
mod apply;
mod arrivals;
mod capture;
pub mod carry;
mod copy;
mod descent;
mod discard;
pub mod fork;
mod generated;
pub mod git;
mod ignores;
pub mod job;
pub mod languages;
mod lineage;
pub mod live;
mod losses;
mod manifest;
mod merge;
pub mod mirror;
mod news;
mod origin;
mod records;
mod renames;
mod replace;
pub mod risk;
mod saved_record;
mod sides;
mod store;
mod supply;
pub mod sync;
#[cfg(test)]
mod tests;
mod transfer;
mod tree;
pub mod undo;
mod view;
mod walk;

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub use copy::create;
pub use ignores::Ignores;
pub use merge::Party;
pub use origin::moved_to;
pub use renames::Taken;
pub use sides::Sides;
pub use store::MAX_TEXT_BYTES;
pub use view::View;
pub use walk::{is_git_name, is_version_control};

use crate::definition::{self, Definition};
use crate::error::{Context, Error, Result};
use crate::host::file::Lock;
use crate::host::git::Git;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::{backend, text};
use capture::Contents;
use manifest::Manifest;
use mirror::{Part, Wish};
use saved_record::drop_used_record;
use store::Store;
use tree::Tree;

const COPY: &str = "tree";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Executable,
    Link,
}

/// One state of a file. No mode but the executable bit is part of it, so no setuid bit can cross.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Kind,
    pub size: u64,
    pub hash: [u8; 32],
    /// Where the store's packs have the content, if they have.
    packed_at: Option<u64>,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.hash) == (other.kind, other.hash)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    #[serde(with = "records::raw_path")]
    pub path: PathBuf,
    pub before: Option<Entry>,
    pub after: Option<Entry>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Held {
    Ignored,
    GitDirectory,
    BareRepository,
    Special,
    TooLarge,
    TooDeep,
    Unreadable,
    Generated,
    Link,
    Private,
}

impl Held {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Ignored => "ignored by the host's rules",
            Self::GitDirectory => "a .git, or the like",
            Self::BareRepository => "part of an embedded bare repository",
            Self::Special => "a pipe, socket or device",
            Self::TooLarge => "too large",
            Self::TooDeep => "nested too deeply",
            Self::Unreadable => "unreadable",
            Self::Generated => "generated; name the path to include it",
            Self::Link => "a link",
            Self::Private => "it would land among your keys or Litterbox's own files",
        }
    }
}

/// A file or a whole directory that does not cross.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeldBack {
    #[serde(with = "records::raw_path")]
    pub path: PathBuf,
    pub why: Held,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub changes: Vec<Change>,
    pub held_back: Vec<HeldBack>,
    /// Why the base could not follow git, so that work of others may show as the box's.
    #[serde(skip)]
    pub stale_because: Option<Error>,
}

impl Record {
    /// Files that may be the box's real work, although they cannot cross.
    pub fn stranded(&self) -> impl Iterator<Item = &HeldBack> {
        self.held_back.iter().filter(|held| matches!(held.why, Held::TooLarge | Held::TooDeep | Held::Unreadable))
    }
}

pub struct Review {
    paths: Paths,
    name: BoxName,
    directory: PathBuf,
    project: PathBuf,
    /// An error only once it is needed, since the project may be gone.
    git: Result<Git>,
    store: Store,
    standing: OnceCell<Result<Option<git::standing::Standing>>>,
    _lock: Option<Lock>,
}

pub fn exists(paths: &Paths, name: &BoxName) -> bool {
    paths.private_copy(name).is_dir()
}

/// Follows no link beneath `root`.
pub fn has_path(root: &Path, path: &Path) -> bool {
    Tree::open(root).is_ok_and(|root| root.has(path))
}

pub fn ensure_exists(paths: &Paths, name: &BoxName) -> Result<()> {
    match exists(paths, name) {
        true => Ok(()),
        false if !definition::exists(paths, name) => Err(definition::unknown(paths, name)),
        false => Err(Error::new(format!("{name} has no private copy of a project"))
            .hint("a box with a project in review mode gets one when it is first entered")),
    }
}

/// Beside the review's directory, so that it outlasts a restore that replaces that.
pub fn lock_path(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.review(name).with_file_name(format!(".{name}.lock"))
}

pub fn lock(paths: &Paths, name: &BoxName) -> Result<Lock> {
    Lock::exclusive(&lock_path(paths, name))
}

pub fn is_busy(paths: &Paths, name: &BoxName) -> bool {
    matches!(Lock::try_exclusive(&lock_path(paths, name)), Ok(None))
}

pub fn ensure_free_within(paths: &Paths, name: &BoxName, time: Duration) -> Result<()> {
    let start = Instant::now();
    while is_busy(paths, name) && start.elapsed() < time {
        std::thread::sleep(Duration::from_millis(20));
    }
    (start.elapsed() < time)
        .then_some(())
        .ok_or_else(|| Error::new(format!("another command is at work on {name}")).hint("try again"))
}

/// Follows a project that has moved, and completes an operation that was killed.
pub fn catch_up(paths: &Paths, name: &BoxName) -> Result<()> {
    if !exists(paths, name) && !undo::has_interrupted(paths, name) {
        return Ok(());
    }
    let _lock = lock(paths, name)?;
    catch_up_locked(paths, name)
}

fn catch_up_locked(paths: &Paths, name: &BoxName) -> Result<()> {
    if let Some(project) = Definition::load(paths, name).ok().and_then(|definition| definition.project) {
        // A path that is refused leaves the copy with the project that it has.
        let _ = origin::follow(paths, name, &project.path);
    }
    undo::finish_interrupted(paths, name)
}

/// Where a copy lies while it is being made or removed.
fn partial(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.review(name).with_file_name(format!(".{name}.partial"))
}

/// Takes the copy away in one step. Half of one would read as the box's wish to delete the user's files.
pub fn discard(paths: &Paths, name: &BoxName) -> Result<()> {
    let (directory, partial) = (paths.review(name), partial(paths, name));
    backend::of_box(paths, name).remove_tree(&partial)?;
    if directory.exists() {
        let _lock = lock(paths, name)?;
        std::fs::rename(&directory, &partial).context(format_args!("cannot remove {}", directory.display()))?;
    }
    backend::of_box(paths, name).remove_tree(&partial)
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

fn shown(path: &Path) -> String {
    text::line(&path.to_string_lossy(), 300)
}

/// An error that names files.
fn conflict(what: &str, paths: &[PathBuf]) -> Error {
    const MAX_NAMED: usize = 50;
    Error::new(format!("{what}:\n  {}", text::first_few(paths.iter().map(|path| shown(path)), MAX_NAMED).join("\n  ")))
}

impl Review {
    pub fn open(paths: &Paths, name: &BoxName) -> Result<Self> {
        ensure_exists(paths, name)?;
        let lock = lock(paths, name)?;
        catch_up_locked(paths, name)?;
        mirror::refresh(paths, name, Part::Copy, &Wish::default())?;
        let review = Self { _lock: Some(lock), ..Self::unlocked(paths, name)? };
        origin::refresh(&review.directory, &review.project);
        review.sweep_if_due()?;
        Ok(review)
    }

    fn unlocked(paths: &Paths, name: &BoxName) -> Result<Self> {
        let project = manifest::project_of(&paths.review(name))?;
        let git = Git::of_box(paths, name, &project).map_err(|error| error.or_hint(how_to_follow(name)));
        Ok(Self::at(paths, name, paths.review(name), project, git))
    }

    fn at(paths: &Paths, name: &BoxName, directory: PathBuf, project: PathBuf, git: Result<Git>) -> Self {
        let (paths, name, store) = (paths.clone(), name.clone(), Store::at(&directory));
        Self { paths, name, store, directory, project, git, standing: OnceCell::new(), _lock: None }
    }

    pub fn git(&self) -> Result<&Git> {
        self.git.as_ref().map_err(Error::clone)
    }

    pub fn project(&self) -> &Path {
        &self.project
    }

    fn host(&self) -> Result<Tree> {
        Tree::open(&self.project).map_err(|error| error.hint(how_to_follow(&self.name)))
    }

    fn copy(&self) -> Result<Tree> {
        Tree::open(&self.directory.join(COPY))
    }

    fn save_manifest(&self, manifest: &Manifest) -> Result<()> {
        self.store.make_durable()?;
        manifest.save(&self.directory)
    }

    /// A generated directory is looked into only if it holds, or is, one of the `named` paths.
    pub fn capture(&self, named: &[PathBuf]) -> Result<Record> {
        let copy = self.copy()?;
        let generated = named
            .iter()
            .filter(|path| path.ancestors().any(|it| generated::is_generated(&copy, it) && it.parent().is_some()));
        let wish = Wish::of(generated.cloned());
        (!wish.named.is_empty()).then(|| mirror::refresh(&self.paths, &self.name, Part::Copy, &wish)).transpose()?;
        self.capture_as_needed(named, Contents::Kept)
    }

    /// Only which files have changed. It keeps no contents, so a box cannot fill the disk by way of it.
    pub fn survey(&self) -> Result<Record> {
        self.capture_as_needed(&[], Contents::Dropped)
    }

    fn capture_as_needed(&self, named: &[PathBuf], contents: Contents) -> Result<Record> {
        let record = self.capture_here(named, contents)?;
        match record.held_back.iter().any(|held| held.why == Held::Unreadable) {
            true => {
                let as_root = job::as_box_root(&self.paths, &self.name, &job::Job::Capture(named.to_vec(), contents))?;
                Ok(Record { stale_because: record.stale_because, ..as_root })
            }
            false => Ok(record),
        }
    }

    /// `None` if it is over [`MAX_TEXT_BYTES`]. A link's content is its target.
    pub fn content(&self, entry: &Entry) -> Result<Option<Vec<u8>>> {
        self.store.text(entry).map_err(|error| manifest::with_rescue(error, &self.directory))
    }
}

fn how_to_follow(name: &BoxName) -> String {
    format!("if it has moved, run this command in its new place, or set `project.path` with `litterbox edit {name}`")
}
