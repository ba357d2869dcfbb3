//! `litterbox delete`

use super::{output, project, question};
use crate::error::{Error, Result};
use crate::gate::review;
use crate::host::daemon;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::sandbox::{Sandbox, deletion};

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Also delete the box's home directory
    #[arg(long)]
    home: bool,
}

pub fn finish_interrupted(paths: &Paths) {
    for (name, finished) in deletion::finish_interrupted(paths) {
        match finished {
            Ok(()) => output::message(format_args!("Finished deleting {name}, which had been cut short.")),
            Err(error) => output::warning(format_args!("{name} is half deleted: {error}")),
        }
    }
}

/// The box holds the undo, so the user hears of the finished apply before the box goes.
fn settle_killed_apply(paths: &Paths, name: &BoxName) -> Result<()> {
    if !review::has_interrupted_apply(paths, name) {
        return Ok(());
    }
    if let Err(error) = review::finish_interrupted(paths, name) {
        output::warning(format_args!("cannot finish an apply from {name} that was cut short: {}", error.cause));
        return Ok(());
    }
    match review::has_interrupted_apply(paths, name) {
        true => Ok(()),
        false => Err(Error::new(format!("{name} was not deleted: an apply that had been cut short is now finished"))
            .hint(format!("`litterbox apply {name} --undo` reverses it; or delete again"))),
    }
}

pub fn run(paths: &Paths, Args { name, yes, home }: Args) -> Result<()> {
    let home_path = paths.home(&name);
    // A home that was kept can be deleted later.
    let sandbox = Sandbox::new(paths, &name);
    if !(sandbox.is_half_deleted() || (home && home_path.exists())) {
        Sandbox::existing(paths, &name)?;
    }
    if !sandbox.is_half_deleted() {
        settle_killed_apply(paths, &name)?;
        if !yes {
            project::ensure_nothing_is_lost(&sandbox)?;
        }
    }
    let what = match home {
        true => "its packages and all files in its home",
        false if sandbox.is_half_deleted() => "all that an earlier delete was to remove",
        false => "its packages, but not its home",
    };
    if !yes && !question::confirm(paths, format_args!("Delete {name} with {what}?"), false, "--yes")? {
        return Err(Error::new(format!("{name} was not deleted")));
    }
    daemon::block_on(sandbox.delete(home))?;
    output::message(format_args!("Deleted {name}."));
    if home_path.exists() {
        output::message(format_args!(
            "Its home stays in {}; `litterbox delete {name} --home` removes it.",
            home_path.display()
        ));
    }
    Ok(())
}
