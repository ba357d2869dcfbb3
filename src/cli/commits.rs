//! `litterbox apply --commits`, and the part of `sync` that moves commits.

use super::changes::{Page, report};
use super::progress::Reporter;
use super::{output, question};
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::terminal;
use crate::name::BoxName;
use crate::sandbox::Sandbox;
use crate::sandbox::commits::Followed;

pub fn apply(paths: &Paths, name: &BoxName, yes: bool, risky: bool) -> Result<()> {
    let Some(incoming) = Sandbox::existing(paths, name)?.bring_commits(&Reporter::new())? else {
        output::message(format_args!("{name} has no commits that the host lacks."));
        return Ok(());
    };
    if !yes && terminal::is_interactive() {
        terminal::ensure_not_lent(paths)?;
    }
    let mut page = Page::new(paths)?;
    report::commits(&mut page, &incoming)?;
    page.show(!yes)?;
    let has_risks = incoming.commits.iter().any(|commit| !commit.risks.is_empty());
    let about_risks = "The host may run the risky changes once they are checked out. Take them too?";
    let agreed = (yes || question::confirm(paths, "Take these commits?", false, "--yes")?)
        && (!has_risks || risky || question::confirm(paths, about_risks, false, "--risky")?);
    if !agreed {
        return Err(Error::new("no commit was taken"));
    }
    incoming.take()?;
    output::message(format_args!("The commits are on litterbox/{name}/*. Your working tree is as it was."));
    Ok(())
}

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
