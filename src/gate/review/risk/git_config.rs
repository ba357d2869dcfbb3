//! The files that the host's git includes or runs in a project. Git is only asked to list settings, which runs nothing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Used, resolve};
use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::{file, programs};

const MAX_HOOK_BYTES: usize = 256 << 10;
const MAX_REPOSITORIES: usize = 1024;
/// The last parts of the keys whose values are commands, or files that git obeys.
const COMMAND_KEYS: &str = "fsmonitor clean smudge process textconv command cmd driver editor pager sshcommand askpass \
    helper program external difffilter path attributesfile excludesfile gitproxy uploadpack receivepack packobjectshook \
    alternaterefscommand defaultkeycommand allowedsignersfile browser tocmd cccmd sendmailcmd headercmd update";
const COMMAND_SECTIONS: [&str; 2] = ["alias", "pager"];
const DIRECTORY_KEYS: [&str; 2] = ["core.hookspath", "init.templatedir"];

pub(super) fn used_files(paths: &Paths, project: &Path) -> Result<Vec<Used>> {
    let mut used = Vec::new();
    let Some(git) = programs::find("git").filter(|_| project.is_dir()) else { return Ok(used) };
    let top = project.ancestors().find(|dir| dir.join(".git").exists()).unwrap_or(project);
    let mut repositories = vec![top.to_owned()];
    let mut done = 0;
    while let Some(top) = repositories.get(done).filter(|_| done < MAX_REPOSITORIES).cloned() {
        let repository = Repository { paths, git: &git, top };
        repository.read_settings(&mut used)?;
        repository.read_hooks(&mut used);
        let new: Vec<PathBuf> = repository.submodules().into_iter().filter(|dir| !repositories.contains(dir)).collect();
        repositories.extend(new);
        done += 1;
    }
    Ok(used)
}

struct Repository<'a> {
    paths: &'a Paths,
    git: &'a Path,
    top: PathBuf,
}

impl Repository<'_> {
    /// With the user's own settings in force, since those are the question.
    fn ask(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let mut git = Command::new(self.git);
        git.arg("--no-pager").args(arguments).current_dir(&self.top).stdin(Stdio::null());
        let output = git.env_remove("GIT_DIR").env_remove("GIT_CONFIG").output().context("cannot run git")?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(Error::new(format!("cannot read the git settings of {}: {}", self.top.display(), said.trim()))
                .hint("make `git config --list` work there"));
        }
        Ok(output.stdout)
    }

    fn locate(&self, base: &Path, name: &[u8]) -> PathBuf {
        resolve(&base.join(self.paths.expand(Path::new(OsStr::from_bytes(name)))))
    }

    fn read_settings(&self, used: &mut Vec<Used>) -> Result<()> {
        let listing = self.ask(&["config", "--list", "--null", "--show-origin", "--includes"])?;
        let mut fields = listing.split(|byte| *byte == 0);
        while let (Some(origin), Some(setting)) = (fields.next(), fields.next()) {
            let mut parts = setting.splitn(2, |byte| *byte == b'\n');
            let key = String::from_utf8_lossy(parts.next().unwrap_or_default());
            let Some(value) = parts.next().filter(|value| !value.is_empty()) else { continue };
            let (section, last) =
                (key.split('.').next().unwrap_or_default(), key.rsplit('.').next().unwrap_or_default());
            let origin = self.top.join(OsStr::from_bytes(origin.strip_prefix(b"file:").unwrap_or_default()));
            if matches!(section, "include" | "includeif") {
                let path = self.locate(origin.parent().unwrap_or(&self.top), value);
                used.push(Used { path, with_contents: false, reason: "your git config includes it".to_owned() });
                continue;
            }
            let reason = format!("your git config uses it ({section}.{last})");
            if DIRECTORY_KEYS.contains(&&*key) {
                used.push(Used { path: self.locate(&self.top, value), with_contents: true, reason });
            } else if COMMAND_SECTIONS.contains(&section) || COMMAND_KEYS.split(' ').any(|known| known == last) {
                self.add_named_files(value, &reason, used);
            }
        }
        Ok(())
    }

    /// A hook is often a link to a script in the project, or calls one.
    fn read_hooks(&self, used: &mut Vec<Used>) {
        // This fails outside a repository, where there are no hooks.
        let Ok(dir) = self.ask(&["rev-parse", "--git-path", "hooks"]) else { return };
        let dir = self.locate(&self.top, dir.trim_ascii_end());
        for hook in dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            if hook.extension().is_some_and(|extension| extension == "sample") {
                continue;
            }
            let reason = format!("your git hook {} uses it", hook.file_name().unwrap_or_default().display());
            if hook.is_file()
                && let Ok(Some(script)) = file::read(&hook, MAX_HOOK_BYTES)
            {
                self.add_named_files(&script, &reason, used);
            }
            used.push(Used { path: resolve(&hook), with_contents: false, reason });
        }
        if used.iter().all(|used| used.path != dir) {
            used.push(Used { path: dir, with_contents: true, reason: "git takes your hooks from there".to_owned() });
        }
    }

    /// Takes every word of a shell command for a file that it may run.
    fn add_named_files(&self, command: &[u8], reason: &str, used: &mut Vec<Used>) {
        let words = command.split(|byte| byte.is_ascii_whitespace() || b"\"'`;|&()<>=!".contains(byte));
        let quoted = command.split(|byte| b"\"'".contains(byte));
        for word in words.chain(quoted).filter(|word| !word.is_empty()) {
            // As in `$root/script` and `$(git rev-parse --show-toplevel)/script`.
            let after_variable = word.splitn(2, |byte| *byte == b'/').nth(1).filter(|_| b"$/".contains(&word[0]));
            for name in std::iter::once(word).chain(after_variable) {
                used.push(Used { path: self.locate(&self.top, name), with_contents: false, reason: reason.to_owned() });
            }
        }
    }

    fn submodules(&self) -> Vec<PathBuf> {
        if !self.top.join(".gitmodules").is_file() {
            return Vec::new();
        }
        let listing = self.ask(&["config", "--null", "--file", ".gitmodules", "--get-regexp", r"\.path$"]);
        let listing = listing.unwrap_or_default();
        let names = listing.split(|byte| *byte == 0).filter_map(|entry| entry.splitn(2, |byte| *byte == b'\n').nth(1));
        let dirs = names.map(|name| self.locate(&self.top, name));
        dirs.filter(|dir| dir.starts_with(&self.top) && dir.join(".git").exists()).collect()
    }
}
