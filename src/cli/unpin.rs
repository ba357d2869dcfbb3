//! `litterbox unpin`

use super::output;
use crate::error::{Error, Result};
use crate::gate::known_hosts::pins;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::sandbox::Sandbox;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    /// As `litterbox show` spells it: HOST or [HOST]:PORT
    host: String,
}

pub fn run(paths: &Paths, Args { name, host }: Args) -> Result<()> {
    Sandbox::existing(paths, &name)?;
    if !pins::remove(paths, &name, &host)? {
        return Err(
            Error::new(format!("{name} has no pin for {host}")).hint(format!("`litterbox show {name}` lists its pins"))
        );
    }
    output::message(format_args!("The next prompt for {host} will show its host key again."));
    Ok(())
}
