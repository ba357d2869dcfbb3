//! What the dashboard shows, and how it is kept up to date.

use std::collections::BTreeMap;
use std::io::{PipeWriter, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant, SystemTime};

use serde::Serialize;

use crate::approval::{Pending, client};
use crate::backend::remote::pulse;
use crate::backend::{self, Usage};
use crate::cli::changes::status::Status;
use crate::cli::sessions;
use crate::definition::project::Mode;
use crate::definition::{Definition, network};
use crate::error::Result;
use crate::gate::network::names;
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::host::traffic::Traffic;
use crate::host::watcher::Watcher;
use crate::host::{detached, file};
use crate::name::BoxName;
use crate::project::{Review, undo};
use crate::protocol::detached::State;
use crate::sandbox::Sandbox;
use crate::sync::lock;
use crate::{definition, project};

const MAX_ENDED_SHOWN: usize = 3;
/// Linux does not tell when a process starts to compute. While none does, the time between two looks doubles.
const SAMPLE_TIMES: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));
/// After so much computing, a box's copy is compared again.
const TICKS_PER_COMPARISON: u64 = 20;
/// Comparing copies takes at most this part of the time, after the first round.
const COMPARING_SHARE: u32 = 10;

#[derive(Serialize)]
pub struct Row {
    pub name: BoxName,
    pub is_running: bool,
    /// From `~` where it lies in the home.
    pub project: Option<String>,
    pub mode: Option<Mode>,
    pub branch: Option<String>,
    pub pending_changes: Option<usize>,
    /// 100 is one processor.
    pub cpu_percent: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub requests: Vec<Pending>,
    pub sessions: Vec<sessions::Row>,
    #[serde(flatten)]
    pub traffic: Traffic,
    pub problems: Vec<String>,
}

impl Row {
    pub fn wants_user(&self) -> bool {
        !self.requests.is_empty() || self.sessions.iter().any(|session| session.waiting)
    }
}

/// What may have changed a copy: the box's processor time and processes, its log's length, and the last operation.
type Activity = (u64, usize, u64, Option<SystemTime>);
type Comparisons = Arc<Mutex<BTreeMap<BoxName, Comparison>>>;

#[derive(Default)]
struct Comparison {
    found: Option<Result<Status>>,
    asked_at: Option<Activity>,
    is_queued: bool,
}

pub struct Model {
    paths: Paths,
    pub watcher: Watcher,
    sampled: Instant,
    sample_time: Duration,
    /// Each with its share of a processor since the sample before.
    usage: BTreeMap<BoxName, (Usage, Option<u64>)>,
    comparisons: Comparisons,
    to_compare: mpsc::Sender<BoxName>,
}

impl Model {
    /// `wake` gets a byte whenever a copy has been compared.
    pub fn new(paths: &Paths, wake: PipeWriter) -> Result<Self> {
        let (watcher, comparisons, (to_compare, names)) = (Watcher::new()?, Comparisons::default(), mpsc::channel());
        for directory in [&paths.definitions(), &paths.logs(), &undo::log_directory(paths), &paths.runtime] {
            file::create_private_dir(directory)?;
            watcher.add(directory);
        }
        let (paths, usage, sample_time) = (paths.clone(), BTreeMap::new(), SAMPLE_TIMES.0);
        let (for_thread, found) = (paths.clone(), Arc::clone(&comparisons));
        std::thread::spawn(move || compare(&for_thread, &names, &found, wake));
        Ok(Self { paths, watcher, sampled: Instant::now(), sample_time, usage, comparisons, to_compare })
    }

    /// `None` while no box runs.
    pub fn next_sample(&self) -> Option<Instant> {
        (!self.usage.is_empty()).then(|| self.sampled + self.sample_time)
    }

    /// Something has happened, so more may follow.
    pub fn sample_soon(&mut self) {
        self.sample_time = SAMPLE_TIMES.0;
    }

    pub fn compare_anew(&self) {
        lock(&self.comparisons).values_mut().for_each(|comparison| comparison.asked_at = None);
    }

    pub fn is_comparing(&self) -> bool {
        lock(&self.comparisons).values().any(|comparison| comparison.is_queued)
    }

    /// Those that wait for the user come first.
    pub fn rows(&mut self) -> Result<Vec<Row>> {
        let boxes: Vec<Sandbox> =
            definition::names(&self.paths)?.iter().map(|it| Sandbox::new(&self.paths, it)).collect();
        for Sandbox { paths, name } in &boxes {
            [paths.box_runtime(name), detached::directory(paths, name)].iter().for_each(|it| _ = self.watcher.add(it));
        }
        let running: Vec<&Sandbox> = boxes.iter().filter(|sandbox| sandbox.supervisor_pid().is_some()).collect();
        let is_due = self.next_sample().is_some_and(|time| time <= Instant::now());
        if is_due || !running.iter().map(|sandbox| &sandbox.name).eq(self.usage.keys()) {
            self.sample(&running);
        }
        lock(&self.comparisons).retain(|name, _| boxes.iter().any(|sandbox| sandbox.name == *name));
        let status = client::status(&self.paths);
        let mut rows: Vec<Row> = boxes.iter().map(|sandbox| self.row(sandbox)).collect();
        for row in &mut rows {
            row.requests.extend(status.iter().flat_map(|it| &it.pending).filter(|it| it.name == row.name).cloned());
            row.problems.extend(status.as_ref().err().filter(|_| row.is_running).map(ToString::to_string));
        }
        rows.sort_by_key(|row| (row.requests.is_empty(), !row.wants_user(), !row.is_running));
        Ok(rows)
    }

    fn sample(&mut self, running: &[&Sandbox]) {
        let containers: Vec<Vec<String>> = running.iter().map(|it| it.containers().unwrap_or_default()).collect();
        let (now, milliseconds) = (backend::usage(&self.paths, &containers), self.sampled.elapsed().as_millis() as u64);
        let with_share = |(sandbox, now): (&&Sandbox, Usage)| {
            let now = pulse::last(&sandbox.paths, &sandbox.name).map_or(now, |(usage, _)| usage);
            let before = self.usage.get(&sandbox.name).map(|(before, _)| before.ticks);
            (sandbox.name.clone(), (now, before.map(|it| now.ticks.saturating_sub(it) * 1000 / milliseconds.max(1))))
        };
        (self.usage, self.sampled) = (running.iter().zip(now).map(with_share).collect(), Instant::now());
        let is_idle = self.usage.values().all(|(_, share)| *share == Some(0));
        self.sample_time = if is_idle { SAMPLE_TIMES.1.min(self.sample_time * 2) } else { SAMPLE_TIMES.0 };
    }

    fn row(&self, sandbox: &Sandbox) -> Row {
        let Sandbox { paths, name } = sandbox;
        let (definition, all, usage) = (sandbox.definition(), detached::all(paths, name), self.usage.get(name));
        let project = definition.as_ref().ok().and_then(|definition| definition.project.as_ref());
        let mut problems =
            Vec::from_iter(definition.as_ref().err().into_iter().chain(all.as_ref().err()).map(ToString::to_string));
        let mut all = all.unwrap_or_default();
        all.values_mut().filter(|it| usage.is_none() && !it.state.has_ended()).for_each(|it| it.state = State::Stopped);
        let (mut ended, mut shown): (Vec<_>, Vec<_>) = all.into_iter().partition(|(_, it)| it.state.has_ended());
        ended.sort_by_key(|(_, session)| std::cmp::Reverse(session.since));
        shown.extend(ended.into_iter().take(MAX_ENDED_SHOWN));
        shown.sort_by_key(|(_, session)| !session.wants_user());

        let logged = Log::of(paths, name).files().iter().flat_map(std::fs::metadata).map(|file| file.len()).sum();
        let now = usage.map(|(usage, _)| *usage).unwrap_or_default();
        let operated = undo::log_directory(paths).metadata().and_then(|found| found.modified()).ok();
        let activity = (now.ticks / TICKS_PER_COMPARISON, now.processes, logged, operated);
        let mut comparisons = lock(&self.comparisons);
        let comparison = comparisons.entry(name.clone()).or_default();
        if !comparison.is_queued && project::exists(paths, name) && comparison.asked_at != Some(activity) {
            (comparison.asked_at, comparison.is_queued) = (Some(activity), self.to_compare.send(name.clone()).is_ok());
        }
        problems.extend(comparison.found.iter().filter_map(|found| found.as_ref().err()).map(ToString::to_string));
        let status = comparison.found.iter().flatten().next();
        Row {
            name: name.clone(),
            is_running: usage.is_some(),
            project: project.map(|project| paths.abbreviate(&project.path).display().to_string()),
            mode: project.map(|project| project.mode),
            branch: status.and_then(Status::branch_of_box),
            pending_changes: status.map(|status| status.pending),
            cpu_percent: usage.and_then(|(_, share)| *share),
            memory_bytes: usage.map(|(usage, _)| usage.memory_bytes),
            requests: Vec::new(),
            sessions: shown.into_iter().map(|(id, session)| sessions::Row::new(name, id, session)).collect(),
            traffic: usage.map(|_| traffic(sandbox, definition.as_ref().ok())).unwrap_or_default(),
            problems,
        }
    }
}

/// In open mode most connections pass no gate, so only their addresses are known.
fn traffic(sandbox: &Sandbox, definition: Option<&Definition>) -> Traffic {
    let mut traffic = Traffic::load(&sandbox.paths, &sandbox.name);
    let is_open = definition.is_some_and(|definition| definition.network.mode == network::Mode::Open);
    let container = is_open.then(|| sandbox.container().ok().flatten()).flatten();
    traffic.connections.extend(pulse::last(&sandbox.paths, &sandbox.name).into_iter().flat_map(|(_, open)| open));
    let peers = container.into_iter().flat_map(|container| backend::peers(&sandbox.paths, &container));
    for peer in peers.filter(names::is_direct) {
        *traffic.connections.entry(peer.to_string()).or_default() += 1;
    }
    traffic
}

/// On a thread of its own, since a large copy takes seconds.
fn compare(paths: &Paths, names: &mpsc::Receiver<BoxName>, comparisons: &Comparisons, mut wake: PipeWriter) {
    for name in names {
        // It waits while another command is at work on the copy.
        let status = |review: Review| Ok(Status::new(&review, review.survey()?.changes.len()));
        let (start, found) = (Instant::now(), Review::open(paths, &name).and_then(status));
        let is_first = lock(comparisons).get_mut(&name).is_some_and(|comparison| {
            comparison.is_queued = false;
            comparison.found.replace(found).is_none()
        });
        let _ = wake.write_all(&[0]);
        std::thread::sleep(if is_first {
            Duration::ZERO
        } else {
            SAMPLE_TIMES.1.min(start.elapsed() * COMPARING_SHARE)
        });
    }
}
