//! Makes a new container beside a box's old one, and switches over. A failure at any point leaves the old box whole.

use super::plan::Plan;
use super::record::{self, Container};
use super::{Locked, away, home, lifecycle, setup, source, state};
use crate::backend::{Choices, Kind};
use crate::definition::Source;
use crate::definition::software::Package;
use crate::error::Result;
use crate::host::log::Log;
use crate::image::{self, Maker, Refresh};
use crate::progress::Progress;

/// Where a new container's files come from.
pub enum Origin<'a> {
    Source(Refresh),
    /// The old container, with all that was installed in it.
    Container(&'a Container),
}

/// Returns its name, and the plan that it follows.
pub(super) async fn container(
    locked: &Locked<'_>,
    mut plan: Plan,
    origin: Origin<'_>,
    progress: &dyn Progress,
) -> Result<(String, Plan)> {
    let kind = Kind::of_spec(&plan.container);
    let choices =
        if kind.is_in_engine() { locked.engine.choose() } else { kind.backend(&locked.paths, &locked.name).choose() }?;
    let name = record::new_container_name(locked);
    if !kind.is_in_engine() {
        // It has no files of its own here, so all that there is to make is the record.
        lifecycle::stop_locked(locked).await?;
        let (spec, packages) = (plan.container.clone(), plan.packages.clone());
        let source = match (origin, &spec.place) {
            (Origin::Container(old), Some(place)) if !place.is_cluster() => old.source.clone(),
            (Origin::Source(refresh), Some(place)) if refresh != Refresh::Nothing => {
                away::build(locked, place, refresh, progress)
                    .and_then(|()| source::fingerprint(locked, &plan.source))?
            }
            _ => source::fingerprint(locked, &plan.source)?,
        };
        let made = Container { name: name.clone(), source, spec, choices, packages, ..Container::default() };
        record::change(locked, |record| record.leftovers.extend(record.current.replace(made).map(|old| old.name)))?;
        return remove_leftovers(locked).await.map(|()| (name, plan));
    }
    record::change(locked, |record| record.leftovers.push(name.clone()))?;
    let made: Result<()> = async {
        let keeps_files = matches!(origin, Origin::Container(_));
        let is_imported = matches!(origin, Origin::Container(old) if old.is_imported);
        let source = make_image(locked, &plan, origin, &choices, &name, progress).await?;
        if matches!(plan.source, Source::Devcontainer(_)) {
            // Only the build has revealed its user, and the mounts of its features and label.
            plan = locked.plan(&locked.definition()?)?;
        }
        progress.step(&format!("Creating {} (slow the first time for each image)", locked.name));
        lifecycle::prepare_mounts(locked, &plan)?;
        if !keeps_files && locked.record()?.current.is_some() && home::starts_from_image(&plan) {
            progress.note(&format!("{} keeps its home, so it lacks what the new image has there.", locked.name));
        }
        home::fill(locked, &plan, &name, &image::reference(&name), progress).await?;
        locked.engine.create(&name, &image::reference(&name), &plan.container).await?;
        lifecycle::stop_locked(locked).await?;
        let data = state::hand_over(locked, &name, keeps_files, progress).await?;
        record::change(locked, |record| {
            record.leftovers.retain(|leftover| *leftover != name);
            let (spec, packages) = (plan.container.clone(), plan.packages.clone());
            let old = record.current.replace(Container {
                name: name.clone(),
                source,
                spec,
                choices,
                packages,
                data,
                is_imported,
            });
            record.leftovers.extend(old.map(|old| old.name));
        })
    }
    .await;
    if let Err(error) = remove_leftovers(locked).await {
        progress.warn(&error.to_string());
    }
    made?;
    Log::of(&locked.paths, &locked.name).event("box", "built", &format!("made from {}", plan.source));
    Ok((name, plan))
}

/// Gives the image `tag`, and returns the fingerprint of its source.
async fn make_image(
    locked: &Locked<'_>,
    plan: &Plan,
    origin: Origin<'_>,
    choices: &Choices,
    tag: &str,
    progress: &dyn Progress,
) -> Result<String> {
    let (definition, refresh) =
        (locked.definition()?, if let Origin::Source(refresh) = origin { refresh } else { Refresh::Nothing });
    let (source, is_current) = match origin {
        Origin::Source(_) => (source::fingerprint(locked, &plan.source)?, true),
        Origin::Container(old) => (
            old.source.clone(),
            !old.is_imported && source::fingerprint(locked, &plan.source).is_ok_and(|it| it == old.source),
        ),
    };
    // In an old container the box may have replaced the package manager, so that gets no more than a repository.
    let is_foreign = source::is_foreign(locked, &plan.source) || definition.followed.chose_image;
    let is_limited = is_foreign || matches!(origin, Origin::Container(_));
    let is_template = is_current && matches!(plan.source, Source::Template(_));
    let (gate, notices) =
        image::network::Gate::new(&locked.paths, &locked.name, &definition, is_limited, choices.clone())?;
    let (corporate, granted) = (plan.corporate, &definition.granted);
    let (paths, name, engine) = (&locked.paths, &locked.name, &*locked.engine);
    let maker = Maker { paths, name, engine, gate: &gate, corporate, is_foreign, granted, tag, refresh, progress };
    // The user's defaults are for all boxes, and not every image can have them.
    let install = async |all: &[&str]| {
        let is_default = |name: &&str| definition.default_packages.iter().any(|it| it.as_str() == *name);
        let (defaults, own): (Vec<&str>, Vec<&str>) = all.iter().copied().partition(is_default);
        match maker.install(all, is_template).await {
            Err(_) if !defaults.is_empty() => maker.install(&own, is_template).await.inspect(|()| {
                let defaults = defaults.join(", ");
                progress.warn(&format!(
                    "{name} cannot install {defaults} of your `defaults:`, and does without until its next build"
                ));
            }),
            installed => installed,
        }
    };
    let make = async {
        if let Origin::Container(old) = origin {
            progress.step(&format!("Applying the new settings of {}, keeping its packages", locked.name));
            locked.engine.save(&old.name, image::REPOSITORY, tag).await?;
            return install(&old.lacks(&plan.packages)).await;
        }
        source::make(locked, &plan.source, &maker).await?;
        install(&plan.packages.iter().map(Package::as_str).collect::<Vec<_>>()).await?;
        setup::note_build(locked)
    };
    notices.shown_during(progress, make).await.map(|()| source)
}

/// Makes the image that a VM runs in, if the plan has one.
pub(super) async fn make_vm_image(
    locked: &Locked<'_>,
    plan: &Plan,
    refresh: Refresh,
    progress: &dyn Progress,
) -> Result<()> {
    if plan.container.vm.is_none() {
        return Ok(());
    }
    let (paths, name, engine, tag) =
        (&locked.paths, &locked.name, &*locked.engine, &record::new_container_name(locked));
    let (gate, notices) = image::network::Gate::new(paths, name, &locked.definition()?, false, engine.choose()?)?;
    let (corporate, granted) = (plan.corporate, &[]);
    let maker =
        Maker { paths, name, engine, gate: &gate, corporate, is_foreign: false, granted, tag, refresh, progress };
    notices.shown_during(progress, maker.make_vm()).await
}

/// With its image.
pub(super) async fn remove(locked: &Locked<'_>, container: &str) -> Result<()> {
    match locked.kind() {
        // Its one container there outlasts all records.
        Kind::Away => Ok(()),
        Kind::HostSystem => locked.backend().remove(container).await,
        Kind::Container | Kind::Vm => {
            locked.backend().remove(container).await?;
            locked.engine.untag(&image::reference(container)).await
        }
    }
}

pub(super) async fn remove_leftovers(locked: &Locked<'_>) -> Result<()> {
    for name in locked.record()?.leftovers {
        remove(locked, &name).await?;
        record::change(locked, |record| record.leftovers.retain(|leftover| *leftover != name))?;
    }
    Ok(())
}
