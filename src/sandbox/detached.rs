//! Detached sessions as the user knows them: starting one, attaching, and waiting for its end.

use std::time::Duration;

use super::{Sandbox, State as BoxState, lifecycle, unseen};
use crate::error::{Error, Result};
use crate::host::detach_key::DetachKey;
use crate::host::detached::{self, Session, Sessions};
use crate::host::log::Log;
use crate::host::watcher::Watcher;
use crate::progress::Progress;
use crate::project::live::watch::Watch;
use crate::protocol::Run;
use crate::protocol::detached::{Detached, SessionId, State};
use crate::session::{self, Outcome, Streams};

/// A box that is killed together with its supervisor changes no record.
const PAUSE_BETWEEN_CHECKS: Duration = Duration::from_secs(5);

/// In which a guest repeats the reports that nobody has taken.
const TIME_TO_REPORT: Duration = Duration::from_millis(800);

/// A session's place in the record, which it loses unless it has started.
pub(super) struct Starting<'a> {
    sandbox: &'a Sandbox,
    pub id: SessionId,
    command: &'a str,
}

impl<'a> Starting<'a> {
    /// The box must be running, since a start ends all sessions on record.
    pub fn new(sandbox: &'a Sandbox, command: &'a str, watch: Option<&Watch>) -> Result<Self> {
        let Sandbox { paths, name } = sandbox;
        let starting = Self { sandbox, id: detached::add(paths, name, command)?, command };
        watch.iter().try_for_each(|watch| unseen::begin(sandbox, watch))?;
        Log::of(paths, name).command("session", "started", &format!("{}: {}", starting.id, starting.command));
        Ok(starting)
    }

    pub fn keep(self) -> SessionId {
        std::mem::ManuallyDrop::new(self).id
    }
}

impl Drop for Starting<'_> {
    fn drop(&mut self) {
        let (Sandbox { paths, name }, id) = (self.sandbox, self.id);
        Log::of(paths, name).command("session", "failed", &format!("{id} did not start: {}", self.command));
        let _ = detached::remove(paths, name, id);
    }
}

/// As they are now, also if the box or its supervisor has gone without a word.
pub async fn all(sandbox: &Sandbox, progress: &dyn Progress) -> Result<Sessions> {
    let Sandbox { paths, name } = sandbox;
    let sessions = detached::all(paths, name)?;
    if sessions.values().all(|it| it.state.has_ended()) || sandbox.supervisor_pid().is_some() {
        return Ok(sessions);
    }
    let locked = sandbox.lock(progress)?;
    if sandbox.state().await? == BoxState::Running {
        drop(locked);
        lifecycle::start(sandbox, progress).await?;
        tokio::time::sleep(TIME_TO_REPORT).await;
    } else {
        detached::end_all(paths, name)?;
    }
    detached::all(paths, name)
}

pub async fn find(sandbox: &Sandbox, id: SessionId, progress: &dyn Progress) -> Result<Session> {
    let name = &sandbox.name;
    let unknown =
        || Error::new(format!("{name} has no session {id}")).hint(format!("`litterbox ps {name}` lists them"));
    all(sandbox, progress).await?.remove(&id).ok_or_else(unknown)
}

/// `None` if the session had ended before.
pub async fn attach(
    sandbox: &Sandbox,
    id: SessionId,
    key: Option<DetachKey>,
    progress: &dyn Progress,
) -> Result<Option<Outcome>> {
    let Sandbox { paths, name } = sandbox;
    if find(sandbox, id, progress).await?.state.has_ended() {
        return Ok(None);
    }
    let run = Run { detached: Some(Detached::Attach(id)), terminal: session::wanted_terminal(), ..Run::default() };
    // A mistake in the definition must not shut the user out of a running session.
    let allowed = sandbox.definition().map(|definition| definition.terminal).unwrap_or_default();
    let mut streams = if run.terminal.is_some() { Streams::Attached(allowed, key) } else { Streams::Printed(allowed) };
    // On a full disk the user can still attach.
    let _ = run.terminal.map(|_| detached::change(paths, name, id, |session| session.told.clear()));
    match session::run(paths, name, &run, &mut streams, &[], progress) {
        Ok(Some(outcome)) => Ok(Some(outcome)),
        _ if find(sandbox, id, progress).await?.state.has_ended() => Ok(None),
        Ok(None) => Err(Error::new(format!("{name} does not answer")).hint("try again")),
        Err(error) => Err(error),
    }
}

/// Returns how it ended.
pub async fn wait(sandbox: &Sandbox, id: SessionId, progress: &dyn Progress) -> Result<State> {
    let watcher = Watcher::new()?;
    watcher.add(&detached::directory(&sandbox.paths, &sandbox.name));
    loop {
        match find(sandbox, id, progress).await?.state {
            state if state.has_ended() => return Ok(state),
            _ => watcher.wait(Some(PAUSE_BETWEEN_CHECKS)),
        }
    }
}

/// For a user who has looked at a session: it stops waiting for them, and they hear of its risky changes.
pub fn note_seen(sandbox: &Sandbox, id: SessionId, progress: &dyn Progress) {
    let _ = detached::change(&sandbox.paths, &sandbox.name, id, |it| it.is_end_seen = it.state.has_ended());
    unseen::show(sandbox, false, progress);
}
