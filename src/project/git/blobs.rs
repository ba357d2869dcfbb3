//! The contents of the files that commits change.

use std::collections::HashMap;

use super::Repository;
use super::overlay::{ABSENT, ChangedFile, SUBMODULE};
use crate::error::{Error, Result};
use crate::project::risk::Side;
use crate::project::{Kind, MAX_TEXT_BYTES};

/// What one run of git prints, give or take a file.
const BYTES_AT_ONCE: u64 = 32 << 20;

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

fn unreadable() -> Error {
    Error::new("cannot read the files of the box's commits")
}

fn ask<'a>(held: &Repository, form: &str, ids: impl Iterator<Item = &'a str>) -> Result<Vec<u8>> {
    let lines: String = ids.map(|id| format!("{id}\n")).collect();
    held.git.job(["cat-file", "--buffer", form]).input(lines.as_bytes()).run()
}

pub(super) fn sizes<'a>(held: &Repository, ids: &[&'a str]) -> Result<HashMap<&'a str, u64>> {
    let sizes = ask(held, "--batch-check=%(objectsize)", ids.iter().copied())?;
    let sizes = String::from_utf8_lossy(&sizes);
    let sized = ids.iter().zip(sizes.lines()).map(|(id, size)| Some((*id, size.parse().ok()?)));
    sized.collect::<Option<_>>().filter(|_| sizes.lines().count() == ids.len()).ok_or_else(unreadable)
}

/// The contents of objects whose sizes are known.
pub(super) fn read<'a>(held: &Repository, sized: &HashMap<&'a str, u64>) -> Result<HashMap<&'a str, Vec<u8>>> {
    let printed = ask(held, "--batch=", sized.keys().copied())?;
    let mut rest = &printed[..];
    // Each stands between an empty header line and a line end.
    let mut next = |size: u64| rest.split_off(..size as usize + 2).map(|framed| framed[1..framed.len() - 1].to_vec());
    sized.iter().map(|(id, size)| Some((*id, next(*size)?))).collect::<Option<_>>().ok_or_else(unreadable)
}

fn ids(file: &ChangedFile) -> impl Iterator<Item = &str> {
    file.sides.iter().filter(|(mode, _)| mode != ABSENT && mode != SUBMODULE).map(|(_, id)| id.as_str())
}

/// `visit` gets the number of each file, with its contents before and after.
pub(super) fn for_each(
    held: &Repository,
    files: &[&ChangedFile],
    mut visit: impl FnMut(usize, [Option<Blob>; 2]) -> Result<()>,
) -> Result<()> {
    let sizes = sizes(held, &files.iter().flat_map(|file| ids(file)).collect::<Vec<_>>())?;
    let mut start = 0;
    while start < files.len() {
        let (mut end, mut bytes, mut batch) = (start, 0, HashMap::new());
        while end < files.len() && bytes < BYTES_AT_ONCE {
            for (id, size) in ids(files[end]).map(|id| (id, sizes[id])).filter(|(_, size)| *size <= MAX_TEXT_BYTES) {
                bytes += if batch.insert(id, size).is_none() { size } else { 0 };
            }
            end += 1;
        }
        let contents = read(held, &batch)?;
        let blob = |(mode, id): &(String, String)| {
            let of_submodule = (mode == SUBMODULE).then(|| (0, Some(format!("Subproject commit {id}\n").into_bytes())));
            let of_file = || Some((*sizes.get(id.as_str())?, contents.get(id.as_str()).cloned()));
            of_submodule.or_else(of_file).map(|(size, content)| Blob { mode: mode.clone(), size, content })
        };
        (start..end).try_for_each(|index| visit(index, files[index].sides.each_ref().map(blob)))?;
        start = end;
    }
    Ok(())
}
