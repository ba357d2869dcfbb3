//! Runs one build, and gives the result the box's tag.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::bases::Obtained;
use super::{Maker, REPOSITORY, Refresh, reference};
use crate::backend::images::{Build, BuildFailure, Cache, Lack};
use crate::definition::containerfile;
use crate::error::{Context as _, Error, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::View;
use crate::protocol::layout;
use crate::text;

pub const INSTALLER: &str = include_str!("../../images/install-packages.sh");
pub const INSTALLER_NAME: &str = "install-packages.sh";
/// What the box's image so far is called in its own store.
const SO_FAR: &str = "localhost/litterbox-so-far";

pub enum Context<'a> {
    Empty,
    /// A directory of the user's own.
    Users(&'a Path),
    /// A directory of a project, which the build gets a filtered copy of.
    Project(&'a View, &'a Path),
    /// Fills an empty directory.
    Written(&'a dyn Fn(&Path) -> Result<()>),
}

pub struct Recipe<'a> {
    pub text: &'a str,
    pub context: Context<'a>,
    pub arguments: Vec<(String, String)>,
    pub target: Option<&'a str>,
    pub withheld: &'a [&'a str],
    /// Makes the error for a build that ran and failed.
    pub failure: &'a dyn Fn(BuildFailure) -> Error,
}

impl<'a> Recipe<'a> {
    pub fn of(text: &'a str) -> Self {
        let (context, arguments) = (Context::Empty, Vec::new());
        Self { text, context, arguments, target: None, withheld: &[], failure: &|it| it.error }
    }
}

/// Podman takes any image in its store for a cached step if its history fits, and an image can claim any history.
/// This label is one that no stranger can know, and that no box or isolated build can read.
fn cache_label() -> String {
    let read = |path| std::fs::read_to_string(path).ok().filter(|id| id.trim().len() >= 32);
    let secret =
        ["/etc/machine-id", "/var/lib/dbus/machine-id"].into_iter().find_map(read).unwrap_or_else(file::random_hex);
    format!("LABEL litterbox.cache={}\n", text::digest(format!("litterbox cache {secret}")))
}

impl Maker<'_> {
    pub(super) fn cache(&self) -> Result<Box<dyn Cache + '_>> {
        let cache = self.engine.cache(self.name);
        let images = self.granted.iter().filter(|id| id.starts_with("image:")).cloned();
        cache.prepare(images.chain((!self.is_foreign).then(|| "any image".to_owned())).collect()).map(|()| cache)
    }

    /// For a text of ours on an image whose configuration is ours. It runs in the user's store, so that boxes share its layers.
    pub(super) async fn build_template(&self, recipe: Recipe<'_>) -> Result<()> {
        self.build(recipe, None, Vec::new()).await
    }

    /// For a text that somebody else wrote. It runs in the box's own store, which first gets the images that it names.
    pub(super) async fn build_file(&self, recipe: Recipe<'_>) -> Result<()> {
        let (cache, mut stand_ins, mut withheld) = (self.cache()?, Vec::new(), Vec::new());
        for image in containerfile::inputs(recipe.text, &recipe.arguments, recipe.target).images {
            let obtained = match self.is_foreign {
                true => self.obtain_for_repository(&image).await,
                false => self.obtain_for_own_file(&image).await.map(Obtained::InUsersStore),
            };
            match obtained {
                Ok(Obtained::InUsersStore(id)) => {
                    self.progress.step(&format!("Preparing {image}"));
                    // No name can be given a digest.
                    let pinned = image.as_str().split_once("@sha256:").map(|(_, it)| format!("localhost/pinned:{it}"));
                    let id = cache.copy_in(&id, pinned.as_deref().unwrap_or(image.as_str())).await?;
                    stand_ins.extend(pinned.map(|_| (image.to_string(), id)));
                }
                Ok(Obtained::InCache(_)) => {}
                Err(error) if image.is_local() => return Err(error),
                // We may have misread the file, so the build decides whether it is needed.
                Err(error) => withheld.push((image, error)),
            }
        }
        let is_filtered = matches!(recipe.context, Context::Project(..));
        let failure = |BuildFailure { error, lack }| {
            match lack {
            Some(Lack::Image(index)) => withheld[index].1.clone(),
            Some(Lack::FileInContext) if is_filtered => error.hint(
                "the build gets no file that git ignores; if it may have one, run `git add --force --intent-to-add` on it",
            ),
            _ => error,
        }
        };
        let withheld: &Vec<&str> = &withheld.iter().map(|(image, _)| image.as_str()).collect();
        let text = &containerfile::for_podman(recipe.text, &recipe.arguments);
        self.build(Recipe { text, withheld, failure: &failure, ..recipe }, Some(&*cache), stand_ins).await
    }

    /// Adds steps to the image that has our tag. Unless that is a template's, it may hold ONBUILD steps of its own.
    pub(super) async fn extend(&self, recipe: Recipe<'_>, is_template: bool) -> Result<()> {
        let so_far = reference(self.tag);
        if is_template {
            return self.build_template(Recipe { text: &format!("FROM {so_far}\n{}", recipe.text), ..recipe }).await;
        }
        let id = self.engine.image_id(&so_far).await?.ok_or_else(|| Error::new(format!("Podman has lost {so_far}")))?;
        let cache = self.cache()?;
        self.progress.step("Preparing the image");
        cache.copy_in(&id, SO_FAR).await?;
        self.build(Recipe { text: &format!("FROM {SO_FAR}\n{}", recipe.text), ..recipe }, Some(&*cache), Vec::new())
            .await
    }

    /// Writes the directory that steps see as `/run/litterbox`.
    fn publish(&self, shared: &Path, proxy: &[(String, String)]) -> Result<()> {
        let exports: String =
            proxy.iter().map(|(name, url)| format!("export {name}={}\n", text::shell_quote(url))).collect();
        file::write_atomic(&shared.join("proxy.sh"), exports.as_bytes(), file::PRIVATE)?;
        file::write_atomic(&shared.join(INSTALLER_NAME), INSTALLER.as_bytes(), file::PRIVATE)?;
        self.corporate.publish(shared)?;
        // Steps may run as any user; the parent keeps out the host's other users.
        fs::set_permissions(shared, Permissions::from_mode(0o755)).context(shared.display())
    }

    async fn build(
        &self,
        recipe: Recipe<'_>,
        cache: Option<&dyn Cache>,
        stand_ins: Vec<(String, String)>,
    ) -> Result<()> {
        let (paths, name) = (self.paths, self.name);
        self.progress.step(&format!("Building {name}"));
        self.corporate.warning().iter().for_each(|warning| self.progress.warn(warning));
        let (proxy, variables) = (self.corporate.proxy_variables(), self.corporate.certificate_variables());
        // Steps see these, and the image does not keep them. Podman 4.3's `--env` with `--unsetenv` never reaches the steps.
        let declarations: String = variables.iter().map(|(name, value)| format!("ARG {name}={value}\n")).collect();
        let prologue = cache.map_or_else(cache_label, |_| String::new()) + &declarations;
        // The context goes on disk, since it can be larger than the runtime directory.
        let (scratch, staged) = (paths.box_runtime(name).join("build"), staged_context(paths, name));
        let (containerfile, shared) = (scratch.join("Containerfile"), scratch.join("shared"));
        let built: Result<String> = async {
            let text = containerfile::with_prologue(recipe.text, &prologue);
            file::write_atomic(&containerfile, text.as_bytes(), file::PRIVATE)?;
            self.publish(&shared, &proxy)?;
            self.engine.remove_tree(&staged)?;
            file::create_private_dir(&staged)?;
            let context = match recipe.context {
                Context::Empty => &*staged,
                Context::Users(directory) => directory,
                Context::Project(view, directory) => view.export(directory, &staged).map(|()| &*staged)?,
                Context::Written(write) => write(&staged).map(|()| &*staged)?,
            };
            let needs_shared = !variables.is_empty() || recipe.text.contains(&layout::shared(INSTALLER_NAME));
            let build = Build {
                containerfile: &containerfile,
                context,
                owns_context: context == staged,
                arguments: recipe.arguments,
                skips_cache: self.refresh == Refresh::All,
                target: recipe.target,
                proxy,
                shared: needs_shared.then_some(&shared),
                certificates: self.corporate.bundle_in(&shared),
                stand_ins,
                withheld: recipe.withheld,
                cache_of: cache.map(|_| name),
                egress: self.gate.for_steps(),
            };
            self.engine.build(build, self.progress).await?.map_err(recipe.failure)
        }
        .await;
        let cleared = file::remove_if_present(&shared).and(self.engine.remove_tree(&staged));
        let Some(cache) = cache else { return self.engine.tag(&built?, REPOSITORY, self.tag).await.and(cleared) };
        self.store(cache, &built?).await?;
        cache.drop_stale_layers().await;
        cleared
    }

    /// Gives an image of the cache our tag in the user's store.
    pub(super) async fn store(&self, cache: &dyn Cache, id: &str) -> Result<()> {
        self.progress.step("Storing the image");
        let (id, tagged) = (cache.copy_out(id).await?, reference(self.tag));
        // The image so far would stay behind with no name, since Podman does not know it for a parent.
        if self.engine.image_id(&tagged).await?.is_some_and(|so_far| so_far != id) {
            self.engine.untag(&tagged).await?;
        }
        self.engine.tag(&id, REPOSITORY, self.tag).await
    }
}

/// A build may have written there.
pub fn staged_context(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.records(name).join("build")
}
