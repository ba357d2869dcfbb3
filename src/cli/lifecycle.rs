//! `litterbox build` and `stop`

use super::progress::Reporter;
use super::{block_on, granting, output, reimport};
use crate::error::Result;
use crate::host::paths::Paths;
use crate::image::Refresh;
use crate::name::BoxName;
use crate::sandbox::{Sandbox, enter, lifecycle, unseen};

pub fn build(paths: &Paths, name: BoxName, refresh: bool) -> Result<()> {
    let sandbox = super::sessions::about_to_stop(paths, &name)?;
    sandbox
        .definition()
        .iter()
        .flat_map(|definition| reimport::changes(&sandbox, definition))
        .for_each(output::warning);
    block_on(lifecycle::build(&sandbox, if refresh { Refresh::All } else { Refresh::Bases }, &Reporter::new()))?;
    if refresh {
        block_on(enter::upgrade(&sandbox, &Reporter::new()))?;
    }
    granting::tell(&name, &sandbox.definition()?);
    output::message(format_args!("Built {name}."));
    Ok(())
}

pub fn stop(paths: &Paths, name: BoxName) -> Result<()> {
    let sandbox = Sandbox::existing(paths, &name)?;
    block_on(lifecycle::stop(&sandbox)).map(|()| unseen::show(&sandbox, false, &Reporter::new()))
}
