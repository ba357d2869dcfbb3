//! Finds and removes the images of ours that no box uses, and the caches of builds. Other installations may share Podman's store.

use std::collections::BTreeSet;

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Sandbox, image};
use crate::backend::podman::Engine;
use crate::backend::podman::container::State;
use crate::error::Result;
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::host::scratch;
use crate::name::BoxName;
use crate::project::undo;
use crate::text;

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

/// Tells our images from another installation's, even when their record is lost.
pub(super) fn installation(paths: &Paths) -> String {
    text::hex(&Sha256::digest(paths.data.as_os_str().as_encoded_bytes())[..4])
}

fn owner_of(paths: &Paths, tag: &str) -> Option<BoxName> {
    let (name, suffix) = tag.strip_prefix("litterbox-")?.rsplit_once('-')?;
    (suffix.get(8..)? == installation(paths)).then(|| name.parse().ok())?
}

pub async fn prune(paths: &Paths) -> Result<Pruned> {
    let engine = Engine::connect(paths)?;
    let tags = engine.tags_of(image::REPOSITORY).await?;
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
        if let Err(error) = Sandbox::new(paths, &name).prune(&engine, &tags, &mut pruned).await {
            pruned.problems.push(format!("{name}: {error}"));
        }
    }
    for image in image::template::kept_images(&engine, paths, "").await? {
        match engine.untag(&image).await {
            Ok(()) => pruned.removed.push(image),
            Err(error) => pruned.problems.push(error.to_string()),
        }
    }
    Ok(pruned)
}

impl Sandbox {
    /// Also the tag of its image.
    pub(super) fn new_container_name(&self) -> String {
        format!("litterbox-{}-{}{}", self.name, &file::random_hex()[..8], installation(&self.paths))
    }

    /// For a box whose record is damaged: stops its containers, drops the record and returns their names.
    pub(super) async fn end_unrecorded(&self, engine: &Engine) -> Result<Vec<String>> {
        let mut own = engine.tags_of(image::REPOSITORY).await?;
        own.retain(|tag| owner_of(&self.paths, tag).as_ref() == Some(&self.name));
        for container in &own {
            engine.stop(container).await?;
        }
        crate::supervisor::wait_for_exit(&self.paths, &self.name)?;
        self.replace_record(own.clone()).map(|()| own)
    }

    async fn prune(&self, engine: &Engine, tags: &[String], pruned: &mut Pruned) -> Result<()> {
        // A build in progress has an image and no container yet.
        let Some(_lock) = Lock::try_exclusive(&self.lock_path())? else { return Ok(()) };
        let record = self.record()?;
        self.remove_leftovers(engine).await?;
        pruned.build_caches.extend(self.remove_build_cache()?.then(|| self.name.clone()));
        for tag in tags {
            let is_ours = owner_of(&self.paths, tag).as_ref() == Some(&self.name)
                || record.leftovers.contains(tag)
                || record.current.as_ref().is_some_and(|current| current.name == *tag);
            if is_ours && engine.state(tag).await? == State::Missing {
                engine.untag(&image::reference(tag)).await?;
                pruned.removed.push(image::reference(tag));
            }
        }
        Ok(())
    }
}
