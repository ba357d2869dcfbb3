//! Request ids that are never reused, so a late answer cannot reach a newer request.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::RequestId;
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::store::{self, Record};

/// Reserving several at once keeps a flood from becoming a flood of disk writes.
const IDS_PER_RESERVATION: u64 = 20;

#[derive(Default, Serialize, Deserialize)]
struct Reserved {
    last: RequestId,
}

impl Record for Reserved {}

pub struct Ids {
    path: PathBuf,
    unused: Range<RequestId>,
}

impl Ids {
    pub fn new(paths: &Paths) -> Self {
        Self { path: paths.state.join("request-ids.json"), unused: 0..0 }
    }

    pub fn take(&mut self) -> Result<RequestId> {
        if self.unused.is_empty() {
            self.unused = store::update(&self.path, |reserved: &mut Reserved| {
                let first = reserved.last.saturating_add(1);
                reserved.last = reserved.last.saturating_add(IDS_PER_RESERVATION);
                Ok(first..reserved.last.saturating_add(1))
            })?;
        }
        let used_up = || Error::new(format!("{} has no ids left", self.path.display())).hint("remove that file");
        self.unused.next().ok_or_else(used_up)
    }
}
