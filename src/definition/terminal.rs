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
    pub fn exposes(self) -> impl Iterator<Item = &'static str> {
        let all = [
            (self.write_clipboard, "it may set your clipboard through the terminal"),
            (self.read_clipboard, "it may read your clipboard through the terminal, at any time"),
            (self.notifications, "it may raise notifications through the terminal, also ones that look like ours"),
            (self.unfiltered, "all that your terminal obeys, which may include reading files and running commands"),
        ];
        all.into_iter().filter_map(|(enabled, what)| enabled.then_some(what))
    }
}
