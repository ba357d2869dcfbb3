//! Brings the host's newer work into a box: its branches as `host/*`, then the files, and then the box's own branch.
//!
//! Reads hostile input: whatever the box's git answers. All that can refuse comes before the first file is changed.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::PathBuf;

use super::commits::{GitInBox, SLOW_QUESTION};
use super::{Sandbox, commits};
use crate::definition::project::{Mode, Project};
use crate::error::{Context, Error, Result};
use crate::host::file::Lock;
use crate::host::scratch::Scratch;
use crate::progress::Progress;
use crate::project::git::box_refs::HEADS;
use crate::project::git::standing::Standing;
use crate::project::git::{Repository, is_id};
use crate::project::sync::{Request, Source, Synced};
use crate::project::undo::BranchMove;
use crate::project::{self, Party, Review, Sides};
use crate::text;

const MAX_ANSWER_CHARS: usize = 600;

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    pub take: Option<Party>,
    /// Whether the box's branch may be rebased although that could surprise.
    pub rebase: bool,
    pub is_dry_run: bool,
}

/// What became of the box's branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Followed {
    Unchanged,
    FastForwarded,
    Rebased,
    /// The host has no branch that it corresponds to, so no file was synced either.
    Unrelated,
    /// It is behind, and the box has no git to move it with.
    LacksGit,
}

pub struct Report {
    /// As it was before.
    pub standing: Option<Standing>,
    pub sides: Option<Sides>,
    pub followed: Followed,
    pub synced: Synced,
    /// The files have been changed all the same.
    pub failure_to_move: Option<Error>,
}

/// Explains a word with which the box's git has refused.
fn refusal(answer: &str, target: &str) -> Error {
    let (word, rest) = answer.trim_end().split_once('\n').unwrap_or((answer.trim_end(), ""));
    let rest = text::line(&rest.replace('\n', ", "), MAX_ANSWER_CHARS);
    let by_hand = format!("run `git merge {target}` or `git rebase {target}` in the box");
    let needs_rebase = |why: &str| Error::new(why).hint(format!("pass --rebase to rebase it anyway, or {by_hand}"));
    match word {
        "locked" => Error::new(format!("git in the box holds {rest}"))
            .hint("wait for it to end; if no git is running there, remove that file"),
        "unfinished" => {
            Error::new("the box is in the middle of a merge, a rebase or the like").hint("finish or abort that")
        }
        "moved" => Error::new("the box's branch has moved meanwhile").hint("sync again"),
        "pushed" => needs_rebase("the box's branch has commits that are pushed already"),
        "merges" => needs_rebase("the box's branch has merges"),
        "unrelated" => needs_rebase("the box's branch shares no commit with the host's"),
        "conflict" => Error::new(format!("the box's commits conflict with those of the host in {rest}"))
            .hint(format!("{by_hand}, or choose a side with `--take host` or `--take box`")),
        _ => Error::new(format!("the box's git answered: {}", text::line(answer, MAX_ANSWER_CHARS))),
    }
}

/// The box's branch and commit, as its git's jobs take them.
fn position(standing: &Standing) -> (String, String) {
    let in_box = &standing.heads.in_box;
    (in_box.branch.iter().map(|branch| format!("{HEADS}{branch}")).collect(), in_box.head.clone().unwrap_or_default())
}

fn source(standing: &Standing, options: Options) -> Source {
    let heads = &standing.heads;
    let is_checked_out = heads.host_is_on_counterpart() || heads.target() == heads.on_host.head.as_ref();
    match heads.target() {
        _ if standing.is_on_same_line() && is_checked_out => Source::WorkingFiles,
        Some(_) if options.rebase && heads.counterpart.is_none() => Source::WorkingFiles,
        Some(target) if options.rebase || heads.has_own_counterpart() => Source::Commit(target.clone()),
        _ => Source::Nothing,
    }
}

/// One sync or undo at a time moves a box's branch.
fn lock_branch(sandbox: &Sandbox) -> Result<Lock> {
    Lock::exclusive(&sandbox.paths.runtime.join("locks").join(format!("{}.branch", sandbox.name)))
}

pub async fn run(sandbox: &Sandbox, options: Options, progress: &dyn Progress) -> Result<Report> {
    let (_lock, open) = (lock_branch(sandbox)?, || Review::open(&sandbox.paths, &sandbox.name));
    let review = open()?;
    let (on_host, path) = (Repository::at_top(review.git()?), review.project().to_owned());
    // This notes what has reached the host by other ways.
    review.capture(&[])?;
    let (standing, have_crossed) = (review.standing()?, review.contested_have_crossed()?);
    let sides = review.sides()?;
    drop(review);

    let project = commits::reviewed_project(sandbox).ok();
    let has_git = project.is_some() && commits::copy_has_repository(sandbox);
    let git = has_git.then(|| commits::git_in(sandbox, progress)).transpose()?;
    let git = match git.zip(on_host.as_ref()) {
        Some((git, on_host)) => send_branches(sandbox, &git, on_host, standing.as_ref(), options).await?.then_some(git),
        None => None,
    };
    let source = match &standing {
        Some(standing) => source(standing, options),
        None if options.rebase || sides.as_ref().is_none_or(|it| it.is_same_line) => Source::WorkingFiles,
        None => Source::Nothing,
    };
    let target = standing.as_ref().and_then(|it| it.heads.target().filter(|target| it.fork.as_ref() != Some(target)));
    let (followed, moved) = match (&git, &standing) {
        _ if source == Source::Nothing => (Followed::Unrelated, None),
        (Some(git), Some(standing)) => {
            prepare(git, standing, target, options, have_crossed).await.map_err(|error| {
                let kept = if options.is_dry_run { "nothing was changed" } else { "only host/* was updated" };
                Error { cause: format!("{}; {kept}", error.cause), ..error }
            })?
        }
        _ if target.is_some() => (Followed::LacksGit, None),
        _ => (Followed::Unchanged, None),
    };

    let project = project.unwrap_or_else(|| Project::new(path, Mode::Review));
    let mut moves = Vec::from_iter(moved);
    if let (Some(git), Some(on_host), Source::WorkingFiles) = (&git, &on_host, &source) {
        moves.extend(prepare_submodules(sandbox, git, on_host, options, progress).await?);
    }
    let request = Request { project, source, take: options.take, is_dry_run: options.is_dry_run, moves };
    let (synced, mut failure_to_move) = (open()?.sync_files(&request)?, None);
    for (git, moved) in git.iter().cycle().zip(&request.moves).filter(|_| !options.is_dry_run) {
        let own_target = target.filter(|_| moved.submodule.as_os_str().is_empty());
        let has_moved =
            move_in_box(git, moved).await.and_then(|()| own_target.map_or(Ok(()), |it| open()?.rest_on_synced(it)));
        failure_to_move = failure_to_move.or(has_moved.err());
    }
    Ok(Report { standing, sides, followed, synced, failure_to_move })
}

/// A submodule's files are synced like any others, so its HEAD must follow, or the next commit would take it back.
async fn prepare_submodules(
    sandbox: &Sandbox,
    git: &GitInBox<'_>,
    on_host: &Repository,
    options: Options,
    progress: &dyn Progress,
) -> Result<Vec<BranchMove>> {
    let (copy, mut moves) = (sandbox.paths.private_copy(&sandbox.name), Vec::new());
    for (submodule, on_host) in on_host.submodules()? {
        let (git, Some(to)) = (git.in_submodule(&submodule), on_host.head()) else { continue };
        let has_repository = project::has_path(&copy, &submodule.join(".git"));
        let position = if has_repository { git.ask(&["position"], "", SLOW_QUESTION).await? } else { String::new() };
        match position.lines().collect::<Vec<_>>()[..] {
            [_, from] if from == to => {}
            [branch, from] if on_host.has_in_history(from) => {
                send_branches(sandbox, &git, &on_host, None, options).await?;
                moves.push(BranchMove { submodule, branch: branch.to_owned(), from: from.to_owned(), to });
            }
            _ => progress.warn(&format!(
                "the box's submodule {} is not at a commit of the host's, so it gets only the files",
                text::line(&submodule.to_string_lossy(), MAX_ANSWER_CHARS)
            )),
        }
    }
    Ok(moves)
}

/// For an undo. Fails if the branch has moved since.
pub async fn move_branch(sandbox: &Sandbox, moved: &BranchMove, progress: &dyn Progress) -> Result<()> {
    let _lock = lock_branch(sandbox)?;
    move_in_box(&commits::git_in(sandbox, progress)?, moved).await
}

/// False if the box has no git. A dry run sends the commits and sets no ref.
async fn send_branches(
    sandbox: &Sandbox,
    git: &GitInBox<'_>,
    on_host: &Repository,
    standing: Option<&Standing>,
    options: Options,
) -> Result<bool> {
    let Some(known) = git.list(&["known"], "").await? else { return Ok(false) };
    let (branches, scratch) = (on_host.branches()?, Scratch::new(&sandbox.paths)?);
    let target = standing.and_then(|standing| standing.heads.target());
    let tips: Vec<&str> = branches.iter().map(|(id, _)| id).chain(target).map(String::as_str).collect();
    if tips.is_empty() {
        return Ok(true);
    }
    let pack = on_host.pack(&tips, &known.iter().map(String::as_str).collect::<Vec<_>>(), scratch.path())?;
    let lines: String = branches.iter().map(|(id, name)| format!("{id} {name}\n")).collect();
    let input = Cursor::new(format!("{lines}\n")).chain(File::open(&pack).context("cannot read the pack")?);
    let job = ["receive", if options.is_dry_run { "keep" } else { "set" }];
    git.run(&job, input, &mut io::sink(), SLOW_QUESTION).await.map(|()| true)
}

/// Has the box find the commit that its branch would move to, on the way to `target`.
async fn prepare(
    git: &GitInBox<'_>,
    standing: &Standing,
    target: Option<&String>,
    options: Options,
    have_crossed: bool,
) -> Result<(Followed, Option<BranchMove>)> {
    let (branch, from) = position(standing);
    let given = |is_given: bool, word: &'static str| if is_given { word } else { "" };
    // In a rebase, "ours" is what the commits are put onto.
    let winner = options.take.map_or("", |party| if party == Party::Host { "ours" } else { "theirs" });
    let job = [
        "prepare",
        &branch,
        &from,
        target.map_or("", String::as_str),
        standing.rebase_from.as_deref().unwrap_or_default(),
        given(options.rebase, "yes"),
        winner,
        given(have_crossed && options.take.is_none(), "ours"),
        given(options.is_dry_run, "--no-gpg-sign"),
    ];
    let answer = git.ask(&job, "", SLOW_QUESTION).await?;
    let moved = |to: &str| {
        Some(BranchMove { submodule: PathBuf::new(), branch: branch.clone(), from: from.clone(), to: to.to_owned() })
    };
    match answer.lines().collect::<Vec<_>>()[..] {
        ["stays"] => Ok((Followed::Unchanged, None)),
        ["forward", to] if is_id(to) => Ok((Followed::FastForwarded, moved(to))),
        ["rebase", to] if is_id(to) => Ok((Followed::Rebased, moved(to))),
        _ => Err(refusal(&answer, &standing.heads.target_name())),
    }
}

async fn move_in_box(git: &GitInBox<'_>, BranchMove { submodule, branch, from, to }: &BranchMove) -> Result<()> {
    let answer = git.in_submodule(submodule).ask(&["move", branch, from, to], "", SLOW_QUESTION).await?;
    if answer.trim() == "done" { Ok(()) } else { Err(refusal(&answer, "host/HEAD")) }
}
