//! `litterbox build`

use super::block_on;
use super::progress::Reporter;
use super::{devcontainer, output};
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
    let sandbox = Sandbox::existing(paths, &name)?;
    let changed = sandbox.definition().ok().and_then(|definition| devcontainer::change(paths, &name, &definition));
    changed.iter().for_each(output::warning);
    block_on(lifecycle::build(&sandbox, &Reporter::new()))?;
    sandbox.definition()?.imported.iter().for_each(|settings| devcontainer::tell(&name, settings));
    output::message(format_args!("Built {name}."));
    Ok(())
}
