//! What a service is to run: the definition's keys, and for the rest what its image says.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Sidecar;
use crate::backend::sidecars::MAX_STOP_TIME;
use crate::backend::sidecars::Program;
use crate::definition::service::{Command, HealthCheck, Pause, Service};
use crate::definition::{Definition, request};
use crate::error::Result;
use crate::gate;
use crate::host::file;
use crate::name::ServiceName;
use crate::protocol::layout;
use crate::protocol::service::{Health, Readiness, Restart, Stage, Task};
use crate::sandbox::Sandbox;
use crate::supervisor::shared;
use crate::text;

/// These are Docker's.
const STOP_TIME: Duration = Duration::from_secs(10);
const HEALTH_PAUSE: Duration = Duration::from_secs(30);
const HEALTH_RETRIES: u32 = 3;
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// A program that has done nothing for so long is not going to listen. One whose image names a port gets longer.
const REST: Duration = Duration::from_secs(1);
const REST_OF_SERVER: Duration = Duration::from_secs(10);
/// The host's AppArmor profile for pasta holds in the engine too, and lets it write only in a usual runtime directory.
const ENGINE_VARIABLES: [(&str, &str); 3] =
    [("HOME", "/run/engine"), ("XDG_CONFIG_HOME", "/run/engine/.config"), ("XDG_RUNTIME_DIR", layout::USER_RUNTIME)];

/// Changes with all that a restart of the service takes up.
pub(super) fn fingerprint(service: Option<&Service>) -> String {
    text::digest(format!("{:?}", service.map(|it| Service { image: None, ..it.clone() })))
}

pub(super) fn grants(granted: &[String], service: &ServiceName) -> impl Iterator<Item = String> {
    let own = request::of_service(service).0;
    granted.iter().filter(move |id| id.starts_with("env:") || id.starts_with("file:") || **id == own).map(text::digest)
}

fn health(own: &HealthCheck, program: &Program) -> Option<Health> {
    let images = program.healthcheck.clone().unwrap_or_default();
    let shell = |script: String| vec!["/bin/sh".to_owned(), "-c".to_owned(), script];
    let command = match own.test.clone().or(images.test.map(Command::Words))? {
        Command::Line(script) => shell(script),
        Command::Words(words) => match words.split_first()? {
            (first, _) if first == "NONE" => return None,
            (first, rest) if first == "CMD-SHELL" => shell(rest.join(" ")),
            (first, rest) if first == "CMD" => rest.to_vec(),
            _ => words,
        },
    };
    let time =
        |own: Option<Pause>, nanos| own.map(|it| it.0).or(Some(Duration::from_nanos(nanos))).filter(|it| !it.is_zero());
    Some(Health {
        command,
        interval: time(own.interval, images.interval).unwrap_or(HEALTH_PAUSE),
        timeout: time(own.timeout, images.timeout).unwrap_or(HEALTH_PAUSE),
        start_period: time(own.start_period, images.start_period).unwrap_or_default(),
        retries: own.retries.or(Some(images.retries)).filter(|it| *it > 0).unwrap_or(HEALTH_RETRIES),
    })
}

fn command(service: &Service, program: &Program) -> Result<Vec<String>> {
    let words = |command: &Option<Command>| command.as_ref().map(Command::words).transpose();
    // As in Docker, another entry point drops the image's arguments too.
    let arguments = words(&service.command)?.or(program.cmd.clone().filter(|_| service.entrypoint.is_none()));
    Ok(words(&service.entrypoint)?.or(program.entrypoint.clone()).into_iter().chain(arguments).flatten().collect())
}

/// `others` are the services that the box was started with.
pub(super) fn of(
    sandbox: &Sandbox,
    definition: &Definition,
    name: &ServiceName,
    Sidecar { program, container, must_recover, .. }: &Sidecar,
    others: &[&ServiceName],
) -> Result<Task> {
    let service = definition.services.get(name);
    let mut env = BTreeMap::from([("PATH".to_owned(), PATH.to_owned()), ("HOSTNAME".to_owned(), name.to_string())]);
    let images = program.env.iter().flatten().filter_map(|entry| entry.split_once('='));
    env.extend(images.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let corporate = definition.corporate_network();
    // The gates answer for their hosts, whoever in the box's network connects to them.
    env.extend(gate::variables(&sandbox.paths, &sandbox.name, definition, corporate.proxy_variables())?);
    env.extend(corporate.certificate_variables());
    let mut task = Task {
        must_recover: *must_recover,
        run: file::random_hex(),
        settings: fingerprint(service),
        grants: grants(&definition.granted, name).filter(|_| service.is_some_and(|it| it.is_foreign)).collect(),
        name: name.to_string(),
        meeting_point: shared::meeting_point(&sandbox.paths, &sandbox.name),
        stop_time: STOP_TIME,
        env,
        ..Task::default()
    };
    let Some(service) = service else {
        task.env.extend(ENGINE_VARIABLES.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let home = container.spec.mounts.iter().find(|mount| mount.source == sandbox.paths.home(&sandbox.name));
        let home = home.map_or(layout::HOME.into(), |mount| mount.target.to_string_lossy());
        task.env.insert("BOX_HOME".to_owned(), home.into_owned());
        let test = Command::Words(["test", "-e", layout::ENGINE_READY].map(str::to_owned).into());
        let health = health(&HealthCheck { test: Some(test), ..HealthCheck::default() }, &Program::default());
        let command = [&container.spec.entrypoint[..], &["engine".to_owned()]].concat();
        return Ok(Task { command, health, restart: Restart::OnFailure, ..task });
    };
    task.env.extend(service.env.iter().map(|(name, value)| (name.0.clone(), value.0.clone())));
    let (composed, is_server) = (&service.composed, program.exposed_ports.as_ref().is_some_and(|it| !it.is_empty()));
    let is_as_made = service.command.is_none() && service.entrypoint.is_none();
    let or_rests = if is_server && is_as_made { REST_OF_SERVER } else { REST };
    let stage = |other| if composed.only_started.contains(other) { Stage::Started } else { Stage::Ready };
    let dependents = definition.services.iter().filter(|(_, other)| other.depends_on.contains(name));
    Ok(Task {
        command: command(service, program)?,
        user: service.user.as_ref().map_or(&program.user, |user| &user.0).clone(),
        directory: service.working_dir.as_ref().map_or(&program.working_dir, |directory| &directory.0).clone(),
        stop_signal: composed.stop_signal.as_ref().unwrap_or(&program.stop_signal).clone(),
        stop_time: composed.stop_time.unwrap_or(STOP_TIME).min(MAX_STOP_TIME),
        restart: service.restart,
        readiness: if composed.runs_to_end { Readiness::Ends } else { Readiness::Listens { or_rests } },
        health: health(&service.healthcheck, program),
        needs: service
            .depends_on
            .iter()
            .filter(|it| others.contains(it))
            .map(|it| (it.to_string(), stage(it)))
            .collect(),
        needed_by: dependents.map(|(other, _)| other.to_string()).collect(),
        ..task
    })
}
