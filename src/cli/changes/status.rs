//! Which branch each side is on, who is ahead, and how much is pending.

use serde::Serialize;

use super::count;
use crate::name::BoxName;
use crate::project::git::box_refs::Position;
use crate::project::git::standing::Standing;
use crate::project::{Review, Sides};
use crate::text;

const MAX_BRANCH_CHARS: usize = 100;

#[derive(Serialize)]
pub struct Status {
    /// `None` on a detached HEAD, and outside git.
    box_branch: Option<String>,
    host_branch: Option<String>,
    ahead: Option<usize>,
    behind: Option<usize>,
    pub pending: usize,
    #[serde(skip)]
    sides: Option<Sides>,
    #[serde(skip)]
    distance: Option<String>,
}

/// Safe to show.
pub fn branch(position: &Position) -> String {
    match (&position.branch, &position.head) {
        (Some(branch), _) => text::line(branch, MAX_BRANCH_CHARS),
        (None, head) => format!("commit {:.10}", head.as_deref().unwrap_or_default()),
    }
}

pub fn branches(name: &BoxName, sides: &Sides) -> String {
    match [&sides.in_box, &sides.on_host].map(branch) {
        [in_box, on_host] if in_box == on_host => format!("{name} and the host are on {in_box}."),
        [in_box, on_host] => format!("{name} is on {in_box}, and the host is on {on_host}."),
    }
}

fn distance(standing: &Standing) -> String {
    let target = text::line(&standing.heads.target_name(), MAX_BRANCH_CHARS);
    match (standing.ahead, standing.behind) {
        (0, 0) => format!("level with {target}"),
        (ahead, 0) => format!("{} ahead of {target}", count(ahead, "commit")),
        (0, behind) => format!("{} behind {target}", count(behind, "commit")),
        (ahead, behind) => format!("{} ahead of {target} and {behind} behind", count(ahead, "commit")),
    }
}

impl Status {
    /// Leaves out a history that cannot be read.
    pub fn new(review: &Review, pending: usize) -> Self {
        let (sides, standing) = (review.sides().ok().flatten(), review.standing().ok().flatten());
        let named = |position: &Position| position.branch.as_ref().map(|_| branch(position));
        Self {
            box_branch: sides.as_ref().and_then(|it| named(&it.in_box)),
            host_branch: sides.as_ref().and_then(|it| named(&it.on_host)),
            ahead: standing.as_ref().map(|it| it.ahead),
            behind: standing.as_ref().map(|it| it.behind),
            pending,
            sides,
            distance: standing.as_ref().map(distance),
        }
    }

    pub fn branch_of_box(&self) -> Option<String> {
        self.sides.as_ref().map(|sides| branch(&sides.in_box))
    }

    pub fn sentences(&self, name: &BoxName) -> String {
        let branches = self.sides.iter().map(|sides| branches(name, sides));
        let distance = self.distance.iter().map(|distance| format!("The box is {distance}."));
        let pending = match self.pending {
            0 => format!("{name} has no pending changes."),
            pending => format!("{name} has {}.", count(pending, "pending change")),
        };
        branches.chain(distance).chain([pending]).collect::<Vec<_>>().join(" ")
    }

    /// For a table.
    pub fn cell(&self) -> String {
        let branches = self.sides.iter().map(|it| format!("{} (host: {})", branch(&it.in_box), branch(&it.on_host)));
        let distance = self.ahead.zip(self.behind).map(|(ahead, behind)| format!("{ahead} ahead, {behind} behind"));
        branches.chain(distance).chain([format!("{} pending", self.pending)]).collect::<Vec<_>>().join(", ")
    }
}
