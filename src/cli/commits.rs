//! `litterbox apply --commits`

use super::changes::{Page, report};
use super::progress::Reporter;
use super::{block_on, output, question};
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::terminal;
use crate::name::BoxName;
use crate::sandbox::Sandbox;

pub fn apply(paths: &Paths, name: &BoxName, yes: bool, risky: bool) -> Result<()> {
    let incoming = block_on(crate::sandbox::commits::bring(&Sandbox::existing(paths, name)?, &Reporter::new()))?;
    let Some(incoming) = incoming else {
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
