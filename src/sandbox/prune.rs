//! Finds and removes the images of ours that no box uses, and the caches of builds. Other installations may share the store.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Sandbox, replace, snapshot};
use crate::backend::{self, State, vm};
use crate::error::Result;
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::host::scratch;
use crate::image;
use crate::name::BoxName;
use crate::project::undo;

#[derive(Debug, Default, Serialize)]
pub struct Pruned {
    pub removed: Vec<String>,
    /// The boxes whose build caches were removed.
    pub build_caches: Vec<BoxName>,
    /// The operations that are too old to be undone.
    pub expired_operations: Vec<String>,
    /// How many directories were cleared that cancelled commands had left.
    pub leftovers: usize,
    /// One box's trouble does not keep the others' images.
    pub problems: Vec<String>,
}

pub(super) fn owner_of(paths: &Paths, tag: &str) -> Option<BoxName> {
    let (name, suffix) =
        tag.strip_prefix("litterbox-")?.split(super::record::BEFORE_SERVICE).next()?.rsplit_once('-')?;
    (suffix.get(8..)? == paths.installation()).then(|| name.parse().ok())?
}

pub async fn prune(paths: &Paths) -> Result<Pruned> {
    let engine = &*backend::engine(paths);
    let tags = if engine.is_installed() { engine.tags_of(image::REPOSITORY).await? } else { Vec::new() };
    let recorded = file::names_in(&paths.all_records())?.into_iter();
    let names: BTreeSet<String> =
        recorded.chain(tags.iter().filter_map(|tag| Some(owner_of(paths, tag)?.to_string()))).collect();
    let mut pruned = Pruned::default();
    match scratch::clear_abandoned(paths).and_then(|count| Ok((count, undo::expire(paths, undo::MAX_BYTES)?))) {
        Ok((count, expired)) => {
            (pruned.leftovers, pruned.expired_operations) = (count, expired.into_iter().map(|it| it.id).collect());
        }
        Err(error) => pruned.problems.push(error.to_string()),
    }
    for name in names.iter().filter_map(|name| name.parse().ok()) {
        if let Err(error) = prune_box(&Sandbox::new(paths, &name), &tags, &mut pruned).await {
            pruned.problems.push(format!("{name}: {error}"));
        }
    }
    if !engine.is_installed() {
        return Ok(pruned);
    }
    let (machine, current) = vm::image();
    let outdated = engine.tags_of(machine).await?.into_iter().filter(|tag| *tag != current);
    let outdated = outdated.map(|tag| format!("{machine}:{tag}"));
    for image in image::template::kept_images(engine, paths, "").await?.into_iter().chain(outdated) {
        match engine.untag(&image).await {
            Ok(()) => pruned.removed.push(image),
            Err(error) => pruned.problems.push(error.to_string()),
        }
    }
    Ok(pruned)
}

async fn prune_box(sandbox: &Sandbox, tags: &[String], pruned: &mut Pruned) -> Result<()> {
    // A build in progress has an image and no container yet.
    let Some(locked) = &Lock::try_exclusive(&sandbox.lock_path())?.map(|lock| sandbox.locked_by(lock)) else {
        return Ok(());
    };
    let record = sandbox.record()?;
    replace::remove_leftovers(locked).await?;
    if snapshot::has_unfinished(sandbox) {
        snapshot::discard_unfinished(locked).await?;
        pruned.leftovers += 1;
    }
    let had_cache = image::remove_cache(&sandbox.paths, &sandbox.name, &*locked.engine)?;
    pruned.build_caches.extend(had_cache.then(|| sandbox.name.clone()));
    for tag in tags {
        let is_ours = owner_of(&sandbox.paths, tag).as_ref() == Some(&sandbox.name)
            || record.leftovers.contains(tag)
            || record.current.as_ref().is_some_and(|current| current.name == *tag);
        // After a restore, its image is all that there is of a service.
        let is_service = record.services.values().any(|sidecar| sidecar.container.name == *tag);
        if is_ours && !is_service && locked.engine.state(tag).await? == State::Missing {
            locked.engine.untag(&image::reference(tag)).await?;
            pruned.removed.push(image::reference(tag));
        }
    }
    Ok(())
}
