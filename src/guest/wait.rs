//! `enter --wait`: runs a command as the parent of all that it leaves behind, and then waits for that or ends it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};

use crate::process;

const KILL_AFTER: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(20);

/// Takes `foreground` or `kill`, and the command; with none, a login shell.
pub fn run(args: &[OsString]) -> io::Result<ExitCode> {
    let (mode, words) = args.split_first().ok_or_else(|| io::Error::other("wait needs a mode"))?;
    let shell = std::env::var_os("SHELL").unwrap_or_else(|| "/bin/sh".into());
    let mut command = Command::new(words.first().unwrap_or(&shell));
    match words.split_first() {
        Some((_, arguments)) => command.args(arguments),
        None => command.arg0(format!("-{}", shell.to_string_lossy().rsplit('/').next().unwrap_or_default())),
    };
    set_child_subreaper(Some(getpid()))?;
    // While the command runs, signals to the group are its business.
    let has_ended = Arc::new(AtomicBool::new(false));
    for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&has_ended))?;
    }
    let status = match command.status() {
        Ok(status) => status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8,
        Err(error) => {
            eprintln!("litterbox: {}: {error}", command.get_program().display());
            if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
        }
    };
    has_ended.store(true, Ordering::SeqCst);
    if mode == "kill" {
        end_children();
    } else {
        while rustix::io::retry_on_intr(|| wait(WaitOptions::empty())).is_ok() {}
    }
    Ok(ExitCode::from(status))
}

/// The children of a child that ends become ours, and are next.
fn end_children() {
    let (start, mut asked) = (Instant::now(), HashSet::new());
    while let Ok(reaped) = wait(WaitOptions::NOHANG) {
        if start.elapsed() > KILL_AFTER + Duration::from_secs(1) {
            // What runs under sudo is not ours to end.
            return;
        }
        for child in children() {
            if start.elapsed() > KILL_AFTER {
                let _ = kill_process(child, Signal::KILL);
            } else if asked.insert(child) {
                let _ = kill_process(child, Signal::TERM);
            }
        }
        if reaped.is_none() {
            thread::sleep(PAUSE);
        }
    }
}

fn children() -> Vec<Pid> {
    let is_child = |pid: &i32| process::parent_of(*pid) == Some(getpid().as_raw_pid());
    process::all().filter(is_child).filter_map(Pid::from_raw).collect()
}
