//! Commits from a box, held in a repository of the host's own until the user takes them.
//!
//! Reads hostile input: a bundle that the box made.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use super::blobs::{self, Blob};
pub use super::inspect::Commit;
use super::inspect::{self, Inspector};
pub use super::overlay::ChangedFile;
use super::overlay::Overlay;
use super::{Repository, is_id};
use crate::error::{Context, Error, Result};
use crate::host::links::Trail;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::progress::Progress;
use crate::text;

const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_BRANCHES: usize = 200;
const MAX_COMMITS: usize = 20_000;
const MANY_COMMITS: usize = 50;
const NO_REFLOG: [&str; 2] = ["-c", "core.logAllRefUpdates=false"];

pub struct Branch {
    /// On the host, without `refs/heads/`.
    pub name: String,
    pub id: String,
    /// The commit that the host's branch has now, if the new one does not contain it.
    pub replaces: Option<String>,
}

pub struct Incoming {
    pub branches: Vec<Branch>,
    /// Oldest first.
    pub commits: Vec<Commit>,
    project: Repository,
    quarantine: Overlay,
}

impl Incoming {
    /// Fails if the bundle is unsound, or any new commit holds what never crosses.
    pub fn check(
        paths: &Paths,
        name: &BoxName,
        project: Repository,
        bundle: File,
        filters_in_box: &BTreeSet<String>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let quarantine = Overlay::new(paths, &project, None)?;
        let (held, git_dir) = (&quarantine.repository, quarantine.scratch.path().join(".git"));
        let mut bundle = BufReader::new(bundle);
        let tips = read_header(&mut bundle)?;
        // Before 2.46, git's own fetch from a bundle skips fsck.
        let indexing = held.git.job(["index-pack", "--stdin", "--strict", "--fix-thin"]).input(bundle);
        let indexed = indexing.writing(git_dir.join("objects")).bulk().run();
        indexed.map_err(|error| error.within(format_args!("the commits of {name} fail git's checks")))?;
        let mut branches = Vec::new();
        for (id, branch) in tips {
            let name = format!("litterbox/{name}/{branch}");
            let full_name = format!("refs/heads/{name}");
            // Refuses a bad name, and an object that is no commit.
            let update = ["update-ref", &full_name, &id];
            held.git.job(NO_REFLOG.iter().chain(&update)).writing(git_dir.join("refs")).run()?;
            let old = project.text(&["rev-parse", "--quiet", "--verify", &full_name]).ok();
            let replaces = old.filter(|old| held.run(&["merge-base", "--is-ancestor", old, &id]).is_err());
            branches.push(Branch { name, id, replaces });
        }
        let limit = format!("--max-count={}", MAX_COMMITS + 1);
        let listing = ["rev-list", "--topo-order", "--parents", &limit, "--branches", "--stdin"];
        let listed = held.git.job(listing).input(project.exclusions()?.as_bytes()).bulk().run()?;
        let listed = String::from_utf8_lossy(&listed);
        if listed.lines().count() > MAX_COMMITS {
            return Err(Error::new(format!("{name} has more than {MAX_COMMITS} commits that the host lacks"))
                .hint("run `git fetch` on the host if they come from a remote"));
        }
        if listed.lines().count() >= MANY_COMMITS {
            progress.step(&format!("Checking {} commits", listed.lines().count()));
        }
        let inspector = Inspector { paths, project: &project, held: &quarantine, filters_in_box, progress };
        let commits = inspector.commits(&listed.lines().rev().collect::<Vec<_>>())?;
        Ok(Self { branches, commits, project, quarantine })
    }

    /// `visit` gets each file that a commit changes, in order, with the commit's number and the contents before and after.
    pub fn contents(&self, mut visit: impl FnMut(usize, &ChangedFile, [Option<Blob>; 2]) -> Result<()>) -> Result<()> {
        let (owners, files) = inspect::all_files(&self.commits);
        blobs::for_each(&self.quarantine.repository, &files, |index, sides| visit(owners[index], files[index], sides))
    }

    /// Sets all the branches or none. One that is checked out is not moved.
    pub fn take(self) -> Result<()> {
        let Self { project, quarantine: Overlay { repository: held, scratch, .. }, branches, .. } = &self;
        let in_use =
            project.text(&["for-each-ref", "--format=%(if)%(worktreepath)%(then)%(refname)%(end)", "refs/heads"])?;
        let is_in_use =
            |branch: &&Branch| in_use.lines().any(|it| it.strip_prefix("refs/heads/") == Some(&branch.name));
        if let Some(branch) = branches.iter().find(is_in_use) {
            return Err(Error::new(format!("the branch {} is checked out, so no commit was taken", branch.name))
                .hint("switch to another branch first"));
        }
        // git would follow a link there, to some other branch.
        for (branch, start) in
            branches.iter().flat_map(|branch| ["refs/heads", "logs/refs/heads"].map(|it| (branch, it)))
        {
            let path = project.location.common.join(start).join(&branch.name);
            if let Some(link) = Trail::of(&path).links.first() {
                return Err(
                    Error::new(format!("{} is a link, so no commit was taken", link.display())).hint("remove it")
                );
            }
        }
        // Only what the branches reach, since the box's pack may hold more than was shown.
        let wanted: String = branches.iter().map(|branch| format!("{}\n", branch.id)).collect();
        let pack = held.write_pack(&(wanted + &project.exclusions()?), &[], &scratch.path().join("taken"))?;
        let common = &project.location.common;
        let pack = File::open(pack).context("cannot read the box's commits")?;
        project.git.job(["index-pack", "--stdin"]).input(pack).writing(common.join("objects")).bulk().run()?;
        let updates: String = branches.iter().map(|it| format!("update refs/heads/{} {}\n", it.name, it.id)).collect();
        let _ = std::fs::create_dir(common.join("logs"));
        let update = project.git.job(["update-ref", "--no-deref", "-m", "litterbox apply", "--stdin"]);
        let update = ["refs", "logs", "reftable"].iter().fold(update, |job, part| job.writing(common.join(part)));
        update.input(updates.as_bytes()).run().map(drop)
    }
}

/// The ids and names of the branches. Leaves `bundle` at its pack.
fn read_header(bundle: &mut impl BufRead) -> Result<Vec<(String, String)>> {
    let mut tips = Vec::new();
    for line in bundle.take(MAX_HEADER_BYTES).split(b'\n') {
        let line = line.context("cannot read the box's bundle")?;
        match line.first() {
            None if !tips.is_empty() => return Ok(tips),
            Some(b'#' | b'@' | b'-') => continue,
            _ => {}
        }
        let tip = str::from_utf8(&line).ok().and_then(|line| line.split_once(' ')).and_then(|(id, name)| {
            let name = if name == "HEAD" { "detached" } else { name.strip_prefix("refs/heads/")? };
            (is_id(id) && !name.contains(text::is_deceptive)).then(|| (id.to_owned(), name.to_owned()))
        });
        tips.push(tip.ok_or_else(|| Error::new(format!("the box sent an unusable branch: {}", super::shown(&line))))?);
        if tips.len() > MAX_BRANCHES {
            return Err(Error::new(format!("the box has new commits on more than {MAX_BRANCHES} branches")));
        }
    }
    Err(Error::new("the box sent no valid bundle"))
}
