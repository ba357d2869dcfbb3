//! Lists a tree without reading a file or following a link.
//!
//! Reads hostile input: the tree may be the box's, and may change meanwhile.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, DirEntry, FileType, OFlags, statat};
use rustix::io::Errno;

use super::tree::{self, Stamp, Tree};
use super::{Held, HeldBack, Ignores, bytes_of, generated, path_of};
use crate::error::{Error, Result};
use crate::host::file;

/// About three million files with paths of usual length.
const MAX_LISTING_BYTES: usize = 512 << 20;
const BYTES_PER_ENTRY: usize = 100;
/// These can hold credentials and hooks as `.git` does.
const OTHER_VERSION_CONTROL: [&[u8]; 5] = [b".hg", b".jj", b".sl", b".svn", b".bzr"];
const MAX_DEPTH: usize = 64;
const MAX_PATH_BYTES: usize = 2048;

/// Also the spellings that case-folding, HFS+ and NTFS take for `.git`.
pub fn is_git_name(component: &OsStr) -> bool {
    let bytes = component.as_encoded_bytes();
    if bytes.first().is_some_and(|first| first.is_ascii() && !b".gG".contains(first)) {
        return false;
    }
    let name = component.to_string_lossy().to_lowercase().replace(crate::text::is_deceptive, "");
    matches!(name.split([':', '\\']).next().unwrap_or_default().trim_end_matches(['.', ' ']), ".git" | "git~1")
}

/// Nothing in such a directory crosses, either way.
pub fn is_version_control(component: &OsStr) -> bool {
    is_git_name(component)
        || OTHER_VERSION_CONTROL.iter().any(|it| it.eq_ignore_ascii_case(component.as_encoded_bytes()))
}

#[derive(Default)]
pub struct Listing {
    /// Regular files and links.
    pub files: Vec<(Vec<u8>, Stamp)>,
    /// Parents come first.
    pub directories: Vec<Vec<u8>>,
    pub held_back: Vec<HeldBack>,
}

/// Which directories are listed although they look generated.
#[derive(Clone, Copy)]
pub struct Generated<'a> {
    /// With all that is in them.
    pub is_wanted: &'a dyn Fn(&Path) -> bool,
    pub is_in_git: &'a dyn Fn(&[u8]) -> bool,
}

struct Walk<'a, T> {
    tree: &'a Tree,
    tracked: &'a BTreeMap<Vec<u8>, T>,
    ignores: Option<&'a Ignores>,
    generated: Option<Generated<'a>>,
    listing: Listing,
    bytes: usize,
}

/// Everything beneath `start`. No ignore rule applies to a path in `tracked`.
pub fn list<T>(
    tree: &Tree,
    start: &Path,
    tracked: &BTreeMap<Vec<u8>, T>,
    ignores: Option<&Ignores>,
) -> Result<Listing> {
    Walk { tree, tracked, ignores, generated: None, listing: Listing::default(), bytes: 0 }.from(start)
}

/// The whole tree, without what is ignored or generated.
pub fn list_work<T>(
    tree: &Tree,
    tracked: &BTreeMap<Vec<u8>, T>,
    ignores: &Ignores,
    generated: Generated,
) -> Result<Listing> {
    let (ignores, generated) = (Some(ignores), Some(generated));
    Walk { tree, tracked, ignores, generated, listing: Listing::default(), bytes: 0 }.from(Path::new(""))
}

pub fn has_inside<T>(paths: &BTreeMap<Vec<u8>, T>, directory: &[u8]) -> bool {
    let inside = [directory, b"/"].concat();
    let mut after = paths.range::<[u8], _>((Bound::Included(&inside[..]), Bound::Unbounded));
    after.next().is_some_and(|(first, _)| first.starts_with(&inside))
}

impl<T> Walk<'_, T> {
    fn from(mut self, start: &Path) -> Result<Listing> {
        self.directory(bytes_of(start), 0)?;
        self.listing.files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(self.listing)
    }

    fn hold(&mut self, path: &[u8], why: Held) {
        self.listing.held_back.push(HeldBack { path: path_of(path).to_owned(), why });
    }

    fn is_tracked(&self, path: &[u8], is_dir: bool) -> bool {
        if is_dir { has_inside(self.tracked, path) } else { self.tracked.contains_key(path) }
    }

    fn is_bare_repository(&self, path: &[u8]) -> bool {
        !self.is_tracked(path, true) && ["HEAD", "objects"].iter().all(|part| self.tree.has(&path_of(path).join(part)))
    }

    fn is_ignored(&self, path: &[u8], is_dir: bool) -> bool {
        !self.is_tracked(path, is_dir) && self.ignores.is_some_and(|ignores| ignores.covers(path_of(path), is_dir))
    }

    fn directory(&mut self, path: &[u8], depth: usize) -> Result<()> {
        let opened = self.tree.beneath(path_of(path), OFlags::DIRECTORY).and_then(|fd| Ok((Dir::read_from(&fd)?, fd)));
        let Ok((entries, fd)) = opened else {
            self.hold(path, Held::Unreadable);
            return Ok(());
        };
        let mut found = Vec::new();
        for entry in entries {
            let Ok(entry) = entry else {
                self.hold(path, Held::Unreadable);
                break;
            };
            self.bytes += BYTES_PER_ENTRY + path.len() + entry.file_name().count_bytes();
            if self.bytes > MAX_LISTING_BYTES {
                return Err(Error::new("the project has too many files to list").hint("ignore or remove some"));
            }
            if !entry.file_name().to_str().is_ok_and(|name| name == "." || name == ".." || file::is_temporary(name)) {
                found.push(entry);
            }
        }
        let outer = self.generated;
        if let Some(rule) = outer.filter(|_| depth > 0 && self.looks_generated(path, &found)) {
            if (rule.is_wanted)(path_of(path)) {
                self.generated = None;
            } else if !(self.is_tracked(path, true) && (rule.is_in_git)(path)) {
                self.hold(path, Held::Generated);
                return Ok(());
            }
        }
        self.listing.directories.extend((depth > 0).then(|| path.to_vec()));
        for name in found.iter().map(|entry| entry.file_name().to_bytes()) {
            self.entry(&fd, name, if path.is_empty() { name.to_vec() } else { [path, b"/", name].concat() }, depth)?;
        }
        self.generated = outer;
        Ok(())
    }

    fn looks_generated(&self, path: &[u8], entries: &[DirEntry]) -> bool {
        let is_sign =
            |entry: &DirEntry| generated::SIGNS.iter().any(|it| it.as_bytes() == entry.file_name().to_bytes());
        (generated::has_generated_name(path_of(path)) || entries.iter().any(is_sign))
            && generated::is_generated(self.tree, path_of(path))
    }

    fn entry(&mut self, parent: &OwnedFd, name: &[u8], path: Vec<u8>, depth: usize) -> Result<()> {
        let held = match statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
            _ if is_version_control(path_of(name).as_os_str()) => Held::GitDirectory,
            Err(Errno::NOENT) => return Ok(()),
            Err(_) => Held::Unreadable,
            Ok(stat) => match FileType::from_raw_mode(stat.st_mode).is_dir() {
                _ if depth >= MAX_DEPTH || path.len() > MAX_PATH_BYTES => Held::TooDeep,
                is_dir if self.is_ignored(&path, is_dir) => Held::Ignored,
                true if self.is_bare_repository(&path) => Held::BareRepository,
                true => return self.directory(&path, depth + 1),
                false if tree::kind_of(&stat).is_none() => Held::Special,
                false => {
                    self.listing.files.push((path, Stamp::of(&stat)));
                    return Ok(());
                }
            },
        };
        self.hold(&path, held);
        Ok(())
    }
}
