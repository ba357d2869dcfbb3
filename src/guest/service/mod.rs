//! Process 1 of a side service: runs its program when its turn has come, checks its health, and ends it after the box.

mod activity;
mod log;
pub mod order;
mod runner;

use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Signal, getpid, kill_process};

use super::reaper::Reaper;
use crate::protocol::layout;
use crate::protocol::service::{TASK, Task};
use runner::Runner;

const SIGNALS: [(&str, Signal); 7] = [
    ("HUP", Signal::HUP),
    ("INT", Signal::INT),
    ("QUIT", Signal::QUIT),
    ("KILL", Signal::KILL),
    ("USR1", Signal::USR1),
    ("USR2", Signal::USR2),
    ("WINCH", Signal::WINCH),
];

/// By its name or number.
fn stop_signal(written: &str) -> Signal {
    let is_meant = |(name, signal): &(&str, Signal)| {
        written.trim_start_matches("SIG") == *name || written.parse() == Ok(signal.as_raw())
    };
    SIGNALS.into_iter().find(is_meant).map_or(Signal::TERM, |(_, signal)| signal)
}

pub fn this_task() -> io::Result<Task> {
    Ok(serde_json::from_slice(&std::fs::read(layout::shared(TASK))?)?)
}

pub fn run() -> io::Result<ExitCode> {
    if std::process::id() != 1 {
        return Err(io::Error::other("a service's runner runs only as its first process"));
    }
    let (task, (reaper, mut signals), output) = (Arc::new(this_task()?), Reaper::new()?, log::Output::start()?);
    let runner = Arc::new(Runner::new(Arc::clone(&task), Arc::clone(&reaper), output.clone())?);
    let (for_end, for_work) = (Arc::clone(&task), Arc::clone(&runner));
    thread::Builder::new().spawn(move || {
        order::wait_for_turn_to_stop(&for_end);
        kill_process(getpid(), Signal::TERM)
    })?;
    thread::Builder::new().spawn(move || for_work.keep_running())?;

    reaper.reap_until(&mut signals, None, || reaper.is_stopping())?;
    let _ = runner.program().map(|program| kill_process(program, stop_signal(&task.stop_signal)));
    let deadline = Instant::now() + task.stop_time;
    let has_ended = || (runner.program().is_none() && output.is_drained()) || Instant::now() > deadline;
    reaper.reap_until(&mut signals, Some(Duration::from_millis(5)), has_ended)?;
    Ok(ExitCode::SUCCESS)
}
