//! What detached sessions have changed in a shared project, and the user has not been told of in a terminal.
//!
//! No word of the box's ends this watch. It stays until the user has seen it after the box has stopped.

use super::{Sandbox, history};
use crate::error::Result;
use crate::host::detached::watch_path;
use crate::host::file::{self, Lock};
use crate::host::log::Log;
use crate::progress::Progress;
use crate::project::live::watch::Watch;
use crate::text;

fn lock(Sandbox { paths, name }: &Sandbox) -> Result<Lock> {
    Lock::exclusive(&paths.runtime.join("locks").join(format!("{name}.watch")))
}

pub fn is_watched(Sandbox { paths, name }: &Sandbox) -> bool {
    watch_path(paths, name).exists()
}

/// One that has begun earlier goes on.
pub(super) fn begin(sandbox: &Sandbox, watch: &Watch) -> Result<()> {
    let _lock = lock(sandbox)?;
    if is_watched(sandbox) { Ok(()) } else { watch.save(&watch_path(&sandbox.paths, &sandbox.name)) }
}

/// Logs the changes. Returns a fingerprint of the risky ones, if there are any.
pub fn survey(sandbox: &Sandbox) -> Result<Option<String>> {
    let (Sandbox { paths, name }, _lock) = (sandbox, lock(sandbox)?);
    let Some(mut watch) = Watch::resume(paths, name, &watch_path(paths, name))? else { return Ok(None) };
    let found = watch.advance()?;
    history::log_shared(&Log::of(paths, name), &found);
    Ok((!found.risky.is_empty()).then(|| text::digest(format!("{:?}", found.risky))))
}

/// Warns of the risky ones, once. `has_stopped` must be known before the look.
pub fn show(sandbox: &Sandbox, has_stopped: bool, progress: &dyn Progress) {
    let Sandbox { paths, name } = sandbox;
    let show = || {
        let (path, _lock) = (watch_path(paths, name), lock(sandbox)?);
        let Some(mut watch) = Watch::resume(paths, name, &path)? else { return Ok(()) };
        history::report_shared(&Log::of(paths, name), &watch.advance()?, progress);
        if has_stopped { file::remove_if_present(&path) } else { watch.save(&path) }
    };
    if is_watched(sandbox) {
        show().unwrap_or_else(|error| history::report_failed_look(&error, progress));
    }
}
