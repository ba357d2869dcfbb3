//! `host_system: true`, the keys that go with it, and those that need an image.

use std::path::Path;

use serde::Deserialize;

use super::Definition;
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::{file, yaml};
use crate::text;

/// What follows the source in a new definition.
pub const OPTIONS: &str = "\
# programs: [rg, just]   # of those in your home; the command and the project's tools come by themselves
# home: overlay          # your real home, copy-on-write; weaker than a home of its own
# env: { EDITOR: nano }
# stop_after: 3m         # how long the box stays up after its last process ends
";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Home {
    #[default]
    Own,
    Overlay,
}

/// A program's name on the host's PATH, or its full path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Program(pub String);

yaml::checked_scalar!(Program, |name| {
    match !name.is_empty() && !name.contains(char::is_control) && (name.starts_with('/') || !name.contains('/')) {
        true => Ok(Program(name.to_owned())),
        false => Err(Error::new(format!("'{}' is not a program", text::line(name, 200)))
            .hint("write a name on your PATH such as rg, or a full path")),
    }
});

/// Takes out the keys that need an image, and returns those that were set.
fn take_keys_of_images(definition: &mut Definition) -> Vec<&'static str> {
    use std::mem::take;
    let Definition { packages, default_packages, tools, services, docker, system, .. } = definition;
    let keys = [
        ("packages", take(packages).iter().any(|package| !default_packages.contains(package))),
        ("tools", tools.take().is_some()),
        ("services", !take(services).is_empty()),
        ("docker", take(docker)),
        ("system.ping", take(&mut system.ping)),
        ("system.forwarding", take(&mut system.forwarding)),
        ("system.shm_size", system.shm_size.take().is_some()),
        ("system.unconfined_seccomp", take(&mut system.unconfined_seccomp)),
    ];
    default_packages.clear();
    keys.into_iter().filter_map(|(key, was_set)| was_set.then_some(key)).collect()
}

/// For the user's own keys, which are in `text`.
pub(super) fn ensure_keys_fit(definition: &Definition, text: &str, path: &Path) -> Result<()> {
    let file = path.display();
    if definition.host_system {
        let wants_sudo = serde_yaml::from_str::<serde_yaml::Value>(text).is_ok_and(|it| it["sudo"] == true);
        let Some(key) = take_keys_of_images(&mut definition.clone()).first().copied().or(wants_sudo.then_some("sudo"))
        else {
            return Ok(());
        };
        return Err(Error::new(format!("{file}: `{key}` needs a container, and `host_system` makes none"))
            .hint("take it out, or define a box with an image"));
    }
    let keys = [
        ("home: overlay", definition.home == Home::Overlay),
        ("programs", !definition.programs.is_empty()),
        ("hide", !definition.hide.is_empty()),
    ];
    match keys.iter().find(|(_, is_set)| *is_set && definition.has_source()) {
        Some((key, _)) => {
            Err(Error::new(format!("{file}: `{key}` is only for a box with `host_system: true`")).hint("take it out"))
        }
        None => Ok(()),
    }
}

/// Leaves out what the defaults and the followed files have added, and this kind of box cannot have.
pub(super) fn settle(definition: &mut Definition, paths: &Paths) {
    if !definition.host_system {
        definition.home = Home::Own;
        return;
    }
    definition.sudo = false;
    // The box has its home at the real path, and any other spelling of that is a link there.
    if let Some(project) = &mut definition.project
        && let Ok(inside) = project.path.strip_prefix(&paths.user_home)
    {
        project.path = file::resolved(&paths.user_home).join(inside);
    }
    let notes = take_keys_of_images(definition)
        .into_iter()
        .map(|key| format!("`{key}` is left out, since it needs a container"));
    definition.followed.notes.extend(notes);
}
