//! `litterbox sync`

use super::changes::{count, shown};
use super::{apply, output};
use crate::error::{Error, Result};
use crate::gate::review::Review;
use crate::host::paths::Paths;
use crate::name::BoxName;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
}

pub fn run(paths: &Paths, Args { name }: Args) -> Result<()> {
    super::commits::sync(paths, &name)?;
    let synced = Review::open(paths, &name)?.sync_files()?;
    output::message(format_args!("Updated {} in {name}.", count(synced.updated, "file")));
    if synced.conflicts.is_empty() {
        return Ok(());
    }
    apply::list(synced.conflicts.iter().map(|path| shown(path)));
    Err(Error::new(format!("you and {name} made conflicting edits to the files above, and the box keeps its own"))
        .hint("make the two sides agree, or undo the edit on one, and sync again"))
}
