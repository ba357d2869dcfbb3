//! The Containerfile that a definition names. One that lies in a project is that repository's, and not the user's own.

use std::path::{Path, PathBuf};

use super::Maker;
use super::build::{Context, Recipe};
use crate::definition;
use crate::error::{Error, Result};
use crate::host::file;
use crate::host::git::Git;
use crate::host::links::Trail;
use crate::project::View;
use crate::project::live::guards::hidden;
use crate::protocol::layout;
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
    /// Of the project, of this box or else of another, that `path` lies in. The rest of its repository counts too.
    fn view_holding(&self, path: &Path) -> Result<Option<View>> {
        let (trail, others) = (Trail::of(path), definition::names(&self.paths)?);
        let holds = |directory: &Path| trail.places().any(|place| place.starts_with(directory));
        for name in [&self.name].into_iter().chain(others.iter().filter(|name| !name.is_throwaway())) {
            let other = Self::new(&self.paths, name);
            let Some(project) = other.definition().ok().and_then(|definition| definition.project) else { continue };
            if holds(&file::resolved(&project.path)) {
                return other.view(&project, path).map(Some);
            }
            // A home that is itself a repository is still the user's own.
            let whole = Git::of_box(&self.paths, name, &project.path).ok().and_then(|git| git.at_top());
            if let Some(git) =
                whole.filter(|it| holds(it.directory()) && !self.paths.holds_private_files(it.directory()))
            {
                return View::new(git, path, hidden(&project)?).map(Some);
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
        let view = self.view_holding(path)?;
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
