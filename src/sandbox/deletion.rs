//! Deletes a box wholly, even if the command dies half way.
//!
//! An empty file marks the decision, and the next command repeats the steps after it. We write nothing in
//! them, since a full disk is one reason to delete a box. The home is moved aside before the decision, so no mark can
//! cost a later home of that name.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Stdio;

use super::snapshot::{self, rename};
use super::{Locked, Sandbox, away, lifecycle, record, restore, services, setup, state, workspace};
use crate::error::{Context, Error, Result};
use crate::host::daemon;
use crate::host::file::{self, Lock};
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::{approval, image, project};

/// What follows the name in a mark. The number is the version of what the mark asks for.
const WITHOUT_HOME: &str = "+1";
const WITH_HOME: &str = "+1+home";
const UNTIL_WHOLE: &str = "+1+importing";

pub(super) fn all_marks(paths: &Paths) -> PathBuf {
    paths.data.join("deleting")
}

pub async fn delete(sandbox: &Sandbox, with_home: bool) -> Result<()> {
    let locked = &sandbox.locked_by(Lock::exclusive(&sandbox.lock_path())?);
    delete_locked(locked, with_home).await
}

/// With its home. An engine takes longer to remove a container than to run it, so a helper does that.
pub async fn delete_throwaway(sandbox: &Sandbox) -> Result<()> {
    let locked = sandbox.locked_by(Lock::exclusive(&sandbox.lock_path())?);
    if !locked.kind().is_in_engine() || !locked.record().is_ok_and(|record| record.current.is_some()) {
        return delete_locked(&locked, true).await;
    }
    lifecycle::stop_locked(&locked).await?;
    begin_deletion(&locked, true)?;
    // On a full disk there is no mark.
    if !is_half_deleted(sandbox) {
        return delete_locked(&locked, true).await;
    }
    workspace::delete_files(&locked)?;
    file::remove_if_present(&sandbox.paths.definition(&sandbox.name))?;
    let mut helper = daemon::own_command();
    // It holds the lock from the start, so that no other command waits for this work.
    helper.args(["finish-deletion", sandbox.name.as_str()]).stdout(locked.lock.into_file()).stderr(Stdio::null());
    daemon::detach(&mut helper).map(drop).context("cannot remove the box")
}

/// For that helper, whose standard output is the lock. If it fails, the next command says so.
pub async fn finish(sandbox: &Sandbox) -> Result<()> {
    let lock = std::io::stdout().as_fd().try_clone_to_owned().context("cannot take the box's lock")?;
    delete_locked(&sandbox.locked_by(Lock::from_file(lock.into())), true).await
}

/// Writes no record, so that it works on a full disk. Each step can be repeated.
pub(super) async fn delete_locked(locked: &Locked<'_>, with_home: bool) -> Result<()> {
    let (paths, name) = (&locked.paths, &locked.name);
    // Before the decision, so that a machine which cannot be reached leaves the box whole.
    away::remove(locked, with_home || is_being_made(locked)).await?;
    let containers: Vec<String> = match locked.record() {
        Ok(record) => record.into_names(),
        Err(_) => {
            record::end_unrecorded(locked).await.and_then(|own| record::replace(locked, own.clone()).map(|()| own))?
        }
    };
    if !is_half_deleted(locked) {
        lifecycle::stop_locked(locked).await?;
    }
    let with_home = begin_deletion(locked, with_home || is_being_made(locked))?;
    approval::forget_box(paths, name)?;
    crate::gate::secrets::manage::forget_box(paths, name).await;
    workspace::delete_files(locked)?;
    image::remove_cache(paths, name, &*locked.engine)?;
    for part in state::parts(locked).iter().filter(|part| !part.goes_with_home) {
        locked.backend().remove_tree(&part.live)?;
    }
    services::own_directories(locked).iter().try_for_each(|directory| locked.backend().remove_tree(directory))?;
    locked.backend().remove_tree(&super::home::half_filled(&paths.home(name)))?;
    if with_home {
        locked.backend().remove_tree(&doomed_home(locked))?;
        setup::forget_setup_of_missing_home(locked)?;
        snapshot::remove_all(locked).await?;
    }
    // A full disk must not make a box undeletable.
    let _ = Log::of(paths, name).retire_packages(paths, name);
    Log::of(paths, name).remove()?;
    // After our own files, since an engine needs some free space to remove anything.
    for container in &containers {
        super::replace::remove(locked, container).await?;
    }
    [paths.box_runtime(name), paths.records(name), paths.definition(name)]
        .iter()
        .try_for_each(|path| file::remove_if_present(path))?;
    end_deletion(locked)?;
    // Nobody waits for these, since the name is not used again.
    let locks =
        [project::lock_path(paths, name), locked.lock_path(), setup::finished_path(locked).with_extension("lock")];
    locks.iter().filter(|_| name.is_throwaway()).try_for_each(|lock| file::remove_if_present(lock))
}

fn mark_path(sandbox: &Sandbox, with_home: bool) -> PathBuf {
    all_marks(&sandbox.paths).join(format!("{}{}", sandbox.name, if with_home { WITH_HOME } else { WITHOUT_HOME }))
}

pub fn is_half_deleted(sandbox: &Sandbox) -> bool {
    mark_path(sandbox, false).exists() || mark_path(sandbox, true).exists() || is_being_made(sandbox)
}

pub fn ensure_not_half_deleted(sandbox: &Sandbox) -> Result<()> {
    match is_half_deleted(sandbox) {
        true => Err(Error::new(format!("{} is half deleted", sandbox.name))
            .hint(format!("run `litterbox delete {} --yes`", sandbox.name))),
        false => Ok(()),
    }
}

/// No box can have this name.
fn doomed_home(sandbox: &Sandbox) -> PathBuf {
    sandbox.paths.home(&sandbox.name).with_file_name(format!(".{}.deleted", sandbox.name))
}

/// Takes back the first step of a delete that died before its decision.
pub(super) fn cancel_home_deletion(locked: &Locked) -> Result<()> {
    let (doomed, home) = (doomed_home(locked), locked.paths.home(&locked.name));
    match !mark_path(locked, true).exists() && doomed.symlink_metadata().is_ok() && home.symlink_metadata().is_err() {
        true => rename(&doomed, &home),
        false => Ok(()),
    }
}

/// The box must have stopped. Returns whether the home goes too, which an earlier delete may have decided.
fn begin_deletion(locked: &Locked, with_home: bool) -> Result<bool> {
    // The home may outlast the box, so it must not be left half changed.
    cancel_home_deletion(locked)?;
    restore::swap_restored_parts(locked)?;
    let (home, mark) = (locked.paths.home(&locked.name), mark_path(locked, with_home));
    if with_home && home.symlink_metadata().is_ok() {
        locked.backend().remove_tree(&doomed_home(locked))?;
        rename(&home, &doomed_home(locked))?;
    }
    let decide = || match fs::create_dir_all(all_marks(&locked.paths)).and_then(|()| File::create(&mark)) {
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => Ok(()),
        other => other.map(drop).context(format_args!("cannot write {}", mark.display())),
    };
    decide().or_else(|error| cancel_home_deletion(locked).and(Err(error)))?;
    restore::discard_staging(locked)?;
    project::discard(&locked.paths, &locked.name)?;
    // On a disk that was full there may be room for the mark now.
    decide()?;
    Ok(with_home || mark_path(locked, true).exists())
}

/// For a box that is being made: unless [`end_deletion`] follows, the next command removes all of it.
pub(super) fn mark_until_whole(locked: &Locked) -> Result<()> {
    file::write_atomic(&all_marks(&locked.paths).join(format!("{}{UNTIL_WHOLE}", locked.name)), b"", file::PRIVATE)
}

fn is_being_made(sandbox: &Sandbox) -> bool {
    all_marks(&sandbox.paths).join(format!("{}{UNTIL_WHOLE}", sandbox.name)).exists()
}

pub(super) fn end_deletion(sandbox: &Sandbox) -> Result<()> {
    file::remove_if_present(&all_marks(&sandbox.paths).join(format!("{}{UNTIL_WHOLE}", sandbox.name)))?;
    [false, true].into_iter().try_for_each(|with_home| file::remove_if_present(&mark_path(sandbox, with_home)))
}
