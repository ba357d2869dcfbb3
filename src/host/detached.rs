//! The record of a box's detached sessions. It outlasts the box's stop, and a reboot.
//!
//! The host writes down each command. All else is what the box has reported.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::log::Log;
use super::paths::Paths;
use super::{file, store};
use crate::error::Result;
use crate::name::BoxName;
use crate::protocol::detached::{SessionId, State};

const MAX_ENDED: usize = 50;
/// After that, the command that was starting it must have been killed.
const MAX_START_TIME: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Session {
    /// Safe to show.
    pub command: String,
    pub started: SystemTime,
    pub state: State,
    pub since: SystemTime,
    /// In the box. `None` until it is known to have started.
    pub pid: Option<i32>,
    /// The states that the user has been told of since they last attached.
    pub told: Vec<State>,
    /// Whether the user knows that it has ended.
    pub is_end_seen: bool,
}

impl Session {
    pub fn wants_user(&self) -> bool {
        self.state.wants_user() || (matches!(self.state, State::Exited(_)) && !self.is_end_seen)
    }
}

pub type Sessions = BTreeMap<SessionId, Session>;

#[derive(Default, Serialize, Deserialize)]
struct List {
    last_id: SessionId,
    sessions: Sessions,
}

impl store::Record for List {}

/// The box wrote it, so it reaches a terminal only through the filter.
#[derive(Default, Serialize, Deserialize)]
struct Transcript {
    text: String,
}

impl store::Record for Transcript {}

pub fn directory(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.records(name).join("sessions")
}

fn list_path(paths: &Paths, name: &BoxName) -> PathBuf {
    directory(paths, name).join("list.json")
}

fn transcript_path(paths: &Paths, name: &BoxName, id: SessionId) -> PathBuf {
    directory(paths, name).join(format!("{id}.json"))
}

/// How a shared project was when the user last heard of its changes.
pub fn watch_path(paths: &Paths, name: &BoxName) -> PathBuf {
    directory(paths, name).join("watch")
}

pub fn all(paths: &Paths, name: &BoxName) -> Result<Sessions> {
    let mut sessions = store::load::<List>(&list_path(paths, name))?.sessions;
    let is_late = |session: &Session| session.started.elapsed().is_ok_and(|age| age > MAX_START_TIME);
    sessions.values_mut().filter(|it| it.pid.is_none() && is_late(it)).for_each(|it| it.state = State::Stopped);
    Ok(sessions)
}

pub fn add(paths: &Paths, name: &BoxName, command: &str) -> Result<SessionId> {
    let (id, ended) = store::change(&list_path(paths, name), |list: &mut List| {
        let (command, started, state) = (command.to_owned(), SystemTime::now(), State::Working);
        let session =
            Session { command, started, state, since: started, pid: None, told: Vec::new(), is_end_seen: false };
        list.last_id = list.last_id.saturating_add(1);
        list.sessions.insert(list.last_id, session);
        let ended = list.sessions.iter().filter(|(_, it)| it.state.has_ended()).map(|(id, it)| (it.since, *id));
        (list.last_id, ended.collect::<std::collections::BTreeSet<_>>())
    })?;
    ended.into_iter().rev().skip(MAX_ENDED).try_for_each(|(_, old)| remove(paths, name, old)).map(|()| id)
}

pub fn remove(paths: &Paths, name: &BoxName, id: SessionId) -> Result<()> {
    file::remove_if_present(&transcript_path(paths, name, id))?;
    store::change(&list_path(paths, name), |list: &mut List| drop(list.sessions.remove(&id)))
}

/// `None` if there is no such session.
pub fn change<R>(
    paths: &Paths,
    name: &BoxName,
    id: SessionId,
    change: impl FnOnce(&mut Session) -> R,
) -> Result<Option<R>> {
    store::change(&list_path(paths, name), |list: &mut List| list.sessions.get_mut(&id).map(change))
}

/// For a box that does not run, and could not report their end.
pub fn end_all(paths: &Paths, name: &BoxName) -> Result<()> {
    let stored = store::load::<List>(&list_path(paths, name))?.sessions;
    stored.into_iter().filter(|(_, session)| !session.state.has_ended()).try_for_each(|(id, session)| {
        Log::of(paths, name).command("session", "stopped", &format!("{id} ended with the box: {}", session.command));
        change(paths, name, id, |it| (it.state, it.since) = (State::Stopped, SystemTime::now())).map(drop)
    })
}

pub fn save_transcript(paths: &Paths, name: &BoxName, id: SessionId, text: String) -> Result<()> {
    store::save(&transcript_path(paths, name, id), &Transcript { text })
}

pub fn transcript(paths: &Paths, name: &BoxName, id: SessionId) -> Result<String> {
    store::load(&transcript_path(paths, name, id)).map(|transcript: Transcript| transcript.text)
}
