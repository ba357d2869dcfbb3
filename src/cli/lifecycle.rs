//! `litterbox build` and `stop`

use super::progress::Reporter;
use super::{block_on, devcontainer, output};
use crate::error::Result;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::sandbox::{Sandbox, lifecycle};

pub fn build(paths: &Paths, name: BoxName) -> Result<()> {
    let sandbox = Sandbox::existing(paths, &name)?;
    let changed = sandbox.definition().ok().and_then(|definition| devcontainer::change(paths, &name, &definition));
    changed.iter().for_each(output::warning);
    block_on(lifecycle::build(&sandbox, &Reporter::new()))?;
    sandbox.definition()?.imported.iter().for_each(|settings| devcontainer::tell(&name, settings));
    output::message(format_args!("Built {name}."));
    Ok(())
}

pub fn stop(paths: &Paths, name: BoxName) -> Result<()> {
    block_on(lifecycle::stop(&Sandbox::existing(paths, &name)?))
}
