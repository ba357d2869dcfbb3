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
use crate::protocol::detached::{MAX_PROGRAM_CHARS, MAX_PROGRAMS_PER_REPORT, MAX_TRANSCRIPT_BYTES, Report, State};
use crate::protocol::rate::Rate;
use crate::protocol::wire;
use crate::sync::lock;
use crate::text;

const BURST: u32 = 200;
const TIME_PER_REPORT: Duration = Duration::from_millis(100);
const READ_TIME: Duration = Duration::from_secs(10);
const SURVEY_TIME: Duration = Duration::from_secs(20);

pub struct Reports {
    /// Reports are read one at a time, so that their transcripts take bounded memory.
    turn: Mutex<Rate>,
    /// What the last survey printed, or `None` if it failed.
    risky: std::sync::Mutex<Option<Option<Vec<u8>>>>,
}

impl Default for Reports {
    fn default() -> Self {
        Self { turn: Mutex::new(Rate::new(BURST, TIME_PER_REPORT)), risky: Default::default() }
    }
}

impl Supervisor {
    /// The guest sends it again unless it is answered, and keeps the box running until then.
    pub(super) async fn take_report(&self, mut stream: UnixStream, report: Report) -> io::Result<()> {
        let (context, turn) = (&*self.context, self.reports.turn.lock().await);
        turn.pass().await;
        let mut transcript = vec![0; report.transcript_bytes.min(MAX_TRANSCRIPT_BYTES)];
        timeout(READ_TIME, stream.read_exact(&mut transcript)).await??;
        let news = record(context, &report, transcript).map_err(|error| io::Error::other(error.cause))?;
        drop(turn);
        if let Some(session) = news {
            let (name, id, what) = (&context.name, report.id, what_happened(session.state));
            let wanted =
                session.wants_user().then(|| format!("Session {id} {what}. To look: litterbox attach {name} {id}"));
            self.notify(self.survey().await.into_iter().chain(wanted)).await;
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

impl Supervisor {
    /// Has the changes logged. Returns a sentence on risky files that the user has not heard of.
    async fn survey(&self) -> Option<String> {
        let Context { paths, name, log, .. } = &*self.context;
        let mut survey = tokio::process::Command::from(daemon::own_command());
        survey.args(["note-changes", name.as_str()]).stdin(Stdio::null()).kill_on_drop(true);
        let output = timeout(SURVEY_TIME, survey.output()).await.ok().and_then(Result::ok);
        let risky = output.filter(|output| output.status.success()).map(|output| output.stdout);
        let is_told = lock(&self.reports.risky).replace(risky.clone()).is_some_and(|told| told == risky);
        match risky.filter(|_| !is_told) {
            _ if is_told || !detached::watch_path(paths, name).exists() => None,
            Some(risky) => {
                (!risky.is_empty()).then(|| format!("It has changed risky files; see litterbox log {name}."))
            }
            None => {
                log.change("files", "unchecked", "the shared project could not be checked for risky files");
                Some(format!("Its project could not be checked for risky files; see litterbox log {name}."))
            }
        }
    }

    /// The words are all the host's own.
    async fn notify(&self, sentences: impl IntoIterator<Item = String>) {
        let (context, body) = (&self.context, Vec::from_iter(sentences).join(" "));
        if !body.is_empty() {
            notice::show(&context.desktop(), &format!("Litterbox: {}", context.name), &body).await;
        }
    }

    /// For a box that has ended. Whatever it has reported, this look at a shared project is the last word.
    pub(super) async fn survey_at_end(&self) {
        if detached::watch_path(&self.context.paths, &self.context.name).exists() {
            self.notify(self.survey().await).await;
        }
    }
}
