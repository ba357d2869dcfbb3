//! Commits from a box to the host. Only the box's own git ever runs in its copy.
//!
//! Reads hostile input: whatever the box answers. Call these without the review lock, since they may start the box.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::Sandbox;
use crate::definition::project::{Mode, Project};
use crate::error::{Context, Error, Result};
use crate::host::git::Git;
use crate::host::scratch::Scratch;
use crate::progress::{Progress, Silent};
use crate::project::git::incoming::Incoming;
use crate::project::git::{Repository, filters};
use crate::project::{self, Review};
use crate::protocol::Run;
use crate::session::Limits;
use crate::text;

const SCRIPT: &str = include_str!("commits/in-box.sh");
const QUESTION: Limits = Limits { output_bytes: 1 << 20, time: Duration::from_secs(30) };
const TRANSFER: Limits = Limits { output_bytes: 2 << 30, time: Duration::from_secs(600) };
pub(super) const SLOW_QUESTION: Limits = Limits { time: TRANSFER.time, ..QUESTION };
const MAX_LISTED_COMMITS: usize = 1000;
const MAX_TITLE_CHARS: usize = 200;

pub(super) struct GitInBox<'a> {
    sandbox: &'a Sandbox,
    /// Where the box has its copy.
    directory: PathBuf,
    progress: &'a dyn Progress,
}

impl GitInBox<'_> {
    pub fn in_submodule(&self, path: &Path) -> Self {
        Self { directory: self.directory.join(path), ..*self }
    }

    pub async fn run(
        &self,
        job: &[&str],
        input: impl Read + Send + 'static,
        output: &mut dyn Write,
        limits: Limits,
    ) -> Result<()> {
        let command = ["/bin/sh", "-c", SCRIPT, "sh"].iter().chain(job);
        let run = Run { directory: Some(self.directory.clone().into()), ..Run::of(command) };
        super::command::capture(self.sandbox, run, input, output, limits, self.progress).await
    }

    pub async fn ask(&self, job: &[&str], input: &str, limits: Limits) -> Result<String> {
        let mut answer = Vec::new();
        self.run(job, Cursor::new(input.to_owned()), &mut answer, limits).await?;
        Ok(String::from_utf8_lossy(&answer).into_owned())
    }

    /// The lines of a job that lists commits. `None` if the box has no git.
    pub async fn list(&self, job: &[&str], input: &str) -> Result<Option<Vec<String>>> {
        let listed = self.ask(job, input, QUESTION).await?;
        Ok(listed.strip_prefix("commits\n").map(|lines| lines.lines().map(str::to_owned).collect()))
    }
}

/// The project, as long as the box works on a private copy of it.
pub(super) fn reviewed_project(sandbox: &Sandbox) -> Result<Project> {
    sandbox.definition()?.project.filter(|project| project.mode == Mode::Review).ok_or_else(|| {
        Error::new(format!("the private copy of {} is not mounted outside review mode", sandbox.name))
            .hint(format!("set `project.mode` to review with `litterbox edit {}`", sandbox.name))
    })
}

pub(super) fn git_in<'a>(sandbox: &'a Sandbox, progress: &'a dyn Progress) -> Result<GitInBox<'a>> {
    let (project, copy) = (reviewed_project(sandbox)?, sandbox.paths.private_copy(&sandbox.name));
    // A box that runs still has the copy where the project was when it started.
    let running = sandbox.record()?.current.filter(|_| sandbox.supervisor_pid().is_some());
    let mounted = running.and_then(|it| it.spec.mounts.into_iter().find(|mount| mount.source == copy));
    Ok(GitInBox { sandbox, directory: mounted.map_or(project.path, |mount| mount.target), progress })
}

pub(super) fn copy_has_repository(sandbox: &Sandbox) -> bool {
    let found = sandbox.paths.private_copy(&sandbox.name).join(Path::new(".git")).symlink_metadata();
    !found.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// The box's commits that the host lacks, checked and ready to be shown and taken. `None` if there are none.
/// It needs none of the review's records, so it works when they are damaged.
pub async fn bring(sandbox: &Sandbox, progress: &dyn Progress) -> Result<Option<Incoming>> {
    let Sandbox { paths, name } = sandbox;
    project::ensure_exists(paths, name)?;
    let (git, on_host) = (git_in(sandbox, progress)?, Git::of_box(paths, name, &reviewed_project(sandbox)?.path)?);
    on_host.ensure_repository_is_known()?;
    let project = Repository::at_top(&on_host).ok_or_else(|| {
        Error::new(format!("{} is not the top of a git repository", on_host.directory().display()))
            .hint(format!("`litterbox apply {name}` brings the files"))
    })?;
    let (scratch, tips) = (Scratch::new(paths)?, project.tips()?);
    let mut bundle = File::create_new(scratch.path().join("bundle")).context("cannot store the bundle")?;
    progress.step(&format!("Getting the commits of {name}"));
    git.run(&["bundle"], Cursor::new(tips), &mut bundle, TRANSFER).await?;
    if bundle.stream_position().context("cannot read the bundle")? == 0 {
        return Ok(None);
    }
    bundle.rewind().context("cannot read the bundle")?;
    let mut filters = filters::drivers(&on_host)?;
    if !filters.is_empty() {
        let in_box = git.ask(&["filters"], "", QUESTION).await?;
        filters.retain(|driver| in_box.lines().any(|line| line.starts_with(&format!("filter.{driver}."))));
    }
    let incoming = Incoming::check(paths, name, project, bundle, &filters, progress)?;
    Ok((!incoming.commits.is_empty()).then_some(incoming))
}

/// As much of [`unpushed`] as can be told without the box's git.
pub fn ahead(sandbox: &Sandbox) -> Result<Vec<String>> {
    if !copy_has_repository(sandbox) {
        return Ok(Vec::new());
    }
    let standing = Review::open(&sandbox.paths, &sandbox.name)?.standing()?;
    let ahead = standing.filter(|it| it.anchor != it.heads.in_box.head).and_then(|it| it.heads.in_box.head);
    Ok(ahead.iter().map(|head| format!("up to {head:.10}, unless it has pushed them")).collect())
}

/// One line for each commit that is on no remote and not on the host. An error if the box cannot say.
pub async fn unpushed(sandbox: &Sandbox) -> Result<Vec<String>> {
    if !copy_has_repository(sandbox) {
        return Ok(Vec::new());
    }
    let (git, review) = (git_in(sandbox, &Silent)?, Review::open(&sandbox.paths, &sandbox.name)?);
    let tips = Repository::at_top(review.git()?).as_ref().map(Repository::tips).transpose()?;
    drop(review);
    let Some(listed) = git.list(&["unpushed", &MAX_LISTED_COMMITS.to_string()], &tips.unwrap_or_default()).await?
    else {
        // The box may have had git once.
        return ahead(sandbox);
    };
    Ok(listed.iter().take(MAX_LISTED_COMMITS).map(|line| text::line(line, MAX_TITLE_CHARS)).collect())
}

/// Whether nothing has written the copy's .git since then. That is quicker than asking the box's git.
pub fn is_untouched(Sandbox { paths, name }: &Sandbox, since: SystemTime) -> bool {
    // Files get their times from a coarser clock.
    let since = since - Duration::from_millis(20);
    !crate::project::fork::is_written(&paths.private_copy(name), ".git".as_ref(), since)
}
