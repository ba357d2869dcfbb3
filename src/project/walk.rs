//! Lists the files of a tree that may cross, and what is held back.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Bound;
use std::path::Path;

use rustix::fs::{DirEntry, Stat};

use super::descent::{Visitor, descend, is_dir};
use super::tree::{self, Stamp, Tree};
use super::{Held, HeldBack, Ignores, bytes_of, generated, path_of};
use crate::error::Result;
use crate::host::file;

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

type ByPath<T> = BTreeMap<Vec<u8>, T>;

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
    tracked: &'a ByPath<T>,
    ignores: Option<&'a Ignores>,
    generated: Option<Generated<'a>>,
    /// The last generated directory that is listed all the same.
    wanted: Option<Vec<u8>>,
    start: &'a [u8],
    listing: Listing,
}

/// Everything beneath `start`. No ignore rule applies to a path in `tracked`.
pub fn list<T>(tree: &Tree, start: &Path, tracked: &ByPath<T>, ignores: Option<&Ignores>) -> Result<Listing> {
    Walk::run(tree, start, tracked, ignores, None)
}

/// The whole tree, without what is ignored or generated.
pub fn list_work<T>(tree: &Tree, tracked: &ByPath<T>, ignores: &Ignores, generated: Generated) -> Result<Listing> {
    Walk::run(tree, Path::new(""), tracked, Some(ignores), Some(generated))
}

pub fn has_inside<T>(paths: &ByPath<T>, directory: &[u8]) -> bool {
    let inside = [directory, b"/"].concat();
    let mut after = paths.range::<[u8], _>((Bound::Included(&inside[..]), Bound::Unbounded));
    after.next().is_some_and(|(first, _)| first.starts_with(&inside))
}

impl<'a, T> Walk<'a, T> {
    fn run(
        tree: &'a Tree,
        start: &'a Path,
        tracked: &'a ByPath<T>,
        ignores: Option<&'a Ignores>,
        generated: Option<Generated<'a>>,
    ) -> Result<Listing> {
        let start = bytes_of(start);
        let mut walk = Self { tree, tracked, ignores, generated, wanted: None, start, listing: Listing::default() };
        descend(tree, start, &mut walk)?;
        walk.listing.files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(walk.listing)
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

    fn looks_generated(&self, path: &[u8], entries: &[DirEntry]) -> bool {
        let is_sign =
            |entry: &DirEntry| generated::SIGNS.iter().any(|it| it.as_bytes() == entry.file_name().to_bytes());
        (generated::has_generated_name(path_of(path)) || entries.iter().any(is_sign))
            && generated::is_generated(self.tree, path_of(path))
    }
}

impl<T> Visitor for Walk<'_, T> {
    const REMEDY: &'static str = "ignore or remove some";

    fn directory(&mut self, path: &[u8], entries: &[DirEntry]) -> bool {
        if path == self.start {
            return true;
        }
        // The walk finishes one directory before the next, so only the last wanted one can hold this.
        let is_in_wanted = self.wanted.as_ref().is_some_and(|wanted| path_of(path).starts_with(path_of(wanted)));
        if let Some(rule) = self.generated.filter(|_| !is_in_wanted && self.looks_generated(path, entries)) {
            if (rule.is_wanted)(path_of(path)) {
                self.wanted = Some(path.to_vec());
            } else if !(self.is_tracked(path, true) && (rule.is_in_git)(path)) {
                self.hold(path, Held::Generated);
                return false;
            }
        }
        self.listing.directories.push(path.to_vec());
        true
    }

    fn entry(&mut self, path: &[u8], stat: Option<&Stat>) -> bool {
        let name = path_of(path.rsplit(|byte| *byte == b'/').next().unwrap_or_default()).as_os_str();
        let depth = path[self.start.len()..].iter().skip(1).filter(|byte| **byte == b'/').count();
        let held = match stat {
            _ if name.to_str().is_some_and(file::is_temporary) => return false,
            _ if is_version_control(name) => Held::GitDirectory,
            None => Held::Unreadable,
            Some(_) if depth >= MAX_DEPTH || path.len() > MAX_PATH_BYTES => Held::TooDeep,
            Some(stat) if self.is_ignored(path, is_dir(stat)) => Held::Ignored,
            Some(stat) if is_dir(stat) && self.is_bare_repository(path) => Held::BareRepository,
            Some(stat) if is_dir(stat) => return true,
            Some(stat) if tree::is_stand_in(stat) => Held::TooLarge,
            Some(stat) if tree::kind_of(stat).is_none() => Held::Special,
            Some(stat) => {
                self.listing.files.push((path.to_vec(), Stamp::of(stat)));
                return false;
            }
        };
        self.hold(path, held);
        false
    }

    fn unreadable(&mut self, directory: &[u8]) {
        self.hold(directory, Held::Unreadable);
    }
}
