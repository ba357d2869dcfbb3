//! `litterbox stop`

use super::block_on;
use crate::error::Result;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::sandbox::Sandbox;
use crate::sandbox::lifecycle;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
}

pub fn run(paths: &Paths, Args { name }: Args) -> Result<()> {
    block_on(lifecycle::stop(&Sandbox::existing(paths, &name)?))
}
