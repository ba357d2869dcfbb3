//! What services say of themselves.
//!
//! Reads hostile input: the report and the log that each writes.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;

use rustix::fs::{Mode, OFlags};
use serde::Serialize;

use super::{Sidecar, Sidecars, directory, make, task};
use crate::backend::Engine;
use crate::backend::spec::Mount;
use crate::error::{Error, Result};
use crate::host::file;
use crate::name::{self, ServiceName};
use crate::protocol::layout;
use crate::protocol::service::{LOGS, MAX_LOG_BYTES, Phase, REPORT, Report, TASK, Task};
use crate::sandbox::Sandbox;
use crate::sandbox::mount_source::Fixed;
use crate::sandbox::plan::Plan;
use crate::sandbox::plan::services::ServicePlan;
use crate::text;

const MAX_REPORT_BYTES: u64 = 16 << 10;
const MAX_TASK_BYTES: usize = 4 << 20;
const MAX_PORTS: usize = 32;

#[derive(Debug, Serialize)]
pub struct Status {
    pub name: ServiceName,
    /// `stopped`, `waiting`, `starting`, `ready`, `unhealthy` or `exited`
    pub state: &'static str,
    pub exit_status: Option<u8>,
    pub ports: BTreeSet<u16>,
    /// `None` if it is built, or has left the definition.
    pub image: Option<String>,
    pub container: Option<String>,
}

impl Status {
    pub fn described(&self) -> String {
        self.exit_status.map_or(self.state.to_owned(), |status| format!("{} {status}", self.state))
    }
}

/// The service can put anything there, but cannot replace the directory itself.
fn read(sandbox: &Sandbox, service: &ServiceName, name: &str, limit: u64) -> Vec<u8> {
    let (path, mut bytes) = (directory(sandbox, Fixed::ServiceReports, service).join(name), Vec::new());
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = rustix::fs::open(path, flags, Mode::empty()).map(File::from).ok();
    let plain = file.filter(|file| file.metadata().is_ok_and(|found| found.is_file()));
    let _ = plain.map(|file| file.take(limit).read_to_end(&mut bytes));
    bytes
}

pub(super) fn task_of(sandbox: &Sandbox, service: &ServiceName) -> Option<Task> {
    let path = directory(sandbox, Fixed::ServiceTasks, service).join(TASK);
    serde_json::from_slice(&file::read(&path, MAX_TASK_BYTES).ok()??).ok()
}

/// `None` unless its container runs.
pub(super) fn report(sandbox: &Sandbox, engine: &dyn Engine, name: &ServiceName, sidecar: &Sidecar) -> Option<Report> {
    let run = task_of(sandbox, name).filter(|_| engine.is_up(&sidecar.container.name))?.run;
    let said = serde_json::from_slice::<Report>(&read(sandbox, name, REPORT, MAX_REPORT_BYTES)).ok();
    let said = said.filter(|said| said.run == run).unwrap_or(Report { phase: Phase::Starting, ..Report::default() });
    Some(Report { ports: said.ports.into_iter().take(MAX_PORTS).collect(), ..said })
}

/// The last megabyte or two, as it was printed.
pub fn raw_log(sandbox: &Sandbox, service: &ServiceName) -> Vec<u8> {
    LOGS.map(|name| read(sandbox, service, name, MAX_LOG_BYTES)).concat()
}

/// The last lines since its container started, safe to show.
pub(super) fn tail(sandbox: &Sandbox, service: &ServiceName, count: usize) -> Vec<String> {
    let log = read(sandbox, service, LOGS[1], MAX_LOG_BYTES);
    let lines = log.trim_ascii_end().rsplit(|byte| *byte == b'\n').take(count);
    let mut lines: Vec<String> = lines.map(|line| text::line(&text::build_line(line), 300)).collect();
    lines.reverse();
    lines
}

pub fn all(sandbox: &Sandbox, plan: &Plan) -> Result<Vec<Status>> {
    let (recorded, engine) = (sandbox.record()?.services, sandbox.engine());
    let status = |name: &ServiceName, image: Option<String>| {
        let report = recorded.get(name).and_then(|sidecar| report(sandbox, &*engine, name, sidecar));
        let (state, exit_status) = match report.as_ref().map(|report| report.phase) {
            None => ("stopped", None),
            Some(Phase::Waiting) => ("waiting", None),
            Some(Phase::Starting) => ("starting", None),
            Some(Phase::Ready) => ("ready", None),
            Some(Phase::Unhealthy) => ("unhealthy", None),
            Some(Phase::Exited { status }) => ("exited", Some(status)),
        };
        let container = recorded.get(name).map(|sidecar| sidecar.container.name.clone());
        Status { name: name.clone(), state, exit_status, ports: report.unwrap_or_default().ports, image, container }
    };
    let image = |it: &ServicePlan| Some(it.service.as_ref()?.image.as_ref()?.to_string());
    let mut all: Vec<Status> = plan.services.iter().map(|it| status(&it.name, image(it))).collect();
    // One that has left the definition runs on until the box stops.
    let others = recorded
        .iter()
        .filter(|(name, it)| !all.iter().any(|it| it.name == **name) && engine.is_up(&it.container.name));
    all.extend(Vec::from_iter(others.map(|(name, _)| status(name, None))));
    Ok(all)
}

pub fn ensure_known(sandbox: &Sandbox, plan: &Plan, service: &ServiceName) -> Result<()> {
    let (name, all) = (&sandbox.name, plan.services.iter().map(|it| it.name.as_str()));
    if all.clone().any(|known| known == service.as_str()) {
        return Ok(());
    }
    let fix = name::nearest(service.as_str(), all).map(|near| format!("did you mean {near}?"));
    let fix = fix.unwrap_or_else(|| format!("`litterbox services {name}` lists them"));
    Err(Error::new(format!("{name} has no service {service}")).hint(fix))
}

/// The services that a running box does not have as the definition has them now.
pub fn changed(sandbox: &Sandbox, plan: &Plan, mut recorded: Sidecars) -> Vec<String> {
    recorded.retain(|_, sidecar| sidecar.is_used);
    let mut changed = Vec::new();
    for service in &plan.services {
        let is_same = recorded.remove(&service.name).is_some_and(|old| {
            let (now, task) = (service.with(&old.program), task_of(sandbox, &service.name));
            old.container.source == make::fingerprint(service)
                && now.is_ok_and(|now| (old.container.spec, old.placements) == (now.spec, now.placements))
                && task.is_none_or(|task| task.settings == task::fingerprint(service.service.as_ref()))
        });
        changed.extend((!is_same && make::failure(sandbox, &service.name).is_none()).then(|| service.name.to_string()));
    }
    changed.into_iter().chain(recorded.keys().map(ToString::to_string)).collect()
}

/// Whether a service has more of the host or of the project than the definition now gives it.
pub fn exceeds(sandbox: &Sandbox, plan: &Plan, recorded: &Sidecars) -> bool {
    // The stage shows a service only what its placements name.
    let is_of_host =
        |mount: &&Mount| !mount.source.starts_with(&sandbox.paths.data) && !mount.target.starts_with(layout::SHARED);
    let exceeds = |(name, old): (&ServiceName, &Sidecar)| {
        let now = plan.services.iter().find(|it| it.name == *name).and_then(|it| it.with(&old.program).ok());
        let (mounts, placements) = now.map(|now| (now.spec.mounts, now.placements)).unwrap_or_default();
        let granted = Vec::from_iter(task::grants(&plan.granted, name));
        old.container.spec.mounts.iter().filter(is_of_host).any(|it| !mounts.contains(it))
            || old.placements.iter().any(|it| !placements.contains(it))
            || task_of(sandbox, name).is_some_and(|task| task.grants.iter().any(|it| !granted.contains(it)))
    };
    recorded.iter().filter(|(_, sidecar)| sidecar.is_used).any(exceeds)
}
