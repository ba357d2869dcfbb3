//! Makes a box's image from its source.

mod devcontainer;
mod prologue;
pub mod template;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::Sandbox;
use super::company::CompanyNetwork;
use super::plan::Plan;
use crate::definition::Source;
use crate::definition::devcontainer::Import;
use crate::definition::image_ref::ImageRef;
use crate::engine::Engine;
use crate::engine::build::Build;
use crate::engine::uplink::Uplink;
use crate::error::{Context, Error, Result};
use crate::guest::layout;
use crate::host::file;
use crate::progress::Progress;
use crate::text;

/// Every container has one image here, tagged with the container's name.
pub const REPOSITORY: &str = "localhost/litterbox-box";
const MAX_CONTAINERFILE_BYTES: usize = 1 << 20;
const INSTALLER: &str = include_str!("../../images/install-packages.sh");
const INSTALLER_NAME: &str = "install-packages.sh";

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
        if super::mount_source::MountCheck::new(&self.paths, None)?
            .written
            .iter()
            .any(|place| file::leads_through(path, place))
        {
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
        if let Source::Devcontainer(_) = &plan.source {
            hash.update(Import::load(&self.paths, &self.name)?.fingerprint());
        }
        Ok(text::hex(&hash.finalize()[..16]))
    }
}

pub struct Maker<'a> {
    pub sandbox: &'a Sandbox,
    pub engine: &'a Engine,
    pub uplink: Uplink,
    pub company: CompanyNetwork,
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
            Source::Template(template) => self.make_template(*template).await,
            Source::Devcontainer(_) => self.make_devcontainer().await,
            Source::Containerfile(path) => {
                let (path, text) = self.sandbox.read_containerfile(path)?;
                let context = path.parent().filter(|directory| !self.sandbox.paths.holds_private_files(directory));
                if context.is_none() {
                    self.progress.warn("the Containerfile's directory holds private files, so COPY sees none of it; give it a directory of its own");
                }
                for base in bases_on_loopback(&text) {
                    self.obtain(&base).await?;
                }
                // The Dockerfiles of Litterbox 0.5 make their user from these.
                let id = layout::USER_ID.to_string();
                let user = [("USER", "user"), ("UID", &id), ("GID", &id)];
                self.build(&text, context, user.map(|(name, value)| (name.to_owned(), value.to_owned())).to_vec()).await
            }
        }
    }

    /// Adds packages to the image that has our tag.
    pub async fn install(&self, packages: &[&str]) -> Result<()> {
        if packages.is_empty() {
            return Ok(());
        }
        let image = reference(self.tag);
        self.engine.ensure_asks_for_no_variables(&image).await?;
        self.build(&format!("FROM {image}\nUSER 0:0\n{}", install_step(packages)), None, Vec::new()).await.map_err(
            |error| {
                Error::new(format!("cannot install {}: {error}", packages.join(", "))).hint(format!(
                    "the box is as it was; if a name is wrong, correct it with `litterbox edit {}`",
                    self.sandbox.name
                ))
            },
        )
    }

    async fn build(&self, text: &str, context: Option<&Path>, arguments: Vec<(String, String)>) -> Result<()> {
        self.build_stage(text, context, arguments, None).await
    }

    async fn build_stage(
        &self,
        text: &str,
        context: Option<&Path>,
        arguments: Vec<(String, String)>,
        target: Option<&str>,
    ) -> Result<()> {
        let Sandbox { paths, name } = self.sandbox;
        self.progress.step(&format!("Building {name}"));
        let scratch = paths.box_runtime(name).join("build");
        let (containerfile, empty) = (scratch.join("Containerfile"), scratch.join("context"));
        file::create_private_dir(&empty)?;
        self.company.warning().iter().for_each(|warning| self.progress.warn(warning));
        let (proxy, variables) = (self.company.proxy_variables(), self.company.certificate_variables());
        // Steps see these, and the image does not keep them. Podman 4.3's `--env` with `--unsetenv` never reaches the steps.
        let declarations: String = variables.iter().map(|(name, value)| format!("ARG {name}={value}\n")).collect();
        let prologue = prologue::cache_label() + &declarations;
        file::write_atomic(&containerfile, prologue::insert(text, &prologue).as_bytes(), file::PRIVATE)?;
        let shared = scratch.join("shared");
        let exports: String =
            proxy.iter().map(|(name, url)| format!("export {name}={}\n", text::shell_quote(url))).collect();
        file::write_atomic(&shared.join("proxy.sh"), exports.as_bytes(), file::PRIVATE)?;
        file::write_atomic(&shared.join(INSTALLER_NAME), INSTALLER.as_bytes(), file::PRIVATE)?;
        self.company.publish(&shared)?;
        // Steps may run as any user; the parent keeps out the host's other users.
        fs::set_permissions(&shared, Permissions::from_mode(0o755)).context(shared.display())?;
        let needs_shared = !variables.is_empty() || text.contains(&layout::shared(INSTALLER_NAME));
        let build = Build {
            containerfile: &containerfile,
            context: context.unwrap_or(&empty),
            arguments,
            target,
            proxy,
            shared: needs_shared.then_some(&shared),
            uplink: self.uplink,
        };
        let built = build.run(self.progress);
        file::remove_if_present(&shared)?;
        self.engine.tag(&built?, REPOSITORY, self.tag).await
    }

    async fn obtain(&self, image: &ImageRef) -> Result<String> {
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
}

fn install_step(packages: &[&str]) -> String {
    if packages.is_empty() {
        return String::new();
    }
    let installer = layout::shared(INSTALLER_NAME);
    format!("RUN {}\n", serde_json::Value::from([&["/bin/sh", &installer], packages].concat()))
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
