//! Kills one of a world's processes at a random point of a command.
//!
//! The points are spread over the command's steps and not over its time, or nearly all would fall in the wait for
//! Podman. A step is a change in one of the world's directories.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::process::Signal;

use super::{Outcome, PATIENCE, Run, Running, World, is_alive, send_signal};

const MAX_MISSES_IN_A_ROW: i32 = 40;
const WATCHED_DEPTH: u32 = 6;

#[derive(Debug, Clone, Copy)]
pub enum Victim {
    Cli,
    /// Of this box, which must be running when the command starts.
    Supervisor(&'static str),
    ApiService,
}

impl Victim {
    /// `None` for the command itself.
    pub fn pid(self, world: &World) -> Option<u32> {
        let pid = match self {
            Self::Cli => return None,
            Self::Supervisor(name) => world.supervisor_pid(name),
            Self::ApiService => {
                world.run(&["prune"]).ok();
                let service = UnixStream::connect(world.runtime_dir().join("litterbox/podman.sock")).unwrap();
                rustix::net::sockopt::socket_peercred(service).unwrap().pid.as_raw_pid().try_into().unwrap()
            }
        };
        assert!(world.processes().contains(&pid), "{self:?} is not this world's");
        Some(pid)
    }
}

pub fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(1, |value| value.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// A number from 0 up to 1 that depends only on the seed and `purpose`.
fn draw(seed: u64, purpose: &str) -> f64 {
    let hash = blake3::hash(format!("{seed} {purpose}").as_bytes());
    f64::from(u32::from_le_bytes(*hash.as_bytes().first_chunk().unwrap())) / (f64::from(u32::MAX) + 1.0)
}

/// Podman's layers and database change too often for each change to be a step.
fn is_noise(directory: &std::ffi::OsStr) -> bool {
    directory == "overlay" || directory == "libpod"
}

struct Steps(OwnedFd);

impl Steps {
    fn watch(world: &World) -> Self {
        let steps = Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).unwrap());
        steps.add(world.home(), WATCHED_DEPTH);
        steps
    }

    fn add(&self, directory: &Path, depth: u32) {
        let changes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVED_TO | WatchFlags::MODIFY;
        // Some belong to a box's root.
        let _ = inotify::add_watch(&self.0, directory, changes);
        for entry in directory.read_dir().into_iter().flatten().flatten() {
            if depth > 0 && entry.file_type().is_ok_and(|it| it.is_dir()) && !is_noise(&entry.file_name()) {
                self.add(&entry.path(), depth - 1);
            }
        }
    }

    /// Waits for the next step. False if the command has ended.
    fn next(&self, command: &mut Running) -> bool {
        let (pause, start) = (Timespec::try_from(Duration::from_millis(5)).unwrap(), Instant::now());
        // Changes that come faster than we read count as one, since no kill could fall between them either.
        while rustix::io::read(&self.0, &mut [0; 4096]).is_err() {
            if command.has_ended() {
                return false;
            }
            assert!(start.elapsed() < PATIENCE, "never ended: {command}");
            let _ = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&pause));
        }
        true
    }
}

/// A command, and its input.
pub type Job = (Command, String);

fn begin(world: &World, (mut command, input): Job) -> (Running, Steps) {
    let steps = Steps::watch(world);
    let mut running = command.start();
    running.send(&input);
    (running, steps)
}

/// How a command goes when it is left in peace.
struct Course {
    /// From the start to the first step, from there to the second, and so on to the end.
    pauses: Vec<Duration>,
    /// How many of them began while the box's supervisor lived.
    supervised: usize,
}

impl Course {
    fn of(world: &World, job: Job, supervisor: Option<u32>) -> (Self, Outcome) {
        let (mut running, steps) = begin(world, job);
        let (mut times, mut supervised) = (vec![Instant::now()], 1);
        while steps.next(&mut running) {
            times.push(Instant::now());
            supervised += usize::from(supervisor.is_some_and(is_alive));
        }
        times.push(Instant::now());
        (Self { pauses: times.windows(2).map(|pair| pair[1] - pair[0]).collect(), supervised }, running.finish())
    }

    /// A point's whole part counts steps, and the rest is a share of the following pause.
    fn point(&self, victim: Victim, share: f64) -> f64 {
        match victim {
            Victim::Supervisor(_) => share * self.supervised as f64,
            // Before the first step there is nothing to damage.
            _ => 1.0 + share * (self.pauses.len() - 1) as f64,
        }
    }

    /// Also tells whether the victim died while the command ran.
    fn strike(&self, world: &World, job: Job, victim: Victim, point: f64) -> (Outcome, bool) {
        let other = victim.pid(world);
        let (mut running, steps) = begin(world, job);
        let pid = other.unwrap_or(running.pid());
        (0..point as usize).all(|_| steps.next(&mut running));
        std::thread::sleep(self.pauses[point as usize].mul_f64(point.fract()));
        if running.has_ended() || !is_alive(pid) {
            return (running.finish(), false);
        }
        send_signal(pid, Signal::KILL);
        let went_on = !running.has_ended();
        let outcome = running.finish();
        if other.is_some() && !outcome.status.success() {
            outcome.fails().says("error: ");
        }
        let is_hit = if other.is_some() { went_on } else { outcome.status.code().is_none() };
        (outcome, is_hit)
    }
}

/// Runs a command once in peace, and then again until each victim has been killed while it ran.
/// `prepare` gives the command and `check` looks at what it left. Both get the number of the run.
pub fn kill_during(
    world: &World,
    victims: &[Victim],
    mut prepare: impl FnMut(u32) -> Job,
    mut check: impl FnMut(u32, &Outcome),
) {
    let (seed, rounds) = (setting("LITTERBOX_TEST_SEED"), setting("LITTERBOX_TEST_ROUNDS"));
    println!("LITTERBOX_TEST_SEED={seed} LITTERBOX_TEST_ROUNDS={rounds}");
    let job = prepare(0);
    let what = format!("{:?}", job.0.get_args().collect::<Vec<_>>());
    let supervisor = victims.iter().find(|it| matches!(it, Victim::Supervisor(_))).and_then(|it| it.pid(world));
    let (course, outcome) = Course::of(world, job, supervisor);
    outcome.ok();
    check(0, &outcome);

    let mut runs = 1..;
    for (number, &victim) in (0..rounds).flat_map(|_| victims).enumerate() {
        let drawn = draw(seed, &format!("{what} {number}"));
        let is_hit = (0..MAX_MISSES_IN_A_ROW).zip(&mut runs).any(|(misses, run)| {
            let point = course.point(victim, drawn * 0.7_f64.powi(misses));
            let (outcome, is_hit) = course.strike(world, prepare(run), victim, point);
            let verdict = if is_hit { "killed" } else { "missed" };
            println!("run {run}: {verdict} {victim:?} at step {point:.2} of {} in {what}", course.pauses.len() - 1);
            check(run, &outcome);
            is_hit
        });
        assert!(is_hit, "{what} always ends before {victim:?} is killed");
    }
}
