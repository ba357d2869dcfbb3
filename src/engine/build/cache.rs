//! One box's own image store, where its builds run. It holds their layers and cache mounts, and no other box's.
//!
//! A build can write there, so only a Podman in the jail ever opens it. Images go in and out as archives.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::image_id;
use super::task::{Place, Stream, Task, output_of};
use crate::engine::box_files::remove_copies;
use crate::engine::service::podman;
use crate::error::{Context, Error, Result};
use crate::host::new_root::Visible;
use crate::host::paths::Paths;
use crate::host::{file, store};
use crate::name::BoxName;

/// Layers that no name leads to any more serve as a cache for two weeks.
const STALE_AFTER: &str = "until=336h";

pub struct Cache {
    directory: PathBuf,
}

/// An image's id changes when its archive converts it to Docker's format.
#[derive(Default, Serialize, Deserialize)]
struct Copied {
    /// From the id in the user's store to the id here.
    ids: BTreeMap<String, String>,
}

impl store::Record for Copied {
    const VERSION: u32 = 1;
}

impl Cache {
    pub fn of(paths: &Paths, name: &BoxName) -> Self {
        Self { directory: paths.records(name).join("build-cache") }
    }

    pub fn exists(&self) -> bool {
        self.directory.exists()
    }

    pub fn create(&self) -> Result<()> {
        ["store", "tmp"].iter().try_for_each(|part| file::create_private_dir(&self.directory.join(part)))
    }

    /// Waits for a build that is still clearing up there.
    pub fn remove(&self) -> Result<()> {
        remove_copies(&self.directory)
    }

    pub(super) fn place(&self, visible: Visible) -> Place {
        Place::Jail { cache: self.directory.clone(), visible }
    }

    async fn podman(&self, arguments: &[&str], stream: Option<Stream<'_>>) -> Result<Result<String, String>> {
        Task::new(self.place(Visible::default()), arguments).run(None, stream, &|_| ()).await
    }

    /// A file with no name, so that a crash leaves nothing.
    fn archive(&self) -> Result<File> {
        let path = file::temporary_beside(&self.directory.join("archive"));
        let archive = File::create_new(&path).context(format_args!("cannot create {}", path.display()))?;
        file::remove_if_present(&path).map(|()| archive)
    }

    /// Makes an image of the user's store known here as `name`, and returns its id here.
    pub async fn copy_in(&self, id: &str, name: &str) -> Result<String> {
        let record = self.directory.join("copied.json");
        let here = store::load::<Copied>(&record)?.ids.remove(id).unwrap_or_else(|| id.to_owned());
        if self.podman(&["tag", &here, name], None).await?.is_ok() {
            return Ok(here);
        }
        let (archive, failure) = (self.archive()?, format!("cannot copy {name} for the build"));
        let mut save = podman();
        save.args(["save", "--quiet", "--format=docker-archive", id]).stdout(archive.try_clone().context(&failure)?);
        output_of(save, failure.clone()).await?;
        let failed = |said| Error::new(format!("{failure}: {said}"));
        let loaded =
            self.podman(&["pull", "--quiet", "docker-archive:/dev/stdin"], Some(Stream::Input(&archive))).await?;
        let here = loaded.and_then(image_id).map_err(failed)?;
        self.podman(&["tag", &here, name], None).await?.map_err(failed)?;
        store::update(&record, |copied: &mut Copied| Ok(copied.ids.insert(id.to_owned(), here.clone()))).map(|_| here)
    }

    /// Copies a built image to the user's store, with no name, and returns its id there.
    pub async fn copy_out(&self, id: &str) -> Result<String> {
        let (archive, failure) = (self.archive()?, "cannot store the built image");
        let saved =
            self.podman(&["save", "--quiet", "--format=docker-archive", id], Some(Stream::Output(&archive))).await?;
        saved.map_err(|said| Error::new(format!("{failure}: {said}")))?;
        let mut load = podman();
        load.args(["pull", "--quiet", "docker-archive:/dev/stdin"]).stdin(archive);
        output_of(load, failure.to_owned()).await
    }

    /// A failure only costs disk space.
    pub async fn drop_stale_layers(&self) {
        let _ = self.podman(&["image", "prune", "--force", "--filter", STALE_AFTER], None).await;
    }
}
