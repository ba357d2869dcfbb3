//! Decides which escape sequences from a box reach the user's terminal.
//!
//! Reads hostile input. Sequences are passed whole or not at all, so the terminal is never left inside one
//! and cannot read the stream differently from us.

use std::time::Instant;

use crate::definition::terminal::Terminal;
use crate::host::terminal_reset::Changed;

const ESC: u8 = 0x1b;
const BEL: u8 = 0x07;
/// Makes some terminals type their answerback message.
const ENQ: u8 = 0x05;
/// Switches to the other character set.
const SHIFT_OUT: u8 = 0x0e;
const CANCELS: [u8; 2] = [0x18, 0x1a];
const MAX_CONTROL_BYTES: usize = 256;
/// Room for a screen-sized picture, or a large copy.
const MAX_STRING_BYTES: usize = 8 << 20;
const MAX_TITLE_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Text,
    /// Within a UTF-8 character, with this many bytes to come.
    Character(u8),
    Escape,
    Control,
    /// OSC, DCS, APC, PM or SOS.
    String,
    /// After the ESC that may end a string.
    StringEnd,
}

pub struct Filter {
    allowed: Terminal,
    /// Then only text and its colours pass.
    is_replay: bool,
    state: State,
    /// The sequence or character so far.
    held: Vec<u8>,
    /// When the terminal was last asked something, which it answers as typed input.
    pub last_query: Option<Instant>,
    pub changed: Changed,
}

impl Filter {
    pub fn new(allowed: Terminal) -> Self {
        let (held, last_query, changed) = Default::default();
        Self { allowed, is_replay: false, state: State::Text, held, last_query, changed }
    }

    /// For what a session has left behind. Nobody would read the terminal's answer to a question in that.
    pub fn for_replay() -> Self {
        Self { is_replay: true, ..Self::new(Terminal::default()) }
    }

    pub fn apply(&mut self, input: &[u8], output: &mut Vec<u8>) {
        let start = output.len();
        input.iter().for_each(|&byte| self.step(byte, output));
        if self.allowed.unfiltered {
            // The steps were only to learn what has changed.
            output.truncate(start);
            output.extend(input);
        }
    }

    fn begin(&mut self, state: State, byte: u8) {
        self.held.clear();
        self.hold(state, byte);
    }

    /// One byte past the limit marks a sequence as too long.
    fn hold(&mut self, state: State, byte: u8) {
        let limit = if self.state == State::String { MAX_STRING_BYTES } else { MAX_CONTROL_BYTES };
        if self.held.len() <= limit {
            self.held.push(byte);
        }
        self.state = state;
    }

    fn step(&mut self, byte: u8, output: &mut Vec<u8>) {
        match (self.state, byte) {
            (State::Character(1), 0x80..=0xbf) => {
                self.hold(State::Text, byte);
                // C1 controls are one-character spellings of the same sequences.
                let is_printable = str::from_utf8(&self.held).is_ok_and(|text| !text.contains(char::is_control));
                output.extend(if is_printable { &self.held[..] } else { "\u{fffd}".as_bytes() });
            }
            (State::Character(left), 0x80..=0xbf) => self.hold(State::Character(left - 1), byte),
            (State::Character(_), _) => {
                output.extend("\u{fffd}".as_bytes());
                self.state = State::Text;
                self.step(byte, output);
            }
            (State::String, ESC) => self.state = State::StringEnd,
            (State::String, BEL) if self.held[1] == b']' => self.end_string(&[BEL], output),
            (State::String, _) if !CANCELS.contains(&byte) => self.hold(State::String, byte),
            (State::StringEnd, b'\\') => self.end_string(b"\x1b\\", output),
            (State::StringEnd, _) => {
                self.begin(State::Escape, ESC);
                self.step(byte, output);
            }
            (_, ESC) => self.begin(State::Escape, byte),
            (_, 0x18 | 0x1a) => self.state = State::Text,
            (_, ENQ) => {}
            (_, SHIFT_OUT) => {
                self.changed.modes = true;
                output.push(byte);
            }
            (_, 0x00..=0x1f) | (State::Text, 0x20..=0x7f) => output.push(byte),
            (State::Text, 0xc2..=0xf4) => self.begin(State::Character(byte.leading_ones() as u8 - 1), byte),
            (State::Text, _) => output.extend("\u{fffd}".as_bytes()),
            (State::Escape, b'[') if self.held.len() == 1 => self.hold(State::Control, byte),
            (State::Escape, b']' | b'P' | b'_' | b'^' | b'X' | b'k') if self.held.len() == 1 => {
                self.hold(State::String, byte)
            }
            (State::Escape, 0x20..=0x2f) | (State::Control, 0x20..=0x3f) => self.hold(self.state, byte),
            (State::Escape | State::Control, 0x30..=0x7e) => {
                self.hold(State::Text, byte);
                let is_colour = matches!(&self.held[1..], [b'[', b'm'] | [b'[', b'0'..=b'9', .., b'm']);
                if self.held.len() <= MAX_CONTROL_BYTES
                    && is_harmless_control(&self.held[1..])
                    && (is_colour || !self.is_replay)
                {
                    self.note_query(b"cnpqtuxyZ".contains(&byte));
                    self.note_control();
                    output.extend(&self.held);
                }
            }
            _ => self.state = State::Text,
        }
    }

    /// Whatever is not known to leave nothing behind counts as a change of modes.
    fn note_control(&mut self) {
        let is_plain = |parameters: &[u8]| parameters.iter().all(|byte| byte.is_ascii_digit() || b";:".contains(byte));
        match &self.held[1..] {
            [b'[', parameters @ .., b'm'] if is_plain(parameters) => self.changed.attributes = true,
            // Moving the cursor, erasing, and questions.
            [b'[', parameters @ .., b'A'..=b'H' | b'J' | b'K' | b'c' | b'n'] if is_plain(parameters) => {}
            other => {
                self.changed.modes = true;
                if let [b'[', b'?', numbers @ .., last @ (b'h' | b'l')] = other
                    && numbers.split(|byte| *byte == b';').any(|number| number == b"1049")
                {
                    self.changed.is_on_other_screen = *last == b'h';
                }
            }
        }
    }

    fn note_query(&mut self, is_query: bool) {
        if is_query {
            self.last_query = Some(Instant::now());
        }
    }

    fn end_string(&mut self, terminator: &[u8], output: &mut Vec<u8>) {
        self.state = State::Text;
        let held = std::mem::take(&mut self.held);
        let Some(body) = str::from_utf8(&held[2..]).ok().filter(|_| held.len() <= MAX_STRING_BYTES) else { return };
        let is_allowed = match held[1] {
            b']' => !body.contains(char::is_control) && self.allows_command(body),
            b'P' => is_harmless_device_string(body),
            _ => false,
        };
        if is_allowed && !self.is_replay {
            self.note_query(body.contains('?') || held[1] == b'P');
            let (number, values) = body.split_once(';').unwrap_or((body, ""));
            let sets_colour =
                values.split(';').any(|value| value != "?" && (number != "4" || value.parse::<u8>().is_err()));
            self.changed.palette |= sets_colour && ["4", "10", "11", "12", "17", "19"].contains(&number);
            self.changed.modes |= number == "8";
            output.extend(held.iter().chain(terminator));
        }
    }

    /// An OSC, by its number.
    fn allows_command(&self, body: &str) -> bool {
        let (number, rest) = body.split_once(';').unwrap_or((body, ""));
        let is_plain = || rest.bytes().all(|byte| byte.is_ascii_alphanumeric() || b";:#/?.-_ ".contains(&byte));
        match number {
            "0" | "1" | "2" => rest.len() <= MAX_TITLE_BYTES,
            // Colours, the pointer's shape, and the marks around a prompt.
            "4" | "10" | "11" | "12" | "17" | "19" | "22" | "104" | "110" | "111" | "112" | "117" | "119" | "133" => {
                is_plain()
            }
            "8" => rest.split_once(';').is_some_and(|(_, link)| {
                link.is_empty() || link.starts_with("http://") || link.starts_with("https://")
            }),
            "52" if rest.contains('?') => self.allowed.read_clipboard,
            "52" => self.allowed.write_clipboard,
            // With a number first, 9 is ConEmu's remote control.
            "9" => self.allowed.notifications && !rest.starts_with(|c: char| c.is_ascii_digit()),
            "99" => self.allowed.notifications,
            "777" => self.allowed.notifications && rest.starts_with("notify;"),
            _ => false,
        }
    }
}

/// `sequence` is what follows the ESC.
fn is_harmless_control(sequence: &[u8]) -> bool {
    match sequence {
        // The printer, and a string's end with no beginning.
        [b'[', .., b'i'] | [b'\\'] => false,
        // Of the window operations only size reports and the title stack: the rest move windows or type the title back.
        [b'[', parameters @ .., b't'] => {
            matches!(parameters.split(|&byte| byte == b';').next(), Some(b"14" | b"16" | b"18" | b"22" | b"23"))
        }
        // In the VT52's mode the terminal would read the stream differently from us.
        [b'[', b'?', numbers @ .., b'l'] => !numbers
            .split(|&byte| byte == b';')
            .any(|it| it.ends_with(b"2") && it.iter().rev().skip(1).all(|digit| *digit == b'0')),
        // Leaving UTF-8 would turn the bytes of ordinary characters into controls.
        [b'%', rest @ ..] => rest == b"G",
        _ => true,
    }
}

/// Sixel pictures, and the few questions that editors ask. Some terminals type other questions back.
fn is_harmless_device_string(body: &str) -> bool {
    let Some((kind, data)) = body.split_once('q') else { return false };
    match kind {
        "$" => matches!(data, "m" | " q" | "r"),
        "+" => data.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b';'),
        _ => {
            kind.bytes().all(|byte| byte.is_ascii_digit() || byte == b';')
                && data.bytes().all(|byte| byte.is_ascii_graphic() || b"\r\n".contains(&byte))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn filtered(allowed: Terminal, input: &[u8]) -> String {
        let (mut filter, mut output) = (Filter::new(allowed), Vec::new());
        input.chunks(1).for_each(|byte| filter.apply(byte, &mut output));
        String::from_utf8(output).unwrap()
    }

    #[test]
    fn what_full_screen_programs_use_passes_unchanged() {
        let text = "\x01é😀\r\n\x07\x1b[38:2::1:2:3m\x1b[?1049h\x1b[?1006h\x1b[6n\x1b(0\x1b7\x1b[22;0t\x1b]0;tïtle\x07\x1b]11;?\x1b\\\
            \x1b]8;;https://example.com\x1b\\\x1bP0;1q#0~~\x1b\\\x1bP$qm\x1b\\";
        assert_eq!(filtered(Terminal::default(), text.as_bytes()), text);
    }

    #[test]
    fn clipboard_notifications_files_and_remote_control_are_dropped() {
        for sequence in [
            "\x1b]52;c;aGk=\x07",
            "\x1b]052;c;?\x1b\\",
            "\x1b]5522;type=read\x1b\\",
            "\x1b]9;hi\x07",
            "\x1b]99;;hi\x1b\\",
            "\x1b]777;notify;a;b\x07",
            "\x1b]1337;File=:aGk=\x07",
            "\x1b]5113;ac=send\x1b\\",
            "\x1b_Gt=f;L2V0Yw==\x1b\\",
            "\x1bP@kitty-cmd{}\x1b\\",
            "\x1bP1000p\x1b\\",
            "\x1bPtmux;\x1b\x1b]52;c;aGk=\x07\x1b\\",
            "\x1b[21t",
            "\x1b[5i",
            "\x1b]8;;file:///x\x07",
            "\x1bP$q;id\n\x1b\\",
            "\x1b%@",
            "\x1b[?7;02l",
            "\x05",
            "\x1b]0;\u{9c}\u{9d}52;c;?\x07",
        ] {
            assert_eq!(filtered(Terminal::default(), format!("a{sequence}b").as_bytes()), "ab", "{sequence:?}");
        }
    }

    #[test]
    fn writing_the_clipboard_can_be_allowed_without_reading_it() {
        let allowed = Terminal { write_clipboard: true, ..Terminal::default() };
        assert_eq!(filtered(allowed, b"\x1b]52;c;aGk=\x07\x1b]52;c;?\x07"), "\x1b]52;c;aGk=\x07");
    }

    #[test]
    fn only_what_was_changed_is_undone() {
        let changed = |input: &str| {
            let mut filter = Filter::new(Terminal::default());
            filter.apply(input.as_bytes(), &mut Vec::new());
            filter.changed
        };
        assert_eq!(changed("text\r\n\x1b[2K\x1b[1A\x1b]11;?\x07\x1b]4;1;?\x07").undoing(), "");
        assert_eq!(changed("\x1b[8m").undoing(), "\x1b[0m");
        assert!(["\x1b[2;3r", "\x1b[?7l", "\x1b(0", "\x0e", "\x1b[>4;2m"].iter().all(|it| changed(it).modes));
        assert!(changed("\x1b]4;2;#000\x07").palette && changed("\x1b]10;?;black\x07").palette);
        assert!(changed("\x1b[?1049h").is_on_other_screen && !changed("\x1b[?1049h\x1b[?1049l").is_on_other_screen);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn dropping_one_sequence_never_makes_another(parts in prop::collection::vec(prop::sample::select(
            vec![&b"\x1b"[..], b"]", b"[", b"P", b"\\", b"52;c;?", b"0;", b"\x07", b"\x05", b"\x18", b"\xc2", b"\x9d", b"\n", b"21t", b"\x7f"]), 0..12),
        ) {
            let output = filtered(Terminal::default(), &parts.concat());
            prop_assert!(!["\x1b]52", "\x1b[21t", "\u{9d}"].iter().any(|bad| output.contains(bad)) && !output.ends_with('\x1b'), "{:?}", output);
            prop_assert_eq!(filtered(Terminal::default(), output.as_bytes()), output);
        }
    }
}
