//! Puts a snapshot in the place of a box's state.
//!
//! All is made ready aside. Writing the journal decides the restore; the steps after it can be repeated, and the
//! next command does so if this one dies.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::record::{self, Container, Containers};
use super::services::Sidecars;
use super::snapshot::{self, flush, rename};
use super::state::{self, Part};
use super::{Locked, Sandbox, lifecycle, recovery, replace, setup};
use crate::error::{Error, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::host::store::{self, Record};
use crate::name::SnapshotTag;
use crate::progress::Progress;
use crate::{image, project};

#[derive(Debug, Default, Serialize, Deserialize)]
struct Journal {
    container: Option<Container>,
    /// The parts that the snapshot has. The box loses the others.
    parts: Vec<String>,
    /// Each has only its image, from which the next start makes its container.
    #[serde(default)]
    services: Sidecars,
}

impl Record for Journal {}

pub(super) fn all_staging(paths: &Paths) -> PathBuf {
    paths.data.join("restoring")
}

pub(super) fn staging(sandbox: &Sandbox) -> PathBuf {
    all_staging(&sandbox.paths).join(sandbox.name.as_str())
}

pub(super) fn journal_path(sandbox: &Sandbox) -> PathBuf {
    staging(sandbox).join("journal.json")
}

/// Returns the tag under which the replaced state was saved. Access stays as the definition has it now.
pub async fn run(sandbox: &Sandbox, tag: &SnapshotTag, progress: &dyn Progress) -> Result<SnapshotTag> {
    super::away::ensure_here(sandbox, "snapshots are restored")?;
    let definition = sandbox.definition()?;
    let plan = sandbox.plan(&definition)?;
    let locked = &sandbox.lock(progress)?;
    let (saved, description) = snapshot::find(sandbox, tag)?;
    if description.container.is_some() && definition.host_system {
        return Err(Error::new(format!("{tag} is of a box that had an image, and {} has `host_system`", sandbox.name))
            .hint("delete this box, and define one of that name with an image"));
    }
    let choices = locked.backend().choose()?;
    lifecycle::prepare_mounts(sandbox, &plan)?;
    let lacks_image = match &description.container {
        Some(old) => locked.engine.image_id(&format!("{}:{}", snapshot::REPOSITORY, old.name)).await?.is_none(),
        None => false,
    };
    if lacks_image {
        progress
            .warn(&format!("the image of {tag} has been removed from Podman, so all but its packages are restored"));
        if state::present_container(sandbox, &*locked.engine).await?.is_none() {
            lifecycle::build_locked(locked, &definition, image::Refresh::Bases, progress).await?;
        }
    }
    let _review = recovery::of_copy(sandbox)?;
    let replaced = snapshot::unused_tag(sandbox, "before-restore-")?;
    snapshot::save_state(locked, &replaced, progress).await?;

    progress.step(&format!("Restoring {tag}"));
    let decided = async {
        let (staging, mut journal) = (staging(sandbox), Journal::default());
        discard_staging(locked)?;
        file::create_private_dir(&staging)?;
        let (just_saved, present) = snapshot::find(sandbox, &replaced)?;
        for part in state::parts(sandbox) {
            // Which setup steps have run goes with the packages.
            let from = if lacks_image && part.live == setup::finished_path(sandbox) { &just_saved } else { &saved };
            if from.join(part.name).exists() {
                locked.backend().copy_tree(&from.join(part.name), &staging.join(part.name))?;
                journal.parts.push(part.name.to_owned());
            }
        }
        if let Some(old) = if lacks_image { present.container } else { description.container } {
            let name = record::new_container_name(sandbox);
            record::change(sandbox, |record| record.leftovers.push(name.clone()))?;
            locked.engine.tag(&format!("{}:{}", snapshot::REPOSITORY, old.name), image::REPOSITORY, &name).await?;
            locked.engine.create(&name, &image::reference(&name), &plan.container).await?;
            let volumes = locked.engine.volumes(&name).await?;
            // A snapshot of version 1 has no volumes, which then stay as they are.
            let kept = state::volumes_in(&just_saved, &volumes).into_iter();
            let restored = state::volumes_in(&saved, &volumes).into_iter().filter(|(_, path)| path.exists());
            state::copy_volumes(&*locked.engine, &kept.chain(restored).collect(), &volumes)?;
            journal.container = Some(Container { name, spec: plan.container.clone(), choices, ..old });
        }
        for (service, mut sidecar) in description.services {
            let saved = format!("{}:{}", snapshot::REPOSITORY, sidecar.container.name);
            sidecar.container.name = record::new_service_name(sandbox, &service);
            if locked.engine.image_id(&saved).await?.is_some() {
                record::change(sandbox, |record| record.leftovers.push(sidecar.container.name.clone()))?;
                locked.engine.tag(&saved, image::REPOSITORY, &sidecar.container.name).await?;
                journal.services.insert(service, sidecar);
            }
        }
        flush(&staging)?;
        store::save(&journal_path(sandbox), &journal)
    }
    .await;
    // A restore that ran out of space must give back what it took.
    let cleared = match decided {
        Ok(()) => switch_over(locked).map(|()| project::undo::note_restored(&sandbox.paths, &sandbox.name))?,
        Err(_) => discard_staging(locked).and(snapshot::discard(locked, &replaced).await),
    };
    if let Err(error) = cleared.and(replace::remove_leftovers(locked).await) {
        progress.warn(&error.to_string());
    }
    decided.map(|()| replaced)
}

pub(super) fn finish(locked: &Locked) -> Result<()> {
    if !journal_path(locked).exists() {
        // What a restore left that died before its decision, or after its last step. It only takes up space.
        let _ = discard_staging(locked);
        return Ok(());
    }
    let _review = project::lock(&locked.paths, &locked.name)?;
    switch_over(locked)
}

pub(super) fn discard_staging(locked: &Locked) -> Result<()> {
    // First, since a journal that has lost its parts would say that they are in place.
    file::remove_if_present(&journal_path(locked))?;
    locked.backend().remove_copies(&staging(locked))
}

/// The step of a decided restore that needs no free space.
pub(super) fn swap_restored_parts(locked: &Locked) -> Result<()> {
    if !journal_path(locked).exists() {
        return Ok(());
    }
    let (staging, journal) = (staging(locked), store::load::<Journal>(&journal_path(locked))?);
    for Part { name: part, live, is_optional, .. } in state::parts(locked) {
        let staged = staging.join(part);
        let is_in_place = (is_optional || journal.parts.iter().any(|name| name == part)) && !staged.exists();
        if !is_in_place && live.exists() {
            rename(&live, &staging.join(format!("replaced-{part}")))?;
        }
        if staged.exists() {
            rename(&staged, &live)?;
        }
    }
    Ok(())
}

fn switch_over(locked: &Locked) -> Result<()> {
    swap_restored_parts(locked)?;
    let journal = store::load::<Journal>(&journal_path(locked))?;
    record::change(locked, |record| {
        let new = Containers { current: journal.container, services: journal.services, leftovers: Vec::new() };
        let kept = new.clone().into_names();
        let old = std::mem::replace(record, new).into_names();
        record.leftovers = old.into_iter().filter(|name| !kept.contains(name)).collect();
    })
    .map_err(|error| error.hint(format!("the next command on {} finishes the restore", locked.name)))?;
    discard_staging(locked)
}
