//! The part of a definition that the other machine needs in order to make the box. It learns no other.

use serde_json::{Value, json};

use crate::definition::{Definition, Source, VERSION};
use crate::error::Result;
use crate::host::paths::Paths;
use crate::name::BoxName;

/// The variable of that definition that has the name by which the user knows the box.
pub const NAME_VARIABLE: &str = "LITTERBOX";

pub fn for_other_machine(paths: &Paths, name: &BoxName, definition: &Definition) -> Result<String> {
    let Definition { network, limits, system, .. } = definition;
    let (allow, deny) = network.with_lists(paths)?;
    let mut keys = json!({
        "version": VERSION,
        "env": { NAME_VARIABLE: name },
        "packages": definition.packages,
        "sudo": definition.sudo,
        "project": definition.project.as_ref().map(|project| json!({ "path": project.path })),
        "network": { "mode": network.mode, "build": network.build, "allow": allow, "deny": deny },
        "system": { "shm_size": system.shm_size.map(|it| it.to_string()), "unconfined_seccomp": system.unconfined_seccomp },
        "limits": {
            "memory": limits.memory.map(|size| size.to_string()),
            "cpus": limits.cpus.map(|cpus| cpus.0 as f64 / 1000.0),
            "processes": limits.processes,
        },
    });
    match definition.source() {
        Source::Image(image) => keys["image"] = image.as_str().into(),
        Source::Template(template) => keys["template"] = Value::from(template.name()),
        Source::Containerfile(_) | Source::Devcontainer(_) | Source::HostSystem => {}
    }
    Ok(keys.to_string())
}
