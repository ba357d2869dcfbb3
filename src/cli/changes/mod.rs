//! A box's changes as `diff` and `apply` show them. Names and contents come from the box and are hostile.

mod page;
mod patch;
pub mod report;
pub mod selection;
pub mod status;

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use super::output;
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::project::risk::{Rules, Side};
use crate::project::undo::Done;
use crate::project::{Change, Entry, Kind, Record, Review};
use crate::text;

pub use page::Page;

const MAX_NAMED: usize = 50;

/// One change, or the deletion and addition that make a rename. It crosses whole or not at all.
pub struct Item {
    pub change: Change,
    pub renamed_from: Option<Change>,
    pub reasons: Vec<String>,
}

impl Item {
    pub fn is_risky(&self) -> bool {
        !self.reasons.is_empty()
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.renamed_from.iter().chain([&self.change])
    }

    pub fn sorted_changes<'a>(items: impl Iterator<Item = &'a Self>) -> Vec<Change> {
        let mut changes: Vec<Change> = items.flat_map(Self::changes).cloned().collect();
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        changes
    }

    /// The change that holds the old name and content.
    fn origin(&self) -> &Change {
        self.renamed_from.as_ref().unwrap_or(&self.change)
    }

    pub fn status(&self) -> &'static str {
        match (&self.renamed_from, self.change.before, self.change.after) {
            (Some(_), ..) => "renamed",
            (_, None, _) => "added",
            (_, _, None) => "deleted",
            _ => "modified",
        }
    }

    pub fn title(&self) -> String {
        self.changes().map(|change| shown(&change.path)).collect::<Vec<_>>().join(" => ")
    }
}

/// The rules for risky changes, which are found while the box's files are compared.
pub struct Risks(JoinHandle<Result<Rules>>);

/// Warns if the base could not follow git.
pub fn capture(paths: &Paths, review: &Review, named: &[PathBuf]) -> Result<(Record, Risks)> {
    capture_quietly(paths, review, named).inspect(|(record, _)| staleness(record).iter().for_each(output::warning))
}

pub fn capture_quietly(paths: &Paths, review: &Review, named: &[PathBuf]) -> Result<(Record, Risks)> {
    let (paths, git) = (paths.clone(), review.git()?.clone());
    let risks = Risks(std::thread::spawn(move || Rules::load(&paths, &git)));
    Ok((review.capture(named)?, risks))
}

pub fn staleness(record: &Record) -> Option<String> {
    let cause = &record.stale_because.as_ref()?.cause;
    Some(format!("the box's history cannot be read, so what it has pulled may show as its own: {cause}"))
}

/// Pairs renames and finds the risks. Risky items come first.
pub fn items(review: &Review, changes: &[Change], risks: Risks) -> Result<Vec<Item>> {
    let rules = risks.0.join().unwrap_or_else(|_| Err(Error::new("cannot look for risky changes")));
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let mut rules = rules?;
    for change in changes.iter().filter(|change| change.after.is_some_and(|entry| entry.kind == Kind::Link)) {
        rules.note_arrival(&change.path, Side { kind: Kind::Link, content: content(review, change.after)?.as_deref() });
    }
    let mut deleted: HashMap<[u8; 32], Vec<&Change>> = HashMap::new();
    for change in changes.iter().rev() {
        if let (Some(before), None) = (change.before, change.after) {
            deleted.entry(before.hash).or_default().push(change);
        }
    }
    let mut pairs = Vec::new();
    for change in changes {
        let Some(after) = change.after else { continue };
        let is_new = change.before.is_none() && after.size > 0;
        pairs.push((change, deleted.get_mut(&after.hash).filter(|_| is_new).and_then(Vec::pop)));
    }
    pairs.extend(deleted.into_values().flatten().map(|change| (change, None)));
    let mut items = Vec::new();
    for (change, from) in pairs {
        let mut reasons = Vec::new();
        for change in from.into_iter().chain([change]) {
            let (old, new) = (content(review, change.before)?, content(review, change.after)?);
            let before = change.before.map(|entry| Side { kind: entry.kind, content: old.as_deref() });
            let after = change.after.map(|entry| Side { kind: entry.kind, content: new.as_deref() });
            reasons.extend(rules.reasons(&change.path, before, after));
        }
        reasons.dedup();
        let reasons = reasons.iter().map(|reason| visible(reason.as_bytes())).collect();
        items.push(Item { change: change.clone(), renamed_from: from.cloned(), reasons });
    }
    items.sort_by(|a, b| (!a.is_risky(), &a.change.path).cmp(&(!b.is_risky(), &b.change.path)));
    Ok(items)
}

/// A missing file is empty; one that is too large is `None`.
fn content(review: &Review, entry: Option<Entry>) -> Result<Option<Vec<u8>>> {
    entry.map_or(Ok(Some(Vec::new())), |entry| review.content(&entry))
}

/// The paths at which two lists of changes would leave different files.
pub fn differences(shown: &[Change], now: &[Change]) -> Vec<PathBuf> {
    let outcome = |change: &Change| (change.path.clone(), change.after.map(|entry| (entry.kind, entry.hash)));
    let [shown, now] = [shown, now].map(|changes| changes.iter().map(outcome).collect::<HashMap<_, _>>());
    let mut paths: Vec<PathBuf> =
        shown.keys().chain(now.keys()).filter(|path| shown.get(*path) != now.get(*path)).cloned().collect();
    paths.sort();
    paths.dedup();
    paths
}

/// Spells out invalid bytes and deceptive characters other than tabs.
fn visible(bytes: &[u8]) -> String {
    let mut shown = String::new();
    for chunk in bytes.utf8_chunks() {
        let cells: Vec<String> = chunk.valid().split('\t').map(|cell| text::line(cell, usize::MAX)).collect();
        shown += &cells.join("\t");
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

/// A path on one line. No two paths look the same, since a real backslash is doubled.
pub fn shown(path: &Path) -> String {
    let parts: Vec<String> = path.as_os_str().as_bytes().split(|byte| *byte == b'\\').map(visible).collect();
    parts.join(r"\\").replace('\t', r"\t")
}

pub fn list(names: impl ExactSizeIterator<Item = String>) {
    text::first_few(names, MAX_NAMED).iter().for_each(|name| output::message(format_args!("  {name}")));
}

pub fn list_paths(paths: &[PathBuf]) {
    list(paths.iter().map(|path| shown(path)));
}

/// A sentence about so many files, and then their names.
pub fn tell_files(verb: &str, files: &[PathBuf], place: impl std::fmt::Display) {
    let end = if files.is_empty() { "." } else { ":" };
    output::message(format_args!("{verb} {} {place}{end}", count(files.len(), "file")));
    list_paths(files);
}

pub fn offer_undo(done: &Done) {
    done.id.iter().for_each(|id| output::message(format_args!("`litterbox undo {id}` reverses that.")));
    if done.crowded_out > 0 {
        let dropped = count(done.crowded_out, "operation");
        output::warning(format_args!("the undo history is full, and has dropped its oldest {dropped}"));
    }
}

pub fn ensure_none_skipped(done: &Done, hint: &str) -> Result<()> {
    if done.skipped.is_empty() {
        return Ok(());
    }
    list_paths(&done.skipped);
    Err(Error::new("the files above were left alone, because they were edited meanwhile or are open for writing")
        .hint(hint))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
