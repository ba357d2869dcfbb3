//! What a box's image is made from. A Containerfile that lies in a project is that repository's, and not the user's own.

use std::path::Path;

use super::Sandbox;
use super::mount_source::MountCheck;
use crate::definition::devcontainer::Import;
use crate::definition::{self, Definition, Source};
use crate::error::{Error, Result};
use crate::host::file;
use crate::host::git::Git;
use crate::host::links::Trail;
use crate::image::{Containerfile, Maker};
use crate::project::View;
use crate::project::live::guards::hidden;
use crate::text;

const MAX_CONTAINERFILE_BYTES: usize = 1 << 20;

/// Changes when a rebuild would follow different instructions.
pub(super) fn fingerprint(sandbox: &Sandbox, source: &Source) -> Result<String> {
    let instructions = match source {
        Source::Containerfile(path) => read_containerfile(sandbox, path)?.text,
        Source::Devcontainer(_) => Import::load(&sandbox.paths, &sandbox.name)?.fingerprint(),
        Source::Image(_) | Source::Template(_) | Source::HostSystem => String::new(),
    };
    Ok(text::digest(format!("{source}{instructions}")))
}

/// Whether a repository, and not the user, says how the image is made.
pub fn is_foreign(sandbox: &Sandbox, source: &Source) -> bool {
    match source {
        Source::Devcontainer(_) => true,
        Source::Containerfile(path) => !read_containerfile(sandbox, path).is_ok_and(|file| file.view.is_none()),
        Source::Image(_) | Source::Template(_) | Source::HostSystem => false,
    }
}

pub(super) async fn make(sandbox: &Sandbox, source: &Source, maker: &Maker<'_>) -> Result<()> {
    match source {
        Source::HostSystem => Err(Error::new("a box with `host_system` has no image to make")),
        Source::Image(image) => maker.make_copy(image).await,
        Source::Template(template) => maker.make_template(*template).await,
        Source::Devcontainer(_) => maker.make_devcontainer().await,
        Source::Containerfile(path) => maker.make_containerfile(&read_containerfile(sandbox, path)?).await,
    }
}

/// Of the project, of this box or else of another, that `path` lies in. The rest of its repository counts too.
fn view_holding(sandbox: &Sandbox, path: &Path) -> Result<Option<View>> {
    let (trail, others) = (Trail::of(path), definition::names(&sandbox.paths)?);
    let holds = |directory: &Path| trail.places().any(|place| place.starts_with(directory));
    for name in [&sandbox.name].into_iter().chain(others.iter().filter(|name| !name.is_throwaway())) {
        let Some(project) = Definition::load(&sandbox.paths, name).ok().and_then(|definition| definition.project)
        else {
            continue;
        };
        if holds(&file::resolved(&project.path)) {
            return View::of(&sandbox.paths, name, &project, path).map(Some);
        }
        // A home that is itself a repository is still the user's own.
        let whole = Git::of_box(&sandbox.paths, name, &project.path).ok().and_then(|git| git.at_top());
        if let Some(git) =
            whole.filter(|it| holds(it.directory()) && !sandbox.paths.holds_private_files(it.directory()))
        {
            return View::new(git, path, hidden(&project)?).map(Some);
        }
    }
    Ok(None)
}

/// Nothing is opened on a path that a box could redirect.
fn read_containerfile(sandbox: &Sandbox, path: &Path) -> Result<Containerfile> {
    let missing = || {
        Error::new(format!("{} does not exist", path.display())).hint("correct `containerfile:` with `litterbox edit`")
    };
    if MountCheck::new(&sandbox.paths, None)?.written.iter().any(|place| file::leads_through(path, place)) {
        return Err(Error::new(format!("a box can write {}, so the host does not build from it", path.display()))
            .hint("read it, then copy it to a directory of your own"));
    }
    let real = path.canonicalize().map_err(|_| missing())?;
    let view = view_holding(sandbox, path)?;
    let text = match &view {
        Some(view) => view.read_text(path, "the Containerfile")?,
        None => file::read_text(&real, MAX_CONTAINERFILE_BYTES)?.ok_or_else(missing)?,
    };
    Ok(Containerfile { text, directory: real.with_file_name(""), view })
}
