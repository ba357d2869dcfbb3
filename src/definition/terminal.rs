//! The `terminal:` part of a definition: escape sequences that are dropped unless named here.

use serde::Deserialize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Terminal {
    pub write_clipboard: bool,
    pub read_clipboard: bool,
    pub notifications: bool,
    pub unfiltered: bool,
}

impl Terminal {
    /// Each key, with its switch and what that exposes.
    pub fn switches(&mut self) -> [(&'static str, &mut bool, &'static str); 4] {
        [
            ("write_clipboard", &mut self.write_clipboard, "it may set your clipboard through the terminal"),
            (
                "read_clipboard",
                &mut self.read_clipboard,
                "it may read your clipboard through the terminal, at any time",
            ),
            (
                "notifications",
                &mut self.notifications,
                "it may raise notifications through the terminal, also ones that look like ours",
            ),
            (
                "unfiltered",
                &mut self.unfiltered,
                "all that your terminal obeys, which may include reading files and running commands",
            ),
        ]
    }

    pub fn exposes(mut self) -> Vec<&'static str> {
        self.switches().into_iter().filter_map(|(_, is_on, what)| is_on.then_some(what)).collect()
    }
}
