//! Brings the host's newer files into the copy.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::job::{self, Job};
use super::lineage::History;
use super::manifest::Manifest;
use super::merge::{self, OnConflict, Party};
use super::mirror::{Part, Wish};
use super::store::Store;
use super::transfer::{Plan, Target};
use super::undo::{self, BranchMove, Command, Done, Draft, Place, Summary, Tracks};
use super::walk::{self, Generated};
use super::{Change, Held, HeldBack, Ignores, Record, Review, Taken, bytes_of, capture, copy, records};
use crate::definition::project::Project;
use crate::error::Result;

/// Where the files come from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    WorkingFiles,
    /// The host is on another branch than the one that the box follows.
    Commit(String),
    /// Only what the box is given besides, such as included files.
    Nothing,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub project: Project,
    pub source: Source,
    pub take: Option<Party>,
    pub is_dry_run: bool,
    /// What the box's branches are about to do, which an undo takes back too.
    pub moves: Vec<BranchMove>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Synced {
    pub done: Done,
    /// These hold conflict markers now.
    #[serde(with = "records::raw_paths")]
    pub marked: Vec<PathBuf>,
    /// These conflict in a way that markers cannot show, and the box keeps its own.
    #[serde(with = "records::raw_paths")]
    pub conflicts: Vec<PathBuf>,
    /// Included files and hooks in which the box's own edits have won.
    #[serde(with = "records::raw_paths")]
    pub kept: Vec<PathBuf>,
    /// The host's files that cannot cross.
    pub held_back: Vec<HeldBack>,
}

impl Review {
    pub(super) fn changes_on_host(&self, manifest: &mut Manifest, store: Option<&Store>) -> Result<Record> {
        let (host, git) = (self.host()?, self.git()?);
        let mut tracked = copy::tracked_on_host(git)?;
        let in_git = tracked.clone();
        tracked.extend(manifest.files.keys().map(|path| (path.clone(), ())));
        let ignores = Ignores::of(git)?;
        let generated = Generated { is_wanted: &|_| false, is_in_git: &|path| walk::has_inside(&in_git, path) };
        let listing = walk::list_work(&host, &tracked, &ignores, generated)?;
        let (mut record, restamped) =
            capture::compare(&host, listing, &mut manifest.files, |it| &mut it.on_host, store)?;
        if restamped {
            manifest.save(&self.directory)?;
        }
        self.hold_back_ignored(&mut record, &ignores)?;
        Ok(record)
    }

    /// Whether the host has working files that the box has not seen. A capture comes first.
    pub fn host_is_ahead(&self) -> Result<bool> {
        let (copy, record) = (self.copy()?, self.changes_on_host(&mut Manifest::load(&self.directory)?, None)?);
        let has = |change: &Change| copy.look(&change.path, None).is_ok_and(|it| it.state() == Some(change.after));
        Ok(!record.changes.iter().all(has))
    }

    /// Whether each file that the commits of both sides change has crossed since they parted.
    /// A conflict between those commits is then the box's own work, met again.
    pub fn contested_have_crossed(&self) -> Result<bool> {
        let Some(history) = self.history()? else { return Ok(false) };
        let (Some(fork), Some(head)) = (&history.standing.fork, &history.standing.heads.in_box.head) else {
            return Ok(false);
        };
        let (manifest, contested) = (Manifest::load(&self.directory)?, &history.standing.contested);
        let committed = history.contents_in_box(head, contested)?;
        let at_fork = history.contents(fork, contested)?;
        let has_crossed = |path: &PathBuf| {
            manifest.base(path) == committed.get(path).copied() && manifest.base(path) != at_fork.get(path).copied()
        };
        Ok(!contested.is_empty() && contested.iter().all(has_crossed))
    }

    /// Brings the host's newer files into the copy, merged with the box's own edits.
    pub fn sync_files(&self, request: &Request) -> Result<Synced> {
        let job = Job::Sync(request.clone());
        let synced = job::write_in_box(&self.paths, &self.name, &(Part::Copy, Wish::default()), &job, || {
            self.sync_here(request)
        })?;
        if request.source == Source::WorkingFiles && !request.is_dry_run {
            self.note_host_branch()?;
        }
        Ok(synced)
    }

    /// For after a sync whose files came with this commit, once the box's branch has it too.
    pub fn rest_on_synced(&self, commit: &str) -> Result<()> {
        let mut manifest = Manifest::load(&self.directory)?;
        manifest.lineage.anchor = Some(commit.to_owned());
        manifest.lineage.landed.clear();
        manifest.save(&self.directory)
    }

    pub(super) fn sync_here(&self, request: &Request) -> Result<Synced> {
        let _lock = undo::lock_project(&self.paths, &self.project)?;
        let (copy, history, draft) = (self.copy()?, self.history()?, Draft::new(&self.paths)?);
        let fork = history.as_ref().and_then(|history| history.standing.fork.as_ref());
        let (pending, mut manifest) = self.pending(
            Manifest::load(&self.directory)?,
            history.as_ref(),
            fork,
            &[],
            super::capture::Contents::Kept,
        )?;
        let mut on_host = match (&request.source, history.as_ref().zip(fork)) {
            (Source::WorkingFiles, _) => self.changes_on_host(&mut manifest, Some(&self.store))?,
            (Source::Commit(target), Some((history, fork))) => history.committed_since(fork, target, &manifest)?,
            _ => Record::default(),
        };
        let dropped = history.iter().map(|history| history.take_dropped(&manifest, &mut on_host.changes));
        let dropped: Vec<Change> = dropped.collect::<Result<Vec<_>>>()?.concat();
        let mut marked = Vec::new();
        for change in &pending.changes {
            marked.extend(self.adds_markers(change)?.then(|| change.clone()));
        }

        let on_conflict = request.take.map_or(OnConflict::Mark, OnConflict::Take);
        let target = Target { tree: &copy, owner: Party::Box, on_conflict, store: &draft.store };
        let is_marked: HashSet<&Path> = marked.iter().map(|change| &*change.path).collect();
        // Markers within markers could not be read.
        on_host.changes.retain(|change| request.take.is_some() || !is_marked.contains(&*change.path));
        let (mut taken, own) = (Taken::new(), || Ok(pending.changes.clone()));
        let renamed_into =
            Target { store: &self.store, ..target }.follow_renames(&mut on_host.changes, own, &mut taken)?;
        for change in on_host.changes.iter().filter(|_| matches!(request.source, Source::Commit(_))) {
            let recorded = taken.entry(change.path.clone()).or_insert_with(|| change.clone());
            recorded.before = manifest.base(&recorded.path);
        }
        let mut plan = draft.plan(&target, &self.store, &on_host.changes, &taken)?;
        let mut synced = Synced { conflicts: std::mem::take(&mut plan.conflicts), ..Synced::default() };
        match request.take {
            Some(party) => settle_marked(&mut plan, &draft.import(&self.store, &marked)?, party, &target)?,
            None => {
                synced.marked =
                    marked.iter().map(|it| it.path.clone()).chain(plan.settled).chain(renamed_into).collect()
            }
        }
        let mut steps: Vec<_> = Tracks::Base.on(plan.steps).collect();
        let for_supply = Target { on_conflict: OnConflict::Take(request.take.unwrap_or(Party::Box)), ..target };
        for (tracks, changes) in self.supply(&mut manifest, &request.project, true)? {
            let plan = for_supply.plan(&draft.import(&self.store, &changes)?)?;
            synced.kept.extend(plan.settled.into_iter().filter(|_| request.take.is_none()).chain(plan.conflicts));
            steps.extend(tracks.on(plan.steps));
        }
        let is_news = |held: &HeldBack| matches!(held.why, Held::TooLarge | Held::TooDeep | Held::Unreadable);
        synced.held_back = on_host.held_back.into_iter().filter(is_news).collect();
        if request.is_dry_run {
            synced.done.changed =
                steps.into_iter().filter(|it| it.step.changes_file()).map(|it| it.step.path).collect();
            return Ok(synced);
        }
        if !dropped.is_empty() {
            dropped.iter().for_each(|change| manifest.set_base(&change.path, change.after));
            self.save_manifest(&manifest)?;
        }
        let summary = Summary::new(Command::Sync, &self.name, &self.project, Place::Copy);
        synced.done = draft.perform(&self.paths, summary.with_moves(request.moves.clone()), steps)?;
        Ok(synced)
    }
}

/// Takes one side of the conflicts that an earlier sync marked.
fn settle_marked(plan: &mut Plan, marked: &[Change], party: Party, target: &Target) -> Result<()> {
    for Change { path, before, after } in marked {
        let planned = plan.steps.iter().position(|step| step.path == *path);
        let Some(text) = planned.map_or(*after, |index| plan.steps[index].to) else { continue };
        let Some(settled) = merge::without_markers(&text, party, target.store)? else { continue };
        match planned {
            Some(index) => plan.steps[index].to = Some(settled),
            None => {
                let steps = target.plan(&[Change { path: path.clone(), before: *after, after: Some(settled) }])?.steps;
                let keeping_base = |step| super::transfer::Step { base_from: *before, base_to: *before, ..step };
                plan.steps.extend(steps.into_iter().map(keeping_base));
            }
        }
    }
    Ok(())
}

impl History<'_> {
    /// What the host's commits change, from the fork to `target`.
    fn committed_since(&self, fork: &str, target: &str, manifest: &Manifest) -> Result<Record> {
        let mut paths = self.differing(fork, target)?;
        paths.extend(manifest.lineage.landed.keys().map(|path| super::path_of(path).to_owned()));
        paths.sort();
        paths.dedup();
        let (old, new) = (self.contents(fork, &paths)?, self.contents(target, &paths)?);
        let change = |path: PathBuf| {
            let has_landed = manifest.lineage.landed.contains_key(bytes_of(&path));
            let before = if has_landed { manifest.base(&path) } else { old.get(&path).copied() };
            Change { before, after: new.get(&path).copied(), path }
        };
        Ok(Record { changes: paths.into_iter().map(change).collect(), ..Record::default() })
    }

    /// Takes out the changes by which the host has only dropped an applied file that the box has committed.
    /// That commit is still the box's work, so the file stays in the box and is pending again.
    fn take_dropped(&self, manifest: &Manifest, changes: &mut Vec<Change>) -> Result<Vec<Change>> {
        let standing = &self.standing;
        let (Some(fork), Some(head)) = (&standing.fork, &standing.heads.in_box.head) else { return Ok(Vec::new()) };
        let is_doubtful = |path: &Path| {
            let path = bytes_of(path);
            fork != head && !standing.host_changed.contains(path) && !manifest.lineage.landed.contains_key(path)
        };
        let doubtful: Vec<PathBuf> = changes.iter().map(|it| it.path.clone()).filter(|it| is_doubtful(it)).collect();
        let (at_fork, at_head) = (self.contents(fork, &doubtful)?, self.contents_in_box(head, &doubtful)?);
        let is_dropped = |change: &mut Change| {
            let (at_fork, at_head) = (at_fork.get(&change.path).copied(), at_head.get(&change.path).copied());
            is_doubtful(&change.path) && change.after == at_fork && at_head != at_fork
        };
        Ok(changes.extract_if(.., is_dropped).collect())
    }
}
