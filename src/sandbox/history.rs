//! Writes into a box's log what has changed in its project.

use std::path::PathBuf;

use super::Sandbox;
use crate::definition::project::Mode;
use crate::error::Result;
use crate::host::detached;
use crate::host::log::Log;
use crate::progress::Progress;
use crate::project::live::watch::{Found, Watch};
use crate::project::{self, Review};
use crate::protocol::detached::SessionId;
use crate::text;

const MAX_RISKY_LISTED: usize = 200;
const MAX_NAMED: usize = 30;
const MAX_PATH_CHARS: usize = 120;

/// One line, with the first few of their names.
pub fn log_files<'a>(log: &Log, outcome: &str, files: impl IntoIterator<Item = &'a PathBuf>) {
    let names: Vec<&PathBuf> = files.into_iter().collect();
    let shown = names.iter().map(|path| text::line(&path.to_string_lossy(), MAX_PATH_CHARS));
    if !names.is_empty() {
        log.command("files", outcome, &text::first_few(shown, MAX_NAMED).join(", "));
    }
}

/// Logs the commits and changes that the private copy has got since this last ran.
pub fn note_copy(Sandbox { paths, name }: &Sandbox) -> Result<()> {
    if !project::exists(paths, name) {
        return Ok(());
    }
    let (review, log) = (Review::open(paths, name)?, Log::of(paths, name));
    let news = review.take_news()?;
    news.commits.iter().for_each(|commit| log.command("git", "committed", commit));
    for (outcome, files) in [("added", news.added), ("changed", news.changed), ("deleted", news.deleted)] {
        log_files(&log, outcome, &files);
    }
    Ok(())
}

/// Logs what has changed in the box, up to a pause or the end of this session. True if the host has got risky files.
pub fn note_session(sandbox: &Sandbox, id: SessionId) -> Result<bool> {
    let Some(watch) = watch_of(sandbox, id)? else { return note_copy(sandbox).map(|()| false) };
    let found = watch.finish()?;
    log_shared(&Log::of(&sandbox.paths, &sandbox.name), &found);
    Ok(!found.risky.is_empty())
}

pub(super) fn log_shared(log: &Log, found: &Found) {
    log_files(log, "changed", &found.changed);
    log_files(log, "deleted", &found.deleted);
    log_files(log, "risky", found.risky.iter().map(|(path, _)| path));
}

/// `None` unless the session began in a shared project.
pub(super) fn watch_of(sandbox: &Sandbox, id: SessionId) -> Result<Option<Watch>> {
    let Sandbox { paths, name } = sandbox;
    let saved = detached::watch_path(paths, name, id);
    let project = saved.exists().then(|| sandbox.definition()).transpose()?.and_then(|it| it.project);
    project.filter(|it| it.mode == Mode::Shared).map(|project| Watch::resume(paths, name, &project, &saved)).transpose()
}

pub(super) fn report_risky(watch: Result<Watch>, progress: &dyn Progress) -> Found {
    let found = watch.and_then(Watch::finish);
    match &found {
        Ok(found) if found.risky.is_empty() => {}
        Ok(found) => {
            let lines: Vec<String> =
                found.risky.iter().map(|(path, why)| format!("{}: {why}", path.display())).collect();
            let list = text::list(&lines, MAX_RISKY_LISTED);
            progress.warn(&format!("risky files appeared or changed; read them before the host runs them:{list}"));
        }
        Err(error) => progress.warn(&format!("cannot look for risky files: {error}")),
    }
    found.unwrap_or_default()
}
