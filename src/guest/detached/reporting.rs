//! Tells the host how a detached session is doing. A report waits for as long as the host is away.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::PoisonError;
use std::time::Duration;

use super::Session;
use crate::protocol::detached::{MAX_PROGRAMS_PER_REPORT, Report};
use crate::protocol::{GateRequest, MAX_FROM_HOST_BYTES, layout, wire};
use crate::sync::lock;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

pub fn until_ended(session: &Session) {
    let mut told = None;
    loop {
        let is_told = |shared: &mut super::Shared| told == Some(shared.state()) && shared.programs.is_empty();
        let shared = session.news.wait_while(lock(&session.shared), is_told).unwrap_or_else(PoisonError::into_inner);
        let (state, was_seen) = (shared.state(), shared.end.is_some_and(|(_, was_seen)| was_seen));
        let programs: Vec<String> = shared.programs.iter().take(MAX_PROGRAMS_PER_REPORT).cloned().collect();
        let transcript = if state.has_ended() { shared.screen.transcript() } else { String::new() };
        drop(shared);
        let (reported, transcript_bytes) = (programs.len(), transcript.len());
        if send(Report { id: session.id, pid: session.pid, state, was_seen, programs, transcript_bytes }, &transcript)
            .is_err()
        {
            std::thread::sleep(PAUSE_AFTER_FAILURE);
        } else if state.has_ended() {
            return;
        } else {
            lock(&session.shared).programs.drain(..reported);
            told = Some(state);
        }
    }
}

fn send(report: Report, transcript: &str) -> io::Result<()> {
    let mut gate = UnixStream::connect(layout::shared(layout::GATE_SOCKET))?;
    wire::write(&gate, &GateRequest::Session(report))?;
    gate.write_all(transcript.as_bytes())?;
    wire::read(&gate, MAX_FROM_HOST_BYTES)
}
