//! Commits from a box to the host. Only the box's own git ever runs in its copy.
//!
//! Reads hostile input: whatever the box answers. Call these without the review lock, since they may start the box.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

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
use crate::session::piped::Limits;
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

    pub fn run<R: Read + Send + 'static>(
        &self,
        job: &[&str],
        input: impl Fn() -> io::Result<R>,
        output: &mut impl Write,
        limits: Limits,
    ) -> Result<()> {
        let command = ["/bin/sh", "-c", SCRIPT, "sh"].iter().chain(job).map(Into::into).collect();
        let run = Run { command, directory: Some(self.directory.clone().into()), ..Run::default() };
        self.sandbox.run_piped(&run, input, output, limits, self.progress)
    }

    pub fn ask(&self, job: &[&str], input: &str, limits: Limits) -> Result<String> {
        let mut answer = Vec::new();
        self.run(job, || Ok(Cursor::new(input.to_owned())), &mut answer, limits)?;
        Ok(String::from_utf8_lossy(&answer).into_owned())
    }

    /// The lines of a job that lists commits. `None` if the box has no git.
    pub fn list(&self, job: &[&str], input: &str) -> Result<Option<Vec<String>>> {
        let listed = self.ask(job, input, QUESTION)?;
        Ok(listed.strip_prefix("commits\n").map(|lines| lines.lines().map(str::to_owned).collect()))
    }
}

impl Sandbox {
    /// The project, as long as the box works on a private copy of it.
    pub(super) fn reviewed_project(&self) -> Result<Project> {
        self.definition()?.project.filter(|project| project.mode == Mode::Review).ok_or_else(|| {
            Error::new(format!("the private copy of {} is not mounted outside review mode", self.name))
                .hint(format!("set `project.mode` to review with `litterbox edit {}`", self.name))
        })
    }

    pub(super) fn git<'a>(&'a self, progress: &'a dyn Progress) -> Result<GitInBox<'a>> {
        let (project, copy) = (self.reviewed_project()?, self.paths.private_copy(&self.name));
        // A box that runs still has the copy where the project was when it started.
        let running = self.record()?.current.filter(|_| self.supervisor_pid().is_some());
        let mounted = running.and_then(|it| it.spec.mounts.into_iter().find(|mount| mount.source == copy));
        Ok(GitInBox { sandbox: self, directory: mounted.map_or(project.path, |mount| mount.target), progress })
    }

    pub(super) fn copy_has_repository(&self) -> bool {
        let found = self.paths.private_copy(&self.name).join(Path::new(".git")).symlink_metadata();
        !found.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// The box's commits that the host lacks, checked and ready to be shown and taken. `None` if there are none.
    /// It needs none of the review's records, so it works when they are damaged.
    pub fn bring_commits(&self, progress: &dyn Progress) -> Result<Option<Incoming>> {
        let Self { paths, name } = self;
        project::ensure_exists(paths, name)?;
        let (git, on_host) = (self.git(progress)?, Git::of_box(paths, name, &self.reviewed_project()?.path)?);
        on_host.ensure_repository_is_known()?;
        let project = Repository::at_top(&on_host).ok_or_else(|| {
            Error::new(format!("{} is not the top of a git repository", on_host.directory().display()))
                .hint(format!("`litterbox apply {name}` brings the files"))
        })?;
        let (scratch, tips) = (Scratch::new(paths)?, project.tips()?);
        let mut bundle = File::create_new(scratch.path().join("bundle")).context("cannot store the bundle")?;
        progress.step(&format!("Getting the commits of {name}"));
        git.run(&["bundle"], || Ok(Cursor::new(tips.clone())), &mut bundle, TRANSFER)?;
        if bundle.stream_position().context("cannot read the bundle")? == 0 {
            return Ok(None);
        }
        bundle.rewind().context("cannot read the bundle")?;
        let mut filters = filters::drivers(&on_host)?;
        if !filters.is_empty() {
            let in_box = git.ask(&["filters"], "", QUESTION)?;
            filters.retain(|driver| in_box.lines().any(|line| line.starts_with(&format!("filter.{driver}."))));
        }
        let incoming = Incoming::check(paths, name, project, bundle, &filters, progress)?;
        Ok((!incoming.commits.is_empty()).then_some(incoming))
    }

    /// As much of [`Self::unpushed_commits`] as can be told without the box's git.
    pub fn commits_ahead(&self) -> Result<Vec<String>> {
        if !self.copy_has_repository() {
            return Ok(Vec::new());
        }
        let standing = Review::open(&self.paths, &self.name)?.standing()?;
        let ahead = standing.filter(|it| it.anchor != it.heads.in_box.head).and_then(|it| it.heads.in_box.head);
        Ok(ahead.iter().map(|head| format!("up to {head:.10}, unless it has pushed them")).collect())
    }

    /// One line for each commit that is on no remote and not on the host. An error if the box cannot say.
    pub fn unpushed_commits(&self) -> Result<Vec<String>> {
        if !self.copy_has_repository() {
            return Ok(Vec::new());
        }
        let (git, review) = (self.git(&Silent)?, Review::open(&self.paths, &self.name)?);
        let tips = Repository::at_top(review.git()?).as_ref().map(Repository::tips).transpose()?;
        drop(review);
        let Some(listed) = git.list(&["unpushed", &MAX_LISTED_COMMITS.to_string()], &tips.unwrap_or_default())? else {
            // The box may have had git once.
            return self.commits_ahead();
        };
        Ok(listed.iter().take(MAX_LISTED_COMMITS).map(|line| text::line(line, MAX_TITLE_CHARS)).collect())
    }
}
