//! Takes a box's reports on its detached sessions, and tells the user who needs them.
//!
//! Reads hostile input: any program in the box can send a report. Only one on a session that the user has started
//! counts, and only the user's `attach` lets a session raise the same notification again.

use std::io;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::Supervisor;
use crate::approval::notice;
use crate::error::Result;
use crate::gate::Context;
use crate::host::daemon;
use crate::host::detached::{self, Session};
use crate::protocol::detached::{
    MAX_PROGRAM_CHARS, MAX_PROGRAMS_PER_REPORT, MAX_TRANSCRIPT_BYTES, Report, SessionId, State,
};
use crate::protocol::rate::Rate;
use crate::protocol::wire;
use crate::text;

const BURST: u32 = 200;
const TIME_PER_REPORT: Duration = Duration::from_millis(100);
const READ_TIME: Duration = Duration::from_secs(10);
const SURVEY_TIME: Duration = Duration::from_secs(20);

/// Reports are read one at a time, so that their transcripts take bounded memory.
pub struct Reports(Mutex<Rate>);

impl Default for Reports {
    fn default() -> Self {
        Self(Mutex::new(Rate::new(BURST, TIME_PER_REPORT)))
    }
}

impl Supervisor {
    /// The guest sends it again unless it is answered, and keeps the box running until then.
    pub(super) async fn take_report(&self, mut stream: UnixStream, report: Report) -> io::Result<()> {
        let (context, turn) = (&*self.context, self.reports.0.lock().await);
        turn.pass().await;
        let mut transcript = vec![0; report.transcript_bytes.min(MAX_TRANSCRIPT_BYTES)];
        timeout(READ_TIME, stream.read_exact(&mut transcript)).await??;
        let news = record(context, &report, transcript).map_err(|error| io::Error::other(error.cause))?;
        drop(turn);
        if let Some(session) = news {
            tell(context, report.id, &session).await;
        }
        timeout(READ_TIME, wire::write_async(&mut stream, &())).await?
    }
}

/// Returns the session if it has ended, or if the user is to hear of it.
fn record(Context { paths, name, log, .. }: &Context, report: &Report, transcript: Vec<u8>) -> Result<Option<Session>> {
    let Report { id, state, .. } = *report;
    let Some(known) = detached::all(paths, name)?.remove(&id).filter(|it| !it.state.has_ended()) else {
        return Ok(None);
    };
    for program in report.programs.iter().take(MAX_PROGRAMS_PER_REPORT) {
        log.event("program", "started", &format!("in session {id}: {}", text::line(program, MAX_PROGRAM_CHARS)));
    }
    if known.state == state && known.pid.is_some() {
        return Ok(None);
    }
    if state.has_ended() {
        detached::save_transcript(paths, name, id, String::from_utf8_lossy(&transcript).into_owned())?;
        let time = text::duration(known.started.elapsed().unwrap_or_default());
        let how = if state == State::Stopped { "ended with the box".to_owned() } else { state.to_string() };
        log.command("session", state.word(), &format!("{id} {how} after {time}: {}", known.command));
    } else if state.wants_user() {
        log.event("session", state.word(), &format!("{id} {}", what_happened(state)));
    }
    let news = detached::change(paths, name, id, |session| {
        // A bell in a pause that the user has heard of is no news.
        let is_told = session.told.contains(&state) || (session.state.wants_user() && !session.told.is_empty());
        let is_news = state.wants_user() && !is_told;
        session.told.extend(is_news.then_some(state));
        (session.state, session.since, session.pid) = (state, SystemTime::now(), session.pid.or(Some(report.pid)));
        session.is_end_seen = report.was_seen;
        (is_news || state.has_ended()).then(|| session.clone())
    });
    news.map(Option::flatten)
}

fn what_happened(state: State) -> String {
    match state {
        State::Bell => "has rung the bell".to_owned(),
        State::Quiet => "has gone quiet".to_owned(),
        State::Exited(0) => "has finished".to_owned(),
        State::Exited(status) => format!("has failed with status {status}"),
        _ => "has ended".to_owned(),
    }
}

/// The words are all the host's own.
async fn tell(context: &Context, id: SessionId, session: &Session) {
    let name = &context.name;
    let mut survey = tokio::process::Command::from(daemon::own_command());
    survey.args(["note-changes", name.as_str(), &id.to_string()]).stdin(Stdio::null()).kill_on_drop(true);
    let surveyed = timeout(SURVEY_TIME, survey.output()).await;
    let has_risks = surveyed.is_ok_and(|output| output.is_ok_and(|it| !it.stdout.is_empty()));
    if session.wants_user() || has_risks {
        let risks =
            if has_risks { format!(" It changed risky files; see litterbox log {name}.") } else { String::new() };
        let body =
            format!("Session {id} {}.{risks} To look: litterbox attach {name} {id}", what_happened(session.state));
        notice::show(&context.desktop(), &format!("Litterbox: {name}"), &body).await;
    }
}
