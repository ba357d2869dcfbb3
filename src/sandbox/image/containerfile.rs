//! The Containerfile that a definition names. One that lies in a project is that repository's, and not the user's own.

use std::path::{Path, PathBuf};

use super::Maker;
use super::build::{Context, Recipe};
use crate::definition;
use crate::error::{Error, Result};
use crate::gate::review::View;
use crate::guest::layout;
use crate::host::file;
use crate::host::git::Git;
use crate::host::links::Trail;
use crate::sandbox::Sandbox;
use crate::sandbox::mount_source::MountCheck;

const MAX_CONTAINERFILE_BYTES: usize = 1 << 20;

pub struct Containerfile {
    pub text: String,
    directory: PathBuf,
    /// Of the project that it lies in.
    pub view: Option<View>,
}

impl Sandbox {
    /// git for the project, of this box or else of another, in which one of `places` lies.
    fn project_holding(&self, places: &[&PathBuf]) -> Result<Option<Git>> {
        let others = definition::names(&self.paths)?.into_iter().filter(|name| !name.is_throwaway());
        for name in [self.name.clone()].into_iter().chain(others) {
            let project = Self::new(&self.paths, &name).definition().ok().and_then(|definition| definition.project);
            let project = project.map(|project| file::resolved(&project.path));
            if let Some(project) = project.filter(|project| places.iter().any(|place| place.starts_with(project))) {
                return Git::of_box(&self.paths, &name, &project).map(Some);
            }
        }
        Ok(None)
    }

    /// Nothing is opened on a path that a box could redirect.
    pub(super) fn read_containerfile(&self, path: &Path) -> Result<Containerfile> {
        let missing = || {
            Error::new(format!("{} does not exist", path.display()))
                .hint("correct `containerfile:` with `litterbox edit`")
        };
        if MountCheck::new(&self.paths, None)?.written.iter().any(|place| file::leads_through(path, place)) {
            return Err(Error::new(format!("a box can write {}, so the host does not build from it", path.display()))
                .hint("read it, then copy it to a directory of your own"));
        }
        let real = path.canonicalize().map_err(|_| missing())?;
        let project = self.project_holding(&Trail::of(path).places().collect::<Vec<_>>())?;
        let view = project.map(|git| View::new(git, path)).transpose()?;
        let text = match &view {
            Some(view) => view.read_text(path, "the Containerfile")?,
            None => file::read_text(&real, MAX_CONTAINERFILE_BYTES)?.ok_or_else(missing)?,
        };
        Ok(Containerfile { text, directory: real.with_file_name(""), view })
    }
}

impl Maker<'_> {
    pub(super) async fn make_containerfile(&self, path: &Path) -> Result<()> {
        let Containerfile { text, directory, view } = &self.sandbox.read_containerfile(path)?;
        let context = match view {
            Some(view) => Context::Project(view, directory),
            None if self.sandbox.paths.holds_private_files(directory) => {
                self.progress.warn("the Containerfile's directory holds private files, so COPY sees none of it; give it a directory of its own");
                Context::Empty
            }
            None => Context::Users(directory),
        };
        // The Dockerfiles of Litterbox 0.5 make their user from these.
        let id = layout::USER_ID.to_string();
        let arguments =
            [("USER", "user"), ("UID", &id), ("GID", &id)].map(|(name, it)| (name.to_owned(), it.to_owned()));
        self.build_file(Recipe { context, arguments: arguments.to_vec(), ..Recipe::of(text) }).await
    }
}
