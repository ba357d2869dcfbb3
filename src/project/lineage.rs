//! Keeps the base in step with git: it is the newest shared commit, plus the files that have crossed since.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::git::box_refs::{self, Position};
use super::git::overlay::Overlay;
use super::git::standing::{Landed, Standing};
use super::git::{Repository, lfs};
use super::manifest::Manifest;
use super::merge::{self, OnConflict};
use super::tree::Tree;
use super::{COPY, Change, Entry, Kind, MAX_TEXT_BYTES, Review, bytes_of, path_of};
use crate::error::{Context, Error, Result};
use crate::host::git::Git;
use crate::host::paths::Paths;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// The commit that the base rests on. `None` outside git, and until a base of version 1 is first used.
    pub anchor: Option<String>,
    /// The part of [`Standing::landed`] that the base has taken in.
    pub landed: BTreeMap<Vec<u8>, Landed>,
    /// Where the box was last seen.
    position: Position,
    /// See [`box_refs::clone_mark`].
    clone_mark: Option<String>,
}

impl Lineage {
    /// For a copy that no box has seen yet.
    pub fn first(copy: &Tree) -> Self {
        let position = box_refs::position(copy).unwrap_or_default();
        Self { anchor: position.head.clone(), position, ..Self::default() }
    }
}

/// The commits of a review, whose repositories are opened when they are needed.
pub struct History<'a> {
    review: &'a Review,
    pub standing: Standing,
    /// With the host's objects alone, and with the box's too.
    overlays: [OnceCell<Result<Overlay>>; 2],
}

fn state(tree: &Tree, path: &Path) -> Option<Option<Entry>> {
    tree.look(path, None).ok()?.state()
}

fn find_standing(paths: &Paths, git: &Git, directory: &Path) -> Result<Option<Standing>> {
    Repository::at_top(git)
        .map_or(Ok(None), |project| Standing::find(paths, &project, directory, &directory.join(COPY)))
}

impl Review {
    /// As it was when first asked for. `None` unless both the project and the copy are the top of a repository.
    pub fn standing(&self) -> Result<Option<Standing>> {
        self.standing.get_or_init(|| find_standing(&self.paths, self.git()?, &self.directory)).clone()
    }

    /// Finds the standing on another thread, while `work` runs.
    pub(super) fn beside_standing<T>(&self, work: impl FnOnce() -> T) -> T {
        let (paths, directory, Ok(git), None) = (&self.paths, &self.directory, &self.git, self.standing.get()) else {
            return work();
        };
        std::thread::scope(|scope| {
            let (finding, done) = (scope.spawn(|| find_standing(paths, git, directory)), work());
            if let Ok(standing) = finding.join() {
                self.standing.get_or_init(|| standing);
            }
            done
        })
    }

    pub(super) fn history(&self) -> Result<Option<History<'_>>> {
        Ok(self.standing()?.map(|standing| History { review: self, standing, overlays: Default::default() }))
    }
}

impl History<'_> {
    fn overlay(&self, with_box: bool) -> Result<&Overlay> {
        let make = || {
            let project = Repository::at_top(self.review.git()?).ok_or_else(|| Error::new("git is not installed"))?;
            Overlay::new(&self.review.paths, &project, with_box.then(|| self.review.directory.join(COPY)).as_deref())
        };
        self.overlays[usize::from(with_box)].get_or_init(make).as_ref().map_err(Error::clone)
    }

    /// Of a commit that the host has.
    pub fn contents(&self, commit: &str, paths: &[PathBuf]) -> Result<HashMap<PathBuf, Entry>> {
        if paths.is_empty() {
            Ok(HashMap::new())
        } else {
            self.overlay(false)?.contents(commit, paths, &self.review.store)
        }
    }

    /// Only for comparing: the box's objects need not be what their ids say, so they become the base only
    /// where the host has the same file.
    pub fn contents_in_box(&self, commit: &str, paths: &[PathBuf]) -> Result<HashMap<PathBuf, Entry>> {
        if paths.is_empty() {
            Ok(HashMap::new())
        } else {
            self.overlay(true)?.contents(commit, paths, &self.review.store)
        }
    }

    pub fn differing(&self, from: &str, to: &str) -> Result<Vec<PathBuf>> {
        self.overlay(false)?.differing(from, to)
    }

    /// A commit's file in the form that the box has it in: with its line ends, or with what Git LFS points to.
    fn as_in_box(&self, committed: &Entry, copy: &Tree, path: &Path) -> Result<Entry> {
        let store = &self.review.store;
        let text = store.text(committed)?.filter(|_| committed.kind != Kind::Link).unwrap_or_default();
        let in_box = text.contains(&b'\r').then(|| copy.read(path, MAX_TEXT_BYTES)).flatten();
        match in_box.and_then(|like| merge::with_line_ends_of(&text, &like)) {
            Some(converted) => store.add(committed.kind, &converted[..]).context("cannot record a commit's file"),
            None => Ok(lfs::behind_pointer(committed, copy, path, store).unwrap_or(*committed)),
        }
    }

    /// Gives `paths` the base that `new` has for them, in place of that of the commit `old`.
    fn rest_on(
        &self,
        manifest: &mut Manifest,
        old: &str,
        paths: &[PathBuf],
        new: &HashMap<PathBuf, Entry>,
    ) -> Result<()> {
        let (host, copy) = (self.review.host()?, self.review.copy()?);
        // A file that has crossed, and that the host still has, is newer than any commit.
        let may_have_crossed = |path: &&PathBuf| {
            let (base, new) = (manifest.base(path), new.get(*path).copied());
            base != new && state(&host, path) == Some(base) && state(&copy, path) != Some(new)
        };
        let doubtful: Vec<PathBuf> = paths.iter().filter(may_have_crossed).cloned().collect();
        let committed = self.contents(old, &doubtful)?;
        let has_crossed = |path: &&PathBuf| manifest.base(path) != committed.get(*path).copied();
        let crossed: HashSet<&PathBuf> = doubtful.iter().filter(has_crossed).collect();
        for path in paths.iter().filter(|path| !crossed.contains(path)) {
            let new = new.get(path).map(|entry| self.as_in_box(entry, &copy, path)).transpose()?;
            if manifest.base(path) != new {
                manifest.set_base(path, new);
            }
        }
        Ok(())
    }

    fn landed_contents(&self, anchor: &str, landed: &[(PathBuf, &Landed)]) -> Result<HashMap<PathBuf, Entry>> {
        let mut wanted: BTreeMap<String, Vec<PathBuf>> = BTreeMap::new();
        for (path, landed) in landed {
            let commits = match landed {
                Landed::Whole(commit) => vec![commit.clone()],
                Landed::Patches(all) => {
                    all.iter().flat_map(|it| [format!("{it}^"), it.clone()]).chain([anchor.into()]).collect()
                }
            };
            commits.into_iter().for_each(|commit| wanted.entry(commit).or_default().push(path.clone()));
        }
        let read = |(commit, paths): (String, Vec<PathBuf>)| self.contents(&commit, &paths).map(|it| (commit, it));
        let (read, mut contents) = (wanted.into_iter().map(read).collect::<Result<HashMap<_, _>>>()?, HashMap::new());
        for (path, landed) in landed {
            let at = |commit: &str| read.get(commit).and_then(|files| files.get(path)).copied();
            let patch = |so_far: Option<Entry>, commit: &String| match (so_far, at(&format!("{commit}^")), at(commit)) {
                (Some(so_far), before @ Some(_), Some(after)) => {
                    let merged = merge::merge(before, so_far, after, OnConflict::Refuse, &self.review.store)?;
                    Ok(Some(merged.map_or(so_far, |merged| merged.entry)))
                }
                (.., after) => Ok::<_, Error>(after),
            };
            let content = match landed {
                Landed::Whole(commit) => at(commit),
                Landed::Patches(commits) => commits.iter().try_fold(at(anchor), patch)?,
            };
            contents.extend(content.map(|entry| (path.clone(), entry)));
        }
        Ok(contents)
    }

    /// What was applied from the branch that the box has left is no part of the one that it is on now.
    fn switch(&self, manifest: &mut Manifest, anchor: &str, left: &Position) -> Result<()> {
        let (host, copy) = (self.review.host()?, self.review.copy()?);
        let old = left.branch.as_ref().and_then(|branch| box_refs::tip(&copy, branch)).or(left.head.clone());
        let (Some(old), Some(new)) = (old, &self.standing.heads.in_box.head) else { return Ok(()) };
        // The box may have thrown the old branch away.
        let paths = if old == *new { Vec::new() } else { self.overlay(true)?.differing(&old, new).unwrap_or_default() };
        let (shared, own) = (self.contents(anchor, &paths)?, self.contents_in_box(new, &paths)?);
        for path in &paths {
            let (shared, own) = (shared.get(path), own.get(path).copied());
            let was_applied = own != shared.copied() && state(&host, path) == Some(own);
            let base = if was_applied { own } else { shared.map(|it| self.as_in_box(it, &copy, path)).transpose()? };
            manifest.set_base(path, base);
            manifest.lineage.landed.remove(bytes_of(path));
        }
        Ok(())
    }

    /// Moves the base to `anchor`, and takes in what has landed since. True if the manifest has changed.
    pub fn follow(&self, manifest: &mut Manifest, anchor: Option<&String>) -> Result<bool> {
        let (Some(anchor), before) = (anchor, manifest.lineage.clone()) else { return Ok(false) };
        if let Some(old) = before.anchor.as_ref().filter(|old| *old != anchor) {
            match self.differing(old, anchor) {
                Ok(paths) => self.rest_on(manifest, old, &paths, &self.contents(anchor, &paths)?)?,
                // The host no longer has the old commit, so the files must tell, as after a new clone.
                Err(_) => manifest.lineage.clone_mark = Some(old.clone()),
            }
            manifest.lineage.landed.clear();
        }
        manifest.lineage.anchor = Some(anchor.clone());
        let now = &self.standing.heads.in_box;
        if now.branch != before.position.branch && before.anchor.is_some() {
            self.switch(manifest, anchor, &before.position)?;
        }
        manifest.lineage.position.clone_from(now);
        // What the box has pulled is newer than what had landed before.
        let landed = if Some(anchor) == self.standing.fork.as_ref() { &self.standing.landed } else { &BTreeMap::new() };
        let new = landed.iter().filter(|(path, landed)| manifest.lineage.landed.get(*path) != Some(landed));
        let new: Vec<(PathBuf, &Landed)> = new.map(|(path, landed)| (path_of(path).to_owned(), landed)).collect();
        let paths: Vec<PathBuf> = new.iter().map(|(path, _)| path.clone()).collect();
        self.rest_on(manifest, anchor, &paths, &self.landed_contents(anchor, &new)?)?;
        manifest.lineage.landed.clone_from(landed);
        if before.anchor.is_none() {
            manifest.lineage.clone_mark = box_refs::clone_mark(&self.review.copy()?);
        }
        Ok(manifest.lineage != before)
    }

    /// Takes out of `changes` those that merely go back to the shared commit, where that is no work of the box's:
    /// the host has committed the file since, or the box has cloned anew. True if the manifest has changed.
    pub fn drop_returns(&self, manifest: &mut Manifest, changes: &mut Vec<Change>) -> Result<bool> {
        let Some(anchor) = manifest.lineage.anchor.clone().filter(|_| self.standing.anchor.is_some()) else {
            return Ok(false);
        };
        let mark = box_refs::clone_mark(&self.review.copy()?);
        let is_new_clone = std::mem::replace(&mut manifest.lineage.clone_mark, mark.clone()) != mark;
        let is_doubtful = |path: &PathBuf| {
            let path = bytes_of(path);
            is_new_clone || (self.standing.host_changed.contains(path) && !manifest.lineage.landed.contains_key(path))
        };
        let doubtful: Vec<PathBuf> = changes.iter().map(|it| &it.path).filter(|it| is_doubtful(it)).cloned().collect();
        let committed = self.contents(&anchor, &doubtful)?;
        let is_return = |it: &mut Change| is_doubtful(&it.path) && it.after == committed.get(&it.path).copied();
        let returns: Vec<Change> = changes.extract_if(.., is_return).collect();
        returns.iter().for_each(|change| manifest.set_base(&change.path, change.after));
        Ok(is_new_clone || !returns.is_empty())
    }
}
