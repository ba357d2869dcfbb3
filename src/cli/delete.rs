//! `litterbox delete`

use super::{output, project, question};
use crate::error::{Error, Result};
use crate::host::daemon;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::sandbox::Sandbox;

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

pub fn run(paths: &Paths, Args { name, yes, home }: Args) -> Result<()> {
    let home_path = paths.home(&name);
    // A home that was kept can be deleted later.
    let sandbox =
        if home && home_path.exists() { Sandbox::new(paths, &name) } else { Sandbox::existing(paths, &name)? };
    if !yes {
        project::ensure_nothing_is_lost(&sandbox)?;
    }
    let what = if home { "its packages and all files in its home" } else { "its packages, but not its home" };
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
