//! Starts the services of a running box, and waits until they are ready.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::troubles::{self, Reports, Trouble, with_further_hint};
use super::{PAUSE, Sidecar, Sidecars, directory, make, reports, task};
use crate::backend::spec::Layout;
use crate::backend::{Engine, State};
use crate::definition::Definition;
use crate::definition::service::ENGINE;
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::log::Log;
use crate::name::ServiceName;
use crate::progress::Progress;
use crate::protocol::service::{Phase, Report, STAGE, TASK};
use crate::sandbox::Sandbox;
use crate::sandbox::mount_source::Fixed;
use crate::sandbox::record;
use crate::sandbox::workspace::guarded_mounts;
use crate::session;
use crate::supervisor::control;

/// A service could claim for ever to be starting.
const MAX_WAIT: Duration = Duration::from_secs(600);
/// For one that the box does not depend on, and only by the command that starts it.
const MAX_OPTIONAL_WAIT: Duration = Duration::from_secs(45);
const QUIET_WAIT: Duration = Duration::from_secs(1);

struct Running<'a> {
    sandbox: &'a Sandbox,
    definition: &'a Definition,
    engine: std::rc::Rc<dyn Engine>,
    /// Those that the box was started with, and that the definition still has.
    sidecars: Sidecars,
}

fn has_failed(report: &Report) -> bool {
    matches!(report.phase, Phase::Unhealthy | Phase::Exited { status: 1.. })
}

/// Returns warnings, or `None` if the box must be started first. With `is_strict`, a needed service that fails is an error.
pub async fn all(
    sandbox: &Sandbox,
    definition: &Definition,
    is_strict: bool,
    progress: &dyn Progress,
) -> Result<Option<Vec<String>>> {
    if !definition.has_sidecars() {
        return Ok(Some(Vec::new()));
    }
    let running = Running::of(sandbox, definition)?;
    // The cause of a failed start may have been mended since.
    let is_due = |name: &ServiceName, report: Option<Report>| {
        report.is_none_or(|it| has_failed(&it) && !it.was_ready && running.is_needed(name))
    };
    let Some(mut troubles) = running.get_ready(is_due, progress).await? else { return Ok(None) };
    for name in definition.services.keys().cloned().chain(ENGINE.parse().ok().filter(|_| definition.docker)) {
        if let Some(error) = make::failure(sandbox, &name).filter(|_| !running.sidecars.contains_key(&name)) {
            let again = format!("after `litterbox stop {}` the next command tries again", sandbox.name);
            let error = with_further_hint(error, again);
            troubles.insert(name.clone(), Trouble { error, stops_commands: running.is_needed(&name) });
        }
    }
    let way_in = format!("`litterbox enter {} --no-setup` gets you in now", sandbox.name);
    match troubles.values().find(|it| is_strict && it.stops_commands).map(|it| it.error.clone()) {
        Some(error) => Err(with_further_hint(error, way_in)),
        None => Ok(Some(troubles.values().map(|trouble| trouble.error.to_string()).collect())),
    }
}

/// It takes up changes to its command and variables. The box must be running.
pub async fn anew(
    sandbox: &Sandbox,
    definition: &Definition,
    service: &ServiceName,
    progress: &dyn Progress,
) -> Result<()> {
    let (name, running) = (&sandbox.name, Running::of(sandbox, definition)?);
    if !running.sidecars.contains_key(service) {
        return Err(Error::new(format!("{name} was started without the service {service}"))
            .hint(format!("run `litterbox stop {name}`, and enter it again")));
    }
    let stopped = || Error::new(format!("{name} has stopped")).hint("try again");
    let is_due = |other: &ServiceName, report: Option<Report>| other == service || report.is_none();
    let mut troubles = running.get_ready(is_due, progress).await?.ok_or_else(stopped)?;
    troubles.remove(service).map_or(Ok(()), |trouble| Err(trouble.error))
}

impl<'a> Running<'a> {
    fn of(sandbox: &'a Sandbox, definition: &'a Definition) -> Result<Self> {
        let mut sidecars = sandbox.record()?.services;
        let is_defined = |name: &ServiceName| {
            definition.services.contains_key(name) || (definition.docker && name.as_str() == ENGINE)
        };
        sidecars.retain(|name, sidecar| sidecar.is_used && is_defined(name));
        Ok(Self { sandbox, definition, engine: sandbox.engine(), sidecars })
    }

    fn is_needed(&self, name: &ServiceName) -> bool {
        troubles::is_needed(self.definition, name)
    }

    fn report(&self, name: &ServiceName) -> Option<Report> {
        reports::report(self.sandbox, &*self.engine, name, self.sidecars.get(name)?)
    }

    /// `None` if the box is not running.
    async fn get_ready(
        &self,
        is_due: impl Fn(&ServiceName, Option<Report>) -> bool,
        progress: &dyn Progress,
    ) -> Result<Option<BTreeMap<ServiceName, Trouble>>> {
        let Sandbox { paths, name } = self.sandbox;
        let is_busy = |(service, _): &(&ServiceName, &Sidecar)| {
            let report = self.report(service);
            report.as_ref().is_some_and(|it| it.phase == Phase::Starting) || is_due(service, report)
        };
        let guest = self.sidecars.iter().find(is_busy).map(|(_, sidecar)| &sidecar.container.spec.entrypoint);
        let _awake = guest.map(|guest| session::keep_awake(paths, name, guest)).transpose()?;
        let starts_any = self.sidecars.keys().any(|service| self.report(service).is_none());
        let for_optional = if starts_any { MAX_OPTIONAL_WAIT } else { Duration::ZERO };
        let Some(mut troubles) = self.start(is_due, progress).await? else { return Ok(None) };
        Ok(self.wait(&mut troubles, for_optional, progress).await.then_some(troubles))
    }

    /// All at once: each waits by itself for those that it depends on. `None` if the box is not running.
    async fn start(
        &self,
        is_due: impl Fn(&ServiceName, Option<Report>) -> bool,
        progress: &dyn Progress,
    ) -> Result<Option<BTreeMap<ServiceName, Trouble>>> {
        let due = || self.sidecars.iter().filter(|(name, _)| is_due(name, self.report(name)));
        if due().next().is_none() {
            return Ok(Some(BTreeMap::new()));
        }
        let locked = self.sandbox.lock(progress)?;
        let record = locked.record()?;
        let is_recorded = |(name, it): (_, &Sidecar)| {
            record.services.get(name).is_some_and(|now| now.container.name == it.container.name)
        };
        let Some(container) = record.current.as_ref().filter(|_| self.sidecars.iter().all(is_recorded)) else {
            return Ok(None);
        };
        let (State::Running(handle), Some(_)) = (self.engine.state(&container.name).await?, locked.supervisor_pid())
        else {
            return Ok(None);
        };
        let (names, handle): (Vec<&ServiceName>, _) = (self.sidecars.keys().collect(), &handle);
        let start = async |name: &ServiceName, sidecar: &Sidecar| {
            let (id, spec) = (&sidecar.container.name, &sidecar.container.spec);
            // First, or it would seem for ever to be starting if we were killed now.
            self.engine.end_sidecar(id).await;
            let task = task::of(self.sandbox, self.definition, name, sidecar, &names)?;
            let path = directory(self.sandbox, Fixed::ServiceTasks, name).join(TASK);
            file::write_atomic(&path, &serde_json::to_vec(&task).context(path.display())?, file::PRIVATE)?;
            let guarded = &[spec.mounts_beneath(STAGE.as_ref()), guarded_mounts(self.definition, spec)].concat();
            let (placements, forbids_mount_namespaces) = (&sidecar.placements, self.definition.shares_project());
            let layout = Layout { guarded, placements, forbids_mount_namespaces };
            self.engine.start_sidecar(id, spec, handle, layout).await?;
            Log::of(&locked.paths, &locked.name).event("service", "started", name.as_str());
            if sidecar.must_recover {
                record::change(self.sandbox, |it| {
                    it.services.get_mut(name).into_iter().for_each(|it| it.must_recover = false)
                })?;
            }
            Ok(())
        };
        let started = join_all(due().map(async |(name, sidecar)| (name, start(name, sidecar).await))).await;
        let trouble = |(name, outcome): (&ServiceName, Result<()>)| {
            let error = outcome.err()?.within(format_args!("the service {name}"));
            let error = error.or_hint(format!("`litterbox stop {}` may mend that", self.sandbox.name));
            Some((name.clone(), Trouble { error, stops_commands: self.is_needed(name) }))
        };
        Ok(Some(started.into_iter().filter_map(trouble).collect()))
    }

    /// Adds the troubles that it finds. False if the box has stopped meanwhile.
    async fn wait(
        &self,
        troubles: &mut BTreeMap<ServiceName, Trouble>,
        for_optional: Duration,
        progress: &dyn Progress,
    ) -> bool {
        let (start, mut told) = (Instant::now(), BTreeSet::new());
        let reports = loop {
            let untroubled = self.sidecars.keys().filter(|name| !troubles.contains_key(name));
            let reports: Reports = untroubled.map(|name| (name, self.report(name))).collect();
            let is_on_its_way = |name: &&&ServiceName| {
                let follows_box = self.definition.services.get(name).is_some_and(|it| it.composed.follows_box);
                let report = reports[**name].as_ref().filter(|it| !it.was_ready && !follows_box);
                let report = report.filter(|_| self.is_needed(name) || start.elapsed() < for_optional);
                report.is_some_and(|it| {
                    it.phase == Phase::Starting || (it.phase == Phase::Waiting && !self.waits_in_vain(name, &reports))
                })
            };
            let awaited: Vec<&&ServiceName> = reports.keys().filter(is_on_its_way).collect();
            if self.sandbox.supervisor_pid().is_none() && reports.values().any(Option::is_none) {
                return false;
            } else if awaited.is_empty() || start.elapsed() > MAX_WAIT {
                break reports;
            }
            for name in
                awaited.into_iter().filter(|name| start.elapsed() > QUIET_WAIT && told.insert((***name).clone()))
            {
                progress.step(&format!("Waiting for the service {name}"));
            }
            tokio::time::sleep((start.elapsed() / 50).clamp(PAUSE, 20 * PAUSE)).await;
        };
        let ports = reports.values().flatten().flat_map(|report| &report.ports).copied();
        control::pass_over(&self.sandbox.paths, &self.sandbox.name, ports.collect());
        troubles.extend(
            reports.keys().filter_map(|name| {
                Some(((*name).clone(), troubles::of(self.sandbox, self.definition, name, &reports)?))
            }),
        );
        true
    }

    /// Whether one that it depends on, however indirectly, is not going to be ready.
    fn waits_in_vain(&self, name: &ServiceName, reports: &Reports) -> bool {
        let (mut ahead, mut seen) = (vec![name], BTreeSet::new());
        while let Some(service) = ahead.pop().and_then(|name| self.definition.services.get(name)) {
            for other in service.depends_on.iter().filter(|other| self.sidecars.contains_key(other)) {
                match reports.get(other).and_then(Option::as_ref) {
                    None => return true,
                    Some(it) if has_failed(it) && !it.was_ready && !service.composed.only_started.contains(other) => {
                        return true;
                    }
                    Some(it) if it.phase == Phase::Waiting && seen.insert(other) => ahead.push(other),
                    Some(_) => {}
                }
            }
        }
        false
    }
}
