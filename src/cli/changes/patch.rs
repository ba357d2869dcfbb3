//! The lines of one change, in git's format. The contents come from the box and are hostile.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

use super::{Item, content, shown, visible};
use crate::error::Result;
use crate::project::git::blobs::Blob;
use crate::project::risk::is_binary;
use crate::project::{Entry, Kind, Review};

const LINK: &str = "120000";
const CONTEXT_LINES: usize = 3;
/// Past either limit a patch is still complete, but no longer the shortest.
const MAX_SEARCH_PER_FILE: Duration = Duration::from_millis(500);
pub const MAX_SEARCH: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Patch {
    pub header: Vec<String>,
    pub lines: Vec<String>,
    pub insertions: usize,
    pub deletions: usize,
    /// False for a binary or very large file.
    pub is_text: bool,
}

pub fn mode(entry: Entry) -> &'static str {
    match entry.kind {
        Kind::File => "100644",
        Kind::Executable => "100755",
        Kind::Link => LINK,
    }
}

impl Patch {
    pub fn of(review: &Review, item: &Item, deadline: Instant) -> Result<Self> {
        let (before, after) = (item.origin().before, item.change.after);
        let is_same = before.map(|entry| entry.hash) == after.map(|entry| entry.hash);
        let has_link = [before, after].iter().flatten().any(|entry| entry.kind == Kind::Link);
        let blob = |entry: Option<Entry>| -> Result<Option<Blob>> {
            let content = if is_same && !has_link { Some(Vec::new()) } else { content(review, entry)? };
            Ok(entry.map(|entry| Blob { mode: mode(entry).to_owned(), size: entry.size, content }))
        };
        Ok(Self::between([&item.origin().path, &item.change.path], [blob(before)?, blob(after)?], deadline))
    }

    pub fn between(paths: [&Path; 2], [before, after]: [Option<Blob>; 2], deadline: Instant) -> Self {
        let [from, to] = paths.map(shown);
        let mut patch = Self { header: vec![format!("diff --git a/{from} b/{to}")], is_text: true, ..Self::default() };
        let (before, after) = (before.as_ref(), after.as_ref());
        patch.header.extend(match (before.map(|blob| &blob.mode), after.map(|blob| &blob.mode)) {
            (None, Some(new)) => vec![format!("new file mode {new}")],
            (Some(old), None) => vec![format!("deleted file mode {old}")],
            (Some(old), Some(new)) if old != new => vec![format!("old mode {old}"), format!("new mode {new}")],
            _ => Vec::new(),
        });
        if from != to {
            patch.header.extend([format!("rename from {from}"), format!("rename to {to}")]);
        }
        let is_same = |(old, new): (&Blob, &Blob)| {
            old.content.is_some() && old.content == new.content && (old.mode == LINK) == (new.mode == LINK)
        };
        if before.zip(after).is_some_and(is_same) {
            return patch;
        }
        let [old, new] = [before, after]
            .map(|blob| blob.map_or(Some(&[][..]), |it| it.content.as_deref()).filter(|it| !is_binary(it)));
        if old.is_none() || new.is_none() {
            let [before, after] = [before, after].map(|blob| blob.map_or(0, |blob| blob.size));
            patch.header.push(format!("Binary or large file: {before} -> {after} bytes"));
        }
        // New text is shown even where it replaces something that cannot be.
        let Some(new) = new.filter(|_| old.is_some() || after.is_some()) else {
            return Self { is_text: false, ..patch };
        };
        patch.header.push(before.map_or("--- /dev/null".to_owned(), |_| format!("--- a/{from}")));
        patch.header.push(after.map_or("+++ /dev/null".to_owned(), |_| format!("+++ b/{to}")));
        patch.compare(old.unwrap_or_default(), new, deadline.min(Instant::now() + MAX_SEARCH_PER_FILE));
        patch
    }

    fn compare(&mut self, old: &[u8], new: &[u8], deadline: Instant) {
        let [old, new] = [old, new].map(|text| text.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
        // Carriage returns are noise in a file that has them throughout, and news anywhere else.
        let all_crlf = old.iter().chain(&new).all(|line| line.ends_with(b"\r\n") || !line.ends_with(b"\n"));
        let ending: &[u8] = if all_crlf { b"\r\n" } else { b"\n" };
        let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline));
        for hunk in similar::group_diff_ops(steps, CONTEXT_LINES) {
            let (Some(first), Some(last)) = (hunk.first(), hunk.last()) else { continue };
            let old_span = span(first.old_range().start..last.old_range().end);
            let new_span = span(first.new_range().start..last.new_range().end);
            self.lines.push(format!("@@ -{old_span} +{new_span} @@"));
            for (tag, removed, added) in hunk.iter().map(similar::DiffOp::as_tag_tuple) {
                if tag == DiffTag::Equal {
                    self.push(' ', &old[removed], ending);
                } else {
                    self.deletions += removed.len();
                    self.insertions += added.len();
                    self.push('-', old.get(removed).unwrap_or_default(), ending);
                    self.push('+', new.get(added).unwrap_or_default(), ending);
                }
            }
        }
    }

    fn push(&mut self, sign: char, lines: &[&[u8]], ending: &[u8]) {
        for line in lines {
            let ended = line.strip_suffix(ending);
            self.lines.push(format!("{sign}{}", visible(ended.unwrap_or(line))));
            self.lines.extend(ended.is_none().then(|| r"\ No newline at end of file".to_owned()));
        }
    }
}

fn span(lines: Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.end),
        length => format!("{},{length}", lines.start + 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(old: &[u8], new: &[u8]) -> Vec<String> {
        let mut patch = Patch::default();
        patch.compare(old, new, Instant::now() + MAX_SEARCH);
        patch.lines
    }

    #[test]
    fn nothing_hides_in_a_line() {
        assert_eq!(lines(b"a\r\nb\r\n", b"a\r\nc\r\n"), ["@@ -1,2 +1,2 @@", " a", "-b", "+c"]);
        assert_eq!(lines(b"a\n", b"a\r\n"), ["@@ -1 +1 @@", "-a", r"+a\r"]);
        let hidden = lines(b"", b"\x1b[2K\xff\xe2\x80\xae");
        assert_eq!(hidden, ["@@ -0,0 +1 @@", r"+\u{1b}[2K\xff\u{202e}", r"\ No newline at end of file"]);
    }

    #[test]
    fn a_search_that_is_out_of_time_still_shows_every_new_line() {
        let numbers = |step: usize| (0..20_000).map(|n| format!("{}\n", n * step % 20_011)).collect::<String>();
        let mut patch = Patch::default();
        patch.compare(numbers(1).as_bytes(), (numbers(7919) + "last\n").as_bytes(), Instant::now());
        assert_eq!(patch.insertions, patch.deletions + 1);
        assert!(patch.lines.contains(&"+last".to_owned()));
    }
}
