//! Saved states of a box: all that [`super::state`] lists.
//!
//! The trees are the box's own, so they are only walked while it is stopped.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::record::{self, Container};
use super::services::Sidecars;
use super::{Locked, Sandbox, lifecycle, recovery, state};
use crate::backend::State;
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::store::{self, Record};
use crate::name::SnapshotTag;
use crate::progress::{Progress, Silent};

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
    /// The same for each service.
    #[serde(default, skip_serializing_if = "Sidecars::is_empty")]
    pub services: Sidecars,
}

impl Record for Description {}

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

/// Not among the box's records: like the home, snapshots outlive their box.
pub(super) fn directory(sandbox: &Sandbox) -> PathBuf {
    sandbox.paths.data.join("snapshots").join(sandbox.name.as_str())
}

/// Oldest first.
pub fn list(sandbox: &Sandbox) -> Result<Vec<Snapshot>> {
    let tags = file::names_in(&directory(sandbox))?.into_iter().filter_map(|name| name.parse().ok());
    let described = tags.map(|tag| Ok(Snapshot { taken: find(sandbox, &tag)?.1.taken, tag }));
    let mut snapshots: Vec<Snapshot> = described.collect::<Result<_>>()?;
    snapshots.sort_by(|a, b| a.taken.cmp(&b.taken));
    Ok(snapshots)
}

pub(super) fn find(sandbox: &Sandbox, tag: &SnapshotTag) -> Result<(PathBuf, Description)> {
    let directory = directory(sandbox).join(tag.as_str());
    if !directory.exists() {
        return Err(Error::new(format!("{} has no snapshot {tag}", sandbox.name))
            .hint(format!("`litterbox snapshots {}` lists them", sandbox.name)));
    }
    store::load(&directory.join(DESCRIPTION)).map(|description| (directory, description))
}

pub(super) fn change_containers(sandbox: &Sandbox, change: impl Fn(&mut Option<Container>)) -> Result<()> {
    list(sandbox)?.iter().try_for_each(|Snapshot { tag, .. }| {
        let (directory, mut description) = find(sandbox, tag)?;
        change(&mut description.container);
        store::save(&directory.join(DESCRIPTION), &description)
    })
}

pub(super) fn unused_tag(sandbox: &Sandbox, prefix: &str) -> Result<SnapshotTag> {
    let taken = file::names_in(&directory(sandbox))?;
    let highest = taken.iter().filter_map(|tag| tag.strip_prefix(prefix)?.parse::<u32>().ok()).max();
    format!("{prefix}{}", u64::from(highest.unwrap_or(0)) + 1).parse()
}

/// Stops the box and saves its state.
pub async fn take(sandbox: &Sandbox, tag: Option<SnapshotTag>, progress: &dyn Progress) -> Result<SnapshotTag> {
    let locked = &sandbox.lock(progress)?;
    let tag = tag.map_or_else(|| unused_tag(sandbox, ""), Ok)?;
    if directory(sandbox).join(tag.as_str()).exists() {
        return Err(Error::new(format!("{} already has a snapshot {tag}", sandbox.name))
            .hint(format!("choose another tag, or run `litterbox snapshots {} --remove {tag}`", sandbox.name)));
    }
    let _review = recovery::of_copy(sandbox)?;
    save_state(locked, &tag, progress).await.map(|()| tag)
}

/// The caller holds the review lock.
pub(super) async fn save_state(locked: &Locked<'_>, tag: &SnapshotTag, progress: &dyn Progress) -> Result<()> {
    let saved = save_unfinished(locked, &format!("Saving {} as {tag}", locked.name), progress).await;
    let named =
        saved.and_then(|(saved, _)| flush(&saved).and_then(|()| rename(&saved, &directory(locked).join(tag.as_str()))));
    named.and(discard_unfinished(locked).await)
}

/// Returns the directory of a snapshot that has no tag, and that [`discard_unfinished`] removes.
pub(super) async fn save_unfinished(
    locked: &Locked<'_>,
    step: &str,
    progress: &dyn Progress,
) -> Result<(PathBuf, Description)> {
    super::away::ensure_here(locked, "snapshots and archives are made")?;
    if locked.supervisor_pid().is_some() {
        progress.step(&format!("Stopping {}", locked.name));
    }
    lifecycle::stop_locked(locked).await?;
    progress.step(step);
    discard_unfinished(locked).await?;
    let unfinished = directory(locked).join(UNFINISHED);
    let (current, image) =
        (state::present_container(locked, &*locked.engine).await?, record::new_container_name(locked));
    let (mut container, mut volumes) = (None, Default::default());
    if let Some(current) = &current {
        volumes = locked.engine.volumes(&current.name).await?;
        let data = state::data_in(&*locked.engine, current, &volumes).await?;
        container = Some(Container { name: image.clone(), data, ..current.clone() });
    }
    let (live, mut services) = (locked.record()?.services, Sidecars::new());
    for (name, sidecar) in &live {
        let mut saved = sidecar.clone();
        saved.container.data.extend(sidecar.data(&*locked.engine).await?.into_iter().flatten());
        saved.container.name = record::new_service_name(locked, name);
        services.insert(name.clone(), saved);
    }
    let taken = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    let description = Description { taken, container, services };
    // First, so that the image of an interrupted snapshot can be found.
    store::save(&unfinished.join(DESCRIPTION), &description)?;
    if let Some(current) = current {
        locked.engine.save(&current.name, REPOSITORY, &image).await?;
        state::copy_volumes(&*locked.engine, &volumes, &state::volumes_in(&unfinished, &volumes))?;
    }
    for (live, saved) in live.values().zip(description.services.values()) {
        let (live, tag) = (&live.container.name, &saved.container.name);
        if locked.engine.state(live).await? != State::Missing {
            locked.engine.save(live, REPOSITORY, tag).await?;
        } else if let Some(image) = locked.engine.image_id(&crate::image::reference(live)).await? {
            locked.engine.tag(&image, REPOSITORY, tag).await?;
        }
    }
    for part in state::parts(locked).iter().filter(|part| part.live.exists()) {
        locked.backend().copy_tree(&part.live, &unfinished.join(part.name))?;
    }
    Ok((unfinished, description))
}

pub(super) fn has_unfinished(sandbox: &Sandbox) -> bool {
    directory(sandbox).join(UNFINISHED).exists()
}

pub(super) async fn discard_unfinished(locked: &Locked<'_>) -> Result<()> {
    let unfinished = directory(locked).join(UNFINISHED);
    let Description { container, services, .. } = store::load(&unfinished.join(DESCRIPTION))?;
    for container in container.into_iter().chain(services.into_values().map(|sidecar| sidecar.container)) {
        // An engine needs some free space to remove an image. What resists now is tried again below.
        let copies = file::names_in(&unfinished)?.into_iter().filter(|name| name != DESCRIPTION);
        copies.for_each(|name| _ = locked.backend().remove_tree(&unfinished.join(name)));
        locked.engine.untag(&format!("{REPOSITORY}:{}", container.name)).await?;
    }
    locked.backend().remove_copies(&unfinished)
}

pub(super) async fn discard(locked: &Locked<'_>, tag: &SnapshotTag) -> Result<()> {
    discard_unfinished(locked).await?;
    rename(&find(locked, tag)?.0, &directory(locked).join(UNFINISHED))?;
    discard_unfinished(locked).await
}

pub async fn remove(sandbox: &Sandbox, tag: &SnapshotTag) -> Result<()> {
    let locked = &sandbox.lock(&Silent)?;
    discard(locked, tag).await
}

pub(super) async fn remove_all(locked: &Locked<'_>) -> Result<()> {
    for snapshot in list(locked)? {
        discard(locked, &snapshot.tag).await?;
    }
    discard_unfinished(locked).await?;
    locked.backend().remove_tree(&directory(locked))
}
