//! When a file was published. A lockfile leads straight to the file, and then the gate asks the registry itself.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::SystemTime;

use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, StatusCode, Uri};

use super::buffer::Buffer;
use super::listing::ask_for_dates;
use super::target::{Download, Listing, Path};
use super::{Gate, cargo, go, npm};
use crate::definition::quarantine::{Kind, Registry};
use crate::error::{Context as _, Error, Result};
use crate::gate::http::Origin;
use crate::gate::http::body::Decoder;
use crate::gate::policy::Watched;
use crate::sync::lock;

/// For each of two generations.
const MAX_DATES: usize = 300_000;
const MAX_REDIRECTS: usize = 3;
/// Of a download's headers, these say nothing about who asks.
const ABOUT_THE_FILE: [&str; 6] =
    ["if-none-match", "if-modified-since", "if-match", "if-unmodified-since", "upgrade", "connection"];

#[derive(Clone, Copy)]
pub struct Dated {
    pub date: Option<SystemTime>,
    /// The digest of the file's path, if the metadata has one.
    pub path: Option<u64>,
}

/// In rising order of what the registries have said.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Published {
    /// No registry lists the file, or one cannot be asked. A box can bring that about.
    Unknown,
    Undated,
    At(SystemTime),
}

impl Published {
    pub fn date(self) -> Option<SystemTime> {
        if let Self::At(date) = self { Some(date) } else { None }
    }
}

type Generation = HashMap<blake3::Hash, Dated>;

#[derive(Default)]
pub struct Dates {
    /// The newer and the older, by digest, so that long names take no more room.
    known: Mutex<[Generation; 2]>,
    /// What the box last showed to each registry, whose files may be on a host that it shows nothing.
    logins: Mutex<HashMap<Registry, HeaderValue>>,
}

fn digest(registry: &Registry, name: &str, key: &str) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    [registry.url.0.as_str(), name, key].iter().for_each(|part| _ = hasher.update(part.as_bytes()).update(&[0]));
    hasher.finalize()
}

impl Dates {
    pub fn note(&self, registry: &Registry, name: &str, dates: Vec<(Box<str>, Dated)>) {
        let ([newer, older], name) = (&mut *lock(&self.known), spelled(registry, name));
        if newer.len() + dates.len() > MAX_DATES {
            *older = std::mem::take(newer);
        }
        newer.extend(dates.into_iter().map(|(key, date)| (digest(registry, &name, &key), date)));
    }

    /// `None` if the file is not known to be listed.
    fn get(&self, registry: &Registry, name: &str, key: &str) -> Option<Dated> {
        let digest = digest(registry, &spelled(registry, name), key);
        lock(&self.known).iter().find_map(|generation| generation.get(&digest).copied())
    }

    pub fn note_login(&self, registry: &Registry, headers: &HeaderMap) {
        lock(&self.logins).extend(headers.get(header::AUTHORIZATION).map(|login| (registry.clone(), login.clone())));
    }
}

/// Cargo's index has names in lower case, and its downloads do not.
fn spelled(registry: &Registry, name: &str) -> String {
    if registry.kind == Kind::Cargo { name.to_ascii_lowercase() } else { name.to_owned() }
}

pub fn path_of(kind: Kind, listing: &Listing) -> Option<String> {
    match (kind, listing) {
        (_, Listing::Settings) => Some("config.json".to_owned()),
        (Kind::Npm, Listing::Versions(name)) => Some(name.replace('/', "%2f")),
        (Kind::Pypi, Listing::Versions(name)) => Some(format!("{name}/")),
        (Kind::Cargo, Listing::Versions(name)) => cargo::path_of(name),
        (Kind::Go, _) => None,
    }
}

/// Whether a request is for the very page that the gate would fetch itself.
pub fn is_exactly(registry: &Registry, listing: &Listing, to: &Origin, uri: &Uri) -> bool {
    let plain = |path: &str| path.trim_end_matches('/').replace("%2F", "/").replace("%2f", "/").replace("%40", "@");
    let own = path_of(registry.kind, listing).map(|path| plain(&format!("{}{path}", registry.url.0.path())));
    Origin::of(&registry.url.0).as_ref() == Some(to) && uri.query().is_none() && own == Some(plain(uri.path()))
}

impl Gate<'_> {
    /// The latest date that any of the registries gives it.
    pub(super) async fn published(&self, download: &Download, from: &[&Watched], asked: &Parts) -> Published {
        let mut latest = Published::Unknown;
        for watched in from {
            let date = self.date_at(watched, download, asked).await.inspect_err(|why| {
                let Download { name, version, .. } = download;
                self.context().log.event(
                    "package",
                    "undated",
                    &format!("{name} {version} at {}: {why}", watched.registry.url),
                );
            });
            let Ok(date) = date else { return Published::Unknown };
            latest = latest.max(date);
        }
        latest
    }

    async fn date_at(&self, watched: &Watched, download: &Download, asked: &Parts) -> Result<Published> {
        let (Download { kind, name, version, key: Some(key) }, registry) = (download, &watched.registry) else {
            return Ok(Published::Unknown);
        };
        let dates = &self.memory().dates;
        if dates.get(registry, name, key).is_none() {
            let listing = Listing::Versions(name.clone());
            let path = path_of(*kind, &listing).unwrap_or_else(|| go::info_path(name, key));
            let Some(buffer) = self.fetch(registry, &path, &asked.headers).await? else {
                return Ok(Published::Unknown);
            };
            if *kind == Kind::Go {
                let dated = Dated { date: buffer.text().and_then(go::date), path: None };
                dates.note(registry, name, vec![(key.as_str().into(), dated)]);
            } else {
                self.take_in(watched, &listing, buffer, None, true).await?;
            }
        }
        // Another registry on the same host may have another file of that name.
        let (path, usual) = (
            Path::of(asked.uri.path())?.digest(),
            format!("{}{}", registry.url.0.path(), npm::usual_path(name, version)),
        );
        let is_usual = *kind == Kind::Npm && Path::of(&usual)?.digest() == path;
        Ok(dates
            .get(registry, name, key)
            .filter(|it| is_usual || it.path.is_none_or(|named| named == path))
            .map_or(Published::Unknown, |it| it.date.map_or(Published::Undated, Published::At)))
    }

    /// `None` if the registry has no such thing. `headers` are those that the box has sent to this connection's host.
    pub(super) async fn fetch(&self, registry: &Registry, path: &str, headers: &HeaderMap) -> Result<Option<Buffer>> {
        let mut url = registry.url.0.join(&format!("./{path}")).context("the name makes no URL")?;
        let home = Origin::of(&url);
        for _ in 0..=MAX_REDIRECTS {
            let to = Origin::of(&url).ok_or_else(|| Error::new("the registry leads to no web address"))?;
            let request = Request::get(&url[url::Position::BeforePath..url::Position::AfterQuery]).body(());
            let mut head = request.context("the name makes no URL")?.into_parts().0;
            if to == self.connection.to {
                head.headers.clone_from(headers);
                ABOUT_THE_FILE.iter().for_each(|name| drop(head.headers.remove(*name)));
            }
            if let Some(login) = lock(&self.memory().dates.logins).get(registry).filter(|_| home.as_ref() == Some(&to))
            {
                head.headers.entry(header::AUTHORIZATION).or_insert(login.clone());
            }
            head.headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static("litterbox"));
            head.headers.insert(header::HOST, to.to_string().try_into().context("the name makes no URL")?);
            ask_for_dates(registry.kind, &mut head);
            let (head, body) = self.send(&to, head).await?.into_parts();
            match (head.status, head.headers.get(header::LOCATION).and_then(|next| url.join(next.to_str().ok()?).ok()))
            {
                (StatusCode::OK, _) => {
                    return Buffer::read(body, Decoder::for_response(&head.headers)?).await.map(Some);
                }
                (StatusCode::NOT_FOUND | StatusCode::GONE, _) => return Ok(None),
                (status, Some(next)) if status.is_redirection() && (next.scheme() == "https" || !to.is_tls) => {
                    url = next
                }
                (status, _) => return Err(Error::new(format!("the registry answers {status}"))),
            }
        }
        Err(Error::new("the registry redirects too often"))
    }
}
