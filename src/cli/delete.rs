//! `litterbox delete`

use super::losses::Losses;
use super::progress::Reporter;
use super::{block_on, output, question, sessions};
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::{self, undo};
use crate::sandbox::{Sandbox, away, commits, deletion, lifecycle, unseen};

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

/// The user hears of the finished operation before the box goes.
fn settle_killed_operation(paths: &Paths, name: &BoxName) -> Result<()> {
    let was_interrupted = undo::has_interrupted(paths, name);
    if let Err(error) = project::catch_up(paths, name) {
        output::warning(format_args!("cannot settle the last operation of {name}: {}", error.cause));
        return Ok(());
    }
    if !was_interrupted || undo::has_interrupted(paths, name) {
        return Ok(());
    }
    Err(Error::new(format!("{name} was not deleted: an operation that had been cut short is now finished"))
        .hint(format!("`litterbox undo` or `litterbox apply {name} --undo` reverses it; or delete again")))
}

/// Names all that goes with the box. Without `yes` or `drops_work`, fails if any of it is work that could be kept.
fn name_losses(sandbox: &Sandbox, yes: bool, drops_work: bool) -> Result<()> {
    let Sandbox { paths, name } = sandbox;
    // With the answer given, the box is not started just to be asked.
    let can_ask_git = project::exists(paths, name) && (!yes || sandbox.supervisor_pid().is_some());
    let unpushed = if can_ask_git { block_on(commits::unpushed(sandbox)) } else { commits::ahead(sandbox) };
    let losses = Losses::of(sandbox, unpushed, None);
    sessions::name_running(paths, name);
    away::given_up(sandbox).iter().for_each(output::message);
    if yes || drops_work || losses.work.is_empty() {
        output::message(losses.all());
        return Ok(());
    }
    let commits =
        if losses.commits_can_cross { format!(", `litterbox apply {name} --commits`") } else { String::new() };
    Err(Error::new(losses.all())
        .hint(format!("keep work with `litterbox apply {name}`{commits} and `litterbox cp`, or drop it with --yes")))
}

pub fn run(paths: &Paths, args: Args) -> Result<()> {
    delete(paths, args, false)
}

/// For an attempt that the user does not want: its work and its home go too, once they have been named.
pub fn with_all_work(paths: &Paths, name: &BoxName) -> Result<()> {
    delete(paths, Args { name: name.clone(), yes: false, home: true }, true)
}

fn delete(paths: &Paths, Args { name, yes, home }: Args, drops_work: bool) -> Result<()> {
    let home_path = paths.home(&name);
    // A home that was kept can be deleted later.
    let sandbox = Sandbox::new(paths, &name);
    if !(deletion::is_half_deleted(&sandbox) || (home && home_path.exists())) {
        Sandbox::existing(paths, &name)?;
    }
    if !deletion::is_half_deleted(&sandbox) {
        settle_killed_operation(paths, &name)?;
        name_losses(&sandbox, yes, drops_work)?;
    }
    let what = match home {
        true => "its packages and all files in its home",
        false if deletion::is_half_deleted(&sandbox) => "all that an earlier delete was to remove",
        false => "its packages, but not its home",
    };
    if !yes && !question::confirm(paths, format_args!("Delete {name} with {what}?"), false, "--yes")? {
        return Err(Error::new(format!("{name} was not deleted")));
    }
    if unseen::is_watched(&sandbox) {
        // A box that cannot be stopped here is ended by the deletion.
        let has_stopped = block_on(lifecycle::stop(&sandbox)).is_ok();
        unseen::show(&sandbox, has_stopped, &Reporter::new());
    }
    block_on(deletion::delete(&sandbox, home))?;
    output::message(format_args!("Deleted {name}."));
    if home_path.exists() {
        let home = home_path.display();
        output::message(format_args!("Its home stays in {home}; `litterbox delete {name} --home` removes it."));
    }
    Ok(())
}
