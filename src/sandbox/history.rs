//! Writes into a box's log what has changed in its project.

use std::path::PathBuf;
use std::time::Duration;

use super::Sandbox;
use crate::error::{Error, Result};
use crate::host::log::Log;
use crate::progress::Progress;
use crate::project::live::watch::Found;
use crate::project::{self, Review};
use crate::text;

const MAX_RISKY_LISTED: usize = 200;
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_NAMED: usize = 30;
const MAX_PATH_CHARS: usize = 120;

/// One line, with the first few of their names.
pub fn log_files<'a>(log: &Log, outcome: &str, files: impl IntoIterator<Item = &'a PathBuf>) {
    let names: Vec<&PathBuf> = files.into_iter().collect();
    let shown = names.iter().map(|path| text::line(&path.to_string_lossy(), MAX_PATH_CHARS));
    if !names.is_empty() {
        log.change("files", outcome, &text::first_few(shown, MAX_NAMED).join(", "));
    }
}

/// As [`note_copy`], for a user who must not be kept waiting by another command.
pub fn note_copy_unless_busy(sandbox: &Sandbox) -> Result<()> {
    let Sandbox { paths, name } = sandbox;
    project::exists(paths, name).then(|| project::ensure_free_within(paths, name, PATIENCE)).transpose()?;
    note_copy(sandbox)
}

/// Logs the commits and changes that the private copy has got since this last ran.
pub fn note_copy(Sandbox { paths, name }: &Sandbox) -> Result<()> {
    if !project::exists(paths, name) {
        return Ok(());
    }
    let (review, log) = (Review::open(paths, name)?, Log::of(paths, name));
    let news = review.take_news()?;
    news.commits.iter().for_each(|commit| log.change("git", "committed", commit));
    for (outcome, files) in [("added", news.added), ("changed", news.changed), ("deleted", news.deleted)] {
        log_files(&log, outcome, &files);
    }
    Ok(())
}

pub(super) fn log_shared(log: &Log, found: &Found) {
    log_files(log, "changed", &found.changed);
    log_files(log, "deleted", &found.deleted);
    log_files(log, "risky", found.risky.iter().map(|(path, _)| path));
}

/// Logs what has changed in a shared project, and warns of what is risky.
pub(super) fn report_shared(log: &Log, found: &Found, progress: &dyn Progress) {
    log_shared(log, found);
    let lines: Vec<String> = found.risky.iter().map(|(path, why)| format!("{}: {why}", path.display())).collect();
    if !lines.is_empty() {
        let list = text::list(&lines, MAX_RISKY_LISTED);
        progress.warn(&format!("risky files appeared or changed; read them before the host runs them:{list}"));
    }
}

pub(super) fn report_failed_look(error: &Error, progress: &dyn Progress) {
    progress.warn(&format!("cannot look for risky files: {error}"));
}
