//! The record of what was last shown, which is all that `apply` may take, and the contents that are kept for it.

use std::path::Path;

use super::manifest::Manifest;
use super::{Change, Ignores, MAX_TEXT_BYTES, Record, Review, capture, records};
use crate::error::{Error, Result};
use crate::host::file;

/// What captures that were never recorded may leave in the store.
const UNSWEPT_BYTES: u64 = 64 << 20;
pub(super) const RECORD: &str = "record";
/// The size of the store after it was last swept.
const SWEPT: &str = "swept";

/// Once all of a record has been applied, the next `apply` takes and shows a new one.
pub(super) fn drop_used_record(directory: &Path, manifest: &Manifest) -> Result<()> {
    let Ok(Some(record)) = records::load::<Record>(&directory.join(RECORD)) else { return Ok(()) };
    let is_used = !record.changes.is_empty() && record.changes.iter().all(|it| manifest.base(&it.path) != it.before);
    if is_used { file::remove_if_present(&directory.join(RECORD)) } else { Ok(()) }
}

impl Review {
    /// Notes that this was shown, and drops the contents that nothing needs any more.
    pub fn save_record(&self, record: &Record, also_needed: &[Change]) -> Result<()> {
        records::save(&self.directory.join(RECORD), record)?;
        self.drop_unneeded(record.changes.iter().chain(also_needed))
    }

    /// The next `apply` then takes and shows a new one.
    pub fn drop_record(&self) -> Result<()> {
        file::remove_if_present(&self.directory.join(RECORD))
    }

    /// Drops what captures have left that were never recorded, once there is enough of it.
    pub(super) fn sweep_if_due(&self) -> Result<()> {
        let swept = records::load::<u64>(&self.directory.join(SWEPT)).ok().flatten().unwrap_or_default();
        if self.store.added_bytes() <= swept + UNSWEPT_BYTES {
            return Ok(());
        }
        let record: Record = records::load(&self.directory.join(RECORD)).ok().flatten().unwrap_or_default();
        self.drop_unneeded(record.changes.iter())?;
        records::save(&self.directory.join(SWEPT), &self.store.added_bytes())
    }

    fn drop_unneeded<'a>(&self, changes: impl Iterator<Item = &'a Change>) -> Result<()> {
        // Without the manifest nothing can be told to be unneeded.
        let Ok(Manifest { files, supplied, .. }) = Manifest::load(&self.directory) else { return Ok(()) };
        let base = files.values().chain(supplied.values()).map(|it| it.entry).filter(|it| it.size <= MAX_TEXT_BYTES);
        self.store.keep_only(changes.flat_map(|change| [change.before, change.after]).flatten().chain(base))
    }

    /// The last record that was shown, less what has been applied since. `None` once an apply has used it up.
    pub fn saved_record(&self) -> Result<Option<Record>> {
        let anew = |error: Error| error.hint(format!("`litterbox diff {}` makes a new one", self.name));
        let Some(mut record) = records::load::<Record>(&self.directory.join(RECORD)).map_err(anew)? else {
            return Ok(None);
        };
        let manifest = Manifest::load(&self.directory)?;
        record.changes.retain(|change| manifest.base(&change.path) == change.before);
        self.hold_back_ignored(&mut record, &Ignores::of(self.git()?)?)?;
        capture::hold_back_bare_repositories(&mut record, &self.host()?);
        Ok(Some(record))
    }
}
