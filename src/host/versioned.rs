//! The one way in for stored files, whatever their syntax.

use std::path::Path;

use serde::Deserialize;

use crate::error::{Error, Result};

/// All that is read of a text file at first. A newer file's keys are no typos.
#[derive(Deserialize)]
#[serde(expecting = "keys with their values")]
pub struct Head {
    pub version: Option<u32>,
}

/// Has `read` take the file's body, if its version is one from 1 to `newest`.
pub fn load<T>(path: &Path, head: Head, newest: u32, read: impl FnOnce(u32) -> Result<T>) -> Result<T> {
    let file = path.display();
    match head.version {
        Some(found) if (1..=newest).contains(&found) => read(found),
        Some(found) => Err(Error::new(format!("{file} has format version {found}, which this Litterbox cannot read"))
            .hint(format!("upgrade Litterbox; this one reads up to version {newest}"))),
        None => Err(Error::new(format!("{file}:1: `version` is missing")).hint(format!("add `version: {newest}`"))),
    }
}
