//! Runs programs with a deadline, and shows all their output when a test fails.

use std::fmt;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::process::{Pid, Signal};

use super::poll;

pub trait Run {
    /// Starts the program with its input left open. It is killed on drop.
    fn start(&mut self) -> Running;

    #[track_caller]
    fn run(&mut self) -> Outcome {
        self.start().finish()
    }

    #[track_caller]
    fn run_with_input(&mut self, input: impl Into<Vec<u8>>) -> Outcome {
        let mut running = self.start();
        let mut stdin = running.child.stdin.take().unwrap();
        let input = input.into();
        // The program is free to end without reading it all.
        thread::spawn(move || stdin.write_all(&input));
        running.finish()
    }
}

impl Run for Command {
    fn start(&mut self) -> Running {
        let arguments: Vec<_> = self.get_args().collect();
        let command = format!("{:?} {arguments:?}", self.get_program());
        let mut child = self
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {command}: {error}"));
        Running {
            command,
            stdout: Capture::of(child.stdout.take().unwrap()),
            stderr: Capture::of(child.stderr.take().unwrap()),
            child,
        }
    }
}

/// Everything that a stream has delivered so far.
pub(super) struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    pub(super) fn of(mut stream: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(count @ 1..) = stream.read(&mut buffer) {
                sink.lock().unwrap().extend_from_slice(&buffer[..count]);
            }
        });
        Self { bytes, reader }
    }

    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    fn has_ended(&self) -> bool {
        self.reader.is_finished()
    }
}

pub struct Running {
    command: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn send(&mut self, input: &str) {
        let stdin = self.child.stdin.as_mut().unwrap();
        stdin.write_all(input.as_bytes()).unwrap();
    }

    /// Waits until standard output holds `text`.
    #[track_caller]
    pub fn expect(&self, text: &str) {
        poll(|| (self.stdout.has_ended() || self.stdout.text().contains(text)).then_some(()));
        assert!(self.stdout.text().contains(text), "no {text:?} from {self}");
    }

    /// Closes the input, and waits for the program and its output to end.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let Some(status) = poll(|| self.child.try_wait().unwrap()) else {
            panic!("never ended: {self}");
        };
        let closed = poll(|| (self.stdout.has_ended() && self.stderr.has_ended()).then_some(()));
        assert!(closed.is_some(), "something kept the output of {self}");
        Outcome {
            command: self.command.clone(),
            status,
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
            stdout_bytes: std::mem::take(&mut self.stdout.bytes.lock().unwrap()),
        }
    }
}

impl fmt::Display for Running {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (stdout, stderr) = (self.stdout.text(), self.stderr.text());
        write!(f, "{}\nstdout: {stdout:.4000}\nstderr: {stderr:.4000}", self.command)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Outcome {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub stdout_bytes: Vec<u8>,
}

impl Outcome {
    /// Asserts success, and gives standard output without its final newlines.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert!(self.status.success(), "{self}");
        self.stdout.trim_end_matches('\n').to_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap_or_else(|error| panic!("{error}: {self}"))
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.status.code(), Some(code), "{self}");
        self
    }

    /// Asserts an orderly failure: neither success, nor a panic, nor a signal.
    #[track_caller]
    pub fn fails(&self) -> &Self {
        assert!(!matches!(self.status.code(), None | Some(0 | 101)), "{self}");
        self
    }

    /// Asserts that standard output holds `text`.
    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "no {text:?} from {self}");
        self
    }

    /// Asserts that standard error holds `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "no {text:?} from {self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { command, status, stdout, stderr, .. } = self;
        write!(f, "{command}: {status}\nstdout: {stdout:.4000}\nstderr: {stderr:.4000}")
    }
}

/// Does nothing if the process has ended already.
pub fn send_signal(pid: u32, signal: Signal) {
    let pid = Pid::from_raw(pid.try_into().unwrap()).unwrap();
    let _ = rustix::process::kill_process(pid, signal);
}

/// A zombie counts as dead.
pub fn is_alive(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("State:\tZ"))
}
