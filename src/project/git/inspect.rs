//! The gate's checks, on commits.
//!
//! Reads hostile input: commits that a box made, once they have passed fsck.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::blobs::{self, Blob};
use super::overlay::{ChangedFile, Overlay, SUBMODULE};
use super::{Repository, filters, items, path_of, shown};
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::progress::Progress;
use crate::project::risk::Rules;
use crate::project::{Ignores, bytes_of, is_version_control};
use crate::text;

/// Over all commits together.
const MAX_FILES: usize = 200_000;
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

pub struct Inspector<'a> {
    pub paths: &'a Paths,
    pub project: &'a Repository,
    pub held: &'a Overlay,
    /// The filters that the box's git really has.
    pub filters_in_box: &'a BTreeSet<String>,
    pub progress: &'a dyn Progress,
}

impl Commit {
    /// `object` is shown whole, since it may have headers that no format shows.
    fn new(id: &str, object: &[u8], files: Vec<ChangedFile>) -> Self {
        let lines = object.trim_ascii_end().split(|byte| *byte == b'\n').skip(1);
        let text: Vec<String> = lines.map(|line| text::line(&String::from_utf8_lossy(line), usize::MAX)).collect();
        let author = text.iter().find_map(|line| line.strip_prefix("author ")?.rsplitn(3, ' ').nth(2));
        let subject = text.iter().skip_while(|line| !line.is_empty()).find(|line| !line.is_empty());
        let title = shown(format!("{}: {}", author.unwrap_or_default(), subject.map_or("", String::as_str)).as_bytes());
        Self { id: id.to_owned(), title, text, files, risks: Vec::new() }
    }

    fn added(&self) -> impl Iterator<Item = &ChangedFile> {
        self.files.iter().filter(|file| file.letter != "D")
    }

    fn refusal(&self, path: &Path, why: &str) -> Error {
        Error::new(format!("commit {:.12} holds {}, {why}; no commit was taken", self.id, shown(bytes_of(path))))
            .hint("take it out of that commit in the box, as with `git rebase -i`")
    }
}

/// Each file of each commit, with the commit's number.
pub(super) fn all_files(commits: &[Commit]) -> (Vec<usize>, Vec<&ChangedFile>) {
    commits.iter().enumerate().flat_map(|(index, it)| it.files.iter().map(move |file| (index, file))).unzip()
}

impl Inspector<'_> {
    /// Each of `lines` is a commit's id and then its parents'.
    pub fn commits(&self, lines: &[&str]) -> Result<Vec<Commit>> {
        let mut commits = self.read(lines)?;
        self.refuse_what_never_crosses(&commits)?;
        let (mut rules, (owners, files)) = (Rules::load(self.paths, &self.project.git)?, all_files(&commits));
        let mut risks = vec![Vec::new(); commits.len()];
        blobs::for_each(&self.held.repository, &files, |index, [before, after]| {
            let (file, owner) = (files[index], owners[index]);
            if index % 1000 == 0 {
                self.progress.status(&format!("commit {} of {}", owner + 1, commits.len()));
            }
            let [before, after] = [&before, &after].map(|blob| blob.as_ref().and_then(Blob::side));
            after.iter().for_each(|after| rules.note_arrival(&file.path, *after));
            let mut reasons = rules.reasons(&file.path, before, after);
            reasons.extend((file.sides[1].0 == SUBMODULE).then(|| "points a submodule at code not shown here".into()));
            let describe = |reason: &String| format!("{}: {}", shown(bytes_of(&file.path)), shown(reason.as_bytes()));
            risks[owner].extend(reasons.iter().map(describe));
            Ok(())
        })?;
        commits.iter_mut().zip(risks).for_each(|(commit, risks)| commit.risks = risks);
        Ok(commits)
    }

    /// A merge answers for how it differs from each parent, since the box chooses their order.
    fn read(&self, lines: &[&str]) -> Result<Vec<Commit>> {
        let split: Vec<(&str, &str)> = lines.iter().map(|line| line.split_once(' ').unwrap_or((line, ""))).collect();
        let pairs = split.iter().flat_map(|(id, parents)| parents.split(' ').map(move |it| format!("{id} {it}")));
        let changes = self.held.changes(&pairs.map(|pair| pair.trim_end().to_owned()).collect::<Vec<_>>())?;
        if changes.iter().map(|files| files.len() + 1).sum::<usize>() > MAX_FILES {
            return Err(Error::new(format!("the commits change more than {MAX_FILES} files")).hint("push them instead"));
        }
        let (held, ids) = (&self.held.repository, split.iter().map(|(id, _)| *id).collect::<Vec<_>>());
        let (objects, mut changes) = (blobs::read(held, &blobs::sizes(held, &ids)?)?, changes.into_iter());
        let commit = |(id, parents): &(&str, &str)| {
            Commit::new(id, &objects[id], changes.by_ref().take(parents.split(' ').count()).flatten().collect())
        };
        Ok(split.iter().map(commit).collect())
    }

    fn refuse_what_never_crosses(&self, commits: &[Commit]) -> Result<()> {
        let (git, listed) = (&self.project.git, self.project.run(&["ls-files", "-z"])?);
        let (ignores, mut passed) = (Ignores::of(git)?, items(&listed).map(path_of).collect::<HashSet<&Path>>());
        let lacking = filters::drivers(git)?.difference(self.filters_in_box).cloned().collect();
        let plain = commits.iter().flat_map(Commit::added).filter(|file| file.can_cross()).map(|file| &*file.path);
        let filtered = filters::filtered(git, &lacking, plain.collect::<HashSet<_>>().into_iter())?;
        for commit in commits {
            for ChangedFile { path, sides: [_, (mode, id)], .. } in commit.added() {
                if path.iter().any(is_version_control) {
                    return Err(commit.refusal(path, "which git or the like could take for its own directory"));
                }
                if !passed.contains(&**path) && ignores.covers(path, mode == SUBMODULE) {
                    return Err(commit.refusal(path, "which the host ignores"));
                }
                // What the host has committed before, as after a rename, has passed its filter.
                if let Some(driver) = filtered.get(path).filter(|_| self.project.run(&["cat-file", "-e", id]).is_err())
                {
                    let why = format!("which the host's git filter {} has not seen", shown(driver.as_bytes()));
                    return Err(commit.refusal(path, &why));
                }
                passed.extend((mode != SUBMODULE).then_some(&**path));
            }
            if let Some(path) = self.part_of_bare_repository(commit)? {
                return Err(commit.refusal(path, "which is part of an embedded bare repository"));
            }
        }
        Ok(())
    }

    fn part_of_bare_repository<'c>(&self, commit: &'c Commit) -> Result<Option<&'c Path>> {
        let lower = |path: &Path| PathBuf::from(path.as_os_str().to_ascii_lowercase());
        let is_telling = |part: &std::ffi::OsStr| {
            REPOSITORY_PARTS.iter().chain(&["config", "hooks"]).any(|name| part.eq_ignore_ascii_case(name))
        };
        if !commit.added().any(|file| file.path.iter().any(is_telling)) {
            return Ok(None);
        }
        let listed = self.held.repository.run(&["ls-tree", "-r", "-t", "-z", "--name-only", &commit.id])?;
        let all: HashSet<PathBuf> = items(&listed).map(|path| lower(path_of(path))).collect();
        let is_repository = |directory: &Path| {
            let [head, objects, refs, commondir] = REPOSITORY_PARTS.map(|part| all.contains(&directory.join(part)));
            head && (commondir || (objects && refs))
        };
        Ok(commit.added().map(|file| &*file.path).find(|path| lower(path).ancestors().any(is_repository)))
    }
}
