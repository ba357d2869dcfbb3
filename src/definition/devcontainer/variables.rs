//! Reads hostile input: the `${…}` variables of the specification.

use std::collections::BTreeSet;
use std::path::Path;

use sha2::{Digest, Sha256};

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

impl<'a> Variables<'a> {
    pub fn new(project: &'a Path, granted: &'a [String]) -> Self {
        Self { project, granted, workspace: format!("/workspaces/{}", base_name(project)), asked: BTreeSet::new() }
    }

    /// Leaves `${containerEnv:…}` to the guest, and what it does not know to the shell.
    pub fn fill(&mut self, text: &str) -> String {
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${")
            && let Some((variable, after)) = after.split_once('}')
        {
            filled += before;
            filled += &self.value(variable).unwrap_or_else(|| format!("${{{variable}}}"));
            rest = after;
        }
        filled + rest
    }

    fn value(&mut self, variable: &str) -> Option<String> {
        Some(match variable.split_once(':').unwrap_or((variable, "")) {
            ("localWorkspaceFolder", _) => self.project.to_string_lossy().into_owned(),
            ("localWorkspaceFolderBasename", _) => base_name(self.project),
            ("containerWorkspaceFolder", _) => self.workspace.clone(),
            ("containerWorkspaceFolderBasename", _) => base_name(self.workspace.as_ref()),
            ("devcontainerId", _) => text::hex(&Sha256::digest(self.project.as_os_str().as_encoded_bytes())[..16]),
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
