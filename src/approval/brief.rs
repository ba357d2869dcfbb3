//! A request in few words, and its division into pages that a prompt can show whole.

use serde::{Deserialize, Serialize};

use crate::text;

const MAX_REMINDER_CHARS: usize = 60;
const MAX_REMINDER_PIXELS: u32 = 700;
const MAX_PAGES: usize = 30;
const MAX_HEADLINE_CHARS: usize = 80;
/// A link's length, with room to spare. No gate lets anything longer through.
const MAX_ITEM_CHARS: usize = 5000;
/// A shorter start of a long item is not worth leaving on a page.
const MIN_PIECE_CHARS: usize = 4;
const WHERE_ALL_IS: &str = "(All pages: litterbox pending)";

/// It says all that an Allow allows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Brief {
    /// Completes "BOX: …". A title may be cut short, so the points repeat what matters.
    pub headline: String,
    /// Warnings and deletions come first.
    pub points: Vec<Point>,
    /// What later pages say again, such as where a push goes.
    #[serde(default)]
    pub reminder: String,
}

/// One sentence: a lead such as "Deletes", and a list. A page that continues the list repeats the lead.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub lead: String,
    pub items: Vec<String>,
}

impl Point {
    pub fn list(lead: &str, items: impl IntoIterator<Item = String>) -> Self {
        Self { lead: format!("{lead} "), items: items.into_iter().collect() }
    }

    /// Without its full stop.
    pub fn says(sentence: impl Into<String>) -> Self {
        Self { lead: String::new(), items: vec![sentence.into()] }
    }
}

/// The space for a notification's text.
#[derive(Clone, Copy)]
pub struct Room {
    pixels: u32,
    lines: u32,
    keeps_line_ends: bool,
}

impl Room {
    pub const GNOME: Self = Self { pixels: 470, lines: 6, keeps_line_ends: false };
    pub const USUAL: Self = Self { pixels: 275, lines: 8, keeps_line_ends: true };

    pub fn holds(self, text: &str) -> bool {
        match self.keeps_line_ends {
            true => text.lines().map(|line| self.lines_for(line)).sum::<u32>() <= self.lines,
            false => self.lines_for(&text.replace('\n', " ")) <= self.lines,
        }
    }

    fn lines_for(self, paragraph: &str) -> u32 {
        let (mut lines, mut filled) = (1, 0);
        for word in paragraph.split_inclusive(' ') {
            let is_long = width(word) > self.pixels;
            for part in word.split_inclusive(|c| is_long && matches!(c, '-' | '/')) {
                if filled > 0 && filled + width(part) > self.pixels {
                    (lines, filled) = (lines + 1, 0);
                }
                filled += width(part);
                (lines, filled) = (lines + filled / self.pixels, filled % self.pixels);
            }
        }
        lines
    }
}

/// In pixels at a desktop's usual font size, and rather too many: a box could choose wide letters to push text out.
fn width(text: &str) -> u32 {
    let of = |c: char| match c {
        'i' | 'l' | 'j' | ' ' | '.' | ',' | ':' | '\'' | '`' => 4,
        't' | 'f' | 'r' | '-' | '/' | '(' | ')' => 6,
        'm' | 'w' | 'M' | 'W' | '@' | '%' => 15,
        'a'..='z' | '0'..='9' => 9,
        '!'..='~' => 11,
        '\u{a0}'..='\u{17f}' | '\u{370}'..='\u{45f}' | '…' | '“' | '”' => 16,
        '\u{3040}'..='\u{30ff}' | '\u{4e00}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' => 18,
        '\u{180}'..='\u{97f}' | '\u{e00}'..='\u{e7f}' | '\u{1e00}'..='\u{2027}' | '\u{1f300}'..='\u{1faff}' => 28,
        _ => 150,
    };
    text.chars().map(of).sum()
}

impl Brief {
    pub fn new(headline: impl Into<String>, points: Vec<Point>) -> Self {
        Self { headline: headline.into(), points, reminder: String::new() }
    }

    pub(super) fn clean(&mut self) {
        self.headline = text::line(&self.headline, MAX_HEADLINE_CHARS);
        self.reminder = text::line(&self.reminder, MAX_REMINDER_CHARS);
        for words in self.points.iter_mut().flat_map(|point| point.items.iter_mut().chain([&mut point.lead])) {
            *words = text::line(words, MAX_ITEM_CHARS);
        }
    }

    /// Together they hold every character. `None` if there would be too many to leaf through.
    pub fn pages(&self, fits: impl Fn(&str) -> bool) -> Option<Vec<String>> {
        if let [only] = &self.divided(&|_, page| fits(page))?[..] {
            return Some(vec![only.clone()]);
        }
        let whole = |index: usize, page: &str| match index {
            0 => format!("{page}\n{WHERE_ALL_IS}"),
            _ if width(&self.reminder) > MAX_REMINDER_PIXELS => page.to_owned(),
            _ => format!("{}\n{page}", self.reminder).trim_start().to_owned(),
        };
        let pages = self.divided(&|index, page| fits(&whole(index, page)))?;
        Some(pages.iter().enumerate().map(|(index, page)| whole(index, page)).collect())
    }

    fn divided(&self, fits_on: &dyn Fn(usize, &str) -> bool) -> Option<Vec<String>> {
        let (mut pages, mut page) = (Vec::new(), String::new());
        for Point { lead, items } in &self.points {
            let mut is_begun = false;
            for item in items {
                let mut rest = item.clone();
                loop {
                    let index = Some(pages.len()).filter(|index| *index < MAX_PAGES)?;
                    let fits = |text: &str| fits_on(index, text);
                    let with = |words: &str| match page.strip_suffix('.').filter(|_| is_begun) {
                        Some(so_far) => format!("{so_far}, {words}"),
                        None => format!("{page}\n{lead}{words}").trim_start().to_owned(),
                    };
                    if fits(&with(&format!("{rest}."))) || (page.is_empty() && rest.chars().count() <= MIN_PIECE_CHARS)
                    {
                        (page, is_begun) = (with(&format!("{rest}.")), true);
                        break;
                    }
                    // What has room on a page of its own stays in one piece.
                    let ends: Vec<usize> = rest.char_indices().map(|(at, _)| at).skip(MIN_PIECE_CHARS).collect();
                    let fitting = ends.partition_point(|&end| fits(&with(&format!("{}…", &rest[..end]))));
                    if page.is_empty() || (fitting > 0 && !fits_on(index + 1, &format!("{lead}{rest}."))) {
                        let (start, end) = rest.split_at(ends[fitting.saturating_sub(1)]);
                        (page, rest) = (with(&format!("{start}…")), format!("…{end}"));
                    }
                    pages.push(std::mem::take(&mut page));
                    is_begun = false;
                }
            }
        }
        pages.push(page);
        Some(pages)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn deleting(names: &[String]) -> Brief {
        Brief::new("", vec![Point::says("Mind"), Point::list("Deletes", names.to_vec())])
    }

    #[test]
    fn a_list_is_one_sentence_whose_lead_is_on_every_page() {
        let names = |count: usize, letter: &str| vec![letter.repeat(20); count];
        assert_eq!(
            deleting(&names(2, "i")).pages(|_| true).unwrap(),
            [format!("Mind.\nDeletes {0}, {0}.", "i".repeat(20))]
        );
        let pages = |letter| deleting(&names(12, letter)).pages(|page| Room::GNOME.holds(page)).unwrap();
        assert_eq!(pages("i").len(), 1);
        assert_eq!(deleting(&names(200, "W")).pages(|page| Room::GNOME.holds(page)), None);
        assert!(pages("W").len() > 2 && pages("W").iter().all(|page| page.contains("Deletes W")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_page_fits_and_nothing_is_left_out(names in prop::collection::vec("[XYZ漢/-]{1,255}", 1..5)) {
            for room in [Room::GNOME, Room::USUAL] {
                let pages = deleting(&names).pages(|page| room.holds(page)).unwrap();
                prop_assert!(pages.iter().all(|page| room.holds(page)));
                let shown: String = pages.concat().chars().filter(|c| "XYZ漢/-".contains(*c)).collect();
                prop_assert_eq!(shown, names.concat());
            }
        }
    }
}
