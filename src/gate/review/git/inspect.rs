//! The gate's checks, on one commit.
//!
//! Reads hostile input: commits that a box made, once they have passed fsck.

use std::cell::Cell;
use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Repository, items, path_of, shown};
use crate::error::{Error, Result};
use crate::gate::review::risk::{Rules, Side};
use crate::gate::review::{Ignores, Kind, MAX_TEXT_BYTES, is_git_name};
use crate::host::paths::Paths;

/// Over all commits together.
const MAX_FILES: usize = 20_000;
const REPOSITORY_PARTS: [&str; 4] = ["head", "objects", "refs", "commondir"];

/// All its text is safe to show.
pub struct Commit {
    pub id: String,
    /// The author and the subject.
    pub title: String,
    /// Each as git's letter for the change, and the path.
    pub files: Vec<String>,
    pub risks: Vec<String>,
}

pub struct Inspector<'a> {
    held: &'a Repository,
    rules: Rules,
    ignores: Ignores,
    tracked: HashSet<PathBuf>,
    files_left: Cell<usize>,
}

impl<'a> Inspector<'a> {
    pub fn new(paths: &Paths, project: &Repository, held: &'a Repository) -> Result<Self> {
        let tracked = items(&project.run(&["ls-files", "-z"])?).map(|path| path_of(path).to_owned()).collect();
        Ok(Self {
            held,
            rules: Rules::load(paths, &project.git)?,
            ignores: Ignores::of(&project.git)?,
            tracked,
            files_left: MAX_FILES.into(),
        })
    }

    /// `line` is a commit's id and then its parents'. A merge answers for how it differs from each, since the box
    /// chooses their order.
    pub fn commit(&self, line: &str) -> Result<Commit> {
        let mut ids = line.split(' ');
        let (id, parents): (&str, Vec<&str>) = (ids.next().unwrap_or_default(), ids.collect());
        let refuse = |path: &Path, why: &str| {
            Error::new(format!(
                "commit {id:.12} holds {}, {why}; no commit was taken",
                shown(path.as_os_str().as_bytes())
            ))
            .hint("take it out of that commit in the box, as with `git rebase -i`")
        };
        let compare = ["diff-tree", "-r", "-z", "--no-renames", "--no-commit-id", "--ignore-submodules=none"];
        let mut listed = Vec::new();
        for parent in parents.iter().chain(parents.is_empty().then_some(&"--root")) {
            let more = self.held.run(&[&compare[..], &[parent, id]].concat())?;
            let left = self.files_left.get().checked_sub(items(&more).count() / 2 + 1);
            self.files_left.set(left.ok_or_else(|| {
                Error::new(format!("the commits change more than {MAX_FILES} files")).hint("push them instead")
            })?);
            listed.extend(more);
        }
        let changes: Vec<&[u8]> = items(&listed).collect();
        let (changes, _) = changes.as_chunks();
        let (mut files, mut risks, mut added) = (Vec::new(), Vec::new(), Vec::new());
        for [summary, name] in changes {
            let (summary, path) = (String::from_utf8_lossy(summary), path_of(name));
            let fields: Vec<&str> = summary.trim_start_matches(':').split(' ').collect();
            let [old_mode, new_mode, old_id, new_id, letter] = fields[..] else {
                return Err(Error::new(format!("cannot read the changes of commit {id:.12}")));
            };
            if letter != "D" {
                if path.iter().any(is_git_name) {
                    return Err(refuse(path, "which git could take for its own directory"));
                }
                if !self.tracked.contains(path) && self.ignores.covers(path, new_mode == "160000") {
                    return Err(refuse(path, "which the host ignores"));
                }
                added.push(path);
            }
            let (before, after) = (self.blob(old_mode, old_id)?, self.blob(new_mode, new_id)?);
            let mut reasons = self.rules.reasons(path, before.as_ref().map(side), after.as_ref().map(side));
            reasons.extend((new_mode == "160000").then(|| "points a submodule at code not shown here".to_owned()));
            risks.extend(reasons.iter().map(|reason| format!("{}: {}", shown(name), shown(reason.as_bytes()))));
            files.push(format!("{letter} {}", shown(name)));
        }
        if let Some(path) = self.part_of_bare_repository(id, &added)? {
            return Err(refuse(path, "which is part of an embedded bare repository"));
        }
        let title = self.held.run(&["rev-list", "--max-count=1", "--format=%an <%ae>: %s", id])?;
        let title = title.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default();
        Ok(Commit { id: id.to_owned(), title: shown(title.trim_ascii()), files, risks })
    }

    fn blob(&self, mode: &str, id: &str) -> Result<Option<(Kind, Option<Vec<u8>>)>> {
        let kind = match mode {
            "000000" | "160000" => return Ok(None),
            "120000" => Kind::Link,
            "100644" => Kind::File,
            _ => Kind::Executable,
        };
        let is_small = self.held.text(&["cat-file", "-s", id])?.parse().is_ok_and(|size: u64| size <= MAX_TEXT_BYTES);
        Ok(Some((kind, is_small.then(|| self.held.run(&["cat-file", "blob", id])).transpose()?)))
    }

    fn part_of_bare_repository<'p>(&self, id: &str, changed: &[&'p Path]) -> Result<Option<&'p Path>> {
        let lower = |path: &Path| PathBuf::from(path.as_os_str().to_ascii_lowercase());
        let is_telling = |part: &std::ffi::OsStr| {
            REPOSITORY_PARTS.iter().chain(&["config", "hooks"]).any(|name| part.eq_ignore_ascii_case(name))
        };
        if !changed.iter().any(|path| path.iter().any(is_telling)) {
            return Ok(None);
        }
        let listed = self.held.run(&["ls-tree", "-r", "-t", "-z", "--name-only", id])?;
        let all: HashSet<PathBuf> = items(&listed).map(|path| lower(path_of(path))).collect();
        let is_repository = |directory: &Path| {
            let [head, objects, refs, commondir] = REPOSITORY_PARTS.map(|part| all.contains(&directory.join(part)));
            head && (commondir || (objects && refs))
        };
        Ok(changed.iter().copied().find(|path| lower(path).ancestors().any(is_repository)))
    }
}

fn side((kind, content): &(Kind, Option<Vec<u8>>)) -> Side<'_> {
    Side { kind: *kind, content: content.as_deref() }
}
