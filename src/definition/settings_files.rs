//! The files that decide what a box may do. People link them from their dotfiles, which may be some box's project.

use std::path::{Path, PathBuf};

use super::Definition;
use super::project::Mode;
use crate::error::{Error, Result};
use crate::host::links::Trail;
use crate::host::paths::Paths;
use crate::host::{file, git, ssh_config};

/// Definitions, lists and settings, with the directories in which a new one would count.
pub fn ours(paths: &Paths) -> Vec<PathBuf> {
    let mut files = ["config.yaml", "risky.yaml", "ssh_config", "osv"].map(|name| paths.config.join(name)).to_vec();
    for directory in [paths.definitions(), paths.config.join("lists")] {
        files.extend(directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        files.push(directory);
    }
    files
}

/// Those of ssh, git and Podman, which the gates and the engine obey.
fn borrowed(paths: &Paths) -> Vec<PathBuf> {
    const CONTAINERS_DEPTH: usize = 3;
    let mut files = [ssh_config::files(paths), git::settings_files().to_vec()].concat();
    files.push(paths.user_home.join(".ssh/known_hosts"));
    let mut level = vec![paths.config.with_file_name("containers")];
    for _ in 0..=CONTAINERS_DEPTH {
        let deeper = level.iter().flat_map(|directory| directory.read_dir()).flatten().flatten().map(|it| it.path());
        let deeper = deeper.collect();
        files.extend(std::mem::replace(&mut level, deeper));
    }
    files
}

/// The real places in `project` that hold such a file, or a link on the way to one.
pub fn places_in(paths: &Paths, project: &Path) -> Vec<PathBuf> {
    let trails: Vec<Trail> = ours(paths).iter().chain(&borrowed(paths)).map(|path| Trail::of(path)).collect();
    let mut places: Vec<PathBuf> =
        trails.iter().flat_map(Trail::places).filter(|it| it.starts_with(project)).cloned().collect();
    places.sort();
    places.dedup();
    places
}

/// Replaces such a file. A link stays a link.
pub fn replace(paths: &Paths, path: &Path, text: &str) -> Result<()> {
    file::write_atomic(&place_to_replace(paths, path)?, text.as_bytes(), file::PRIVATE)
}

/// The real path of such a file, unless replacing it there would hand it to a box.
pub fn place_to_replace(paths: &Paths, path: &Path) -> Result<PathBuf> {
    let real = file::resolved(path);
    // At the top of a shared project the file itself is the guard's mount point, and a new file would have no guard.
    for name in super::names(paths)?.iter().filter(|name| paths.control_socket(name).exists()) {
        let project = Definition::load(paths, name).ok().and_then(|definition| definition.project);
        if project.is_some_and(|it| it.mode == Mode::Shared && real.parent() == Some(&file::resolved(&it.path))) {
            let file = real.display();
            return Err(Error::new(format!("{name} is running, and could write {file} once it is replaced")).hint(
                format!("run `litterbox stop {name}` first, or keep the file in a subdirectory of the project"),
            ));
        }
    }
    Ok(real)
}
