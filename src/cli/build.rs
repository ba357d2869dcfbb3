//! `litterbox build`

use super::output;
use super::progress::Reporter;
use crate::error::Result;
use crate::host::daemon;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::sandbox::Sandbox;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
}

pub fn run(paths: &Paths, Args { name }: Args) -> Result<()> {
    daemon::block_on(Sandbox::existing(paths, &name)?.build(&Reporter::new()))?;
    output::message(format_args!("Built {name}."));
    Ok(())
}
