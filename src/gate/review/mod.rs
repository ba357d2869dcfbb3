//! The review gate: a box works on a private copy, and only recorded, shown bytes cross to the host.
//!
//! Reads hostile input: the copy. It is opened beneath a directory handle, no link in it is followed, and git
//! is never run in it. The *base* is what the copy and the host last had in common.

mod capture;
mod copy;
pub mod git;
mod ignores;
mod journal;
mod manifest;
pub mod risk;
mod store;
mod sync;
#[cfg(test)]
mod tests;
mod transfer;
mod tree;
mod view;
mod walk;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use copy::create;
pub use ignores::Ignores;
pub use store::MAX_TEXT_BYTES;
pub use sync::Synced;
pub use view::View;
pub use walk::{is_git_name, is_version_control};

use crate::engine;
use crate::error::{Context, Error, Result};
use crate::host::file::Lock;
use crate::host::git::Git;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::text;
use manifest::Manifest;
use store::Store;
use tree::Tree;

const COPY: &str = "tree";
/// What captures that were never recorded may leave in the store.
const UNSWEPT_BYTES: u64 = 64 << 20;
const RECORD: &str = "record";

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
    /// Where the store's pack has the content, if it has.
    packed_at: Option<u64>,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.hash) == (other.kind, other.hash)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    #[serde(with = "store::raw_path")]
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
        }
    }
}

/// A file or a whole directory that does not cross.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeldBack {
    #[serde(with = "store::raw_path")]
    pub path: PathBuf,
    pub why: Held,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub changes: Vec<Change>,
    pub held_back: Vec<HeldBack>,
}

impl Record {
    /// Files that may be the box's real work, although they cannot cross.
    pub fn stranded(&self) -> impl Iterator<Item = &HeldBack> {
        self.held_back.iter().filter(|held| matches!(held.why, Held::TooLarge | Held::TooDeep | Held::Unreadable))
    }

    /// Whether dropping the copy would lose no edit.
    pub fn is_settled(&self) -> bool {
        self.changes.is_empty() && self.stranded().next().is_none()
    }
}

/// What may have to be done with the power of the box's root: files made under sudo are closed to the user.
#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Job {
    Capture,
    Sync,
}

pub struct Review {
    directory: PathBuf,
    project: PathBuf,
    /// An error only once it is needed, since the project may be gone.
    git: Result<Git>,
    store: Store,
    _lock: Option<Lock>,
}

pub fn exists(paths: &Paths, name: &BoxName) -> bool {
    paths.private_copy(name).is_dir()
}

/// Beside the review's directory, so that it outlasts a restore that replaces that.
pub fn lock(paths: &Paths, name: &BoxName) -> Result<Lock> {
    Lock::exclusive(&paths.review(name).with_file_name(format!(".{name}.lock")))
}

pub fn has_interrupted_apply(paths: &Paths, name: &BoxName) -> bool {
    journal::is_in(&paths.review(name))
}

/// Completes an apply that was killed, before its journal is saved away or dropped.
pub fn finish_interrupted(paths: &Paths, name: &BoxName) -> Result<()> {
    if !has_interrupted_apply(paths, name) {
        return Ok(());
    }
    let _lock = lock(paths, name)?;
    let review = Review::of_box(paths, name)?;
    if review.project.is_dir() { review.finish_interrupted() } else { Ok(()) }
}

/// Where a copy lies while it is being made or removed.
fn partial(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.review(name).with_file_name(format!(".{name}.partial"))
}

/// Takes the copy away in one step. Half of one would read as the box's wish to delete the user's files.
pub fn discard(paths: &Paths, name: &BoxName) -> Result<()> {
    let (directory, partial) = (paths.review(name), partial(paths, name));
    engine::box_files::remove_box_tree(&partial)?;
    if directory.exists() {
        let _lock = lock(paths, name)?;
        std::fs::rename(&directory, &partial).context(format_args!("cannot remove {}", directory.display()))?;
    }
    engine::box_files::remove_box_tree(&partial)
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

impl Review {
    pub fn open(paths: &Paths, name: &BoxName) -> Result<Self> {
        if !exists(paths, name) {
            return Err(Error::new(format!("{name} has no private copy of a project"))
                .hint("a box with a project in review mode gets one when it is first entered"));
        }
        let lock = lock(paths, name)?;
        let review = Self { _lock: Some(lock), ..Self::of_box(paths, name)? };
        review.finish_interrupted()?;
        if review.store.loose_bytes() > UNSWEPT_BYTES {
            review.drop_unneeded(&store::load(&review.directory.join(RECORD))?.unwrap_or_default())?;
        }
        Ok(review)
    }

    fn of_box(paths: &Paths, name: &BoxName) -> Result<Self> {
        Self::at(&paths.review(name), |project| Git::of_box(paths, name, project))
    }

    fn at(directory: &Path, git: impl FnOnce(&Path) -> Result<Git>) -> Result<Self> {
        let (project, store) = (manifest::project_of(directory)?, Store::at(directory));
        Ok(Self { directory: directory.to_owned(), git: git(&project), project, store, _lock: None })
    }

    pub fn git(&self) -> Result<&Git> {
        self.git.as_ref().map_err(Error::clone)
    }

    pub fn project(&self) -> &Path {
        &self.project
    }

    fn host(&self) -> Result<Tree> {
        Tree::open(&self.project).map_err(|error| error.hint("move the project back there"))
    }

    fn copy(&self) -> Result<Tree> {
        Tree::open(&self.directory.join(COPY))
    }

    pub fn capture(&self) -> Result<Record> {
        let record = self.capture_here()?;
        match record.held_back.iter().any(|held| held.why == Held::Unreadable) {
            true => self.as_box_root("capture"),
            false => Ok(record),
        }
    }

    /// Brings the host's newer files into the copy, merged with the box's own edits.
    pub fn sync_files(&mut self) -> Result<Synced> {
        self.sync_here().or_else(|_| self.as_box_root("sync"))
    }

    fn as_box_root<T: DeserializeOwned>(&self, job: &str) -> Result<T> {
        let git = serde_json::to_string(self.git()?).context("cannot name the project's repository")?;
        let arguments = ["review-job".as_ref(), job.as_ref(), self.directory.as_ref(), git.as_ref()];
        let printed = engine::box_files::run_own_as_box_root(&arguments)?;
        postcard::from_bytes::<Result<T>>(&printed).context("cannot read the box's files as its root")?
    }

    /// The other side of [`Self::as_box_root`], whose caller holds the lock.
    pub fn run_job(directory: &Path, git: &str, job: Job) -> Result<Vec<u8>> {
        let review = Self::at(directory, |_| serde_json::from_str(git).context("cannot read the repository's name"));
        match job {
            Job::Capture => postcard::to_stdvec(&review.and_then(|review| review.capture_here())),
            Job::Sync => postcard::to_stdvec(&review.and_then(|review| review.sync_here())),
        }
        .context("cannot report the result")
    }

    /// Notes that this was shown, and drops the contents that nothing needs any more.
    pub fn save_record(&self, record: &Record) -> Result<()> {
        store::save(&self.directory.join(RECORD), record)?;
        self.drop_unneeded(record)
    }

    fn drop_unneeded(&self, record: &Record) -> Result<()> {
        let mut unneeded = self.store.loose()?;
        let recorded = record.changes.iter().flat_map(|change| [change.before, change.after]).flatten();
        for entry in recorded.chain(self.undoable_entries()?) {
            unneeded.remove(&entry.hash);
        }
        if !unneeded.is_empty() {
            for known in Manifest::load(&self.directory)?.files.values() {
                unneeded.remove(&known.entry.hash);
            }
        }
        unneeded.iter().try_for_each(|hash| self.store.remove(hash))
    }

    /// The last record that was shown, less what has been applied since. `None` once an apply has used it up.
    pub fn saved_record(&self) -> Result<Option<Record>> {
        let Some(mut record) = store::load::<Record>(&self.directory.join(RECORD))? else { return Ok(None) };
        let manifest = Manifest::load(&self.directory)?;
        let gone: Vec<Change> = record.changes.extract_if(.., |it| manifest.base(&it.path) != it.before).collect();
        self.hold_back_ignored(&mut record, &Ignores::of(self.git()?)?)?;
        capture::hold_back_bare_repositories(&mut record, &self.host()?);
        Ok((!record.changes.is_empty() || !self.last_apply_took_any(&gone)?).then_some(record))
    }

    /// `None` if it is over [`MAX_TEXT_BYTES`]. A link's content is its target.
    pub fn content(&self, entry: &Entry) -> Result<Option<Vec<u8>>> {
        self.store.text(entry)
    }
}
