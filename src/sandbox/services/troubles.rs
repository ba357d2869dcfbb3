//! Puts what has gone wrong with a service into words, and says whether a command may run all the same.

use std::collections::BTreeMap;

use super::reports;
use crate::definition::Definition;
use crate::error::Error;
use crate::name::ServiceName;
use crate::protocol::service::{Phase, Report};
use crate::sandbox::Sandbox;
use crate::text;

const LINES_OF_LOG: usize = 12;
const MAX_PORTS_NAMED: usize = 8;
/// What programs say when a port is taken.
const PORT_IS_TAKEN: [&str; 3] = ["already in use", "address in use", "eaddrinuse"];
const ONE_PORT_EACH: &str =
    "the box and its services share one network, so give one of them another port by its `env` or `command`";

/// `None` for a service whose container does not run.
pub type Reports<'a> = BTreeMap<&'a ServiceName, Option<Report>>;

pub struct Trouble {
    pub error: Error,
    /// A command would otherwise run without a service that it needs, or reach the wrong one.
    pub stops_commands: bool,
}

pub fn is_needed(definition: &Definition, name: &ServiceName) -> bool {
    definition.services.get(name).is_none_or(|service| !service.composed.is_optional)
}

pub fn with_further_hint(error: Error, more: String) -> Error {
    let hint = error.hint.iter().cloned().chain([more]).collect::<Vec<_>>().join("\n");
    error.hint(hint)
}

/// For a service that has been waited for.
pub fn of(sandbox: &Sandbox, definition: &Definition, name: &ServiceName, all: &Reports) -> Option<Trouble> {
    let (report, is_needed) = (all[name].as_ref(), is_needed(definition, name));
    let others = all.iter().filter(|(other, _)| **other != name).filter_map(|(other, it)| Some((*other, it.as_ref()?)));
    let listening = others.flat_map(|(other, report)| report.ports.iter().map(move |port| (other, port)));
    let is_shared =
        |(other, port): &(&ServiceName, &u16)| name < other && report.is_some_and(|it| it.ports.contains(port));
    if let Some((other, port)) = listening.clone().find(is_shared) {
        let error = Error::new(format!("the services {name} and {other} both listen on port {port}"));
        return Some(Trouble { error: error.hint(ONE_PORT_EACH), stops_commands: true });
    }
    let was_ready = report.is_some_and(|report| report.was_ready);
    let what = match report.map(|report| report.phase) {
        None => "has ended".to_owned(),
        Some(Phase::Exited { status: status @ 1.. }) => format!("has exited with status {status}"),
        Some(Phase::Unhealthy) => "fails its health check".to_owned(),
        Some(Phase::Starting) if is_needed && !was_ready => "takes too long to start".to_owned(),
        _ => return None,
    };
    let log = reports::tail(sandbox, name, LINES_OF_LOG);
    let wants_port = log.iter().any(|line| PORT_IS_TAKEN.iter().any(|words| line.to_lowercase().contains(words)));
    let stops_commands = wants_port || (is_needed && !was_ready);
    let quoted: String = log.iter().filter(|_| stops_commands).map(|line| format!("\n| {line}")).collect();
    let mut error = Error::new(format!("the service {name} {what}{quoted}"));
    if wants_port {
        let to_host = definition.network.host_ports.iter().map(|port| format!("`host_ports` has port {}", port.0));
        let taken = Vec::from_iter(listening.map(|(other, port)| format!("{other} has port {port}")).chain(to_host));
        let fix = [text::first_few(taken.into_iter(), MAX_PORTS_NAMED), vec![ONE_PORT_EACH.to_owned()]].concat();
        error = error.hint(format!("its port is taken; {}", fix.join("; ")));
    }
    let more =
        format!("`litterbox services {} logs {name}` says more, and `restart {name}` starts it again", sandbox.name);
    Some(Trouble { error: with_further_hint(error, more), stops_commands })
}
