//! The keys that the user presses. A terminal's replies to a box's questions come the same way, and are no keys.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Up,
    Down,
    PageUp,
    PageDown,
    Home,
    End,
    Enter,
    Back,
    Interrupt,
    Char(char),
}

#[derive(Default)]
pub struct Keyboard {
    parser: vte::Parser,
}

#[derive(Default)]
struct Pressed {
    keys: Vec<Key>,
    /// After `ESC O`, which some terminals send in place of `ESC [`.
    is_shifted: bool,
}

impl Keyboard {
    /// For the bytes of one read.
    pub fn keys(&mut self, typed: &[u8]) -> Vec<Key> {
        let mut pressed = Pressed::default();
        self.parser.advance(&mut pressed, typed);
        match typed {
            // No sequence that was left open may swallow these.
            [0x03] | [0x1b] => {
                self.parser = vte::Parser::default();
                vec![if typed == [0x03] { Key::Interrupt } else { Key::Back }]
            }
            _ => pressed.keys,
        }
    }
}

fn cursor_key(last: char) -> Option<Key> {
    [('A', Key::Up), ('B', Key::Down), ('H', Key::Home), ('F', Key::End)].iter().find(|it| it.0 == last).map(|it| it.1)
}

impl vte::Perform for Pressed {
    fn print(&mut self, c: char) {
        let key = match c {
            _ if std::mem::take(&mut self.is_shifted) => cursor_key(c),
            'k' => Some(Key::Up),
            'j' => Some(Key::Down),
            'b' => Some(Key::PageUp),
            ' ' => Some(Key::PageDown),
            'g' => Some(Key::Home),
            'G' => Some(Key::End),
            'q' => Some(Key::Back),
            _ => Some(Key::Char(c)),
        };
        self.keys.extend(key);
    }

    fn execute(&mut self, byte: u8) {
        self.keys.extend([b'\r', b'\n'].contains(&byte).then_some(Key::Enter));
    }

    fn esc_dispatch(&mut self, _: &[u8], _: bool, last: u8) {
        self.is_shifted = last == b'O';
    }

    fn csi_dispatch(&mut self, parameters: &vte::Params, _: &[u8], _: bool, last: char) {
        self.keys.extend(match (parameters.iter().next().unwrap_or_default(), last) {
            ([1 | 7], '~') => Some(Key::Home),
            ([4 | 8], '~') => Some(Key::End),
            ([5], '~') => Some(Key::PageUp),
            ([6], '~') => Some(Key::PageDown),
            _ => cursor_key(last),
        });
    }
}
