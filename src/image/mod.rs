//! Makes a box's image from its source.

mod bases;
mod build;
mod containerfile;
mod devcontainer;
pub mod engine;
pub mod network;
pub mod template;
mod vm;

use build::{INSTALLER_NAME, Recipe};

use crate::backend::Engine;
use crate::backend::images::BuildFailure;
use crate::definition::image_ref::ImageRef;
use crate::error::Result;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::net::corporate::CorporateNetwork;
use crate::progress::Progress;
use crate::protocol::layout;

pub use build::INSTALLER;
pub use containerfile::Containerfile;

/// Every container has one image here, tagged with the container's name.
pub const REPOSITORY: &str = "localhost/litterbox-box";

pub fn reference(container: &str) -> String {
    format!("{REPOSITORY}:{container}")
}

/// Removes what builds keep for the next one. Returns whether there was anything.
pub fn remove_cache(paths: &Paths, name: &BoxName, engine: &dyn Engine) -> Result<bool> {
    let existed = engine.cache(name).remove()?;
    engine.remove_tree(&build::staged_context(paths, name)).map(|()| existed)
}

/// What is fetched anew although it is here already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refresh {
    Nothing,
    /// The images that a box starts from.
    Bases,
    /// Those, and what each step installs.
    All,
}

/// Gives the image that it makes the tag `tag`.
#[derive(Clone, Copy)]
pub struct Maker<'a> {
    pub paths: &'a Paths,
    pub name: &'a BoxName,
    pub engine: &'a dyn Engine,
    pub gate: &'a network::Gate,
    pub corporate: CorporateNetwork,
    pub is_foreign: bool,
    pub granted: &'a [String],
    pub tag: &'a str,
    pub refresh: Refresh,
    pub progress: &'a dyn Progress,
}

impl Maker<'_> {
    pub async fn make_copy(&self, image: &ImageRef) -> Result<()> {
        if self.is_foreign {
            return self.make_copy_for_repository(image).await;
        }
        self.engine.tag(&self.obtain(image).await?, REPOSITORY, self.tag).await
    }

    /// Adds packages to the image that has our tag.
    pub async fn install(&self, packages: &[&str], is_template: bool) -> Result<()> {
        if packages.is_empty() {
            return Ok(());
        }
        let failure = |failure: BuildFailure| {
            let fix =
                format!("the box is as it was; if a name is wrong, correct it with `litterbox edit {}`", self.name);
            failure.error.within(format_args!("cannot install {}", packages.join(", "))).or_hint(fix)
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
