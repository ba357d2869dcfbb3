//! The one reader of a project's files for a build: nothing that the host ignores, no `.git` and no link out.
//!
//! Reads hostile input: a project, which a box may be writing.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;
use rustix::fs::{OFlags, fstat};
use rustix::io::Errno;

use super::tree::{self, Tree};
use super::walk::{self, Listing};
use super::{Ignores, Kind, bytes_of, copy, path_of, shown};
use crate::definition::project::Project;
use crate::error::{Context, Error, Result};
use crate::host::git::Git;
use crate::host::links::Trail;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::text;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_CONTEXT_BYTES: u64 = 8 << 30;

struct Filter {
    tracked: BTreeMap<Vec<u8>, ()>,
    ignores: Option<Ignores>,
}

pub struct View {
    git: Git,
    tree: Tree,
    /// The file that the user named, unless a link in the project leads to it.
    named: Option<PathBuf>,
    /// Further patterns to leave out, tracked or not.
    hidden: Vec<Gitignore>,
    /// Made when it is needed, since it takes several runs of git.
    filter: OnceCell<Result<Filter>>,
}

impl View {
    /// `named` is the file that the user chose, which they may well have git ignore, or its whole directory.
    pub fn new(git: Git, named: &Path, hidden: Vec<Gitignore>) -> Result<Self> {
        let (trail, project) = (Trail::of(named), git.directory());
        let is_direct = !trail.links.iter().any(|link| link.starts_with(project));
        let named = trail.end.strip_prefix(project).ok().filter(|_| is_direct).map(Path::to_owned);
        Ok(Self { tree: Tree::open(project)?, git, named, hidden, filter: OnceCell::new() })
    }

    /// A box's project as a build may see it.
    pub fn of(paths: &Paths, name: &BoxName, project: &Project, named: &Path) -> Result<Self> {
        Self::new(Git::of_box(paths, name, &project.path)?, named, super::live::guards::hidden(project)?)
    }

    /// Quick, and only for finding that nothing has changed: what is read this way must never reach a box.
    #[must_use]
    pub fn with_ignored_files(self) -> Self {
        Self { filter: Ok(Filter { tracked: BTreeMap::new(), ignores: None }).into(), ..self }
    }

    pub fn project(&self) -> &Path {
        self.git.directory()
    }

    fn filter(&self) -> Result<&Filter> {
        let make = || {
            let (tracked, mut ignores) = (copy::tracked_on_host(&self.git)?, Ignores::of(&self.git)?);
            let untracked = self.named.as_deref().filter(|named| !tracked.contains_key(bytes_of(named)));
            ignores.exempt = untracked.and_then(Path::parent).map(Path::to_owned).unwrap_or_default();
            Ok(Filter { tracked, ignores: Some(ignores) })
        };
        self.filter.get_or_init(make).as_ref().map_err(Error::clone)
    }

    /// The real path of `what`, from the top of the project.
    pub fn inside(&self, path: &Path, what: &str) -> Result<PathBuf> {
        let real = path.canonicalize().context(format_args!("cannot find {what} {}", path.display()))?;
        let refusal = |why: String| {
            Error::new(format!("{what} {} is {why}", path.display()))
                .hint("move it into the project; a link that leads out is refused too")
        };
        match real.strip_prefix(self.project()) {
            Ok(inside) if inside.iter().any(walk::is_version_control) => Err(refusal("in a .git or the like".into())),
            Ok(inside) => Ok(inside.to_owned()),
            Err(_) => Err(refusal(format!("outside the project {}", self.project().display()))),
        }
    }

    fn is_hidden(&self, inside: &Path, is_dir: bool) -> bool {
        self.hidden.iter().any(|patterns| patterns.matched_path_or_any_parents(inside, is_dir).is_ignore())
    }

    fn is_ignored(&self, inside: &Path) -> Result<bool> {
        if self.named.as_deref() == Some(inside) {
            return Ok(false);
        }
        let Filter { tracked, ignores } = self.filter()?;
        let is_ignored = ignores.as_ref().is_some_and(|it| it.covers(inside, false));
        Ok(self.is_hidden(inside, false) || (is_ignored && !tracked.contains_key(bytes_of(inside))))
    }

    /// False for a file that git ignores, and for a link that leads out.
    pub fn shares(&self, path: &Path) -> bool {
        self.inside(path, "the file").and_then(|inside| self.is_ignored(&inside)).is_ok_and(|is_ignored| !is_ignored)
    }

    /// Changes with any file that [`Self::export`] would copy of the whole project.
    pub fn stamp(&self) -> Result<String> {
        let mut files = self.list(Path::new(""))?.files;
        files.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(text::digest(postcard::to_stdvec(&files).context("cannot list the files")?))
    }

    /// A file's bytes, and whether it is executable.
    pub fn read(&self, path: &Path, what: &str) -> Result<(Vec<u8>, bool)> {
        let inside = self.inside(path, what)?;
        if self.is_ignored(&inside)? {
            let path = path.display();
            return Err(Error::new(format!("{what} {path} is ignored by git or masked, which no build gets"))
                .hint(format!("if the box may have it, run `git add --force --intent-to-add {}`", shown(&inside))));
        }
        self.read_inside(&inside, path, what)
    }

    /// The text must reach no box without a grant.
    pub fn read_even_if_ignored(&self, path: &Path, what: &str) -> Result<String> {
        as_text(&self.read_inside(&self.inside(path, what)?, path, what)?.0, path)
    }

    fn read_inside(&self, inside: &Path, path: &Path, what: &str) -> Result<(Vec<u8>, bool)> {
        let file = File::from(self.tree.beneath(inside, OFlags::RDONLY).context(path.display())?);
        let found = file.metadata().context(path.display())?;
        if !found.is_file() || found.len() > MAX_FILE_BYTES {
            return Err(Error::new(format!("{what} {} is not a plain file of at most 1 MB", path.display())));
        }
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).context(path.display())?;
        Ok((bytes, found.permissions().mode() & 0o100 != 0))
    }

    pub fn read_text(&self, path: &Path, what: &str) -> Result<String> {
        as_text(&self.read(path, what)?.0, path)
    }

    fn list(&self, start: &Path) -> Result<Listing> {
        self.tree.beneath(start, OFlags::DIRECTORY).context(format_args!("cannot open {}", shown(start)))?;
        let Filter { tracked, ignores } = self.filter()?;
        let mut listing = walk::list(&self.tree, start, tracked, ignores.as_ref())?;
        listing.files.retain(|(path, _)| !self.is_hidden(path_of(path), false));
        listing.directories.retain(|path| !self.is_hidden(path_of(path), true));
        Ok(listing)
    }

    /// The files beneath a directory that [`Self::read`] would give, each by its full path and by its path from there.
    pub fn files(&self, directory: &Path, what: &str) -> Result<Vec<(PathBuf, PathBuf)>> {
        let (start, mut files) = (self.inside(directory, what)?, Vec::new());
        for (path, _) in &self.list(&start)?.files {
            let full = self.project().join(path_of(path));
            if let (Ok(real), Ok(name)) = (self.inside(&full, what), path_of(path).strip_prefix(&start))
                && full.is_file()
                && !self.is_ignored(&real)?
            {
                files.push((full, name.to_owned()));
            }
        }
        Ok(files)
    }

    /// Makes `target` a copy of a directory, as a build's context.
    pub fn export(&self, directory: &Path, target: &Path) -> Result<()> {
        let start = &*self.inside(directory, "the build context")?;
        let doing = |path: &Path| format!("cannot copy {} for the build", shown(&self.project().join(path)));
        let listing = self.list(start)?;
        if listing.files.iter().map(|(_, stamp)| stamp.size).fold(0, u64::saturating_add) > MAX_CONTEXT_BYTES {
            return Err(Error::new(format!("the build context is larger than {} GB", MAX_CONTEXT_BYTES >> 30))
                .hint("have git ignore the large files"));
        }
        let place = |path: &Path| path.strip_prefix(start).map(|inside| target.join(inside)).context(doing(path));
        for path in [start].into_iter().chain(listing.directories.iter().map(|path| path_of(path))) {
            let directory = place(path)?;
            let made = fs::create_dir_all(&directory);
            made.and_then(|()| fs::set_permissions(&directory, Permissions::from_mode(0o755))).context(doing(path))?;
        }
        let mut links = Vec::new();
        for (path, stamp) in &listing.files {
            let (path, to) = (path_of(path), place(path_of(path))?);
            match self.tree.beneath(path, OFlags::RDONLY) {
                Err(Errno::LOOP) => {
                    self.tree.link_target(path).and_then(|link| symlink(path_of(&link), &to)).context(doing(path))?;
                    links.push(to);
                }
                source => copy_file(source.context(doing(path))?.into(), stamp.size, &to).context(doing(path))?,
            }
        }
        let root = target.canonicalize().context(doing(start))?;
        links.retain(|link| !link.canonicalize().is_ok_and(|real| real.starts_with(&root)));
        links.iter().try_for_each(fs::remove_file).context(doing(start))
    }
}

fn as_text(bytes: &[u8], path: &Path) -> Result<String> {
    text::decode(bytes).ok_or_else(|| Error::new(format!("{} is not text", path.display())))
}

fn copy_file(source: File, size: u64, to: &Path) -> io::Result<()> {
    let kind = tree::kind_of(&fstat(&source)?).ok_or(io::ErrorKind::NotFound)?;
    let mut copy = File::create_new(to)?;
    io::copy(&mut source.take(size), &mut copy)?;
    copy.set_permissions(Permissions::from_mode(if kind == Kind::Executable { 0o755 } else { 0o644 }))
}
