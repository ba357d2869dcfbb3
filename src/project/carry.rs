//! Copies single files and directories into a box and out of it, past the ignore rules.
//!
//! Reads hostile input: the box's files. No link among them is followed, and none comes out.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::job::{self, Job};
use super::merge::{OnConflict, Party};
use super::mirror::{self, Wish};
use super::risk::{Rules, Side};
use super::store::Store;
use super::transfer::Target;
use super::tree::{Found, Tree};
use super::undo::{self, Command, Done, Draft, Place, Summary, Tracks};
use super::walk::{self, Listing};
use super::{Change, Held, HeldBack, Kind, Record, capture, conflict, is_version_control, records, shown};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::host::file;
use crate::host::git::Git;
use crate::host::links::Trail;
use crate::host::paths::Paths;
use crate::host::scratch::Scratch;
use crate::name::BoxName;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub is_outward: bool,
    /// The box's directory, and a plain path in it.
    pub place: Place,
    #[serde(with = "records::raw_path")]
    pub in_box: PathBuf,
    /// Absolute.
    #[serde(with = "records::raw_path")]
    pub on_host: PathBuf,
    /// What the source is called, once its links have been followed and its path may say otherwise.
    #[serde(with = "records::raw_path")]
    pub given_name: PathBuf,
    /// Whether the destination was written as a directory, with a slash at its end.
    pub is_into_directory: bool,
    /// A real path. Without one, the operation belongs to the directory that it was started in.
    pub project: Option<PathBuf>,
    #[serde(with = "records::raw_path")]
    pub started_in: PathBuf,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Carried {
    pub done: Done,
    pub held_back: Vec<HeldBack>,
    /// Each file with a reason, safe to show.
    pub risks: Vec<String>,
}

pub fn carry(paths: &Paths, name: &BoxName, request: &Request) -> Result<Carried> {
    let given_name =
        if request.is_outward { &request.in_box } else { &request.on_host }.file_name().unwrap_or_default();
    let request =
        &Request { on_host: request.real_host_path(paths)?, given_name: given_name.into(), ..request.clone() };
    let _lock = super::lock(paths, name)?;
    undo::finish_interrupted(paths, name)?;
    let carry = || {
        let carried = match carry_here(paths, name, request) {
            Err(error) if !request.is_outward && error.kind == ErrorKind::Denied => None,
            other => other?,
        };
        let as_root = || job::as_box_root::<Option<Carried>>(paths, name, &Job::Carry(request.clone()));
        carried
            .map_or_else(as_root, |carried| Ok(Some(carried)))?
            .ok_or_else(|| Error::new("cannot read the box's files"))
    };
    match (&request.place, request.is_outward) {
        (Place::Host(_), _) => carry(),
        (place, true) => {
            mirror::refresh(paths, name, place.part(), &Wish::of([request.in_box.clone()])).and_then(|()| carry())
        }
        // Whether the destination is a directory shows on the way to what may be in it.
        (place, false) => {
            job::until_seen(paths, name, place.part(), &Wish::of([request.in_box.join(given_name)]), carry)
        }
    }
}

/// A directory, and a path beneath it.
struct Spot {
    place: Place,
    path: PathBuf,
}

impl Request {
    /// A link may be the work of a box or a cloned repository, unless it is the system's or lies directly in the home.
    fn real_host_path(&self, paths: &Paths) -> Result<PathBuf> {
        let (trail, home) = (Trail::of(&self.on_host), file::resolved(&paths.user_home));
        let is_harmless = |link: &&PathBuf| {
            let directory = link.parent().unwrap_or(link);
            let stays_near = trail.end.strip_prefix(directory).is_ok_and(|it| !it.iter().any(is_version_control));
            home.starts_with(directory)
                || link.symlink_metadata().is_ok_and(|it| it.uid() == 0)
                || (stays_near && !self.is_outward)
        };
        match trail.links.iter().find(|link| !is_harmless(link)) {
            Some(link) => {
                Err(Error::new(format!("{} is a link, which a box or a repository may have planted", shown(link)))
                    .hint(format!("if you mean {}, name that", shown(&trail.end))))
            }
            None => Ok(trail.end),
        }
    }

    fn host_spot(&self) -> (Spot, PathBuf) {
        let end = &*self.on_host;
        let above = end.ancestors().skip(1).find(|above| above.is_dir()).unwrap_or(end);
        let root =
            self.project.as_deref().filter(|project| self.is_outward && end.starts_with(project)).unwrap_or(above);
        let path = end.strip_prefix(root).unwrap_or(end).to_owned();
        (Spot { path, place: Place::Host(root.to_owned()) }, root.to_owned())
    }
}

/// The files at or beneath `path`, as additions.
fn read(tree: &Tree, path: &Path, store: &Store) -> Result<Record> {
    let denied = || Error::of_program(format_args!("cannot read {}", shown(path)), "Permission denied");
    let record = match tree.look(path, Some(store)).context(format_args!("cannot read {}", shown(path))) {
        Ok(Found::Directory) => read_directory(tree, path, store)?,
        _ if path.as_os_str().is_empty() => read_directory(tree, path, store)?,
        Ok(Found::File { entry, .. }) if entry.kind != Kind::Link => Record {
            changes: vec![Change { path: path.to_owned(), before: None, after: Some(entry) }],
            ..Record::default()
        },
        Ok(Found::Nothing) => return Err(Error::new(format!("there is no {}", shown(path)))),
        Ok(Found::TooLarge) => return Err(Error::new(format!("{} is over 1 GB", shown(path))).hint("split it")),
        Ok(_) => {
            return Err(Error::new(format!("{} is no plain file or directory, or lies behind a link", shown(path)))
                .hint("name the file itself"));
        }
        Err(error) => return Err(error),
    };
    let needs_root =
        !rustix::process::geteuid().is_root() && record.held_back.iter().any(|it| it.why == Held::Unreadable);
    if needs_root { Err(denied()) } else { Ok(record) }
}

fn read_directory(tree: &Tree, path: &Path, store: &Store) -> Result<Record> {
    let listing: Listing = walk::list(tree, path, &BTreeMap::<_, ()>::new(), None)?;
    capture::compare(tree, listing, &mut BTreeMap::new(), |known| &mut known.in_copy, Some(store)).map(|it| it.0)
}

/// `None` if the box's files are closed to the user.
pub(super) fn carry_here(paths: &Paths, name: &BoxName, request: &Request) -> Result<Option<Carried>> {
    let project = request.project.as_ref().unwrap_or(&request.started_in);
    let (_lock, draft) = (undo::lock_project(paths, project)?, Draft::new(paths)?);
    let (in_box, (on_host, host_root)) =
        (Spot { place: request.place.clone(), path: request.in_box.clone() }, request.host_spot());
    let (from, mut to) = if request.is_outward { (in_box, on_host) } else { (on_host, in_box) };
    let (source, tree) = (from.place.open(paths, name)?, to.place.open(paths, name)?);
    let is_directory = to.path.as_os_str().is_empty() || matches!(tree.look(&to.path, None), Ok(Found::Directory));
    to.path.extend(request.given_name.iter().filter(|_| is_directory || request.is_into_directory));
    if request.is_outward && from.path.iter().chain(&to.path).any(is_version_control) {
        return Err(Error::new("nothing in a .git or the like leaves a box")
            .hint(format!("`litterbox apply {name} --commits` brings its commits")));
    }

    let mut record = match read(&source, &from.path, &draft.store) {
        Err(error) if request.is_outward && error.kind == ErrorKind::Denied => return Ok(None),
        other => other?,
    };
    let mut modes = BTreeMap::new();
    for change in &mut record.changes {
        let mode = source.beneath(&change.path, rustix::fs::OFlags::RDONLY).and_then(rustix::fs::fstat);
        let inside = change.path.strip_prefix(&from.path).unwrap_or(&change.path);
        change.path = to.path.iter().chain(inside).collect();
        // A private file stays private. No other part of a mode crosses.
        modes.extend(mode.ok().filter(|it| it.st_mode & 0o077 == 0).map(|_| (change.path.clone(), 0o600)));
    }
    if request.is_outward {
        hold_back_unwelcome(paths, &mut record, &host_root, &tree);
    }
    for change in &mut record.changes {
        let found = tree.look(&change.path, Some(&draft.store));
        change.before = found.context(format_args!("cannot read {}", shown(&change.path)))?.state().flatten();
    }
    let target = Target { tree: &tree, owner: Party::Host, on_conflict: OnConflict::Refuse, store: &draft.store };
    let mut plan = target.plan(&record.changes)?;
    if !plan.conflicts.is_empty() {
        return Err(conflict("nothing was copied, because a directory or the like is in the way of", &plan.conflicts)
            .hint("choose another destination"));
    }
    plan.steps.iter_mut().for_each(|step| step.mode = step.mode.or(modes.get(&step.path).copied()));
    let risks = if request.is_outward {
        risks(paths, name, request, &host_root, &record.changes, &draft.store)?
    } else {
        Vec::new()
    };
    let summary = Summary::new(Command::Cp, name, project, to.place);
    let done = draft.perform(paths, summary, Tracks::Nothing.on(plan.steps).collect())?;
    Ok(Some(Carried { done, held_back: record.held_back, risks }))
}

fn hold_back_unwelcome(paths: &Paths, record: &mut Record, root: &Path, host: &Tree) {
    capture::hold_back_bare_repositories(record, host);
    let is_link = |change: &mut Change| change.after.is_some_and(|entry| entry.kind == Kind::Link);
    let links: Vec<Change> = record.changes.extract_if(.., is_link).collect();
    let secret = [&paths.user_home.join(".ssh"), &paths.config, &paths.data, &paths.state, &paths.runtime];
    let secret = secret.map(|place| file::resolved(place));
    let is_private = |change: &mut Change| secret.iter().any(|place| root.join(&change.path).starts_with(place));
    let private: Vec<Change> = record.changes.extract_if(.., is_private).collect();
    for (changes, why) in [(links, Held::Link), (private, Held::Private)] {
        record.held_back.extend(changes.into_iter().map(|change| HeldBack { path: change.path, why }));
    }
}

fn risks(
    paths: &Paths,
    name: &BoxName,
    request: &Request,
    root: &Path,
    changes: &[Change],
    store: &Store,
) -> Result<Vec<String>> {
    let (empty, project) = (Scratch::new(paths)?, request.project.as_ref().filter(|project| **project == root));
    let git = match project {
        Some(project) => Git::of_box(paths, name, project)?,
        // Elsewhere only the rules for names and contents apply, so they are loaded for an empty directory.
        None => Git::of_own(empty.path()).without_repository(),
    };
    let (rules, mut risks) = (Rules::load(paths, &git)?, Vec::new());
    for Change { path, before, after } in changes {
        let text =
            |entry: &Option<super::Entry>| entry.map(|entry| store.text(&entry)).transpose().map(Option::flatten);
        let (old, new) = (text(before)?, text(after)?);
        let before = before.map(|entry| Side { kind: entry.kind, content: old.as_deref() });
        let after = after.map(|entry| Side { kind: entry.kind, content: new.as_deref() });
        let mut reasons = rules.reasons(path, before, after);
        if reasons.is_empty() && project.is_none() {
            // The destination may be inside some `.vscode` or the like.
            reasons = rules.reasons(&root.iter().skip(1).chain(path).collect::<PathBuf>(), before, after);
        }
        risks.extend(
            (!reasons.is_empty()).then(|| format!("{}: {}", shown(path), crate::text::line(&reasons.join("; "), 600))),
        );
    }
    Ok(risks)
}
