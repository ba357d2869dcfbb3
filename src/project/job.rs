//! Repeats work with the power of the box's root, since files made under sudo are closed to the user.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::capture::Contents;
use super::{Review, carry, fork, records, sync, undo};
use crate::backend;
use crate::error::{Context, ErrorKind, Result};
use crate::host::paths::Paths;
use crate::name::BoxName;

#[derive(Serialize, Deserialize)]
pub enum Job {
    Capture(#[serde(with = "records::raw_paths")] Vec<PathBuf>, Contents),
    Sync(sync::Request),
    Finish,
    Undo(String),
    Carry(carry::Request),
    /// The changes are in a file, since they may be too many for a command line.
    Discard(PathBuf),
    /// Which of these paths, each beneath a directory, has been written since.
    Written(Vec<(PathBuf, PathBuf)>, SystemTime),
}

/// The caller holds the box's review lock, and no other.
pub fn as_box_root<T: DeserializeOwned>(paths: &Paths, name: &BoxName, job: &Job) -> Result<T> {
    let order = serde_json::to_string(&(paths, name, job)).context("cannot describe the work for the box's root")?;
    let printed = backend::of_box(paths, name).run_as_root(&["review-job", &order])?;
    postcard::from_bytes::<Result<T>>(&printed).context("cannot read the box's files as its root")?
}

pub fn or_as_box_root<T: DeserializeOwned>(
    paths: &Paths,
    name: &BoxName,
    job: &Job,
    as_user: impl FnOnce() -> Result<T>,
) -> Result<T> {
    match as_user() {
        Err(error) if error.kind == ErrorKind::Denied => as_box_root(paths, name, job),
        other => other,
    }
}

/// The other side of [`as_box_root`].
pub fn run(order: &str) -> Result<Vec<u8>> {
    let (paths, name, job): (Paths, BoxName, Job) = serde_json::from_str(order).context("cannot read the job")?;
    let review = || Review::unlocked(&paths, &name);
    match job {
        Job::Capture(named, contents) => {
            postcard::to_stdvec(&review().and_then(|it| it.capture_here(&named, contents)))
        }
        Job::Sync(request) => postcard::to_stdvec(&review().and_then(|it| it.sync_here(&request))),
        Job::Discard(list) => {
            let discard = |review: Review| review.discard_here(&records::load::<Vec<_>>(&list)?.unwrap_or_default());
            postcard::to_stdvec(&review().and_then(discard))
        }
        Job::Written(places, since) => {
            let written = places.iter().map(|(root, path)| fork::is_written(root, path, since));
            postcard::to_stdvec(&Result::<Vec<bool>>::Ok(written.collect()))
        }
        Job::Finish => postcard::to_stdvec(&undo::finish_here(&paths, &name)),
        Job::Undo(id) => postcard::to_stdvec(&undo::reverse_here(&paths, &id)),
        Job::Carry(request) => postcard::to_stdvec(&carry::carry_here(&paths, &name, &request)),
    }
    .context("cannot report the result")
}
