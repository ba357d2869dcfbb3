//! `litterbox device`

use super::output;
use crate::definition::access::Device;
use crate::definition::edit;
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::yaml;
use crate::name::BoxName;
use crate::sandbox::{Sandbox, facts};

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    /// Such as /dev/ttyUSB0
    path: Device,
    /// Take the device away again
    #[arg(long)]
    remove: bool,
}

pub fn run(paths: &Paths, Args { name, path: Device(path), remove }: Args) -> Result<()> {
    let (sandbox, text) = (Sandbox::existing(paths, &name)?, yaml::path_text(&path)?);
    if remove {
        edit::remove_from_list(paths, &name, &["devices"], text)?;
    } else {
        let missing = || Error::new(format!("there is no device {text}")).hint("plug it in, or check its name");
        let node = facts::device_node(&path)?.ok_or_else(missing)?;
        edit::add_to_list(paths, &name, &["devices"], text)?;
        if !sandbox.definition()?.system.keep_groups && facts::needs_a_group(&node) {
            output::warning(format!("{text} is not open to all; if a group lets you use it, set `system.keep_groups`"));
        }
    }
    output::message(format!("From its next start {name} {} {text}.", if remove { "is without" } else { "has" }));
    if sandbox.supervisor_pid().is_some() {
        output::message(format!("It is running: `litterbox stop {name}` brings that about, and keeps its packages."));
    }
    Ok(())
}
