//! Images in Podman's store.

use std::fs::File;
use std::io::Read;

use async_trait::async_trait;
use bollard::errors::Error::{self as ApiError, DockerResponseServerError};
use bollard::models::{ContainerCreateBody, HostConfig, ImageConfig, ImageInspect};
use bollard::query_parameters::{
    CreateContainerOptions, CreateImageOptions, DownloadFromContainerOptions, ListImagesOptions, RemoveImageOptions,
    TagImageOptions,
};
use futures_util::StreamExt;
use indicatif::HumanBytes;

use super::build::{JailedStore, output_of};
use super::service::podman;
use super::{Podman, failure, none_if_missing};
use crate::backend::Backend;
use crate::backend::images::{Build, BuildFailure, Cache, Images, Settings};
use crate::error::{Context, Error, Result};
use crate::host::file::Lock;
use crate::name::BoxName;
use crate::progress::Progress;
use crate::text;

pub(super) const MAX_TRIES: u32 = 10;
const TIME_TO_WRITE_MANIFEST: std::time::Duration = std::time::Duration::from_secs(3);

/// To describe one image Podman reads them all, and it fails if any of them is removed meanwhile.
async fn despite_removals<T, F: Future<Output = Result<T, ApiError>>>(ask: impl Fn() -> F) -> Result<T, ApiError> {
    for _ in 1..MAX_TRIES {
        match ask().await {
            Err(DockerResponseServerError { status_code: 500, .. }) => {}
            answer => return answer,
        }
    }
    ask().await
}

/// The id of an image that a killed Podman has left with no manifest. It is of no use, and keeps others from being read.
fn half_written<T>(answer: &Result<T, ApiError>) -> Option<&str> {
    let Err(DockerResponseServerError { message, .. }) = answer else { return None };
    message.split_once(r#"locating item named "manifest" for image with ID ""#)?.1.split('"').next()
}

impl Podman {
    pub(super) async fn inspect_image(&self, image: &str) -> Result<Option<ImageInspect>> {
        let api = self.api()?;
        let inspect = async || none_if_missing(despite_removals(|| api.inspect_image(image)).await);
        let mut found = inspect().await;
        if half_written(&found).is_some() {
            // It may be one that is being written now.
            tokio::time::sleep(TIME_TO_WRITE_MANIFEST).await;
            found = inspect().await;
        }
        if let Some(id) = half_written(&found) {
            let _ = api.remove_image(id, None::<RemoveImageOptions>, None).await;
            found = inspect().await;
        }
        found.map_err(failure(format_args!("cannot inspect {image}")))
    }

    async fn image_config(&self, image: &str) -> Result<ImageConfig> {
        let found = self.inspect_image(image).await?;
        Ok(found.ok_or_else(|| Error::new(format!("Podman has no image {image}")))?.config.unwrap_or_default())
    }

    /// Podman fills a variable that has no `=` from its own environment, which is the user's.
    pub async fn ensure_asks_for_no_variables(&self, image: &str) -> Result<()> {
        match self.image_config(image).await?.env.into_iter().flatten().find(|entry| !entry.contains('=')) {
            Some(name) => Err(Error::new(format!("the image asks for the host's variable {}", text::line(&name, 80)))
                .hint("an honest image does not do that; use another")),
            None => Ok(()),
        }
    }

    /// Podman 4.3 reads an image's names and writes them all back, so of two changes at once one is lost.
    fn lock_names(&self) -> Result<Lock> {
        Lock::exclusive(&self.paths.runtime.join("image-names.lock"))
    }
}

#[async_trait(?Send)]
impl Images for Podman {
    async fn image_names(&self, image: &str) -> Result<Option<(String, Vec<String>)>> {
        let found = self.inspect_image(image).await?;
        Ok(found
            .and_then(|it| Some((it.id?.trim_start_matches("sha256:").to_owned(), it.repo_tags.unwrap_or_default()))))
    }

    async fn image_settings(&self, image: &str) -> Result<Settings> {
        let config = self.image_config(image).await?;
        Ok(Settings { user: config.user.unwrap_or_default(), labels: config.labels.unwrap_or_default() })
    }

    async fn image_file(&self, image: &str, id: &str, path: &str, limit: usize) -> Result<Vec<u8>> {
        let (api, doing) = (self.api()?, format!("cannot read the image's {path}"));
        self.ensure_asks_for_no_variables(image).await?;
        let host_config = Some(HostConfig {
            network_mode: Some("none".to_owned()),
            security_opt: Some(vec!["label=disable".to_owned()]),
            ..Default::default()
        });
        let (image, user, entrypoint) =
            (Some(image.to_owned()), Some("0:0".to_owned()), Some(vec!["/none".to_owned()]));
        let body = ContainerCreateBody { image, user, entrypoint, host_config, ..Default::default() };
        let options = CreateContainerOptions { name: Some(id.to_owned()), ..Default::default() };
        api.create_container(Some(options), body).await.map_err(failure(&doing))?;
        let mut parts = api.download_from_container(id, Some(DownloadFromContainerOptions { path: path.to_owned() }));
        let mut archive = Vec::new();
        while let Some(part) = none_if_missing(parts.next().await.transpose()).map_err(failure(&doing))?.flatten() {
            archive.extend(part);
            if archive.len() > limit {
                return Err(Error::new(format!("the image's {path} is larger than the limit of {limit} bytes")));
            }
        }
        drop(parts);
        self.remove(id).await?;
        let mut bytes = Vec::new();
        if let Some(entry) = tar::Archive::new(&archive[..]).entries().context(&doing)?.next() {
            entry.and_then(|entry| entry.take(limit as u64).read_to_end(&mut bytes)).context(&doing)?;
        }
        Ok(bytes)
    }

    async fn write_image(&self, image: &str, archive: File) -> Result<()> {
        let mut save = podman();
        save.args(["save", "--quiet", "--format=docker-archive", image]).stdout(archive);
        output_of(save, format!("cannot copy {image}")).await.map(drop)
    }

    async fn pull(&self, image: &str, progress: &dyn Progress) -> Result<()> {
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

    async fn tag(&self, image: &str, repository: &str, tag: &str) -> Result<()> {
        let _lock = self.lock_names()?;
        let options = TagImageOptions { repo: Some(repository.to_owned()), tag: Some(tag.to_owned()) };
        self.api()?.tag_image(image, Some(options)).await.map_err(failure(format_args!("cannot tag {image}")))
    }

    async fn tags_of(&self, repository: &str) -> Result<Vec<String>> {
        let filters = Some([("reference".to_owned(), vec![repository.to_owned()])].into());
        let options = ListImagesOptions { filters, ..Default::default() };
        let api = self.api()?;
        let listed = despite_removals(|| api.list_images(Some(options.clone()))).await;
        let names = listed.map_err(failure("cannot list images"))?.into_iter().flat_map(|image| image.repo_tags);
        let tags: std::collections::BTreeSet<String> =
            names.filter_map(|name| Some(name.strip_prefix(repository)?.strip_prefix(':')?.to_owned())).collect();
        Ok(tags.into_iter().collect())
    }

    async fn untag(&self, image: &str) -> Result<()> {
        let _lock = self.lock_names()?;
        match none_if_missing(self.api()?.remove_image(image, None::<RemoveImageOptions>, None).await) {
            // Podman goes on to the image's parents, and fails at one that a killed build still holds.
            Err(DockerResponseServerError { status_code: 409, .. }) if self.image_id(image).await?.is_none() => Ok(()),
            // Another box's build is using it as a cached step. It goes when the image that is built on it does.
            Err(DockerResponseServerError { status_code: 409, .. }) => {
                let mut untag = podman();
                untag.args(["untag", image, image]);
                output_of(untag, format!("cannot remove {image}")).await.map(drop)
            }
            other => other.map(drop).map_err(failure(format_args!("cannot remove {image}"))),
        }
    }

    /// Only the command does that, and not the API.
    async fn pull_as_user(&self, image: &str) -> Result<()> {
        let mut command = podman();
        command.args(["pull", "--quiet", image]);
        output_of(command, format!("cannot pull {image}")).await.map(drop)
    }

    async fn build(&self, build: Build<'_>, progress: &dyn Progress) -> Result<Result<String, BuildFailure>> {
        let cache = build.cache_of.map(|name| JailedStore::of(self, name));
        build.run(cache.as_ref(), progress).await
    }

    fn cache(&self, name: &BoxName) -> Box<dyn Cache + '_> {
        Box::new(JailedStore::of(self, name))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn a_failure_inside_podman_is_tried_again_and_a_missing_image_is_not() {
        for (status_code, failures, tries) in [(500, 3, 4), (500, 99, MAX_TRIES), (404, 3, 1)] {
            let asked = Cell::new(0);
            let ask = || async {
                let fails = asked.replace(asked.get() + 1) < failures;
                if fails { Err(DockerResponseServerError { status_code, message: String::new() }) } else { Ok(()) }
            };
            assert_eq!((despite_removals(ask).await.is_ok(), asked.get()), (tries > failures, tries));
        }
    }
}
