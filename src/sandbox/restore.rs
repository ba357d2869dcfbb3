//! Puts a snapshot in the place of a box's state.
//!
//! All is made ready aside. Writing the journal decides the restore; the steps after it can be repeated, and the
//! next command does so if this one dies.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::record::Container;
use super::snapshot::{self, flush, rename};
use super::{Sandbox, image};
use crate::engine::Engine;
use crate::engine::build::{copy_box_tree, remove_box_tree};
use crate::engine::uplink::Uplink;
use crate::error::Result;
use crate::gate::review;
use crate::host::file;
use crate::host::paths::Paths;
use crate::host::store::{self, Record};
use crate::name::SnapshotTag;
use crate::progress::Progress;

#[derive(Debug, Default, Serialize, Deserialize)]
struct Journal {
    container: Option<Container>,
    /// The parts that the snapshot has. The box loses the others.
    parts: Vec<String>,
}

impl Record for Journal {
    const VERSION: u32 = 1;
}

fn all_staging(paths: &Paths) -> PathBuf {
    paths.data.join("restoring")
}

/// Completes every restore that was decided and then cut short.
pub fn finish_interrupted(paths: &Paths) -> Result<()> {
    let names = file::names_in(&all_staging(paths))?;
    let boxes = names.iter().filter_map(|name| Some(Sandbox::new(paths, &name.parse().ok()?)));
    boxes.filter(|sandbox| sandbox.journal_path().exists()).try_for_each(|sandbox| sandbox.lock(|| ()).map(drop))
}

impl Sandbox {
    pub(super) fn staging(&self) -> PathBuf {
        all_staging(&self.paths).join(self.name.as_str())
    }

    fn journal_path(&self) -> PathBuf {
        self.staging().join("journal.json")
    }

    /// Returns the tag under which the replaced state was saved. Access stays as the definition has it now.
    pub async fn restore(&self, tag: &SnapshotTag, progress: &dyn Progress) -> Result<SnapshotTag> {
        let plan = self.plan(&self.definition()?)?;
        let _lock = self.lock(|| progress.step(&format!("Waiting for another command on {}", self.name)))?;
        let (saved, description) = self.find_snapshot(tag)?;
        let engine = Engine::connect(&self.paths)?;
        let uplink = Uplink::choose(engine.check().await?.major)?;
        self.prepare_mounts(&plan)?;
        let _review = review::lock(&self.paths, &self.name)?;
        let replaced = self.unused_tag("before-restore-")?;
        self.save_state(&engine, &replaced, progress).await?;

        progress.step(&format!("Restoring {tag}"));
        let (staging, mut journal) = (self.staging(), Journal::default());
        remove_box_tree(&staging)?;
        file::create_private_dir(&staging)?;
        for (part, _) in self.parts().into_iter().filter(|(part, _)| saved.join(part).exists()) {
            copy_box_tree(&saved.join(part), &staging.join(part))?;
            journal.parts.push(part.to_owned());
        }
        if let Some(old) = description.container {
            let name = self.new_container_name();
            self.change_record(|record| record.leftovers.push(name.clone()))?;
            engine.tag(&format!("{}:{}", snapshot::REPOSITORY, old.name), image::REPOSITORY, &name).await?;
            engine.create(&name, &image::reference(&name), &plan.container).await?;
            journal.container = Some(Container { name, spec: plan.container.clone(), uplink, ..old });
        }
        flush(&staging)?;
        store::save(&self.journal_path(), &journal)?;
        self.switch_over()?;
        if let Err(error) = self.remove_leftovers(&engine).await {
            progress.warn(&error.to_string());
        }
        Ok(replaced)
    }

    /// The caller holds the box's lock.
    pub(super) fn finish_restore(&self) -> Result<()> {
        if !self.journal_path().exists() {
            return Ok(());
        }
        let _review = review::lock(&self.paths, &self.name)?;
        self.switch_over()
    }

    fn switch_over(&self) -> Result<()> {
        let (staging, journal) = (self.staging(), store::load::<Journal>(&self.journal_path())?);
        for (part, live) in self.parts() {
            let staged = staging.join(part);
            let is_in_place = journal.parts.iter().any(|name| name == part) && !staged.exists();
            if !is_in_place && live.exists() {
                rename(&live, &staging.join(format!("replaced-{part}")))?;
            }
            if staged.exists() {
                rename(&staged, &live)?;
            }
        }
        self.change_record(|record| {
            let old = std::mem::replace(&mut record.current, journal.container);
            record.leftovers.extend(old.map(|old| old.name));
            record.leftovers.retain(|name| record.current.as_ref().is_none_or(|current| current.name != *name));
        })?;
        file::remove_if_present(&self.journal_path())?;
        remove_box_tree(&staging)
    }
}
