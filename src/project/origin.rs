//! Follows a project that has been renamed or moved.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{manifest, records, undo};
use crate::error::{Error, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::name::BoxName;

const IDENTITY: &str = "identity";

/// Outlasts a move within a file system. An inode's number alone is soon given to another directory.
fn identity_of(directory: &Path) -> Option<(u64, SystemTime)> {
    let found = directory.metadata().ok()?;
    Some((found.ino(), found.created().ok()?))
}

pub(super) fn record(directory: &Path, project: &Path) -> Result<()> {
    records::save(&directory.join(IDENTITY), &identity_of(project))?;
    manifest::set_project(directory, project)
}

/// For a copy of version 1, and a project that has been cloned anew in its place.
pub(super) fn refresh(directory: &Path, project: &Path) {
    let now = identity_of(project);
    if now.is_some() && records::load(&directory.join(IDENTITY)).ok().flatten() != Some(now) {
        let _ = records::save(&directory.join(IDENTITY), &now);
    }
}

/// Where the box's project is now, if it has gone from its place and holds `here`.
pub fn moved_to(paths: &Paths, name: &BoxName, here: &Path) -> Option<PathBuf> {
    let directory = paths.review(name);
    manifest::project_of(&directory).ok().filter(|origin| !origin.exists())?;
    let identity: (u64, SystemTime) = records::load::<Option<_>>(&directory.join(IDENTITY)).ok()???;
    here.ancestors().find(|above| identity_of(above) == Some(identity)).map(Path::to_owned)
}

/// Makes `project` the copy's, if the one that it had is gone or is the same. The caller holds the review lock.
pub(super) fn follow(paths: &Paths, name: &BoxName, project: &Path) -> Result<()> {
    let directory = paths.review(name);
    let origin = manifest::project_of(&directory)?;
    if origin == project || !project.is_dir() {
        return Ok(());
    }
    let was = records::load::<Option<(u64, SystemTime)>>(&directory.join(IDENTITY)).ok().flatten().flatten();
    if origin.exists()
        && file::resolved(&origin) != file::resolved(project)
        && (was.is_none() || was != identity_of(project))
    {
        return Err(Error::new(format!("the private copy of {name} was made from {}", origin.display()))
            .hint("put that path back in the definition, or make another box for the new one"));
    }
    let above = origin.parent().map(file::resolved).unwrap_or_default();
    undo::follow(paths, &above.join(origin.file_name().unwrap_or_default()), &file::resolved(project))?;
    record(&directory, project)
}
