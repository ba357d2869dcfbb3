//! What a program's output says besides its screen: how keys are to be sent, bells, and questions for the terminal.

const MOUSE_AND_REPORTS: [u16; 10] = [9, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2031];
const MAX_KEYBOARD_LEVELS: usize = 16;

/// Those without whose answer a program waits or gives up.
#[derive(Clone, Copy)]
pub enum Question {
    Cursor,
    Health,
    Kind,
    Version,
}

#[derive(Default)]
pub struct Modes {
    parser: vte::Parser,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    /// In the order in which they were set, since the last of a kind counts.
    private: Vec<u16>,
    has_application_keypad: bool,
    modified_keys: u16,
    /// The stack of kitty's keyboard protocol.
    keyboard: Vec<u16>,
    cursor_shape: u16,
    title: String,
    has_rung: bool,
    question: Option<Question>,
}

impl Modes {
    /// Returns how many bytes it took.
    pub fn read_until_question(&mut self, text: &str) -> (usize, Option<Question>) {
        (self.parser.advance_until_terminated(&mut self.seen, text.as_bytes()), self.seen.question.take())
    }

    pub fn take_bell(&mut self) -> bool {
        std::mem::take(&mut self.seen.has_rung)
    }

    pub fn restoring(&self) -> String {
        let Seen { private, has_application_keypad, modified_keys, keyboard, cursor_shape, title, .. } = &self.seen;
        let single = [
            has_application_keypad.then(|| "\x1b=".to_owned()),
            (*modified_keys > 0).then(|| format!("\x1b[>4;{modified_keys}m")),
            (*cursor_shape > 0).then(|| format!("\x1b[{cursor_shape} q")),
            (!title.is_empty()).then(|| format!("\x1b]2;{title}\x07")),
        ];
        let private = private.iter().map(|number| format!("\x1b[?{number}h"));
        private
            .chain(keyboard.iter().map(|flags| format!("\x1b[>{flags}u")))
            .chain(single.into_iter().flatten())
            .collect()
    }
}

impl vte::Perform for Seen {
    fn execute(&mut self, byte: u8) {
        self.has_rung |= byte == 0x07;
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, last: u8) {
        match (intermediates, last) {
            ([], b'=' | b'>') => self.has_application_keypad = last == b'=',
            ([], b'c') => *self = Self { has_rung: self.has_rung, ..Self::default() },
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, parameters: &vte::Params, intermediates: &[u8], _: bool, last: char) {
        let mut numbers = parameters.iter().filter_map(|parts| parts.first().copied()).peekable();
        match (intermediates, numbers.peek().copied().unwrap_or(0), last) {
            (b"?", _, 'h' | 'l') => {
                for number in numbers.filter(|number| MOUSE_AND_REPORTS.contains(number)) {
                    self.private.retain(|known| *known != number);
                    self.private.extend((last == 'h').then_some(number));
                }
            }
            (b">", 4, 'm') => self.modified_keys = numbers.nth(1).unwrap_or(0),
            (b">", flags, 'u') if self.keyboard.len() < MAX_KEYBOARD_LEVELS => self.keyboard.push(flags),
            (b"<", levels, 'u') => self.keyboard.truncate(self.keyboard.len().saturating_sub(levels.max(1).into())),
            (b"=", flags, 'u') => {
                self.keyboard.pop();
                self.keyboard.extend((flags > 0).then_some(flags));
            }
            (b" ", shape, 'q') => self.cursor_shape = shape,
            ([], 5, 'n') => self.question = Some(Question::Health),
            ([], 6, 'n') => self.question = Some(Question::Cursor),
            ([], 0, 'c') => self.question = Some(Question::Kind),
            (b">", 0, 'c') => self.question = Some(Question::Version),
            _ => {}
        }
    }

    fn osc_dispatch(&mut self, parts: &[&[u8]], _: bool) {
        match parts {
            [b"0" | b"2", title @ ..] => self.title = String::from_utf8_lossy(&title.join(&b';')).into_owned(),
            // Agents ask for a notification in these ways. With a number first, 9 is a progress bar or the like.
            [b"9", text, ..] => self.has_rung |= !text.iter().all(u8::is_ascii_digit),
            [b"99", options, ..] => self.has_rung |= !options.contains(&b'?'),
            [b"777", b"notify", ..] => self.has_rung = true,
            _ => {}
        }
    }

    fn terminated(&self) -> bool {
        self.question.is_some()
    }
}
