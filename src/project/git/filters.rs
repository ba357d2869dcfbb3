//! Files under a clean and smudge filter, such as git-crypt's. The copy has them as the host's working tree does,
//! which is in the clear, and lacks the filter. A stand-in keeps the box's git from committing them so.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::config::quoted;
use super::{items, path_of, staged_file};
use crate::error::Result;
use crate::host::git::Git;
use crate::project::bytes_of;
use crate::text;

pub const SCRIPT: &str = include_str!("stand-in-filter.sh");
/// In the copy's `.git`.
pub const SCRIPT_PATH: &str = "litterbox/stand-in-filter.sh";
const WORKING_FILES: &str = "litterbox/working";
/// Its files hold nothing that their commits hide.
const LFS: &str = "lfs";

pub struct Guard {
    /// Lines for the copy's config.
    pub settings: String,
    /// In the copy's `.git`.
    pub table_path: PathBuf,
    /// A line for each file: the id that its working content would have, and the id that is committed for it.
    pub table: String,
    /// Each file, with the place in the copy's `.git` from which a checkout takes its working content.
    pub files: Vec<(PathBuf, PathBuf)>,
}

/// `section` is quoted already.
pub fn setting(section: &str, key: &str, value: &str) -> String {
    format!("\n[{section}]\n\t{key} = {}\n", quoted(value))
}

/// The filters that the host's git would run on a file before it commits it.
pub fn drivers(git: &Git) -> Result<BTreeSet<String>> {
    if !git.has_repository() {
        return Ok(BTreeSet::new());
    }
    let keys = git.config(&["--null", "--name-only", "--get-regexp", r"^filter\..*\.(clean|process)$"])?;
    let driver = |key: &[u8]| Some(str::from_utf8(key).ok()?.strip_prefix("filter.")?.rsplit_once('.')?.0.to_owned());
    Ok(items(&keys).filter_map(driver).filter(|name| name != LFS).collect())
}

/// Those of `paths` that the host's attributes put under one of `drivers`, each with its driver.
pub fn filtered<'a>(
    git: &Git,
    drivers: &BTreeSet<String>,
    paths: impl Iterator<Item = &'a Path>,
) -> Result<BTreeMap<PathBuf, String>> {
    if drivers.is_empty() {
        return Ok(BTreeMap::new());
    }
    let input: Vec<u8> = paths.flat_map(|path| [bytes_of(path), b"\0"].concat()).collect();
    let listed = git.job(["check-attr", "-z", "--stdin", "filter"]).input(&input[..]).run()?;
    let fields: Vec<&[u8]> = listed.split(|byte| *byte == 0).collect();
    let entry = |[path, _, value]: &[&[u8]; 3]| {
        Some((path_of(path).to_owned(), drivers.get(str::from_utf8(value).ok()?)?.clone()))
    };
    Ok(fields.as_chunks().0.iter().filter_map(entry).collect())
}

pub fn guards(git: &Git) -> Result<Vec<Guard>> {
    let drivers = drivers(git)?;
    if drivers.is_empty() {
        return Ok(Vec::new());
    }
    let index = git.ask(&["ls-files", "--stage", "-z"])?;
    let staged: BTreeMap<&Path, &str> = items(&index).filter_map(staged_file).collect();
    let mut files = filtered(git, &drivers, staged.keys().copied())?;
    files.retain(|path, _| git.directory().join(path).symlink_metadata().is_ok_and(|found| found.is_file()));
    let octal = |path: &PathBuf| bytes_of(&git.directory().join(path)).iter().map(|it| format!("\\{it:03o}")).collect();
    let input: String = files.keys().map(octal).map(|path: String| format!("\"{path}\"\n")).collect();
    let working = git.job(["hash-object", "--no-filters", "--stdin-paths"]).input(input.as_bytes()).bulk().run()?;
    let working = String::from_utf8_lossy(&working);
    let guard = |driver: &String| {
        let table_path = format!("litterbox/filtered-{}", text::hex(&blake3::hash(driver.as_bytes()).as_bytes()[..8]));
        let own = files.iter().zip(working.lines()).filter(|((_, its), _)| *its == driver);
        let table = own.filter_map(|((path, _), id)| Some(format!("{id} {}\n", staged.get(path.as_path())?))).collect();
        let script = format!(r#"sh "$(git rev-parse --git-common-dir)/{SCRIPT_PATH}""#);
        let (clean, smudge) = (format!("{script} clean {table_path} %f"), format!("{script} smudge {WORKING_FILES}"));
        let place = |path: &PathBuf| Some((Path::new(WORKING_FILES).join(staged.get(path.as_path())?), path.clone()));
        let places: BTreeMap<_, _> =
            files.iter().filter(|(_, its)| *its == driver).filter_map(|it| place(it.0)).collect();
        let files = places.into_iter().map(|(place, path)| (path, place)).collect();
        let settings = [("clean", &*clean), ("smudge", &*smudge), ("required", "true")];
        let settings = settings.map(|(key, value)| setting(&format!("filter {}", quoted(driver)), key, value)).concat();
        Guard { settings, table_path: table_path.into(), table, files }
    };
    Ok(drivers.iter().map(guard).collect())
}
