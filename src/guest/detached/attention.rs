//! Whether a detached session is at work or waits for its user, and which programs it starts.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::process::{self, Stat};
use crate::protocol::detached::{MAX_PROGRAM_CHARS, State};
use crate::text;

const QUIET_AFTER: Duration = Duration::from_secs(10);
/// A program that rings as it ends is then reported once.
const BELL_DELAY: Duration = Duration::from_secs(1);
const PAUSE_AT_WORK: Duration = Duration::from_millis(500);
const PAUSE_AT_REST: Duration = Duration::from_secs(3);
/// A tenth of a processor. A tick is 10 ms.
const TIME_PER_TICK_OF_WORK: Duration = Duration::from_millis(100);

pub struct Attention {
    last_work: Instant,
    has_news: bool,
    rang: Option<Instant>,
    shown: blake3::Hash,
}

impl Attention {
    /// For a user who has just seen the screen with this fingerprint.
    pub fn new(shown: blake3::Hash) -> Self {
        Self { last_work: Instant::now(), has_news: false, rang: None, shown }
    }

    pub fn note_bell(&mut self) {
        self.rang.get_or_insert_with(Instant::now);
    }

    /// A silent compiler is at work, but a program that wakes now and then has nothing new to show.
    pub fn note(&mut self, shown: blake3::Hash, is_computing: bool) {
        let is_new = std::mem::replace(&mut self.shown, shown) != shown;
        self.has_news |= is_new;
        if is_new || (is_computing && self.state() != State::Quiet) {
            self.last_work = Instant::now();
        }
    }

    pub fn state(&self) -> State {
        match self.rang.filter(|when| when.elapsed() >= BELL_DELAY) {
            Some(_) => State::Bell,
            None if self.last_work.elapsed() < QUIET_AFTER => State::Working,
            None if self.has_news => State::Quiet,
            None => State::Running,
        }
    }
}

/// Looks at the processes beneath a session's command.
pub struct Census {
    command: i32,
    taken: Instant,
    ticks: u64,
    known: HashSet<(i32, u64)>,
}

impl Census {
    pub fn new(command: i32) -> Self {
        Self { command, taken: Instant::now(), ticks: 0, known: HashSet::new() }
    }

    pub fn time_until_next(&self, is_active: bool) -> Duration {
        if is_active { PAUSE_AT_WORK } else { PAUSE_AT_REST }.saturating_sub(self.taken.elapsed())
    }

    /// Returns whether they have been computing, and the command lines of the new ones.
    pub fn take(&mut self) -> (bool, Vec<String>) {
        let all = process::table();
        let family = process::family(&all, self.command);
        let ticks: u64 = family.iter().map(|it| it.ticks).sum();
        let work = TIME_PER_TICK_OF_WORK.saturating_mul(ticks.saturating_sub(self.ticks) as u32);
        let is_computing = work > self.taken.elapsed();
        // Shells and agents give each command a group of its own. What a build tool starts is left out.
        let is_command = |it: &&&Stat| it.pid != self.command && (it.parent == self.command || it.group == it.pid);
        let commands = || family.iter().filter(is_command).map(|it| (it.pid, it.start_time));
        let new = commands().filter(|it| !self.known.contains(it)).filter_map(|(pid, _)| command_line(pid)).collect();
        (self.taken, self.ticks, self.known) = (Instant::now(), ticks, commands().collect());
        (is_computing, new)
    }
}

/// A long one loses its middle, since an agent's shell sets itself up first and has the command last.
fn command_line(pid: i32) -> Option<String> {
    const START_CHARS: usize = 60;
    let words = process::about(pid, "cmdline");
    let mut line: Vec<char> =
        text::line(&text::command_line(words.split_terminator('\0')), usize::MAX).chars().collect();
    if line.len() > MAX_PROGRAM_CHARS {
        line.splice(START_CHARS..=line.len() - (MAX_PROGRAM_CHARS - START_CHARS), ['…']);
    }
    (!line.is_empty()).then(|| String::from_iter(line))
}
