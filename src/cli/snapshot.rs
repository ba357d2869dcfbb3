//! `litterbox snapshot`, `snapshots` and `restore`

use super::block_on;
use super::output::{self, Format};
use super::progress::Reporter;
use crate::error::Result;
use crate::host::paths::Paths;
use crate::name::{BoxName, SnapshotTag};
use crate::sandbox::{Sandbox, restore, snapshot};

#[derive(clap::Args)]
pub struct Take {
    name: BoxName,
    /// What to call it [default: the next number]
    tag: Option<SnapshotTag>,
}

#[derive(clap::Args)]
pub struct List {
    name: BoxName,
    /// Remove this snapshot
    #[arg(long, value_name = "TAG", conflicts_with = "json")]
    remove: Option<SnapshotTag>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Restore {
    name: BoxName,
    tag: SnapshotTag,
}

pub fn take(paths: &Paths, Take { name, tag }: Take) -> Result<()> {
    let tag = block_on(snapshot::take(&super::sessions::about_to_stop(paths, &name)?, tag, &Reporter::new()))?;
    output::message(format_args!("Saved. `litterbox restore {name} {tag}` brings this state back."));
    output::result(tag)
}

pub fn list(paths: &Paths, List { name, remove, format }: List) -> Result<()> {
    // Snapshots outlive their box.
    let sandbox = Sandbox::new(paths, &name);
    if let Some(tag) = remove {
        block_on(snapshot::remove(&sandbox, &tag))?;
        output::message(format_args!("Removed snapshot {tag} of {name}."));
        return Ok(());
    }
    let snapshots = snapshot::list(&sandbox)?;
    if snapshots.is_empty() {
        Sandbox::existing(paths, &name)?;
        output::message(format_args!("{name} has no snapshots. Take one with `litterbox snapshot {name}`."));
    }
    format.report(&snapshots, |snapshots| match snapshots.is_empty() {
        true => Ok(()),
        false => output::table(["TAG", "TAKEN"], snapshots.iter().map(|one| [one.tag.to_string(), one.taken.clone()])),
    })
}

pub fn restore(paths: &Paths, Restore { name, tag }: Restore) -> Result<()> {
    let replaced = block_on(restore::run(&super::sessions::about_to_stop(paths, &name)?, &tag, &Reporter::new()))?;
    output::message(format_args!("Restored {tag}. `litterbox restore {name} {replaced}` undoes that."));
    Ok(())
}
