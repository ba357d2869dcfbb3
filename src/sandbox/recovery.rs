//! The way into recovery: finishes or takes back what killed commands have left.
//!
//! Each protocol is described with its code: restores, renames, deletions of boxes and of keys, changes of passphrases, and
//! operations on a private copy. All write down a decision, and then take steps that can be repeated.

use super::{Locked, Sandbox, deletion, rename, restore};
use crate::approval::detaching;
use crate::error::Result;
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::progress::{Progress, Silent};
use crate::{keys, project};

/// What a command wants settled before it begins, besides restores.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// For what takes access away, which must not wait for a large home to be removed.
    Urgent,
    Boxes,
    Keys,
}

pub async fn run(paths: &Paths, scope: Scope, progress: &dyn Progress) -> Result<()> {
    let sandbox = |entry: &String| Some(Sandbox::new(paths, &entry.split('+').next()?.parse().ok()?));
    rename::finish_all(paths).unwrap_or_else(|error| progress.warn(&error.to_string()));
    let staged = file::names_in(&restore::all_staging(paths))?;
    // If one fails, only commands on that box say so.
    let decided = staged.iter().filter_map(sandbox).filter(|it| restore::journal_path(it).exists());
    decided.for_each(|it| drop(it.lock(&Silent)));
    match scope {
        Scope::Urgent => {}
        Scope::Keys => of_keys(paths, progress).await.unwrap_or_else(|error| progress.warn(&error.to_string())),
        Scope::Boxes => {
            for sandbox in file::names_in(&deletion::all_marks(paths)).unwrap_or_default().iter().filter_map(sandbox) {
                // Whoever holds the lock is still at it.
                let lock = Lock::try_exclusive(&sandbox.lock_path()).ok().flatten();
                let Some(lock) = lock.filter(|_| deletion::is_half_deleted(&sandbox)) else { continue };
                match deletion::delete_locked(&sandbox.locked_by(lock), false).await {
                    Ok(()) => progress.note(&format!("Finished deleting {}, which had been cut short.", sandbox.name)),
                    Err(error) => progress.warn(&format!("{} is half deleted: {error}", sandbox.name)),
                }
            }
        }
    }
    Ok(())
}

async fn of_keys(paths: &Paths, progress: &dyn Progress) -> Result<()> {
    keys::files::remove_strays(paths)?;
    for key in keys::files::half_deleted(paths)? {
        detaching::finish_deletion(paths, &key, progress).await?;
    }
    Ok(())
}

/// Fails while a deletion or a rename that concerns this name cannot be finished.
pub fn ensure_settled(sandbox: &Sandbox) -> Result<()> {
    deletion::ensure_not_half_deleted(sandbox).and_then(|()| rename::ensure_not_half_renamed(sandbox))
}

/// Follows each taking of a box's lock.
pub(super) fn of_box(locked: &Locked) -> Result<()> {
    ensure_settled(locked)?;
    deletion::cancel_home_deletion(locked)?;
    restore::finish(locked)
}

/// Returns the lock of the private copy, with no operation on it left half done.
pub(super) fn of_copy(Sandbox { paths, name }: &Sandbox) -> Result<Lock> {
    project::catch_up(paths, name).and_then(|()| project::lock(paths, name))
}
