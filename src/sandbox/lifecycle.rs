//! Building, starting and stopping a box.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::mount_source::MountCheck;
use super::plan::{Alias, Plan};
use super::record::{self, Container};
use super::replace::{self, Origin};
use super::{Locked, Sandbox, away, deletion, home, services, setup, unseen, workspace};
use crate::backend::remote::address::Address;
use crate::backend::spec::Layout;
use crate::backend::{Handle, Kind, State};
use crate::definition::Definition;
use crate::error::{Context, Error, Result};
use crate::gate::network::names::NAME_SERVER;
use crate::host::guest_files;
use crate::host::log::Log;
use crate::host::{detached, file};
use crate::image::Refresh;
use crate::net::resolver;
use crate::progress::{Progress, Silent};
use crate::protocol::{layout, machine};
use crate::supervisor::{self, control, shared};

const MAX_GIT_RULES_BYTES: u64 = 4 << 20;

/// Makes the box anew from its source. The home and the volumes stay.
pub async fn build(sandbox: &Sandbox, refresh: Refresh, progress: &dyn Progress) -> Result<()> {
    let definition = sandbox.definition()?;
    let locked = &sandbox.lock(progress)?;
    record::repair(locked).await?;
    let was_running = sandbox.supervisor_pid().is_some();
    build_locked(locked, &definition, refresh, progress).await?;
    if was_running {
        progress.warn(&format!("{} was running and has been stopped", sandbox.name));
    }
    Ok(())
}

pub(super) async fn build_locked(
    locked: &Locked<'_>,
    definition: &Definition,
    refresh: Refresh,
    progress: &dyn Progress,
) -> Result<()> {
    ensure_same_kind(locked, definition)?;
    workspace::prepare(locked, definition.project.as_ref(), progress)?;
    let (_, plan) = replace::container(locked, locked.plan(definition)?, Origin::Source(refresh), progress).await?;
    replace::make_vm_image(locked, &plan, refresh, progress).await?;
    services::make::all(locked, &plan, Some(refresh), progress).await
}

/// A container and a VM have the same files. Other kinds have them at other paths, or on other machines.
pub(super) fn ensure_same_kind(sandbox: &Sandbox, definition: &Definition) -> Result<()> {
    let (name, was, wanted) = (&sandbox.name, sandbox.kind(), Kind::wanted_by(definition));
    let how = match Address::in_use(&sandbox.paths, name)?.map(|address| address.place) {
        Some(place) if Some(&place) != definition.on.as_ref() => format!("with `on: {place}`"),
        _ if was == wanted || (was.is_in_engine() && wanted.is_in_engine()) => return Ok(()),
        _ if was == Kind::HostSystem => "with `host_system`".to_owned(),
        _ if was == Kind::Away => "for another machine".to_owned(),
        _ => "from an image, on this machine".to_owned(),
    };
    Err(Error::new(format!("{name} was made {how}, and cannot become another kind of box"))
        .hint(format!("take that change back with `litterbox edit {name}`, and define a new box")))
}

/// Leaves the box running with a supervisor, whatever state it was in.
pub async fn start(sandbox: &Sandbox, progress: &dyn Progress) -> Result<()> {
    let is_unbuilt = sandbox.record().is_ok_and(|record| record.current.is_none());
    let locked = &sandbox.lock_or(|| {
        if is_unbuilt {
            progress.step(&format!("Waiting for {} to be built", sandbox.name));
        }
    })?;
    record::repair(locked).await?;
    if sandbox.supervisor_pid().is_some() {
        return Ok(());
    }
    let definition = &sandbox.definition()?;
    ensure_same_kind(sandbox, definition)?;
    let container = match sandbox.record()?.current {
        Some(container) => match locked.backend().state(&container.name).await? {
            State::Missing => None,
            State::Running(handle) if sandbox.is_away() => {
                // After a logout here.
                file::create_private_dir(&sandbox.paths.shared(&sandbox.name))?;
                return supervise(sandbox, &handle);
            }
            State::Running(handle) if is_reachable(sandbox, &container)? => return supervise(sandbox, &handle),
            State::Running(_) => {
                locked.backend().stop(&container.name).await?;
                let is_stuck = locked.backend().state(&container.name).await? == State::Stuck;
                Some(if is_stuck { container.marked_for_replacement() } else { container })
            }
            State::Stopped => Some(container),
            State::Stuck => Some(container.marked_for_replacement()),
        },
        None => None,
    };
    // The last one may still be clearing up.
    supervisor::wait_for_exit(&sandbox.paths, &sandbox.name)?;
    detached::end_all(&sandbox.paths, &sandbox.name).unwrap_or_else(|error| progress.warn(&error.to_string()));
    unseen::show(sandbox, true, progress);
    workspace::remove_mount_points(sandbox);
    workspace::prepare(sandbox, definition.project.as_ref(), progress)?;
    // Only now, since the survey of a project may change the plan.
    let plan = sandbox.plan(definition)?;
    let is_new = container.is_none();
    let (name, plan) = &match container {
        Some(container) if container.spec == plan.container && container.lacks(&plan.packages).is_empty() => {
            (container.name, plan)
        }
        Some(container) => replace::container(locked, plan, Origin::Container(&container), progress).await?,
        None => replace::container(locked, plan, Origin::Source(Refresh::Nothing), progress).await?,
    };
    prepare_mounts(sandbox, plan)?;
    // A dev container's first build may have revealed more.
    let definition = &if is_new { sandbox.definition()? } else { definition.clone() };
    setup::note_start(sandbox, definition)?;
    guest_files::install(&sandbox.paths, &sandbox.paths.shared(&sandbox.name))?;
    services::make::all(locked, plan, None, progress).await?;
    let hosts = shared::hosts(&plan.container.hostname, definition);
    file::write_unsynced(&sandbox.paths.hosts_file(&sandbox.name), hosts.as_bytes(), 0o644)?;
    // On a box's other machine they have come from the desktop.
    (!sandbox.paths.is_far()).then(|| publish(sandbox, definition, plan, progress)).transpose()?;
    replace::make_vm_image(locked, plan, Refresh::Nothing, progress).await?;
    let _review = definition.on.as_ref().map(|place| away::prepare_start(locked, place, progress)).transpose()?;
    workspace::make_mount_points(sandbox, plan)?;
    let guarded = &workspace::guarded_mounts(definition, &plan.container);
    let layout = Layout { guarded, placements: &[], forbids_mount_namespaces: definition.shares_project() };
    let handle = locked
        .backend()
        .start(&sandbox.name, name, &plan.container, layout, &|it| supervise(sandbox, it), progress)
        .await?;
    locked.backend().shortfalls(&handle, &plan.container.options).iter().for_each(|note| progress.warn(note));
    locked.backend().missing_wall().iter().for_each(|lack| progress.warn(&lack.to_string()));
    Ok(())
}

/// Writes what the box reads in its shared directory.
fn publish(sandbox: &Sandbox, definition: &Definition, plan: &Plan, progress: &dyn Progress) -> Result<()> {
    file::remove_if_present(&sandbox.paths.shared(&sandbox.name).join(machine::ORDER))?;
    let read_rules = |path: &Path| {
        let rules = MountCheck::new(&sandbox.paths, None).and_then(|check| check.read(path, MAX_GIT_RULES_BYTES));
        rules
            .inspect_err(|error| progress.warn(&format!("git in the box does without {}: {error}", path.display())))
            .ok()
    };
    shared::publish(&sandbox.paths, &sandbox.name, definition, &plan.user, &read_rules)?;
    plan.corporate.publish(&sandbox.paths.shared(&sandbox.name))?;
    publish_links(sandbox, definition, plan, &sandbox.paths.shared(&sandbox.name))
}

pub(super) fn publish_links(sandbox: &Sandbox, definition: &Definition, plan: &Plan, shared: &Path) -> Result<()> {
    let links = serde_json::to_vec(&home::links(sandbox, definition, plan)?).context("cannot list the box's links")?;
    file::write_atomic(&shared.join(layout::LINKS), &links, 0o644)
}

fn supervise(sandbox: &Sandbox, handle: &Handle) -> Result<()> {
    // There the first link starts the outpost.
    if sandbox.paths.is_far() {
        return Ok(());
    }
    supervisor::start(
        &sandbox.paths,
        &sandbox.name,
        handle,
        &sandbox.record()?.current.map(|it| it.choices).unwrap_or_default(),
    )
}

/// Whether a running container still sees our sockets. A logout can take their directory away.
pub(super) fn is_reachable(sandbox: &Sandbox, container: &Container) -> Result<bool> {
    let (name, ours) = (&sandbox.name, sandbox.paths.shared(&sandbox.name));
    let mounted = container.spec.mounts.iter().find(|mount| mount.target == Path::new(layout::SHARED));
    match mounted.map(|mount| &mount.source).filter(|source| source.join(layout::SETTINGS).exists()) {
        Some(source) if *source != ours => Err(Error::new(format!("{name} was started with another XDG_RUNTIME_DIR"))
            .hint(format!("use the one that holds {}, or run `litterbox stop {name}`", source.display()))),
        source => Ok(source.is_some()),
    }
}

/// An engine would create a missing source as a directory, with the wrong mode.
pub(super) fn prepare_mounts(sandbox: &Sandbox, plan: &Plan) -> Result<()> {
    let shared = sandbox.paths.shared(&sandbox.name);
    setup::forget_setup_of_missing_home(sandbox)?;
    for directory in [&sandbox.paths.home(&sandbox.name), &guest_files::directory(&sandbox.paths), &shared] {
        file::create_private_dir(directory)?;
    }
    // Made now, since a mark in it needs no free block.
    file::create_private_dir(&deletion::all_marks(&sandbox.paths))?;
    if plan.container.host_system.is_none() {
        home::note_place(sandbox, &plan.user)?;
    }
    plan.volumes.values().try_for_each(|volume| file::create_private_dir(volume))?;
    services::make::prepare_engine(sandbox, plan)?;
    make_aliases(&plan.aliases)?;
    // Every user in the box may use the gates; the parent keeps out the host's other users.
    fs::set_permissions(&shared, Permissions::from_mode(0o755)).context(shared.display())?;
    write_resolver(sandbox)?;
    match sandbox.paths.hosts_file(&sandbox.name) {
        hosts if hosts.is_file() => Ok(()),
        hosts => file::remove_if_present(&hosts).and_then(|()| file::write_unsynced(&hosts, b"", 0o644)),
    }
}

pub(super) fn write_resolver(sandbox: &Sandbox) -> Result<()> {
    let (path, config) =
        (sandbox.paths.resolver_file(&sandbox.name), resolver::config(NAME_SERVER, &resolver::search_domains()));
    if fs::read(&path).ok().as_deref() != Some(config.as_bytes()) {
        // A full disk must not keep a box from starting with the old one.
        file::write_unsynced(&path, config.as_bytes(), 0o644)
            .or_else(|error| if path.is_file() { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

pub(super) fn make_aliases(aliases: &[Alias]) -> Result<()> {
    let mut missing = aliases.iter().filter(|alias| !alias.link.is_symlink());
    missing.try_for_each(|alias| std::os::unix::fs::symlink(&alias.source, &alias.link).context(alias.link.display()))
}

pub async fn stop(sandbox: &Sandbox) -> Result<()> {
    let locked = &sandbox.lock(&Silent)?;
    record::repair(locked).await?;
    match sandbox.container()? {
        Some(_) => stop_locked(locked).await.map(|()| workspace::remove_mount_points(sandbox)),
        None => Ok(()),
    }
}

pub(super) async fn stop_locked(locked: &Locked<'_>) -> Result<()> {
    if let Some(container) = locked.container()? {
        // Waiting for the supervisor is quicker than an engine's own stop, which polls.
        if locked.supervisor_pid().is_some() && locked.backend().ask_to_stop(&container).await {
            control::wait_while_stopping(&locked.paths, &locked.name);
        }
        locked.backend().stop(&container).await?;
        services::stop(locked, &*locked.engine).await?;
        supervisor::wait_for_exit(&locked.paths, &locked.name)?;
        // A supervisor that was killed has left it.
        file::remove_if_present(&locked.paths.control_socket(&locked.name))?;
    }
    Ok(())
}

/// For the supervisor of a box that has ended, whose lock keeps the next one waiting.
pub async fn clear_up(sandbox: &Sandbox) {
    // The next start tries again, and says why it fails.
    let _ = detached::end_all(&sandbox.paths, &sandbox.name);
    // The link that it needs is served by our own event loop.
    let fetching = sandbox.clone();
    if sandbox.is_away() {
        let _ = tokio::task::spawn_blocking(move || away::fetch_last_changes(&fetching)).await;
    }
    if let Err(error) = services::stop(sandbox, &*sandbox.engine()).await {
        Log::of(&sandbox.paths, &sandbox.name).event("service", "stuck", &error.to_string());
    }
    workspace::remove_mount_points(sandbox);
}
