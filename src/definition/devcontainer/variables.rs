//! Reads hostile input: the `${…}` variables of the specification.

use std::collections::BTreeSet;
use std::path::Path;

use crate::text;

pub struct Variables<'a> {
    project: &'a Path,
    granted: &'a [String],
    pub workspace: String,
    /// The host's variables that were asked for.
    pub asked: BTreeSet<String>,
}

pub fn base_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Puts `with` of its inside in the place of each `${…}`.
pub fn replace(text: &str, mut with: impl FnMut(&str) -> String) -> String {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, (variable, after))) =
        rest.split_once("${").and_then(|it| Some((it.0, it.1.split_once('}')?)))
    {
        (filled, rest) = (filled + before + &with(variable), after);
    }
    filled + rest
}

impl<'a> Variables<'a> {
    pub fn new(project: &'a Path, granted: &'a [String]) -> Self {
        Self { project, granted, workspace: format!("/workspaces/{}", base_name(project)), asked: BTreeSet::new() }
    }

    /// Leaves `${containerEnv:…}` to the guest, and what it does not know to the shell.
    pub fn fill(&mut self, text: &str) -> String {
        replace(text, |variable| self.value(variable).unwrap_or_else(|| format!("${{{variable}}}")))
    }

    fn value(&mut self, variable: &str) -> Option<String> {
        Some(match variable.split_once(':').unwrap_or((variable, "")) {
            ("localWorkspaceFolder", _) => self.project.to_string_lossy().into_owned(),
            ("localWorkspaceFolderBasename", _) => base_name(self.project),
            ("containerWorkspaceFolder", _) => self.workspace.clone(),
            ("containerWorkspaceFolderBasename", _) => base_name(self.workspace.as_ref()),
            ("devcontainerId", _) => text::digest(self.project.as_os_str().as_encoded_bytes()),
            ("localEnv" | "env", rest) => {
                let (name, default) = rest.split_once(':').unwrap_or((rest, ""));
                self.asked.insert(name.to_owned());
                let is_granted = self.granted.contains(&format!("env:{name}"));
                is_granted.then(|| std::env::var(name).ok()).flatten().unwrap_or_else(|| default.to_owned())
            }
            _ => return None,
        })
    }
}
