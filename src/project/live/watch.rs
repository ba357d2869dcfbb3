//! Finds the risky files that appeared or changed in a shared project.
//!
//! Reads hostile input: the box may still be writing, so no file is read through a link.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;
use rustix::fs::{CWD, OFlags, ResolveFlags};

use super::guards;
use super::walk::walk;
use crate::definition::project::Project;
use crate::error::Result;
use crate::host::git::Git;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::risk::{Rules, Side};
use crate::project::{Kind, is_git_name};

const MAX_CONTENT_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Seen {
    /// A box can set a file's mtime back, but not its ctime.
    File { kind: Kind, inode: u64, changed: (i64, i64) },
    /// Reported as a whole, for this reason.
    Whole { why: &'static str, inode: u64 },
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
        let mut risky = Vec::new();
        for (path, now) in look(&self.root, &self.private)? {
            let reasons = match (self.before.get(&path), now) {
                (Some(before), now) if *before == now => continue,
                (_, Seen::Whole { why, .. }) => vec![why.to_owned()],
                (before, Seen::File { kind, .. }) => {
                    let before = match before {
                        Some(&Seen::File { kind, .. }) => Some(Side { kind, content: None }),
                        _ => None,
                    };
                    let content = content(&self.root.join(&path), kind);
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
        let whole = |why| Seen::Whole { why, inode: found.ino() };
        let seen = if path.file_name().is_some_and(is_git_name) {
            whole("a new git directory, whose hooks and settings git runs")
        } else if private.matched(path, found.is_dir() || found.is_symlink()).is_ignore() {
            whole("not private to the box, since it was missing at the start")
        } else if found.is_dir() {
            return true;
        } else if path.ends_with("HEAD") && root.join(path.with_file_name("objects")).is_dir() {
            whole("a bare repository, whose settings git runs")
        } else {
            Seen::File { kind: kind(found), inode: found.ino(), changed: (found.ctime(), found.ctime_nsec()) }
        };
        all.insert(path.to_owned(), seen);
        false
    })?;
    all.extend(unreadable.into_iter().map(|path| (path, Seen::Whole { why: "cannot be read", inode: 0 })));
    Ok(all)
}

fn kind(found: &Metadata) -> Kind {
    match found.mode() & 0o111 {
        _ if found.is_symlink() => Kind::Link,
        0 => Kind::File,
        _ => Kind::Executable,
    }
}

fn content(path: &Path, kind: Kind) -> Option<Vec<u8>> {
    let open = |path: &Path, flags| {
        rustix::fs::openat2(CWD, path, flags | OFlags::CLOEXEC, rustix::fs::Mode::empty(), ResolveFlags::NO_SYMLINKS)
            .ok()
    };
    if kind == Kind::Link {
        let parent = open(path.parent()?, OFlags::PATH)?;
        return Some(rustix::fs::readlinkat(parent, path.file_name()?, Vec::new()).ok()?.into_bytes());
    }
    let file = File::from(open(path, OFlags::RDONLY | OFlags::NONBLOCK)?);
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_CONTENT_BYTES)?;
    let mut bytes = Vec::new();
    file.take(MAX_CONTENT_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}
