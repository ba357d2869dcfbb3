//! The paths that `diff` and `apply` are limited to.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::shown;
use crate::cli::here;
use crate::definition;
use crate::error::Result;
use crate::host::file;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::{self, Change, Review};

/// Splits `[NAME] [PATH…]`. The first word is a path only if no box has that name, and it is plainly one.
pub fn name_and_paths(
    paths: &Paths,
    first: Option<OsString>,
    mut rest: Vec<PathBuf>,
) -> Result<(BoxName, Vec<PathBuf>)> {
    let Some(first) = first else { return Ok((here::chosen_box(paths, None)?, rest)) };
    let name = first.to_string_lossy().parse::<BoxName>();
    let is_box = name.as_ref().is_ok_and(|name| definition::exists(paths, name) || paths.review(name).exists());
    let is_path = |here: &BoxName| {
        name.is_err()
            || [Path::new("."), &paths.private_copy(here)].iter().any(|root| project::has_path(root, first.as_ref()))
    };
    match (!is_box).then(|| here::chosen_box(paths, None).ok()).flatten().filter(is_path) {
        Some(here) => {
            rest.insert(0, first.into());
            Ok((here, rest))
        }
        None => Ok((here::chosen_box(paths, Some(name?))?, rest)),
    }
}

/// Empty if it takes all.
pub struct Selection(pub Vec<PathBuf>);

impl Selection {
    /// A path starts at the top of the project, unless it is absolute or only the current directory has it.
    pub fn new(paths: &Paths, name: &BoxName, review: &Review, given: &[PathBuf]) -> Self {
        let (project, copy) = (review.project(), paths.private_copy(name));
        let here = file::place_in(project);
        let exists = |path: &Path| [project, &copy].iter().any(|root| project::has_path(root, path));
        let from_top = |given: &PathBuf| {
            let plain = file::tidied(given.strip_prefix(project).unwrap_or(given));
            let nearby = here.as_ref().map(|here| file::tidied(&here.join(given)));
            nearby.filter(|nearby| (plain.starts_with("..") || !exists(&plain)) && exists(nearby)).unwrap_or(plain)
        };
        Self(given.iter().map(from_top).collect())
    }

    pub fn names(wanted: &Path, change: &Change) -> bool {
        change.path.starts_with(wanted) || Path::new(&shown(&change.path)) == wanted
    }

    pub fn takes<'a>(&self, mut changes: impl Iterator<Item = &'a Change>) -> bool {
        self.0.is_empty() || changes.any(|change| self.0.iter().any(|wanted| Self::names(wanted, change)))
    }
}
