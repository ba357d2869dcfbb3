//! Gets the images that a box starts from. A repository has only those that anybody can pull, unless it is granted more.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Maker;
use crate::definition::image_ref::{BASE_REPOSITORY, ImageRef};
use crate::engine::build;
use crate::error::{Error, Result};
use crate::host::store;
use crate::sandbox::features::registry;

/// The images that came with no login, so that they serve again when their registry does not answer.
#[derive(Default, Serialize, Deserialize)]
struct Public {
    ids: BTreeMap<String, String>,
}

impl store::Record for Public {
    const VERSION: u32 = 1;
}

impl Maker<'_> {
    /// The id of an image that the user has named.
    pub(super) async fn obtain(&self, image: &ImageRef) -> Result<String> {
        let Self { engine, progress, .. } = self;
        let have_it = engine.image_id(image.as_str()).await?.is_some();
        if !image.is_local() && (self.refresh || !have_it) {
            progress.step(&format!("Pulling {image}"));
            match engine.pull(image.as_str(), *progress).await {
                Err(error) if have_it => progress.warn(&format!("using the copy that is already here; {error}")),
                other => other.map_err(|error| error.or_hint("check the image's name and your network"))?,
            }
        }
        engine.image_id(image.as_str()).await?.ok_or_else(|| {
            Error::new(format!("Podman has no image {image}")).hint("`podman images` lists the images that it has")
        })
    }

    /// The same for a name in the user's own Containerfile, which is pulled only if it is missing.
    pub(super) async fn obtain_for_own_file(&self, image: &ImageRef) -> Result<String> {
        if !image.is_local() && self.engine.image_id(image.as_str()).await?.is_none() {
            self.progress.step(&format!("Pulling {image}"));
            build::pull_as_user(image.as_str()).await?;
        }
        Maker { refresh: false, ..*self }.obtain(image).await
    }

    /// The id of an image that a repository has named.
    pub(super) async fn obtain_for_repository(&self, image: &ImageRef) -> Result<String> {
        if self.granted.contains(&image.request()) {
            return self.obtain(image).await;
        }
        let local = self.engine.image_names(image.as_str()).await?;
        let is_base = |name: &String| name.rsplit_once(':').is_some_and(|(name, _)| name == BASE_REPOSITORY);
        let grant = |what: &str| {
            format!(
                "if the repository may {what}, add {} to `granted:` with `litterbox edit {}`",
                image.request(),
                self.sandbox.name
            )
        };
        match &local {
            Some((id, names)) if names.iter().any(is_base) => Ok(id.clone()),
            Some(_) if image.is_local() => Err(Error::new(format!("the repository asks for your local image {image}"))
                .hint(grant("read all its files"))),
            None if image.is_local() => self.obtain(image).await,
            Some(_) => self.pull_public(image).await.map_err(|error| error.or_hint(grant("have your local copy"))),
            None => self.pull_public(image).await.map_err(|error| {
                error.or_hint(format!("check the image's name and your network; {}", grant("pull it with your login")))
            }),
        }
    }

    async fn pull_public(&self, image: &ImageRef) -> Result<String> {
        let (name, record) = (image.in_full(), self.sandbox.paths.data.join("public-images.json"));
        let known = match store::load::<Public>(&record)?.ids.get(&name) {
            Some(id) => self.engine.image_id(id).await?,
            None => None,
        };
        if let Some(id) = known.clone().filter(|_| !self.refresh) {
            return Ok(id);
        }
        self.progress.step(&format!("Pulling {name}"));
        let pull = async {
            // The loopback of a namespace is not the host's.
            match registry::is_on_listed_loopback(&self.gate.context.network.policy(), &name)? {
                true => build::pull_anonymously(&name, None, self.progress).await,
                false => build::pull_anonymously(&name, Some(&mut self.gate.for_pull()?), self.progress).await,
            }
        };
        match (pull.await, known) {
            (Ok(id), _) => {
                store::update(&record, |public: &mut Public| Ok(public.ids.insert(name, id.clone()))).map(|_| id)
            }
            (Err(error), Some(id)) => {
                self.progress.warn(&format!("using the copy that is already here; {error}"));
                Ok(id)
            }
            (Err(error), None) => Err(error),
        }
    }
}
