//! `litterbox apply --commits`, and the part of `sync` that moves commits.

use super::output;
use super::progress::Reporter;
use crate::error::Result;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::sandbox::Sandbox;
use crate::sandbox::commits::Followed;

pub fn sync(paths: &Paths, name: &BoxName) -> Result<()> {
    match Sandbox::existing(paths, name)?.sync_commits(&Reporter::new())? {
        Followed::Unchanged => {}
        Followed::FastForwarded => output::message(format_args!("{name} has the host's new commits.")),
        Followed::Rebased => output::message(format_args!("The commits of {name} are now on top of the host's.")),
        Followed::OnOtherBranch => {
            output::warning(format_args!("{name} and the host are on different branches, so only files are synced"))
        }
    }
    Ok(())
}
