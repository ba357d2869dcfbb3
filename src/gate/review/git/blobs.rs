//! The contents of the files that a commit changes.

use std::collections::HashMap;

use super::Repository;
use super::inspect::ChangedFile;
use crate::error::{Error, Result};
use crate::gate::review::risk::Side;
use crate::gate::review::{Kind, MAX_TEXT_BYTES};

pub const SUBMODULE: &str = "160000";
const ABSENT: &str = "000000";
/// Both sides of so many stay within what git may print.
const FILES_AT_ONCE: usize = 24;

/// One side of a change.
#[derive(Clone)]
pub struct Blob {
    /// As git spells it.
    pub mode: String,
    pub size: u64,
    /// `None` if it is over [`MAX_TEXT_BYTES`].
    pub content: Option<Vec<u8>>,
}

impl Blob {
    /// `None` for a submodule.
    pub(super) fn side(&self) -> Option<Side<'_>> {
        let kind = match self.mode.as_str() {
            SUBMODULE => return None,
            "120000" => Kind::Link,
            "100644" => Kind::File,
            _ => Kind::Executable,
        };
        Some(Side { kind, content: self.content.as_deref() })
    }
}

/// Each blob's size, and its content unless that is too large.
type Contents = HashMap<String, (u64, Option<Vec<u8>>)>;

fn read(held: &Repository, ids: &[&str]) -> Result<Contents> {
    let ask = |form: &str, ids: &[&str]| {
        let lines: String = ids.iter().map(|id| format!("{id}\n")).collect();
        held.git.job(["cat-file", form]).input(lines.as_bytes()).run()
    };
    let unreadable = || Error::new("cannot read the files of the box's commits");
    let sizes = ask("--batch-check=%(objectsize)", ids)?;
    let sizes: Option<Vec<u64>> = String::from_utf8_lossy(&sizes).lines().map(|size| size.parse().ok()).collect();
    let sized: Vec<(&str, u64)> = ids.iter().copied().zip(sizes.ok_or_else(unreadable)?).collect();
    let small: Vec<&str> = sized.iter().filter(|(_, size)| *size <= MAX_TEXT_BYTES).map(|(id, _)| *id).collect();
    let (printed, mut contents) = (ask("--batch=", &small)?, Contents::new());
    let mut rest = &printed[..];
    for (id, size) in sized {
        // Each stands between an empty header line and a line end.
        let framed = (size <= MAX_TEXT_BYTES).then(|| rest.split_off(..size as usize + 2).ok_or_else(unreadable));
        contents.insert(id.to_owned(), (size, framed.transpose()?.map(|it| it[1..it.len() - 1].to_vec())));
    }
    Ok(contents)
}

/// `visit` gets each file with its contents before and after.
pub(super) fn for_each(
    held: &Repository,
    files: &[ChangedFile],
    mut visit: impl FnMut(&ChangedFile, [Option<Blob>; 2]) -> Result<()>,
) -> Result<()> {
    for files in files.chunks(FILES_AT_ONCE) {
        let blobs = files.iter().flat_map(|file| &file.sides).filter(|(mode, _)| mode != ABSENT && mode != SUBMODULE);
        let contents = read(held, &blobs.map(|(_, id)| id.as_str()).collect::<Vec<_>>())?;
        let blob = |(mode, id): &(String, String)| {
            let of_submodule = (mode == SUBMODULE).then(|| (0, Some(format!("Subproject commit {id}\n").into_bytes())));
            let (size, content) = of_submodule.or_else(|| contents.get(id).cloned())?;
            Some(Blob { mode: mode.clone(), size, content })
        };
        files.iter().try_for_each(|file| visit(file, file.sides.each_ref().map(blob)))?;
    }
    Ok(())
}
