//! Gives a new copy a repository of its own, which shares no file with the host's.
//!
//! Reads hostile input: the project's `.git`. No link in it is followed to the outside.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::OFlags;

use super::{Repository, SHARED_REFS, config, items, path_of};
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::git::Git;
use crate::project::tree::Tree;
use crate::project::walk;

/// Taken as they are. The index is the project's own even in a linked worktree.
const OWN_FILES: [&str; 2] = ["index", "info/sparse-checkout"];
/// The same, from the repository that a linked worktree belongs to.
const COMMON_FILES: [&str; 2] = ["shallow", "info/exclude"];
const LFS_OBJECTS: &str = "lfs/objects";
const MAX_ALTERNATES_BYTES: usize = 64 << 10;

/// `copy` has its working files, and no box has seen it yet. A project outside any repository gets none.
pub fn add_repository(project: &Git, copy: &Path) -> Result<()> {
    match Repository::around(project) {
        Some(source) if source.location.top == project.directory() => whole(&source, copy),
        Some(source) => subdirectory(&source, copy),
        None => Ok(()),
    }
}

pub(super) fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, content));
    written.context(format_args!("cannot write {}", path.display()))
}

/// git would take objects that it may not read for missing, and the copy would lack them unnoticed.
pub(super) fn ensure_has_own_objects(source: &Repository) -> Result<()> {
    let objects = source.location.common.join("objects");
    let check = || {
        let list = source.git.reachable(&objects).and(source.git.reachable(&objects.join("info/alternates")))?;
        let list =
            list.filter(|list| list.is_file()).map(|list| file::read(&list, MAX_ALTERNATES_BYTES)).transpose()?;
        let list = list.flatten().unwrap_or_default();
        list.split(|byte| *byte == b'\n')
            .try_for_each(|line| source.git.reachable(&objects.join(path_of(line))).map(drop))
    };
    check().map_err(|error: Error| {
        error.hint("if you trust it, run `git repack -a -d` there and remove .git/objects/info/alternates")
    })
}

/// An empty repository in `git_dir`, of the same object format as `source`.
pub(super) fn create(source: &Repository, git_dir: &Path, remotes: bool) -> Result<()> {
    ensure_has_own_objects(source)?;
    for directory in ["objects/pack", "refs/heads", "refs/tags", "info", "hooks"] {
        fs::create_dir_all(git_dir.join(directory)).context(format_args!("cannot create {}", git_dir.display()))?;
    }
    write(
        &git_dir.join("config"),
        config::filtered(items(&source.git.config(&["--list", "-z", "--show-scope"])?), remotes),
    )?;
    write(&git_dir.join("HEAD"), "ref: refs/heads/main\n")
}

/// Copies `name` if it is a plain file that no link leads to.
pub(super) fn copy_if_present(from: &Tree, name: &Path, git_dir: &Path) -> Result<()> {
    let Ok(mut source) = from.beneath(name, OFlags::RDONLY).map(File::from) else { return Ok(()) };
    let Some(found) = source.metadata().ok().filter(|found| found.is_file()) else { return Ok(()) };
    let to = git_dir.join(name);
    let mut copy = || {
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut copy = File::create(&to)?;
        io::copy(&mut source, &mut copy)?;
        // git compares the index's age with that of its files.
        copy.set_modified(found.modified()?)
    };
    copy().context(format_args!("cannot copy {} of the repository", super::shown(name.as_os_str().as_bytes())))
}

fn whole(source: &Repository, copy: &Path) -> Result<()> {
    let git_dir = copy.join(".git");
    create(source, &git_dir, true)?;
    // Refs and the index go before the objects, so a commit made meanwhile leaves nothing dangling.
    let tips = copy_refs(source, &git_dir)?;
    let (own, common) = (Tree::open(&source.location.own)?, Tree::open(&source.location.common)?);
    for (directory, names) in [(&own, OWN_FILES), (&common, COMMON_FILES)] {
        names.iter().try_for_each(|name| copy_if_present(directory, name.as_ref(), &git_dir))?;
    }
    for (object, _) in walk::list(&common, LFS_OBJECTS.as_ref(), &BTreeMap::<_, ()>::new(), None)?.files {
        copy_if_present(&common, path_of(&object), &git_dir)?;
    }
    if file::names_in(&source.location.own)?.iter().any(|name| name.starts_with("sharedindex."))
        && let Some(shared) = path_of(source.run(&["rev-parse", "--shared-index-path"])?.trim_ascii()).file_name()
    {
        copy_if_present(&own, shared.as_ref(), &git_dir)?;
    }
    // Copying the directory would take along what was stashed or amended away, which can be ignored files.
    source.write_pack(&tips, &["--indexed-objects", "--missing=allow-any"], &git_dir.join("objects"))?;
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
    for (path, git) in source.git.submodules()? {
        if path.ancestors().any(|part| part != Path::new("") && copy.join(part).is_symlink()) {
            continue;
        }
        let inner = copy.join(path);
        fs::create_dir_all(&inner).context(format_args!("cannot create {}", inner.display()))?;
        if let Some(submodule) = git.as_ref().and_then(Repository::around) {
            whole(&submodule, &inner)?;
        }
    }
    Ok(())
}

/// The history holds files outside the project, so the copy gets one commit with the directory as HEAD has it.
fn subdirectory(source: &Repository, copy: &Path) -> Result<()> {
    let Ok(tree) = source.text(&["rev-parse", "--quiet", "--verify", "HEAD:./"]) else { return Ok(()) };
    create(source, &copy.join(".git"), false)?;
    source.write_pack(&format!("{tree}\n"), &[], &copy.join(".git/objects"))?;
    let new = Git::of_own(copy);
    let author = ["-c", "user.name=Litterbox", "-c", "user.email=litterbox@localhost"];
    let run = |arguments: &[&str]| new.job(author.iter().chain(arguments)).writing(new.directory().join(".git")).run();
    let commit = run(&["commit-tree", "--no-gpg-sign", "-m", "The project as the host last committed it", &tree])?;
    run(&["update-ref", "HEAD", &String::from_utf8_lossy(commit.trim_ascii())])?;
    // Marks that commit as no work of the box's.
    run(&["update-ref", "refs/remotes/host/main", "HEAD"])?;
    run(&["read-tree", "HEAD"]).map(drop)
}
