//! `litterbox prune`

use super::output::{self, Format};
use crate::error::{Error, Result};
use crate::host::daemon;
use crate::host::paths::Paths;
use crate::sandbox::prune;

pub fn run(paths: &Paths, format: &Format) -> Result<()> {
    let pruned = daemon::block_on(prune::prune(paths))?;
    format.report(&pruned, |pruned| {
        if pruned.removed.is_empty() && pruned.build_caches.is_empty() {
            output::message("Nothing was removed.");
        }
        let caches = pruned.build_caches.iter().map(|name| format!("the build cache of {name}"));
        pruned.removed.iter().cloned().chain(caches).try_for_each(|what| output::result(format_args!("Removed {what}")))
    })?;
    match pruned.problems.is_empty() {
        true => Ok(()),
        false => Err(Error::new(pruned.problems.join("\n"))),
    }
}
