//! Finds the risky files that appeared or changed in a shared project.
//!
//! Reads hostile input: the box may still be writing, so no file is read through a link.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;
use serde::{Deserialize, Serialize};

use super::{guards, walk};
use crate::definition::project::Project;
use crate::error::{Context, Error, Result};
use crate::host::git::Git;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::descent::is_dir;
use crate::project::risk::{Rules, Side};
use crate::project::tree::{self, Stamp, Tree};
use crate::project::{Kind, bytes_of, is_git_name, path_of, records};

const MAX_CONTENT_BYTES: u64 = 4 << 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Seen {
    File {
        kind: Kind,
        stamp: Stamp,
    },
    /// Reported as a whole, for this reason.
    Whole {
        why: String,
        inode: u64,
    },
}

pub struct Watch {
    root: PathBuf,
    /// The project's path and private patterns, as they were at the beginning.
    project: (PathBuf, Vec<String>),
    rules: Rules,
    private: Gitignore,
    before: BTreeMap<PathBuf, Seen>,
}

#[derive(Default)]
pub struct Found {
    pub changed: Vec<PathBuf>,
    pub deleted: Vec<PathBuf>,
    /// Those of `changed` that are risky, with their reasons.
    pub risky: Vec<(PathBuf, String)>,
}

/// A [`Watch`] whose rules are being loaded, which takes two runs of git.
pub struct Preparing(std::thread::JoinHandle<Result<Watch>>);

impl Preparing {
    pub fn new(paths: &Paths, name: &BoxName, project: &Project) -> Result<Self> {
        let (paths, name, project) = (paths.clone(), name.clone(), project.clone());
        let thread = std::thread::Builder::new().spawn(move || Watch::of_nothing(&paths, &name, &project));
        thread.map(Self).context("cannot watch the project")
    }

    /// The box must be running, so that the mount points of its private directories are there.
    pub fn begin(self) -> Result<Watch> {
        let watch = self.0.join().map_err(|_| Error::new("cannot watch the project"))??;
        Ok(Watch { before: look(&watch.root, &watch.private)?, ..watch })
    }
}

impl Watch {
    fn of_nothing(paths: &Paths, name: &BoxName, project: &Project) -> Result<Self> {
        let git = Git::of_box(paths, name, &project.path)?;
        let (rules, private) = (Rules::load(paths, &git)?, guards::private_patterns(project)?);
        let project = (project.path.clone(), project.private.clone());
        Ok(Self { root: git.directory().to_owned(), project, rules, private, before: BTreeMap::new() })
    }

    pub fn save(&self, file: &Path) -> Result<()> {
        let before = Vec::from_iter(self.before.iter().map(|(path, seen)| (bytes_of(path), seen)));
        records::save(file, &(&self.project, before))
    }

    pub fn resume(paths: &Paths, name: &BoxName, file: &Path) -> Result<Option<Self>> {
        let Some(((path, private), before)) = records::load::<(_, Vec<(Vec<u8>, Seen)>)>(file)? else {
            return Ok(None);
        };
        let before = before.into_iter().map(|(path, seen)| (path_of(&path).to_owned(), seen)).collect();
        Ok(Some(Self { before, ..Self::of_nothing(paths, name, &Project { path, private, ..Project::default() })? }))
    }

    /// What has changed since the beginning, or since the last call.
    pub fn advance(&mut self) -> Result<Found> {
        let (tree, now) = (Tree::open(&self.root)?, look(&self.root, &self.private)?);
        let is_gone = |(path, seen): &(&PathBuf, &Seen)| matches!(seen, Seen::File { .. }) && !now.contains_key(*path);
        let deleted = self.before.iter().filter(is_gone).map(|(path, _)| path.clone()).collect();
        let mut found = Found { deleted, ..Found::default() };
        for (path, now) in &now {
            let reasons = match (self.before.get(path), now) {
                (Some(before), now) if before == now => continue,
                (_, Seen::Whole { why, .. }) => vec![why.clone()],
                (before, &Seen::File { kind, .. }) => {
                    let before = match before {
                        Some(&Seen::File { kind, .. }) => Some(Side { kind, content: None }),
                        _ => None,
                    };
                    let content = content(&tree, path, kind);
                    self.rules.reasons(path, before, Some(Side { kind, content: content.as_deref() }))
                }
            };
            found.risky.extend((!reasons.is_empty()).then(|| (path.clone(), reasons.join("; "))));
            found.changed.push(path.clone());
        }
        self.before = now;
        Ok(found)
    }
}

fn look(root: &Path, private: &Gitignore) -> Result<BTreeMap<PathBuf, Seen>> {
    let mut all = BTreeMap::new();
    let unreadable = walk(root, |path, found| {
        let kind = match tree::kind_of(found).unwrap_or(Kind::File) {
            // A file of the box's root is another user's, which we run by the other bits.
            Kind::File if found.st_mode & 0o111 != 0 => Kind::Executable,
            kind => kind,
        };
        let whole = |why: &str| Seen::Whole { why: why.to_owned(), inode: found.st_ino };
        let seen = if path.file_name().is_some_and(is_git_name) {
            whole("a new git directory, whose hooks and settings git runs")
        } else if private.matched(path, is_dir(found) || kind == Kind::Link).is_ignore() {
            whole("not private to the box, since it was missing at the start")
        } else if is_dir(found) {
            return true;
        } else if path.ends_with("HEAD") && root.join(path.with_file_name("objects")).is_dir() {
            whole("a bare repository, whose settings git runs")
        } else {
            Seen::File { kind, stamp: Stamp::of(found) }
        };
        all.insert(path.to_owned(), seen);
        false
    })?;
    all.extend(unreadable.into_iter().map(|path| (path, Seen::Whole { why: "cannot be read".to_owned(), inode: 0 })));
    Ok(all)
}

fn content(tree: &Tree, path: &Path, kind: Kind) -> Option<Vec<u8>> {
    let bytes = if kind == Kind::Link { tree.link_target(path).ok() } else { tree.read(path, MAX_CONTENT_BYTES + 1) };
    bytes.filter(|bytes| bytes.len() as u64 <= MAX_CONTENT_BYTES)
}
