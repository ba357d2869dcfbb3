//! Makes a box's image from its source.

use std::path::Path;

use sha2::{Digest, Sha256};

use super::Sandbox;
use super::plan::Plan;
use crate::definition::Source;
use crate::definition::image_ref::ImageRef;
use crate::engine::Engine;
use crate::engine::build::Build;
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::progress::Progress;
use crate::text;

/// Every container has one image here, tagged with the container's name.
pub const REPOSITORY: &str = "localhost/litterbox-box";
/// Templates start from this image if it exists. quickstart.sh makes it where no registry answers.
const BOOTSTRAPPED_BASE: &str = "localhost/litterbox-base";
const MAX_CONTAINERFILE_BYTES: usize = 1 << 20;

pub fn reference(container: &str) -> String {
    format!("{REPOSITORY}:{container}")
}

fn read_containerfile(path: &Path) -> Result<String> {
    file::read_text(path, MAX_CONTAINERFILE_BYTES)?.ok_or_else(|| {
        Error::new(format!("{} does not exist", path.display())).hint("correct `containerfile:` with `litterbox edit`")
    })
}

/// Changes when a rebuild would follow different instructions.
pub fn fingerprint(plan: &Plan) -> Result<String> {
    let mut hash = Sha256::new_with_prefix(plan.source.to_string());
    if let Source::Containerfile(path) = &plan.source {
        hash.update(read_containerfile(path)?);
    }
    Ok(text::hex(&hash.finalize()[..16]))
}

impl Sandbox {
    /// With `refresh`, a registry is asked for a newer image even if we have one.
    pub(super) async fn make_image(
        &self,
        engine: &Engine,
        plan: &Plan,
        tag: &str,
        refresh: bool,
        progress: &dyn Progress,
    ) -> Result<()> {
        match &plan.source {
            Source::Image(image) => {
                let id = obtain(engine, image, refresh, progress).await?;
                engine.tag(id.trim_start_matches("sha256:"), REPOSITORY, tag).await
            }
            Source::Template(template) => {
                let base = engine
                    .image_id(BOOTSTRAPPED_BASE)
                    .await?
                    .map(|_| ("BASE".to_owned(), BOOTSTRAPPED_BASE.to_owned()));
                self.build_image(template.containerfile(), None, base.into_iter().collect(), tag, progress)
            }
            Source::Containerfile(path) => {
                let text = read_containerfile(path)?;
                let path = path.canonicalize().context(path.display())?;
                self.ensure_no_box_writes(&path)?;
                let context = path.parent().filter(|directory| !self.paths.holds_private_files(directory));
                if context.is_none() {
                    progress.warn("the Containerfile's directory holds private files, so COPY sees none of it; give it a directory of its own");
                }
                self.build_image(&text, context, Vec::new(), tag, progress)
            }
        }
    }

    fn ensure_no_box_writes(&self, path: &Path) -> Result<()> {
        match self.paths.data.canonicalize().is_ok_and(|data| path.starts_with(data)) {
            true => Err(Error::new(format!("a box can write {}, so the host does not build from it", path.display()))
                .hint("read it, then copy it to a directory of your own")),
            false => Ok(()),
        }
    }

    fn build_image(
        &self,
        text: &str,
        context: Option<&Path>,
        arguments: Vec<(String, String)>,
        tag: &str,
        progress: &dyn Progress,
    ) -> Result<()> {
        progress.step(&format!("Building {}", self.name));
        let scratch = self.paths.box_runtime(&self.name).join("build");
        let (containerfile, empty) = (scratch.join("Containerfile"), scratch.join("context"));
        file::create_private_dir(&empty)?;
        file::write_atomic(&containerfile, text.as_bytes(), file::PRIVATE)?;
        let context = context.unwrap_or(&empty);
        Build { containerfile: &containerfile, context, arguments, tag: &reference(tag) }.run(progress)
    }
}

async fn obtain(engine: &Engine, image: &ImageRef, refresh: bool, progress: &dyn Progress) -> Result<String> {
    let have_it = engine.image_id(image.as_str()).await?.is_some();
    if !image.is_local() && (refresh || !have_it) {
        progress.step(&format!("Pulling {image}"));
        match engine.pull(image.as_str(), progress).await {
            Err(error) if have_it => progress.warn(&format!("using the copy that is already here; {error}")),
            other => other.map_err(|error| error.hint("check the image's name and your network"))?,
        }
    }
    engine.image_id(image.as_str()).await?.ok_or_else(|| {
        Error::new(format!("Podman has no image {image}")).hint("`podman images` lists the images that it has")
    })
}
