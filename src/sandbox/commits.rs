//! Commits between a box and the host. Only the box's own git ever runs in its copy.
//!
//! Reads hostile input: whatever the box answers. Call these without the review lock, since they may start the box.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Sandbox;
use crate::error::{Context, Error, Result};
use crate::gate::review::Review;
use crate::gate::review::git::incoming::Incoming;
use crate::gate::review::git::{Repository, Scratch};
use crate::guest::protocol::Run;
use crate::progress::{Progress, Silent};
use crate::session::piped::Limits;
use crate::text;

const SCRIPT: &str = include_str!("commits/in-box.sh");
const QUESTION: Limits = Limits { output_bytes: 1 << 20, time: Duration::from_secs(30) };
const TRANSFER: Limits = Limits { output_bytes: 2 << 30, time: Duration::from_secs(600) };
const MAX_LISTED_COMMITS: usize = 1000;
const MAX_TITLE_CHARS: usize = 200;

/// What became of the box's branch.
#[derive(Debug, PartialEq, Eq)]
pub enum Followed {
    Unchanged,
    FastForwarded,
    Rebased,
    /// The box is on a branch that the host has too, and the host is on another.
    OnOtherBranch,
}

struct GitInBox<'a> {
    sandbox: &'a Sandbox,
    project: PathBuf,
    on_host: Option<Repository>,
    progress: &'a dyn Progress,
}

impl GitInBox<'_> {
    fn run<R: Read + Send + 'static>(
        &self,
        job: &[&str],
        input: impl Fn() -> io::Result<R>,
        output: &mut impl Write,
        limits: Limits,
    ) -> Result<()> {
        let command = ["/bin/sh", "-c", SCRIPT, "sh"].iter().chain(job).map(Into::into).collect();
        let run = Run { command, directory: Some(self.project.clone().into()), ..Run::default() };
        self.sandbox.run_piped(&run, input, output, limits, self.progress)
    }

    fn ask(&self, job: &[&str], input: &str) -> Result<String> {
        let mut answer = Vec::new();
        self.run(job, || Ok(Cursor::new(input.to_owned())), &mut answer, QUESTION)?;
        Ok(String::from_utf8_lossy(&answer).into_owned())
    }
}

impl Sandbox {
    fn git<'a>(&'a self, progress: &'a dyn Progress) -> Result<GitInBox<'a>> {
        let review = Review::open(&self.paths, &self.name)?;
        let on_host = Repository::at_top(review.git()?);
        Ok(GitInBox { sandbox: self, project: review.project().to_owned(), on_host, progress })
    }

    fn copy_has_repository(&self) -> bool {
        let found = self.paths.private_copy(&self.name).join(Path::new(".git")).symlink_metadata();
        !found.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// The box's commits that the host lacks, checked and ready to be shown and taken. `None` if there are none.
    pub fn bring_commits(&self, progress: &dyn Progress) -> Result<Option<Incoming>> {
        let mut git = self.git(progress)?;
        Review::open(&self.paths, &self.name)?.git()?.ensure_repository_is_known()?;
        let project = git.on_host.take().ok_or_else(|| {
            Error::new(format!("{} is not the top of a git repository", git.project.display()))
                .hint(format!("`litterbox apply {}` brings the files", self.name))
        })?;
        let (scratch, tips) = (Scratch::new(&self.paths, &self.name)?, project.tips()?);
        let mut bundle = File::create_new(scratch.0.join("bundle")).context("cannot store the bundle")?;
        git.run(&["bundle"], || Ok(Cursor::new(tips.clone())), &mut bundle, TRANSFER)?;
        if bundle.stream_position().context("cannot read the bundle")? == 0 {
            return Ok(None);
        }
        bundle.rewind().context("cannot read the bundle")?;
        let incoming = Incoming::check(&self.paths, &self.name, project, bundle)?;
        Ok((!incoming.commits.is_empty()).then_some(incoming))
    }

    /// Puts the box's branch on top of the host's HEAD, and touches no working file: `sync_files` comes next.
    pub fn sync_commits(&self, progress: &dyn Progress) -> Result<Followed> {
        let git = self.git(progress)?;
        let project = git.on_host.as_ref().filter(|_| self.copy_has_repository());
        let Some((head, project)) = project.and_then(|project| Some((project.head()?, project))) else {
            return Ok(Followed::Unchanged);
        };
        let position = git.ask(&["position"], "")?;
        let (branch, known) = position.split_once('\n').unwrap_or_default();
        let known: Vec<&str> = known.lines().collect();
        if known.first() == Some(&head.as_str()) {
            return Ok(Followed::Unchanged);
        }
        if project.has_ref(branch) && project.branch().as_deref() != Some(branch) {
            return Ok(Followed::OnOtherBranch);
        }
        let scratch = Scratch::new(&self.paths, &self.name)?;
        let (pack, mut outcome) = (project.pack(&head, &known, &scratch.0)?, Vec::new());
        git.run(&["follow", &head], || File::open(&pack), &mut outcome, Limits { time: TRANSFER.time, ..QUESTION })
            .map_err(|error| {
                error.hint("nothing was changed; run `git rebase host/HEAD` in the box, then sync again")
            })?;
        Ok(match outcome.trim_ascii() {
            b"forwarded" => Followed::FastForwarded,
            b"rebased" => Followed::Rebased,
            _ => Followed::Unchanged,
        })
    }

    /// One line for each commit that is on no remote and not on the host. An error if the box cannot say.
    pub fn unpushed_commits(&self) -> Result<Vec<String>> {
        if !self.copy_has_repository() {
            return Ok(Vec::new());
        }
        let git = self.git(&Silent)?;
        let tips = git.on_host.as_ref().map(Repository::tips).transpose()?;
        let listed = git.ask(&["unpushed", &MAX_LISTED_COMMITS.to_string()], &tips.unwrap_or_default())?;
        Ok(listed.lines().take(MAX_LISTED_COMMITS).map(|line| text::line(line, MAX_TITLE_CHARS)).collect())
    }
}
