//! Starts children, collects every process that ends, and notices when none is left.

use std::collections::HashMap;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};
use signal_hook::consts::{SIGCHLD, SIGTERM};

use crate::sync::lock;

/// How long programs get to save their work when the box is stopped.
const STOP_GRACE: Duration = Duration::from_secs(3);
/// Lets the first command arrive, and the last one's output leave, however short `stop_after` is.
const MIN_IDLE: Duration = Duration::from_secs(1);

pub struct Reaper {
    /// Where each child's exit status goes. Held while spawning, so no child is reaped unannounced.
    waiting: Mutex<HashMap<Pid, PipeWriter>>,
    /// Each session holds a clone, since its output may still be on its way when its process has gone.
    sessions: Arc<()>,
    stopping: Arc<AtomicBool>,
}

pub struct Child {
    pub pid: Pid,
    /// Yields one byte, the status as a shell gives it.
    pub exit: PipeReader,
    _session: Arc<()>,
}

impl Reaper {
    /// Also returns the socket that signals wake.
    pub fn new() -> io::Result<(Arc<Self>, UnixStream)> {
        let (wakeups, waker) = UnixStream::pair()?;
        let stopping = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(SIGTERM, Arc::clone(&stopping))?;
        for signal in [SIGTERM, SIGCHLD] {
            signal_hook::low_level::pipe::register(signal, waker.try_clone()?)?;
        }
        Ok((Arc::new(Self { waiting: Mutex::default(), sessions: Arc::default(), stopping }), wakeups))
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let (exit, report) = io::pipe()?;
        let mut waiting = lock(&self.waiting);
        let pid = Pid::from_child(&command.spawn()?);
        waiting.insert(pid, report);
        Ok(Child { pid, exit, _session: self.keep_awake() })
    }

    /// The box does not stop by itself while this is held.
    pub fn keep_awake(&self) -> Arc<()> {
        Arc::clone(&self.sessions)
    }

    /// Whether any child is left.
    fn reap(&self) -> bool {
        let mut waiting = lock(&self.waiting);
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                    if let Some(mut report) = waiting.remove(&pid) {
                        let _ = report.write_all(&[code.unwrap_or(255) as u8]);
                    }
                }
                Err(Errno::CHILD) => return false,
                _ => return true,
            }
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// `is_done` is asked after each signal, and after each `pause`.
    pub fn reap_until(
        &self,
        wakeups: &mut UnixStream,
        pause: Option<Duration>,
        is_done: impl Fn() -> bool,
    ) -> io::Result<()> {
        wakeups.set_read_timeout(pause)?;
        while !is_done() {
            let _ = wakeups.read(&mut [0; 256]);
            self.reap();
        }
        Ok(())
    }

    pub fn run_until_idle(&self, mut wakeups: UnixStream, stop_after: impl Fn() -> Duration) -> io::Result<()> {
        let mut sleep = |limit: Option<Duration>| -> io::Result<bool> {
            wakeups.set_read_timeout(limit)?;
            let slept_through =
                wakeups.read(&mut [0; 256]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
            Ok(slept_through)
        };
        while !self.is_stopping() {
            let idle_limit = (!self.reap()).then(|| stop_after().max(MIN_IDLE));
            if sleep(idle_limit)? {
                let waiting = lock(&self.waiting);
                if Arc::strong_count(&self.sessions) == 1 && !signal_all(0) {
                    // From here on no command may start: its CLI will start the box again.
                    std::mem::forget(waiting);
                    return Ok(());
                }
            }
        }
        for signal in [Signal::HUP, Signal::TERM, Signal::CONT] {
            signal_all(signal.as_raw());
        }
        let deadline = Instant::now() + STOP_GRACE;
        while (self.reap() || Arc::strong_count(&self.sessions) > 1) && Instant::now() < deadline {
            sleep(Some(Duration::from_millis(5)))?;
        }
        Ok(())
    }
}

/// Whether there was any other process to signal. That includes those of `podman exec`, which are not our children.
#[allow(unsafe_code)]
pub fn signal_all(signal: i32) -> bool {
    // SAFETY: kill takes no pointer, and -1 reaches only this box's pid namespace.
    unsafe { libc::kill(-1, signal) == 0 }
}
