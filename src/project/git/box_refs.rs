//! Where a box's HEAD is, read from its files so that no git runs in the copy and the box need not run.
//!
//! Reads hostile input: the copy's `.git`. A lie there changes only which diff is shown.

use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use super::is_id;
use crate::project::tree::Tree;

const MAX_REF_BYTES: u64 = 1024;
const MAX_LIST_BYTES: u64 = 32 << 20;
const MAX_FOREBEARS: usize = 10;
pub const HEADS: &str = "refs/heads/";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Without `refs/heads/`. `None` for a detached HEAD.
    pub branch: Option<String>,
    /// `None` on a branch without commits.
    pub head: Option<String>,
}

fn text(copy: &Tree, name: &str, limit: u64) -> Option<String> {
    let is_plain = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    let bytes = copy.read(Path::new(".git").join(name), limit).filter(|_| is_plain)?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// `None` if the copy has no repository whose refs are files.
pub fn position(copy: &Tree) -> Option<Position> {
    let head = text(copy, "HEAD", MAX_REF_BYTES)?;
    let Some(name) = head.trim().strip_prefix("ref: ") else {
        return is_id(head.trim()).then(|| Position { branch: None, head: Some(head.trim().to_owned()) });
    };
    // A repository with a reftable names `.invalid` here.
    let branch = name.strip_prefix(HEADS).filter(|branch| !branch.starts_with('.'))?.to_owned();
    Some(Position { head: tip(copy, &branch), branch: Some(branch) })
}

pub fn tip(copy: &Tree, branch: &str) -> Option<String> {
    let name = format!("{HEADS}{branch}");
    let packed = || {
        let all = text(copy, "packed-refs", MAX_LIST_BYTES)?;
        all.lines().find_map(|line| Some(line.split_once(' ').filter(|(_, it)| *it == name)?.0.to_owned()))
    };
    text(copy, &name, MAX_REF_BYTES).map(|id| id.trim().to_owned()).or_else(packed).filter(|id| is_id(id))
}

/// Whether a new branch can have this name.
pub fn is_free(copy: &Tree, branch: &str) -> bool {
    let (name, packed) = (format!("{HEADS}{branch}"), text(copy, "packed-refs", MAX_LIST_BYTES).unwrap_or_default());
    let clashes = |line: &str| line.split_once(' ').is_some_and(|(_, other)| Path::new(other).starts_with(&name));
    branch != "HEAD" && !copy.has(&Path::new(".git").join(&name)) && !packed.lines().any(clashes)
}

/// Each entry's new id and message, oldest first.
fn reflog(copy: &Tree, name: &str, limit: u64) -> Vec<(String, String)> {
    let entry = |line: &str| Some((line.split(' ').nth(1)?.to_owned(), line.split_once('\t')?.1.to_owned()));
    text(copy, &format!("logs/{name}"), limit).unwrap_or_default().lines().filter_map(entry).collect()
}

/// The id and title of each commit that was made in the copy, oldest first.
pub fn commits_made(copy: &Tree) -> Vec<(String, String)> {
    let made =
        |(id, message): (String, String)| Some((id, message.strip_prefix("commit")?.split_once(": ")?.1.to_owned()));
    reflog(copy, "HEAD", MAX_LIST_BYTES).into_iter().filter_map(made).collect()
}

/// Tells one clone from the next. `None` for the repository that the copy began with.
pub fn clone_mark(copy: &Tree) -> Option<String> {
    let first = text(copy, "logs/HEAD", 4 * MAX_REF_BYTES)?.lines().next()?.to_owned();
    first.contains("\tclone: ").then(|| blake3::hash(first.as_bytes()).to_string())
}

fn started_from(copy: &Tree, branch: &str) -> Option<String> {
    let entries = reflog(copy, &format!("{HEADS}{branch}"), MAX_LIST_BYTES);
    let made = entries.iter().rev().find_map(|(id, message)| {
        let start = ["branch: Created from ", "branch: Reset to "].iter().find_map(|it| message.strip_prefix(it));
        Some((id, start?))
    });
    // A renamed branch was made, or copied from the host, under its earlier name.
    let renamed = entries.iter().find_map(|(_, it)| it.strip_prefix("Branch: renamed refs/heads/")?.split(' ').next());
    let Some((id, start)) = made else { return renamed.map(str::to_owned) };
    if start != "HEAD" {
        return Some(start.to_owned());
    }
    let switch = |(at, message): &(String, String)| {
        let (from, to) = message.strip_prefix("checkout: moving from ")?.split_once(" to ")?;
        (at == id && from != to && (to == branch || Some(to) == renamed)).then(|| from.to_owned())
    };
    reflog(copy, "HEAD", MAX_LIST_BYTES).iter().find_map(switch)
}

/// The branch, the one that it was started from, and so on, each as the box's user spelled it.
pub fn forebears<'a>(copy: &'a Tree, branch: &str) -> impl Iterator<Item = String> + 'a {
    let mut next = Some((branch.to_owned(), false));
    let step = move || {
        let (name, was_given) = next.take()?;
        let name = if was_given { started_from(copy, name.strip_prefix(HEADS).unwrap_or(&name))? } else { name };
        next = Some((name.clone(), true));
        Some(name)
    };
    std::iter::from_fn(step).take(MAX_FOREBEARS)
}

/// How many stashes the box has, and where its further worktrees are.
pub fn stashes_and_worktrees(copy: &Tree) -> (usize, Vec<String>) {
    let stashes = reflog(copy, "refs/stash", MAX_LIST_BYTES).len();
    let place = |name: &Vec<u8>| {
        let dot_git = text(copy, &format!("worktrees/{}/gitdir", String::from_utf8_lossy(name)), 4 * MAX_REF_BYTES)?;
        Some(dot_git.trim().trim_end_matches("/.git").to_owned())
    };
    (stashes, copy.names_in(Path::new(".git/worktrees")).iter().filter_map(place).collect())
}
