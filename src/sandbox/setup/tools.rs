//! Has mise install the versions that `tools:` asks for, in the box and through its network gate.

use std::os::unix::fs::MetadataExt;

use super::steps::script;
use super::{Occasion, Step};
use crate::definition::Definition;
use crate::definition::project::Mode;
use crate::definition::tools::{Tools, VERSION_FILES};
use crate::protocol::Run;
use crate::sandbox::Sandbox;
use crate::text;

pub const ID_START: &str = "tools-";
const INSTALLER: &str = include_str!("tools.sh");

/// mise's settings, for every command.
pub fn variables(tools: &Tools) -> Vec<(String, String)> {
    // mise asks before it trusts a project, since that may run code. Here the box is the protection.
    // Few images have the libraries to compile Python.
    let fixed = [("MISE_TRUSTED_CONFIG_PATHS", "/"), ("MISE_NODE_COREPACK", "true"), ("MISE_PYTHON_COMPILE", "false")];
    let mut variables = Vec::from(fixed.map(|(name, value)| (name.to_owned(), value.to_owned())));
    match tools {
        // Go's files are read by tools.sh.
        Tools::Project => {
            variables.push(("MISE_IDIOMATIC_VERSION_FILE_ENABLE_TOOLS".into(), "node,python,rust,ruby".into()))
        }
        // So that they win over a project's own mise.toml.
        Tools::Listed(tools) => {
            let plain = tools.iter().filter(|(tool, _)| tool.0.chars().all(|c| c.is_ascii_lowercase()));
            variables.extend(
                plain.map(|(tool, version)| (format!("MISE_{}_VERSION", tool.0.to_uppercase()), version.0.clone())),
            );
        }
    }
    variables
}

pub fn step(sandbox: &Sandbox, definition: &Definition, in_project: &Run, occasion: Occasion) -> Option<Step> {
    let (tools, mode) = (definition.tools.as_ref()?, if occasion == Occasion::Upgrade { "upgrade" } else { "install" });
    let (run, state) = match tools {
        Tools::Project => (script(in_project, INSTALLER, [mode]), version_files(sandbox, definition)),
        Tools::Listed(tools) => {
            let lines: String =
                tools.iter().map(|(tool, version)| format!("\"{}\" = \"{}\"\n", tool.0, version.0)).collect();
            (script(&Run { directory: Some("/".into()), ..in_project.clone() }, INSTALLER, [mode, &lines]), lines)
        }
    };
    let id = format!("{ID_START}{}", text::digest(state));
    Some(Step { replaces: Some(ID_START), ..Step::new(id, Some(&format!("installing {tools}")), run) })
}

/// Changes with any of them. The box can write there, so none is opened.
fn version_files(Sandbox { paths, name }: &Sandbox, definition: &Definition) -> String {
    let Some(project) = &definition.project else { return String::new() };
    let top = if project.mode == Mode::Review { &paths.private_copy(name) } else { &project.path };
    let stamps = VERSION_FILES
        .map(|(file, _)| top.join(file).symlink_metadata().ok().map(|it| (it.size(), it.mtime(), it.mtime_nsec())));
    format!("{stamps:?}")
}
