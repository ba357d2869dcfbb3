//! Images in Podman's store.

use bollard::errors::Error::DockerResponseServerError;
use bollard::query_parameters::{CreateImageOptions, ListImagesOptions, RemoveImageOptions, TagImageOptions};
use futures_util::StreamExt;
use indicatif::HumanBytes;

use super::{Engine, failure, none_if_missing};
use crate::error::{Error, Result};
use crate::host::file::Lock;
use crate::progress::Progress;
use crate::text;

const LISTING_RETRIES: u32 = 10;

/// What an image says about itself. Whoever made the image wrote it.
pub struct Settings {
    pub user: String,
    pub labels: std::collections::HashMap<String, String>,
}

impl Engine {
    pub async fn image_settings(&self, image: &str) -> Result<Settings> {
        let found = self.api()?.inspect_image(image).await.map_err(failure(format_args!("cannot inspect {image}")))?;
        let config = found.config.unwrap_or_default();
        Ok(Settings { user: config.user.unwrap_or_default(), labels: config.labels.unwrap_or_default() })
    }

    pub async fn image_id(&self, image: &str) -> Result<Option<String>> {
        Ok(self.image_names(image).await?.map(|(id, _)| id))
    }

    /// The image's id, and all its names.
    pub async fn image_names(&self, image: &str) -> Result<Option<(String, Vec<String>)>> {
        let found = none_if_missing(self.api()?.inspect_image(image).await);
        let found = found.map_err(failure(format_args!("cannot inspect {image}")))?;
        Ok(found
            .and_then(|it| Some((it.id?.trim_start_matches("sha256:").to_owned(), it.repo_tags.unwrap_or_default()))))
    }

    /// Podman fills a variable that has no `=` from its own environment, which is the user's.
    pub async fn ensure_asks_for_no_variables(&self, image: &str) -> Result<()> {
        let found = self.api()?.inspect_image(image).await.map_err(failure(format_args!("cannot inspect {image}")))?;
        match found.config.and_then(|config| config.env).into_iter().flatten().find(|entry| !entry.contains('=')) {
            Some(name) => Err(Error::new(format!("the image asks for the host's variable {}", text::line(&name, 80)))
                .hint("an honest image does not do that; use another")),
            None => Ok(()),
        }
    }

    pub async fn pull(&self, image: &str, progress: &dyn Progress) -> Result<()> {
        let has_version = image.rsplit('/').next().is_some_and(|last| last.contains(':'));
        let from_image = Some(if has_version { image.to_owned() } else { format!("{image}:latest") });
        let mut reports =
            self.api()?.create_image(Some(CreateImageOptions { from_image, ..Default::default() }), None, None);
        let mut layers = std::collections::HashMap::<String, (i64, i64)>::new();
        while let Some(report) = reports.next().await {
            let report = report.map_err(failure(format_args!("cannot pull {image}")))?;
            if let (Some(layer), Some(detail)) = (report.id, report.progress_detail)
                && let (Some(current), Some(total)) = (detail.current, detail.total)
            {
                layers.insert(layer, (current, total));
                let sum = |part: fn(&(i64, i64)) -> i64| {
                    HumanBytes(layers.values().map(part).fold(0, i64::saturating_add).unsigned_abs())
                };
                progress.status(&format!("{} of {}", sum(|layer| layer.0), sum(|layer| layer.1)));
            }
        }
        Ok(())
    }

    /// Podman 4.3 reads an image's names and writes them all back, so of two changes at once one is lost.
    fn lock_names(&self) -> Result<Lock> {
        Lock::exclusive(&self.runtime.join("image-names.lock"))
    }

    pub async fn tag(&self, image: &str, repository: &str, tag: &str) -> Result<()> {
        let _lock = self.lock_names()?;
        let options = TagImageOptions { repo: Some(repository.to_owned()), tag: Some(tag.to_owned()) };
        self.api()?.tag_image(image, Some(options)).await.map_err(failure(format_args!("cannot tag {image}")))
    }

    pub async fn tags_of(&self, repository: &str) -> Result<Vec<String>> {
        let filters = Some([("reference".to_owned(), vec![repository.to_owned()])].into());
        let options = ListImagesOptions { filters, ..Default::default() };
        let mut listed = self.api()?.list_images(Some(options.clone())).await;
        // The listing fails if any image of the store is removed meanwhile.
        for _ in 0..LISTING_RETRIES {
            if listed.is_err() {
                listed = self.api()?.list_images(Some(options.clone())).await;
            }
        }
        let names = listed.map_err(failure("cannot list images"))?.into_iter().flat_map(|image| image.repo_tags);
        let tags: std::collections::BTreeSet<String> =
            names.filter_map(|name| Some(name.strip_prefix(repository)?.strip_prefix(':')?.to_owned())).collect();
        Ok(tags.into_iter().collect())
    }

    /// Removes a name, and the image with its last name.
    pub async fn untag(&self, image: &str) -> Result<()> {
        let _lock = self.lock_names()?;
        match none_if_missing(self.api()?.remove_image(image, None::<RemoveImageOptions>, None).await) {
            // Podman goes on to the image's parents, and fails at one that a killed build still holds.
            Err(DockerResponseServerError { status_code: 409, .. }) if self.image_id(image).await?.is_none() => Ok(()),
            other => other.map(drop).map_err(failure(format_args!("cannot remove {image}"))),
        }
    }
}
