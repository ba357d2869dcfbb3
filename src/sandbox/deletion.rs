//! Deletes a box wholly, even if the command dies half way.
//!
//! An empty file marks the decision, and the next command repeats the steps after it. We write nothing in
//! them, since a full disk is one reason to delete a box. The home is moved aside before the decision, so no mark can
//! cost a later home of that name.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use super::Sandbox;
use super::snapshot::rename;
use crate::backend::podman::box_files::remove_box_tree;
use crate::error::{Context, Error, Result};
use crate::host::daemon;
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project;

/// What follows the name in a mark. The number is the version of what the mark asks for.
const WITHOUT_HOME: &str = "+1";
const WITH_HOME: &str = "+1+home";

pub(super) fn all_marks(paths: &Paths) -> PathBuf {
    paths.data.join("deleting")
}

/// Completes every delete that was cut short, and tells how each went.
pub fn finish_interrupted(paths: &Paths) -> Vec<(BoxName, Result<()>)> {
    let finish = |mark: &String| {
        let sandbox = Sandbox::new(paths, &mark.split('+').next()?.parse().ok()?);
        // Whoever holds the lock is still at it.
        let lock = Lock::try_exclusive(&sandbox.lock_path()).ok()??;
        let finished = sandbox.is_half_deleted().then(|| daemon::block_on(sandbox.delete_locked(false, lock)))?;
        Some((sandbox.name, finished))
    };
    file::names_in(&all_marks(paths)).unwrap_or_default().iter().filter_map(finish).collect()
}

impl Sandbox {
    fn mark(&self, with_home: bool) -> PathBuf {
        all_marks(&self.paths).join(format!("{}{}", self.name, if with_home { WITH_HOME } else { WITHOUT_HOME }))
    }

    pub fn is_half_deleted(&self) -> bool {
        self.mark(false).exists() || self.mark(true).exists()
    }

    pub fn ensure_not_half_deleted(&self) -> Result<()> {
        match self.is_half_deleted() {
            true => Err(Error::new(format!("{} is half deleted", self.name))
                .hint(format!("run `litterbox delete {} --yes`", self.name))),
            false => Ok(()),
        }
    }

    /// No box can have this name.
    pub(super) fn doomed_home(&self) -> PathBuf {
        self.paths.home(&self.name).with_file_name(format!(".{}.deleted", self.name))
    }

    /// Takes back the first step of a delete that died before its decision. The caller holds the box's lock.
    pub(super) fn reprieve_home(&self) -> Result<()> {
        let (doomed, home) = (self.doomed_home(), self.paths.home(&self.name));
        match !self.mark(true).exists() && doomed.symlink_metadata().is_ok() && home.symlink_metadata().is_err() {
            true => rename(&doomed, &home),
            false => Ok(()),
        }
    }

    /// The box must have stopped. Returns whether the home goes too, which an earlier delete may have decided.
    pub(super) fn begin_deletion(&self, with_home: bool) -> Result<bool> {
        // The home may outlast the box, so it must not be left half changed.
        self.reprieve_home()?;
        self.swap_restored_parts()?;
        let (home, mark) = (self.paths.home(&self.name), self.mark(with_home));
        if with_home && home.symlink_metadata().is_ok() {
            remove_box_tree(&self.doomed_home())?;
            rename(&home, &self.doomed_home())?;
        }
        let decide = || match fs::create_dir_all(all_marks(&self.paths)).and_then(|()| File::create(&mark)) {
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => Ok(()),
            other => other.map(drop).context(format_args!("cannot write {}", mark.display())),
        };
        decide().or_else(|error| self.reprieve_home().and(Err(error)))?;
        self.discard_staging()?;
        project::discard(&self.paths, &self.name)?;
        // On a disk that was full there may be room for the mark now.
        decide()?;
        Ok(with_home || self.mark(true).exists())
    }

    pub(super) fn end_deletion(&self) -> Result<()> {
        [false, true].into_iter().try_for_each(|with_home| file::remove_if_present(&self.mark(with_home)))
    }
}
