//! One run of git, confined and bounded.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use super::{Git, installation};
use crate::error::{Context, Error, Result};
use crate::host::new_root::Visible;
use crate::host::{confine, file};
use crate::text;

/// A small pack can spell a tree with billions of paths.
const MAX_OUTPUT_BYTES: u64 = 256 << 20;
const MAX_COMPLAINT_BYTES: usize = 2048;
const QUERY_TIME: Duration = Duration::from_secs(30);
const BULK_TIME: Duration = Duration::from_secs(3600);
/// What would need a thread or another program, which git is not able to start, and would complain of.
const OVERRIDES: [&str; 8] = [
    "core.fsmonitor=",
    "core.hooksPath=/dev/null",
    "core.alternateRefsCommand=",
    "core.preloadIndex=false",
    "index.threads=1",
    "pack.threads=1",
    "gc.auto=0",
    "maintenance.auto=false",
];
const FIXED_VARIABLES: [(&str, &str); 4] =
    [("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", ""), ("GIT_OPTIONAL_LOCKS", "0"), ("LC_ALL", "C")];

pub struct Job<'a> {
    git: &'a Git,
    arguments: Vec<OsString>,
    input: Box<dyn Read + Send + 'a>,
    writable: Vec<PathBuf>,
    new_objects: Option<PathBuf>,
    time: Duration,
}

struct Finished {
    code: Option<i32>,
    output: Vec<u8>,
    complaint: Vec<u8>,
}

/// One entry of a list of object directories, whatever the path holds.
fn quoted(path: &Path) -> OsString {
    let escaped = path.as_os_str().as_bytes().iter().flat_map(|byte| format!("\\{byte:03o}").into_bytes());
    OsString::from_vec([b'"'].into_iter().chain(escaped).chain([b'"']).collect())
}

impl<'a> Job<'a> {
    pub(super) fn new(git: &'a Git, arguments: Vec<OsString>) -> Self {
        Self { git, arguments, input: Box::new(io::empty()), writable: Vec::new(), new_objects: None, time: QUERY_TIME }
    }

    #[must_use]
    pub fn input(self, input: impl Read + Send + 'a) -> Self {
        Self { input: Box::new(input), ..self }
    }

    /// For work that grows with the history.
    #[must_use]
    pub fn bulk(self) -> Self {
        Self { time: BULK_TIME, ..self }
    }

    /// Lets git write beneath a real path.
    #[must_use]
    pub fn writing(mut self, directory: PathBuf) -> Self {
        self.writable.push(directory);
        self
    }

    /// Has git write to another directory of objects, and only read the repository's.
    #[must_use]
    pub fn objects_into(self, directory: &Path) -> Self {
        Self { new_objects: Some(directory.to_owned()), ..self.writing(directory.to_owned()) }
    }

    fn prepare(&self, command: &mut Command) {
        let is_setting = |name: &OsString| {
            name == "HOME" || name == "XDG_CONFIG_HOME" || name.as_bytes().starts_with(b"GIT_CONFIG_")
        };
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_setting(name))).envs(FIXED_VARIABLES);
        command.env("GIT_DIR", "/dev/null");
        if let Some(location) = &self.git.location {
            command.env("GIT_DIR", &location.own).env("GIT_COMMON_DIR", &location.common);
            command.env("GIT_WORK_TREE", &location.top);
            if let Some(directory) = &self.new_objects {
                command.env("GIT_OBJECT_DIRECTORY", directory);
                command.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", quoted(&location.common.join("objects")));
            }
        }
        // `git config` would list them as the user's, and uses none.
        if self.name() != "config" {
            command.args(OVERRIDES.iter().flat_map(|setting| ["-c", setting]));
        }
        command.arg("-C").arg(&self.git.directory).args(&self.arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    }

    fn name(&self) -> String {
        let is_name = |word: &&OsString| !word.as_bytes().starts_with(b"-") && !word.as_bytes().contains(&b'=');
        self.arguments.iter().find(is_name).map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
    }

    fn start(&self) -> Result<Child> {
        let installed = installation::get().ok_or_else(|| Error::new("git is not installed").hint("install `git`"))?;
        let read = [&installed.files[..], installation::settings_files(), &self.git.readable].concat();
        let mut visible = Visible { read, write: vec!["/dev/null".into()] };
        visible.read.push("/dev/urandom".into());
        // These lie above a project that is part of a larger repository, whose config may include the second.
        let tops = self.git.location.iter().map(|location| &location.top);
        let above = tops.flat_map(|top| [".gitmodules", ".gitconfig"].map(|name| top.join(name)));
        visible.read.extend(above.filter(|path| path.symlink_metadata().is_ok_and(|found| found.is_file())));
        // A link there would open up whatever it leads to.
        visible.write.extend(self.writable.iter().filter(|it| file::is_real(it)).cloned());
        confine::spawn(&installed.program, &visible, |command| self.prepare(command)).context("cannot run git")
    }

    fn finish(mut self) -> Result<Finished> {
        let mut child = self.start()?;
        let about = format!("git {} in {}", self.name(), self.git.directory.display());
        let (Some(mut stdin), Some(stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(Error::new("cannot talk to git"));
        };
        let (input, mut complaint, (done, outcome)) = (&mut self.input, Vec::new(), mpsc::channel());
        let output = std::thread::scope(|scope| {
            scope.spawn(move || io::copy(input, &mut stdin));
            scope.spawn(|| {
                let _ = (&mut stderr).take(MAX_COMPLAINT_BYTES as u64).read_to_end(&mut complaint);
                io::copy(&mut stderr, &mut io::sink())
            });
            scope.spawn(move || {
                let mut output = Vec::new();
                done.send(stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output).map(|_| output))
            });
            let output = match outcome.recv_timeout(self.time) {
                Ok(Ok(output)) if output.len() as u64 == MAX_OUTPUT_BYTES => {
                    Err(Error::new(format!("{about} printed more than the limit of {} MB", MAX_OUTPUT_BYTES >> 20)))
                }
                Ok(output) => output.context("cannot read git's output"),
                Err(_) => Err(Error::new(format!("{about} did not end in {}", humantime::format_duration(self.time)))
                    .hint("look for a pipe or a device in its .git, or clone it anew")),
            };
            output.inspect_err(|_| _ = child.kill())
        });
        let code = child.wait().context("cannot wait for git")?.code();
        Ok(Finished { code, output: output?, complaint })
    }

    /// What git prints. `None` if it says no by exiting with 1 in silence, as its queries do.
    pub fn query(self) -> Result<Option<Vec<u8>>> {
        let name = self.name();
        let Finished { code, output, complaint } = self.finish()?;
        let said =
            text::line(&String::from_utf8_lossy(complaint.trim_ascii()).replace('\n', "; "), MAX_COMPLAINT_BYTES);
        let failure = Error::of_program(format_args!("git {name} failed"), &said);
        match code {
            Some(0) => Ok(Some(output)),
            Some(1) if said.is_empty() => Ok(None),
            _ if said.contains("bad tree object") => Err(failure.hint(
                "if this is a partial clone, unset remote.origin.partialCloneFilter and run `git fetch --refetch`",
            )),
            _ if said.contains("Permission denied") => Err(failure.hint(
                "here git reads only the project, its repository and your own git settings; \
                 move an `include` of another file to your ~/.gitconfig, as an `includeIf`",
            )),
            _ => Err(failure),
        }
    }

    /// What git prints. Fails unless it succeeds.
    pub fn run(self) -> Result<Vec<u8>> {
        let name = self.name();
        self.query()?.ok_or_else(|| Error::new(format!("git {name} failed")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_starts_no_program_writes_only_where_it_is_told_and_prints_within_a_limit() {
        let place = tempfile::tempdir().unwrap();
        let prepare =
            "git init -q && head -c 1M /dev/zero >big && git add big && git -c alias.x='!touch ran' x && rm ran";
        assert!(Command::new("sh").args(["-c", prepare]).current_dir(&place).status().unwrap().success());
        let git = Git::of_own(place.path());
        assert!(git.job(["-c", "alias.x=!touch ran", "x"]).writing(git.directory.clone()).run().is_err());
        assert!(!place.path().join("ran").exists());

        let store = || git.job(["hash-object", "-w", "--stdin"]).input(&b"new"[..]);
        assert!(store().run().is_err() && store().writing(git.directory.join(".git/refs")).run().is_err());
        store().writing(git.directory.join(".git/objects")).run().unwrap();

        let many = ":big\n".repeat(300);
        assert!(git.job(["cat-file", "--batch"]).input(many.as_bytes()).run().unwrap_err().cause.contains("limit"));
    }
}
