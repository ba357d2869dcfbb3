//! What has happened in a private copy since the box's log last told of it.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::git::box_refs;
use super::{Change, Review, bytes_of, records};
use crate::error::Result;
use crate::text;

const NOTED: &str = "noted";
const MAX_COMMITS: usize = 100;
const MAX_TITLE_CHARS: usize = 200;

#[derive(Default)]
pub struct News {
    /// Safe to show, oldest first.
    pub commits: Vec<String>,
    pub added: Vec<PathBuf>,
    pub changed: Vec<PathBuf>,
    pub deleted: Vec<PathBuf>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Noted {
    changes: HashSet<[u8; 32]>,
    last_commit: Option<String>,
}

fn fingerprint(change: &Change) -> [u8; 32] {
    let (content, kind) = change.after.map_or(([0; 32], 0), |entry| (entry.hash, entry.kind as u8));
    blake3::Hasher::new().update(&content).update(&[kind]).update(bytes_of(&change.path)).finalize().into()
}

impl Review {
    pub fn take_news(&self) -> Result<News> {
        let (path, changes) = (self.directory.join(NOTED), self.survey()?.changes);
        // A damaged one only has things told twice.
        let before: Noted = records::load(&path).ok().flatten().unwrap_or_default();
        let commits = box_refs::commits_made(&self.copy()?);
        let new = commits.iter().rev().take_while(|(id, _)| Some(id) != before.last_commit.as_ref()).take(MAX_COMMITS);
        let line = |(id, title): &(String, String)| {
            text::line(&format!("{id:.10} {title}"), MAX_TITLE_CHARS).chars().take(MAX_TITLE_CHARS).collect()
        };
        let mut news = News { commits: new.map(line).collect(), ..News::default() };
        news.commits.reverse();
        for change in changes.iter().filter(|change| !before.changes.contains(&fingerprint(change))) {
            let list = match (change.before, change.after) {
                (_, None) => &mut news.deleted,
                (None, _) => &mut news.added,
                _ => &mut news.changed,
            };
            list.push(change.path.clone());
        }
        let now = Noted {
            changes: changes.iter().map(fingerprint).collect(),
            last_commit: commits.last().map(|it| it.0.clone()),
        };
        if now != before {
            records::save(&path, &now)?;
        }
        Ok(news)
    }
}
