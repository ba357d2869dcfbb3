//! A repository of the host's own that borrows the project's objects, so that work on them leaves the project alone.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::{Repository, blobs, items, path_of, seed, staged_file};
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::git::Git;
use crate::host::paths::Paths;
use crate::host::scratch::Scratch;
use crate::project::store::Store;
use crate::project::tree::{Found, Tree};
use crate::project::{Entry, MAX_TEXT_BYTES, bytes_of, is_version_control};

pub const SUBMODULE: &str = "160000";
pub const ABSENT: &str = "000000";
const MAX_BYTES_FROM_BOX: u64 = 256 << 20;

pub struct Overlay {
    pub repository: Repository,
    pub scratch: Scratch,
    /// Its objects may then be huge, or never end.
    borrows_from_box: bool,
}

pub struct ChangedFile {
    /// git's letter for the change.
    pub letter: String,
    pub path: PathBuf,
    /// Before and after, each as a mode and an id.
    pub sides: [(String, String); 2],
}

impl ChangedFile {
    /// Whether it is a file that a base can hold. A tree can name any path at all.
    pub fn can_cross(&self) -> bool {
        let is_plain = |part: Component| matches!(part, Component::Normal(name) if !is_version_control(name));
        self.path.components().all(is_plain)
            && bytes_of(&self.path.components().collect::<PathBuf>()) == bytes_of(&self.path)
            && !self.sides.iter().all(|(mode, _)| mode == SUBMODULE || mode == ABSENT)
    }
}

impl Overlay {
    /// With `copy` it borrows the box's objects too. git can read nothing else, wherever a link among them leads.
    pub fn new(paths: &Paths, project: &Repository, copy: Option<&Path>) -> Result<Self> {
        let (scratch, copy) = (Scratch::new(paths)?, copy.map(file::resolved));
        let borrows_from_box = copy.is_some();
        let git_dir = scratch.path().join(".git");
        seed::create(project, &git_dir, false)?;
        let borrowed = [Some(project.location.common.join("objects")), copy.as_ref().map(|it| it.join(".git/objects"))];
        let borrowed: Vec<&[u8]> = borrowed.iter().flatten().map(|path| path.as_os_str().as_bytes()).collect();
        seed::write(&git_dir.join("objects/info/alternates"), borrowed.join(&b'\n'))?;
        // A filter is a program, which this git cannot start.
        seed::write(&git_dir.join("info/attributes"), "* -filter\n")?;
        seed::copy_if_present(&Tree::open(&project.location.common)?, "shallow".as_ref(), &git_dir)?;
        let git = Git::of_own(scratch.path()).also_reading(&project.git).also_seeing(copy);
        let repository = Repository::around(&git).ok_or_else(|| Error::new("git is not installed"))?;
        Ok(Self { repository, scratch, borrows_from_box })
    }

    /// The files that differ, for each line of a commit and the one to compare it with. Alone, it has no parent.
    pub fn changes(&self, lines: &[String]) -> Result<Vec<Vec<ChangedFile>>> {
        let compare = ["diff-tree", "--stdin", "--always", "--root", "-r", "-z", "--no-renames"];
        let input: String = lines.iter().map(|line| format!("{line}\n")).collect();
        let job = self.repository.git.job(compare.iter().chain(&["--ignore-submodules=none"]));
        let listed = if lines.is_empty() { Vec::new() } else { job.input(input.as_bytes()).run()? };
        let (mut all, mut items) = (Vec::<Vec<ChangedFile>>::new(), items(&listed));
        let unreadable = || Error::new("cannot read what the commits change");
        while let Some(item) = items.next() {
            let Some(summary) = item.strip_prefix(b":") else {
                all.push(Vec::new());
                continue;
            };
            let fields: Vec<String> = String::from_utf8_lossy(summary).split(' ').map(str::to_owned).collect();
            let [old_mode, new_mode, old_id, new_id, letter] = fields.try_into().map_err(|_| unreadable())?;
            let (path, sides) = (items.next().ok_or_else(unreadable)?, [(old_mode, old_id), (new_mode, new_id)]);
            all.last_mut().ok_or_else(unreadable)?.push(ChangedFile { letter, path: path_of(path).to_owned(), sides });
        }
        if all.len() == lines.len() { Ok(all) } else { Err(unreadable()) }
    }

    /// The paths at which two commits differ, as far as they can cross.
    pub fn differing(&self, from: &str, to: &str) -> Result<Vec<PathBuf>> {
        let changed = self.changes(&[format!("{to} {from}")])?.into_iter().flatten();
        Ok(changed.filter(ChangedFile::can_cross).map(|file| file.path).collect())
    }

    /// Those of `wanted` that the commit has, as a checkout would write them: with the line ends that it asks for.
    /// From a box's objects, only so many small files are read.
    pub fn contents(&self, commit: &str, wanted: &[PathBuf], store: &Store) -> Result<HashMap<PathBuf, Entry>> {
        if wanted.is_empty() {
            return Ok(HashMap::new());
        }
        let (git, scratch) = (&self.repository.git, self.scratch.path());
        let settings = ["-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "index.sparse=false"];
        let job = |arguments: &[&str]| {
            let job = git.job(settings.iter().chain(arguments)).writing(scratch.to_owned());
            if self.borrows_from_box { job } else { job.bulk() }
        };
        job(&["read-tree", commit]).run()?;
        let listed = job(&["ls-files", "--stage", "-z"]).run()?;
        let present: HashMap<&Path, &str> = items(&listed).filter_map(staged_file).collect();
        let mut wanted: Vec<&PathBuf> = wanted.iter().filter(|path| present.contains_key(path.as_path())).collect();
        if self.borrows_from_box {
            let ids: Vec<&str> = wanted.iter().map(|path| present[path.as_path()]).collect();
            let (sizes, mut room) = (blobs::sizes(&self.repository, &ids)?, MAX_BYTES_FROM_BOX);
            let mut fits =
                |size: u64| size <= MAX_TEXT_BYTES && room.checked_sub(size).map(|left| room = left).is_some();
            wanted.retain(|path| fits(sizes[present[path.as_path()]]));
        }
        let input: Vec<u8> = wanted.iter().flat_map(|path| [bytes_of(path), b"\0"].concat()).collect();
        let directory = format!(".git/{}/", file::random_hex());
        file::create_private_dir(&scratch.join(&directory))?;
        job(&["checkout-index", "--force", "-z", "--stdin", "--prefix", &directory]).input(&input[..]).run()?;
        let (written, mut contents) = (Tree::open(&scratch.join(directory))?, HashMap::new());
        for path in wanted {
            if let Found::File { entry, .. } =
                written.look(path, Some(store)).context("cannot record a commit's file")?
            {
                contents.insert(path.clone(), entry);
            }
        }
        Ok(contents)
    }
}
