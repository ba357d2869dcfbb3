//! On the host's network, keeps the box from the host's abstract sockets, such as X11's.

use landlock::{Ruleset, RulesetAttr, RulesetError, Scope};

use crate::protocol::Settings;

/// Call it before any thread starts: it binds the calling thread and its descendants.
///
/// A kernel before 6.12 does nothing. The kernel's price is that no program gains privileges, so a box with sudo goes
/// without.
pub fn narrow(settings: &Settings) -> Result<(), RulesetError> {
    if settings.host_network && !settings.sudo {
        Ruleset::default().scope(Scope::AbstractUnixSocket)?.create()?.restrict_self()?;
    }
    Ok(())
}
