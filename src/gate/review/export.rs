//! Copies what a build may see of a project: nothing that the host ignores, and no link that leads out.
//!
//! Reads hostile input: a box may be writing the project.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{OFlags, fstat};
use rustix::io::Errno;

use super::tree::{self, Tree};
use super::{Ignores, Kind, copy, path_of, shown, walk};
use crate::error::{Context, Error, Result};
use crate::host::git::Git;

const MAX_CONTEXT_BYTES: u64 = 8 << 30;

/// Makes `target` a copy of the directory `start` of `project`.
pub fn export(git: &Git, start: &Path, target: &Path) -> Result<()> {
    let project = git.directory();
    let host = Tree::open(project)?;
    let doing = |path: &Path| format!("cannot copy {} for the build", shown(&project.join(path)));
    host.beneath(start, OFlags::DIRECTORY).context(doing(start))?;
    if start.iter().any(walk::is_git_name) {
        return Err(Error::new(format!("{}: it is a git directory", doing(start))));
    }
    let listing = walk::list(&host, start, &copy::tracked_on_host(git)?, Some(&Ignores::of(git)?))?;
    if listing.files.iter().map(|(_, stamp)| stamp.size).fold(0, u64::saturating_add) > MAX_CONTEXT_BYTES {
        return Err(Error::new(format!("the build context is larger than {} GB", MAX_CONTEXT_BYTES >> 30))
            .hint("have git ignore the large files"));
    }
    let place = |path: &Path| path.strip_prefix(start).map(|inside| target.join(inside)).context(doing(path));
    for path in [start].into_iter().chain(listing.directories.iter().map(|path| path_of(path))) {
        let directory = place(path)?;
        let made = fs::create_dir_all(&directory);
        made.and_then(|()| fs::set_permissions(&directory, Permissions::from_mode(0o755))).context(doing(path))?;
    }
    let mut links = Vec::new();
    for (path, stamp) in &listing.files {
        let (path, to) = (path_of(path), place(path_of(path))?);
        match host.beneath(path, OFlags::RDONLY) {
            Err(Errno::LOOP) => {
                host.link_target(path).and_then(|link| symlink(path_of(&link), &to)).context(doing(path))?;
                links.push(to);
            }
            source => copy_file(source.context(doing(path))?.into(), stamp.size, &to).context(doing(path))?,
        }
    }
    let root = target.canonicalize().context(doing(start))?;
    links.retain(|link| !link.canonicalize().is_ok_and(|real| real.starts_with(&root)));
    links.iter().try_for_each(fs::remove_file).context(doing(start))
}

fn copy_file(source: File, size: u64, to: &Path) -> io::Result<()> {
    let kind = tree::kind_of(&fstat(&source)?).ok_or(io::ErrorKind::NotFound)?;
    let mut copy = File::create_new(to)?;
    io::copy(&mut source.take(size), &mut copy)?;
    copy.set_permissions(Permissions::from_mode(if kind == Kind::Executable { 0o755 } else { 0o644 }))
}
