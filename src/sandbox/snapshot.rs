//! Saved states of a box: all that [`super::state`] lists.
//!
//! The trees are the box's own, so they are only walked while it is stopped.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::record::Container;
use super::{Sandbox, state};
use crate::backend::podman::Engine;
use crate::backend::podman::box_files::{copy_box_tree, remove_box_tree, remove_copies};
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::store::{self, Record};
use crate::name::SnapshotTag;
use crate::progress::Progress;
use crate::project;

/// Apart from the boxes' images, which `prune` removes once they have no container.
pub(super) const REPOSITORY: &str = "localhost/litterbox-snapshot";
const DESCRIPTION: &str = "snapshot.json";
/// A snapshot that is being made or removed. No tag starts with a dot.
const UNFINISHED: &str = ".unfinished";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Description {
    taken: String,
    /// Its name is the tag of the snapshot's image. `None` if the box was not built.
    pub container: Option<Container>,
}

impl Record for Description {
    const VERSION: u32 = 1;
}

#[derive(Debug, Serialize)]
pub struct Snapshot {
    pub tag: SnapshotTag,
    pub taken: String,
}

pub(super) fn rename(from: &Path, to: &Path) -> Result<()> {
    to.parent().map_or(Ok(()), file::create_private_dir)?;
    fs::rename(from, to).context(format_args!("cannot move {} to {}", from.display(), to.display()))
}

/// So that a power cut cannot leave a finished name on unwritten files.
pub(super) fn flush(directory: &Path) -> Result<()> {
    let flushed = fs::File::open(directory).and_then(|directory| Ok(rustix::fs::syncfs(directory)?));
    flushed.context(format_args!("cannot write {}", directory.display()))
}

impl Sandbox {
    /// Not among the box's records: like the home, snapshots outlive their box.
    pub(super) fn snapshots_path(&self) -> PathBuf {
        self.paths.data.join("snapshots").join(self.name.as_str())
    }

    /// Oldest first.
    pub fn snapshots(&self) -> Result<Vec<Snapshot>> {
        let tags = file::names_in(&self.snapshots_path())?.into_iter().filter_map(|name| name.parse().ok());
        let described = tags.map(|tag| Ok(Snapshot { taken: self.find_snapshot(&tag)?.1.taken, tag }));
        let mut snapshots: Vec<Snapshot> = described.collect::<Result<_>>()?;
        snapshots.sort_by(|a, b| a.taken.cmp(&b.taken));
        Ok(snapshots)
    }

    pub(super) fn find_snapshot(&self, tag: &SnapshotTag) -> Result<(PathBuf, Description)> {
        let directory = self.snapshots_path().join(tag.as_str());
        if !directory.exists() {
            return Err(Error::new(format!("{} has no snapshot {tag}", self.name))
                .hint(format!("`litterbox snapshots {}` lists them", self.name)));
        }
        store::load(&directory.join(DESCRIPTION)).map(|description| (directory, description))
    }

    pub(super) fn unused_tag(&self, prefix: &str) -> Result<SnapshotTag> {
        let taken = file::names_in(&self.snapshots_path())?;
        let highest = taken.iter().filter_map(|tag| tag.strip_prefix(prefix)?.parse::<u32>().ok()).max();
        format!("{prefix}{}", u64::from(highest.unwrap_or(0)) + 1).parse()
    }

    /// Stops the box and saves its state.
    pub async fn snapshot(&self, tag: Option<SnapshotTag>, progress: &dyn Progress) -> Result<SnapshotTag> {
        let _lock = self.lock(|| progress.step(&format!("Waiting for another command on {}", self.name)))?;
        let tag = tag.map_or_else(|| self.unused_tag(""), Ok)?;
        if self.snapshots_path().join(tag.as_str()).exists() {
            return Err(Error::new(format!("{} already has a snapshot {tag}", self.name))
                .hint(format!("choose another tag, or run `litterbox snapshots {} --remove {tag}`", self.name)));
        }
        project::catch_up(&self.paths, &self.name)?;
        let _review = project::lock(&self.paths, &self.name)?;
        self.save_state(&Engine::connect(&self.paths)?, &tag, progress).await.map(|()| tag)
    }

    /// The caller holds the box's lock and the review lock.
    pub(super) async fn save_state(&self, engine: &Engine, tag: &SnapshotTag, progress: &dyn Progress) -> Result<()> {
        if self.supervisor_pid().is_some() {
            progress.step(&format!("Stopping {}", self.name));
        }
        self.stop_locked(engine).await?;
        progress.step(&format!("Saving {} as {tag}", self.name));
        self.discard_unfinished().await?;
        let unfinished = self.snapshots_path().join(UNFINISHED);
        let saved = async {
            let (current, image) = (self.present_container(engine).await?, self.new_container_name());
            let (mut container, mut volumes) = (None, Default::default());
            if let Some(current) = &current {
                volumes = engine.volumes(&current.name).await?;
                let data = self.data_in(engine, current, &volumes).await?;
                container = Some(Container { name: image.clone(), data, ..current.clone() });
            }
            let taken = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
            // First, so that the image of an interrupted snapshot can be found.
            store::save(&unfinished.join(DESCRIPTION), &Description { taken, container })?;
            if let Some(current) = current {
                engine.commit(&current.name, REPOSITORY, &image).await?;
                state::copy_volumes(&volumes, &state::volumes_in(&unfinished, &volumes))?;
            }
            for part in self.parts().iter().filter(|part| part.live.exists()) {
                copy_box_tree(&part.live, &unfinished.join(part.name))?;
            }
            flush(&unfinished)?;
            rename(&unfinished, &self.snapshots_path().join(tag.as_str()))
        }
        .await;
        saved.and(self.discard_unfinished().await)
    }

    async fn discard_unfinished(&self) -> Result<()> {
        let unfinished = self.snapshots_path().join(UNFINISHED);
        if let Some(container) = store::load::<Description>(&unfinished.join(DESCRIPTION))?.container {
            // Podman needs some free space to remove an image. What resists now is tried again below.
            let copies = file::names_in(&unfinished)?.into_iter().filter(|name| name != DESCRIPTION);
            copies.for_each(|name| _ = remove_box_tree(&unfinished.join(name)));
            Engine::connect(&self.paths)?.untag(&format!("{REPOSITORY}:{}", container.name)).await?;
        }
        remove_copies(&unfinished)
    }

    pub(super) async fn discard(&self, tag: &SnapshotTag) -> Result<()> {
        self.discard_unfinished().await?;
        rename(&self.find_snapshot(tag)?.0, &self.snapshots_path().join(UNFINISHED))?;
        self.discard_unfinished().await
    }

    pub async fn remove_snapshot(&self, tag: &SnapshotTag) -> Result<()> {
        let _lock = self.lock(|| ())?;
        self.discard(tag).await
    }

    /// The caller holds the box's lock.
    pub(super) async fn remove_all_snapshots(&self) -> Result<()> {
        for snapshot in self.snapshots()? {
            self.discard(&snapshot.tag).await?;
        }
        self.discard_unfinished().await?;
        remove_box_tree(&self.snapshots_path())
    }
}
