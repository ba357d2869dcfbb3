//! The parts of a fork that concern a private copy: its records, and a branch of its own.
//!
//! Reads hostile input: the new copy, which no box is running on yet.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::descent::is_dir;
use super::git::box_refs::{self, HEADS};
use super::mirror::{self, Part, Wish};
use super::tree::{self, Tree};
use super::{COPY, path_of, saved_record, store};
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::name::{self, BoxName};

/// A git that was at work in the running box has left them.
const LOCKS: [&str; 4] = ["index.lock", "HEAD.lock", "config.lock", "packed-refs.lock"];

/// All but the copy itself, and what was last shown. The caller holds the review lock of `from`.
///
/// None of these files is changed once it has its name, so both boxes can have the same ones.
pub fn share_records(paths: &Paths, from: &BoxName, to: &BoxName) -> Result<()> {
    for directory in ["", store::OBJECTS] {
        let (from, to) = (paths.review(from).join(directory), paths.review(to).join(directory));
        file::create_private_dir(&to)?;
        let is_shared =
            |name: &&String| ![COPY, store::OBJECTS, store::INCOMING, saved_record::RECORD].contains(&name.as_str());
        for name in file::names_in(&from)?.iter().filter(is_shared).filter(|name| from.join(name).is_file()) {
            let (from, to) = (from.join(name), to.join(name));
            fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop)).context(to.display())?;
        }
    }
    Ok(())
}

pub fn remove_git_locks(paths: &Paths, name: &BoxName) -> Result<()> {
    let (copy, _lock) = (Tree::open(&paths.private_copy(name))?, super::lock(paths, name)?);
    let remove = || LOCKS.iter().for_each(|lock| _ = copy.unlink(&Path::new(".git").join(lock), AtFlags::empty()));
    mirror::writing(paths, name, Part::Copy, &Wish::default(), || {
        remove();
        Ok(())
    })
}

/// Does what `git switch -c` would. Returns the branch's name, or `None` if the copy is no repository.
pub fn start_branch(paths: &Paths, name: &BoxName) -> Result<Option<BoxName>> {
    let _lock = super::lock(paths, name)?;
    mirror::writing(paths, name, Part::Copy, &Wish::default(), || start_branch_here(paths, name))
}

fn start_branch_here(paths: &Paths, name: &BoxName) -> Result<Option<BoxName>> {
    let copy = Tree::open(&paths.private_copy(name))?;
    if !copy.has(".git".as_ref()) {
        return Ok(None);
    }
    let is_rebasing = [".git/rebase-merge", ".git/rebase-apply"].iter().any(|state| copy.has(state.as_ref()));
    let position = box_refs::position(&copy).filter(|_| !is_rebasing);
    let position = position.ok_or_else(|| Error::new("git is in a rebase there, or keeps its branches in a table"))?;
    let branch = name::first_free(name.as_str(), "fork", |it: &BoxName| box_refs::is_free(&copy, it.as_str()))?;
    let mut files = Vec::new();
    if let Some(head) = &position.head {
        let (none, now) = ("0".repeat(head.len()), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        // This line is how `apply` and `sync` know which branch of the host's it belongs to.
        let start = position.branch.as_ref().unwrap_or(head);
        let made = format!("{none} {head} Litterbox <litterbox@localhost> {now} +0000\tbranch: Created from {start}\n");
        files.extend([(format!("logs/{HEADS}{branch}"), made), (format!("{HEADS}{branch}"), format!("{head}\n"))]);
    }
    files.push(("HEAD".to_owned(), format!("ref: {HEADS}{branch}\n")));
    let written = files.iter().try_for_each(|(path, text)| write(&copy, &Path::new(".git").join(path), text));
    written.context("cannot write in its .git").map(|()| Some(branch))
}

fn write(copy: &Tree, path: &Path, text: &str) -> io::Result<()> {
    let (parent, name) = tree::split(path);
    let (directory, new) = (copy.make_directories(parent)?, format!("litterbox-{}.lock", file::random_hex()));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(rustix::fs::openat(&directory, &new, flags, Mode::from_raw_mode(0o644))?).write_all(text.as_bytes())?;
    Ok(rustix::fs::renameat(&directory, &new, &directory, name)?)
}

/// Whether a file at or beneath `path` has been written since. What cannot be told counts.
pub fn is_written(root: &Path, path: &Path, since: SystemTime) -> bool {
    let Ok(tree) = Tree::open(root) else { return true };
    let (since, mut waiting) =
        (since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(), vec![path.to_owned()]);
    while let Some(path) = waiting.pop() {
        match tree.stat(&path) {
            Ok(stat) if is_dir(&stat) => {
                let Ok(entries) = tree.beneath(&path, OFlags::DIRECTORY).and_then(rustix::fs::Dir::new) else {
                    return true;
                };
                let entries = entries.map_while(Result::ok).filter(|it| ![c".", c".."].contains(&it.file_name()));
                waiting.extend(entries.map(|entry| path.join(path_of(entry.file_name().to_bytes()))));
            }
            Ok(stat) if Duration::new(stat.st_ctime as u64, stat.st_ctime_nsec as u32) <= since => {}
            Err(Errno::NOENT) => {}
            _ => return true,
        }
    }
    false
}
