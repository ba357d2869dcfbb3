//! Brings the containers of a stopped box's services in line with its plan. A failure leaves each old one whole.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{Sidecar, directory};
use crate::backend::State;
use crate::backend::sidecars::Program;
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::guest_files;
use crate::image::{self, Maker, Refresh, engine};
use crate::name::ServiceName;
use crate::progress::Progress;
use crate::protocol::service::{STAGED, TASK};
use crate::sandbox::home::{self, Filling};
use crate::sandbox::mount_source::{Fixed, MountSource};
use crate::sandbox::plan::Plan;
use crate::sandbox::plan::services::{Complete, ServicePlan};
use crate::sandbox::record::{self, Container};
use crate::sandbox::{Locked, Sandbox, lifecycle, replace, state};
use crate::text;

const MAX_FAILURE_BYTES: usize = 64 << 10;

/// Changes when a new image would follow different instructions.
pub(in crate::sandbox) fn fingerprint(service: &ServicePlan) -> String {
    let base = service.base().and_then(|base| serde_json::to_string(&base).ok());
    text::digest(base.as_deref().unwrap_or(engine::CONTAINERFILE))
}

fn failure_path(sandbox: &Sandbox, service: &ServiceName) -> PathBuf {
    sandbox.paths.box_runtime(&sandbox.name).join("unmade").join(service.as_str())
}

/// Why the box was started without this service.
pub(super) fn failure(sandbox: &Sandbox, service: &ServiceName) -> Option<Error> {
    serde_json::from_slice(&file::read(&failure_path(sandbox, service), MAX_FAILURE_BYTES).ok()??).ok()
}

/// With `build`, each image is made anew, and the services that have left the definition go. Otherwise the box starts
/// without a service that cannot be made, and its commands hear of the [`failure`].
pub(in crate::sandbox) async fn all(
    locked: &Locked<'_>,
    plan: &Plan,
    build: Option<Refresh>,
    progress: &dyn Progress,
) -> Result<()> {
    let recorded = locked.record()?.services;
    if recorded.is_empty() && plan.services.is_empty() {
        return Ok(());
    }
    // One may have outlived a box whose supervisor was killed.
    if recorded.values().any(|it| locked.engine.is_up(&it.container.name)) {
        super::stop(locked, &*locked.engine).await?;
    }
    let made = async {
        for service in &plan.services {
            let made = one(locked, plan, service, recorded.get(&service.name), build, progress).await;
            let (name, note) = (&service.name, failure_path(locked, &service.name));
            let Err(error) = made.map_err(|error| error.within(format_args!("the service {name}"))) else {
                file::remove_if_present(&note)?;
                continue;
            };
            // The old one may have more than the definition now gives.
            if let Some(old) = locked.record()?.services.remove(name).filter(|old| old.is_used) {
                switch(locked, name, Some(Sidecar { is_used: false, ..old }))?;
            }
            let is_optional = service.service.as_ref().is_some_and(|it| it.composed.is_optional);
            match build {
                None => file::write_atomic(&note, &serde_json::to_vec(&error).unwrap_or_default(), file::PRIVATE)?,
                Some(_) if is_optional => progress.warn(&error.to_string()),
                Some(_) => return Err(error),
            }
        }
        for (name, old) in recorded.iter().filter(|(name, _)| !plan.services.iter().any(|it| it.name == **name)) {
            if build.is_some() {
                save_data(locked, name, old, progress).await?;
                switch(locked, name, None)?;
            } else if old.is_used {
                switch(locked, name, Some(Sidecar { is_used: false, ..old.clone() }))?;
            }
        }
        Ok(())
    }
    .await;
    replace::remove_leftovers(locked).await.unwrap_or_else(|error| progress.warn(&error.to_string()));
    made
}

/// Gives `fork` its services, from the images that those of `original` have. Returns each pair of containers that has
/// the same image.
pub(in crate::sandbox) async fn like(
    original: &Sandbox,
    fork: &Locked<'_>,
    plan: &Plan,
    progress: &dyn Progress,
) -> Result<Vec<(String, String)>> {
    let mut originals = Vec::new();
    for (service, old) in original.record()?.services.into_iter().filter(|(_, old)| old.is_used) {
        let (image, name) = (image::reference(&old.container.name), record::new_service_name(fork, &service));
        if fork.engine.image_id(&image).await?.is_some() {
            let container = Container { name: name.clone(), ..old.container.clone() };
            switch(fork, &service, Some(Sidecar { container, must_recover: true, ..old.clone() }))?;
            fork.engine.tag(&image, image::REPOSITORY, &name).await?;
            originals
                .extend((fork.engine.state(&old.container.name).await? != State::Missing).then_some((service, old)));
        }
    }
    all(fork, plan, None, progress).await?;
    let mut made = fork.record()?.services;
    let pair = |(service, old): (ServiceName, Sidecar)| {
        let new = made.remove(&service).filter(|new| new.is_used && new.image == old.image)?;
        Some((old.container.name, new.container.name))
    };
    Ok(originals.into_iter().filter_map(pair).collect())
}

fn switch(locked: &Locked, service: &ServiceName, new: Option<Sidecar>) -> Result<()> {
    record::change(locked, |record| {
        record.leftovers.extend(record.services.remove(service).map(|old| old.container.name));
        record.leftovers.retain(|leftover| new.iter().all(|new| new.container.name != *leftover));
        record.services.extend(new.map(|new| (service.clone(), new)));
    })
}

async fn save_data(locked: &Locked<'_>, service: &ServiceName, old: &Sidecar, progress: &dyn Progress) -> Result<()> {
    let lost = old.data(&*locked.engine).await?.unwrap_or_default();
    state::save_before_losing(locked, &format!("the service {service} loses"), &lost, progress).await
}

async fn one(
    locked: &Locked<'_>,
    plan: &Plan,
    service: &ServicePlan,
    old: Option<&Sidecar>,
    build: Option<Refresh>,
    progress: &dyn Progress,
) -> Result<()> {
    let (engine, source) = (&*locked.engine, fingerprint(service));
    let state = match old {
        Some(old) => engine.state(&old.container.name).await?,
        None => State::Missing,
    };
    let has_files = match old {
        // A restore brings back only its image.
        Some(old) if state == State::Missing => {
            engine.image_id(&image::reference(&old.container.name)).await?.is_some()
        }
        _ => old.is_some(),
    };
    let name = record::new_service_name(locked, &service.name);
    let note_new = || record::change(locked, |record| record.leftovers.push(name.clone()));
    let is_current = |old: &&Sidecar| has_files && build.is_none() && old.container.source == source;
    let (image, program) = match old.filter(is_current) {
        Some(old) => (old.image.clone(), old.program.clone()),
        None => note_new().map(|()| make_image(locked, service, &name, build, progress))?.await?,
    };
    let complete = service.with(&program)?;
    prepare_mounts(locked, plan, service, &complete)?;
    let kept = old.filter(|old| has_files && old.image == image);
    let mut new = Sidecar {
        container: Container { name: name.clone(), source, spec: complete.spec.clone(), ..Container::default() },
        placements: complete.placements.clone(),
        is_used: true,
        must_recover: old.is_some_and(|old| old.must_recover),
        image,
        program,
    };
    if let Some(kept) = kept {
        new.container.data.clone_from(&kept.container.data);
        let has_volumes = complete.volumes.values().all(|volume| volume.exists());
        if state == State::Stopped && kept.container.spec == complete.spec && has_volumes {
            let is_same =
                kept.is_used && kept.placements == new.placements && kept.container.source == new.container.source;
            new.container.name.clone_from(&kept.container.name);
            return if is_same { Ok(()) } else { switch(locked, &service.name, Some(new)) };
        }
        note_new()?;
        match kept.data(engine).await? {
            Some(data) => {
                engine.save(&kept.container.name, image::REPOSITORY, &name).await?;
                new.container.data = data;
            }
            None => engine.tag(&image::reference(&kept.container.name), image::REPOSITORY, &name).await?,
        }
    }
    progress.step(&format!("Creating the service {}", service.name));
    fill_volumes(locked, plan, &complete, &name).await?;
    engine.create(&name, &image::reference(&name), &complete.spec).await?;
    if let Some(old) = old.filter(|_| kept.is_none()) {
        save_data(locked, &service.name, old, progress).await?;
    }
    switch(locked, &service.name, Some(new))
}

/// Gives the image `tag`, and returns its id and what it runs.
async fn make_image(
    locked: &Locked<'_>,
    service: &ServicePlan,
    tag: &str,
    build: Option<Refresh>,
    progress: &dyn Progress,
) -> Result<(String, Program)> {
    let (paths, name, engine) = (&locked.paths, &locked.name, &*locked.engine);
    let (definition, is_foreign) = (locked.definition()?, service.service.as_ref().is_some_and(|it| it.is_foreign));
    let (gate, notices) = image::network::Gate::new(paths, name, &definition, is_foreign, engine.choose()?)?;
    let (corporate, granted) = (definition.corporate_network(), &definition.granted);
    let refresh = build.unwrap_or(Refresh::Nothing);
    let maker = Maker { paths, name, engine, gate: &gate, corporate, is_foreign, granted, tag, refresh, progress };
    progress.step(&format!("Getting the image of the service {}", service.name));
    match service.base() {
        Some(base) => notices.shown_during(progress, maker.make_base(&base)).await?,
        None => notices.shown_during(progress, maker.make_engine()).await?,
    }
    let image = image::reference(tag);
    Ok((engine.image_id(&image).await?.unwrap_or_default(), engine.program_of(&image).await?))
}

fn make_directory(path: &Path, mode: u32) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    file::create_private_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode)).context(path.display())
}

/// The box mounts two of these itself.
pub(in crate::sandbox) fn prepare_engine(Sandbox { paths, name }: &Sandbox, plan: &Plan) -> Result<()> {
    let own = MountSource::fixed(paths, name, Fixed::Engine);
    let needed = [("tmp", 0o1777), ("offer", 0o755), ("store", 0o755)].into_iter().filter(|_| plan.has_engine());
    needed.into_iter().try_for_each(|(part, mode)| make_directory(&own.path().join(part), mode))
}

fn prepare_mounts(sandbox: &Sandbox, plan: &Plan, service: &ServicePlan, complete: &Complete) -> Result<()> {
    let shared = directory(sandbox, Fixed::ServiceTasks, &service.name);
    make_directory(&shared, 0o755)?;
    file::remove_if_present(&shared.join(TASK))?;
    STAGED.iter().try_for_each(|way| make_directory(&shared.join("project").join(way), 0o755))?;
    make_directory(&directory(sandbox, Fixed::ServiceReports, &service.name), 0o700)?;
    lifecycle::make_aliases(&complete.aliases)?;
    guest_files::install(&sandbox.paths, &shared)?;
    plan.corporate.publish(&shared)?;
    if service.service.is_some() {
        return Ok(());
    }
    complete.volumes.values().try_for_each(|volume| make_directory(volume, 0o755))?;
    lifecycle::publish_links(sandbox, &sandbox.definition()?, plan, &shared)
}

/// A new volume starts with what the image has at its place.
async fn fill_volumes(locked: &Locked<'_>, plan: &Plan, complete: &Complete, id: &str) -> Result<()> {
    let mut places = Vec::new();
    for (target, source) in complete.volumes.iter().filter(|_| !complete.spec.options.nesting) {
        make_directory(source, 0o755)?;
        let kind = if plan.volumes.values().any(|of_box| of_box == source) { "volume" } else { "service-volume" };
        places.push(Filling { kind, source: source.clone(), target: target.clone() });
    }
    home::fill_places(locked, home::unused(places), &complete.spec, id, &image::reference(id)).await
}
