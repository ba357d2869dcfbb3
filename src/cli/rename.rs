//! `litterbox rename`

use super::progress::Reporter;
use super::{block_on, launcher, output};
use crate::error::Result;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::sandbox::{Sandbox, rename};

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    /// Its new name
    new: BoxName,
}

pub fn run(paths: &Paths, Args { name, new }: Args) -> Result<()> {
    block_on(rename::run(
        &super::sessions::about_to_stop(paths, &name)?,
        &Sandbox::new(paths, &new),
        &Reporter::new(),
    ))?;
    launcher::rename(paths, &name, &new).unwrap_or_else(output::warning);
    output::message(format_args!("Renamed {name} to {new}."));
    Ok(())
}
