//! Repeats work with the power of the box's root, since files made under sudo are closed to the user.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::capture::Contents;
use super::mirror::{self, Part, Wish};
use super::{Review, carry, fork, records, sync, undo};
use crate::backend;
use crate::error::{Context, ErrorKind, Result};
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::protocol::machine;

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

/// For a job that writes this part of a box's files, and needs to have those of the wish at hand.
pub fn write_in_box<T: DeserializeOwned>(
    paths: &Paths,
    name: &BoxName,
    (part, wish): &(Part, Wish),
    job: &Job,
    as_user: impl FnOnce() -> Result<T>,
) -> Result<T> {
    until_seen(paths, name, *part, wish, || match as_user() {
        Err(error) if error.kind == ErrorKind::Denied => as_box_root(paths, name, job),
        other => other,
    })
}

/// Returns once the box sees what `write` has written.
pub(super) fn until_seen<T>(
    paths: &Paths,
    name: &BoxName,
    part: Part,
    wish: &Wish,
    write: impl FnOnce() -> Result<T>,
) -> Result<T> {
    /// For which virtiofs believes what it has cached.
    const CACHE_TIME: Duration = Duration::from_millis(1100);
    let written = mirror::writing(paths, name, part, wish, write);
    if paths.control_socket(name).exists() && paths.shared(name).join(machine::ORDER).exists() {
        std::thread::sleep(CACHE_TIME);
    }
    written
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
