//! Takes a key away from boxes, with the grants and the waiting requests that rest on it.

use super::client;
use super::protocol::Selection;
use crate::error::{Error, Result};
use crate::host::desktop::Desktop;
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::keys::{self, attachments, extras};
use crate::name::{BoxName, KeyName};
use crate::progress::Progress;

fn detach_from(paths: &Paths, key: &KeyName, name: &BoxName, progress: &dyn Progress) -> Result<()> {
    attachments::detach(paths, key, name)?;
    client::forget_removed(paths, Selection { name: Some(name.clone()), key: Some(key.clone()) })?;
    progress.note(&format!("Detached key {key} from {name}."));
    // A log that is out of order must not keep the key in the remaining boxes.
    let logged = Log::of(paths, name).decision("key", "detached", key.as_str());
    logged.unwrap_or_else(|error| progress.warn(&error.to_string()));
    Ok(())
}

/// One box's trouble does not keep the key in the others.
pub fn detach_from_each(paths: &Paths, key: &KeyName, boxes: &[BoxName], progress: &dyn Progress) -> Result<()> {
    let outcomes: Vec<Result<()>> = boxes.iter().map(|name| detach_from(paths, key, name, progress)).collect();
    outcomes.into_iter().collect()
}

pub async fn finish_deletion(paths: &Paths, key: &KeyName, progress: &dyn Progress) -> Result<()> {
    let unfinished = |error: Error| error.hint(format!("key {key} is gone, and the next `keys` command clears up"));
    detach_from_each(paths, key, &attachments::boxes_with(paths, key)?, progress).map_err(unfinished)?;
    if extras::is_remembered(paths, key) {
        let forgotten = extras::forget(paths, key, &Desktop::from_env()).await;
        forgotten.unwrap_or_else(|error| progress.warn(&error.to_string()));
    }
    client::forget_removed(paths, Selection { name: None, key: Some(key.clone()) }).map_err(unfinished)?;
    keys::files::end_deletion(paths, key)?;
    progress.note(&format!("Deleted key {key}."));
    Ok(())
}
