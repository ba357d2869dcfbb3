//! Merges the box's and the host's edits of one file, line by line.

use diffy::{ConflictStyle, IncompleteHunkStyle, MergeOptions};
use serde::{Deserialize, Serialize};

use super::store::Store;
use super::{Entry, Kind};
use crate::error::{Context, Result};

/// Merging takes time by the square of the lines that differ.
const MAX_DIFFERING_LINES: usize = 10_000;
const MARKERS: Markers = [b"<<<<<<< box", b"=======", b">>>>>>> host"];
/// Longer than any line of a file that merely looks like a marker.
const UNIQUE_MARKER_LENGTH: usize = 1021;

/// The lines before, between and after the two sides of a conflict.
type Markers<'a> = [&'a [u8]; 3];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Party {
    Host,
    Box,
}

/// What becomes of lines that both sides have changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    Refuse,
    Mark,
    Take(Party),
}

pub struct Merged {
    pub entry: Entry,
    pub had_conflicts: bool,
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

fn is_marker(line: &[u8], marker: &[u8]) -> bool {
    line.trim_ascii_end() == marker
}

/// Whether a conflict that `sync` marked is still in the text.
pub fn has_markers(text: &[u8]) -> bool {
    let mut lines = lines(text);
    MARKERS.iter().all(|marker| lines.any(|line| is_marker(line, marker)))
}

fn one_side(text: &[u8], markers: Markers, party: Party) -> Vec<u8> {
    let (mut kept, mut passed) = (Vec::new(), 0);
    for line in lines(text) {
        if is_marker(line, markers[passed]) {
            passed = (passed + 1) % markers.len();
        } else if matches!((passed, party), (0, _) | (1, Party::Box) | (2, Party::Host)) {
            kept.extend(line);
        }
    }
    kept
}

/// The file with one side of each marked conflict. `None` if it has no markers.
pub fn without_markers(entry: &Entry, party: Party, store: &Store) -> Result<Option<Entry>> {
    let settled = store.text(entry)?.filter(|text| has_markers(text)).map(|text| one_side(&text, MARKERS, party));
    settled.map(|text| store.add(entry.kind, &text[..])).transpose().context("cannot record a merge")
}

fn differing_lines(base: &[u8], other: &[u8]) -> usize {
    let start = base.iter().zip(other).take_while(|(a, b)| a == b).count();
    let end = base[start..].iter().rev().zip(other[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    lines(&base[start..base.len() - end]).count().max(lines(&other[start..other.len() - end]).count())
}

/// The text, and whether it had conflicts.
fn merge_texts([base, of_box, of_host]: [&[u8]; 3], on_conflict: OnConflict) -> Option<(Vec<u8>, bool)> {
    let mut options = MergeOptions::new();
    options.set_conflict_marker_length(UNIQUE_MARKER_LENGTH).set_conflict_style(ConflictStyle::Merge);
    let marked = match options.set_incomplete_hunk_style(IncompleteHunkStyle::Git).merge_bytes(base, of_box, of_host) {
        Ok(merged) => return Some((merged, false)),
        Err(marked) => marked,
    };
    let unique = [("<", " ours"), ("=", ""), (">", " theirs")].map(|(sign, it)| sign.repeat(UNIQUE_MARKER_LENGTH) + it);
    let unique = unique.each_ref().map(String::as_bytes);
    let text = match on_conflict {
        OnConflict::Refuse => return None,
        OnConflict::Take(party) => {
            let (mut text, taken) =
                (one_side(&marked, unique, party), if party == Party::Box { of_box } else { of_host });
            // A marker brings a line end to a last line that had none.
            let ends_in_conflict = lines(&marked).last().is_some_and(|line| is_marker(line, unique[2]));
            text.pop_if(|_| ends_in_conflict && taken.last().is_some_and(|last| *last != b'\n'));
            text
        }
        OnConflict::Mark => {
            let ending: &[u8] =
                if lines(of_box).next().is_some_and(|it| it.ends_with(b"\r\n")) { b"\r\n" } else { b"\n" };
            let usual = |line: &[u8]| match unique.iter().position(|marker| is_marker(line, marker)) {
                Some(index) => [MARKERS[index], ending].concat(),
                None => line.to_vec(),
            };
            lines(&marked).flat_map(usual).collect()
        }
    };
    Some((text, true))
}

/// `None` if they conflict, in a way that `on_conflict` does not settle line by line.
pub fn merge(
    base: Option<Entry>,
    of_box: Entry,
    of_host: Entry,
    on_conflict: OnConflict,
    store: &Store,
) -> Result<Option<Merged>> {
    let kind = if base.is_some_and(|base| base.kind == of_box.kind) { of_host.kind } else { of_box.kind };
    if base.iter().chain([&of_box, &of_host]).any(|entry| entry.kind == Kind::Link) {
        return Ok(None);
    }
    if let Some(base) = base.filter(|base| base.hash == of_box.hash || base.hash == of_host.hash) {
        let entry = Entry { kind, ..if base.hash == of_box.hash { of_host } else { of_box } };
        return Ok(Some(Merged { entry, had_conflicts: false }));
    }
    let base = base.map_or(Ok(Some(Vec::new())), |base| store.text(&base))?;
    let (Some(base), Some(of_box), Some(of_host)) = (base, store.text(&of_box)?, store.text(&of_host)?) else {
        return Ok(None);
    };
    let texts = [&base[..], &of_box, &of_host];
    if texts.iter().any(|text| text.contains(&0) || differing_lines(&base, text) > MAX_DIFFERING_LINES) {
        return Ok(None);
    }
    let Some((text, had_conflicts)) = merge_texts(texts, on_conflict) else { return Ok(None) };
    Ok(Some(Merged { entry: store.add(kind, &text[..]).context("cannot record a merge")?, had_conflicts }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(texts: [&str; 3], on_conflict: OnConflict) -> String {
        String::from_utf8(merge_texts(texts.map(str::as_bytes), on_conflict).unwrap().0).unwrap()
    }

    #[test]
    fn taking_a_side_settles_only_the_conflict() {
        let texts = ["a\n=======\nb\nc\nd", "A\n=======\nb\nc\nbox", "a\n=======\nb\nc\nhost\n"];
        assert_eq!(merged(texts, OnConflict::Take(Party::Box)), "A\n=======\nb\nc\nbox");
        assert_eq!(merged(texts, OnConflict::Take(Party::Host)), "A\n=======\nb\nc\nhost\n");
        assert!(merge_texts(texts.map(str::as_bytes), OnConflict::Refuse).is_none());
    }

    #[test]
    fn markers_have_the_files_line_ends_and_can_be_settled_later() {
        let marked = merged(["a\r\nb\r\n", "a\r\nbox\r\n", "a\r\nhost\r\n"], OnConflict::Mark);
        assert_eq!(marked, "a\r\n<<<<<<< box\r\nbox\r\n=======\r\nhost\r\n>>>>>>> host\r\n");
        assert!(has_markers(marked.as_bytes()) && !has_markers(b"Title\n=======\n"));
        assert_eq!(one_side(marked.as_bytes(), MARKERS, Party::Host), b"a\r\nhost\r\n");
    }
}
