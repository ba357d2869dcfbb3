//! The versions that the user's OSV files list as malicious.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::Mutex;

use super::version::compare;
use crate::definition::quarantine::Kind;
use crate::error::{Context as _, Error, Result};
use crate::gate::Context;
use crate::host::file;
use crate::host::paths::Paths;
use crate::text;

const MAX_FILE_BYTES: usize = 256 << 20;
const MIN_TIME_BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// So that looking through a large directory for changes takes little of the time.
const REST_PER_LOOK: u32 = 200;
/// These databases mostly list flaws in honest packages.
const OF_FLAWS: [&str; 5] = ["GHSA-", "CVE-", "PYSEC-", "RUSTSEC-", "GO-"];

#[derive(Deserialize)]
struct Entry {
    id: Option<String>,
    withdrawn: Option<IgnoredAny>,
    summary: Option<String>,
    aliases: Option<Vec<String>>,
    affected: Option<Vec<Affected>>,
    database_specific: Option<Specific>,
    /// As the OSV service answers.
    vulns: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Specific {
    cwe_ids: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Affected {
    package: Option<Package>,
    versions: Option<Vec<Box<str>>>,
    ranges: Option<Vec<Range>>,
}

#[derive(Deserialize)]
struct Package {
    ecosystem: String,
    name: String,
}

#[derive(Deserialize)]
struct Range {
    #[serde(rename = "type")]
    kind: String,
    events: Vec<Event>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    Introduced(Box<str>),
    Fixed(Box<str>),
    LastAffected(Box<str>),
    Limit(Box<str>),
}

struct Listed {
    id: Box<str>,
    versions: Box<[Box<str>]>,
    ranges: Box<[Box<[Event]>]>,
}

/// By kind and canonical name.
#[derive(Default)]
pub struct Malicious(HashMap<(Kind, Box<str>), Vec<Listed>>);

impl Entry {
    fn is_about_malware(&self, id: &str) -> bool {
        let summary = self.summary.as_deref().unwrap_or_default().to_lowercase();
        let weaknesses = self.database_specific.iter().flat_map(|it| it.cwe_ids.iter().flatten());
        !OF_FLAWS.iter().any(|start| id.starts_with(start))
            || ["malware", "malicious code", "malicious package"].iter().any(|words| summary.contains(words))
            || self.aliases.iter().flatten().chain(weaknesses).any(|it| it.starts_with("MAL-") || it == "CWE-506")
    }
}

/// The event that is nearest below the version decides.
fn is_in(events: &[Event], version: &str) -> bool {
    let reached = events.iter().filter_map(|event| match event {
        Event::Introduced(from) if &**from == "0" => Some((None, true)),
        Event::Introduced(from) => compare(from, version).is_le().then_some((Some(from), true)),
        Event::Fixed(from) => compare(from, version).is_le().then_some((Some(from), false)),
        Event::Limit(from) => (&**from != "*" && compare(from, version).is_le()).then_some((Some(from), false)),
        Event::LastAffected(last) => compare(last, version).is_lt().then_some((Some(last), false)),
    });
    let nearest = reached.max_by(|a, b| a.0.zip(b.0).map_or(a.0.cmp(&b.0), |(x, y)| compare(x, y)));
    nearest.is_some_and(|(_, is_affected)| is_affected)
}

impl Malicious {
    /// The id of an entry that lists it.
    pub fn entry_for(&self, kind: Kind, name: &str, version: &str) -> Option<&str> {
        let lists = |it: &&Listed| {
            it.versions.iter().any(|listed| compare(listed.trim(), version).is_eq())
                || it.ranges.iter().any(|range| is_in(range, version))
        };
        let all = Some(&self.0).filter(|all| !all.is_empty())?.get(&(kind, kind.canonical(name).into()))?;
        all.iter().find(lists).map(|listed| &*listed.id)
    }

    fn add(&mut self, mut entry: Entry) {
        entry.vulns.take().into_iter().flatten().for_each(|entry| self.add(entry));
        let id = text::line(entry.id.as_deref().unwrap_or("your OSV files"), 80);
        if entry.withdrawn.is_some() || !entry.is_about_malware(&id) {
            return;
        }
        for Affected { package, versions, ranges } in entry.affected.into_iter().flatten() {
            let Some(Package { ecosystem, name }) = package else { continue };
            let kind = match ecosystem.trim().to_ascii_lowercase().split(':').next() {
                Some("npm") => Kind::Npm,
                Some("pypi") => Kind::Pypi,
                Some("crates.io") => Kind::Cargo,
                Some("go") => Kind::Go,
                _ => continue,
            };
            let (versions, ranges) = (versions.unwrap_or_default(), ranges.unwrap_or_default());
            let mut ranges =
                Vec::from_iter(ranges.into_iter().filter(|it| it.kind != "GIT").map(|it| it.events.into()));
            // With no version named, the whole package is meant.
            ranges.extend((versions.is_empty() && ranges.is_empty()).then(|| [Event::Introduced("0".into())].into()));
            let all = self.0.entry((kind, kind.canonical(name.trim()).into())).or_insert_with(|| Vec::with_capacity(1));
            all.push(Listed { id: id.as_str().into(), versions: versions.into(), ranges: ranges.into() });
        }
    }

    /// One entry, a list of them, or one on each line.
    fn add_all(&mut self, json: &str) -> serde_json::Result<()> {
        // An empty file is what a failed download leaves.
        if !json.trim_start().starts_with('{') {
            return serde_json::from_str::<Vec<Entry>>(json)
                .map(|all| all.into_iter().for_each(|entry| self.add(entry)));
        }
        serde_json::Deserializer::from_str(json).into_iter().try_for_each(|entry| entry.map(|entry| self.add(entry)))
    }

    fn load(directory: &Path) -> Result<Self> {
        let mut all = Self::default();
        for_each_file(directory, |path| {
            let json = file::read_text(path, MAX_FILE_BYTES)?.unwrap_or_default();
            let damaged =
                |why| Error::new(format!("{} is no OSV file: {why}", path.display())).hint("repair or remove it");
            all.add_all(&json).map_err(damaged)
        })?;
        Ok(all)
    }
}

pub fn directory(paths: &Paths) -> PathBuf {
    paths.config.join("osv")
}

fn for_each_file(directory: &Path, mut visit: impl FnMut(&Path) -> Result<()>) -> Result<()> {
    if directory.symlink_metadata().is_err() {
        return Ok(());
    }
    for found in ignore::WalkBuilder::new(directory).standard_filters(false).hidden(true).follow_links(true).build() {
        let found = found.context("cannot read your OSV files")?;
        let path = found.path();
        match path.extension().and_then(|end| end.to_str()).filter(|_| !found.file_type().is_some_and(|it| it.is_dir()))
        {
            Some("json" | "jsonl") => visit(path)?,
            Some("zip" | "gz") => {
                return Err(Error::new(format!("{} is packed", path.display())).hint("unpack it, and remove it"));
            }
            _ => {}
        }
    }
    Ok(())
}

fn fingerprint(directory: &Path) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    for_each_file(directory, |path| {
        let found = path.metadata().context(path.display())?;
        (path, found.len(), found.ctime(), found.ctime_nsec()).hash(&mut hasher);
        Ok(())
    })?;
    Ok(hasher.finish())
}

#[derive(Clone)]
struct Loaded {
    fingerprint: Result<u64>,
    all: Result<Arc<Malicious>>,
    next_look: Instant,
}

#[derive(Default)]
pub struct Cache(Arc<Mutex<Option<Loaded>>>);

impl Cache {
    /// While a file cannot be read, no package passes.
    pub async fn of(&self, context: &Context) -> Result<Arc<Malicious>> {
        let mut cached = Arc::clone(&self.0).lock_owned().await;
        if let Some(loaded) = cached.as_ref().filter(|loaded| Instant::now() < loaded.next_look) {
            return loaded.all.clone();
        }
        let directory = directory(&context.paths);
        // It goes on if the request that began it gives up.
        let look = move || {
            let (began, fingerprint) = (Instant::now(), fingerprint(&directory));
            let rest = MIN_TIME_BETWEEN_LOOKS.max(began.elapsed() * REST_PER_LOOK);
            let same = cached.take().filter(|before| before.fingerprint == fingerprint);
            let all = same.map_or_else(|| Malicious::load(&directory).map(Arc::new), |before| before.all);
            let next_look = Instant::now() + if all.is_ok() { rest } else { MIN_TIME_BETWEEN_LOOKS };
            cached.insert(Loaded { fingerprint, all, next_look }).all.clone()
        };
        tokio::task::spawn_blocking(look).await.context("cannot read your OSV files")?
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn versions_and_ranges_count_but_not_flaws_or_what_was_withdrawn() {
        let events =
            json!([{ "fixed": "1.2" }, { "introduced": "0" }, { "introduced": "2.0" }, { "last_affected": "2.0" }]);
        let affected = |name| {
            json!([{ "package": { "ecosystem": "PyPI", "name": name }, "versions": ["3.0"],
            "ranges": [{ "type": "ECOSYSTEM", "events": events }] }])
        };
        let mut all = Malicious::default();
        let entries = json!([
            { "id": "MAL-1", "affected": affected(" Bad_One ") },
            { "id": "MAL-2", "withdrawn": "2026-01-01T00:00:00Z", "affected": affected("cleared") },
            { "id": "GHSA-1", "summary": "A malicious user can crash it", "affected": affected("flawed") },
            { "id": "GHSA-2", "summary": "Malware in worse", "affected": affected("worse") },
        ]);
        assert!(all.add_all("").is_err());
        all.add_all(&entries.to_string()).unwrap();
        let listed = ["0.0.0.dev1", "1.1", "1.2", "2.0", "2.0.1", "3.0.0"]
            .map(|it| all.entry_for(Kind::Pypi, "bad.one", it).is_some());
        assert_eq!(listed, [true, true, false, true, false, true]);
        let ids = ["cleared", "flawed", "worse"].map(|name| all.entry_for(Kind::Pypi, name, "3.0"));
        assert_eq!((ids, all.entry_for(Kind::Npm, "worse", "3.0")), ([None, None, Some("GHSA-2")], None));
    }
}
