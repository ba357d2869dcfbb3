//! What a detached session has drawn, kept so that a new terminal can be brought to the same state.

use std::collections::VecDeque;

use avt::ansi::{EdScope, Function, ParserState};
use avt::{Color, Observation, Observer, Pen, Row};
use unicode_width::UnicodeWidthChar;

use super::modes::{Modes, Question};
use crate::protocol::Size;
use crate::protocol::detached::MAX_TRANSCRIPT_BYTES;

const MAX_SCROLLBACK_BYTES: usize = 1 << 20;
/// The newest of the scrollback. At another size they wrap anew, or come back onto the screen.
const ROWS_KEPT_AS_CELLS: usize = 200;
const MAX_UNFINISHED_BYTES: usize = 4096;
/// The private plane, whose characters stand for those with combining marks.
const FIRST_STAND_IN: u32 = 0x10_0000;
const MAX_STAND_INS: usize = 4096;
const MAX_CLUSTER_BYTES: usize = 32;
/// Makes the character before it an emoji, two cells wide.
const AS_EMOJI: char = '\u{fe0f}';

pub struct Screen {
    parser: avt::Parser,
    terminal: avt::Terminal,
    scrollback: Scrollback,
    clusters: Clusters,
    modes: Modes,
    /// The start of a sequence whose end has not come yet.
    unfinished: String,
}

/// The rows that have left the screen, as text with colours, which takes far less room than cells.
#[derive(Default)]
struct Scrollback {
    rows: VecDeque<String>,
    bytes: usize,
}

impl Observer for &mut Scrollback {
    type Output = ();

    fn evicted(&mut self, _: &mut Observation<'_>, row: &Row) {
        let row = painted(row);
        self.bytes += row.len() + size_of::<String>();
        self.rows.push_back(row);
        while self.bytes > MAX_SCROLLBACK_BYTES {
            self.bytes -= self.rows.pop_front().unwrap_or_default().len() + size_of::<String>();
        }
    }

    fn end(&mut self, _: &mut Observation<'_>) {}
}

/// avt gives a combining mark a cell of its own, which would shift the rest of its row.
#[derive(Default)]
struct Clusters(Vec<String>);

impl Clusters {
    fn pack(&mut self, text: &str) -> String {
        let is_mark = |c: &char| c.width() == Some(0) && *c != AS_EMOJI;
        let (mut chars, mut packed) = (text.chars().peekable(), String::new());
        while let Some(first) = chars.next() {
            let marks: String = std::iter::from_fn(|| chars.next_if(is_mark)).collect();
            let has_room = (1..MAX_CLUSTER_BYTES).contains(&marks.len()) && first.width() == Some(1);
            let stand_in = has_room.then(|| self.stand_in(format!("{first}{marks}"))).flatten();
            packed.extend(stand_in.or(Some(first).filter(|it| !is_mark(it))));
        }
        packed
    }

    fn stand_in(&mut self, cluster: String) -> Option<char> {
        let place = self.0.iter().position(|known| *known == cluster).unwrap_or(self.0.len());
        self.0.extend((place == self.0.len() && place < MAX_STAND_INS).then_some(cluster));
        char::from_u32(FIRST_STAND_IN + place as u32).filter(|_| place < MAX_STAND_INS)
    }

    fn unpack(&self, text: &str) -> String {
        text.chars().fold(String::new(), |mut whole, c| {
            match u32::from(c).checked_sub(FIRST_STAND_IN).and_then(|place| self.0.get(place as usize)) {
                Some(cluster) => whole.push_str(cluster),
                None => whole.push(c),
            }
            whole
        })
    }
}

fn terminal((columns, rows): (usize, usize)) -> std::io::Result<avt::Terminal> {
    avt::Terminal::with_scrollback(columns, rows, Some(ROWS_KEPT_AS_CELLS)).map_err(std::io::Error::other)
}

impl Screen {
    pub fn new(size: Size) -> std::io::Result<Self> {
        let terminal = terminal((size.columns.into(), size.rows.into()))?;
        let (parser, scrollback, clusters, modes, unfinished) = Default::default();
        Ok(Self { parser, terminal, scrollback, clusters, modes, unfinished })
    }

    /// Returns what a terminal would type in answer.
    pub fn draw(&mut self, mut text: &str) -> String {
        let mut answers = String::new();
        while !text.is_empty() {
            let (length, question) = self.modes.read_until_question(text);
            let (now, later) = text.split_at_checked(length.max(1)).unwrap_or((text, ""));
            self.execute(now);
            answers.extend(question.map(|question| self.answer(question)));
            text = later;
        }
        answers
    }

    fn execute(&mut self, text: &str) {
        for function in self.parser.feed(text) {
            let function = match function {
                Function::Print(text) if !text.is_ascii() => Function::Print(self.clusters.pack(&text).into()),
                other => other,
            };
            let clears_scrollback = matches!(function, Function::Ed(EdScope::SavedLines) | Function::Ris);
            self.terminal.execute_with(function, &mut self.scrollback);
            // avt keeps its own rows. Its dump has all else.
            if clears_scrollback && let Ok(mut cleared) = terminal(self.terminal.size()) {
                cleared.feed(&*self.terminal.dump());
                (self.terminal, self.scrollback) = (cleared, Scrollback::default());
            }
        }
        self.unfinished.push_str(text);
        let is_open =
            self.parser.state != ParserState::Ground && self.unfinished.len() <= MAX_UNFINISHED_BYTES + text.len();
        let start = self.unfinished.rfind('\x1b').filter(|_| is_open).unwrap_or(self.unfinished.len());
        self.unfinished.drain(..start);
    }

    fn answer(&self, question: Question) -> String {
        let (cursor, (columns, _)) = (self.terminal.cursor(), self.terminal.size());
        match question {
            Question::Cursor => format!("\x1b[{};{}R", cursor.row + 1, columns.min(cursor.col + 1)),
            Question::Health => "\x1b[0n".to_owned(),
            Question::Kind => "\x1b[?62;22c".to_owned(),
            Question::Version => "\x1b[>1;10;0c".to_owned(),
        }
    }

    pub fn take_bell(&mut self) -> bool {
        self.modes.take_bell()
    }

    pub fn resize(&mut self, size: Size) {
        self.terminal.resize_with(size.columns.into(), size.rows.into(), &mut self.scrollback);
    }

    /// Changes with the text that can be seen, but not with its colours or the cursor, which may blink.
    pub fn fingerprint(&self) -> blake3::Hash {
        blake3::hash(self.terminal.screen().visible_rows().flat_map(Row::chars).collect::<String>().as_bytes())
    }

    fn above_screen(&self) -> String {
        let screen = self.terminal.primary_screen();
        let newest = screen.all_rows().take(screen.all_rows().count() - screen.visible_rows().len());
        self.scrollback.rows.iter().cloned().chain(newest.map(painted)).collect()
    }

    /// Brings a terminal of the same size to this state. What it showed before moves into its scrollback.
    pub fn redrawing(&self, with_scrollback: bool) -> String {
        let scrollback = if with_scrollback { self.above_screen() } else { String::new() };
        let row_end = if scrollback.is_empty() || scrollback.ends_with('\n') { "" } else { "\r\n" };
        let push_out = "\r\n".repeat(self.terminal.size().1 - 1);
        let screen = for_real_terminals(&self.terminal.dump(), &self.filling_last_cell());
        let drawn = self.clusters.unpack(&format!("{scrollback}{row_end}{push_out}\x1b[H\x1b[J{screen}"));
        drawn + &self.modes.restoring() + &self.unfinished
    }

    /// Only writing the last cell of a row makes a terminal wrap before the next character.
    fn filling_last_cell(&self) -> String {
        let (cursor, screen) = (self.terminal.cursor(), self.terminal.screen());
        let cells = screen.row(cursor.row).map(Row::cells).filter(|cells| cursor.col >= cells.len());
        let last = cells.and_then(|cells| cells.iter().enumerate().rfind(|(_, cell)| cell.width() > 0));
        let fill = |(at, cell): (usize, &avt::Cell)| {
            format!("\x1b[{}G\x1b[;{}m{}", at + 1, attributes(cell.pen()), cell.char())
        };
        last.map(fill).unwrap_or_default()
    }

    /// The scrollback and the screens as lines, with no sequences but colours.
    pub fn transcript(&self) -> String {
        let other = (self.terminal.active_screen_kind() == avt::ScreenKind::Alternate).then(|| self.terminal.screen());
        let mut all = self.above_screen();
        for screen in [self.terminal.primary_screen()].into_iter().chain(other) {
            all.extend(screen.visible_rows().map(painted));
            all.truncate(all.trim_end().len());
            all.push_str(if all.is_empty() { "" } else { "\r\n" });
        }
        let all = self.clusters.unpack(&all);
        all[all.ceil_char_boundary(all.len().saturating_sub(MAX_TRANSCRIPT_BYTES))..].to_owned()
    }
}

fn painted(row: &Row) -> String {
    let is_filled = |cell: &avt::Cell| cell.char() != ' ' || !cell.pen().is_default() || row.wraps_to_next();
    let cells = &row.cells()[..row.cells().iter().rposition(is_filled).map_or(0, |last| last + 1)];
    let mut text = String::new();
    for run in cells.chunk_by(|one, next| one.pen() == next.pen()) {
        let chars = run.iter().filter(|cell| cell.width() > 0).map(avt::Cell::char);
        match run[0].pen() {
            pen if pen.is_default() => text.extend(chars),
            pen => text += &format!("\x1b[{}m{}\x1b[m", attributes(pen), String::from_iter(chars)),
        }
    }
    text + if row.wraps_to_next() { "" } else { "\r\n" }
}

fn attributes(pen: &Pen) -> String {
    let colour = |base: u8, colour: Color| match colour {
        Color::Indexed(number @ 0..8) => (base + number).to_string(),
        Color::Indexed(number) => format!("{};5;{number}", base + 8),
        Color::RGB(rgb) => format!("{};2;{};{};{}", base + 8, rgb.r, rgb.g, rgb.b),
    };
    let styles = [
        (1, pen.is_bold()),
        (2, pen.is_faint()),
        (3, pen.is_italic()),
        (4, pen.is_underline()),
        (7, pen.is_inverse()),
        (9, pen.is_strikethrough()),
    ];
    let styles = styles.into_iter().filter(|(_, is_set)| *is_set).map(|(number, _)| number.to_string());
    let colours =
        pen.foreground().map(|it| colour(30, it)).into_iter().chain(pen.background().map(|it| colour(40, it)));
    styles.chain(colours).collect::<Vec<_>>().join(";")
}

/// avt's dump is meant for another avt. Few terminals know its way to place the cursor, to repeat or to spell a colour.
fn for_real_terminals(dump: &str, at_cursor: &str) -> String {
    let (before, after) = dump.split_at(dump.rfind('\u{9c}').map_or(0, |end| end + '\u{9c}'.len_utf8()));
    let dump = [before, at_cursor, after].concat();
    let dump = dump.replace("\u{90}1$t", "\x1b[").replace("\x1b[?1047", "\x1b[?1049");
    let mut parts = dump.split("\x1b[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (parameters, rest) = part.split_at(part.find(|c| ('@'..='~').contains(&c)).unwrap_or(0));
        if let Some((_, after)) = rest.split_once('\u{9c}') {
            plain += &format!("\x1b[{}H{after}", parameters.split(';').take(2).collect::<Vec<_>>().join(";"));
        } else if let Some(after) = rest.strip_prefix('b') {
            let last = plain.chars().last().unwrap_or(' ');
            plain.extend(std::iter::repeat_n(last, parameters.parse().unwrap_or(1)).chain(after.chars()));
        } else {
            plain += &format!("\x1b[{}{rest}", parameters.replace(':', ";"));
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use std::num::NonZero;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn screen(drawn: &str) -> Screen {
        let mut screen = Screen::new(Size { rows: 5, columns: 20, ..Size::default() }).unwrap();
        screen.draw(drawn);
        screen
    }

    /// Another emulator, which shares no code with ours.
    fn terminal(drawn: &str) -> vt100::Parser {
        let mut terminal = vt100::Parser::new(NonZero::new(5).unwrap(), NonZero::new(20).unwrap(), 100);
        terminal.process(drawn.as_bytes());
        terminal
    }

    #[test]
    fn a_terminal_that_joins_at_any_point_ends_up_like_one_that_saw_it_all() {
        let drawn = "1\r\n2\r\n3\r\n4\r\n5\r\n6\r\n\x1b[1;31m漢字\x1b[m ========= wraps around\r\n$ \x1b[?1049h\x1b[H\x1b[?1002h\
            \x1b[?1006h\x1b[?2004h\x1b=\x1b[38;2;1;2;3mtop\x1b[2;4r\x1b[4;1Ha\nb\n\x1b[5;20H!\x1b[3;3Hend\x1b[m\x1b[r\x1b[?1049lback";
        for (at, _) in drawn.char_indices() {
            for end in [drawn.find("end").unwrap().max(at), drawn.len()] {
                let joined = terminal(&(screen(&drawn[..at]).redrawing(true) + &drawn[at..end]));
                let (joined, all) = (joined.screen(), terminal(&drawn[..end]).screen().clone());
                let state = |it: &vt100::Screen| {
                    let rows: Vec<String> = it.rows(0, 20).map(|row| row.trim_end().to_owned()).collect();
                    let colours = (0..5)
                        .map(|row| it.cell(row, 0).unwrap())
                        .map(|it| (it.contents().trim() != "").then(|| it.fgcolor()));
                    (rows, Vec::from_iter(colours), it.cursor_position(), it.input_mode_formatted())
                };
                assert_eq!(state(joined), state(&all), "{:?}", &drawn[..at]);
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_output_and_no_size_makes_it_panic_or_replay_a_string(parts in prop::collection::vec((prop::sample::select(vec![
            "\x1b[", "\x1b", "0", "9", "65535", ";", "?1049", "?6", "?7", "4", "h", "l", "r", "H", "@", "P", "L", "M", "X", "b", "S",
            "J", "n", "漢", "e\u{301}", "\u{301}", "\t", "\n", "\x08", "7", "8", "\u{9c}", "\u{10ffff}"]), 0..40u16, 0..8u16), 0..40),
        ) {
            let mut screen = screen("");
            for (part, columns, rows) in parts {
                screen.draw(part);
                if columns < 4 {
                    screen.resize(Size { rows, columns, ..Size::default() }.usable());
                }
            }
            let all = screen.redrawing(true) + &screen.transcript();
            prop_assert!(!all.contains(['\u{90}', '\u{9c}']), "{:?}", all);
        }
    }

    #[test]
    fn line_drawing_and_combining_marks_keep_their_cells() {
        let redrawn = terminal(&screen("\x1b(0lqk\x1b(Be\u{301}ก\u{e34}\x1b[1;7Hx").redrawing(true));
        assert_eq!(redrawn.screen().contents().trim_end(), "┌─┐e\u{301}ก\u{e34} x");
    }

    #[test]
    fn the_scrollback_is_bounded_and_has_what_left_a_region_at_the_top() {
        let lines: String = (0..200_000).map(|number| format!("{number}\r\n")).collect();
        let kept = screen(&lines).transcript();
        assert!(kept.ends_with("199998\r\n199999\r\n") && (200_000..MAX_SCROLLBACK_BYTES).contains(&kept.len()));
        assert_eq!(screen("\x1b[1;2ra\r\nb\r\nc\r\nd").transcript(), "a\r\nb\r\nc\r\nd\r\n");
        assert_eq!(screen(&format!("{}\x1b[H\x1b[2J\x1b[3Jnew", &lines[..100])).transcript(), "new\r\n");
    }

    #[test]
    fn a_line_that_wraps_across_the_top_of_the_screen_is_whole_at_another_width() {
        let mut screen = screen(&format!("{}\r\n1\r\n2\r\n3\r\n$", "x".repeat(30)));
        screen.resize(Size { rows: 9, columns: 40, ..Size::default() });
        assert_eq!(screen.transcript(), format!("{}\r\n1\r\n2\r\n3\r\n$\r\n", "x".repeat(30)));
        assert_eq!(screen.terminal.cursor().row, 4);
    }

    #[test]
    fn questions_are_answered_as_of_their_place_and_never_replayed() {
        let mut screen = screen("");
        assert_eq!(screen.draw("ab\x1b[6ncd\x1b[c\x1b]52;c;?\x07"), "\x1b[1;3R\x1b[?62;22c");
        assert!(!["6n", "[c", "52"].iter().any(|it| screen.redrawing(true).contains(it)));
    }

    #[test]
    fn a_bell_or_a_notification_rings_and_a_title_or_a_progress_bar_does_not() {
        assert!(["\x07", "\x1b]9;done\x07", "\x1b]777;notify;a;b\x1b\\"].iter().all(|it| screen(it).take_bell()));
        assert!(
            !["\x1b]0;title\x07", "\x1b]9;4;1;50\x07", "\x1b]99;i=1:p=?;\x07"].iter().any(|it| screen(it).take_bell())
        );
    }
}
