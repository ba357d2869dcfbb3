//! The one walk through a tree. It reads no file and follows no link.
//!
//! Reads hostile input: the tree may be a box's, and may change meanwhile.

use rustix::fs::{AtFlags, Dir, DirEntry, FileType, OFlags, Stat, statat};
use rustix::io::Errno;

use super::path_of;
use super::tree::Tree;
use crate::error::{Error, Result};

/// About three million files with paths of usual length.
const MAX_LISTING_BYTES: usize = 512 << 20;
const BYTES_PER_ENTRY: usize = 100;

pub trait Visitor {
    /// What the user can do about a tree that is too large.
    const REMEDY: &str;

    /// Whether to look at a directory's entries, given their names.
    fn directory(&mut self, _path: &[u8], _entries: &[DirEntry]) -> bool {
        true
    }

    /// Whether to go into it, if it is a directory. `stat` is `None` if it cannot be looked at.
    fn entry(&mut self, path: &[u8], stat: Option<&Stat>) -> bool;

    fn unreadable(&mut self, directory: &[u8]);
}

pub fn is_dir(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode).is_dir()
}

/// A directory comes before what is in it.
pub fn descend<V: Visitor>(tree: &Tree, start: &[u8], visitor: &mut V) -> Result<()> {
    let (mut ahead, mut bytes) = (vec![start.to_vec()], 0);
    while let Some(directory) = ahead.pop() {
        let opened = tree.beneath(path_of(&directory), OFlags::DIRECTORY).and_then(|fd| Ok((Dir::read_from(&fd)?, fd)));
        let Ok((listed, fd)) = opened else {
            visitor.unreadable(&directory);
            continue;
        };
        let mut entries = Vec::new();
        for entry in listed {
            let Ok(entry) = entry else {
                visitor.unreadable(&directory);
                break;
            };
            bytes += BYTES_PER_ENTRY + directory.len() + entry.file_name().count_bytes();
            if bytes > MAX_LISTING_BYTES {
                return Err(Error::new("the project has too many files to list").hint(V::REMEDY));
            }
            entries.extend((!matches!(entry.file_name().to_bytes(), b"." | b"..")).then_some(entry));
        }
        if !visitor.directory(&directory, &entries) {
            continue;
        }
        for name in entries.iter().map(|entry| entry.file_name().to_bytes()) {
            let path = if directory.is_empty() { name.to_vec() } else { [&directory[..], b"/", name].concat() };
            let stat = statat(&fd, name, AtFlags::SYMLINK_NOFOLLOW);
            if !matches!(stat, Err(Errno::NOENT))
                && visitor.entry(&path, stat.as_ref().ok())
                && stat.as_ref().is_ok_and(is_dir)
            {
                ahead.push(path);
            }
        }
    }
    Ok(())
}
