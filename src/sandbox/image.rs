//! Makes a box's image from its source.

mod bases;
mod build;
mod containerfile;
mod devcontainer;
pub mod network;
pub mod template;

use sha2::{Digest, Sha256};

use super::Sandbox;
use super::company::CompanyNetwork;
use crate::backend::podman::Engine;
use crate::backend::podman::box_files::remove_box_tree;
use crate::backend::podman::build::Cache;
use crate::definition::Source;
use crate::definition::devcontainer::Import;
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::protocol::layout;
use crate::text;
use build::{INSTALLER_NAME, Recipe};

/// Every container has one image here, tagged with the container's name.
pub const REPOSITORY: &str = "localhost/litterbox-box";

pub fn reference(container: &str) -> String {
    format!("{REPOSITORY}:{container}")
}

impl Sandbox {
    /// Changes when a rebuild would follow different instructions.
    pub(super) fn fingerprint(&self, source: &Source) -> Result<String> {
        let mut hash = Sha256::new_with_prefix(source.to_string());
        if let Source::Containerfile(path) = source {
            hash.update(self.read_containerfile(path)?.text);
        }
        if let Source::Devcontainer(_) = source {
            hash.update(Import::load(&self.paths, &self.name)?.fingerprint());
        }
        Ok(text::hex(&hash.finalize()[..16]))
    }

    /// Whether a repository, and not the user, says how the image is made.
    pub fn is_foreign(&self, source: &Source) -> bool {
        match source {
            Source::Devcontainer(_) => true,
            Source::Containerfile(path) => !self.read_containerfile(path).is_ok_and(|file| file.view.is_none()),
            Source::Image(_) | Source::Template(_) => false,
        }
    }

    /// Removes what builds keep for the next one. Returns whether there was anything.
    pub(super) fn remove_build_cache(&self) -> Result<bool> {
        let cache = Cache::of(&self.paths, &self.name);
        let existed = cache.exists();
        cache.remove().and_then(|()| remove_box_tree(&build::staged_context(self))).map(|()| existed)
    }
}

#[derive(Clone, Copy)]
pub struct Maker<'a> {
    pub sandbox: &'a Sandbox,
    pub engine: &'a Engine,
    pub gate: &'a network::Gate,
    pub company: CompanyNetwork,
    pub is_foreign: bool,
    pub granted: &'a [String],
    pub tag: &'a str,
    /// Ask the registry for a newer image even if we have one.
    pub refresh: bool,
    pub progress: &'a dyn Progress,
}

impl Maker<'_> {
    pub async fn make(&self, source: &Source) -> Result<()> {
        match source {
            Source::Image(image) => self.engine.tag(&self.obtain(image).await?, REPOSITORY, self.tag).await,
            Source::Template(template) => self.make_template(*template).await,
            Source::Devcontainer(_) => self.make_devcontainer().await,
            Source::Containerfile(path) => self.make_containerfile(path).await,
        }
    }

    /// Adds packages to the image that has our tag.
    pub async fn install(&self, packages: &[&str], is_template: bool) -> Result<()> {
        if packages.is_empty() {
            return Ok(());
        }
        let failure = |said: &str| {
            Error::new(format!("cannot install {}: the build failed: {said}", packages.join(", "))).or_hint(format!(
                "the box is as it was; if a name is wrong, correct it with `litterbox edit {}`",
                self.sandbox.name
            ))
        };
        let steps = format!("USER 0:0\n{}", install_step(packages));
        self.extend(Recipe { failure: &failure, ..Recipe::of(&steps) }, is_template).await
    }
}

fn install_step(packages: &[&str]) -> String {
    if packages.is_empty() {
        return String::new();
    }
    let installer = layout::shared(INSTALLER_NAME);
    format!("RUN {}\n", serde_json::Value::from([&["/bin/sh", &installer], packages].concat()))
}
