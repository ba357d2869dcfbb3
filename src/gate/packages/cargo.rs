//! The paths and files of Cargo's sparse index. Reads hostile input.
//!
//! A young version is marked as yanked. Cargo then passes over it, yet a lockfile still leads to the prompt.

use serde::Deserialize;

use super::json::{MAX_ENTRIES, Raw, Text};
use super::listing::{Judge, Read};
use super::target::{Download, is_name};
use super::version;
use crate::definition::quarantine::Kind;

pub fn path_of(name: &str) -> Option<String> {
    let name = name.to_ascii_lowercase();
    Some(match name.len() {
        length @ (1 | 2) => format!("{length}/{name}"),
        3 => format!("3/{}/{name}", name.get(..1)?),
        _ => format!("{}/{}/{name}", name.get(..2)?, name.get(2..4)?),
    })
}

pub fn listed(inside: &[&str]) -> Option<String> {
    let name = inside.last().filter(|name| is_name(name))?;
    path_of(name)?.eq_ignore_ascii_case(&inside.join("/")).then(|| (*name).to_owned())
}

/// A registry may spell the paths beneath its `dl` as it likes.
pub fn download(parts: &[&str], inside: Option<&[&str]>, is_beneath_dl: bool) -> Option<Download> {
    if inside.is_some_and(|rest| listed(rest).is_some() || rest == ["config.json"]) {
        return None;
    }
    let known = |name, version| version::semantic(version).and_then(|_| Download::new(Kind::Cargo, name, version));
    let found = match parts {
        [.., name, version, last] if last.eq_ignore_ascii_case("download") => known(*name, *version),
        [.., name, last] => match last.strip_suffix(".crate") {
            Some(stem) => {
                version::in_file_name(stem).map_or_else(|| known(name, stem), |(name, version)| known(name, version))
            }
            None => known(name, last).filter(|_| is_beneath_dl),
        },
        _ => None,
    };
    let is_file = |part: &&str| part.to_ascii_lowercase().ends_with(".crate");
    let has_download = parts.windows(4).any(|it| it[0] == "crates" && it[3].eq_ignore_ascii_case("download"));
    let is_suspect = is_beneath_dl || has_download || parts.iter().any(is_file);
    // The API, which may lie beneath `dl`, has words such as `new`, `owners` and `yank` at the end.
    let is_api =
        parts.windows(3).any(|it| it == ["api", "v1", "crates"]) && !has_download && !parts.iter().any(is_file);
    found.or_else(|| is_suspect.then(|| Download::unknown(Kind::Cargo, parts))).filter(|_| !is_api)
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    vers: Text<'a>,
    #[serde(borrow)]
    pubtime: Option<Text<'a>>,
}

pub fn read(lines: &str, judge: Option<&Judge>) -> Option<Read> {
    let (mut read, mut changed, mut copied) = (Read::default(), Vec::new(), 0);
    let mut end = 0;
    for line in lines.split_inclusive('\n').take(MAX_ENTRIES) {
        end += line.len();
        let Ok(Line { vers: Text(version), pubtime }) = serde_json::from_str(line) else { continue };
        let date = pubtime.and_then(|time| version::date(&time.0));
        read.add(&version, date, None);
        if let Some(why) = judge.and_then(|judge| judge.objection(&version, date)) {
            read.held_back = Some(format!("{version} {why}"));
            changed.extend(&lines.as_bytes()[copied..end - line.len()]);
            changed.extend(Raw::parse(line)?.write_with("yanked", &true, line.len())?);
            changed.push(b'\n');
            copied = end;
        }
    }
    read.changed = (copied > 0).then(|| {
        changed.extend(&lines.as_bytes()[copied..]);
        changed
    });
    Some(read)
}

#[derive(Deserialize)]
struct Settings {
    dl: String,
    api: Option<String>,
}

/// `config.json` says where the files are, and where crates are published.
pub fn read_settings(json: &str) -> Option<Read> {
    let Settings { dl, api } = serde_json::from_str(json).ok()?;
    let files =
        dl.split_once('{').map_or(Some(&*dl), |(start, _)| start.rsplit_once('/').map(|(directory, _)| directory));
    let mut read = Read::default();
    read.places.extend(files.and_then(|url| url.parse().ok()));
    api.iter().for_each(|url| read.add_place(url));
    Some(read)
}
