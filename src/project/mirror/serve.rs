//! The side of a mirror that has the box's own files. It runs on the other machine, with the power of the box's root.
//!
//! Reads hostile input: those files, while the box may be writing them.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{self, AtFlags, OFlags, RenameFlags};
use rustix::io::Errno;

use super::Part;
use super::scan::{self, Scanner, State};
use super::transfer::{Change, Content, Listed, MAX_MESSAGE_BYTES, Opened, Request, Staged, Written, send_content};
use crate::backend::remote::errand::{receive, send};
use crate::error::{Context, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::{bytes_of, fork, path_of, shown, tree};
use crate::protocol::layout::USER_ID;

pub fn run(paths: &Paths, id: &BoxName, is_running: bool, stream: (impl Read, impl Write)) -> io::Result<()> {
    let (mut input, mut output) = (BufReader::new(stream.0), BufWriter::new(stream.1));
    // In a Pod we are root, and elsewhere the box's user.
    let (owner, mut part, mut scanner) = (paths.is_in_pod().then_some(USER_ID), Part::Copy, None::<Scanner>);
    let open = |part: Part| Scanner::open(&part.root(paths, id), part.record(paths, id, "hashes"));
    loop {
        match (receive(&mut input, MAX_MESSAGE_BYTES)?, &mut scanner) {
            (Request::Open(next), _) => {
                scanner.iter().for_each(Scanner::save);
                (part, scanner) = (next, open(next).ok());
                let is_empty = scanner.as_ref().is_none_or(|it| it.tree.names_in("".as_ref()).is_empty());
                send(&mut output, &Opened { exists: part.root(paths, id).try_exists()?, is_empty, is_running })?;
            }
            (Request::List(asked), Some(scanner)) => {
                for (index, it) in asked.iter().enumerate() {
                    // One that has gone is missing from its parent's list too.
                    let entries = scanner.list(path_of(&it.directory), it.only_names).ok();
                    if let Some(entries) = entries.filter(|entries| scan::digest(entries) != it.digest) {
                        send(&mut output, &Some::<Listed>((index, entries)))?;
                    }
                }
                send(&mut output, &None::<Listed>)?;
            }
            (Request::Read(files), Some(scanner)) => {
                for path in files {
                    let file = scanner.tree.beneath(path_of(&path), OFlags::RDONLY).map(File::from).ok();
                    let found = file.and_then(|file| Some((file.metadata().ok().filter(|it| it.is_file())?, file)));
                    send(
                        &mut output,
                        &found.as_ref().map(|(found, _)| (found.permissions().mode(), found.modified().ok())),
                    )?;
                    found.map(|(found, file)| send_content(file.take(found.len()), &mut output)).transpose()?;
                }
            }
            (Request::Written(asked), _) => {
                let since =
                    first_start(paths, id).metadata().and_then(|it| it.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
                let is_written = |path: &Vec<u8>| fork::is_written(&part.root(paths, id), path_of(path), since);
                send(&mut output, &Vec::from_iter(asked.iter().map(is_written)))?;
            }
            (Request::Write, _) => {
                let opened = scanner
                    .take()
                    .map_or_else(|| make_root(&part.root(paths, id), owner).and_then(|()| open(part)), Ok);
                let mut writer = opened.map(|scanner| Writer { scanner, owner, set_aside: Vec::new() });
                // After a failure the rest is still read, so that the answer is heard.
                while let Some(change) = receive::<Option<Change>>(&mut input, MAX_MESSAGE_BYTES)? {
                    let has_content = matches!(change.after, Some(State::File { .. }));
                    let mut content = Content::new(&mut input).take(if has_content { u64::MAX } else { 0 });
                    writer = writer.and_then(|mut it| it.take(&change, &mut content).map(|()| it));
                    io::copy(&mut content, &mut io::sink())?;
                }
                let written: Written = writer.and_then(|Writer { scanner: used, set_aside, .. }| {
                    // The desktop forgets what it has sent.
                    let root = scanner.insert(used).tree.beneath("".as_ref(), OFlags::DIRECTORY);
                    root.and_then(fs::syncfs).map(|()| set_aside).context("cannot write the box's files")
                });
                send(&mut output, &written)?;
            }
            (Request::Done, _) => {
                scanner.iter().for_each(Scanner::save);
                return send(&mut output, &()).and_then(|()| output.flush());
            }
            (_, None) => return Err(io::Error::other("the box's files cannot be opened")),
        }
        output.flush()?;
    }
}

/// An empty file with that time, by this machine's clock.
pub fn first_start(paths: &Paths, id: &BoxName) -> PathBuf {
    paths.records(id).join("first-start")
}

fn make_root(root: &Path, owner: Option<u32>) -> Result<()> {
    file::create_private_dir(root)?;
    std::os::unix::fs::chown(root, owner, owner).context(root.display())
}

struct Writer {
    scanner: Scanner,
    owner: Option<u32>,
    set_aside: Vec<Vec<u8>>,
}

impl Writer {
    fn take(&mut self, Change { path, before, after }: &Change, content: &mut dyn Read) -> Result<()> {
        let path = path_of(path);
        self.put(path, before.as_ref(), after.as_ref(), content).context(format_args!("cannot write {}", shown(path)))
    }

    fn put(
        &mut self,
        path: &Path,
        before: Option<&State>,
        after: Option<&State>,
        content: &mut dyn Read,
    ) -> io::Result<()> {
        let ((parent, name), now) = (tree::split(path), self.scanner.state(path)?);
        let is_directory = now.as_ref().is_some_and(State::is_directory);
        if now.as_ref() == after || (is_directory && after.is_some_and(State::is_directory)) {
            return Ok(());
        } else if is_directory && after.is_none() {
            // It stays if the box has put something there.
            let _ = self.scanner.tree.unlink(path, AtFlags::REMOVEDIR);
            return Ok(());
        } else if now.is_none() && parent.parent().is_some() {
            self.put(parent, None, Some(&State::Directory { mode: 0o755 }), &mut io::empty())?;
        }
        let staged = Staged::beside(&self.scanner.tree, path)?;
        after.map(|after| staged.make(after, content, self.owner)).transpose()?;
        let swap =
            |from: &Path, to: &Path, flags| fs::renameat_with(&staged.directory, from, &staged.directory, to, flags);
        // What comes out is compared, so that no edit can slip in between.
        let swapped = match after.map(|_| swap(&staged.name, name.as_ref(), RenameFlags::EXCHANGE)) {
            Some(Err(Errno::NOENT)) => return staged.rename_to(name),
            // NFS has no exchange.
            Some(Err(Errno::INVAL)) => {
                let old = Staged::beside(&self.scanner.tree, path)?;
                swap(name.as_ref(), &old.name, RenameFlags::empty())?;
                staged.rename_to(name)?;
                swap(&old.name, &staged.name, RenameFlags::empty())
            }
            other => other.unwrap_or_else(|| swap(name.as_ref(), &staged.name, RenameFlags::empty())),
        };
        swapped?;
        let old = parent.join(&staged.name);
        let is_expected = self.scanner.state(&old).is_ok_and(|old| old.as_ref() == before && !is_directory);
        if !is_expected && self.scanner.tree.unlink(&old, AtFlags::REMOVEDIR).is_err() {
            let aside = aside_name(name.as_ref());
            if let Err(error) = staged.rename_to(&aside) {
                std::mem::forget(staged);
                return Err(error);
            }
            self.set_aside.push(bytes_of(&parent.join(aside)).to_vec());
        }
        Ok(())
    }
}

fn aside_name(name: &Path) -> OsString {
    const MAX_STEM_BYTES: usize = 200;
    let mut aside =
        PathBuf::from(path_of(&bytes_of(name)[..bytes_of(name).len().min(MAX_STEM_BYTES)])).into_os_string();
    aside.push(format!(".in-box-{:.6}", file::random_hex()));
    aside
}
