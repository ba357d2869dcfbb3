//! Gives a new copy a repository of its own, which shares no file with the host's.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{Repository, SHARED_REFS, config, items, path_of};
use crate::error::{Context, Error, Result};
use crate::host::file;

/// Taken as they are. The index is the project's own even in a linked worktree.
const OWN_FILES: [&str; 2] = ["index", "info/sparse-checkout"];
/// The same, from the repository that a linked worktree belongs to.
const COMMON_FILES: [&str; 3] = ["shallow", "info/exclude", "lfs/objects"];

/// `copy` has its working files, and no box has seen it yet. A project outside any repository gets none.
pub fn add_repository(project: &Path, copy: &Path) -> Result<()> {
    match Repository::at_top(project) {
        Some(source) => whole(&source, copy),
        None if project.join(".git/HEAD").exists() && crate::host::programs::find("git").is_some() => {
            Repository(project.to_owned()).run(&["rev-parse", "--git-dir"]).map(drop)
        }
        None => subdirectory(&Repository(project.to_owned()), copy),
    }
}

fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, content));
    written.context(format_args!("cannot write {}", path.display()))
}

/// An empty repository in `git_dir`, of the same object format as `source`.
pub(super) fn create(source: &Repository, git_dir: &Path, remotes: bool) -> Result<()> {
    for directory in ["objects/pack", "refs/heads", "refs/tags", "info", "hooks"] {
        fs::create_dir_all(git_dir.join(directory)).context(format_args!("cannot create {}", git_dir.display()))?;
    }
    write(&git_dir.join("config"), config::filtered(items(&source.run(&["config", "--list", "-z"])?), remotes))?;
    write(&git_dir.join("HEAD"), "ref: refs/heads/main\n")
}

/// Links are followed, so that none leads back to the host's files.
pub(super) fn copy_if_present(from: &Path, to: &Path) -> Result<()> {
    if !from.exists() {
        return Ok(());
    }
    to.parent().map_or(Ok(()), fs::create_dir_all).context(format_args!("cannot create {}", to.display()))?;
    if let Some(found) = from.metadata().ok().filter(|found| found.is_file()) {
        // git compares the index's age with that of its files.
        let copied = fs::copy(from, to).and_then(|_| fs::File::open(to)?.set_modified(found.modified()?));
        return copied.context(format_args!("cannot copy {}", from.display()));
    }
    let mut command = Command::new("cp");
    command.args(["-RLT", "--reflink=auto", "--preserve=timestamps", "--"]).arg(from).arg(to);
    match command.output().context("cannot run cp")? {
        copied if copied.status.success() => Ok(()),
        failed => Err(Error::new(format!("cannot copy {}: {}", from.display(), super::shown(&failed.stderr)))
            .hint("if git was at work there, try again")),
    }
}

fn whole(source: &Repository, copy: &Path) -> Result<()> {
    let git_dir = copy.join(".git");
    create(source, &git_dir, true)?;
    // Refs and the index go before the objects, so a commit made meanwhile leaves nothing dangling.
    let tips = copy_refs(source, &git_dir)?;
    let (own, common) = (source.git_path("index")?.with_file_name(""), source.git_path("config")?.with_file_name(""));
    for (directory, names) in [(&own, &OWN_FILES[..]), (&common, &COMMON_FILES)] {
        names.iter().try_for_each(|name| copy_if_present(&directory.join(name), &git_dir.join(name)))?;
    }
    if file::names_in(&own)?.iter().any(|name| name.starts_with("sharedindex."))
        && let Some(shared) = path_of(source.run(&["rev-parse", "--shared-index-path"])?.trim_ascii()).file_name()
    {
        copy_if_present(&own.join(shared), &git_dir.join(shared))?;
    }
    // Copying the directory would take along what was stashed or amended away, which can be ignored files.
    source.write_pack(&tips, &["--indexed-objects", "--missing=allow-any"], &git_dir.join("objects/pack"))?;
    submodules(source, copy)
}

/// Returns the ids that they name, one a line.
fn copy_refs(source: &Repository, git_dir: &Path) -> Result<String> {
    let format = "--format=%(objectname) %(refname) %(symref)";
    let listed = source.run(&[&["for-each-ref", format], &SHARED_REFS[..]].concat())?;
    let mut packed = Vec::new();
    for line in listed.split(|byte| *byte == b'\n') {
        match line.split(|byte| *byte == b' ').collect::<Vec<_>>()[..] {
            [id, name, []] => packed.extend([id, b" ", name, b"\n"].concat()),
            [_, name, target] => write(&git_dir.join(path_of(name)), [b"ref: ", target, b"\n"].concat())?,
            _ => {}
        }
    }
    write(&git_dir.join("packed-refs"), packed)?;
    let branch = source.run(&["symbolic-ref", "--quiet", "HEAD"]).ok();
    let head = match &branch {
        Some(branch) => [&b"ref: "[..], branch].concat(),
        None => source.run(&["rev-parse", "HEAD"])?,
    };
    write(&git_dir.join("HEAD"), head)?;
    let unlisted = branch.is_none_or(|branch| !branch.starts_with(b"refs/heads/")).then(|| source.head()).flatten();
    let listed = String::from_utf8_lossy(&listed);
    let ids = listed.lines().filter_map(|line| line.split(' ').next());
    Ok(ids.chain(unlisted.as_deref()).map(|id| format!("{id}\n")).collect())
}

fn submodules(source: &Repository, copy: &Path) -> Result<()> {
    if !source.0.join(".gitmodules").exists() {
        return Ok(());
    }
    for entry in items(&source.run(&["ls-files", "--stage", "-z"])?).filter(|entry| entry.starts_with(b"160000 ")) {
        let Some(path) = entry.splitn(2, |byte| *byte == b'\t').nth(1).map(path_of) else { continue };
        if path.ancestors().any(|part| part != Path::new("") && copy.join(part).is_symlink()) {
            continue;
        }
        let inner = copy.join(path);
        fs::create_dir_all(&inner).context(format_args!("cannot create {}", inner.display()))?;
        if let Some(submodule) = Repository::at_top(&source.0.join(path)) {
            whole(&submodule, &inner)?;
        }
    }
    Ok(())
}

/// The history holds files outside the project, so the copy gets one commit with the directory as HEAD has it.
fn subdirectory(source: &Repository, copy: &Path) -> Result<()> {
    let Ok(tree) = source.text(&["rev-parse", "--quiet", "--verify", "HEAD:./"]) else { return Ok(()) };
    create(source, &copy.join(".git"), false)?;
    source.write_pack(&format!("{tree}\n"), &[], &copy.join(".git/objects/pack"))?;
    let new = Repository(copy.to_owned());
    let author = ["-c", "user.name=Litterbox", "-c", "user.email=litterbox@localhost"];
    let commit = ["commit-tree", "--no-gpg-sign", "-m", "The project as the host last committed it", &tree];
    new.run(&["update-ref", "HEAD", &new.text(&[&author[..], &commit].concat())?])?;
    // Marks that commit as no work of the box's.
    new.run(&["update-ref", "refs/remotes/host/main", "HEAD"])?;
    new.run(&["read-tree", "HEAD"]).map(drop)
}
