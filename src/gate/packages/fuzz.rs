//! The fuzz target for a registry's paths and metadata.

use super::listing::{Judge, Read};
use super::target::{Listing, Path, Target};
use super::{pypi, version};
use crate::definition::quarantine::{Kind, Registry};
use crate::fuzz::texts;
use crate::gate::policy::Watched;
use crate::net::Host;

pub const REGISTRY: crate::fuzz::Target = crate::fuzz::Target { name: "registry", run, seeds };

fn run(input: &[u8]) {
    let (text, listing) = (String::from_utf8_lossy(input), Listing::Versions("a".to_owned()));
    assert!(version::compare(&text, &text).is_eq());
    let _ = (version::date(&text), pypi::as_html(&text), Read::of(Kind::Cargo, &Listing::Settings, &text, None));
    for kind in [Kind::Npm, Kind::Pypi, Kind::Cargo, Kind::Go] {
        let judge = Judge::of_days(kind, 3);
        if let Some(changed) = Read::of(kind, &listing, &text, Some(&judge)).and_then(|read| read.changed) {
            assert!(Read::of(kind, &listing, str::from_utf8(&changed).unwrap(), None).is_some());
        }
        let registry = Registry { kind, url: "https://a.test".parse().unwrap() };
        let watched = Watched { has_answered: true, places: vec![registry.url.0.clone()], registry };
        let Ok(path) = Path::of(&text) else { continue };
        if let Target::Download(all) = Target::of(&[&watched], &Host::Name("a.test".to_owned()), &path) {
            assert!(all.into_iter().all(|(it, _)| (it.name + &it.version).bytes().all(|byte| byte.is_ascii_graphic())));
        }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    texts(&[
        r#"{"dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"dist":{"tarball":"https://a.test/a"}}},"time":{"1.0.0":"2999-01-01T00:00:00Z"}}"#,
        r#"{"files":[{"filename":"a-1.tar.gz","url":"//b.test/a","hashes":{"md5":"0"},"upload-time":"2999-01-01T00:00:00-01:00"}]}"#,
        r#"{"vers":"1.0.0","pubtime":"2999-01-01T00:00:00Z","dl":"https://a.test/{crate}"}"#,
        "<a href='https://b.test/a-1-py3.whl#x'>",
        "/@a%2fb/-/b-1.0.0.tgz",
        "/!a/@v/v1.0.0.zip",
        "/crates/a/a-1.0.0.crate",
        "1!2.0rc1.post2+é",
    ])
}
