//! What a box is given besides the project's files, and never gives back: included files, hooks and filter guards.
//!
//! Reads hostile input: the project's `.git` and its config.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, fstat};

use super::git::filters;
use super::manifest::{self, Manifest};
use super::merge::{OnConflict, Party};
use super::transfer::Target;
use super::tree::{self, Found, Stamp, Tree};
use super::undo::Tracks;
use super::walk::{self, Listing};
use super::{Change, Entry, Held, Ignores, Kind, Review, bytes_of, capture, copy, ignores, path_of};
use crate::definition::project::Project;
use crate::error::{Context, Result};
use crate::host::git::{self, Git};

/// git's own, and the helpers of Husky. The repository's config can name any directory, so no other file is taken.
const HOOKS: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg \
    commit-msg post-commit pre-rebase post-checkout post-merge pre-push post-rewrite reference-transaction \
    pre-auto-gc sendemail-validate post-index-change h husky.sh";
const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// The ignored files that the user listed, sorted.
pub fn included(host: &Tree, listing: &Listing, patterns: &[String]) -> Result<Vec<(Vec<u8>, Stamp)>> {
    let wanted = ignores::matcher(Path::new(""), patterns.iter().map(String::as_str))?;
    let is_wanted = |path: &Path, is_dir| wanted.matched_path_or_any_parents(path, is_dir).is_ignore();
    let mut files = Vec::new();
    for path in listing.held_back.iter().filter(|held| held.why == Held::Ignored).map(|held| &held.path) {
        if is_wanted(path, true)
            || patterns.iter().any(|pattern| Path::new(pattern.trim_start_matches('/')).starts_with(path))
        {
            match host.beneath(path, OFlags::RDONLY).and_then(fstat) {
                Ok(stat) if tree::kind_of(&stat).is_some() => files.push((bytes_of(path).to_vec(), Stamp::of(&stat))),
                _ => files.extend(walk::list(host, path, &BTreeMap::<_, ()>::new(), None)?.files),
            }
        }
    }
    files.retain(|(path, _)| is_wanted(path_of(path), false));
    files.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(files)
}

/// Files for the copy, and lines for the configs of its repositories.
#[derive(Default)]
struct Gifts {
    files: Vec<(PathBuf, Entry)>,
    settings: BTreeMap<PathBuf, String>,
}

impl Review {
    /// The changes that bring the box up to date, by the list that they are kept in. Nothing is ever taken away.
    pub(super) fn supply(
        &self,
        manifest: &mut Manifest,
        project: &Project,
        with_included: bool,
    ) -> Result<[(Tracks, Vec<Change>); 2]> {
        let (host, copy, git) = (self.host()?, self.copy()?, self.git()?);
        let (mut changes, mut gifts) = (Vec::new(), Gifts::default());
        if with_included && !project.include.is_empty() {
            let listing = walk::list(&host, Path::new(""), &copy::tracked_on_host(git)?, Some(&Ignores::of(git)?))?;
            let listing = Listing { files: included(&host, &listing, &project.include)?, ..Listing::default() };
            let compared =
                capture::compare(&host, listing, &mut manifest.supplied, |it| &mut it.on_host, Some(&self.store));
            changes.extend(compared?.0.changes.into_iter().filter(|change| change.after.is_some()));
        }
        self.guard_filtered(git, Path::new(""), &copy, &mut gifts)?;
        if project.hooks && copy.has(Path::new(".git/HEAD")) {
            self.give_hooks(git, &copy, &mut gifts)?;
        }
        for (path, entry) in gifts.files {
            // After a new clone the box has none of them.
            let before = manifest.supplied.get(bytes_of(&path)).map(|known| known.entry).filter(|_| copy.has(&path));
            if before != Some(entry) && !changes.iter().any(|change| change.path == path) {
                changes.push(Change { path, before, after: Some(entry) });
            }
        }
        let mut settings = Vec::new();
        for (path, lines) in gifts.settings {
            let Some(config) = copy.read(&path, MAX_CONFIG_BYTES) else { continue };
            let before = Some(self.remember(&config)?);
            settings.push(Change { path, before, after: Some(self.remember(&[&config, lines.as_bytes()].concat())?) });
        }
        Ok([(Tracks::Supplied, changes), (Tracks::Nothing, settings)])
    }

    /// For a copy that no box has seen yet, and that has its included files.
    pub(super) fn supply_first(&self, manifest: &mut Manifest, project: &Project) -> Result<()> {
        let (copy, store) = (self.copy()?, &self.store);
        let target = Target { tree: &copy, owner: Party::Box, on_conflict: OnConflict::Take(Party::Box), store };
        for (tracks, changes) in self.supply(manifest, project, false)? {
            for step in target.plan(&changes)?.steps {
                if step.run(&copy, store, ".litterbox-first.tmp".as_ref())? && tracks == Tracks::Supplied {
                    manifest::set(&mut manifest.supplied, &step.path, step.base_to);
                }
            }
        }
        Ok(())
    }

    fn remember(&self, content: &[u8]) -> Result<Entry> {
        self.store.add(Kind::File, content).context("cannot record a file for the box")
    }

    /// `at` is the place of the repository in the project, which has one for each submodule too.
    fn guard_filtered(&self, git: &Git, at: &Path, copy: &Tree, gifts: &mut Gifts) -> Result<()> {
        if !copy.has(&at.join(".git/HEAD")) {
            return Ok(());
        }
        let host = self.host()?;
        for guard in filters::guards(git)? {
            let (git_dir, table) = (at.join(".git"), at.join(".git").join(&guard.table_path));
            if !copy.has(&table) {
                gifts.settings.entry(git_dir.join("config")).or_default().push_str(&guard.settings);
            }
            // Earlier versions stay in the table, since the box may check them out again.
            let old = String::from_utf8_lossy(&copy.read(&table, MAX_CONFIG_BYTES).unwrap_or_default()).into_owned();
            let lines: BTreeSet<&str> = old.lines().chain(guard.table.lines()).collect();
            gifts
                .files
                .push((table, self.remember(lines.iter().map(|it| format!("{it}\n")).collect::<String>().as_bytes())?));
            for (path, place) in guard.files {
                if let Ok(Found::File { entry, .. }) = host.look(&at.join(path), Some(&self.store)) {
                    gifts.files.push((git_dir.join(place), entry));
                }
            }
            if !gifts.files.iter().any(|(path, _)| *path == git_dir.join(filters::SCRIPT_PATH)) {
                gifts.files.push((git_dir.join(filters::SCRIPT_PATH), self.remember(filters::SCRIPT.as_bytes())?));
            }
        }
        let mut submodules = git.submodules()?.into_iter().filter_map(|(path, git)| Some((path, git?)));
        submodules.try_for_each(|(path, git)| self.guard_filtered(&git, &at.join(path), copy, gifts))
    }

    fn give_hooks(&self, git: &Git, copy: &Tree, gifts: &mut Gifts) -> Result<()> {
        let Some(location) = git.location().filter(|_| git.has_repository()) else { return Ok(()) };
        let named = git.config(&["--path", "--null", "core.hooksPath"])?;
        let named = named.strip_suffix(b"\0").map(|path| location.top.join(path_of(path)));
        let directory = named.unwrap_or_else(|| location.common.join("hooks"));
        let is_users_own =
            git::own_settings(r"^core\.hookspath$").iter().any(|(_, own)| self.paths.expand(own.as_ref()) == directory);
        let reachable = if is_users_own { Ok(directory.canonicalize().ok()) } else { git.reachable(&directory) };
        let reachable = reachable.map_err(|error| error.hint("set `project.hooks` to false, or move the hooks"))?;
        let Some(directory) = reachable.filter(|directory| directory.is_dir()) else { return Ok(()) };
        let is_working_file = |inside: &&Path| !inside.iter().any(walk::is_version_control);
        let inside = directory.strip_prefix(git.directory()).ok().filter(is_working_file);
        if let Some(inside) = inside.and_then(Path::to_str) {
            let (config, lines) =
                (Path::new(".git/config"), filters::setting("core", "hooksPath", &format!("./{inside}")));
            if !copy.read(config, MAX_CONFIG_BYTES).is_some_and(|it| String::from_utf8_lossy(&it).contains(&lines)) {
                gifts.settings.entry(config.to_owned()).or_default().push_str(&lines);
            }
        }
        let (hooks, ignores, tracked) = (Tree::open(&directory)?, Ignores::of(git)?, copy::tracked_on_host(git)?);
        for name in HOOKS.split(' ') {
            let path = inside.unwrap_or(Path::new(".git/hooks")).join(name);
            let crosses_anyway =
                inside.is_some() && (tracked.contains_key(bytes_of(&path)) || !ignores.covers(&path, false));
            if let (false, Ok(Found::File { entry, .. })) =
                (crosses_anyway, hooks.look(name.as_ref(), Some(&self.store)))
            {
                gifts.files.push((path, entry));
            }
        }
        Ok(())
    }
}
