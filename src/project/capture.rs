//! Finds how a tree differs from the base, and records the differing bytes.
//!
//! Reads hostile input: the copy, while the box may be writing it.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::lineage::History;
use super::manifest::{Files, Known, Manifest};
use super::merge::{OnConflict, Party};
use super::store::Store;
use super::transfer::{Outcome, Target};
use super::tree::{Found, MAX_FILE_BYTES, Stamp, Tree};
use super::walk::{self, Generated, Listing};
use super::{Change, Held, HeldBack, Ignores, Record, Review, bytes_of, copy, path_of, shown};
use crate::error::{Context, Error, Result};

const MAX_CHANGES: usize = 200_000;
/// Of new contents in one record. Sparse files cost a box nothing, and us their full size.
const MAX_RECORD_BYTES: u64 = 4 << 30;
/// With fewer, rereading those files is cheaper than writing the manifest.
const STAMPS_WORTH_SAVING: usize = 100;

/// What becomes of the contents of changed files.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Contents {
    Kept,
    Dropped,
}

/// Also returns whether the manifest is worth saving, for the stamps of files that were only touched.
/// Without `store`, the changes are described but their contents are not kept.
pub fn compare(
    tree: &Tree,
    listing: Listing,
    base: &mut Files,
    stamp_of: fn(&mut Known) -> &mut Option<Stamp>,
    store: Option<&Store>,
) -> Result<(Record, bool)> {
    let mut record = Record { held_back: listing.held_back, ..Record::default() };
    let (mut room, mut restamped) = (MAX_RECORD_BYTES, 0);
    let mut missing = Vec::new();
    let mut base = base.iter_mut().peekable();
    for (name, stamp) in &listing.files {
        missing.extend(std::iter::from_fn(|| base.next_if(|(path, _)| *path < name)));
        let mut known = base.next_if(|(path, _)| *path == name).map(|(_, known)| known);
        if known.as_mut().is_some_and(|known| *stamp_of(known) == Some(*stamp)) {
            continue;
        }
        let (path, before, settled) =
            (path_of(name).to_owned(), known.as_ref().map(|known| known.entry), stamp.settled());
        let may_be_equal = before.is_some_and(|before| before.size == stamp.size);
        if let Some(known) =
            known.filter(|_| may_be_equal && tree.look(&path, None).is_ok_and(|found| found.state() == Some(before)))
        {
            *stamp_of(known) = settled;
            restamped += usize::from(settled.is_some());
            continue;
        }
        let found = if stamp.size > room.min(MAX_FILE_BYTES) { Ok(Found::TooLarge) } else { tree.look(&path, store) };
        let why = match found {
            Ok(Found::File { entry, .. }) => {
                room = room.saturating_sub(entry.size);
                record.changes.extend((before != Some(entry)).then_some(Change { path, before, after: Some(entry) }));
                if record.changes.len() > MAX_CHANGES {
                    return Err(Error::new(format!("more than {MAX_CHANGES} files have changed"))
                        .hint("ignore generated files on the host"));
                }
                continue;
            }
            Ok(Found::TooLarge) => {
                // It may have grown after it was listed, at our expense.
                room = if stamp.size <= MAX_FILE_BYTES { room.saturating_sub(MAX_FILE_BYTES) } else { room };
                Held::TooLarge
            }
            Ok(Found::Special) => Held::Special,
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                return Err(error).context(format_args!("cannot record {}", shown(&path)));
            }
            Ok(Found::Nothing | Found::Directory | Found::Blocked) => continue,
            Err(_) => Held::Unreadable,
        };
        record.held_back.push(HeldBack { path, why });
    }
    // What could not be looked at is not thereby deleted.
    let unseen: HashSet<&Path> = record.held_back.iter().map(|held| &*held.path).collect();
    let gone = missing.into_iter().chain(base).map(|(path, known)| (path_of(path), Some(known.entry)));
    let deleted = gone.filter(|(path, _)| !path.ancestors().any(|above| unseen.contains(above)));
    record.changes.extend(deleted.map(|(path, before)| Change { path: path.to_owned(), before, after: None }));
    record.changes.sort_by(|a, b| a.path.cmp(&b.path));
    Ok((record, restamped >= STAMPS_WORTH_SAVING))
}

/// git obeys the config of any directory with `HEAD` and objects. Parts that are on the host count too, or
/// such a directory could arrive piece by piece.
pub fn hold_back_bare_repositories(record: &mut Record, host: &Tree) {
    let folded = |path: &Path| PathBuf::from(path.as_os_str().to_ascii_lowercase());
    let arriving = record.changes.iter().filter(|change| change.after.is_some());
    let arriving: HashSet<PathBuf> = arriving.flat_map(|change| change.path.ancestors().map(folded)).collect();
    let will_have = |path: PathBuf| arriving.contains(&folded(&path)) || host.has(&path);
    let mut judged: HashMap<PathBuf, bool> = HashMap::new();
    let mut is_bare = |directory: &Path| {
        *judged.entry(directory.to_owned()).or_insert_with(|| {
            will_have(directory.join("HEAD"))
                && (will_have(directory.join("objects")) || will_have(directory.join("commondir")))
        })
    };
    let is_inside = |change: &mut Change| {
        let top = folded(change.path.iter().next().unwrap_or_default().as_ref());
        let is_gits =
            ["head", "objects", "commondir", "refs", "config", "hooks"].iter().any(|name| top == Path::new(name));
        change.path.ancestors().skip(1).any(|above| (above.parent().is_some() || is_gits) && is_bare(above))
    };
    let inside: Vec<Change> = record.changes.extract_if(.., is_inside).collect();
    record.held_back.extend(inside.into_iter().map(|change| HeldBack { path: change.path, why: Held::BareRepository }));
}

impl Review {
    /// Being in the base is no exemption: the user may have ignored a file since, and put a secret in it.
    pub(super) fn hold_back_ignored(&self, record: &mut Record, ignores: &Ignores) -> Result<()> {
        if !record.changes.iter().any(|change| ignores.covers(&change.path, false)) {
            return Ok(());
        }
        let tracked = copy::tracked_on_host(self.git()?)?;
        let is_ignored =
            |change: &mut Change| ignores.covers(&change.path, false) && !tracked.contains_key(bytes_of(&change.path));
        let ignored: Vec<Change> = record.changes.extract_if(.., is_ignored).collect();
        record.held_back.extend(ignored.into_iter().map(|change| HeldBack { path: change.path, why: Held::Ignored }));
        Ok(())
    }

    pub(super) fn capture_here(&self, named: &[PathBuf], contents: Contents) -> Result<Record> {
        let manifest = self.beside_standing(|| Manifest::load(&self.directory))?;
        let with_history = self.history().and_then(|history| {
            let anchor = history.as_ref().and_then(|history| history.standing.anchor.as_ref());
            self.pending(manifest, history.as_ref(), anchor, named, contents)
        });
        match with_history {
            Ok((record, _)) => Ok(record),
            // The recorded base still serves, whatever has become of either repository.
            Err(error) => Ok(Record {
                stale_because: Some(error),
                ..self.pending(Manifest::load(&self.directory)?, None, None, named, contents)?.0
            }),
        }
    }

    /// The box's own work, against a base that rests on `anchor`. Also returns that base, which is saved.
    pub(super) fn pending(
        &self,
        mut manifest: Manifest,
        history: Option<&History>,
        anchor: Option<&String>,
        named: &[PathBuf],
        contents: Contents,
    ) -> Result<(Record, Manifest)> {
        let (host, copy) = (self.host()?, self.copy()?);
        let (git, ignores) = (self.git()?, Ignores::of(self.git()?)?);
        let mut has_moved = history.map_or(Ok(false), |history| history.follow(&mut manifest, anchor))?;
        has_moved |= self.forget_reverted_arrivals(&mut manifest, &host)?;
        let in_git = LazyCell::new(|| copy::tracked_on_host(git));
        let generated = Generated {
            is_wanted: &|directory| named.iter().any(|path| path.starts_with(directory)),
            is_in_git: &|directory| in_git.as_ref().map_or(true, |tracked| walk::has_inside(tracked, directory)),
        };
        let store = matches!(contents, Contents::Kept).then_some(&self.store);
        let listing = walk::list_work(&copy, &manifest.files, &ignores, generated)?;
        let (mut record, restamped) = compare(&copy, listing, &mut manifest.files, |known| &mut known.in_copy, store)?;
        if store.is_none() && (has_moved || restamped) {
            // Not later, when the base may name contents that were not kept.
            self.save_manifest(&manifest)?;
        }
        // The repositories that the copy began with are no news.
        let is_submodule =
            |path: &Path| host.has(path) && path.parent().is_some_and(|it| (generated.is_in_git)(bytes_of(it)));
        let is_known = |path: &Path| path == Path::new(".git") || is_submodule(path);
        record.held_back.retain(|held| held.why != Held::GitDirectory || !is_known(&held.path));
        self.hold_back_ignored(&mut record, &ignores)?;
        hold_back_bare_repositories(&mut record, &host);
        record.held_back.sort_by(|a, b| a.path.cmp(&b.path));

        has_moved |= history.map_or(Ok(false), |history| history.drop_returns(&mut manifest, &mut record.changes))?;
        let target = Target { tree: &host, owner: Party::Host, on_conflict: OnConflict::Refuse, store: &self.store };
        let is_on_host = |change: &mut Change| matches!(target.judge(change), Ok((_, Outcome::Present)));
        let arrived: Vec<Change> = record.changes.extract_if(.., is_on_host).collect();
        if store.is_some() && !arrived.is_empty() {
            self.note_arrivals(&manifest, &host, &arrived)?;
        }
        arrived.iter().for_each(|change| manifest.set_base(&change.path, change.after));
        if store.is_some() && (has_moved || restamped || !arrived.is_empty()) {
            self.save_manifest(&manifest)?;
        }
        Ok((record, manifest))
    }
}
