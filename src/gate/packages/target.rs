//! What a request to a registry's host is for.
//!
//! Reads hostile input. A file is known by its shape anywhere on the host, since one server often has several registries.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use url::Url;

use super::{cargo, go, npm, pypi};
use crate::definition::quarantine::Kind;
use crate::error::{Error, Result};
use crate::gate::policy::Watched;
use crate::net::Host;

const MAX_PATH_BYTES: usize = 4000;
const MAX_NAME_BYTES: usize = 300;
const MAX_VERSION_BYTES: usize = 128;
pub const UNKNOWN: &str = "?";

/// The parts of a path, as the laxest server would read them.
pub struct Path(Vec<String>);

impl Path {
    pub fn of(raw: &str) -> Result<Self> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let decoded = decode(&decode(raw));
        let parts = decoded.split(['/', '\\']).filter_map(|part| part.split([';', '?', '#', '\0']).next());
        let parts = Vec::from_iter(parts.map(str::trim).filter(|part| !part.is_empty()).map(str::to_owned));
        match raw.len() <= MAX_PATH_BYTES && !parts.iter().any(|part| part == "." || part == "..") {
            true => Ok(Self(parts)),
            false => Err(Error::new(format!("the path has `.` or `..` in it, or over {MAX_PATH_BYTES} bytes"))),
        }
    }

    /// The same for all spellings. A box cannot make two paths share it.
    pub fn digest(&self) -> u64 {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        KEY.hash_one(&self.0)
    }

    pub fn parts(&self) -> Vec<&str> {
        self.0.iter().map(String::as_str).collect()
    }

    /// The parts that follow `place`, if this path on `host` is there.
    pub fn beneath(&self, host: &Host, place: &Url) -> Option<Vec<&str>> {
        let start =
            Self::of(place.path()).ok().filter(|_| place.host_str().and_then(Host::parse).as_ref() == Some(host))?.0;
        let has_start =
            start.len() <= self.0.len() && start.iter().zip(&self.0).all(|(a, b)| a.eq_ignore_ascii_case(b));
        has_start.then(|| self.parts().split_off(start.len()))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Download {
    pub kind: Kind,
    pub name: String,
    pub version: String,
    /// What its registry's metadata has a date for: the version, or on PyPI the file. `None` for a file of no known package.
    pub key: Option<String>,
}

fn is_word(text: &str, max_bytes: usize, marks: &str) -> bool {
    (1..=max_bytes).contains(&text.len())
        && text.bytes().all(|it| it.is_ascii_alphanumeric() || marks.contains(char::from(it)))
}

pub fn is_name(text: &str) -> bool {
    is_word(text, MAX_NAME_BYTES, "@/._-~!*'()+")
}

impl Download {
    pub fn new(kind: Kind, name: &str, version: &str) -> Option<Self> {
        let is_plain = is_name(name) && is_word(version, MAX_VERSION_BYTES, "._-+!");
        is_plain.then(|| Self {
            kind,
            name: name.to_owned(),
            version: version.to_owned(),
            key: Some(version.to_owned()),
        })
    }

    pub fn unknown(kind: Kind, parts: &[&str]) -> Self {
        let encoded = |part: &&str| part.escape_default().to_string().replace(' ', "%20");
        let name = parts.iter().map(|part| format!("/{}", encoded(part))).collect();
        Self { kind, name, version: UNKNOWN.to_owned(), key: None }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Listing {
    /// The versions of the package with this name.
    Versions(String),
    /// Cargo's `config.json`.
    Settings,
}

pub enum Target<'a> {
    /// What it is to each registry that it may belong to. It must pass as all of them.
    Download(Vec<(Download, Vec<&'a Watched>)>),
    Listing(&'a Watched, Listing),
    Other,
}

impl<'a> Target<'a> {
    pub fn of(here: &[&'a Watched], host: &Host, path: &Path) -> Self {
        let inside = |watched: &Watched| path.beneath(host, &watched.registry.url.0);
        let parts = path.parts();
        let download = |watched: &&Watched| match watched.registry.kind {
            Kind::Npm => npm::download(&parts, inside(watched).as_deref()),
            Kind::Pypi => pypi::download(&parts),
            Kind::Cargo => {
                let of_files = |place: &Url| place.path() != "/" && path.beneath(host, place).is_some();
                cargo::download(&parts, inside(watched).as_deref(), watched.places[1..].iter().any(of_files))
            }
            Kind::Go => go::download(&parts, inside(watched).as_deref()),
        };
        let mut claims = Vec::from_iter(here.iter().filter_map(|it| Some((download(it)?, *it, inside(it).is_some()))));
        let all = claims.clone();
        // Python's files are known by their ending alone, which the other kinds share.
        claims.retain(|(own, _, is_inside)| {
            let outranks = |(other, _, is_inside): &(Download, _, bool)| match other.kind == own.kind {
                true => *is_inside,
                false => own.kind == Kind::Pypi,
            };
            *is_inside || !all.iter().any(outranks)
        });
        let mut downloads: Vec<(Download, Vec<&Watched>)> = Vec::new();
        for (download, watched, _) in claims {
            match downloads.iter_mut().find(|(other, _)| *other == download) {
                Some((_, from)) => from.push(watched),
                None => downloads.push((download, vec![watched])),
            }
        }
        if !downloads.is_empty() {
            return Self::Download(downloads);
        }
        let mut nearest = here.to_vec();
        nearest.sort_by_key(|watched| inside(watched).map(|rest| rest.len()));
        let listing = |watched: &&'a Watched| {
            let rest = inside(watched)?;
            let listing = match watched.registry.kind {
                Kind::Cargo if rest == ["config.json"] => Listing::Settings,
                Kind::Cargo => Listing::Versions(cargo::listed(&rest)?),
                Kind::Npm => Listing::Versions(npm::name_of(&rest)?),
                Kind::Pypi => Listing::Versions(pypi::listed(&rest)?),
                Kind::Go => Listing::Versions(go::listed(&rest)?),
            };
            Some(Self::Listing(watched, listing))
        };
        nearest.iter().find_map(listing).unwrap_or(Self::Other)
    }

    pub fn kind(&self) -> Option<Kind> {
        match self {
            Self::Download(all) => all.first().map(|(download, _)| download.kind),
            Self::Listing(watched, _) => Some(watched.registry.kind),
            Self::Other => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::definition::quarantine::Registry;

    fn target(kind: Kind, path: &str) -> String {
        let registry = Registry { kind, url: "https://a.test/r".parse().unwrap() };
        let watched = Watched {
            has_answered: true,
            places: vec![registry.url.0.clone(), "https://a.test/dl".parse().unwrap()],
            registry,
        };
        match Path::of(path).map(|path| Target::of(&[&watched], &Host::parse("a.test").unwrap(), &path)) {
            Ok(Target::Download(all)) => format!("{} {}", all[0].0.name, all[0].0.version),
            Ok(Target::Listing(_, Listing::Versions(name))) => format!("list {name}"),
            Ok(_) => "other".to_owned(),
            Err(_) => "refused".to_owned(),
        }
    }

    #[test]
    fn a_file_is_known_in_every_spelling() {
        for (kind, path, expected) in [
            (Kind::Npm, "/r/left-pad/-/left-pad-1.0.0-rc.1.tgz", "left-pad 1.0.0-rc.1"),
            (Kind::Npm, "/other//@a%2fb/-/@a/b-1.0.0.t%2567z;x/", "@a/b 1.0.0"),
            (Kind::Npm, "/r/download/@a/b/1.0.0/0a1b", "@a/b 1.0.0"),
            (Kind::Npm, "/r/old/-/young-1.0.0.tgz", "/r/old/-/young-1.0.0.tgz ?"),
            (Kind::Npm, "/r/a/-/a-1.0.0.tgz/x", "/r/a/-/a-1.0.0.tgz/x ?"),
            (Kind::Npm, "/r/a/-/a-1.0.0.tgz/%2e%2e/x", "refused"),
            (Kind::Npm, "/R/@a%2Fb", "list @a/b"),
            (Kind::Npm, "/r/-/npm/v1/keys", "other"),
            (Kind::Npm, "/r/a/1.0.0", "other"),
            (Kind::Npm, "/tarballs/a-b-1.0.0.tgz", "a-b 1.0.0"),
            (Kind::Npm, "/r/a/-/a-2.0.0.tgz/a-1.0.0.tgz", "/r/a/-/a-2.0.0.tgz/a-1.0.0.tgz ?"),
            (Kind::Pypi, "/p/ab/Foo_Bar-1.0%2Bcpu-py3-none-any.whl", "foo-bar 1.0+cpu"),
            (Kind::Pypi, "/p/py-3to2-1.0.tar.gz", "py-3to2 1.0"),
            (Kind::Pypi, "/p/a-1.0-py3-none-any.whl.metadata", "other"),
            (Kind::Pypi, "/node/node-v22.1.0.tar.gz", "other"),
            (Kind::Pypi, "/r/Foo.Bar/", "list foo-bar"),
            (Kind::Cargo, "/api/v1/crates/a_b/1.0.0+x/download", "a_b 1.0.0+x"),
            (Kind::Cargo, "/c/md-5/md-5-1.0.0-rc.1.crate", "md-5 1.0.0-rc.1"),
            (Kind::Cargo, "/dl/a/1.0.0", "a 1.0.0"),
            (Kind::Cargo, "/dl/0a1b", "/dl/0a1b ?"),
            (Kind::Cargo, "/r/do/wn/download", "list download"),
            (Kind::Go, "/r/a.test/!big/@v/v1.0.0.zip", "a.test/Big v1.0.0"),
            (Kind::Go, "/other/a.test/b/@v/v1.0.0.zip", "/other/a.test/b/@v/v1.0.0.zip ?"),
            (Kind::Go, "/r/a.test/b/@v/v1.0.0.mod", "other"),
            (Kind::Go, "/r/a.test/b/@v/list", "list a.test/b"),
        ] {
            assert_eq!(target(kind, path), expected, "{path}");
        }
    }
}
