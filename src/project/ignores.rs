//! The host's ignore rules, read from the host's directory alone.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::path_of;
use crate::error::{Context, Result};
use crate::host::file;
use crate::host::git::Git;
use crate::text;

const MAX_RULES_BYTES: usize = 4 << 20;

pub struct Ignores {
    project: PathBuf,
    /// The repository's top, which may lie above the project.
    top: PathBuf,
    global: Gitignore,
    /// A directory whose contents are not ignored just because it is, or one above it.
    pub exempt: PathBuf,
    /// `None` for rules that cannot be read.
    by_directory: RefCell<HashMap<PathBuf, Option<Gitignore>>>,
}

pub fn matcher<'a>(root: &Path, lines: impl IntoIterator<Item = &'a str>) -> Result<Gitignore> {
    let mut rules = GitignoreBuilder::new(root);
    for line in lines {
        // As in git, a broken pattern matches nothing.
        let _ = rules.add_line(None, &line.replace('{', r"\{").replace('}', r"\}"));
    }
    rules.build().context("cannot use the ignore rules")
}

fn read(root: &Path, files: impl IntoIterator<Item = PathBuf>) -> Result<Gitignore> {
    let mut lines = String::new();
    for path in files.into_iter().filter(|path| path.is_file()) {
        lines += &text::normalize(&String::from_utf8_lossy(&file::read(&path, MAX_RULES_BYTES)?.unwrap_or_default()));
        lines.push('\n');
    }
    matcher(root, lines.lines())
}

impl Ignores {
    pub fn of(git: &Git) -> Result<Self> {
        git.ensure_repository_is_known()?;
        let project = git.directory().to_owned();
        let top = git.location().map_or(&project, |location| &location.top).clone();
        let configured = git.config(&["--path", "--null", "core.excludesFile"])?;
        let default = || Some(directories::BaseDirs::new()?.config_dir().join("git/ignore"));
        let global = [
            configured.strip_suffix(b"\0").map(|path| top.join(path_of(path))).or_else(default),
            git.location().map(|location| location.common.join("info/exclude")),
        ];
        // Going on without these rules could hand over files that they keep back.
        let hint = "copy its rules into .git/info/exclude, or name it as `core.excludesFile` in your own git settings";
        let reachable = |path: &PathBuf| git.reachable(path).map_err(|error| error.hint(hint)).transpose();
        let global = global.iter().flatten().filter(|path| path.is_file()).filter_map(reachable);
        let global = read(&top, global.collect::<Result<Vec<_>>>()?)?;
        Ok(Self { global, exempt: PathBuf::new(), by_directory: RefCell::default(), project, top })
    }

    /// Whether the rules name `relative` or a directory above it.
    pub fn covers(&self, relative: &Path, is_dir: bool) -> bool {
        let is_near = relative.starts_with(&self.exempt) || self.exempt.starts_with(relative);
        let is_exempt = |path: &Path| path.parent().is_none() || (is_near && self.exempt.starts_with(path));
        let mut paths = relative.ancestors().filter(|path| !is_exempt(path));
        paths.any(|path| self.names(&self.project.join(path), is_dir || path != relative))
    }

    fn names(&self, path: &Path, is_dir: bool) -> bool {
        let mut by_directory = self.by_directory.borrow_mut();
        for directory in path.ancestors().skip(1).take_while(|directory| directory.starts_with(&self.top)) {
            let rules = by_directory.entry(directory.to_owned()).or_insert_with(|| {
                let own = directory.join(".gitignore");
                // A link that a box got applied must not lead us to files elsewhere. git skips them too.
                let is_direct = file::is_real(&own);
                read(directory, is_direct.then_some(own)).ok()
            });
            match rules.as_ref().map(|rules| rules.matched(path, is_dir)) {
                Some(Match::None) => {}
                Some(Match::Whitelist(_)) => return false,
                Some(Match::Ignore(_)) | None => return true,
            }
        }
        self.global.matched(path, is_dir).is_ignore()
    }
}
