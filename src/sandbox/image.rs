//! Makes a box's image from its source.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::Sandbox;
use super::plan::Plan;
use crate::definition::Source;
use crate::definition::image_ref::ImageRef;
use crate::engine::Engine;
use crate::engine::build::Build;
use crate::engine::uplink::Uplink;
use crate::error::{Error, Result};
use crate::host::file;
use crate::progress::Progress;
use crate::text;

/// Every container has one image here, tagged with the container's name.
pub const REPOSITORY: &str = "localhost/litterbox-box";
/// Templates start from this image if it exists. quickstart.sh makes it where no registry answers.
const BOOTSTRAPPED_BASE: &str = "localhost/litterbox-base";
const PUBLIC_BASE: &str = "docker.io/library/debian:stable-slim";
const MAX_CONTAINERFILE_BYTES: usize = 1 << 20;

pub fn reference(container: &str) -> String {
    format!("{REPOSITORY}:{container}")
}

impl Sandbox {
    /// The file's real path and its text. Nothing is opened on a path that a box could redirect.
    fn read_containerfile(&self, path: &Path) -> Result<(PathBuf, String)> {
        let missing = || {
            Error::new(format!("{} does not exist", path.display()))
                .hint("correct `containerfile:` with `litterbox edit`")
        };
        if file::leads_through(path, &self.paths.data) {
            return Err(Error::new(format!("a box can write {}, so the host does not build from it", path.display()))
                .hint("read it, then copy it to a directory of your own"));
        }
        let path = path.canonicalize().map_err(|_| missing())?;
        let text = file::read_text(&path, MAX_CONTAINERFILE_BYTES)?.ok_or_else(missing)?;
        Ok((path, text))
    }

    /// Changes when a rebuild would follow different instructions.
    pub(super) fn fingerprint(&self, plan: &Plan) -> Result<String> {
        let mut hash = Sha256::new_with_prefix(plan.source.to_string());
        if let Source::Containerfile(path) = &plan.source {
            hash.update(self.read_containerfile(path)?.1);
        }
        Ok(text::hex(&hash.finalize()[..16]))
    }
}

pub struct Maker<'a> {
    pub sandbox: &'a Sandbox,
    pub engine: &'a Engine,
    pub uplink: Uplink,
    pub tag: &'a str,
    /// Ask the registry for a newer image even if we have one.
    pub refresh: bool,
    pub progress: &'a dyn Progress,
}

impl Maker<'_> {
    pub async fn make(&self, plan: &Plan) -> Result<()> {
        match &plan.source {
            Source::Image(image) => {
                let id = self.obtain(image).await?;
                self.engine.tag(id.trim_start_matches("sha256:"), REPOSITORY, self.tag).await
            }
            Source::Template(template) => {
                let base = match self.engine.image_id(BOOTSTRAPPED_BASE).await? {
                    Some(_) => BOOTSTRAPPED_BASE,
                    None => PUBLIC_BASE,
                };
                self.obtain(&base.parse()?).await?;
                self.build(template.containerfile(), None, vec![("BASE".to_owned(), base.to_owned())])
            }
            Source::Containerfile(path) => {
                let (path, text) = self.sandbox.read_containerfile(path)?;
                let context = path.parent().filter(|directory| !self.sandbox.paths.holds_private_files(directory));
                if context.is_none() {
                    self.progress.warn("the Containerfile's directory holds private files, so COPY sees none of it; give it a directory of its own");
                }
                for base in bases_on_loopback(&text) {
                    self.obtain(&base).await?;
                }
                self.build(&text, context, Vec::new())
            }
        }
    }

    fn build(&self, text: &str, context: Option<&Path>, arguments: Vec<(String, String)>) -> Result<()> {
        let Sandbox { paths, name } = self.sandbox;
        self.progress.step(&format!("Building {name}"));
        let scratch = paths.box_runtime(name).join("build");
        let (containerfile, empty) = (scratch.join("Containerfile"), scratch.join("context"));
        file::create_private_dir(&empty)?;
        file::write_atomic(&containerfile, text.as_bytes(), file::PRIVATE)?;
        let (context, tag) = (context.unwrap_or(&empty), &reference(self.tag));
        Build { containerfile: &containerfile, context, arguments, tag, uplink: self.uplink }.run(self.progress)
    }

    async fn obtain(&self, image: &ImageRef) -> Result<String> {
        let Self { engine, progress, .. } = self;
        let have_it = engine.image_id(image.as_str()).await?.is_some();
        if !image.is_local() && (self.refresh || !have_it) {
            progress.step(&format!("Pulling {image}"));
            match engine.pull(image.as_str(), *progress).await {
                Err(error) if have_it => progress.warn(&format!("using the copy that is already here; {error}")),
                other => other.map_err(|error| error.hint("check the image's name and your network"))?,
            }
        }
        engine.image_id(image.as_str()).await?.ok_or_else(|| {
            Error::new(format!("Podman has no image {image}")).hint("`podman images` lists the images that it has")
        })
    }
}

/// Base images in a registry on the host's loopback, which the build cannot reach by itself.
fn bases_on_loopback(containerfile: &str) -> Vec<ImageRef> {
    let base_of = |line: &str| {
        let mut words = line.split_whitespace();
        words.next().filter(|keyword| keyword.eq_ignore_ascii_case("FROM"))?;
        words.find(|word| word.starts_with("localhost:") || word.starts_with("127.0.0.1"))?.parse().ok()
    };
    containerfile.lines().filter_map(base_of).collect()
}
