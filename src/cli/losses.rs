//! Names what would go with a box, before `delete` or `run` drops it.

use std::path::{Path, PathBuf};

use super::block_on;
use super::changes::{count, shown};
use super::inherited::Inherited;
use crate::error::Result;
use crate::host::file;
use crate::project::git::Repository;
use crate::project::{self, Review};
use crate::protocol::layout::HOME;
use crate::sandbox::{Sandbox, state};
use crate::text;

const MAX_LISTED: usize = 20;
const MAX_MOUNT_POINT_DEPTH: usize = 32;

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

/// As what is left of the mounts of a project and of programs. The box has stopped, and no link is followed.
fn holds_no_bytes(path: &Path, depth: usize) -> bool {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            let is_empty =
                |entry: std::io::Result<std::fs::DirEntry>| entry.is_ok_and(|it| holds_no_bytes(&it.path(), depth - 1));
            depth > 0 && path.read_dir().is_ok_and(|mut entries| entries.all(is_empty))
        }
        found => found.is_ok_and(|found| !found.is_file() || found.len() == 0),
    }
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
                // The files that would show what they are stay on the host.
                let borrowed = crate::sandbox::dependencies::places(sandbox);
                left.generated
                    .extend(left.ignored.extract_if(.., |path| borrowed.iter().any(|it| path.starts_with(it))));
                if let Some(inherited) = inherited {
                    record.changes.retain(|change| !inherited.has(change));
                    record.held_back.retain(|held| !inherited.has_held_back(&held.path));
                    for list in [&mut left.ignored, &mut left.repositories, &mut left.generated] {
                        list.retain(|path| !inherited.has_held_back(path));
                    }
                    left.worktrees.retain(|_| !inherited.has_in_copy(".git/worktrees"));
                    left.stashes *= usize::from(!inherited.has_in_copy(".git/logs/refs/stash"));
                }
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
                let definition = sandbox.definition().unwrap_or_default();
                let is_mount_point = |name: &String| match definition.host_system {
                    true => holds_no_bytes(&paths.home(&sandbox.name).join(name), MAX_MOUNT_POINT_DEPTH),
                    false => definition.project.iter().any(|it| it.path.starts_with(Path::new(HOME).join(name))),
                };
                all.retain(|name| !name.starts_with('.') && name != "go" && !is_mount_point(name));
                all.retain(|name| !inherited.is_some_and(|it| it.has_in_home(name)));
                all
            });
            losses.other.extend(sentence("files in its home", made));
        }
        let data = block_on(state::data_outside_home(sandbox, inherited.map(|it| it.forked)));
        losses.other.extend(sentence("data outside its home", data.map(|places| names(&places))));
        // A database writes as soon as it starts, so a fork's would always keep its box.
        let of_services = if inherited.is_some() { &mut losses.generated } else { &mut losses.other };
        of_services.extend(sentence("data in its services", block_on(state::data_of_services(sandbox))));
        losses
    }

    pub fn all(&self) -> String {
        [&self.work[..], &self.other, &self.generated].concat().join("\n")
    }
}
