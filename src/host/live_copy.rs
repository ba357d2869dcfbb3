//! Copies directories that a running box may be writing, with their owners, modes, times, links and attributes.
//!
//! Reads hostile input. `cp` would follow a link that the box puts in a directory's place meanwhile, and copy the
//! user's files. Here each directory is opened through no link, and each entry relative to that.
//!
//! Further passes copy what has changed since. One that finds nothing proves that the copy is the state of one moment.

use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};

use rustix::fs::{
    self, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Stat, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;

use super::file;
use crate::error::{Context, Error, Result};
use crate::sync::lock;
use crate::text;

const MAX_PASSES: usize = 4;
const MAX_THREADS: usize = 8;
const MAX_ENTRIES: usize = 10_000_000;
const MAX_PATH_BYTES: usize = 256 << 20;
const MAX_NAMED: usize = 5;
/// The kernel's limit on an attribute, and on the list of their names.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;
const READING: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK);

/// A directory, and the one that becomes its copy.
pub type Pair = (PathBuf, PathBuf);

/// A pair's number, and a directory beneath it.
type Place = (usize, PathBuf);

/// An entry's device, inode, size and time of change. Only the first two count for a directory.
type Stamp = (u64, u64, i64, i64, u64);

#[allow(clippy::unnecessary_cast)]
fn stamp(stat: &Stat) -> Stamp {
    let (device, inode) = (stat.st_dev as u64, stat.st_ino as u64);
    let of_file = (device, inode, stat.st_size as i64, stat.st_ctime as i64, stat.st_ctime_nsec as u64);
    if kind(stat).is_dir() { (device, inode, -1, 0, 0) } else { of_file }
}

fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

#[derive(Default)]
struct Work {
    waiting: Vec<Place>,
    busy: usize,
    failure: Option<Error>,
}

#[derive(Default)]
struct Copier {
    roots: Vec<(OwnedFd, OwnedFd)>,
    /// What each directory's copy has. `None` for an entry that could not be copied as it was listed.
    copied: Mutex<HashMap<Place, HashMap<CString, Option<Stamp>>>>,
    /// The files with several names that this pass has copied, by device and inode.
    linked: Mutex<HashMap<(u64, u64), (Stamp, Place)>>,
    entries: AtomicUsize,
    path_bytes: AtomicUsize,
    cannot_share_blocks: AtomicBool,
    changing: Mutex<Vec<String>>,
    work: Mutex<Work>,
    more_work: Condvar,
}

/// Whatever a copy's directory held before is removed. No box may be using that one.
/// Returns the first few paths that were still changing in the last pass, safe to show.
pub fn run(pairs: &[Pair]) -> Result<Vec<String>> {
    let mut copier = Copier::default();
    for (from, to) in pairs {
        file::create_private_dir(to)?;
        let held = std::fs::read_dir(to).context(to.display())?;
        held.flatten().try_for_each(|entry| file::remove_if_present(&entry.path()))?;
        let open = |path: &Path| File::open(path).map(OwnedFd::from).context(path.display());
        copier.roots.push((open(from)?, open(to)?));
    }
    let mut changing = Vec::new();
    for _ in 0..MAX_PASSES {
        changing = copier.pass()?;
        if changing.is_empty() {
            break;
        }
    }
    Ok(changing)
}

/// What the box causes by removing or replacing an entry, or by holding a lease on it.
fn is_race(error: &io::Error) -> bool {
    let races = [Errno::NOENT, Errno::NOTDIR, Errno::LOOP, Errno::NXIO, Errno::AGAIN, Errno::STALE];
    Errno::from_io_error(error).is_some_and(|number| races.contains(&number))
}

fn open_beneath(root: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    fs::openat2(root, Path::new(".").join(path), READING | OFlags::DIRECTORY, Mode::empty(), resolve)
}

impl Copier {
    fn pass(&mut self) -> Result<Vec<String>> {
        (self.linked, self.entries, self.path_bytes) = Default::default();
        lock(&self.work).waiting = (0..self.roots.len()).map(|pair| (pair, PathBuf::new())).collect();
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(|| self.take_work()))));
        lock(&self.work).failure.take().map_or_else(|| Ok(std::mem::take(&mut *lock(&self.changing))), Err)
    }

    fn note_change(&self, path: &Path) {
        let changing = &mut *lock(&self.changing);
        changing.extend((changing.len() < MAX_NAMED).then(|| text::line(&path.to_string_lossy(), 200)));
    }

    fn take_work(&self) {
        loop {
            let must_wait = |work: &mut Work| work.waiting.is_empty() && work.busy > 0;
            let mut work =
                self.more_work.wait_while(lock(&self.work), must_wait).unwrap_or_else(PoisonError::into_inner);
            let Some(place) = work.waiting.pop().filter(|_| work.failure.is_none()) else { return };
            work.busy += 1;
            drop(work);
            let beneath = self
                .copy_directory(&place)
                .or_else(|error| is_race(&error).then(|| self.note_change(&place.1)).map(|()| Vec::new()).ok_or(error));
            let mut work = lock(&self.work);
            work.busy -= 1;
            match beneath.context(format_args!("cannot copy ./{}", text::line(&place.1.to_string_lossy(), 200))) {
                Ok(beneath) => work.waiting.extend(beneath),
                Err(error) => work.failure = Some(error),
            }
            self.more_work.notify_all();
        }
    }

    /// Returns the directories in it.
    fn copy_directory(&self, place @ (pair, path): &Place) -> io::Result<Vec<Place>> {
        let (from, to) = (open_beneath(&self.roots[*pair].0, path)?, open_beneath(&self.roots[*pair].1, path)?);
        let mut listed = Vec::new();
        for entry in fs::Dir::read_from(&from)? {
            listed.extend(Some(entry?.file_name().to_owned()).filter(|name| ![c".", c".."].contains(&&**name)));
            if self.entries.fetch_add(1, Ordering::Relaxed) > MAX_ENTRIES {
                return Err(io::Error::other(format!("the box has more than {MAX_ENTRIES} files")));
            }
        }
        let mut before = lock(&self.copied).remove(place).unwrap_or_default();
        let (mut now, mut beneath, mut changed) = (HashMap::with_capacity(listed.len()), Vec::new(), None);
        for name in listed {
            let stat = match fs::statat(&from, &name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => {
                    changed = Some(name);
                    continue;
                }
                other => other?,
            };
            // A listing that is being changed can have a name twice.
            let (had, mut has) = (now.remove(&name).or_else(|| before.remove(&name)), Some(stamp(&stat)));
            let inner = || (*pair, path.join(OsStr::from_bytes(name.to_bytes())));
            if had != Some(has) {
                had.iter().try_for_each(|_| self.remove(&to, &name, &inner()))?;
                match self.copy_entry(&from, &to, &name, &stat, inner) {
                    Err(error) if is_race(&error) => has = None,
                    other => other?,
                }
                changed = Some(name.clone());
            }
            beneath.extend((kind(&stat).is_dir() && has.is_some()).then(|| self.counted(inner())).transpose()?);
            now.insert(name, has);
        }
        for gone in before.into_keys() {
            self.remove(&to, &gone, &(*pair, path.join(OsStr::from_bytes(gone.to_bytes()))))?;
            changed = Some(gone);
        }
        lock(&self.copied).insert(place.clone(), now);
        changed.iter().for_each(|name| self.note_change(&path.join(OsStr::from_bytes(name.to_bytes()))));
        copy_metadata(&from, &to, &fs::fstat(&from)?).map(|()| beneath)
    }

    /// For a path that is kept in memory.
    fn counted(&self, place: Place) -> io::Result<Place> {
        match self.path_bytes.fetch_add(place.1.as_os_str().len(), Ordering::Relaxed) > MAX_PATH_BYTES {
            true => Err(io::Error::other(format!("the paths of the box's files take over {MAX_PATH_BYTES} bytes"))),
            false => Ok(place),
        }
    }

    fn remove(&self, directory: &OwnedFd, name: &CStr, place @ (pair, path): &Place) -> io::Result<()> {
        match fs::unlinkat(directory, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {
                let inside = lock(&self.copied).remove(place).unwrap_or_default();
                for inner in inside.into_keys() {
                    let opened = fs::openat(directory, name, READING | OFlags::DIRECTORY, Mode::empty())?;
                    self.remove(&opened, &inner, &(*pair, path.join(OsStr::from_bytes(inner.to_bytes()))))?;
                }
                Ok(fs::unlinkat(directory, name, AtFlags::REMOVEDIR)?)
            }
            Err(Errno::NOENT) => Ok(()),
            other => Ok(other?),
        }
    }

    fn copy_entry(
        &self,
        from: &OwnedFd,
        to: &OwnedFd,
        name: &CStr,
        stat: &Stat,
        place: impl Fn() -> Place,
    ) -> io::Result<()> {
        match kind(stat) {
            FileType::Directory => return Ok(fs::mkdirat(to, name, Mode::RWXU)?),
            FileType::RegularFile if stat.st_nlink == 1 => return self.copy_file(from, to, name),
            FileType::RegularFile => {
                let now @ (device, inode, ..) = stamp(stat);
                let twin = lock(&self.linked).get(&(device, inode)).cloned();
                let link = |(then, (pair, path)): (Stamp, Place)| {
                    let directory = open_beneath(&self.roots[pair].1, path.parent()?).ok()?;
                    fs::linkat(directory, path.file_name()?, to, name, AtFlags::empty()).ok().map(|()| then)
                };
                match twin.and_then(link) {
                    Some(then) if then == now => {}
                    // It has been written since, or is another file by now. The next pass takes it anew.
                    Some(_) => return Err(Errno::STALE.into()),
                    None => {
                        self.copy_file(from, to, name)?;
                        lock(&self.linked).insert((device, inode), (now, self.counted(place())?));
                    }
                }
                return Ok(());
            }
            FileType::Symlink => {
                let target = fs::readlinkat(from, name, Vec::new());
                fs::symlinkat(target.map_err(|it| if it == Errno::INVAL { Errno::STALE } else { it })?, to, name)?;
            }
            // The device 0:0 is how a container's layer says that a file of its image is deleted.
            kind @ (FileType::Fifo | FileType::CharacterDevice) if stat.st_rdev == 0 => {
                fs::mknodat(to, name, kind, Mode::from_raw_mode(stat.st_mode), 0)?;
            }
            // A socket means nothing without its program.
            _ => return Ok(()),
        }
        let (user, group) = (Uid::from_raw(stat.st_uid), Gid::from_raw(stat.st_gid));
        fs::chownat(to, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(fs::utimensat(to, name, &times(stat), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    fn copy_file(&self, from: &OwnedFd, to: &OwnedFd, name: &CStr) -> io::Result<()> {
        let source = File::from(fs::openat(from, name, READING | OFlags::NOCTTY, Mode::empty())?);
        let stat = Some(fs::fstat(&source)?).filter(|stat| kind(stat).is_file()).ok_or(Errno::STALE)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let copy = File::from(fs::openat(to, name, flags, Mode::RUSR | Mode::WUSR)?);
        if stat.st_size > 0 && !self.share_blocks(&source, &copy) {
            copy_content(&source, &copy, &stat)?;
        }
        copy_metadata(&source, &copy, &stat)
    }

    fn share_blocks(&self, source: &File, copy: &File) -> bool {
        let shared = (!self.cannot_share_blocks.load(Ordering::Relaxed)).then(|| fs::ioctl_ficlone(copy, source));
        self.cannot_share_blocks.fetch_or(shared == Some(Err(Errno::OPNOTSUPP)), Ordering::Relaxed);
        shared == Some(Ok(()))
    }
}

/// Holes stay holes, since they cost a box nothing.
fn copy_content(mut source: &File, mut copy: &File, stat: &Stat) -> io::Result<()> {
    let (size, mut end) = (stat.st_size as u64, 0);
    if stat.st_blocks as u64 * 512 >= size {
        return io::copy(&mut source.take(size), &mut copy).map(drop);
    }
    while let Some(start) = fs::seek(source, fs::SeekFrom::Data(end)).ok().filter(|start| *start < size) {
        end = fs::seek(source, fs::SeekFrom::Hole(start))?.clamp(start + 1, size);
        source.seek(SeekFrom::Start(start)).and(copy.seek(SeekFrom::Start(start)))?;
        io::copy(&mut source.take(end - start), &mut copy)?;
    }
    copy.set_len(size)
}

fn times(stat: &Stat) -> Timestamps {
    let last_modification = Timespec { tv_sec: stat.st_mtime as _, tv_nsec: stat.st_mtime_nsec as _ };
    Timestamps { last_access: last_modification, last_modification }
}

/// In this order, since a new owner takes set-id bits and capabilities away.
fn copy_metadata(source: impl std::os::fd::AsFd, copy: impl std::os::fd::AsFd, stat: &Stat) -> io::Result<()> {
    fs::fchown(&copy, Some(Uid::from_raw(stat.st_uid)), Some(Gid::from_raw(stat.st_gid)))?;
    fs::fchmod(&copy, Mode::from_raw_mode(stat.st_mode))?;
    if fs::flistxattr_query(&source).is_ok_and(|length| length > 0) {
        let mut buffers = [const { std::mem::MaybeUninit::<u8>::uninit() }; 2 * MAX_ATTRIBUTE_BYTES];
        let (names, value) = buffers.split_at_mut(MAX_ATTRIBUTE_BYTES);
        let names = fs::flistxattr(&source, names)?.0.split(|byte| *byte == 0);
        // A label is the host's to give.
        for name in names.filter(|name| !name.is_empty() && *name != b"security.selinux") {
            let Ok((value, _)) = fs::fgetxattr(&source, name, &mut *value) else { continue };
            // A layer needs those of `user`. Others may be beyond the power of a box's root.
            let set = fs::fsetxattr(&copy, name, value, XattrFlags::empty());
            set.or_else(|error| if name.starts_with(b"user.") { Err(error) } else { Ok(()) })?;
        }
    }
    Ok(fs::futimens(copy, &times(stat))?)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn sh(directory: &Path, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(directory).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    const DESCRIBE: &str =
        "find . -printf '%p %y %m %n %l %T@\n' | sort; find . -type f -size -9M -exec cksum {} + | sort";

    #[test]
    fn every_kind_of_file_arrives_and_a_later_pass_follows_every_kind_of_change() {
        let home = tempfile::tempdir().unwrap();
        let (from, to) = (home.path().join("from"), home.path().join("to"));
        sh(
            home.path(),
            "mkdir from to; cd from; mkdir -p a/b c; echo 1 >a/b/f; echo 2 >x; chmod 4751 x; ln x y; mkfifo p
            ln -s /etc link; touch -d 2001-01-01 a/b/f \"$(printf '\\377')\"; truncate -s 9G hole; echo end >>hole",
        );
        let open = |path: &Path| File::open(path).unwrap().into();
        let mut copier = Copier { roots: vec![(open(&from), open(&to))], ..Copier::default() };
        for change in
            ["", "mv a c/moved; echo 3 >a; rm link; mkdir link; echo 4 >link/f; echo more >>x", "rm -r c; ln -s a c"]
        {
            sh(&from, change);
            assert!(!copier.pass().unwrap().is_empty());
            assert_eq!(sh(&to, DESCRIBE), sh(&from, DESCRIBE));
            assert!(copier.pass().unwrap().is_empty());
        }
        assert_eq!(sh(&to, "tail -c 4 hole; test $(du -k hole | cut -f 1) -lt 100"), "end\n");
    }

    #[test]
    fn a_file_that_is_being_touched_is_not_copied_for_each_of_its_names() {
        let home = tempfile::tempdir().unwrap();
        sh(home.path(), "mkdir from; head -c 1M /dev/urandom >from/f; for i in $(seq 100); do ln from/f from/$i; done");
        let (file, is_done) = (File::open(home.path().join("from/f")).unwrap(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    file.set_modified(std::time::SystemTime::now()).unwrap();
                }
            });
            let outcome = run(&[(home.path().join("from"), home.path().join("to"))]);
            is_done.store(true, Ordering::Relaxed);
            outcome.unwrap();
        });
        assert_eq!(sh(home.path(), "ls to | wc -l; test $(du -sm to | cut -f 1) -lt 6"), "101\n");
    }

    #[test]
    fn paths_that_are_too_long_are_refused() {
        let home = tempfile::tempdir().unwrap();
        sh(
            home.path(),
            "mkdir from; for i in $(seq 20); do mkdir new; mv from new/$(printf %0250d 0); mv new from; done",
        );
        assert!(run(&[(home.path().join("from"), home.path().join("to"))]).unwrap_err().cause.contains("too long"));
    }

    #[test]
    fn a_directory_that_turns_into_a_link_leads_to_nothing_outside() {
        let home = tempfile::tempdir().unwrap();
        let at = |name: &str| home.path().join(name);
        sh(
            home.path(),
            "mkdir -p from/d/e outside/e; ln -s ../outside from/l
            for i in $(seq 50); do echo own >from/d/e/$i; echo secret >outside/e/$i; done",
        );
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    fs::renameat_with(fs::CWD, at("from/d"), fs::CWD, at("from/l"), fs::RenameFlags::EXCHANGE).unwrap();
                }
            });
            let outcomes: Vec<_> = (0..100).map(|number| run(&[(at("from"), at(&format!("to/{number}")))])).collect();
            is_done.store(true, Ordering::Relaxed);
            assert!(outcomes.into_iter().map(Result::unwrap).filter(|changing| !changing.is_empty()).count() > 0);
        });
        assert_eq!(sh(home.path(), "grep -rh . to | sort -u"), "own\n");
    }
}
