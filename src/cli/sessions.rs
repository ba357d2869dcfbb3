//! Detached sessions: `ps`, `attach` and `wait`.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::output::{self, Format};
use super::progress::Reporter;
use super::{block_on, here, question};
use crate::definition;
use crate::error::{Context, Error, Result};
use crate::gate::terminal::Filter;
use crate::host::detached::{self as record, Session, Sessions};
use crate::host::paths::Paths;
use crate::host::settings::Settings;
use crate::host::terminal;
use crate::name::BoxName;
use crate::protocol::detached::{MAX_RUNNING, SessionId, State};
use crate::sandbox::{Sandbox, detached};
use crate::session::{self, Outcome};
use crate::text;

const MAX_COMMAND_CHARS: usize = 100;
pub const HOW_TO_SET_KEY: &str = "With `detach_key: ctrl-]` in config.yaml, that key leaves it too.";

#[derive(clap::Args)]
pub struct Ps {
    /// The box [default: all]
    name: Option<BoxName>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Chosen {
    /// The box [default: the one whose project holds the current directory]
    name: Option<BoxName>,
    /// The session, as `litterbox ps` numbers it
    id: Option<SessionId>,
}

#[derive(Serialize)]
pub struct Row {
    #[serde(rename = "box")]
    name: BoxName,
    pub id: SessionId,
    state: &'static str,
    status: Option<u8>,
    pub waiting: bool,
    pid: Option<i32>,
    started: String,
    since: String,
    pub command: String,
    /// The state with the status.
    #[serde(skip)]
    pub described: String,
    #[serde(skip)]
    lasted: Duration,
}

impl Row {
    pub fn has_ended(&self) -> bool {
        self.status.is_some() || self.state == State::Stopped.word()
    }

    pub fn new(name: &BoxName, id: SessionId, session: Session) -> Self {
        let time = |time: SystemTime| humantime::format_rfc3339_seconds(time).to_string();
        Self {
            name: name.clone(),
            id,
            state: session.state.word(),
            status: if let State::Exited(status) = session.state { Some(status) } else { None },
            waiting: session.wants_user(),
            pid: session.pid.filter(|_| !session.state.has_ended()),
            started: time(session.started),
            since: time(session.since),
            described: session.state.to_string(),
            lasted: session.since.elapsed().unwrap_or_default(),
            command: session.command,
        }
    }
}

pub fn ps(paths: &Paths, Ps { name, format }: Ps) -> Result<()> {
    let mut rows = Vec::new();
    for sandbox in name.clone().map_or_else(|| definition::names(paths), |name| Ok(vec![name]))? {
        let sandbox = Sandbox::existing(paths, &sandbox)?;
        let sessions = match block_on(detached::all(&sandbox, &Reporter::new())) {
            Err(error) if name.is_some() => return Err(error),
            // One box's trouble does not hide the others.
            other => other.inspect_err(|error| output::warning(error)).unwrap_or_default(),
        };
        rows.extend(sessions.into_iter().map(|(id, session)| Row::new(&sandbox.name, id, session)));
    }
    let cells = |Row { name, id, described, lasted, pid, command, .. }: &Row| {
        let (pid, command) =
            (pid.map(|pid| pid.to_string()).unwrap_or_default(), text::line(command, MAX_COMMAND_CHARS));
        [name.to_string(), id.to_string(), described.clone(), text::duration(*lasted), pid, command]
    };
    let if_none = "There are no sessions. `litterbox enter NAME --detach -- CMD` starts one.";
    format.report(&rows, |rows| {
        output::table_or(if_none, ["BOX", "ID", "STATE", "FOR", "PID", "COMMAND"], rows.iter().map(cells))
    })
}

impl Chosen {
    /// Without an id: the sessions that run or whose end the user has not seen, or else the one that ended last.
    fn resolve(self, paths: &Paths) -> Result<(Sandbox, Sessions)> {
        let lone_id = self.name.as_ref().filter(|it| self.id.is_none() && !definition::exists(paths, it));
        let (name, id) =
            lone_id.and_then(|it| it.as_str().parse().ok()).map_or((self.name, self.id), |id| (None, Some(id)));
        let sandbox = Sandbox::existing(paths, &here::chosen_box(paths, name)?)?;
        if let Some(id) = id {
            let session = block_on(detached::find(&sandbox, id, &Reporter::new()))?;
            return Ok((sandbox, [(id, session)].into()));
        }
        let (name, all) = (&sandbox.name, block_on(detached::all(&sandbox, &Reporter::new()))?);
        let (ended, open): (Sessions, Sessions) =
            all.into_iter().partition(|(_, it)| it.state.has_ended() && !it.wants_user());
        let none = || {
            Error::new(format!("{name} has no session"))
                .hint(format!("start one with `litterbox enter {name} --detach -- CMD`"))
        };
        let last = || ended.into_iter().max_by_key(|(_, it)| it.since).map(|last| [last].into()).ok_or_else(none);
        let chosen = if open.is_empty() { last()? } else { open };
        Ok((sandbox, chosen))
    }
}

pub fn attach(paths: &Paths, chosen: Chosen) -> Result<u8> {
    let (sandbox, sessions) = chosen.resolve(paths)?;
    let id =
        sessions.iter().max_by_key(|(id, it)| (!it.state.has_ended(), it.wants_user(), **id)).map_or(0, |(id, _)| *id);
    Ok(attach_to(&sandbox, id)?.status())
}

/// For the dashboard. Only the detach key makes it succeed.
pub fn attach_until_left(paths: &Paths, name: &BoxName, id: SessionId) -> Result<u8> {
    let is_left = matches!(attach_to(&Sandbox::new(paths, name), id)?, Outcome::Left);
    if !is_left {
        output::message("The session has ended. `litterbox top` opens the dashboard again.");
    }
    Ok(u8::from(!is_left))
}

pub fn attach_to(sandbox: &Sandbox, id: SessionId) -> Result<Outcome> {
    let (Sandbox { paths, name }, progress) = (sandbox, &Reporter::new());
    let key = Settings::load(paths)?.detach_key;
    if session::wanted_terminal().is_some() && !block_on(detached::find(sandbox, id, progress))?.state.has_ended() {
        output::message(match key {
            Some(key) => format!("Attaching to session {id} of {name}. {key} leaves it running."),
            None => format!(
                "Attaching to session {id} of {name}. Closing this terminal leaves it running.\n{HOW_TO_SET_KEY}"
            ),
        });
    }
    let outcome = match block_on(detached::attach(sandbox, id, key, progress))? {
        Some(outcome) => outcome,
        None => replay(sandbox, id)?,
    };
    if matches!(outcome, Outcome::Left) {
        output::message(format_args!(
            "\nSession {id} of {name} goes on; `litterbox attach {name} {id}` returns to it."
        ));
    }
    detached::note_seen(sandbox, id, progress);
    Ok(outcome)
}

/// Shows what a session had drawn when it ended.
fn replay(sandbox: &Sandbox, id: SessionId) -> Result<Outcome> {
    let Sandbox { paths, name } = sandbox;
    let (transcript, mut shown) = (record::transcript(paths, name, id)?, Vec::new());
    if io::stdout().is_terminal() {
        let mut filter = Filter::for_replay();
        filter.apply(transcript.as_bytes(), &mut shown);
        shown.extend(filter.changed.undoing().bytes());
    } else {
        shown = text::without_colours(&transcript).into_bytes();
    }
    match io::stdout().write_all(&shown).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        other => other.context("cannot write to standard output")?,
    }
    let status = status_of(name, id, block_on(detached::find(sandbox, id, &Reporter::new()))?.state)?;
    output::message(format_args!("Session {id} of {name} has ended with status {status}."));
    Ok(if status == 0 { Outcome::Succeeded } else { Outcome::Failed { status, complaint: String::new() } })
}

fn status_of(name: &BoxName, id: SessionId, state: State) -> Result<u8> {
    match state {
        State::Exited(status) => Ok(status),
        _ => Err(Error::new(format!("{name} stopped before its session {id} had finished"))
            .hint(format!("see `litterbox log {name}`"))),
    }
}

/// With several sessions, the status is that of the first one that failed.
pub fn wait(paths: &Paths, chosen: Chosen) -> Result<u8> {
    let ((sandbox, sessions), mut first_failure) = (chosen.resolve(paths)?, None);
    for id in sessions.into_keys() {
        let state = block_on(detached::wait(&sandbox, id, &Reporter::new()))?;
        detached::note_seen(&sandbox, id, &Reporter::new());
        if let State::Exited(status @ 1..) = state {
            output::message(format_args!("Session {id} of {} has ended with status {status}.", sandbox.name));
        }
        first_failure = first_failure.or(Some(status_of(&sandbox.name, id, state)).filter(|status| *status != Ok(0)));
    }
    first_failure.unwrap_or(Ok(0))
}

/// Returns whether there are any.
pub fn name_running(paths: &Paths, name: &BoxName) -> bool {
    let running = record::all(paths, name).unwrap_or_default().into_iter().filter(|(_, it)| !it.state.has_ended());
    let running: Vec<String> = running.map(|(id, session)| format!("{id}: {}", session.command)).collect();
    if !running.is_empty() {
        output::message(format_args!(
            "{name} has sessions that are still running:{}",
            text::list(&running, MAX_RUNNING)
        ));
    }
    !running.is_empty()
}

/// For a command that stops the box on its way. A session with no terminal is easy to forget.
pub fn about_to_stop(paths: &Paths, name: &BoxName) -> Result<Sandbox> {
    let sandbox = Sandbox::existing(paths, name)?;
    let must_ask = sandbox.supervisor_pid().is_some() && name_running(paths, name) && terminal::is_interactive();
    match !must_ask || question::confirm(paths, format_args!("This stops {name}, and ends them. Go on?"), false, "")? {
        true => Ok(sandbox),
        false => Err(Error::new(format!("{name} was left running"))),
    }
}
