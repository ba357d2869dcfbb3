//! A box's log: one JSON object a line, appended by the keeper, the supervisor and the CLI.
//!
//! Approvals, denials, uses of grants, the user's commands, changes, packages and other events have separate files, so no flood
//! of one pushes out another.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::text;

const VERSION: u32 = 1;
const MAX_MESSAGE_CHARS: usize = 4096;
/// A full file becomes the one older generation that is kept.
const MAX_FILE_BYTES: u64 = 2 << 20;
/// Room for some 200,000 versions, so that a box's list is whole.
const MAX_PACKAGES_BYTES: u64 = 32 << 20;
const PACKAGES: &str = "packages";

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    pub version: u32,
    /// RFC 3339, in UTC.
    pub time: String,
    /// The gate or part that speaks, such as `login` or `box`.
    pub kind: String,
    /// One word, such as `allowed`, `denied` or `started`.
    pub outcome: String,
    pub message: String,
}

#[derive(Debug, Clone)]
pub struct Log {
    decisions: PathBuf,
    denials: PathBuf,
    uses: PathBuf,
    commands: PathBuf,
    changes: PathBuf,
    events: PathBuf,
    packages: PathBuf,
}

impl Log {
    pub fn of(paths: &Paths, name: &BoxName) -> Self {
        let decisions = paths.log(name);
        let [denials, uses, commands, changes, events, packages] =
            ["denials", "uses", "commands", "changes", "events", PACKAGES].map(|kind| decisions.with_extension(kind));
        Self { decisions, denials, uses, commands, changes, events, packages }
    }

    /// Records what a person allowed or took back. Act on an Allow only if this succeeded.
    pub fn decision(&self, kind: &str, outcome: &str, message: &str) -> Result<()> {
        append(&self.decisions, kind, outcome, message)
    }

    /// Records what a person denied. One answer can deny many long requests, and stands even if this fails.
    pub fn denial(&self, kind: &str, message: &str) {
        let _ = append(&self.denials, kind, "denied", message);
    }

    /// Records what was done without a new question. Act only if this succeeded.
    pub fn usage(&self, kind: &str, outcome: &str, message: &str) -> Result<()> {
        append(&self.uses, kind, outcome, message)
    }

    /// Records a command of the user's, or what came of it. A failure to do so stops nothing.
    pub fn command(&self, kind: &str, outcome: &str, message: &str) {
        let _ = append(&self.commands, kind, outcome, message);
    }

    /// Records what has changed in the box's project. A failure to do so stops nothing.
    pub fn change(&self, kind: &str, outcome: &str, message: &str) {
        let _ = append(&self.changes, kind, outcome, message);
    }

    /// Records something that a box can cause at will. A failure to do so stops nothing.
    pub fn event(&self, kind: &str, outcome: &str, message: &str) {
        let _ = append(&self.events, kind, outcome, message);
    }

    /// Records a package that came in. Let it in only if this succeeded.
    pub fn package(&self, message: &str) -> Result<()> {
        append(&self.packages, "package", "fetched", message)
    }

    pub fn packages(&self) -> Result<Vec<Entry>> {
        read(&generations(&self.packages))
    }

    /// For a fork, which has them too.
    pub fn copy_packages(&self, to: &Self) -> Result<()> {
        write(&to.packages, &self.packages()?)
    }

    /// Keeps the packages of a box that is being deleted, since one of them may yet prove to have been poisoned.
    pub fn retire_packages(&self, paths: &Paths, name: &BoxName) -> Result<()> {
        let all = self.packages()?.into_iter().map(|entry| Entry { kind: name.to_string(), ..entry });
        write(&retired(paths), &Vec::from_iter(all))
    }

    /// Those of all deleted boxes. Each has its box's name as its kind.
    pub fn retired_packages(paths: &Paths) -> Result<Vec<Entry>> {
        read(&generations(&retired(paths)))
    }

    pub fn entries(&self) -> Result<Vec<Entry>> {
        read(&self.files())
    }

    pub fn remove(&self) -> Result<()> {
        self.files()
            .iter()
            .chain([&self.decisions.with_extension("lock")])
            .try_for_each(|path| file::remove_if_present(path))
    }

    pub fn files(&self) -> Vec<PathBuf> {
        [&self.decisions, &self.denials, &self.uses, &self.commands, &self.changes, &self.events, &self.packages]
            .map(|path| generations(path))
            .concat()
    }
}

fn older(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

fn generations(path: &Path) -> [PathBuf; 2] {
    [older(path), path.to_owned()]
}

/// No box's name starts with a dot.
fn retired(paths: &Paths) -> PathBuf {
    paths.logs().join(".deleted").with_added_extension(PACKAGES)
}

/// Oldest first. A line torn by a crash is skipped.
fn read(files: &[PathBuf]) -> Result<Vec<Entry>> {
    let mut entries: Vec<Entry> = Vec::new();
    for path in files {
        let bytes = file::read(path, 4 * MAX_PACKAGES_BYTES as usize)?.unwrap_or_default();
        entries.extend(bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()));
    }
    entries.sort_by(|a, b| a.time.cmp(&b.time));
    Ok(entries)
}

fn append(path: &Path, kind: &str, outcome: &str, message: &str) -> Result<()> {
    let entry = Entry {
        version: VERSION,
        time: humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
        kind: kind.to_owned(),
        outcome: outcome.to_owned(),
        message: text::line(message, MAX_MESSAGE_CHARS),
    };
    write(path, &[entry])
}

fn write(path: &Path, entries: &[Entry]) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let _lock = Lock::exclusive(&path.with_extension("lock"))?;
    let limit = if path.extension() == Some(PACKAGES.as_ref()) { MAX_PACKAGES_BYTES } else { MAX_FILE_BYTES };
    let write = || {
        let lines = entries.iter().map(serde_json::to_string).collect::<serde_json::Result<Vec<_>>>()?.join("\n");
        if path.metadata().is_ok_and(|found| found.len() + (lines.len() + 2) as u64 > limit) {
            fs::rename(path, older(path))?;
        }
        let mut log = OpenOptions::new().read(true).append(true).create(true).mode(file::PRIVATE).open(path)?;
        let mut last = [b'\n'];
        log.read_at(&mut last, log.metadata()?.len().saturating_sub(1))?;
        let after_torn_line = if last == [b'\n'] { "" } else { "\n" };
        log.write_all(format!("{after_torn_line}{lines}\n").as_bytes())
    };
    write().context(format_args!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_events_is_bounded_and_keeps_decisions() {
        let dir = tempfile::tempdir().unwrap();
        let log = Log::of(&Paths::beneath(dir.path()), &"a.b".parse().unwrap());
        log.decision("login", "allowed", "first\n\x1b[2J").unwrap();
        log.command("command", "started", "second");
        let noise = "x".repeat(MAX_MESSAGE_CHARS);
        for _ in 0..1100 {
            log.event("agent", "refused", &noise);
            log.denial("link", &noise);
            log.change("git", "committed", &noise);
            log.usage("fetch", "allowed", &noise).unwrap();
        }
        let entries = log.entries().unwrap();
        assert_eq!(entries[0].message, r"first\n\u{1b}[2J");
        assert_eq!(entries[1].message, "second");
        assert!(entries.len() < 4 * 1100);
        assert!(log.files().iter().flat_map(fs::metadata).all(|file| file.len() <= MAX_FILE_BYTES));
    }
}
