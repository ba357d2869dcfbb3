//! Puts a snapshot in the place of a box's state.
//!
//! All is made ready aside. Writing the journal decides the restore; the steps after it can be repeated, and the
//! next command does so if this one dies.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::record::Container;
use super::snapshot::{self, flush, rename};
use super::state::{self, Part};
use super::{Sandbox, image};
use crate::backend::podman::Engine;
use crate::backend::podman::box_files::{copy_box_tree, remove_copies};
use crate::backend::podman::uplink::Uplink;
use crate::error::Result;
use crate::host::file;
use crate::host::paths::Paths;
use crate::host::store::{self, Record};
use crate::name::SnapshotTag;
use crate::progress::Progress;
use crate::project;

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

/// Completes every restore that was decided and then cut short. If one fails, only commands on that box say so.
pub fn finish_interrupted(paths: &Paths) -> Result<()> {
    let names = file::names_in(&all_staging(paths))?;
    let boxes = names.iter().filter_map(|name| Some(Sandbox::new(paths, &name.parse().ok()?)));
    boxes.filter(|sandbox| sandbox.journal_path().exists()).for_each(|sandbox| drop(sandbox.lock(|| ())));
    Ok(())
}

impl Sandbox {
    fn staging(&self) -> PathBuf {
        all_staging(&self.paths).join(self.name.as_str())
    }

    fn journal_path(&self) -> PathBuf {
        self.staging().join("journal.json")
    }

    /// Returns the tag under which the replaced state was saved. Access stays as the definition has it now.
    pub async fn restore(&self, tag: &SnapshotTag, progress: &dyn Progress) -> Result<SnapshotTag> {
        let definition = self.definition()?;
        let plan = self.plan(&definition)?;
        let _lock = self.lock(|| progress.step(&format!("Waiting for another command on {}", self.name)))?;
        let (saved, description) = self.find_snapshot(tag)?;
        let engine = Engine::connect(&self.paths)?;
        let uplink = Uplink::choose(engine.check()?)?;
        self.prepare_mounts(&plan)?;
        let lacks_image = match &description.container {
            Some(old) => engine.image_id(&format!("{}:{}", snapshot::REPOSITORY, old.name)).await?.is_none(),
            None => false,
        };
        if lacks_image {
            progress.warn(&format!(
                "the image of {tag} has been removed from Podman, so all but its packages are restored"
            ));
            if self.present_container(&engine).await?.is_none() {
                self.build_locked(&engine, &definition, progress).await?;
            }
        }
        project::catch_up(&self.paths, &self.name)?;
        let _review = project::lock(&self.paths, &self.name)?;
        let replaced = self.unused_tag("before-restore-")?;
        self.save_state(&engine, &replaced, progress).await?;

        progress.step(&format!("Restoring {tag}"));
        let decided = async {
            let (staging, mut journal) = (self.staging(), Journal::default());
            self.discard_staging()?;
            file::create_private_dir(&staging)?;
            let (just_saved, present) = self.find_snapshot(&replaced)?;
            for part in self.parts() {
                // Which setup steps have run goes with the packages.
                let from = if lacks_image && part.live == self.finished_path() { &just_saved } else { &saved };
                if from.join(part.name).exists() {
                    copy_box_tree(&from.join(part.name), &staging.join(part.name))?;
                    journal.parts.push(part.name.to_owned());
                }
            }
            if let Some(old) = if lacks_image { present.container } else { description.container } {
                let name = self.new_container_name();
                self.change_record(|record| record.leftovers.push(name.clone()))?;
                engine.tag(&format!("{}:{}", snapshot::REPOSITORY, old.name), image::REPOSITORY, &name).await?;
                engine.create(&name, &image::reference(&name), &plan.container).await?;
                let volumes = engine.volumes(&name).await?;
                // A snapshot of version 1 has no volumes, which then stay as they are.
                let kept = state::volumes_in(&just_saved, &volumes).into_iter();
                let restored = state::volumes_in(&saved, &volumes).into_iter().filter(|(_, path)| path.exists());
                state::copy_volumes(&kept.chain(restored).collect(), &volumes)?;
                journal.container = Some(Container { name, spec: plan.container.clone(), uplink, ..old });
            }
            flush(&staging)?;
            store::save(&self.journal_path(), &journal)
        }
        .await;
        // A restore that ran out of space must give back what it took.
        let cleared = match decided {
            Ok(()) => self.switch_over().map(|()| project::undo::note_restored(&self.paths, &self.name))?,
            Err(_) => self.discard_staging().and(self.discard(&replaced).await),
        };
        if let Err(error) = cleared.and(self.remove_leftovers(&engine).await) {
            progress.warn(&error.to_string());
        }
        decided.map(|()| replaced)
    }

    /// The caller holds the box's lock.
    pub(super) fn finish_restore(&self) -> Result<()> {
        if !self.journal_path().exists() {
            // What a restore left that died before its decision, or after its last step. It only takes up space.
            let _ = self.discard_staging();
            return Ok(());
        }
        let _review = project::lock(&self.paths, &self.name)?;
        self.switch_over()
    }

    pub(super) fn discard_staging(&self) -> Result<()> {
        // First, since a journal that has lost its parts would say that they are in place.
        file::remove_if_present(&self.journal_path())?;
        remove_copies(&self.staging())
    }

    /// The step of a decided restore that needs no free space.
    pub(super) fn swap_restored_parts(&self) -> Result<()> {
        if !self.journal_path().exists() {
            return Ok(());
        }
        let (staging, journal) = (self.staging(), store::load::<Journal>(&self.journal_path())?);
        for Part { name: part, live, is_optional, .. } in self.parts() {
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

    fn switch_over(&self) -> Result<()> {
        self.swap_restored_parts()?;
        let journal = store::load::<Journal>(&self.journal_path())?;
        self.change_record(|record| {
            let old = std::mem::replace(&mut record.current, journal.container);
            record.leftovers.extend(old.map(|old| old.name));
            record.leftovers.retain(|name| record.current.as_ref().is_none_or(|current| current.name != *name));
        })
        .map_err(|error| error.hint(format!("the next command on {} finishes the restore", self.name)))?;
        self.discard_staging()
    }
}
