//! Which changes the host is likely to execute. Paths and contents come from the box and are hostile.

mod content;
mod git_config;

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::Deserialize;

use super::Kind;
use crate::definition::{build_inputs, settings_files, yaml};
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::git::Git;
use crate::host::links::resolve;
use crate::host::paths::Paths;
use crate::text;

pub use content::is_binary;

const BUILT_IN: &str = include_str!("rules.yaml");
const VERSION: u32 = 1;
const MAX_FILE_BYTES: usize = 256 << 10;

/// A file before or after a change. `content` is `None` if it is too large to read.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub kind: Kind,
    pub content: Option<&'a [u8]>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    version: u32,
    #[serde(default)]
    rules: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    reason: String,
    paths: Vec<String>,
}

struct Rule {
    reason: String,
    files: Gitignore,
    /// The directories that the patterns pass through. A link there decides what lies beneath.
    parents: Vec<PathBuf>,
}

/// A file, or a whole directory, that the host uses whatever its name is.
struct Used {
    /// Absolute, with links resolved.
    path: PathBuf,
    with_contents: bool,
    reason: String,
}

pub struct Rules {
    project: PathBuf,
    rules: Vec<Rule>,
    used: Vec<Used>,
}

impl Rules {
    /// The built-in table, the user's `risky.yaml`, and what the host's git runs in `project`.
    pub fn load(paths: &Paths, git: &Git) -> Result<Self> {
        let mut rules = compile(yaml::read(BUILT_IN, "rules.yaml".as_ref())?)?;
        let own = paths.config.join("risky.yaml");
        if let Some(text) = file::read_text(&own, MAX_FILE_BYTES)? {
            let named = |error: Error| Error::new(format!("{}: {error}", own.display()));
            let own_rules = yaml::read(&text, &own).and_then(|table| compile(table).map_err(named));
            rules.extend(own_rules.map_err(|error| error.hint("correct or remove that file"))?);
        }
        let project = git.directory().to_owned();
        let mut used = git_config::used_files(paths, git)?;
        for (places, reason) in [
            (
                settings_files::places_in(paths, &project),
                "your settings are linked to it, and decide what boxes may do",
            ),
            (build_inputs::places_in(paths, &project)?, "a box's image is built from it"),
        ] {
            used.extend(places.into_iter().map(|path| Used { path, with_contents: true, reason: reason.to_owned() }));
        }
        for link in links_in(&project) {
            let name = PathBuf::from(link.file_name().unwrap_or_default());
            used.extend(rules.iter().filter(|rule| rule.covers(&fold(&name), true)).map(|rule| Used {
                path: resolve(&link),
                with_contents: true,
                reason: format!("{} links to it, and {}", name.display(), rule.reason),
            }));
        }
        used.retain(|used| used.path.starts_with(&project));
        used.iter_mut().for_each(|used| used.path = fold(&used.path));
        Ok(Self { project, rules, used })
    }

    /// Why this change to the relative `path` is risky. Empty if it is not.
    pub fn reasons(&self, path: &Path, before: Option<Side>, after: Option<Side>) -> Vec<String> {
        let is_link = after.is_some_and(|side| side.kind == Kind::Link);
        let (folded, absolute) = (fold(path), fold(&self.project.join(path)));
        let by_name = self.rules.iter().filter(|rule| rule.covers(&folded, is_link)).map(|rule| &rule.reason);
        let by_use = self.used.iter().filter(|used| {
            used.path == absolute
                || (used.with_contents && absolute.starts_with(&used.path))
                || (is_link && used.path.starts_with(&absolute))
        });
        let mut reasons: Vec<String> = by_name.chain(by_use.map(|used| &used.reason)).cloned().collect();
        reasons.extend(after.map(|after| content::reasons(&self.project, path, before, after)).unwrap_or_default());
        reasons.dedup();
        reasons
    }
}

impl Rule {
    fn covers(&self, folded: &Path, is_link: bool) -> bool {
        let mut lineage = folded.ancestors().filter(|path| !path.as_os_str().is_empty()).enumerate();
        lineage.any(|(up, path)| self.files.matched(path, up > 0 || is_link).is_ignore())
            || (is_link && self.parents.iter().any(|parent| parent == folded))
    }
}

fn compile(table: Table) -> Result<Vec<Rule>> {
    if table.version != VERSION {
        return Err(Error::new(format!("version {} is unknown; this Litterbox reads {VERSION}", table.version)));
    }
    let compile = |Row { reason, paths }| {
        let mut builder = GitignoreBuilder::new(".");
        let mut parents = Vec::new();
        for pattern in paths.iter().map(|pattern| fold_text(pattern)) {
            builder.add_line(None, &pattern).context("a pattern is wrong")?;
            parents.extend(Path::new(pattern.trim_start_matches('/')).ancestors().skip(1).map(Path::to_owned));
        }
        Ok(Rule { reason, files: builder.build().context("a pattern is wrong")?, parents })
    };
    table.rules.into_iter().map(compile).collect()
}

/// A name as the most forgiving filesystem compares it.
fn fold_text(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii() && text::is_deceptive(c), "").to_uppercase().to_lowercase()
}

fn fold(path: &Path) -> PathBuf {
    fold_text(&path.to_string_lossy()).into()
}

fn links_in(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path())
}

#[cfg(test)]
mod tests;
