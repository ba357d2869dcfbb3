//! Makes the private copy, and its first base, in one pass over the project.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{OFlags, fstat};

use super::lineage::Lineage;
use super::manifest::{self, Files, Known, Manifest};
use super::store::{self, MAX_TEXT_BYTES};
use super::tree::{self, Stamp, Tree};
use super::{COPY, Entry, Held, Ignores, Kind, Review, bytes_of, origin, path_of, shown, supply, walk};
use crate::backend;
use crate::definition::project::Project;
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

/// Makes the copy unless the box has one. Returns the ignored paths that stayed behind.
pub fn create(paths: &Paths, name: &BoxName, project: &Project, git: &Git) -> Result<Vec<PathBuf>> {
    let (directory, _lock) = (paths.review(name), super::lock(paths, name)?);
    if super::exists(paths, name) {
        // With a damaged record the box can still be entered, and its work got out.
        let is_readable = manifest::project_of(&directory).is_ok();
        return if is_readable { origin::follow(paths, name, &project.path) } else { Ok(()) }.map(|()| Vec::new());
    }
    let partial = super::partial(paths, name);
    backend::of_box(paths, name).remove_tree(&partial)?;
    file::create_private_dir(&partial)?;
    let make = || {
        let (mut manifest, left_behind) = fill(&partial, project, git)?;
        super::git::add_repository(git, &partial.join(COPY))?;
        let review = Review::at(paths, name, partial.clone(), project.path.clone(), Ok(git.clone()));
        manifest.lineage = Lineage::first(&review.copy()?);
        review.supply_first(&mut manifest, project)?;
        review.save_manifest(&manifest)?;
        review.note_host_branch()?;
        origin::record(&partial, &project.path)?;
        fs::rename(&partial, &directory).context(directory.display()).map(|()| left_behind)
    };
    let made = make();
    backend::of_box(paths, name).remove_tree(&partial).and(made)
}

struct Copier<'a> {
    host: &'a Tree,
    target: &'a Path,
    /// With its length.
    pack: Mutex<(BufWriter<File>, u64)>,
}

fn fill(directory: &Path, project: &Project, git: &Git) -> Result<(Manifest, Vec<PathBuf>)> {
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

    let included = supply::included(&host, &listing, &project.include)?;
    for parent in included.iter().filter_map(|(path, _)| path_of(path).parent()) {
        fs::create_dir_all(target.join(parent)).context("cannot make the private copy")?;
    }
    let supplied: Files = copier.copy_all(&included)?.into_iter().collect();
    crate::sync::lock(&copier.pack).0.flush().context("cannot make the private copy")?;
    let is_supplied =
        |path: &Path| supplied.contains_key(bytes_of(path)) || walk::has_inside(&supplied, bytes_of(path));
    let ignored = listing.held_back.into_iter().filter(|held| held.why == Held::Ignored && !is_supplied(&held.path));
    let left_behind = ignored.map(|held| held.path).collect();
    Ok((Manifest { files, supplied, ..Manifest::default() }, left_behind))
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
                    let failed = Err(error).context(format_args!("cannot copy {}", shown(path_of(path))));
                    return failed.map_err(|error| error.hint("make it readable, or ignore it"));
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
        let (pack, length) = &mut *crate::sync::lock(&self.pack);
        pack.write_all(bytes)?;
        *length += size;
        Ok(Entry { kind, size, hash, packed_at: Some(*length - size) })
    }
}
