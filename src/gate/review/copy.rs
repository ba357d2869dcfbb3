//! Makes the private copy, and its first base, in one pass over the project.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use rustix::fs::{OFlags, fstat};

use super::manifest::{self, Known, Manifest};
use super::store::{self, MAX_TEXT_BYTES};
use super::tree::{self, Stamp, Tree};
use super::walk::{self, Listing};
use super::{COPY, Entry, Held, Ignores, Kind, ignores, path_of, shown};
use crate::definition::project::Project;
use crate::engine;
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::git::Git;
use crate::host::paths::Paths;
use crate::name::BoxName;

const MAX_THREADS: usize = 8;

/// The paths in the host's index. No ignore rule applies to them.
pub fn tracked_on_host(git: &Git) -> Result<BTreeMap<Vec<u8>, ()>> {
    let listed = git.ask(&["ls-files", "-z", "--recurse-submodules"])?;
    Ok(listed.split(|&byte| byte == 0).map(|path| (path.to_vec(), ())).collect())
}

/// Does nothing if the box has its copy.
pub fn create(paths: &Paths, name: &BoxName, project: &Project, git: &Git) -> Result<()> {
    let directory = paths.review(name);
    if super::exists(paths, name) {
        return match manifest::project_of(&directory)? {
            origin if origin == project.path => Ok(()),
            origin => Err(Error::new(format!("the private copy of {name} was made from {}", origin.display()))
                .hint("put that path back in the definition, or make another box for the new one")),
        };
    }
    let _lock = super::lock(paths, name)?;
    let partial = super::partial(paths, name);
    engine::box_files::remove_box_tree(&partial)?;
    file::create_private_dir(&partial)?;
    let made = fill(&partial, project, git).and_then(|()| super::git::add_repository(git, &partial.join(COPY)));
    let placed = made.and_then(|()| fs::rename(&partial, &directory).context(directory.display()));
    engine::box_files::remove_box_tree(&partial).and(placed)
}

struct Copier<'a> {
    host: &'a Tree,
    target: &'a Path,
    /// With its length.
    pack: Mutex<(BufWriter<File>, u64)>,
}

fn fill(directory: &Path, project: &Project, git: &Git) -> Result<()> {
    let (host, target) = (Tree::open(&project.path)?, directory.join(COPY));
    let listing = walk::list(&host, Path::new(""), &tracked_on_host(git)?, Some(&Ignores::of(git)?))?;
    for path in [Vec::new()].iter().chain(&listing.directories) {
        fs::create_dir(target.join(path_of(path))).context("cannot make the private copy")?;
    }
    let pack = File::create(directory.join(store::PACK)).context("cannot make the private copy")?;
    let copier =
        Copier { host: &host, target: &target, pack: Mutex::new((BufWriter::with_capacity(1 << 20, pack), 0)) };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let parts: Vec<Result<Vec<_>>> = std::thread::scope(|scope| {
        let chunks = listing.files.chunks(listing.files.len().div_ceil(threads).max(1));
        let workers: Vec<_> = chunks.map(|files| scope.spawn(|| copier.copy_all(files))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap_or_else(|_| Err(Error::new("the copy failed")))).collect()
    });
    let files = parts.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();

    let included = included(&host, &listing, &project.include)?;
    for parent in included.iter().filter_map(|(path, _)| path_of(path).parent()) {
        fs::create_dir_all(target.join(parent)).context("cannot make the private copy")?;
    }
    copier.copy_all(&included)?;
    copier.pack.lock().unwrap_or_else(PoisonError::into_inner).0.flush().context("cannot make the private copy")?;
    Manifest { files }.save(directory)?;
    manifest::set_project(directory, &project.path)
}

/// The ignored files that the user listed.
fn included(host: &Tree, listing: &Listing, patterns: &[String]) -> Result<Vec<(Vec<u8>, Stamp)>> {
    let wanted = ignores::matcher(Path::new(""), patterns.iter().map(String::as_str))?;
    let is_wanted = |path: &Path, is_dir| wanted.matched_path_or_any_parents(path, is_dir).is_ignore();
    let mut files = Vec::new();
    for path in listing.held_back.iter().filter(|held| held.why == Held::Ignored).map(|held| &held.path) {
        if is_wanted(path, true)
            || patterns.iter().any(|pattern| Path::new(pattern.trim_start_matches('/')).starts_with(path))
        {
            match host.beneath(path, OFlags::RDONLY).and_then(fstat) {
                Ok(stat) if tree::kind_of(&stat).is_some() => {
                    files.push((super::bytes_of(path).to_vec(), Stamp::of(&stat)))
                }
                _ => files.extend(walk::list(host, path, &BTreeMap::<_, ()>::new(), None)?.files),
            }
        }
    }
    files.retain(|(path, _)| is_wanted(path_of(path), false));
    Ok(files)
}

impl Copier<'_> {
    fn copy_all(&self, files: &[(Vec<u8>, Stamp)]) -> Result<Vec<(Vec<u8>, Known)>> {
        let mut known = Vec::with_capacity(files.len());
        for (path, stamp) in files {
            let on_host = stamp.settled();
            match self.copy(path_of(path)) {
                Ok((entry, in_copy)) => known.push((path.clone(), Known { entry, in_copy: Some(in_copy), on_host })),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => {
                    return Err(Error::new(format!("cannot copy {}: {error}", shown(path_of(path))))
                        .hint("make it readable, or ignore it"));
                }
            }
        }
        Ok(known)
    }

    fn copy(&self, path: &Path) -> io::Result<(Entry, Stamp)> {
        let target = self.target.join(path);
        let mut source = match self.host.beneath(path, OFlags::RDONLY) {
            Err(rustix::io::Errno::LOOP) => {
                let link = self.host.link_target(path)?;
                std::os::unix::fs::symlink(path_of(&link), &target)?;
                return Ok((self.pack(Kind::Link, &link)?, Stamp::of(&rustix::fs::lstat(&target)?)));
            }
            other => File::from(other?),
        };
        let stat = fstat(&source)?;
        let kind = tree::kind_of(&stat).ok_or(io::ErrorKind::NotFound)?;
        let mut copy = File::options().write(true).create_new(true).mode(stat.st_mode & 0o777).open(&target)?;
        let entry = if stat.st_size as u64 > MAX_TEXT_BYTES {
            // This reflinks where the file system can.
            io::copy(&mut source, &mut copy)?;
            store::measure(kind, File::open(&target)?, io::sink())?
        } else {
            let mut bytes = Vec::with_capacity(stat.st_size as usize + 1);
            source.take(MAX_TEXT_BYTES).read_to_end(&mut bytes)?;
            copy.write_all(&bytes)?;
            self.pack(kind, &bytes)?
        };
        Ok((entry, Stamp::of(&fstat(&copy)?)))
    }

    fn pack(&self, kind: Kind, bytes: &[u8]) -> io::Result<Entry> {
        let (hash, size) = (blake3::hash(bytes).into(), bytes.len() as u64);
        let (pack, length) = &mut *self.pack.lock().unwrap_or_else(PoisonError::into_inner);
        pack.write_all(bytes)?;
        *length += size;
        Ok(Entry { kind, size, hash, packed_at: Some(*length - size) })
    }
}
