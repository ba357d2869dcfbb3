//! Brings a mirror up to date. It names its directories with a digest each, and hears only of those that differ.
//!
//! Reads hostile input: the other machine's lists and files. Each is made beneath the mirror's handle, through no link.

use std::collections::HashSet;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Session;
use super::scan::{self, Entries, Scanner, State};
use super::transfer::{Content, Head, Listed, Listing, Request, Staged};
use super::wish::Judge;
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::project::{bytes_of, path_of, shown, tree};

/// Of one pull. What has arrived stays, so the next goes on from there.
const MAX_BYTES: u64 = 64 << 30;
const MAX_ENTRIES: usize = 3_000_000;
/// Beyond what the review takes.
const MAX_DEPTH: usize = 100;
const MAX_PATH_BYTES: usize = 3000;
const MAX_NAME_BYTES: usize = 255;

struct Asked {
    directory: PathBuf,
    is_parent_aside: bool,
    is_aside: bool,
    only_names: bool,
    here: Entries,
}

struct Pull<'a> {
    scanner: &'a mut Scanner,
    judge: &'a Judge<'a>,
    /// The directories for the next round, each with whether its parent is aside.
    ahead: Vec<(PathBuf, bool)>,
    to_fetch: Vec<PathBuf>,
    /// The directories whose signs have been fetched.
    signed: HashSet<PathBuf>,
    entries: usize,
    room: u64,
}

pub fn run(session: &mut Session, scanner: &mut Scanner, judge: &Judge) -> Result<()> {
    let ahead = vec![(PathBuf::new(), false)];
    let mut pull =
        Pull { scanner, judge, ahead, to_fetch: Vec::new(), signed: HashSet::new(), entries: 0, room: MAX_BYTES };
    while !pull.ahead.is_empty() {
        let asked = pull.gather()?;
        let listing = |it: &Asked| Listing {
            directory: bytes_of(&it.directory).to_vec(),
            only_names: it.only_names,
            digest: scan::digest(&it.here),
        };
        session.request(&Request::List(asked.iter().map(listing).collect()))?;
        let (mut left, mut postponed) = (asked.iter().enumerate(), None::<&Path>);
        while let Some((index, there)) = session.answer::<Option<Listed>>()? {
            let (_, asked) = left
                .find(|(next, _)| *next == index)
                .ok_or_else(|| session.connection.broken(io::Error::other("a list out of order")))?;
            if !postponed.is_some_and(|above| asked.directory.starts_with(above)) && !pull.compare(asked, &there)? {
                postponed = Some(&asked.directory);
            }
        }
        pull.fetch(session)?;
    }
    Ok(())
}

fn is_name(name: &[u8]) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && !matches!(name, b"." | b"..")
        && !name.iter().any(|byte| b"/\0".contains(byte))
        && !str::from_utf8(name).is_ok_and(file::is_temporary)
}

impl Pull<'_> {
    /// Each comes just before those beneath it.
    fn gather(&mut self) -> Result<Vec<Asked>> {
        let mut all = Vec::new();
        while let Some((directory, is_parent_aside)) = self.ahead.pop() {
            let is_aside = self.judge.is_aside(&self.scanner.tree, &directory, is_parent_aside);
            let only_names = is_aside && self.judge.wants_only_names(&directory);
            let here =
                self.scanner.list(&directory, only_names).context(format_args!("cannot list {}", shown(&directory)))?;
            let beneath = here
                .iter()
                .filter(|(_, it)| it.is_directory() && !only_names)
                .map(|(name, _)| directory.join(path_of(name)));
            self.ahead.extend(beneath.filter(|path| self.judge.concerns(path)).map(|path| (path, is_aside)));
            all.push(Asked { directory, is_parent_aside, is_aside, only_names, here });
        }
        Ok(all)
    }

    /// False if all beneath it must wait for its signs, which say whether it is generated.
    fn compare(&mut self, asked: &Asked, there: &Entries) -> Result<bool> {
        let Asked { directory, here, .. } = asked;
        self.entries += there.len() + 1;
        if self.entries > MAX_ENTRIES {
            return Err(Error::new(format!("the box has over {MAX_ENTRIES} new files")).hint("ignore or remove some"));
        } else if !there.keys().all(|name| is_name(name)) {
            return Err(Error::new(format!("the box's machine lists an impossible name in {}", shown(directory))));
        } else if self.scanner.tree.beneath(directory, rustix::fs::OFlags::DIRECTORY).is_err() {
            // It has gone with its parent.
            return Ok(true);
        }
        let gone = here.keys().filter(|name| !there.contains_key(*name));
        let mut differing: Vec<&Vec<u8>> =
            there.keys().filter(|name| here.get(*name) != there.get(*name)).chain(gone).collect();
        let is_sign = |name: &&Vec<u8>| scan::is_sign(name) && !there.get(*name).is_some_and(State::is_directory);
        let waits =
            directory.parent().is_some() && differing.iter().any(is_sign) && self.signed.insert(directory.clone());
        if waits {
            differing.retain(is_sign);
            self.ahead.push((directory.clone(), asked.is_parent_aside));
        }
        for name in differing {
            let path = directory.join(path_of(name));
            if self.judge.concerns(&path) {
                let update = self.update(asked, &path, here.get(name), there.get(name));
                update.context(format_args!("cannot mirror {}", shown(&path)))?;
            }
        }
        Ok(!waits)
    }

    fn update(&mut self, asked: &Asked, path: &Path, here: Option<&State>, there: Option<&State>) -> io::Result<()> {
        let is_too_deep = path.iter().count() > MAX_DEPTH || bytes_of(path).len() > MAX_PATH_BYTES;
        let state = match there {
            None => return self.remove(path),
            Some(State::Directory { .. }) if here.is_some_and(State::is_directory) => return Ok(()),
            Some(State::Directory { .. }) if is_too_deep || asked.only_names => &State::LeftBehind,
            Some(State::File { size, .. }) if self.judge.wants_file(path, *size) => {
                self.to_fetch.push(path.to_owned());
                return Ok(());
            }
            Some(State::File { .. }) => &State::LeftBehind,
            Some(other) => other,
        };
        self.ahead.extend(state.is_directory().then(|| (path.to_owned(), asked.is_aside)));
        if here == Some(state) { Ok(()) } else { self.put(path, state, &mut io::empty(), None) }
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let (parent, name) = tree::split(path);
        let parent = self.scanner.tree.beneath(parent, rustix::fs::OFlags::DIRECTORY)?;
        let by_handle = Path::new("/proc/self/fd").join(parent.as_raw_fd().to_string()).join(name);
        file::remove_if_present(&by_handle).map_err(|error| io::Error::other(error.cause))
    }

    fn put(&self, path: &Path, state: &State, content: &mut dyn Read, modified: Option<SystemTime>) -> io::Result<()> {
        let (staged, name) = (Staged::beside(&self.scanner.tree, path)?, tree::split(path).1);
        staged.make(state, content, None)?;
        let _ = modified.map(|time| staged.set_modified(time));
        staged.rename_to(name).or_else(|_| self.remove(path).and_then(|()| staged.rename_to(name)))
    }

    fn fetch(&mut self, session: &mut Session) -> Result<()> {
        let paths = std::mem::take(&mut self.to_fetch);
        if !paths.is_empty() {
            session.request(&Request::Read(paths.iter().map(|path| bytes_of(path).to_vec()).collect()))?;
        }
        for path in paths {
            let Some((mode, modified)) = session.answer::<Option<Head>>()? else { continue };
            let mut content = Bounded(Content::new(&mut session.input), self.room);
            let put = self.put(&path, &State::File { mode, size: 0, hash: [0; 32] }, &mut content, modified);
            self.room = content.1;
            match put {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    return Err(session.connection.broken(error));
                }
                other => other.context(format_args!("cannot fetch {}", shown(&path)))?,
            }
        }
        Ok(())
    }
}

/// With the bytes that it may still take.
struct Bounded<R>(R, u64);

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        let too_much = || io::Error::other(format!("over {} GB would travel at once", MAX_BYTES >> 30));
        self.1 = self.1.checked_sub(length as u64).ok_or_else(too_much)?;
        Ok(length)
    }
}
