//! Grants given with "Always". They are files of the box's records, so they need no keeper.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::protocol::Selection;
use super::{Grant, Request, RequestId};
use crate::definition::edit;
use crate::error::Result;
use crate::host::file;
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::host::store::{self, Record};
use crate::name::{BoxName, KeyName};

#[derive(Default, Serialize, Deserialize)]
struct Grants {
    grants: Vec<Standing>,
}

#[derive(Serialize, Deserialize)]
struct Standing {
    id: RequestId,
    kind: String,
    key: Option<KeyName>,
    scope: String,
    covers: String,
}

impl Record for Grants {}

fn path(paths: &Paths, name: &BoxName) -> PathBuf {
    paths.records(name).join("grants.json")
}

fn boxes_with_grants(paths: &Paths) -> Result<Vec<BoxName>> {
    let names = file::names_in(&paths.all_records())?;
    Ok(names.iter().filter_map(|name| name.parse().ok()).filter(|name| path(paths, name).exists()).collect())
}

pub fn add(paths: &Paths, id: RequestId, request: &Request) -> Result<()> {
    if let Some(entry) = request.scope.as_ref().and_then(|scope| scope.allow_entry.as_ref()) {
        return edit::add_to_list(paths, &request.name, &["network", "allow"], entry);
    }
    store::change(&path(paths, &request.name), |all: &mut Grants| {
        all.grants.extend(request.scope.iter().map(|scope| Standing {
            id,
            kind: request.kind.clone(),
            key: request.key.clone(),
            scope: scope.id.clone(),
            covers: scope.description.clone(),
        }))
    })
}

/// A damaged record grants nothing.
pub fn covering(paths: &Paths, request: &Request) -> Option<RequestId> {
    let scope = request.scope.as_ref().filter(|scope| scope.always.is_some())?;
    let all: Grants = store::load(&path(paths, &request.name)).ok()?;
    let covers = |grant: &&Standing| grant.scope == scope.id && grant.kind == request.kind && grant.key == request.key;
    all.grants.iter().find(covers).map(|grant| grant.id)
}

pub fn list(paths: &Paths) -> Result<Vec<Grant>> {
    let mut listed = Vec::new();
    for name in boxes_with_grants(paths)? {
        let grants = store::load::<Grants>(&path(paths, &name)).unwrap_or_default().grants;
        for Standing { id, kind, key, covers, .. } in grants {
            listed.push(Grant { id, name: name.clone(), kind, key, covers, seconds_left: None });
        }
    }
    Ok(listed)
}

/// Returns how many ended. One box's trouble does not keep the others' grants.
pub fn revoke(paths: &Paths, selection: &Selection, only: Option<RequestId>) -> Result<usize> {
    let is_chosen = |grant: &Grant| selection.selects(&grant.name, &grant.key) && only.is_none_or(|id| id == grant.id);
    let chosen: Vec<Grant> = list(paths)?.into_iter().filter(is_chosen).collect();
    let outcomes: Vec<Result<usize>> =
        chosen.chunk_by(|one, next| one.name == next.name).map(|ended| end(paths, &ended[0].name, ended)).collect();
    outcomes.into_iter().sum()
}

/// In one change, since ending all of a box's grants then needs no free space.
fn end(paths: &Paths, name: &BoxName, ended: &[Grant]) -> Result<usize> {
    store::change(&path(paths, name), |all: &mut Grants| {
        all.grants.retain(|grant| ended.iter().all(|gone| gone.id != grant.id))
    })?;
    for Grant { id, kind, covers, .. } in ended {
        let _ = Log::of(paths, name).decision(kind, "revoked", &format!("grant {id}: {covers}"));
    }
    Ok(ended.len())
}
