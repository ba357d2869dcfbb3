//! Landlock in a box. Each of these binds the calling thread and its descendants, so it comes before any thread starts.

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
    path_beneath_rules,
};

use crate::protocol::{Settings, Walls};

const NEWEST: ABI = ABI::V9;

/// On the host's network, keeps the box from the host's abstract sockets, such as X11's.
///
/// A kernel before 6.12 does nothing. The kernel's price is that no program gains privileges, so a box with sudo goes
/// without.
pub fn narrow(settings: &Settings) -> Result<(), RulesetError> {
    if settings.host_network && !settings.sudo {
        Ruleset::default().scope(Scope::AbstractUnixSocket)?.create()?.restrict_self()?;
    }
    Ok(())
}

/// The second wall of a box on the host's own system. It holds even if the system is mounted writable, or a
/// descriptor leads outside. It cannot take back what the box has beneath its home or its project.
pub fn raise(walls: &Walls) -> Result<(), RulesetError> {
    if walls.has_landlock {
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(ABI::V2))?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::from_all(NEWEST))?
            .scope(Scope::Signal)?
            .create()?
            .add_rules(path_beneath_rules(["/"], AccessFs::from_read(NEWEST)))?
            .add_rules(path_beneath_rules(&walls.writable, AccessFs::from_all(NEWEST) & !AccessFs::ResolveUnix))?
            .add_rules(path_beneath_rules(&walls.with_sockets, AccessFs::ResolveUnix | AccessFs::ReadFile))?
            .restrict_self()?;
    }
    Ok(())
}
