//! Where a path leads, and by which links.

use std::path::{Component, Path, PathBuf};

/// As many as the kernel follows in one path.
const MAX_LINKS: usize = 40;

#[derive(Default)]
pub struct Trail {
    /// The real place of each link that is followed.
    pub links: Vec<PathBuf>,
    /// The real path, as far as it exists.
    pub end: PathBuf,
}

impl Trail {
    pub fn of(path: &Path) -> Self {
        let mut trail = Self::default();
        trail.follow(path);
        trail
    }

    fn follow(&mut self, path: &Path) {
        for part in path.components() {
            if part == Component::ParentDir {
                self.end.pop();
                continue;
            }
            self.end.push(part);
            if let Some(target) = self.end.read_link().ok().filter(|_| self.links.len() < MAX_LINKS) {
                self.links.push(self.end.clone());
                self.end.pop();
                self.follow(&target);
            }
        }
    }

    /// Whoever can replace one of these decides what the path means.
    pub fn places(&self) -> impl Iterator<Item = &PathBuf> {
        self.links.iter().chain([&self.end])
    }
}

pub fn resolve(path: &Path) -> PathBuf {
    Trail::of(path).end.components().collect()
}
