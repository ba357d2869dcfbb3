//! The key that leaves an attached session, as a terminal may spell it.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};

/// Those that Ctrl turns into Backspace, Tab and Enter.
const TAKEN: &[u8] = b"hijm";
const CTRL: u32 = 4;
const RELEASE: u32 = 3;
/// The bits that Caps Lock and Num Lock add to a key's modifiers.
const LOCKS: u32 = 64 | 128;

/// The character that is pressed with Ctrl.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DetachKey(u8);

impl FromStr for DetachKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().strip_prefix("ctrl-").map(str::as_bytes) {
            Some(&[key @ (b'a'..=b'z' | b'\\' | b']')]) if !TAKEN.contains(&key) => Ok(Self(key)),
            _ => Err(Error::new(format!("detach_key cannot be '{}'", crate::text::line(text, 40)))
                .hint(r"give ctrl-], ctrl-\ or one such as ctrl-q; h, i, j and m are other keys with Ctrl")),
        }
    }
}

impl fmt::Display for DetachKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ctrl-{}", char::from(self.0.to_ascii_uppercase()))
    }
}

impl DetachKey {
    /// Where it begins. A program can ask the terminal for kitty's or xterm's longer spelling of each key.
    pub fn find_in(self, typed: &[u8]) -> Option<usize> {
        (0..typed.len()).find(|&at| typed[at] == self.0 & 0x1f || self.is_spelled_out(&typed[at..]) == Some(true))
    }

    fn is_spelled_out(self, typed: &[u8]) -> Option<bool> {
        let rest = typed.strip_prefix(b"\x1b[")?;
        let (fields, last) = rest.split_at(rest.iter().position(|byte| !b"0123456789;:".contains(byte))?);
        let numbers = |field: &str| field.split(':').map(|number| number.parse::<u32>().ok()).collect::<Vec<_>>();
        let fields: Vec<_> = str::from_utf8(fields).ok()?.split(';').map(numbers).collect();
        // kitty adds the keys that other layouts have in that place, and whether this one went down or up.
        let (keys, modifiers) = match (last[0], &fields[..]) {
            (b'u', [keys, modifiers, ..]) => (keys, modifiers),
            (b'~', [kind, modifiers, keys]) if kind[0] == Some(27) => (keys, modifiers),
            _ => return None,
        };
        let is_ctrl = modifiers[0]?.checked_sub(1)? & !LOCKS == CTRL;
        Some(is_ctrl && keys.contains(&Some(self.0.into())) && modifiers.get(1) != Some(&Some(RELEASE)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_found_in_each_spelling_and_no_other_key_is() {
        let key: DetachKey = "Ctrl-]".parse().unwrap();
        for typed in ["ab\x1d", "ab\x1b[93;5u", "ab\x1b[93;133:1u", "ab\x1b[27;5;93~c", "ab\x1b[1098::93;5;7u"] {
            assert_eq!(key.find_in(typed.as_bytes()), Some(2), "{typed:?}");
        }
        assert_eq!(key.find_in(b"]\x1b[93u\x1b[93;3u\x1b[93;5:3u\x1c"), None);
        assert!(["ctrl-m", "ctrl-[", "q", "ctrl-", "ctrl-é"].iter().all(|it| it.parse::<DetachKey>().is_err()));
    }
}
