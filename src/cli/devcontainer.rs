//! Which `devcontainer.json` the user means.

use std::path::{Path, PathBuf};

use super::{output, question};
use crate::devcontainer::repository;
use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::terminal;

/// The configuration to import, and its project.
pub fn choose(paths: &Paths, file: Option<PathBuf>, project: Option<PathBuf>) -> Result<(PathBuf, PathBuf)> {
    let real = |path: &Path| paths.expand(path).canonicalize().context(format_args!("cannot find {}", path.display()));
    if let Some(file) = file.as_ref().filter(|file| !file.is_dir()) {
        // Only the folder is resolved, so that a linked file cannot choose the project.
        let file = std::path::absolute(paths.expand(file)).context(file.display())?;
        let own = repository::project_of(&file).unwrap_or(&file);
        let file = real(own)?.join(file.strip_prefix(own).unwrap_or(&file));
        return Ok((file, real(project.as_deref().unwrap_or(own))?));
    }
    let start = real(file.as_deref().or(project.as_deref()).unwrap_or(Path::new(".")))?;
    let top = start.ancestors().find(|folder| folder.join(".git").exists());
    let root = top.filter(|_| file.is_none() && project.is_none() && repository::find(&start).is_empty());
    let root = root.unwrap_or(&start);
    let project = real(project.as_deref().unwrap_or(root))?;
    let found = repository::find(root);
    let list: String = found.iter().zip(1..).map(|(file, n)| format!("\n  {n}. {}", file.display())).collect();
    let several = Error::new(format!("there are several configurations:{list}")).hint("name one with --devcontainer F");
    let file = match &found[..] {
        [] => {
            Err(Error::new(format!("{} has no .devcontainer/devcontainer.json or .devcontainer.json", root.display()))
                .hint("run this in the repository, or name the file with --devcontainer F"))
        }
        [only] => Ok(only),
        _ if terminal::is_interactive() => {
            output::message(format_args!("There are several configurations:{list}"));
            let number = question::ask(paths, "Which one?", "--devcontainer F")?.trim().parse::<usize>();
            number.ok().and_then(|number| found.get(number.checked_sub(1)?)).ok_or(several)
        }
        _ => Err(several),
    }?;
    Ok((file.clone(), project))
}
