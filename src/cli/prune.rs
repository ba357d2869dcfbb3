//! `litterbox prune`

use super::block_on;
use super::output::{self, Format};
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::sandbox::prune;

pub fn run(paths: &Paths, format: &Format) -> Result<()> {
    let pruned = block_on(prune::prune(paths))?;
    format.report(&pruned, |pruned| {
        let mut removed = pruned.removed.clone();
        removed.extend(pruned.build_caches.iter().map(|name| format!("the build cache of {name}")));
        removed.extend(pruned.expired_operations.iter().map(|id| format!("the undo of operation {id}")));
        removed.extend((pruned.leftovers > 0).then(|| "what cancelled commands had left".to_owned()));
        if removed.is_empty() {
            output::message("Nothing was removed.");
        }
        removed.iter().try_for_each(|what| output::result(format_args!("Removed {what}")))
    })?;
    if pruned.problems.is_empty() { Ok(()) } else { Err(Error::new(pruned.problems.join("\n"))) }
}
