//! The log of operations that changed files, with the bytes that each replaced. It outlasts boxes and restores.

mod perform;
mod released;
mod restored;
mod reverse;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub use perform::{Done, has_interrupted};
pub(super) use perform::{Draft, Logged, Tracks, finish_here, finish_interrupted, lock_project};
use released::adopt_released;
pub use restored::note_restored;
pub(super) use reverse::reverse_here;
pub use reverse::{Reversed, reverse};

use super::records;
use super::store::Store;
use super::tree::Tree;
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::name::BoxName;

pub const KEPT_DAYS: u64 = 30;
pub const MAX_BYTES: u64 = 10 << 30;
const ID_DIGITS: usize = 8;
const SUMMARY: &str = "summary";
const STEPS: &str = "steps";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    Apply,
    Sync,
    Cp,
    Undo,
    Discard,
}

impl Command {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Apply => "apply",
            Self::Sync => "sync",
            Self::Cp => "cp",
            Self::Undo => "undo",
            Self::Discard => "discard",
        }
    }
}

/// The directory whose files an operation changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    Host(#[serde(with = "records::raw_path")] PathBuf),
    Copy,
    Home,
}

impl Place {
    pub(super) fn part(&self) -> super::mirror::Part {
        if *self == Self::Home { super::mirror::Part::Home } else { super::mirror::Part::Copy }
    }

    pub(super) fn open(&self, paths: &Paths, name: &BoxName) -> Result<Tree> {
        match self {
            Self::Host(root) => Tree::open_real(root),
            Self::Copy => Tree::open(&paths.private_copy(name)),
            Self::Home => Tree::open(&paths.home(name)),
        }
    }
}

/// How a box's branch moved.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BranchMove {
    /// Empty for the project's own repository.
    #[serde(with = "records::raw_path")]
    pub submodule: PathBuf,
    /// Its full name. Empty for a detached HEAD.
    pub branch: String,
    /// Empty for a branch without commits.
    pub from: String,
    pub to: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    pub command: Command,
    pub name: BoxName,
    /// A real path.
    #[serde(with = "records::raw_path")]
    pub project: PathBuf,
    pub place: Place,
    pub time: SystemTime,
    kept_until: SystemTime,
    pub files: usize,
    /// For an undo, the operation that it took back.
    pub reverses: Option<String>,
    pub moves: Vec<BranchMove>,
}

impl Summary {
    pub(super) fn new(command: Command, name: &BoxName, project: &Path, place: Place) -> Self {
        let (name, project, time) = (name.clone(), file::resolved(project), SystemTime::now());
        let kept_until = time + Duration::from_secs(KEPT_DAYS * 24 * 3600);
        Self { command, name, project, place, time, kept_until, files: 0, reverses: None, moves: Vec::new() }
    }

    pub(super) fn with_moves(self, moves: Vec<BranchMove>) -> Self {
        Self { moves, ..self }
    }
}

#[derive(Debug, Clone)]
pub struct Operation {
    pub id: String,
    pub summary: Summary,
    pub is_undone: bool,
    directory: PathBuf,
}

pub fn log_directory(paths: &Paths) -> PathBuf {
    paths.data.join("undo")
}

fn is_id(word: &str) -> bool {
    word.len() == ID_DIGITS && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn ids(paths: &Paths) -> Result<Vec<String>> {
    Ok(file::names_in(&log_directory(paths))?.into_iter().filter(|name| is_id(name)).collect())
}

impl Operation {
    /// `None` if there is no such operation. Whether it is undone is left out.
    fn load(paths: &Paths, id: &str) -> Result<Option<Self>> {
        let directory = log_directory(paths).join(id);
        let summary = is_id(id).then(|| records::load(&directory.join(SUMMARY))).transpose()?.flatten();
        Ok(summary.map(|summary| Self { id: id.to_owned(), summary, is_undone: false, directory }))
    }

    pub fn find(paths: &Paths, id: &str) -> Result<Self> {
        Self::load(paths, id)?;
        list(paths)?.into_iter().find(|operation| operation.id == id).ok_or_else(|| {
            Error::new(format!("there is no operation {}", crate::text::line(id, 2 * ID_DIGITS)))
                .hint(format!("`litterbox undo --list` shows those of the last {KEPT_DAYS} days"))
        })
    }

    fn store(&self) -> Store {
        Store::packing_all(&self.directory)
    }

    fn steps(&self) -> Result<Vec<Logged>> {
        let path = self.directory.join(STEPS);
        records::load(&path)?.ok_or_else(|| Error::new(format!("{} is missing", path.display())))
    }

    /// The files that it changed.
    pub fn paths(&self) -> Result<Vec<PathBuf>> {
        Ok(self.steps()?.into_iter().filter(|it| it.step.changes_file()).map(|it| it.step.path).collect())
    }

    pub fn bytes(&self) -> u64 {
        self.store().added_bytes() + self.directory.join(STEPS).metadata().map_or(0, |found| found.len())
    }

    /// Whether a plain `undo` may choose it.
    pub fn is_in_effect(&self) -> bool {
        !self.is_undone && self.summary.command != Command::Undo
    }
}

/// Newest first. One that is damaged does not hide the others.
pub fn list(paths: &Paths) -> Result<Vec<Operation>> {
    let mut all: Vec<Operation> = ids(paths)?.iter().filter_map(|id| Operation::load(paths, id).ok()?).collect();
    all.sort_by_key(|operation| std::cmp::Reverse(operation.summary.time));
    let mut undone = HashSet::new();
    for operation in &mut all {
        operation.is_undone = undone.contains(&operation.id);
        undone.extend(operation.summary.reverses.clone().filter(|_| !operation.is_undone));
    }
    Ok(all)
}

/// Drops what is too old, and then the oldest until the rest fits in `max_bytes`. The newest may be of any size.
/// Returns the operations that went.
pub fn expire(paths: &Paths, max_bytes: u64) -> Result<Vec<Operation>> {
    let (now, mut bytes, mut dropped) = (SystemTime::now(), 0, Vec::new());
    for (index, operation) in list(paths)?.into_iter().enumerate() {
        bytes += operation.bytes();
        let is_due = operation.summary.kept_until < now || (index > 0 && bytes > max_bytes);
        if is_due && !perform::mark(paths, &operation.summary.name, &operation.id).exists() {
            // Without its summary it is gone, whatever becomes of the rest.
            file::remove_if_present(&operation.directory.join(SUMMARY))?;
            dropped.push(operation);
        }
    }
    for directory in ids(paths)?.iter().map(|id| log_directory(paths).join(id)) {
        if !directory.join(SUMMARY).exists() {
            file::remove_if_present(&directory)?;
        }
    }
    Ok(dropped)
}

/// For a project that has moved.
pub(super) fn follow(paths: &Paths, old: &Path, new: &Path) -> Result<()> {
    for Operation { mut summary, directory, .. } in list(paths)?.into_iter().filter(|it| it.summary.project == old) {
        summary.project = new.to_owned();
        if let Place::Host(root) = &mut summary.place
            && let Ok(inside) = root.strip_prefix(old)
        {
            *root = new.join(inside);
        }
        records::save(&directory.join(SUMMARY), &summary)?;
    }
    Ok(())
}

pub fn rename_box(paths: &Paths, old: &BoxName, new: &BoxName) -> Result<()> {
    for Operation { summary, directory, .. } in list(paths)?.into_iter().filter(|it| it.summary.name == *old) {
        records::save(&directory.join(SUMMARY), &Summary { name: new.clone(), ..summary })?;
    }
    Ok(())
}

fn publish(draft: &Path, directory: &Path) -> Result<()> {
    let published = fs::rename(draft, directory).and_then(|()| file::sync_name(directory));
    published.context(format_args!("cannot write {}", directory.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operation_is_kept_for_thirty_days() {
        let home = tempfile::tempdir().unwrap();
        let paths = Paths::beneath(home.path());
        for (id, days) in [("00000029", 29), ("00000031", 31)] {
            let new = Summary::new(Command::Cp, &"a".parse().unwrap(), home.path(), Place::Home);
            let aged = Summary { kept_until: new.kept_until - Duration::from_secs(days * 24 * 3600), ..new };
            Draft::new(&paths).unwrap().log(&paths, id.to_owned(), aged, &[]).unwrap();
        }
        assert_eq!(expire(&paths, MAX_BYTES).unwrap().len(), 1);
        assert_eq!(ids(&paths).unwrap(), ["00000029"]);
    }
}
