//! A project that is mounted in a box itself, and not as a private copy.

mod git_places;
pub mod guards;
pub mod watch;

use std::path::{Path, PathBuf};

use rustix::fs::Stat;

use super::descent::{Visitor, descend};
use super::path_of;
use super::tree::Tree;
use crate::error::Result;

struct Walk<F> {
    visit: F,
    unreadable: Vec<PathBuf>,
}

impl<F: FnMut(&Path, &Stat) -> bool> Visitor for Walk<F> {
    const REMEDY: &'static str = "list its large directories under `private:` in `project:`";

    fn entry(&mut self, path: &[u8], stat: Option<&Stat>) -> bool {
        self.unreadable.extend(stat.is_none().then(|| path_of(path).with_file_name("").components().collect()));
        stat.is_some_and(|stat| (self.visit)(path_of(path), stat))
    }

    fn unreadable(&mut self, directory: &[u8]) {
        self.unreadable.push(path_of(directory).to_owned());
    }
}

/// `visit` gets each relative path, and says whether to go into it. Returns the directories that cannot be read.
fn walk(root: &Path, visit: impl FnMut(&Path, &Stat) -> bool) -> Result<Vec<PathBuf>> {
    let mut walk = Walk { visit, unreadable: Vec::new() };
    descend(&Tree::open(root)?, b"", &mut walk).map(|()| walk.unreadable)
}
