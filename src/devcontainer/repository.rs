//! Where a repository keeps its configurations.

use std::path::{Path, PathBuf};

use crate::host::file;

/// The configurations in the places that the specification names.
pub fn find(project: &Path) -> Vec<PathBuf> {
    let folder = project.join(".devcontainer");
    let nested = file::names_in(&folder).unwrap_or_default().into_iter().map(|name| folder.join(name));
    let mut found = vec![folder.join("devcontainer.json"), project.join(".devcontainer.json")];
    found.extend(nested.map(|folder| folder.join("devcontainer.json")));
    found.retain(|path| path.is_file());
    found
}

/// The directory that a configuration describes.
pub fn project_of(file: &Path) -> Option<&Path> {
    let folder = file.ancestors().skip(1).take(2).find(|folder| folder.ends_with(".devcontainer"));
    folder.unwrap_or(file).parent()
}
