//! A feature's files, as a plain archive that only the build unpacks.
//!
//! Reads hostile input: archives from a registry.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use flate2::read::GzDecoder;
use tar::{Archive, Builder, EntryType, Header};

use crate::text;

pub const MAX_ARCHIVE_BYTES: usize = 64 << 20;
const MAX_MANIFEST_BYTES: usize = 1 << 20;
const MANIFEST: &str = "devcontainer-feature.json";

pub struct Contents {
    pub manifest: String,
    pub archive: Vec<u8>,
}

pub fn of_directory(directory: &Path) -> io::Result<Vec<u8>> {
    let mut builder = Builder::new(Vec::new());
    builder.follow_symlinks(false);
    builder.sparse(false);
    builder.append_dir_all(".", directory)?;
    builder.into_inner()
}

/// Writes the archive anew, with files, directories and links alone, all of them root's.
pub fn clean(packed: &[u8]) -> io::Result<Contents> {
    let reader: Box<dyn Read> =
        if packed.starts_with(&[0x1f, 0x8b]) { Box::new(GzDecoder::new(packed)) } else { Box::new(packed) };
    let mut plain = Vec::new();
    if reader.take(MAX_ARCHIVE_BYTES as u64 + 1).read_to_end(&mut plain)? > MAX_ARCHIVE_BYTES {
        return Err(io::Error::other(format!("it unpacks to more than {} MB", MAX_ARCHIVE_BYTES >> 20)));
    }
    let (mut builder, mut manifest, mut links) = (Builder::new(Vec::new()), None, Vec::<PathBuf>::new());
    for entry in Archive::new(&plain[..]).entries()? {
        let mut entry = entry?;
        let path: PathBuf = entry.path()?.components().filter(|part| *part != Component::CurDir).collect();
        let refusal = |why| io::Error::other(format!("'{}' {why}", text::line(&path.to_string_lossy(), 200)));
        let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
        if !is_inside || links.iter().any(|link| path.starts_with(link)) {
            return Err(refusal("leads out of the archive"));
        }
        let mut header = Header::new_gnu();
        header.set_entry_type(entry.header().entry_type());
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        header.set_size(0);
        match entry.header().entry_type() {
            EntryType::XGlobalHeader => {}
            EntryType::Directory if path.as_os_str().is_empty() => {}
            EntryType::Directory => builder.append_data(&mut header, &path, io::empty())?,
            EntryType::Symlink => {
                builder.append_link(&mut header, &path, entry.link_name()?.unwrap_or_default())?;
                links.push(path);
            }
            EntryType::Regular => {
                let mut bytes = Vec::new();
                header.set_size(entry.read_to_end(&mut bytes)? as u64);
                if path == Path::new(MANIFEST) && bytes.len() <= MAX_MANIFEST_BYTES {
                    manifest = text::decode(&bytes);
                }
                builder.append_data(&mut header, &path, &bytes[..])?;
            }
            _ => return Err(refusal("is no file, directory or symbolic link")),
        }
    }
    let manifest = manifest.ok_or_else(|| io::Error::other(format!("it has no readable {MANIFEST}")))?;
    Ok(Contents { manifest, archive: builder.into_inner()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(entries: &[(&str, EntryType)]) -> Vec<u8> {
        let mut builder = Builder::new(Vec::new());
        for (name, kind) in entries {
            let mut header = Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_link_name("target").unwrap();
            header.set_entry_type(*kind);
            header.set_size(0);
            header.set_cksum();
            builder.append(&header, io::empty()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn nothing_leads_out_of_an_archive() {
        let (file, link) = (EntryType::Regular, EntryType::Symlink);
        let with = |more: &[(&str, EntryType)]| clean(&archive(&[&[(MANIFEST, file)], more].concat())).is_ok();
        assert!(with(&[("./a/b", file), ("c", link)]));
        assert!(!with(&[("../a", file)]) && !with(&[("/a", file)]) && !with(&[("a", EntryType::Char)]));
        assert!(!with(&[("a", link), ("a/b", file)]));
    }
}
