//! One box's own image store, where its builds run. It holds their layers and cache mounts, and no other box's.
//!
//! A build can write there, so only a Podman in the jail ever opens it. Images go in and out as archives.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::image_id;
use super::task::{Place, Stream, Task, output_of};
use crate::backend::BoxFiles;
use crate::backend::images::{Cache, Egress, Images};
use crate::backend::podman::Podman;
use crate::backend::podman::service::podman;
use crate::error::{Context, Error, Result};
use crate::host::new_root::Visible;
use crate::host::{file, store};
use crate::name::BoxName;
use crate::progress::Progress;

/// Layers that no name leads to any more serve as a cache for two weeks.
const STALE_AFTER: &str = "until=336h";

pub struct JailedStore<'a> {
    podman: &'a Podman,
    directory: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
struct Copied {
    /// From the id in the user's store to the id here. It changes when an archive converts the image's format.
    ids: BTreeMap<String, String>,
    /// All that builds here were allowed, and so may have left traces of.
    allowed: BTreeSet<String>,
}

impl store::Record for Copied {}

impl<'a> JailedStore<'a> {
    pub fn of(podman: &'a Podman, name: &BoxName) -> Self {
        Self::at(podman, podman.paths.records(name).join("build-cache"))
    }

    pub(super) fn at(podman: &'a Podman, directory: PathBuf) -> Self {
        Self { podman, directory }
    }

    fn record(&self) -> PathBuf {
        self.directory.join("copied.json")
    }

    pub(super) fn place(&self, visible: Visible) -> Place {
        Place::Jail { cache: self.directory.clone(), visible }
    }

    async fn jailed(&self, arguments: &[&str], stream: Option<Stream<'_>>) -> Result<Result<String, String>> {
        Task::new(self.place(Visible::default()), arguments).run(None, stream, &|_| ()).await
    }

    /// A file with no name, so that a crash leaves nothing.
    fn archive(&self) -> Result<File> {
        let path = file::temporary_beside(&self.directory.join("archive"));
        let archive = File::create_new(&path).context(format_args!("cannot create {}", path.display()))?;
        file::remove_if_present(&path).map(|()| archive)
    }
}

#[async_trait(?Send)]
impl Cache for JailedStore<'_> {
    fn prepare(&self, allowed: BTreeSet<String>) -> Result<()> {
        if !store::load::<Copied>(&self.record()).is_ok_and(|copied| copied.allowed.is_subset(&allowed)) {
            self.remove()?;
        }
        ["store", "tmp"].iter().try_for_each(|part| file::create_private_dir(&self.directory.join(part)))?;
        store::change(&self.record(), |copied: &mut Copied| copied.allowed = allowed)
    }

    fn remove(&self) -> Result<bool> {
        let existed = self.directory.exists();
        self.podman.remove_copies(&self.directory).map(|()| existed)
    }

    async fn image_id(&self, name: &str) -> Result<Option<String>> {
        Ok(self.jailed(&["image", "inspect", "--format={{.Id}}", name], None).await?.and_then(image_id).ok())
    }

    async fn pull(&self, name: &str, egress: Option<Egress<'_>>, progress: &dyn Progress) -> Result<String> {
        // No step runs meanwhile, so the user's own file of certificates can be there.
        let trusted = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(|name| Some((name.to_owned(), std::env::var_os(name)?)));
        let read =
            trusted.iter().flatten().map(|(_, path)| PathBuf::from(path)).filter(|it| it.is_absolute()).collect();
        let mut task = Task::new(self.place(Visible { read, write: Vec::new() }), ["pull", name]);
        (task.variables, task.keeps_hosts_network) = (trusted.into_iter().flatten().collect(), egress.is_none());
        let pulled = task.run(egress, None, &|line| progress.status(line)).await?;
        pulled.and_then(image_id).map_err(|said| Error::of_program(format!("cannot pull {name}"), &said))
    }

    async fn copy_in(&self, id: &str, name: &str) -> Result<String> {
        let record = self.record();
        let here = store::load::<Copied>(&record)?.ids.remove(id).unwrap_or_else(|| id.to_owned());
        if self.jailed(&["tag", &here, name], None).await?.is_ok() {
            return Ok(here);
        }
        let (archive, failure) = (self.archive()?, format!("cannot copy {name} for the build"));
        self.podman.write_image(id, archive.try_clone().context(&failure)?).await?;
        let failed = |said: String| Error::of_program(&failure, &said);
        let here = self.load(&archive).await.map_err(|error| error.within(&failure))?;
        self.jailed(&["tag", &here, name], None).await?.map_err(failed)?;
        store::change(&record, |copied: &mut Copied| copied.ids.insert(id.to_owned(), here.clone())).map(|_| here)
    }

    async fn load(&self, archive: &File) -> Result<String> {
        let loaded =
            self.jailed(&["pull", "--quiet", "docker-archive:/dev/stdin"], Some(Stream::Input(archive))).await?;
        loaded.and_then(image_id).map_err(|said| Error::of_program("cannot load the image", &said))
    }

    async fn copy_out(&self, id: &str) -> Result<String> {
        let record = self.record();
        if let Some((there, _)) = store::load::<Copied>(&record)?.ids.into_iter().find(|(_, here)| here == id)
            && self.podman.image_id(&format!("sha256:{there}")).await?.is_some()
        {
            return Ok(there);
        }
        let (archive, failure) = (self.archive()?, "cannot store the built image");
        let saved =
            self.jailed(&["save", "--quiet", "--format=docker-archive", id], Some(Stream::Output(&archive))).await?;
        saved.map_err(|said| Error::of_program(failure, &said))?;
        let mut load = podman();
        load.args(["pull", "--quiet", "docker-archive:/dev/stdin"]).stdin(archive);
        let there = output_of(load, failure.to_owned()).await?;
        store::change(&record, |copied: &mut Copied| copied.ids.insert(there.clone(), id.to_owned())).map(|_| there)
    }

    async fn drop_stale_layers(&self) {
        let _ = self.jailed(&["image", "prune", "--force", "--filter", STALE_AFTER], None).await;
    }
}
