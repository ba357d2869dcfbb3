//! Which branch each side is on.
//!
//! The copy of a project below the top of its repository shares no history with the host. It counts as being on the
//! host's branch with which its files last crossed.

use super::git::Repository;
use super::git::box_refs::{HEADS, Position};
use super::{Review, records};
use crate::error::Result;

const LAST_CROSSED: &str = "host-branch";

pub struct Sides {
    pub in_box: Position,
    pub on_host: Position,
    /// Whether the host's working files are the ones that the box's changes are meant for.
    pub is_same_line: bool,
    pub shares_history: bool,
}

impl Review {
    /// `None` outside git.
    pub fn sides(&self) -> Result<Option<Sides>> {
        if let Some(standing) = self.standing()? {
            let (is_same_line, heads) = (standing.is_on_same_line(), standing.heads);
            let (in_box, on_host) = (heads.in_box, heads.on_host);
            return Ok(Some(Sides { in_box, on_host, is_same_line, shares_history: true }));
        }
        let Some(repository) = Repository::above(self.git()?) else { return Ok(None) };
        let on_host = repository.position();
        let in_box = records::load(&self.directory.join(LAST_CROSSED))?.unwrap_or_else(|| on_host.clone());
        let files_of = |position: &Position| {
            let branch = position.branch.iter().map(|branch| format!("{HEADS}{branch}"));
            branch.chain(position.head.clone()).find_map(|commit| repository.own_directory_in(&commit))
        };
        let is_same_line = in_box.branch == on_host.branch || files_of(&in_box) == files_of(&on_host);
        Ok(Some(Sides { in_box, on_host, is_same_line, shares_history: false }))
    }

    pub(super) fn note_host_branch(&self) -> Result<()> {
        let note = |repository: Repository| records::save(&self.directory.join(LAST_CROSSED), &repository.position());
        Repository::above(self.git()?).map_or(Ok(()), note)
    }
}
