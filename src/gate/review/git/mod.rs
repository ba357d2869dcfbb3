//! git for a private copy: the repository that it starts with, and the commits that come back.
//!
//! The host's git runs only in the project and in repositories that the host made, never in a copy that a box has seen.

mod config;
pub mod incoming;
mod inspect;
mod seed;

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

pub use seed::add_repository;

use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::{host, text};

/// A small pack can spell a tree with billions of paths.
const MAX_OUTPUT_BYTES: u64 = 256 << 20;
const MAX_COMPLAINT_BYTES: u64 = 2048;
const SHARED_REFS: [&str; 3] = ["refs/heads", "refs/tags", "refs/remotes"];

/// A directory that goes when it is dropped.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new(paths: &Paths, name: &BoxName) -> Result<Self> {
        let path = file::temporary_beside(&paths.records(name).join("commits"));
        file::create_private_dir(&path).map(|()| Self(path))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = file::remove_if_present(&self.0);
    }
}

/// A directory of the host's in which git may run.
pub struct Repository(PathBuf);

impl Repository {
    /// `None` unless `directory` is the top of a working tree.
    pub fn at_top(directory: &Path) -> Option<Self> {
        let repository = Self(directory.to_owned());
        (repository.run(&["rev-parse", "--is-inside-work-tree", "--show-prefix"]).ok()? == b"true\n\n")
            .then_some(repository)
    }

    fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        self.feed(arguments, &b""[..])
    }

    fn feed(&self, arguments: &[impl AsRef<OsStr>], mut input: impl Read + Send) -> Result<Vec<u8>> {
        let mut command = host::git::command(&self.0);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().context("cannot run git")?;
        let (Some(mut stdin), Some(stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(Error::new("cannot talk to git"));
        };
        let (mut output, mut complaint) = (Vec::new(), Vec::new());
        let read = std::thread::scope(|scope| {
            scope.spawn(move || std::io::copy(&mut input, &mut stdin).and_then(|_| stdin.flush()));
            scope.spawn(|| {
                let _ = (&mut stderr).take(MAX_COMPLAINT_BYTES).read_to_end(&mut complaint);
                std::io::copy(&mut stderr, &mut std::io::sink())
            });
            stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output)
        });
        let status = child.wait().context("cannot wait for git")?;
        if read.context("cannot read git's output")? as u64 == MAX_OUTPUT_BYTES {
            return Err(Error::new(format!("git's output is over the limit of {MAX_OUTPUT_BYTES} bytes")));
        }
        let job = arguments.first().map(|job| job.as_ref().to_string_lossy()).unwrap_or_default();
        match status.success() {
            true => Ok(output),
            false => Err(Error::new(format!("git {job} failed: {}", shown(complaint.trim_ascii())))),
        }
    }

    fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(self.run(arguments)?.trim_ascii_end()).into_owned())
    }

    /// Where git keeps `name`, which differs in linked worktrees and submodules.
    fn git_path(&self, name: &str) -> Result<PathBuf> {
        let path = self.run(&["rev-parse", "--git-path", name])?;
        Ok(self.0.join(path_of(path.strip_suffix(b"\n").unwrap_or(&path))))
    }

    /// `None` on a branch without commits.
    pub fn head(&self) -> Option<String> {
        self.text(&["rev-parse", "--quiet", "--verify", "HEAD"]).ok()
    }

    /// The full name of the current branch.
    pub fn branch(&self) -> Option<String> {
        self.text(&["symbolic-ref", "--quiet", "HEAD"]).ok()
    }

    pub fn has_ref(&self, full_name: &str) -> bool {
        self.run(&["show-ref", "--verify", "--quiet", "--", full_name]).is_ok()
    }

    /// Lines that tell `git rev-list --stdin` to leave out all that this repository's refs reach.
    pub fn exclusions(&self) -> Result<String> {
        Ok(self.tips()?.lines().map(|id| format!("^{id}\n")).collect())
    }

    /// The ids of HEAD, the branches, tags and remote branches, one a line.
    pub fn tips(&self) -> Result<String> {
        let tips = self.text(&[&["for-each-ref", "--format=%(objectname)"], &SHARED_REFS[..]].concat())?;
        Ok(tips.lines().chain(self.head().as_deref()).map(|id| format!("{id}\n")).collect())
    }

    /// Writes a pack of what `head` reaches and the `known` commits do not, and returns its path.
    pub fn pack(&self, head: &str, known: &[&str], directory: &Path) -> Result<PathBuf> {
        let asked: String = known.iter().filter(|id| is_id(id)).map(|id| format!("{id}\n")).collect();
        let found = self.feed(&["cat-file", "--batch-check=%(objectname)"], asked.as_bytes())?;
        let found = String::from_utf8_lossy(&found);
        let excluded: String = found.lines().filter(|id| is_id(id)).map(|id| format!("^{id}\n")).collect();
        self.write_pack(&format!("{head}\n{excluded}"), &[], directory)
    }

    fn write_pack(&self, revisions: &str, options: &[&str], directory: &Path) -> Result<PathBuf> {
        let base = directory.join("pack");
        let fixed = ["pack-objects", "--quiet", "--revs", "--delta-base-offset", "--window=0", "--compression=1"];
        let arguments: Vec<&OsStr> = fixed.iter().chain(options).map(OsStr::new).chain([base.as_os_str()]).collect();
        let hash = self.feed(&arguments, revisions.as_bytes())?;
        Ok(directory.join(format!("pack-{}.pack", String::from_utf8_lossy(hash.trim_ascii()))))
    }
}

fn is_id(word: &str) -> bool {
    matches!(word.len(), 40 | 64) && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The items of output that was asked for with `-z`.
fn items(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|item| !item.is_empty())
}

fn shown(bytes: &[u8]) -> String {
    text::line(&String::from_utf8_lossy(bytes), MAX_COMPLAINT_BYTES as usize)
}
