//! Finds the risky files that appeared or changed in a shared project.
//!
//! Reads hostile input: the box may still be writing, so no file is read through a link.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;

use super::{guards, walk};
use crate::definition::project::Project;
use crate::error::Result;
use crate::host::git::Git;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::descent::is_dir;
use crate::project::risk::{Rules, Side};
use crate::project::tree::{self, Stamp, Tree};
use crate::project::{Kind, is_git_name};

const MAX_CONTENT_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Seen {
    File {
        kind: Kind,
        stamp: Stamp,
    },
    /// Reported as a whole, for this reason.
    Whole {
        why: &'static str,
        inode: u64,
    },
}

pub struct Watch {
    root: PathBuf,
    rules: Rules,
    private: Gitignore,
    before: BTreeMap<PathBuf, Seen>,
}

impl Watch {
    /// The box must be running, so that the mount points of its private directories are there.
    pub fn begin(paths: &Paths, name: &BoxName, project: &Project) -> Result<Self> {
        let git = Git::of_box(paths, name, &project.path)?;
        let root = git.directory().to_owned();
        let (rules, private) = (Rules::load(paths, &git)?, guards::private_patterns(project)?);
        let before = look(&root, &private)?;
        Ok(Self { root, rules, private, before })
    }

    /// Each risky path with its reasons.
    pub fn finish(self) -> Result<Vec<(PathBuf, String)>> {
        let (tree, mut risky) = (Tree::open(&self.root)?, Vec::new());
        for (path, now) in look(&self.root, &self.private)? {
            let reasons = match (self.before.get(&path), now) {
                (Some(before), now) if *before == now => continue,
                (_, Seen::Whole { why, .. }) => vec![why.to_owned()],
                (before, Seen::File { kind, .. }) => {
                    let before = match before {
                        Some(&Seen::File { kind, .. }) => Some(Side { kind, content: None }),
                        _ => None,
                    };
                    let content = content(&tree, &path, kind);
                    self.rules.reasons(&path, before, Some(Side { kind, content: content.as_deref() }))
                }
            };
            risky.extend((!reasons.is_empty()).then(|| (path, reasons.join("; "))));
        }
        Ok(risky)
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
        let whole = |why| Seen::Whole { why, inode: found.st_ino };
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
    all.extend(unreadable.into_iter().map(|path| (path, Seen::Whole { why: "cannot be read", inode: 0 })));
    Ok(all)
}

fn content(tree: &Tree, path: &Path, kind: Kind) -> Option<Vec<u8>> {
    let bytes = if kind == Kind::Link { tree.link_target(path).ok() } else { tree.read(path, MAX_CONTENT_BYTES + 1) };
    bytes.filter(|bytes| bytes.len() as u64 <= MAX_CONTENT_BYTES)
}
