//! The `desktop:` part of a definition.

use serde::Deserialize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Desktop {
    /// Unless it is said, a box has it where it can.
    pub wayland: Option<bool>,
    pub gpu: bool,
    pub audio: bool,
}

impl Desktop {
    pub fn has_wayland(self) -> bool {
        self.wayland != Some(false)
    }
}
