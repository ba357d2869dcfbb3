//! Names what would go with a box, before `delete` or `run` drops it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::block_on;
use super::changes::{count, shown};
use crate::error::Result;
use crate::host::file;
use crate::project::git::Repository;
use crate::project::{self, Review};
use crate::protocol::layout::HOME;
use crate::sandbox::{Sandbox, state};
use crate::text;

const MAX_LISTED: usize = 20;

/// Each is a sentence with a list.
#[derive(Default)]
pub struct Losses {
    /// What `apply` could bring over, or was meant to. Only --yes drops this.
    pub work: Vec<String>,
    /// What may matter, and never crosses by itself.
    pub other: Vec<String>,
    /// What can be made again.
    pub generated: Vec<String>,
    /// Whether `apply --commits` has a repository to bring commits to.
    pub commits_can_cross: bool,
}

fn names<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<String> {
    paths.into_iter().map(|path| shown(path)).collect()
}

/// What a throwaway fork began with. The box that it came from still has that, so it is no loss.
pub struct Inherited {
    forked: SystemTime,
    /// As [`data_of`] names it.
    data: Vec<String>,
}

impl Inherited {
    pub fn of(sandbox: &Sandbox) -> Self {
        Self { data: data_of(sandbox).into_iter().flatten().flatten().collect(), forked: SystemTime::now() }
    }

    fn is_new_in_copy(&self, Sandbox { paths, name }: &Sandbox, path: impl AsRef<Path>) -> bool {
        project::fork::is_touched(&paths.private_copy(name), path.as_ref(), self.forked)
    }

    pub fn has_new_commits(&self, sandbox: &Sandbox) -> bool {
        self.is_new_in_copy(sandbox, ".git/objects")
    }

    pub fn has_new_changes(&self, sandbox: &Sandbox) -> bool {
        let record = Review::open(&sandbox.paths, &sandbox.name).and_then(|review| review.capture(&[]));
        record.map_or(true, |record| record.changes.iter().any(|change| self.is_new_in_copy(sandbox, &change.path)))
    }
}

/// The places outside its home, and those in its services.
fn data_of(sandbox: &Sandbox) -> [Result<Vec<String>>; 2] {
    [
        block_on(state::data_outside_home(sandbox)).map(|places| names(&places)),
        block_on(state::data_of_services(sandbox)),
    ]
}

impl Losses {
    /// `commits` is what the box's git has said of its unpushed ones. What cannot be ruled out counts.
    pub fn of(sandbox: &Sandbox, commits: Result<Vec<String>>, inherited: Option<&Inherited>) -> Self {
        let (Sandbox { paths, name }, mut losses) = (sandbox, Self::default());
        let sentence = |what: &str, found: Result<Vec<String>>| match found {
            Ok(items) => (!items.is_empty()).then(|| format!("{name} has {what}:{}", text::list(&items, MAX_LISTED))),
            Err(error) => Some(format!("{name} may have {what}: {}", error.cause)),
        };
        let mut look = || {
            let review = Review::open(paths, name)?;
            losses.commits_can_cross = review.git().is_ok_and(|git| Repository::at_top(git).is_some());
            review.capture(&[]).and_then(|record| Ok((review.losses(&record)?, record)))
        };
        match project::exists(paths, name).then(&mut look) {
            None => {}
            Some(Err(error)) => losses.work.extend(sentence("unapplied changes", Err(error))),
            Some(Ok((mut left, mut record))) => {
                let is_new = |path: &Path| inherited.is_none_or(|it| it.is_new_in_copy(sandbox, path));
                record.changes.retain(|change| is_new(&change.path));
                record.held_back.retain(|held| is_new(&held.path));
                for list in [&mut left.ignored, &mut left.repositories, &mut left.generated] {
                    list.retain(|path| is_new(path));
                }
                left.worktrees.retain(|_| is_new(".git/worktrees".as_ref()));
                left.stashes *= usize::from(left.stashes > 0 && is_new(".git/logs/refs/stash".as_ref()));
                losses.work.extend(sentence("unapplied changes", Ok(names(record.changes.iter().map(|it| &it.path)))));
                let stranded = names(record.stranded().map(|it| &it.path));
                losses.work.extend(sentence("files that cannot be applied", Ok(stranded)));
                let stashes = format!("{name} has {} of changes in git's stash", count(left.stashes, "set"));
                losses.work.extend((left.stashes > 0).then_some(stashes));
                losses.work.extend(sentence("further git worktrees", Ok(left.worktrees)));
                losses.other.extend(sentence("ignored files that differ from the host's", Ok(names(&left.ignored))));
                losses.other.extend(sentence("repositories of its own", Ok(names(&left.repositories))));
                losses.generated.extend(sentence("generated directories", Ok(names(&left.generated))));
            }
        }
        losses.work.extend(sentence("unpushed commits or staged work", commits));
        if name.is_throwaway() {
            // Programs keep their caches and settings in hidden directories, and Go in its own.
            let made = file::names_in(&paths.home(name)).map(|mut all| {
                let project = sandbox.definition().ok().and_then(|definition| definition.project);
                let is_mount_point =
                    |name: &String| project.iter().any(|it| it.path.starts_with(Path::new(HOME).join(name)));
                all.retain(|name| !name.starts_with('.') && name != "go" && !is_mount_point(name));
                let home = paths.home(name);
                all.retain(|name| {
                    inherited.is_none_or(|it| project::fork::is_touched(&home, name.as_ref(), it.forked))
                });
                all
            });
            losses.other.extend(sentence("files in its home", made));
        }
        for (what, mut data) in ["data outside its home", "data in its services"].into_iter().zip(data_of(sandbox)) {
            data.iter_mut()
                .for_each(|places| places.retain(|place| inherited.is_none_or(|it| !it.data.contains(place))));
            losses.other.extend(sentence(what, data));
        }
        losses
    }

    pub fn all(&self) -> String {
        [&self.work[..], &self.other, &self.generated].concat().join("\n")
    }
}
