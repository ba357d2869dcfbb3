//! A template's image. Throwaway boxes share one, or each `run` would install its packages again.

use super::build::{INSTALLER, Recipe};
use super::{Maker, REPOSITORY, Refresh, install_step, reference};
use crate::backend::Engine;
use crate::definition::image_ref::BASE_REPOSITORY;
use crate::definition::template::{BASE_CONTAINERFILE, Template};
use crate::error::Result;
use crate::host::paths::Paths;
use crate::text;

const PUBLIC_BASE: &str = "docker.io/library/debian:stable";
/// Tagged `INSTALLATION-TEMPLATE.RECIPE`, where the recipe is a hash of all that went in.
const KEPT: &str = "localhost/litterbox-run";

/// The images that `run` has kept whose tags go on with `template`, which may be empty.
pub async fn kept_images(engine: &dyn Engine, paths: &Paths, template: &str) -> Result<Vec<String>> {
    let ours = format!("{}-{template}", paths.installation());
    let tags = engine.tags_of(KEPT).await?;
    Ok(tags.iter().filter(|tag| tag.starts_with(&ours)).map(|tag| format!("{KEPT}:{tag}")).collect())
}

impl Maker<'_> {
    pub async fn make_template(&self, template: Template) -> Result<()> {
        let (engine, paths) = (self.engine, self.paths);
        // quickstart.sh makes this image where no registry answers.
        let (base, base_id) = match engine.image_id(BASE_REPOSITORY).await? {
            Some(id) => (BASE_REPOSITORY, id),
            None => (PUBLIC_BASE, self.obtain(&PUBLIC_BASE.parse()?).await?),
        };
        let variables: String = template.variables().map(|variable| format!("ENV {variable}\n")).collect();
        let text = format!("{BASE_CONTAINERFILE}{variables}{}", install_step(&template.packages()));
        let arguments = vec![("BASE".to_owned(), base.to_owned())];
        let build = || self.build_template(Recipe { arguments, ..Recipe::of(&text) });
        if self.refresh != Refresh::Nothing || !self.name.is_throwaway() {
            return build().await;
        }
        let family = format!("{}.", template.name());
        let recipe = text::digest([&base_id, &text, INSTALLER].join("\0"));
        let tag = format!("{}-{family}{recipe:.16}", paths.installation());
        let kept = format!("{KEPT}:{tag}");
        if engine.tag(&kept, REPOSITORY, self.tag).await.is_ok() {
            return Ok(());
        }
        build().await?;
        engine.tag(&reference(self.tag), KEPT, &tag).await?;
        for outdated in kept_images(engine, paths, &family).await?.iter().filter(|image| **image != kept) {
            engine.untag(outdated).await.unwrap_or_else(|error| self.progress.warn(&error.to_string()));
        }
        Ok(())
    }
}
