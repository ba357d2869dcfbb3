//! Carries out an operation wholly or not at all.
//!
//! Its steps and contents are logged first, beside a mark. The box's next command finishes one whose mark is left.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Command, ID_DIGITS, Operation, Place, STEPS, SUMMARY, Summary, log_directory};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::host::scratch::Scratch;
use crate::name::BoxName;
use crate::project::job::{self, Job};
use crate::project::manifest::{self, Manifest};
use crate::project::store::{MAX_TEXT_BYTES, Store};
use crate::project::transfer::{Plan, Step, Target};
use crate::project::tree::Tree;
use crate::project::{self, Change, Entry, Taken, bytes_of, records};
use crate::text;

/// The list of the box's manifest that a step's base is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tracks {
    Base,
    Supplied,
    Nothing,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Logged {
    pub step: Step,
    pub tracks: Tracks,
}

impl Tracks {
    pub fn on(self, steps: Vec<Step>) -> impl Iterator<Item = Logged> {
        steps.into_iter().map(move |step| Logged { step, tracks: self })
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Done {
    /// `None` if there was nothing to log.
    pub id: Option<String>,
    #[serde(with = "records::raw_paths")]
    pub changed: Vec<PathBuf>,
    /// Someone edited these meanwhile, and their edit stays.
    #[serde(with = "records::raw_paths")]
    pub skipped: Vec<PathBuf>,
    /// How many operations had to leave the log early, to keep it within its size.
    pub crowded_out: usize,
}

/// Orders the operations of all boxes on one project. A box's own lock is taken first.
pub fn lock_project(paths: &Paths, project: &Path) -> Result<Lock> {
    let hash = blake3::hash(bytes_of(&file::resolved(project)));
    Lock::exclusive(&paths.runtime.join("locks").join(format!("{}.project", text::hex(&hash.as_bytes()[..16]))))
}

fn marks(paths: &Paths) -> PathBuf {
    paths.data.join("unfinished")
}

pub(super) fn mark(paths: &Paths, name: &BoxName, id: &str) -> PathBuf {
    marks(paths).join(format!("{name}+{id}"))
}

fn unfinished_ids(paths: &Paths, name: &BoxName) -> Vec<String> {
    let (all, prefix) = (file::names_in(&marks(paths)).unwrap_or_default(), format!("{name}+"));
    all.iter().filter_map(|mark| Some(mark.strip_prefix(&prefix)?.to_owned())).collect()
}

pub fn has_interrupted(paths: &Paths, name: &BoxName) -> bool {
    !unfinished_ids(paths, name).is_empty() || super::released::has_journal(paths, name)
}

/// Completes the box's operation that was killed. The caller holds the box's review lock.
pub fn finish_interrupted(paths: &Paths, name: &BoxName) -> Result<()> {
    super::adopt_released(paths, name)?;
    let in_box = |id: &String| Operation::load(paths, id).ok()?.filter(|it| it.is_in_box());
    match unfinished_ids(paths, name).iter().find_map(in_box) {
        Some(it) => job::write_in_box(paths, name, &it.written()?, &Job::Finish, || finish_here(paths, name)),
        None => finish_here(paths, name),
    }
}

pub fn finish_here(paths: &Paths, name: &BoxName) -> Result<()> {
    for id in unfinished_ids(paths, name) {
        let give_up = |error: Error| error.hint(format!("to give it up, remove {}", mark(paths, name, &id).display()));
        match Operation::load(paths, &id).map_err(give_up)? {
            Some(operation) if operation.tree(paths).is_ok() => {
                let _lock = lock_project(paths, &operation.summary.project)?;
                let steps = operation.steps().map_err(give_up)?;
                operation.carry_out(paths, steps, true)?;
            }
            // The project may come back.
            Some(Operation { summary: Summary { place: Place::Host(_), .. }, .. }) => {}
            _ => file::remove_if_present(&mark(paths, name, &id))?,
        }
    }
    Ok(())
}

/// An operation that is being planned.
pub struct Draft {
    scratch: Scratch,
    pub store: Store,
}

impl Draft {
    pub fn new(paths: &Paths) -> Result<Self> {
        Scratch::new(paths).map(|scratch| Self { store: Store::packing_all(scratch.path()), scratch })
    }

    /// The same changes, with their contents in the draft.
    pub fn import(&self, from: &Store, changes: &[Change]) -> Result<Vec<Change>> {
        let import = |Change { path, before, after }: &Change| {
            let before = before.map(|entry| self.store.import_base(from, &entry)).transpose()?;
            let after = after.map(|entry| self.store.import(from, &entry)).transpose()?;
            Ok(Change { path: path.clone(), before, after })
        };
        changes.iter().map(import).collect::<std::io::Result<_>>().context("cannot record the changes")
    }

    /// Plans changes whose contents are in `from`. Where one stands for another in `taken`, that one moves the base.
    pub fn plan(&self, target: &Target, from: &Store, changes: &[Change], taken: &Taken) -> Result<Plan> {
        let (mut plan, mut renamed) = (target.plan(&self.import(from, changes)?)?, Vec::new());
        for step in &mut plan.steps {
            for recorded in self.import(from, taken.get(&step.path).cloned().as_slice())? {
                let is_same = recorded.path == step.path;
                (step.base_from, step.base_to) = if is_same { (recorded.before, recorded.after) } else { (None, None) };
                renamed.extend((!is_same).then(|| Step::of_base(recorded)));
            }
        }
        plan.steps.extend(renamed);
        Ok(plan)
    }

    pub(super) fn log(self, paths: &Paths, id: String, summary: Summary, steps: &[Logged]) -> Result<Operation> {
        let summary = Summary { files: steps.iter().filter(|it| it.step.changes_file()).count(), ..summary };
        let directory = log_directory(paths).join(&id);
        self.store.make_durable()?;
        records::save(&self.scratch.path().join(STEPS), &steps)?;
        records::save(&self.scratch.path().join(SUMMARY), &summary)?;
        file::create_private_dir(&log_directory(paths))?;
        super::publish(self.scratch.path(), &directory).map(|()| Operation { id, summary, is_undone: false, directory })
    }

    /// The caller holds the box's review lock and the project's.
    pub fn perform(self, paths: &Paths, summary: Summary, steps: Vec<Logged>) -> Result<Done> {
        let is_news = !summary.moves.is_empty() || summary.reverses.is_some();
        if !is_news && !steps.iter().any(|it| it.step.changes_file()) {
            return note(paths, &summary, &steps, &self.store).map(|()| Done::default());
        }
        let mut ids = std::iter::repeat_with(|| file::random_hex()[..ID_DIGITS].to_owned());
        let id = ids.find(|id| !log_directory(paths).join(id).exists()).unwrap_or_default();
        put_mark(paths, &summary.name, &id)?;
        let done = self.log(paths, id, summary, &steps)?.carry_out(paths, steps, false)?;
        let now = std::time::SystemTime::now();
        let dropped = super::expire(paths, super::MAX_BYTES).unwrap_or_default();
        Ok(Done { crowded_out: dropped.iter().filter(|it| it.summary.kept_until > now).count(), ..done })
    }
}

pub(super) fn put_mark(paths: &Paths, name: &BoxName, id: &str) -> Result<()> {
    let mark = mark(paths, name, id);
    file::create_private_dir(&marks(paths))?;
    File::create(&mark).and_then(|_| file::sync_name(&mark)).context(format_args!("cannot write {}", mark.display()))
}

/// Moves the box's base along with the files, wherever it still is what the steps began with.
pub(super) fn note(paths: &Paths, summary: &Summary, steps: &[Logged], contents: &Store) -> Result<()> {
    let directory = paths.review(&summary.name);
    let is_same_project = || manifest::project_of(&directory).is_ok_and(|it| file::resolved(&it) == summary.project);
    if steps.iter().all(|it| it.tracks == Tracks::Nothing) || !is_same_project() {
        return Ok(());
    }
    // Damage there is named by the commands that need the manifest, and must not hold up an undo.
    let (Ok(mut manifest), store) = (Manifest::load(&directory), Store::at(&directory)) else { return Ok(()) };
    for Logged { step, tracks } in steps {
        let list = match tracks {
            Tracks::Base => &mut manifest.files,
            Tracks::Supplied => &mut manifest.supplied,
            Tracks::Nothing => continue,
        };
        let known = list.get(bytes_of(&step.path)).map(|known| known.entry);
        if known == step.base_from || (*tracks == Tracks::Supplied && step.base_from.is_none()) {
            let entry = step.base_to.map(|entry| store.import_base(contents, &entry)).transpose();
            manifest::set(list, &step.path, entry.context("cannot record the new base")?);
        }
    }
    store.make_durable()?;
    manifest.save(&directory)?;
    match summary.command {
        Command::Apply => project::drop_used_record(&directory, &manifest),
        _ => Ok(()),
    }
}

impl Operation {
    pub(super) fn is_in_box(&self) -> bool {
        !matches!(self.summary.place, Place::Host(_))
    }

    pub(super) fn tree(&self, paths: &Paths) -> Result<Tree> {
        self.summary.place.open(paths, &self.summary.name)
    }

    fn carry_out(mut self, paths: &Paths, steps: Vec<Logged>, was_begun: bool) -> Result<Done> {
        let (tree, store) = (self.tree(paths)?, self.store());
        let mark = mark(paths, &self.summary.name, &self.id);
        let temporary = |index: usize| OsString::from(format!(".litterbox-{}-{index}.tmp", self.id));
        let unfinished = |error: Error| error.hint("the next `litterbox diff` or `undo` finishes what was begun");
        let (mut taken, mut done) = (Vec::<Logged>::new(), Done { id: Some(self.id.clone()), ..Done::default() });
        let mut failure = None;
        for (index, logged) in steps.into_iter().enumerate() {
            if was_begun {
                logged.step.clear_up(&tree, &temporary(index))?;
            }
            match logged.step.run(&tree, &store, &temporary(index)) {
                Ok(true) => taken.push(logged),
                Ok(false) => done.skipped.push(logged.step.path),
                // The box's root gets a try.
                Err(error) if was_begun && self.is_in_box() && error.kind == ErrorKind::Denied => {
                    return Err(unfinished(error));
                }
                // The first try may have got further, and those steps must be taken back too.
                Err(error) if was_begun => failure = failure.or(Some(error)),
                Err(error) => {
                    failure = Some(error);
                    break;
                }
            }
        }
        if let Some(error) = failure.take() {
            let mut stuck = Vec::new();
            for (index, logged) in taken.into_iter().enumerate().rev() {
                if !logged.step.reversed().run(&tree, &store, &temporary(index)).map_err(unfinished)? {
                    stuck.insert(0, logged);
                }
            }
            if stuck.is_empty() {
                [&mark, &self.directory].into_iter().try_for_each(|path| file::remove_if_present(path))?;
                return Err(error.hint("all files are as they were before"));
            }
            let names: Vec<String> = stuck.iter().map(|it| project::shown(&it.step.path)).collect();
            let (names, id) = (names.join(", "), &self.id);
            let hint =
                format!("all files are as before except {names}, edited meanwhile; `litterbox undo {id}` has the rest");
            (taken, failure) = (stuck, Some(error.hint(hint)));
        }
        done.changed = taken.iter().filter(|it| it.step.changes_file()).map(|it| it.step.path.clone()).collect();
        if !done.skipped.is_empty() || failure.is_some() {
            self.summary.files = done.changed.len();
            records::save(&self.directory.join(STEPS), &taken).map_err(unfinished)?;
            records::save(&self.directory.join(SUMMARY), &self.summary).map_err(unfinished)?;
        }
        note(paths, &self.summary, &taken, &store).map_err(unfinished)?;
        file::remove_if_present(&mark)?;
        drop_large_new_contents(&store, &taken).and(failure.map_or(Ok(done), Err))
    }
}

/// An undo needs what was replaced, and of the new contents only those that can be merged.
fn drop_large_new_contents(store: &Store, steps: &[Logged]) -> Result<()> {
    let is_small = |entry: &Entry| entry.size <= MAX_TEXT_BYTES;
    let replaced: HashMap<_, _> = steps.iter().filter_map(|it| it.step.from).map(|it| (it.hash, it)).collect();
    let others = steps.iter().flat_map(|Logged { step, .. }| [step.from, step.to, step.base_from, step.base_to]);
    store.keep_only(others.flatten().filter(is_small).chain(replaced.into_values()))
}
