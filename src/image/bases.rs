//! Gets the images that a box starts from. A repository has only those that anybody can pull, unless it is granted more.

use super::{Maker, REPOSITORY, Refresh};
use crate::definition::image_ref::{BASE_REPOSITORY, ImageRef};
use crate::devcontainer::features::registry;
use crate::error::{Error, Result};

/// An image by its id.
pub enum Obtained {
    InUsersStore(String),
    /// What a repository pulls stays out of the user's store, where it could take over a name that the user means.
    InCache(String),
}

impl Maker<'_> {
    /// The id of an image that the user has named.
    pub(super) async fn obtain(&self, image: &ImageRef) -> Result<String> {
        let Self { engine, progress, .. } = self;
        let have_it = engine.image_id(image.as_str()).await?.is_some();
        if !image.is_local() && (self.refresh != Refresh::Nothing || !have_it) {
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

    /// The same for a name in the user's own Containerfile, which a plain build pulls only if it is missing.
    pub(super) async fn obtain_for_own_file(&self, image: &ImageRef) -> Result<String> {
        if !image.is_local() && self.engine.image_id(image.as_str()).await?.is_none() {
            self.progress.step(&format!("Pulling {image}"));
            // Podman may have no registry for short names, or want to ask which. Docker's is what such a file means.
            if let Err(error) = self.engine.pull_as_user(image.as_str()).await {
                let full: ImageRef = image.in_full().parse()?;
                if full == *image {
                    return Err(error);
                }
                self.engine.pull_as_user(full.as_str()).await?;
            }
        }
        Maker { refresh: if self.refresh == Refresh::All { Refresh::All } else { Refresh::Nothing }, ..*self }
            .obtain(image)
            .await
    }

    pub(super) async fn make_copy_for_repository(&self, image: &ImageRef) -> Result<()> {
        match self.obtain_for_repository(image).await? {
            Obtained::InUsersStore(id) => self.engine.tag(&id, REPOSITORY, self.tag).await,
            Obtained::InCache(id) => self.store(&*self.cache()?, &id).await,
        }
    }

    pub(super) async fn obtain_for_repository(&self, image: &ImageRef) -> Result<Obtained> {
        if self.granted.contains(&image.request()) {
            return self.obtain(image).await.map(Obtained::InUsersStore);
        }
        let is_base = |name: &String| name.rsplit_once(':').is_some_and(|(name, _)| name == BASE_REPOSITORY);
        let grant = |what: &str| {
            let (id, name) = (image.request(), self.name);
            format!("if the repository may {what}, add {id} to `granted:` with `litterbox edit {name}`")
        };
        let hint = match self.engine.image_names(image.as_str()).await? {
            Some((id, names)) if names.iter().any(is_base) => return Ok(Obtained::InUsersStore(id)),
            Some(_) if image.is_local() => {
                let refusal = Error::new(format!("the repository asks for your local image {image}"));
                return Err(refusal.hint(grant("read all its files")));
            }
            None if image.is_local() => return self.obtain(image).await.map(Obtained::InUsersStore),
            Some(_) => grant("have your local copy"),
            None => format!("check the image's name and your network; {}", grant("pull it with your login")),
        };
        self.pull_public(&image.in_full()).await.map(Obtained::InCache).map_err(|error| error.or_hint(hint))
    }

    async fn pull_public(&self, name: &str) -> Result<String> {
        let cache = self.cache()?;
        let known = cache.image_id(name).await?;
        if let Some(id) = known.clone().filter(|_| self.refresh == Refresh::Nothing) {
            return Ok(id);
        }
        self.progress.step(&format!("Pulling {name}"));
        let pull = async {
            // The loopback of a namespace is not the host's.
            match registry::is_on_listed_loopback(&self.gate.context.network.policy(), name)? {
                true => cache.pull(name, None, self.progress).await,
                false => self.gate.pull(&*cache, name, self.progress).await,
            }
        };
        pull.await.or_else(|error| {
            let id = known.ok_or_else(|| error.clone())?;
            self.progress.warn(&format!("using the copy that is already here; {error}"));
            Ok(id)
        })
    }
}
