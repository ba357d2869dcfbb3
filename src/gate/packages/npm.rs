//! An npm registry's paths and metadata. Reads hostile input.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::json::{Object, Raw, Text};
use super::listing::{Judge, Read};
use super::target::{Download, is_name};
use super::version;
use crate::definition::quarantine::Kind;
use crate::text;

/// The short form has no dates.
pub const FULL_METADATA: &str = "application/json";

pub fn name_of(parts: &[&str]) -> Option<String> {
    let is_whole = match parts {
        [name] => !name.starts_with(['@', '-']),
        [scope, _] => scope.starts_with('@'),
        _ => false,
    };
    Some(parts.join("/")).filter(|name| is_whole && is_name(name))
}

/// The name with which a path ends, with its scope if it has one.
pub fn name_at_end(parts: &[&str]) -> Option<String> {
    [2, 1].into_iter().find_map(|count| name_of(parts.get(parts.len().checked_sub(count)?..)?))
}

/// `inside` is what follows the registry's own path.
pub fn download(parts: &[&str], inside: Option<&[&str]>) -> Option<Download> {
    let is_file = |part: &&str| part.to_ascii_lowercase().ends_with(".tgz");
    let known = || {
        let (file, directories) = parts.split_last().filter(|(_, directories)| !directories.iter().any(is_file))?;
        let stem = file.strip_suffix(".tgz")?;
        let Some(mark) = directories.iter().position(|part| *part == "-") else {
            return version::in_file_name(stem).and_then(|(name, version)| Download::new(Kind::Npm, name, version));
        };
        let before = &directories[..mark];
        let name = name_at_end(before)?;
        Download::new(Kind::Npm, &name, stem.strip_prefix(before.last()?)?.strip_prefix('-')?)
    };
    let unknown = || Download::unknown(Kind::Npm, parts);
    match inside {
        _ if parts.iter().any(is_file) => Some(known().unwrap_or_else(unknown)),
        // As GitHub's registry has them.
        Some(["download", name @ .., version, _hash]) if !name.is_empty() => {
            Some(name_of(name).and_then(|name| Download::new(Kind::Npm, &name, version)).unwrap_or_else(unknown))
        }
        _ => None,
    }
}

/// Where pnpm and Yarn look for a file, beneath the registry's own path.
pub fn usual_path(name: &str, version: &str) -> String {
    format!("{name}/-/{}-{version}.tgz", name.rsplit('/').next().unwrap_or_default())
}

#[derive(Deserialize)]
struct Document<'a> {
    #[serde(borrow)]
    versions: Object<'a, Version<'a>>,
    #[serde(borrow, default)]
    time: Object<'a, &'a RawValue>,
}

#[derive(Deserialize)]
struct Version<'a> {
    #[serde(borrow)]
    dist: Option<Files<'a>>,
}

#[derive(Deserialize)]
struct Files<'a> {
    #[serde(borrow)]
    tarball: Option<Text<'a>>,
}

pub fn read(json: &str, judge: Option<&Judge>) -> Option<Read> {
    let Document { versions, time } = serde_json::from_str(json).ok()?;
    let dates: HashMap<&str, _> =
        time.0.iter().map(|(key, date)| (&*key.0, version::date(date.get().trim_matches('"')))).collect();
    let (mut read, mut hidden, mut kept) = (Read::default(), BTreeMap::new(), Vec::new());
    for (Text(version), Version { dist }) in &versions.0 {
        let (date, url) = (dates.get(&**version).copied().flatten(), dist.as_ref().and_then(|it| it.tarball.as_ref()));
        read.add(version, date, url.map(|url| &*url.0));
        match judge.and_then(|judge| judge.objection(version, date)) {
            Some(why) => drop(hidden.insert(&**version, (why, url.map_or("", |url| &url.0)))),
            None => kept.push(&**version),
        }
    }
    if let Some(judge) = judge.filter(|_| !hidden.is_empty()) {
        read.changed = Some(without(json, judge, &hidden, &kept)?);
        read.held_back = reasons(judge, &hidden).next();
    }
    Some(read)
}

/// Each hidden version, with the objection to it and its URL.
type Hidden<'a> = BTreeMap<&'a str, (String, &'a str)>;

/// Newest first.
fn reasons(judge: &Judge, hidden: &Hidden) -> impl ExactSizeIterator<Item = String> {
    let mut all = Vec::from_iter(hidden);
    all.sort_by_cached_key(|(version, _)| std::cmp::Reverse(version::semantic(version)));
    // The user may paste it into a shell.
    let as_word = |url: &str| {
        let url = url::Url::parse(url).ok()?;
        Some(text::command_line([url.origin().ascii_serialization() + url.path()].iter()))
    };
    all.into_iter().map(move |(version, (why, url))| match as_word(url).filter(|_| judge.malice(version).is_none()) {
        Some(url) => format!("{version} {why}. To ask for it now, run: npm cache add {url}"),
        None => format!("{version} {why}."),
    })
}

fn without(json: &str, judge: &Judge, hidden: &Hidden, kept: &[&str]) -> Option<Vec<u8>> {
    let mut document = Raw::parse(json)?;
    // `time` stays whole, since pnpm checks a lockfile against it.
    let mut versions = Raw::parse(document.get("versions")?)?;
    versions.retain(|version| !hidden.contains_key(version));
    let tags: Object<Text> =
        document.get("dist-tags").and_then(|tags| serde_json::from_str(tags).ok()).unwrap_or_default();
    let kept = Vec::from_iter(kept.iter().filter_map(|text| Some((version::semantic(text)?, *text))));
    let repaired = tags.0.iter().filter_map(|(Text(tag), Text(version))| match hidden.contains_key(&**version) {
        true => Some((tag, before(version, &kept, tag == "latest")?)),
        false => Some((tag, &**version)),
    });
    document.set("dist-tags", &BTreeMap::from_iter(repaired))?;
    // npm shows this when only a hidden version would do. Some of its releases rank these like any other, so each looks useless.
    let useless =
        |version| json!({ "name": judge.name, "version": version, "deprecated": "-", "engines": { "node": "<0" } });
    let message = text::first_few(reasons(judge, hidden).map(|why| format!("litterbox: {why}")), 5).join("\n");
    let restricted = BTreeMap::from_iter(hidden.keys().map(|version| (version, useless(version))));
    document.set("policyRestrictions", &json!({ "message": message, "versions": restricted }))?;
    document.write_with("versions", &versions, json.len())
}

/// The newest of `kept` that is older than `tagged` and in its channel, such as `beta`.
fn before<'a>(tagged: &str, kept: &[(semver::Version, &'a str)], is_latest: bool) -> Option<&'a str> {
    let channel = |version: &semver::Version| version.pre.split(['.', '-']).next().unwrap_or_default().to_owned();
    let tagged = version::semantic(tagged)?;
    let older = || kept.iter().filter(|(version, _)| *version < tagged);
    let in_channel = older().filter(|(version, _)| channel(version) == channel(&tagged)).max();
    let any = || older().max_by_key(|(version, _)| (version.pre.is_empty(), version)).filter(|_| is_latest);
    in_channel.or_else(any).map(|(_, text)| *text)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_registry_cannot_add_to_the_command_that_is_proposed() {
        let hidden = Hidden::from([("1.0.0", ("waits".to_owned(), "https://me:pw@a.test/a.tgz;b|sh?key=1"))]);
        assert!(
            reasons(&Judge::of_days(Kind::Npm, 3), &hidden)
                .eq(["1.0.0 waits. To ask for it now, run: npm cache add 'https://a.test/a.tgz;b|sh'"])
        );
    }

    #[test]
    fn each_tag_falls_back_within_its_channel_and_the_rest_stays() {
        let (old, young) = ("2020-01-01T00:00:00.000Z", "2999-01-01T00:00:00.000Z");
        let time = json!({ "1.9.0": old, "1.10.0": old, "1.11.0": young, "2.0.0-beta.1": old, "2.0.0-beta.2": young,
            "2.0.0-rc.1": young, "3.0.0": old, "unpublished": {} });
        let versions =
            BTreeMap::from_iter(time.as_object().unwrap().keys().map(|it| (it, json!({ "dist": { "x": 1.50 } }))));
        let tags = json!({ "latest": "1.11.0", "beta": "2.0.0-beta.2", "rc": "2.0.0-rc.1", "next": "3.0.0" });
        let json = json!({ "readme": "é", "dist-tags": tags, "time": time, "versions": versions }).to_string();
        let changed = read(&json, Some(&Judge::of_days(Kind::Npm, 3))).unwrap().changed.unwrap();
        let changed: Value = serde_json::from_slice(&changed).unwrap();
        assert_eq!(changed["dist-tags"], json!({ "latest": "1.10.0", "beta": "2.0.0-beta.1", "next": "3.0.0" }));
        let left = Vec::from_iter(changed["versions"].as_object().unwrap().keys());
        assert_eq!(left, ["1.10.0", "1.9.0", "2.0.0-beta.1", "3.0.0", "unpublished"]);
        assert_eq!((&changed["readme"], &changed["time"]["1.11.0"]), (&json!("é"), &json!(young)));
    }
}
