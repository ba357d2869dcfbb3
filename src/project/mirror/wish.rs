//! Which of a box's files travel to the mirror. What the review would hold back anyway stays where it is.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::Part;
use crate::host::git::Git;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::manifest::{self, Manifest};
use crate::project::tree::{MAX_FILE_BYTES, Tree};
use crate::project::{Ignores, bytes_of, copy, generated, walk};

/// A smaller ignored file travels, so that `delete` can tell whether the host has the same.
const MAX_IGNORED_BYTES: u64 = 1 << 20;

/// What is wanted besides the work in a copy.
#[derive(Default)]
pub struct Wish {
    /// With all that is beneath them.
    pub named: BTreeSet<PathBuf>,
    /// A stand-in for each entry at the top of a home that is not hidden.
    pub has_visible_names: bool,
}

impl Wish {
    pub fn of(named: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { named: named.into_iter().collect(), has_visible_names: false }
    }

    pub(super) fn everything() -> Self {
        Self::of([PathBuf::new()])
    }

    pub fn visible_names() -> Self {
        Self { has_visible_names: true, ..Self::default() }
    }

    fn holds(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.named.contains(above))
    }

    fn leads_through(&self, path: &Path) -> bool {
        self.named.range(path.to_owned()..).next().is_some_and(|named| named.starts_with(path))
    }
}

pub struct Judge<'a> {
    part: Part,
    wish: &'a Wish,
    review: PathBuf,
    /// Without the project, as when it has moved, only what looks generated stays behind.
    git: Option<Git>,
    ignores: Option<Ignores>,
    tracked: OnceCell<BTreeMap<Vec<u8>, ()>>,
}

impl<'a> Judge<'a> {
    pub fn new(paths: &Paths, name: &BoxName, part: Part, wish: &'a Wish) -> Self {
        let project = manifest::project_of(&paths.review(name)).ok().filter(|_| part == Part::Copy);
        let git = project.and_then(|project| Git::of_box(paths, name, &project).ok());
        let ignores = git.as_ref().and_then(|git| Ignores::of(git).ok());
        Self { part, wish, review: paths.review(name), git, ignores, tracked: OnceCell::new() }
    }

    fn tracked(&self) -> &BTreeMap<Vec<u8>, ()> {
        self.tracked.get_or_init(|| {
            let Manifest { files, supplied, .. } = Manifest::load(&self.review).unwrap_or_default();
            let in_git = self.git.iter().flat_map(copy::tracked_on_host).flatten();
            files.into_keys().chain(supplied.into_keys()).map(|path| (path, ())).chain(in_git).collect()
        })
    }

    fn is_always_wanted(&self, path: &Path) -> bool {
        self.wish.holds(path) || (self.part == Part::Copy && path.starts_with(".git"))
    }

    fn is_ignored(&self, path: &Path, is_dir: bool) -> bool {
        self.ignores.as_ref().is_some_and(|ignores| ignores.covers(path, is_dir))
    }

    /// Otherwise the mirror is left as it is there. A home is mirrored only where it is named.
    pub fn concerns(&self, path: &Path) -> bool {
        self.part == Part::Copy
            || self.wish.holds(path)
            || self.wish.leads_through(path)
            || (self.wish.has_visible_names && !bytes_of(path).starts_with(b"."))
    }

    /// Whether the directory is no work of the box's, given whether its parent is none.
    pub fn is_aside(&self, mirror: &Tree, directory: &Path, is_parent_aside: bool) -> bool {
        self.wish.has_visible_names
            || self.part == Part::Copy
                && directory.parent().is_some()
                && !self.is_always_wanted(directory)
                && (is_parent_aside || self.is_ignored(directory, true) || generated::is_generated(mirror, directory))
                && !walk::has_inside(self.tracked(), bytes_of(directory))
    }

    /// For a directory that is aside: whether no more than its names are wanted.
    pub fn wants_only_names(&self, directory: &Path) -> bool {
        !self.wish.leads_through(directory)
    }

    pub fn wants_file(&self, path: &Path, size: u64) -> bool {
        self.is_always_wanted(path)
            || size <= MAX_IGNORED_BYTES
            || (size <= MAX_FILE_BYTES
                && (!self.is_ignored(path, false) || self.tracked().contains_key(bytes_of(path))))
    }
}
