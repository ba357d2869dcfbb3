//! `litterbox stop`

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
    daemon::block_on(Sandbox::existing(paths, &name)?.stop())
}
