//! The files that the host's git includes or runs in a project. Git is only asked to list settings, which runs nothing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Used, resolve};
use crate::error::{Error, Result};
use crate::host::file;
use crate::host::git::Git;
use crate::host::paths::Paths;

const MAX_HOOK_BYTES: usize = 256 << 10;
const MAX_REPOSITORIES: usize = 1024;
/// The last parts of the keys whose values are commands, or files that git obeys.
const COMMAND_KEYS: &str = "fsmonitor clean smudge process textconv command cmd driver editor pager sshcommand askpass \
    helper program external difffilter path attributesfile excludesfile gitproxy uploadpack receivepack packobjectshook \
    alternaterefscommand defaultkeycommand allowedsignersfile browser tocmd cccmd sendmailcmd headercmd update";
const COMMAND_SECTIONS: [&str; 2] = ["alias", "pager"];
const DIRECTORY_KEYS: [&str; 2] = ["core.hookspath", "init.templatedir"];

pub(super) fn used_files(paths: &Paths, project: &Git) -> Result<Vec<Used>> {
    let (mut used, mut ahead, mut seen) = (Vec::new(), vec![project.clone()], 0);
    while let Some(git) = ahead.pop() {
        seen += 1;
        if seen > MAX_REPOSITORIES {
            return Err(Error::new(format!("the project has more than {MAX_REPOSITORIES} submodules to check")));
        }
        let top = git.location().map_or(git.directory(), |location| &location.top);
        let repository = Repository { paths, git: &git, top };
        let hooks = repository.read_settings(&mut used)?;
        if let Some(hooks) = hooks.or_else(|| Some(resolve(&git.location()?.common.join("hooks")))) {
            repository.read_hooks(hooks, &mut used);
        }
        ahead.extend(git.submodules()?.into_iter().filter_map(|(_, git)| git));
    }
    Ok(used)
}

struct Repository<'a> {
    paths: &'a Paths,
    git: &'a Git,
    top: &'a Path,
}

impl Repository<'_> {
    fn locate(&self, base: &Path, name: &[u8]) -> PathBuf {
        resolve(&base.join(self.paths.expand(Path::new(OsStr::from_bytes(name)))))
    }

    /// Returns the hooks directory, if one is configured.
    fn read_settings(&self, used: &mut Vec<Used>) -> Result<Option<PathBuf>> {
        let (listing, mut hooks) = (self.git.config(&["--list", "--null", "--show-origin", "--includes"])?, None);
        let mut fields = listing.split(|byte| *byte == 0);
        while let (Some(origin), Some(setting)) = (fields.next(), fields.next()) {
            let mut parts = setting.splitn(2, |byte| *byte == b'\n');
            let key = String::from_utf8_lossy(parts.next().unwrap_or_default());
            let Some(value) = parts.next().filter(|value| !value.is_empty()) else { continue };
            let (section, last) =
                (key.split('.').next().unwrap_or_default(), key.rsplit('.').next().unwrap_or_default());
            let origin = self.top.join(OsStr::from_bytes(origin.strip_prefix(b"file:").unwrap_or_default()));
            if matches!(section, "include" | "includeif") {
                let path = self.locate(origin.parent().unwrap_or(self.top), value);
                used.push(Used { path, with_contents: false, reason: "your git config includes it".to_owned() });
                continue;
            }
            let reason = format!("your git config uses it ({section}.{last})");
            if key == "core.hookspath" {
                hooks = Some(self.locate(self.top, value));
            }
            if DIRECTORY_KEYS.contains(&&*key) {
                used.push(Used { path: self.locate(self.top, value), with_contents: true, reason });
            } else if COMMAND_SECTIONS.contains(&section) || COMMAND_KEYS.split(' ').any(|known| known == last) {
                self.add_named_files(value, &reason, used);
            }
        }
        Ok(hooks)
    }

    /// A hook is often a link to a script in the project, or calls one.
    fn read_hooks(&self, dir: PathBuf, used: &mut Vec<Used>) {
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
                used.push(Used { path: self.locate(self.top, name), with_contents: false, reason: reason.to_owned() });
            }
        }
    }
}
