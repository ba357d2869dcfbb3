//! Which branch each side is on, who is ahead, and how much is pending.

use serde::Serialize;

use super::count;
use crate::gate::review::git::box_refs::Position;
use crate::gate::review::git::standing::Standing;
use crate::name::BoxName;
use crate::text;

const MAX_BRANCH_CHARS: usize = 100;

#[derive(Serialize)]
pub struct Status {
    /// `None` on a detached HEAD, and outside git.
    box_branch: Option<String>,
    host_branch: Option<String>,
    ahead: Option<usize>,
    behind: Option<usize>,
    pending: usize,
    #[serde(skip)]
    branches: String,
}

/// Safe to show.
pub fn branch(position: &Position) -> String {
    match (&position.branch, &position.head) {
        (Some(branch), _) => text::line(branch, MAX_BRANCH_CHARS),
        (None, head) => format!("commit {:.10}", head.as_deref().unwrap_or_default()),
    }
}

pub fn branches(name: &BoxName, standing: &Standing) -> String {
    match [&standing.heads.in_box, &standing.heads.on_host].map(branch) {
        [in_box, on_host] if in_box == on_host => format!("{name} and the host are on {in_box}."),
        [in_box, on_host] => format!("{name} is on {in_box}, and the host is on {on_host}."),
    }
}

pub fn sentences(name: &BoxName, standing: Option<&Standing>, pending: usize) -> String {
    let history = standing.map(|standing| {
        let target = text::line(&standing.heads.target_name(), MAX_BRANCH_CHARS);
        let distance = match (standing.ahead, standing.behind) {
            (0, 0) => format!("level with {target}"),
            (ahead, 0) => format!("{} ahead of {target}", count(ahead, "commit")),
            (0, behind) => format!("{} behind {target}", count(behind, "commit")),
            (ahead, behind) => format!("{} ahead of {target} and {behind} behind", count(ahead, "commit")),
        };
        format!("{} The box is {distance}. ", branches(name, standing))
    });
    let pending = match pending {
        0 => format!("{name} has no pending changes."),
        _ => format!("{name} has {}.", count(pending, "pending change")),
    };
    history.unwrap_or_default() + &pending
}

impl Status {
    pub fn new(standing: Option<&Standing>, pending: usize) -> Self {
        let named = |position: &Position| position.branch.as_ref().map(|_| branch(position));
        let describe = |it: &Standing| {
            let [in_box, on_host] = [&it.heads.in_box, &it.heads.on_host].map(branch);
            format!("{in_box} (host: {on_host}), {} ahead, {} behind, ", it.ahead, it.behind)
        };
        Self {
            box_branch: standing.and_then(|it| named(&it.heads.in_box)),
            host_branch: standing.and_then(|it| named(&it.heads.on_host)),
            ahead: standing.map(|it| it.ahead),
            behind: standing.map(|it| it.behind),
            pending,
            branches: standing.map(describe).unwrap_or_default(),
        }
    }

    /// For a table.
    pub fn cell(&self) -> String {
        format!("{}{} pending", self.branches, self.pending)
    }
}
