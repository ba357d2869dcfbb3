//! The box's changes that the host has got by some other way, as when a fork with the same ones was applied.
//!
//! They become part of the base. If the host takes one back, it is the box's own work again.

use serde::{Deserialize, Serialize};

use super::manifest::Manifest;
use super::tree::{Stamp, Tree};
use super::{Change, Review, bytes_of, records};
use crate::error::Result;

const ARRIVALS: &str = "arrivals";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Arrivals {
    /// Once the base rests on another commit, git says what the host has.
    anchor: Option<String>,
    /// Each with the stamp of the host's file.
    changes: Vec<(Change, Option<Stamp>)>,
}

fn stamp(host: &Tree, change: &Change) -> Option<Stamp> {
    host.stat(&change.path).ok().map(|stat| Stamp::of(&stat))
}

impl Review {
    /// Those that the base still has.
    fn arrivals(&self, manifest: &Manifest) -> Result<Arrivals> {
        let mut arrivals: Arrivals = records::load(&self.directory.join(ARRIVALS))?.unwrap_or_default();
        let (lineage, anchor) = (&manifest.lineage, &arrivals.anchor);
        arrivals.changes.retain(|(Change { path, after, .. }, _)| {
            *anchor == lineage.anchor && manifest.base(path) == *after && !lineage.landed.contains_key(bytes_of(path))
        });
        Ok(Arrivals { anchor: lineage.anchor.clone(), ..arrivals })
    }

    /// Comes before the manifest is saved.
    pub(super) fn note_arrivals(&self, manifest: &Manifest, host: &Tree, arrived: &[Change]) -> Result<()> {
        let mut arrivals = self.arrivals(manifest)?;
        arrivals
            .changes
            .extend(arrived.iter().map(|change| (change.clone(), stamp(host, change).and_then(Stamp::settled))));
        records::save(&self.directory.join(ARRIVALS), &arrivals)
    }

    /// True if the manifest has changed.
    pub(super) fn forget_reverted_arrivals(&self, manifest: &mut Manifest, host: &Tree) -> Result<bool> {
        let mut has_changed = false;
        for (change, then) in self.arrivals(manifest)?.changes {
            let on_host = |store| host.look(&change.path, store).ok().and_then(|found| found.state());
            if (then.is_none() || then != stamp(host, &change))
                && on_host(None) == Some(change.before)
                // The store may have dropped that content meanwhile.
                && let Some(before) = on_host(Some(&self.store)).filter(|it| *it == change.before)
            {
                manifest.set_base(&change.path, before);
                has_changed = true;
            }
        }
        Ok(has_changed)
    }
}
