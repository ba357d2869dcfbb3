//! Decides which paths of a live project get a mount of their own. Reads hostile input: a box writes there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};

use super::{git_places, walk};
use crate::definition::project::{Mode, Project};
use crate::definition::settings_files;
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::git::Git;
use crate::host::paths::Paths;
use crate::host::store::Record;
use crate::project::descent::is_dir;
use crate::project::{Kind, is_git_name, tree};
use crate::text;

pub const EMPTY_FILE: &str = "empty-file";
pub const EMPTY_DIRECTORY: &str = "empty-directory";
const MAX_GUARDS: usize = 1000;

const PROTECTED: &str = ".envrc .direnv .husky .githooks .pre-commit-config.yaml lefthook.y*ml .lefthook* .gitmodules \
    .gitattributes .vscode .idea .zed .devcontainer .devcontainer.json .litterbox.yaml \
    .claude .cursor .codex .gemini .mcp.json \
    .nvim.lua .exrc .dir-locals.el mise.toml .mise.toml .npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs .cargo .hg .jj";
const MASKED: &str = ".env .env.* !.env.example !.env.sample !.env.template .netrc .pypirc .git-credentials";
const PRIVATE: &str = ".venv/ node_modules/ target/";
/// A private directory that is missing gets a mount only beside the file whose tool will make it.
const MAKERS: [(&str, &str); 5] = [
    ("package.json", "node_modules"),
    ("Cargo.toml", "target"),
    ("pom.xml", "target"),
    ("pyproject.toml", ".venv"),
    ("requirements.txt", ".venv"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Guard {
    ReadOnly,
    MaskedFile,
    MaskedDirectory,
    Private,
    /// Writable, but a mount point cannot be renamed to take a guarded path out of the way.
    Pinned,
}

/// Taken while the box is stopped, and kept while it runs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Survey {
    settings: Option<Project>,
    /// Where the project holds files that configure Litterbox.
    #[serde(default)]
    settings_files: Vec<PathBuf>,
    /// By relative path, so parents come first.
    pub guards: BTreeMap<PathBuf, Guard>,
    /// Mount points that the project has only while the box runs.
    #[serde(rename = "lent")]
    pub mount_points: BTreeSet<PathBuf>,
}

impl Record for Survey {}

fn patterns(defaults: &str, own: &[String]) -> Result<Gitignore> {
    let mut list = GitignoreBuilder::new(".");
    for pattern in defaults.split_whitespace().chain(own.iter().map(String::as_str)) {
        list.add_line(None, pattern).context("`project:` has a wrong pattern")?;
    }
    list.build().context("`project:` has a wrong pattern")
}

pub(super) fn private_patterns(project: &Project) -> Result<Gitignore> {
    patterns(PRIVATE, &project.private)
}

/// What a live mount keeps from the box, which in shared mode could take it out of .gitignore.
pub fn hidden(project: &Project) -> Result<Vec<Gitignore>> {
    match project.mode {
        Mode::Review => Ok(Vec::new()),
        _ => Ok(vec![patterns(MASKED, &project.mask)?, private_patterns(project)?]),
    }
}

/// Whether it has the name of a directory that a package manager fills.
pub fn is_of_dependencies(path: &Path) -> bool {
    PRIVATE.split(' ').any(|name| path.ends_with(name))
}

pub fn private_name(path: &Path) -> String {
    format!("private-{}", text::digest(path.as_os_str().as_encoded_bytes()))
}

impl Survey {
    pub fn is_of(&self, paths: &Paths, root: &Path, project: &Project) -> bool {
        self.settings.as_ref() == Some(project) && self.settings_files == settings_files::places_in(paths, root)
    }

    pub fn take(paths: &Paths, git: &Git, project: &Project, unmountable: &[char]) -> Result<Self> {
        let root = git.directory();
        let (protected, masked) = (patterns(PROTECTED, &project.protect)?, patterns(MASKED, &project.mask)?);
        let private = private_patterns(project)?;
        let (mut guards, mut repositories) = (BTreeMap::new(), Vec::new());
        let named = project.private.iter().map(|name| name.trim_matches('/'));
        let mut wanted: Vec<PathBuf> = named
            .filter(|name| !name.contains(['*', '?', '[', '!', '\\']) && !name.contains(".."))
            .map(Into::into)
            .collect();
        let unreadable = walk(root, |path, found| {
            let is_in = |list: &Gitignore| list.matched(path, is_dir(found)).is_ignore();
            let name = path.file_name().unwrap_or_default();
            wanted.extend(MAKERS.iter().filter(|(maker, _)| name == *maker).map(|(_, made)| path.with_file_name(made)));
            let guard = if is_git_name(name) {
                repositories.push(root.join(path));
                Guard::ReadOnly
            } else if is_in(&masked) {
                if is_dir(found) { Guard::MaskedDirectory } else { Guard::MaskedFile }
            } else if is_dir(found) && is_in(&private) {
                Guard::Private
            } else if is_in(&protected) {
                Guard::ReadOnly
            } else {
                return true;
            };
            // A mount would follow a link to wherever a box has pointed it.
            if is_dir(found) || tree::kind_of(found).is_some_and(|kind| kind != Kind::Link) {
                guards.insert(path.to_owned(), guard);
            }
            guard == Guard::ReadOnly && !is_git_name(name)
        })?;
        // The box could open it up again, and find its contents unguarded.
        guards.extend(unreadable.into_iter().map(|path| (path, Guard::MaskedDirectory)));

        let settings_files = settings_files::places_in(paths, root);
        let mut survey = Self { settings: Some(project.clone()), settings_files, guards, ..Self::default() };
        repositories.iter().try_for_each(|dot_git| survey.guard_repository(git, dot_git, project.mode))?;
        if project.mode == Mode::Shared {
            survey.guard_settings_files(root)?;
            for path in wanted.into_iter().filter(|path| private.matched(path, true).is_ignore()) {
                let place = root.join(&path);
                let has_real_parent = place.parent().is_some_and(file::is_real);
                if has_real_parent && place.symlink_metadata().is_err() && !survey.covers(&path, |_| true) {
                    survey.guards.insert(path, Guard::Private);
                    survey.mount_points.insert(place);
                }
            }
        }
        survey.settle(project.mode);
        survey.ensure_mountable(project, unmountable).map(|()| survey)
    }

    fn guard_repository(&mut self, git: &Git, dot_git: &Path, mode: Mode) -> Result<()> {
        if dot_git.is_symlink() {
            let refusal = Error::new(format!("{} is a link, which cannot be made read-only", dot_git.display()));
            return if mode == Mode::Shared { Err(refusal.hint("remove it, or use review mode")) } else { Ok(()) };
        }
        let root = git.directory();
        for place in git_places::used_by(git, dot_git)?.iter().filter(|place| *place != root) {
            if let Ok(inside) = place.strip_prefix(root) {
                self.guards.entry(inside.to_owned()).or_insert(Guard::ReadOnly);
            }
        }
        Ok(())
    }

    /// By their directories where possible, since a guard on a file falls away when an editor replaces the file.
    fn guard_settings_files(&mut self, root: &Path) -> Result<()> {
        for place in &self.settings_files {
            let is = |path: &Path, kind: fn(&Metadata) -> bool| path.symlink_metadata().is_ok_and(|found| kind(&found));
            let directory = place.ancestors().take_while(|it| *it != root).find(|it| is(it, Metadata::is_dir));
            let guarded = directory.or(is(place, Metadata::is_file).then_some(place));
            let inside = guarded.and_then(|it| it.strip_prefix(root).ok()).ok_or_else(|| {
                Error::new(format!("your settings are linked to {}, which cannot be made read-only", place.display()))
                    .hint("link them to a file that exists in a subdirectory of the project, or use review mode")
            })?;
            self.guards.entry(inside.to_owned()).or_insert(Guard::ReadOnly);
        }
        Ok(())
    }

    fn covers(&self, path: &Path, by: impl Fn(Guard) -> bool) -> bool {
        path.ancestors().skip(1).any(|parent| self.guards.get(parent).is_some_and(|guard| by(*guard)))
    }

    /// Drops the guards that others make needless, and pins the parents of the rest.
    fn settle(&mut self, mode: Mode) {
        let is_needed = |path: &Path, guard: Guard| match guard {
            Guard::MaskedFile | Guard::MaskedDirectory => !self.covers(path, |above| above != Guard::ReadOnly),
            _ => mode == Mode::Shared && !self.covers(path, |_| true),
        };
        self.guards = self.guards.clone().into_iter().filter(|(path, guard)| is_needed(path, *guard)).collect();
        let parents = self.guards.keys().flat_map(|path| path.ancestors().skip(1));
        let loose =
            parents.filter(|it| *it != Path::new("") && !self.guards.contains_key(*it) && !self.covers(it, |_| true));
        let pins: Vec<_> = loose.filter(|_| mode == Mode::Shared).map(|it| (it.to_owned(), Guard::Pinned)).collect();
        self.guards.extend(pins);
    }

    fn ensure_mountable(&self, project: &Project, unmountable: &[char]) -> Result<()> {
        let shown = project.path.display();
        if self.guards.contains_key(Path::new("")) {
            return Err(Error::new(format!("cannot read {shown}")).hint("correct its permissions"));
        }
        if self.guards.len() > MAX_GUARDS {
            return Err(Error::new(format!("{shown} has over {MAX_GUARDS} paths to guard"))
                .hint("use review mode, or shorten the lists in `project:`"));
        }
        let mut targets = self.guards.keys().map(|path| project.path.join(path));
        match targets.find(|path| path.to_str().is_none_or(|path| path.contains(unmountable))) {
            Some(odd) => Err(Error::new(format!("cannot guard {}", text::line(&odd.to_string_lossy(), 1024)))
                .hint("use review mode, or a UTF-8 path with no comma, equals sign, double quote or line break")),
            None => Ok(()),
        }
    }
}
