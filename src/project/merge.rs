//! Merges the box's and the host's edits of one file, line by line.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use similar::{MergeRegion, MergeResolution, TextMerge};

use super::store::{MAX_TEXT_BYTES, Store};
use super::{Entry, Kind};
use crate::error::{Context, Result};

/// Merging takes time by the square of the lines that differ.
const MAX_DIFFERING_LINES: usize = 10_000;
const USUAL_MARKER_LENGTH: usize = 7;

/// The lines before, between and after the two sides of a conflict.
type Markers = [String; 3];

fn markers(length: usize) -> Markers {
    [("<", "box"), ("=", ""), (">", "host")]
        .map(|(sign, name)| format!("{} {name}", sign.repeat(length)).trim_end().to_owned())
}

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

fn is_marker(line: &[u8], marker: &str) -> bool {
    line.trim_ascii_end() == marker.as_bytes()
}

/// Those of a conflict that `sync` marked, if one is still in the text.
fn markers_in(text: &[u8]) -> Option<Markers> {
    let opening = |line: &[u8]| {
        let signs = line.trim_ascii_end().strip_suffix(b" box")?;
        (signs.len() >= USUAL_MARKER_LENGTH && signs.iter().all(|sign| *sign == b'<')).then_some(signs.len())
    };
    let mut lines = lines(text);
    let found = markers(lines.find_map(opening)?);
    found[1..].iter().all(|marker| lines.any(|line| is_marker(line, marker))).then_some(found)
}

pub fn has_markers(text: &[u8]) -> bool {
    markers_in(text).is_some()
}

fn one_side(text: &[u8], markers: &Markers, party: Party) -> Vec<u8> {
    let (mut kept, mut passed) = (Vec::new(), 0);
    for line in lines(text) {
        if is_marker(line, &markers[passed]) {
            passed = (passed + 1) % markers.len();
        } else if matches!((passed, party), (0, _) | (1, Party::Box) | (2, Party::Host)) {
            kept.extend(line);
        }
    }
    kept
}

/// The file with one side of each marked conflict. `None` if it has no markers.
pub fn without_markers(entry: &Entry, party: Party, store: &Store) -> Result<Option<Entry>> {
    let settled = store.text(entry)?.and_then(|text| Some(one_side(&text, &markers_in(&text)?, party)));
    settled.map(|text| store.add(entry.kind, &text[..])).transpose().context("cannot record a merge")
}

fn differing_lines(base: &[u8], other: &[u8]) -> usize {
    let start = base.iter().zip(other).take_while(|(a, b)| a == b).count();
    let end = base[start..].iter().rev().zip(other[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    lines(&base[start..base.len() - end]).count().max(lines(&other[start..other.len() - end]).count())
}

/// Whether all lines end in CRLF, or none. `None` if they differ.
fn has_crlf(text: &[u8]) -> Option<bool> {
    let mut endings = lines(text).filter(|line| line.ends_with(b"\n")).map(|line| line.ends_with(b"\r\n"));
    let first = endings.next().unwrap_or_default();
    endings.all(|ending| ending == first).then_some(first)
}

fn with_line_ends(text: &[u8], crlf: bool) -> Vec<u8> {
    let ending: &[u8] = if crlf { b"\r\n" } else { b"\n" };
    let convert = |line: &[u8]| match line.strip_suffix(b"\n") {
        Some(line) => [line.strip_suffix(b"\r").unwrap_or(line), ending].concat(),
        None => line.to_vec(),
    };
    lines(text).flat_map(convert).collect()
}

/// `text` with the line ends of `like`, if it has others. git's checkouts and its users' editors often disagree on them.
pub fn with_line_ends_of(text: &[u8], like: &[u8]) -> Option<Vec<u8>> {
    let (own, wanted) = (has_crlf(text)?, has_crlf(like)?);
    (own != wanted && !text.contains(&0) && like.contains(&b'\n')).then(|| with_line_ends(text, wanted))
}

/// The text, and whether it had conflicts.
fn merge_texts(texts: [&[u8]; 3], on_conflict: OnConflict) -> Option<(Vec<u8>, bool)> {
    // The crate would also end a line at a lone carriage return, which git and our limit on lines do not.
    let masked = texts.map(|text| text.iter().map(|&byte| if byte == b'\r' { 0 } else { byte }).collect::<Vec<_>>());
    let merge = TextMerge::from_lines(&masked[0][..], &masked[1][..], &masked[2][..]);
    let split = texts.map(|text| lines(text).collect::<Vec<_>>());
    let ending: &[u8] = if lines(texts[1]).next().is_some_and(|it| it.ends_with(b"\r\n")) { b"\r\n" } else { b"\n" };
    // A heading's underline must not pass for the middle of a conflict.
    let all = texts.into_iter().flat_map(lines).map(<[u8]>::trim_ascii_end);
    let taken: HashSet<usize> = all.filter(|line| line.iter().all(|sign| *sign == b'=')).map(<[u8]>::len).collect();
    let markers = markers((USUAL_MARKER_LENGTH..).find(|length| !taken.contains(length))?);
    let is_changed = |region: &MergeRegion| region.resolution() != MergeResolution::Unchanged;
    let (mut text, mut had_conflicts) = (Vec::new(), false);
    // As in git, changes that touch each other are one.
    for run in merge.regions().chunk_by(|a, b| is_changed(a) && is_changed(b)) {
        let ranges = [MergeRegion::base_range, MergeRegion::ours_range, MergeRegion::theirs_range];
        let lines_of = |side: usize| run.iter().flat_map(ranges[side]).map(|at| split[side][at]).collect::<Vec<_>>();
        let [base, of_box, of_host] = [0, 1, 2].map(lines_of);
        let is_conflict = of_box != base && of_host != base && of_box != of_host;
        had_conflicts |= is_conflict;
        match on_conflict {
            _ if !is_conflict => text.extend(if of_box == base { of_host } else { of_box }.concat()),
            OnConflict::Refuse => return None,
            OnConflict::Take(party) => text.extend(if party == Party::Box { of_box } else { of_host }.concat()),

            OnConflict::Mark => {
                for (marker, side) in markers.iter().zip([of_box.concat(), of_host.concat(), Vec::new()]) {
                    let lacks_end = side.last().is_some_and(|last| *last != b'\n');
                    text.extend([marker.as_bytes(), ending, &side, if lacks_end { ending } else { b"" }].concat());
                }
            }
        }
    }
    Some((text, had_conflicts))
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
    // A change of all line ends is one edit, and conflicts with none.
    let convert = |text: Vec<u8>, like: &[u8]| with_line_ends_of(&text, like).unwrap_or(text);
    let like = if with_line_ends_of(&base, &of_box).is_some() { of_box.clone() } else { of_host.clone() };
    let is_uniform = [&base, &of_box, &of_host].iter().all(|text| has_crlf(text).is_some());
    let [base, of_box, of_host] =
        [base, of_box, of_host].map(|text| if is_uniform { convert(text, &like) } else { text });
    let texts = [&base[..], &of_box, &of_host];
    if texts.iter().any(|text| text.contains(&0) || differing_lines(&base, text) > MAX_DIFFERING_LINES) {
        return Ok(None);
    }
    let Some((text, had_conflicts)) = merge_texts(texts, on_conflict) else { return Ok(None) };
    // Markers in so large a file would not be found again.
    if on_conflict == OnConflict::Mark && had_conflicts && text.len() as u64 > MAX_TEXT_BYTES {
        return Ok(None);
    }
    Ok(Some(Merged { entry: store.add(kind, &text[..]).context("cannot record a merge")?, had_conflicts }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(texts: [&str; 3], on_conflict: OnConflict) -> String {
        String::from_utf8(merge_texts(texts.map(str::as_bytes), on_conflict).unwrap().0).unwrap()
    }

    #[test]
    fn a_lone_carriage_return_ends_no_line() {
        let marked = merged(["a\rb\rc\n", "A\rb\rc\n", "a\rb\rC\n"], OnConflict::Mark);
        assert!(has_markers(marked.as_bytes()) && marked.contains("\nA\rb\rc\n=======\na\rb\rC\n"));
    }

    #[test]
    fn taking_a_side_settles_only_the_conflict() {
        let texts = ["a\n=======\nb\nc\nd", "A\n=======\nb\nc\nbox", "a\n=======\nb\nc\nhost\n"];
        assert_eq!(merged(texts, OnConflict::Take(Party::Box)), "A\n=======\nb\nc\nbox");
        assert_eq!(merged(texts, OnConflict::Take(Party::Host)), "A\n=======\nb\nc\nhost\n");
        assert!(merge_texts(texts.map(str::as_bytes), OnConflict::Refuse).is_none());
    }

    #[test]
    fn an_underline_in_a_conflict_is_no_marker() {
        let marked = merged(["a\n", "Install\n=======\ntext\n", "host\n"], OnConflict::Mark).into_bytes();
        assert_eq!(one_side(&marked, &markers_in(&marked).unwrap(), Party::Box), b"Install\n=======\ntext\n");
    }

    #[test]
    fn line_ends_merge_and_a_conflict_too_large_to_find_again_gets_no_markers() {
        let place = tempfile::tempdir().unwrap();
        let store = Store::at(place.path());
        let merge = |texts: [&str; 3]| {
            let [base, of_box, of_host] = texts.map(|text| store.add(Kind::File, text.as_bytes()).unwrap());
            merge(Some(base), of_box, of_host, OnConflict::Mark, &store)
                .unwrap()
                .and_then(|it| store.text(&it.entry).unwrap())
        };
        assert_eq!(merge(["a\nb\nc\n", "A\nb\nc\n", "a\r\nb\r\nC\r\n"]).unwrap(), b"A\r\nb\r\nC\r\n");
        assert!(merge(["a\n", &"b".repeat(3 << 20), &"c".repeat(3 << 20)]).is_none());
    }

    #[test]
    fn markers_have_the_files_line_ends_and_can_be_settled_later() {
        let marked = merged(["a\r\nb\r\n", "a\r\nbox\r\n", "a\r\nhost\r\n"], OnConflict::Mark);
        assert_eq!(marked, "a\r\n<<<<<<< box\r\nbox\r\n=======\r\nhost\r\n>>>>>>> host\r\n");
        assert!(has_markers(marked.as_bytes()) && !has_markers(b"Title\n=======\n"));
        assert_eq!(one_side(marked.as_bytes(), &markers_in(marked.as_bytes()).unwrap(), Party::Host), b"a\r\nhost\r\n");
    }
}
