//! Undoes what a box's output may have left changed on a terminal, where it could hide what is shown next.

/// Colours and other attributes of text.
const ATTRIBUTES: &str = "\x1b[0m";
/// The soft reset, and then each part by itself, for the terminals that lack it. Resetting the margins moves the
/// cursor, so that is saved and restored.
const MODES: &str = concat!(
    "\x1b[!p\x1b7\x1b[?69l\x1b[r\x1b8",                    // margins
    "\x1b(B\x1b)B\x0f",                                    // character sets
    "\x1b[4l\x1b[20l\x1b[?5l\x1b[?7h\x1b[?25h\x1b[?2026l", // how text is drawn
    "\x1b[?1l\x1b>\x1b[>4m\x1b[<99u\x1b[?2004l",           // what keys send
    "\x1b[?9l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2031l\x1b[?2048l", // reports
    "\x1b]8;;\x1b\\",                                      // an open link
);
const PALETTE: &str = "\x1b]104\x07\x1b]110\x07\x1b]111\x07\x1b]112\x07\x1b]117\x07\x1b]119\x07";

/// What has to be undone. No more is, since the user's theme and scrollback are worth keeping.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Changed {
    pub attributes: bool,
    pub modes: bool,
    pub palette: bool,
    pub is_on_other_screen: bool,
}

impl Changed {
    /// For when nobody knows what happened.
    pub const ANYTHING: Self = Self { attributes: true, modes: true, palette: true, is_on_other_screen: false };

    pub fn undoing(self) -> String {
        // The second way leaves the cursor alone, so it is harmless on the main screen.
        let screen = if self.is_on_other_screen { "\x1b[?1049l" } else { "\x1b[?1047l" };
        let modes = self.modes || self.is_on_other_screen;
        let parts = [(modes, screen), (modes, MODES), (self.palette, PALETTE), (modes || self.attributes, ATTRIBUTES)];
        parts.into_iter().filter_map(|(is_needed, part)| is_needed.then_some(part)).collect()
    }
}
