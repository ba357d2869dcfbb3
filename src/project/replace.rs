//! Replaces one file without losing what another program writes to it meanwhile.
//!
//! The new file is exchanged with the old one, and what came out is compared with what was expected.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, openat, renameat_with, unlinkat};
use rustix::io::Errno;

use super::store::Store;
use super::transfer::Step;
use super::tree::{self, Tree};
use super::{Entry, Kind};
use crate::host::file;
use crate::host::lease::Lease;

pub struct Replacement<'a> {
    tree: &'a Tree,
    step: &'a Step,
    parent: OwnedFd,
    name: &'a OsStr,
    /// The same in each try of a step, so that what a crash left is found.
    temporary: &'a OsStr,
}

impl<'a> Replacement<'a> {
    pub fn new(tree: &'a Tree, step: &'a Step, parent: OwnedFd, temporary: &'a OsStr) -> Self {
        Self { tree, step, parent, name: tree::split(&step.path).1, temporary }
    }

    /// Whether the file is now what the step wants. If not, it is as its last writer left it.
    pub fn run(&self, store: &Store) -> io::Result<bool> {
        if let Some(to) = &self.step.to {
            self.write_temporary(to, store).inspect_err(|_| self.drop_temporary())?;
        }
        let placed = match self.step.from {
            None => self.rename_to_free_name(self.temporary, self.name),
            Some(_) => self.exchange_and_compare(),
        };
        if self.step.from.is_some() || !matches!(placed, Ok(true)) {
            self.clear_temporary()?;
        }
        placed
    }

    /// For a step whose first try was killed.
    pub fn clear_up(&self) -> io::Result<()> {
        let has_left_its_place = self.tree.look(&self.step.path, None)?.state() != Some(self.step.from);
        // Before the exchange the temporary is ours, and perhaps half written.
        if has_left_its_place && self.step.from.is_some() {
            self.clear_temporary()?
        } else {
            self.drop_temporary()
        }
        Ok(())
    }

    fn write_temporary(&self, entry: &Entry, store: &Store) -> io::Result<()> {
        if entry.kind == Kind::Link {
            let mut target = Vec::new();
            store.write_to(entry, &mut target)?;
            return Ok(rustix::fs::symlinkat(target, &self.parent, self.temporary)?);
        }
        let is_executable = entry.kind == Kind::Executable;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let usual = Mode::from_raw_mode(if is_executable { 0o777 } else { 0o666 });
        let file = File::from(openat(&self.parent, self.temporary, flags, usual)?);
        let kept = self.step.mode.map(|mode| match (is_executable, mode & 0o100 != 0) {
            (true, false) => mode | 0o100 | (mode & 0o044) >> 2,
            (false, true) => mode & !0o111,
            _ => mode,
        });
        kept.map(|mode| rustix::fs::fchmod(&file, Mode::from_raw_mode(mode))).transpose()?;
        store.write_to(entry, &file)?;
        // A power cut must not leave an empty file in the place of a whole one.
        if self.step.from.is_some() { file.sync_data() } else { Ok(()) }
    }

    /// False if the name is taken.
    fn rename_to_free_name(&self, from: &OsStr, to: &OsStr) -> io::Result<bool> {
        let renamed = match renameat_with(&self.parent, from, &self.parent, to, RenameFlags::NOREPLACE) {
            // NFS has no such rename.
            Err(Errno::INVAL) if self.tree.has(&self.step.path.with_file_name(to)) => Err(Errno::EXIST),
            Err(Errno::INVAL) => rustix::fs::renameat(&self.parent, from, &self.parent, to),
            other => other,
        };
        match renamed {
            Err(Errno::EXIST | Errno::NOENT) => Ok(false),
            other => Ok(other.map(|()| true)?),
        }
    }

    /// False if one of the two is gone.
    fn exchange(&self) -> io::Result<bool> {
        match renameat_with(&self.parent, self.temporary, &self.parent, self.name, RenameFlags::EXCHANGE) {
            Err(Errno::NOENT) => Ok(false),
            // NFS has no exchange either, so there the name is empty for a moment.
            Err(Errno::INVAL) => {
                let aside = file::temporary_beside(Path::new("")).into_os_string();
                let turns = [(self.name, &*aside), (self.temporary, self.name), (&aside, self.temporary)];
                turns.iter().try_fold(true, |is_done, (from, to)| Ok(self.rename_to_free_name(from, to)? && is_done))
            }
            other => Ok(other.map(|()| true)?),
        }
    }

    fn lease(&self, name: &OsStr) -> Lease {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        openat(&self.parent, name, flags, Mode::empty()).map_or(Lease::Unavailable, |file| Lease::on(file.into()))
    }

    /// `None` if it is nothing that an entry describes.
    fn in_temporary(&self) -> io::Result<Option<Option<Entry>>> {
        Ok(match self.tree.look(&self.step.path.with_file_name(self.temporary), None)? {
            tree::Found::Directory => None,
            found => found.state(),
        })
    }

    fn exchange_and_compare(&self) -> io::Result<bool> {
        // A program that has the old file open would go on writing to what nobody can read.
        let (lease, is_deletion) = (self.lease(self.name), self.step.to.is_none());
        let take_out =
            || if is_deletion { self.rename_to_free_name(self.name, self.temporary) } else { self.exchange() };
        if lease.has_writer() || !take_out()? {
            return Ok(false);
        }
        if self.in_temporary().is_ok_and(|came_out| came_out == Some(self.step.from)) && !lease.has_writer() {
            self.drop_temporary();
            return Ok(true);
        }
        if is_deletion { self.rename_to_free_name(self.temporary, self.name) } else { self.exchange() }.map(|_| false)
    }

    fn drop_temporary(&self) {
        let _ = unlinkat(&self.parent, self.temporary, AtFlags::empty());
    }

    /// If someone wrote to it in the moment that it stood in the file's place, it stays, under a name that shows.
    fn clear_temporary(&self) -> io::Result<()> {
        let lease = self.lease(self.temporary);
        match self.in_temporary().ok().flatten() {
            Some(None) => {}
            Some(found) if [self.step.from, self.step.to].contains(&found) && !lease.has_writer() => {
                self.drop_temporary()
            }
            _ => {
                let mut visible = OsString::from(format!("edited-meanwhile-{:.8}-", file::random_hex()));
                visible.push(self.name.to_string_lossy().chars().take(50).collect::<String>());
                self.rename_to_free_name(self.temporary, &visible)?;
            }
        }
        Ok(())
    }
}
