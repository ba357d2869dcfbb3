//! The `desktop:` part of a definition.

use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Desktop {
    pub wayland: bool,
    pub gpu: bool,
    pub audio: bool,
}

impl Default for Desktop {
    fn default() -> Self {
        Self { wayland: true, gpu: false, audio: false }
    }
}
