//! The gate's checks, on one commit.
//!
//! Reads hostile input: commits that a box made, once they have passed fsck.

use std::cell::Cell;
use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::blobs::{self, Blob};
use super::{Repository, items, path_of, shown};
use crate::error::{Error, Result};
use crate::gate::review::risk::Rules;
use crate::gate::review::{Ignores, is_version_control};
use crate::host::paths::Paths;
use crate::text;

/// Over all commits together.
const MAX_FILES: usize = 20_000;
const REPOSITORY_PARTS: [&str; 4] = ["head", "objects", "refs", "commondir"];

pub struct Commit {
    pub id: String,
    /// The author and the subject, safe to show.
    pub title: String,
    /// The headers and the message, safe to show.
    pub text: Vec<String>,
    pub files: Vec<ChangedFile>,
    /// Safe to show.
    pub risks: Vec<String>,
}

pub struct ChangedFile {
    /// git's letter for the change.
    pub letter: String,
    pub path: PathBuf,
    /// Before and after, each as a mode and an id.
    pub(super) sides: [(String, String); 2],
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

    /// A merge answers for how it differs from each parent, since the box chooses their order.
    fn changed_files(&self, id: &str, parents: &[&str]) -> Result<Vec<ChangedFile>> {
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
        let file = |[summary, name]: &[&[u8]; 2]| {
            let summary = String::from_utf8_lossy(summary);
            let fields: Vec<String> = summary.trim_start_matches(':').split(' ').map(str::to_owned).collect();
            let Ok([old_mode, new_mode, old_id, new_id, letter]) = <[String; 5]>::try_from(fields) else {
                return Err(Error::new(format!("cannot read the changes of commit {id:.12}")));
            };
            Ok(ChangedFile { letter, path: path_of(name).to_owned(), sides: [(old_mode, old_id), (new_mode, new_id)] })
        };
        items(&listed).collect::<Vec<_>>().as_chunks().0.iter().map(file).collect()
    }

    /// `line` is a commit's id and then its parents'.
    pub fn commit(&mut self, line: &str) -> Result<Commit> {
        let mut ids = line.split(' ');
        let (id, parents): (&str, Vec<&str>) = (ids.next().unwrap_or_default(), ids.collect());
        let name = |path: &Path| shown(path.as_os_str().as_bytes());
        let refuse = |path: &Path, why: &str| {
            Error::new(format!("commit {id:.12} holds {}, {why}; no commit was taken", name(path)))
                .hint("take it out of that commit in the box, as with `git rebase -i`")
        };
        let (files, mut risks) = (self.changed_files(id, &parents)?, Vec::new());
        let added = || files.iter().filter(|file| file.letter != "D");
        for ChangedFile { path, sides: [_, (mode, _)], .. } in added() {
            if path.iter().any(is_version_control) {
                return Err(refuse(path, "which git or the like could take for its own directory"));
            }
            if !self.tracked.contains(path) && self.ignores.covers(path, mode == blobs::SUBMODULE) {
                return Err(refuse(path, "which the host ignores"));
            }
        }
        if let Some(path) = self.part_of_bare_repository(id, &added().map(|file| &*file.path).collect::<Vec<_>>())? {
            return Err(refuse(path, "which is part of an embedded bare repository"));
        }
        blobs::for_each(self.held, &files, |file, [before, after]| {
            let [before, after] = [&before, &after].map(|blob| blob.as_ref().and_then(Blob::side));
            after.iter().for_each(|after| self.rules.note_arrival(&file.path, *after));
            let mut reasons = self.rules.reasons(&file.path, before, after);
            let is_submodule = file.sides[1].0 == blobs::SUBMODULE;
            reasons.extend(is_submodule.then(|| "points a submodule at code not shown here".to_owned()));
            risks.extend(reasons.iter().map(|reason| format!("{}: {}", name(&file.path), shown(reason.as_bytes()))));
            Ok(())
        })?;
        // The object itself, since it may have headers that no format shows.
        let object = self.held.run(&["cat-file", "commit", id])?;
        let lines = object.trim_ascii_end().split(|byte| *byte == b'\n').skip(1);
        let text = lines.map(|line| text::line(&String::from_utf8_lossy(line), usize::MAX)).collect();
        let title = self.held.run(&["rev-list", "--max-count=1", "--format=%an <%ae>: %s", id])?;
        let title = title.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default();
        Ok(Commit { id: id.to_owned(), title: shown(title.trim_ascii()), text, files, risks })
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
