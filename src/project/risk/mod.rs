//! Which changes the host is likely to execute. Paths and contents come from the box and are hostile.

mod content;
mod git_config;
mod links;

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::Deserialize;

use super::{Ignores, Kind};
use crate::definition::build_inputs::BuildInputs;
use crate::definition::settings_files;
use crate::error::{Context, Result};
use crate::host::git::Git;
use crate::host::links::{Trail, resolve};
use crate::host::paths::Paths;
use crate::host::{file, versioned, yaml};
use crate::text;

pub use content::is_binary;

const BUILT_IN: &str = include_str!("rules.yaml");
const BUILT_FROM: &str = "a box's image is built from it";
const INSTALLED: [&str; 5] = ["node_modules", ".venv", "venv", "site-packages", ".tox"];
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
    #[serde(rename = "version")]
    _version: u32,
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
    /// Those that are not known to be risky, each with a full path that leads where it does.
    links: Vec<(PathBuf, PathBuf)>,
}

fn users_own(paths: &Paths) -> Result<Vec<Rule>> {
    let own = paths.config.join("risky.yaml");
    let Some(text) = file::read_text(&own, MAX_FILE_BYTES)? else { return Ok(Vec::new()) };
    let read = |_| compile(yaml::read(&text, &own)?).map_err(|error| error.within(own.display()));
    let rules = yaml::read(&text, &own).and_then(|head| versioned::load(&own, head, VERSION, read));
    rules.map_err(|error| error.or_hint("correct or remove that file"))
}

pub fn check_users_own(paths: &Paths) -> Result<()> {
    users_own(paths).map(drop)
}

impl Rules {
    /// The built-in table, the user's `risky.yaml`, and what the host's git runs in `project`.
    pub fn load(paths: &Paths, git: &Git) -> Result<Self> {
        let mut rules = compile(yaml::read(BUILT_IN, "rules.yaml".as_ref())?)?;
        rules.extend(users_own(paths)?);
        let project = git.directory().to_owned();
        let mut used = git_config::used_files(paths, git)?;
        let BuildInputs { places: built_from, patterns } = BuildInputs::of(paths, &project)?;
        let linked = "your settings are linked to it, and decide what boxes may do";
        for (places, reason) in [(settings_files::places_in(paths, &project), linked), (built_from, BUILT_FROM)] {
            used.extend(places.into_iter().map(|path| Used { path, with_contents: true, reason: reason.to_owned() }));
        }
        // As in a build, a broken pattern matches nothing.
        let is_sound = |pattern: &String| GitignoreBuilder::new(".").add_line(None, &fold_text(pattern)).is_ok();
        let row = Row { reason: BUILT_FROM.to_owned(), paths: patterns.into_iter().filter(is_sound).collect() };
        rules.extend(compile(Table { _version: VERSION, rules: vec![row] })?);

        // Without the ignore rules the search is only slower.
        let (ignores, mut all) = (Ignores::of(git).ok(), Self { project, rules, used: Vec::new(), links: Vec::new() });
        all.add(used);
        // An ignored `.vscode` may hold links too. Those of `node_modules` lead to the project's own packages.
        let enters = |path: &Path| {
            let is_ignored = || ignores.as_ref().is_some_and(|ignores| ignores.covers(path, true));
            let has_risky_name = || all.rules.iter().any(|rule| rule.covers(&fold(path), true));
            !INSTALLED.iter().any(|name| path.ends_with(name)) && (!is_ignored() || has_risky_name())
        };
        let links = links::beneath(&all.project, enters)?;
        all.links = links.into_iter().map(|link| (link.clone(), all.project.join(link))).collect();
        all.follow_links();
        Ok(all)
    }

    fn add(&mut self, used: Vec<Used>) {
        let inside = used.into_iter().filter(|used| used.path.starts_with(&self.project));
        self.used.extend(inside.map(|used| Used { path: fold(&used.path), ..used }));
    }

    fn why_link_is_risky(&self, link: &Path) -> Option<String> {
        let (folded, absolute) = (fold(link), fold(&self.project.join(link)));
        let by_name = self.rules.iter().find(|rule| rule.covers(&folded, true)).map(|rule| rule.reason.as_str());
        let by_content = content::is_manifest(&folded).then_some("it can choose which code an install runs");
        let is_in_used = || self.used.iter().any(|used| used.with_contents && absolute.starts_with(&used.path));
        let reason = by_name.or(by_content).or_else(|| is_in_used().then_some("that is risky"))?;
        Some(format!("{} links to it, and {reason}", link.display()))
    }

    /// Makes all that a risky link leads to risky, which may hold further links.
    fn follow_links(&mut self) {
        loop {
            let (links, known) = (std::mem::take(&mut self.links), self.used.len());
            for (link, target) in links {
                let Some(reason) = self.why_link_is_risky(&link) else {
                    self.links.push((link, target));
                    continue;
                };
                let (trail, own_place) = (Trail::of(&target), self.project.join(link));
                let used = |path: &PathBuf| Used { path: path.clone(), with_contents: true, reason: reason.clone() };
                self.add(trail.places().filter(|place| **place != own_place).map(used).collect());
            }
            if self.used.len() == known {
                return;
            }
        }
    }

    /// For a change that is reviewed along with others: a link among them counts as one on the host does.
    pub fn note_arrival(&mut self, path: &Path, side: Side) {
        let is_installed = path.iter().any(|part| INSTALLED.iter().any(|name| part == *name));
        if let (Kind::Link, Some(target), false) = (side.kind, side.content, is_installed) {
            self.links.push((path.to_owned(), self.project.join(path).with_file_name(super::path_of(target))));
            if self.why_link_is_risky(path).is_some() {
                self.follow_links();
            }
        }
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

#[cfg(test)]
mod tests;
