//! `litterbox keeper`, which a supervisor starts when a box first asks for something.

use crate::error::Result;
use crate::host::daemon;
use crate::host::paths::Paths;

pub fn run(paths: &Paths) -> Result<()> {
    daemon::block_on(crate::keeper::run(paths.clone()))
}
