//! The paths and pages of a Python package index. Reads hostile input.
//!
//! A young file is marked as yanked. Resolvers then pass over it, yet a pinned version still leads to the prompt.

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::buffer::MAX_BYTES;
use super::json::{List, MAX_ENTRIES, Object, Raw, Text};
use super::listing::{Judge, Read};
use super::target::{Download, is_name};
use super::version;
use crate::definition::quarantine::Kind;

pub const JSON: &str = "application/vnd.pypi.simple.v1+json";
/// Only JSON has dates.
pub const JSON_IF_POSSIBLE: &str = "application/vnd.pypi.simple.v1+json, text/html;q=0.1";
const SOURCES: [&str; 9] = [".tar.gz", ".zip", ".tar.bz2", ".tgz", ".tar.xz", ".tar.zst", ".tbz", ".txz", ".tar"];

pub fn listed(inside: &[&str]) -> Option<String> {
    let [name] = inside else { return None };
    is_name(name).then(|| Kind::Pypi.canonical(name))
}

/// The name and the version in a file's name.
fn of_file(file: &str) -> Option<(&str, &str)> {
    let without = |end: &str| file.to_ascii_lowercase().ends_with(end).then(|| &file[..file.len() - end.len()]);
    if let Some(stem) = without(".whl").or_else(|| without(".egg")) {
        let mut words = stem.split('-');
        return words.next().zip(words.next());
    }
    let stem = SOURCES.into_iter().find_map(without)?;
    let (at, _) = stem.rmatch_indices('-').find(|(at, _)| stem[at + 1..].starts_with(|c: char| c.is_ascii_digit()))?;
    Some((&stem[..at], &stem[at + 1..]))
}

pub fn download(parts: &[&str]) -> Option<Download> {
    parts.iter().find_map(|part| of_file(part))?;
    let file = parts.last()?;
    let known =
        of_file(file).and_then(|(name, version)| Download::new(Kind::Pypi, &Kind::Pypi.canonical(name), version));
    Some(
        known.map_or_else(
            || Download::unknown(Kind::Pypi, parts),
            |it| Download { key: Some((*file).to_owned()), ..it },
        ),
    )
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File<'a> {
    #[serde(borrow)]
    filename: Text<'a>,
    #[serde(borrow)]
    url: Text<'a>,
    #[serde(borrow)]
    upload_time: Option<Text<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Entry<'a> {
    Same(&'a RawValue),
    Yanked(Box<RawValue>),
}

pub fn read(page: &str, judge: Option<&Judge>) -> Option<Read> {
    let mut read = Read::default();
    let Some(document) = Raw::parse(page) else {
        page.split("href=").skip(1).take(MAX_ENTRIES).filter_map(|rest| rest.split(['"', '\'']).nth(1)).for_each(
            |url| {
                let path = url.split(['#', '?']).next().unwrap_or_default();
                let file = percent_encoding::percent_decode_str(path.rsplit('/').next().unwrap_or_default())
                    .decode_utf8_lossy();
                of_file(&file).iter().for_each(|_| read.add(&file, None, Some(url)));
            },
        );
        return Some(read);
    };
    let List::<&RawValue>(files) = serde_json::from_str(document.get("files")?).ok()?;
    let mut entries = Vec::new();
    for raw in files {
        let File { filename: Text(file), url, upload_time } = serde_json::from_str(raw.get()).ok()?;
        let date = upload_time.and_then(|time| version::date(&time.0));
        read.add(&file, date, Some(&url.0));
        let version = of_file(&file).unwrap_or_default().1;
        entries.push(match judge.and_then(|judge| judge.objection(version, date)) {
            None => Entry::Same(raw),
            Some(why) => {
                let newest = read.held_back.as_ref().and_then(|it| it.split(' ').next());
                if newest.is_none_or(|newest| version::compare(version, newest).is_gt()) {
                    read.held_back = Some(format!("{version} {why}"));
                }
                let mut entry = Raw::parse(raw.get())?;
                entry.set("yanked", &format!("litterbox: it {why}"))?;
                Entry::Yanked(serde_json::value::to_raw_value(&entry).ok()?)
            }
        });
    }
    if entries.iter().any(|entry| matches!(entry, Entry::Yanked(_))) {
        read.changed = Some(document.write_with("files", &entries, page.len())?);
    }
    Some(read)
}

/// The first name on an index's own page, in JSON or HTML.
pub fn any_project(page: &str) -> Option<String> {
    let name = match Raw::parse(page) {
        Some(index) => index.get("projects")?.split_once("\"name\"")?.1.split('"').nth(1)?,
        None => page.split_once("</a>")?.0.rsplit('>').next()?.trim(),
    };
    listed(&[name.trim_end_matches('/')])
}

/// The same page for a program that reads no JSON, such as pip before 22.2.
pub fn as_html(json: &str) -> Option<Vec<u8>> {
    let escaped =
        |text: &str| text.replace('&', "&amp;").replace('"', "&quot;").replace('<', "&lt;").replace('>', "&gt;");
    let List::<&RawValue>(files) = serde_json::from_str(Raw::parse(json)?.get("files")?).ok()?;
    let mut page = "<!DOCTYPE html>\n<html><body>\n".to_owned();
    for file in files {
        // Escaping makes text longer.
        let file = Raw::parse(file.get()).filter(|_| page.len() + 6 * file.get().len() < MAX_BYTES / 2)?;
        let text = |key| serde_json::from_str::<String>(file.get(key)?).ok();
        let hash = |key| {
            let Object::<Text>(all) = serde_json::from_str(file.get(key)?).ok()?;
            all.iter().max_by_key(|(name, _)| name.0 == "sha256").map(|(name, hash)| format!("{}={}", name.0, hash.0))
        };
        let or_flag =
            |key, value: Option<String>| value.or_else(|| (file.get(key)? == "true").then(|| "true".to_owned()));
        let link = text("url")? + &hash("hashes").map_or(String::new(), |hash| format!("#{hash}"));
        page += "<a";
        for (name, value) in [
            ("href", Some(link)),
            ("data-requires-python", text("requires-python")),
            ("data-yanked", or_flag("yanked", text("yanked"))),
            ("data-core-metadata", or_flag("core-metadata", hash("core-metadata"))),
        ] {
            value.iter().try_for_each(|value| write!(page, " {name}=\"{}\"", escaped(value))).ok()?;
        }
        writeln!(page, ">{}</a><br>", escaped(&text("filename")?)).ok()?;
    }
    Some((page + "</body></html>\n").into_bytes())
}
