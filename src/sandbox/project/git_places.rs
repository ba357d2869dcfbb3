//! Finds the paths that a `.git` leads git to. Reads hostile input: a box may have made that `.git`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::host::file;

const MAX_POINTER_BYTES: usize = 8192;
const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// The real path that a one-line file names.
fn pointer(path: &Path, prefix: &str) -> Option<PathBuf> {
    path.symlink_metadata().ok().filter(|found| found.is_file())?;
    let text = file::read_text(path, MAX_POINTER_BYTES).ok()??;
    path.parent()?.join(text.strip_prefix(prefix)?.trim()).canonicalize().ok()
}

/// The git directory of a `.git`, then the common one if it has another.
pub fn directories(dot_git: &Path) -> Vec<PathBuf> {
    let own = if dot_git.is_dir() { Some(dot_git.to_owned()) } else { pointer(dot_git, "gitdir:") };
    let common = own.as_ref().and_then(|own| pointer(&own.join("commondir"), ""));
    own.into_iter().chain(common).collect()
}

/// Whether a git directory names `root` as its working tree, as those of linked worktrees and submodules do.
pub fn belongs_to(git_directory: &Path, root: &Path) -> bool {
    let is_root = |tree: &String| git_directory.join(tree).canonicalize().is_ok_and(|tree| tree == root);
    pointer(&git_directory.join("gitdir"), "") == Some(root.join(".git"))
        || settings(git_directory, r"^core\.worktree$").iter().any(is_root)
}

/// The hooks directory and the included files that a repository's configuration names.
pub fn configured(git_directory: &Path, tree: &Path) -> Vec<PathBuf> {
    let hooks = settings(git_directory, r"^core\.hookspath$").into_iter().map(|path| tree.join(path));
    let included = settings(git_directory, r"^include(if\..*)?\.path$").into_iter().map(|it| git_directory.join(it));
    hooks.chain(included).flat_map(|path| path.canonicalize()).collect()
}

/// git only parses the one file here, outside any repository.
fn settings(git_directory: &Path, keys: &str) -> Vec<String> {
    let config = git_directory.join("config");
    if !config.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() <= MAX_CONFIG_BYTES) {
        return Vec::new();
    }
    let mut git = Command::new("git");
    git.current_dir("/").stdin(Stdio::null()).args(["config", "--no-includes", "--null", "--file"]).arg(config);
    let listed = git.args(["--get-regexp", keys]).output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&listed).split('\0').filter_map(|it| Some(it.split_once('\n')?.1.to_owned())).collect()
}
