//! What a copy holds that `apply` does not bring over, and that would go with the box.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::git::box_refs;
use super::tree::{Found, Tree};
use super::{Held, Record, Review, generated, path_of, walk};
use crate::error::Result;

#[derive(Debug, Default)]
pub struct Losses {
    /// Unless the host has the same.
    pub ignored: Vec<PathBuf>,
    pub repositories: Vec<PathBuf>,
    pub worktrees: Vec<String>,
    pub stashes: usize,
    /// These can be made again.
    pub generated: Vec<PathBuf>,
}

fn host_lacks_some(path: &Path, copy: &Tree, host: &Tree) -> bool {
    let differs = |path: &Path| match (copy.look(path, None).map(Found::state), host.look(path, None)) {
        (Ok(Some(in_box)), Ok(on_host)) => Some(in_box) != on_host.state(),
        _ => true,
    };
    if !matches!(copy.look(path, None), Ok(Found::Directory)) {
        return differs(path);
    }
    walk::list(copy, path, &BTreeMap::<_, ()>::new(), None).map_or(true, |inside| {
        inside.held_back.iter().any(|held| held.why != Held::Special)
            || inside.files.iter().any(|(path, _)| differs(path_of(path)))
    })
}

impl Review {
    pub fn losses(&self, record: &Record) -> Result<Losses> {
        let (copy, host) = (self.copy()?, self.host()?);
        let (stashes, worktrees) = box_refs::stashes_and_worktrees(&copy);
        let mut losses = Losses { stashes, worktrees, ..Losses::default() };
        for held in &record.held_back {
            let list = match held.why {
                Held::Generated | Held::Ignored if generated::is_disposable(&copy, &held.path) => &mut losses.generated,
                Held::Generated | Held::Ignored if host_lacks_some(&held.path, &copy, &host) => &mut losses.ignored,
                Held::GitDirectory | Held::BareRepository => &mut losses.repositories,
                _ => continue,
            };
            list.push(held.path.clone());
        }
        Ok(losses)
    }
}
