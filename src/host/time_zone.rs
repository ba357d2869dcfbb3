//! The user's time zone.

use std::path::{Path, PathBuf};

use super::file;

const MAX_FILE_BYTES: usize = 1 << 20;
const DIRECTORIES: [&str; 2] = ["/usr/share/zoneinfo", "/etc/zoneinfo"];
/// For a file of rules that is no link into the database.
const UNNAMED: &str = "Host";

/// Its name and its file of rules; or a rule for `TZ`, such as `JST-9`, and no file.
pub fn current() -> Option<(String, Option<Vec<u8>>)> {
    let variable = std::env::var("TZ").ok();
    let wanted = variable.as_deref().map_or("/etc/localtime", |zone| zone.trim_start_matches(':'));
    let directories = std::env::var_os("TZDIR").map(PathBuf::from).into_iter().chain(DIRECTORIES.map(PathBuf::from));
    let with_rules = |path: PathBuf| {
        Some((file::read(&path, MAX_FILE_BYTES).ok()?.filter(|rules| rules.starts_with(b"TZif"))?, path))
    };
    match directories.filter(|it| it.is_absolute()).map(|directory| directory.join(wanted)).find_map(with_rules) {
        Some((rules, path)) => Some((name_of(&path).unwrap_or_else(|| UNNAMED.to_owned()), Some(rules))),
        None => variable.map(|rule| (rule, None)),
    }
}

fn name_of(path: &Path) -> Option<String> {
    let in_database = |path: &Path| Some(path.to_str()?.rsplit_once("zoneinfo/")?.1.to_owned());
    let name = in_database(path).or_else(|| in_database(&path.read_link().ok()?));
    name.or_else(|| Some(file::read_text("/etc/timezone".as_ref(), MAX_FILE_BYTES).ok()??.trim().to_owned()))
        .filter(|name| !name.is_empty() && !name.contains(".."))
}
