//! The life of a service's program: its start, its health and its restarts.

use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, kill_process_group};

use super::activity::{self, Rest};
use super::log::Output;
use super::order::{self, Announcer};
use crate::guest::account::Account;
use crate::guest::environment::Variables;
use crate::guest::reaper::{Child, Reaper, signal_all};
use crate::guest::session::run_as;
use crate::protocol::service::{Health, Phase, REPORT, REPORTS, Readiness, Report, Restart, Stage, Task};
use crate::sync::lock;

const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// For a program that neither listens nor rests.
const MAX_TIME_TO_SETTLE: Duration = Duration::from_secs(60);
const REST_AFTER_RECOVERY: Duration = Duration::from_millis(500);
/// With `restart`, a program may fail so often before the box hears that it has failed.
const TRIES: u32 = 4;
const MAX_COMPLAINT_BYTES: u64 = 2048;
const CANNOT_RUN: u8 = 127;

pub struct Runner {
    task: Arc<Task>,
    env: Variables,
    reaper: Arc<Reaper>,
    output: Output,
    announcer: Announcer,
    program: Mutex<Option<Pid>>,
    report: Mutex<Report>,
}

/// Fails with the child's status if it ends in that time.
fn outlasts(child: &Child, time: Option<Duration>) -> Result<(), u8> {
    let (mut exit, time, mut status) =
        ([PollFd::new(&child.exit, PollFlags::IN)], time.and_then(|it| it.try_into().ok()), [255]);
    if rustix::io::retry_on_intr(|| poll(&mut exit, time.as_ref())) == Ok(0) {
        return Ok(());
    }
    let _ = (&child.exit).read_exact(&mut status);
    Err(status[0])
}

/// Short at first, so that a quick service is soon found ready, and then longer.
fn pause_after(start: Instant) -> Duration {
    (start.elapsed() / 10).clamp(MIN_PAUSE, MAX_PAUSE)
}

impl Runner {
    pub fn new(task: Arc<Task>, reaper: Arc<Reaper>, output: Output) -> io::Result<Self> {
        let announcer = Announcer::start(&task)?;
        let mut env = task.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        // The program still runs, and its TLS library then names the unknown authority.
        let _ = crate::guest::trust::add_authority(&mut env);
        let runner = Self { env, task, reaper, output, announcer, program: Mutex::default(), report: Mutex::default() };
        runner.change(|report| report.run.clone_from(&runner.task.run));
        Ok(runner)
    }

    pub fn program(&self) -> Option<Pid> {
        *lock(&self.program)
    }

    fn change(&self, change: impl FnOnce(&mut Report)) {
        let mut report = lock(&self.report);
        let before = report.clone();
        change(&mut report);
        if *report != before {
            let (path, draft) = (Path::new(REPORTS).join(REPORT), Path::new(REPORTS).join("draft"));
            let bytes = serde_json::to_vec(&*report).unwrap_or_default();
            let _ = std::fs::write(&draft, bytes).and_then(|()| std::fs::rename(draft, path));
        }
    }

    fn enter(&self, phase: Phase) {
        let is_ready = matches!(phase, Phase::Ready | Phase::Exited { status: 0 });
        // The host reads the log when it hears of a failure.
        for _ in (0..100).take_while(|_| !is_ready && !self.output.is_drained()) {
            std::thread::sleep(MIN_PAUSE);
        }
        self.change(|report| (report.phase, report.was_ready) = (phase, report.was_ready || is_ready));
        if phase != Phase::Starting {
            self.announcer.reach(if is_ready { Stage::Ready } else { Stage::Started });
        }
    }

    fn command(&self, words: &[String]) -> io::Result<Command> {
        let (program, arguments) = words.split_first().ok_or_else(|| io::Error::other("it has no command"))?;
        let account = Account::as_written(&self.task.user)?;
        let (mut command, directory) = (Command::new(program), Path::new("/").join(&self.task.directory));
        std::fs::create_dir_all(&directory)?;
        command.args(arguments).env_clear().env("HOME", &account.home).envs(&self.env);
        run_as(command.current_dir(directory).stdin(Stdio::null()), &account, false);
        Ok(command)
    }

    pub fn keep_running(&self) {
        order::wait_for_turn_to_start(&self.task);
        self.enter(Phase::Starting);
        for tries in 1_u32.. {
            let Some(status) = self.run_once() else { return };
            let restarts = match self.task.restart {
                Restart::No => false,
                Restart::OnFailure => status != 0,
                Restart::Always => true,
            };
            if !restarts || status == 0 || tries >= TRIES {
                self.enter(Phase::Exited { status });
            } else {
                self.enter(Phase::Starting);
            }
            if !restarts {
                return;
            }
            std::thread::sleep((Duration::from_millis(100) * 2_u32.pow(tries.min(10))).min(MAX_PAUSE));
        }
    }

    /// Returns the program's status, unless the service is stopping.
    fn run_once(&self) -> Option<u8> {
        let mut program = lock(&self.program);
        if self.reaper.is_stopping() {
            return None;
        }
        let child = self.command(&self.task.command).and_then(|mut command| self.reaper.spawn(&mut command));
        *program = child.as_ref().ok().map(|child| child.pid);
        drop(program);
        let status = match child {
            Ok(child) => self.settle(&child).and_then(|()| self.watch(&child)).err().unwrap_or_default(),
            Err(error) => {
                self.output.say(&format!("cannot run `{}`: {error}", self.task.command.join(" ")));
                CANNOT_RUN
            }
        };
        // As when a container's first process ends.
        signal_all(libc::SIGKILL);
        self.output.say(&format!("{} has exited with status {status}", self.task.name));
        self.change(|report| report.ports.clear());
        *lock(&self.program) = None;
        Some(status)
    }

    fn note_ports(&self) -> bool {
        let ports = activity::own_ports();
        self.change(|report| report.ports.clone_from(&ports));
        !ports.is_empty()
    }

    /// Comes before the health check, which could be answered by another service at the same port, or by a server that
    /// runs only while the program sets itself up.
    fn settle(&self, child: &Child) -> Result<(), u8> {
        let (start, mut rest) = (Instant::now(), Rest::new());
        match self.task.readiness {
            Readiness::AtOnce => {}
            Readiness::Ends => {
                self.announcer.reach(Stage::Started);
                outlasts(child, None)?;
            }
            Readiness::Listens { or_rests } => {
                while !self.note_ports() && rest.measure() < or_rests && start.elapsed() < MAX_TIME_TO_SETTLE {
                    outlasts(child, Some(pause_after(start).min(10 * MIN_PAUSE)))?;
                }
                while self.task.must_recover
                    && rest.measure() < REST_AFTER_RECOVERY
                    && start.elapsed() < MAX_TIME_TO_SETTLE
                {
                    outlasts(child, Some(MIN_PAUSE))?;
                }
            }
        }
        self.announcer.reach(Stage::Started);
        Ok(())
    }

    fn watch(&self, child: &Child) -> Result<(), u8> {
        let (start, mut failures, mut was_healthy) = (Instant::now(), 0, false);
        let Some(health) = &self.task.health else {
            self.enter(Phase::Ready);
            loop {
                outlasts(child, Some(10 * pause_after(start)))?;
                self.note_ports();
            }
        };
        // Checks come sooner than `interval` at first, so time counts in place of their number.
        let patience = health.start_period.saturating_add(health.interval.saturating_mul(health.retries));
        loop {
            match self.check(health) {
                Ok(()) => {
                    (failures, was_healthy) = (0, true);
                    self.note_ports();
                    self.enter(Phase::Ready);
                }
                Err(complaint) => {
                    failures += 1;
                    let is_over = if was_healthy { failures >= health.retries } else { start.elapsed() > patience };
                    if is_over && lock(&self.report).phase != Phase::Unhealthy {
                        self.output.say(&format!("the health check fails: {complaint}"));
                        self.enter(Phase::Unhealthy);
                    }
                }
            }
            outlasts(child, Some(if was_healthy { health.interval } else { pause_after(start).min(health.interval) }))?;
        }
    }

    fn check(&self, health: &Health) -> Result<(), String> {
        let start = || {
            let said = std::fs::File::from(rustix::fs::memfd_create("health", rustix::fs::MemfdFlags::CLOEXEC)?);
            let mut command = self.command(&health.command)?;
            self.reaper.spawn(command.stdout(said.try_clone()?).stderr(said.try_clone()?)).map(|child| (child, said))
        };
        let (child, mut said) = start().map_err(|error| format!("cannot run it: {error}"))?;
        let Err(status) = outlasts(&child, Some(health.timeout)) else {
            let _ = kill_process_group(child.pid, Signal::KILL);
            return Err("it does not end in time".to_owned());
        };
        let mut complaint = Vec::new();
        let _ = io::Seek::rewind(&mut said).and_then(|()| said.take(MAX_COMPLAINT_BYTES).read_to_end(&mut complaint));
        if status == 0 {
            Ok(())
        } else {
            Err(format!("status {status}; {}", String::from_utf8_lossy(&complaint).trim()))
        }
    }
}
