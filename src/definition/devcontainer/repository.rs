//! Reads hostile input: a repository's files, none of which may lie outside it.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};

use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::text;

const MAX_FILE_BYTES: u64 = 1 << 20;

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

/// The real path of `what`, which must lie in `project`.
pub fn inside(project: &Path, path: &Path, what: &str) -> Result<PathBuf> {
    let real = path.canonicalize().context(format_args!("cannot find {what} {}", path.display()))?;
    match real.starts_with(project) {
        true => Ok(real),
        false => Err(Error::new(format!("{what} {} is outside the project {}", path.display(), project.display()))
            .hint("move it into the project; a link that leads out is refused too")),
    }
}

/// A file's bytes, and whether it is executable.
pub fn read(project: &Path, path: &Path, what: &str) -> Result<(Vec<u8>, bool)> {
    let real = inside(project, path, what)?;
    // A link planted since the check must fail, and a pipe must not block.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let opened = rustix::fs::openat2(rustix::fs::CWD, &real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    let file = File::from(opened.context(path.display())?);
    let found = file.metadata().context(path.display())?;
    if !found.is_file() || found.len() > MAX_FILE_BYTES {
        return Err(Error::new(format!("{what} {} is not a plain file of at most 1 MB", path.display())));
    }
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).context(path.display())?;
    Ok((bytes, found.permissions().mode() & 0o100 != 0))
}

pub fn read_text(project: &Path, path: &Path, what: &str) -> Result<String> {
    text::decode(&read(project, path, what)?.0).ok_or_else(|| Error::new(format!("{} is not text", path.display())))
}
