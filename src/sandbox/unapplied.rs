//! How a box's container differs from what its definition asks for.

use super::plan::Plan;
use super::services::reports;
use super::{Sandbox, source};
use crate::backend::State;
use crate::error::{Error, Result};
use crate::host::guest_files;

/// What the definition asks for and the existing container does not have yet.
pub fn of(sandbox: &Sandbox, plan: &Plan) -> Result<Vec<String>> {
    let (name, record) = (&sandbox.name, sandbox.record()?);
    let Some(container) = record.current else { return Ok(Vec::new()) };
    let mut notes = Vec::new();
    if source::fingerprint(sandbox, &plan.source).is_ok_and(|source| source != container.source) {
        notes.push(format!(
            "the source of {name} has changed; `litterbox build {name}` applies that and drops packages installed by hand"
        ));
    }
    if container.spec.place != plan.container.place {
        notes.push(format!("{name} stays where it was made, and does not start until `on:` is as it was"));
    } else if container.spec != plan.container {
        notes
            .push(format!("changed settings apply when {name} next starts; `litterbox stop {name}` brings that about"));
    }
    if let missing @ [_, ..] = &container.lacks(&plan.packages)[..] {
        let missing = missing.join(", ");
        notes.push(format!("{name} gets {missing} when it next starts; `litterbox stop {name}` brings that about"));
    }
    if let changed @ [_, ..] = &reports::changed(sandbox, plan, record.services)[..] {
        let changed = changed.join(", ");
        notes.push(format!(
            "changes to {changed} apply when {name} next starts; `litterbox stop {name}` brings that about"
        ));
    }
    Ok(notes)
}

/// Fails if the running container may do what its definition now forbids.
pub fn ensure_within(sandbox: &Sandbox, plan: &Plan) -> Result<()> {
    super::lifecycle::ensure_same_kind(sandbox, &sandbox.definition()?)?;
    let record = sandbox.record()?;
    if !record.current.is_some_and(|running| plan.is_stricter_than(&running.spec))
        && !reports::exceeds(sandbox, plan, &record.services)
    {
        return Ok(());
    }
    Err(Error::new(format!("{} is running with more access than its definition now gives", sandbox.name))
        .hint(format!("run `litterbox stop {}` and enter again; files and packages are kept", sandbox.name)))
}

/// What the running container was made with, and does not have.
pub async fn unenforced(sandbox: &Sandbox) -> Result<Vec<String>> {
    let container = sandbox
        .record()?
        .current
        .filter(|container| container.spec.options != Default::default() && container.spec.place.is_none());
    let (Some(container), backend) = (container, sandbox.backend()) else { return Ok(Vec::new()) };
    let State::Running(handle) = backend.state(&container.name).await? else { return Ok(Vec::new()) };
    Ok(backend.shortfalls(&handle, &container.spec.options))
}

/// Before a box gets a protection that the build which is serving it may not know.
pub fn ensure_own_gates(sandbox: &Sandbox, protection: &str) -> Result<()> {
    let Sandbox { paths, name } = sandbox;
    if sandbox.supervisor_pid().is_some() && guest_files::is_outdated(paths, name) {
        return Err(Error::new(format!(
            "{name} was started by another build of Litterbox, which may lack {protection}"
        ))
        .hint(format!("run `litterbox stop {name}`, and try again")));
    }
    Ok(())
}
