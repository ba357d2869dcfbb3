//! A backend's images: the user's store, and a store of its own for each box's builds.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use super::Choices;
use crate::error::{Error, Result};
use crate::gate::Context;
use crate::gate::policy::Policy;
use crate::name::BoxName;
use crate::progress::Progress;

#[async_trait(?Send)]
pub trait Images {
    /// The image's id, and all its names.
    async fn image_names(&self, image: &str) -> Result<Option<(String, Vec<String>)>>;
    async fn image_id(&self, image: &str) -> Result<Option<String>> {
        Ok(self.image_names(image).await?.map(|(id, _)| id))
    }
    async fn image_settings(&self, image: &str) -> Result<Settings>;
    /// Empty if the image has no such plain file. `id` names the container that is made meanwhile, and never started.
    async fn image_file(&self, image: &str, id: &str, path: &str, limit: usize) -> Result<Vec<u8>>;

    /// Writes an archive for [`Cache::load`].
    async fn write_image(&self, image: &str, archive: File) -> Result<()>;

    async fn pull(&self, image: &str, progress: &dyn Progress) -> Result<()>;
    /// Follows the user's settings for short names.
    async fn pull_as_user(&self, image: &str) -> Result<()>;
    async fn tag(&self, image: &str, repository: &str, tag: &str) -> Result<()>;
    async fn tags_of(&self, repository: &str) -> Result<Vec<String>>;
    /// Removes a name, and the image with its last name.
    async fn untag(&self, image: &str) -> Result<()>;
    /// Returns the image's id in the store that it was built in.
    async fn build(&self, build: Build<'_>, progress: &dyn Progress) -> Result<Result<String, BuildFailure>>;
    fn cache(&self, name: &BoxName) -> Box<dyn Cache + '_>;
}

/// One box's own store, where the builds that somebody else wrote run. It holds no other box's layers.
#[async_trait(?Send)]
pub trait Cache {
    /// Makes it ready for builds that are `allowed` this much. It starts empty if an earlier one was allowed more.
    fn prepare(&self, allowed: BTreeSet<String>) -> Result<()>;
    /// Waits for a build that is still clearing up there. Returns whether there was anything.
    fn remove(&self) -> Result<bool>;
    async fn image_id(&self, name: &str) -> Result<Option<String>>;
    /// Returns the id. It uses none of the user's logins. With no `egress` it has the host's network.
    async fn pull(&self, name: &str, egress: Option<Egress<'_>>, progress: &dyn Progress) -> Result<String>;
    /// Makes an image of the user's store known here as `name`, and returns its id here.
    async fn copy_in(&self, id: &str, name: &str) -> Result<String>;
    /// Takes in the archive of an image, and returns its id here.
    async fn load(&self, archive: &File) -> Result<String>;

    /// Copies a built image to the user's store, with no name, and returns its id there.
    async fn copy_out(&self, id: &str) -> Result<String>;
    /// A failure only costs disk space.
    async fn drop_stale_layers(&self);
}

/// The way out for a build or a pull.
pub struct Egress<'a> {
    pub gates: &'a Arc<Context>,
    /// `None` leaves the Internet and the local network open.
    pub policy: Option<Policy>,
    pub choices: &'a Choices,
}

/// What an image says about itself. Whoever made the image wrote it.
pub struct Settings {
    pub user: String,
    pub labels: std::collections::HashMap<String, String>,
}

pub struct Build<'a> {
    pub containerfile: &'a Path,
    pub context: &'a Path,
    /// Whether the context is a copy of ours, which a step may write.
    pub owns_context: bool,
    pub arguments: Vec<(String, String)>,
    /// Whether every step runs anew.
    pub skips_cache: bool,
    /// The stage to stop at.
    pub target: Option<&'a str>,
    /// For the steps only: these variables do not stay in the image.
    pub proxy: Vec<(String, String)>,
    /// A directory that the steps see, read-only, at `/run/litterbox`.
    pub shared: Option<&'a Path>,
    /// The certificates that the builder itself trusts, in place of the system's.
    pub certificates: Option<PathBuf>,
    /// Images that the builder could not find by their names, each with its id.
    pub stand_ins: Vec<(String, String)>,
    /// Images that the text names, and that the build is not given.
    pub withheld: &'a [&'a str],
    /// The box in whose [`Cache`] it runs. Otherwise it sees the user's store and files, so it must be all our own.
    pub cache_of: Option<&'a BoxName>,
    pub egress: Egress<'a>,
}

pub struct BuildFailure {
    pub error: Error,
    pub lack: Option<Lack>,
}

/// What a failed build could not find.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lack {
    /// One of [`Build::withheld`], by its place there.
    Image(usize),
    FileInContext,
}
