//! Binds each granted mount to the real path that it had when it was granted.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Sandbox;
use super::mount_source::MountSource;
use crate::definition::{self, Definition};
use crate::error::{Error, Result};
use crate::host::store;

#[derive(Default, Serialize, Deserialize)]
struct Bound {
    /// By the request's id.
    sources: BTreeMap<String, PathBuf>,
}

impl store::Record for Bound {}

pub(super) fn path(sandbox: &Sandbox) -> PathBuf {
    sandbox.paths.records(&sandbox.name).join("granted-mounts.json")
}

/// `sources` are those of the definition's mounts. A new grant is bound now, and one that was taken back forgotten.
pub(super) fn ensure_unmoved(sandbox: &Sandbox, definition: &Definition, sources: &[MountSource]) -> Result<()> {
    if (definition.imported.is_none() && definition.follows.is_empty())
        || !definition::exists(&sandbox.paths, &sandbox.name)
    {
        return Ok(());
    }
    let granted = definition.all_mounts().zip(sources);
    let now: BTreeMap<String, PathBuf> =
        granted.filter_map(|(mount, source)| Some((mount.request.clone()?, source.path().to_owned()))).collect();
    let path = path(sandbox);
    let bound: Bound = store::load(&path)?;
    for (id, source) in &now {
        if let Some(then) = bound.sources.get(id).filter(|then| *then != source) {
            let (then, source) = (then.display(), source.display());
            return Err(Error::new(format!("{id} was granted for {then}, and now leads to {source}")).hint(format!(
                "if you mean that, take the grant out with `litterbox edit {}`, and then put it back",
                sandbox.name
            )));
        }
    }
    if bound.sources == now { Ok(()) } else { store::save(&path, &Bound { sources: now }) }
}
