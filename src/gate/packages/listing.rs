//! A package's list of versions, on its way from a registry to the box.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use tokio::sync::Semaphore;
use url::Url;

use super::buffer::Buffer;
use super::json::MAX_ENTRIES;
use super::lookup::{self, Dated};
use super::malicious::Malicious;
use super::target::{Download, Listing, Path};
use super::{Gate, cargo, npm, places, pypi, version};
use crate::definition::quarantine::Kind;
use crate::error::{Context as _, Error, Result};
use crate::gate::http::body::{self, Body, Decoder};
use crate::gate::http::values;
use crate::gate::policy::Watched;
use crate::text;

const MAX_KEY_BYTES: usize = 400;
/// Go's list has no dates, so each costs a request.
const MAX_GO_LOOKUPS: usize = 30;
/// A smaller one is read sooner than it is handed to a thread.
const MAX_BYTES_READ_IN_PLACE: usize = 256 << 10;

/// Which versions of one package a resolver should not see.
pub struct Judge {
    pub kind: Kind,
    pub name: String,
    pub now: SystemTime,
    /// `None` for an exempt package.
    pub time: Option<Duration>,
    pub allowed: Vec<String>,
    pub malicious: Arc<Malicious>,
}

impl Judge {
    pub fn is_young(&self, published: SystemTime) -> bool {
        self.time.is_some_and(|time| !self.now.duration_since(published).is_ok_and(|age| age >= time))
    }

    /// Completes "NAME VERSION …".
    pub fn malice(&self, version: &str) -> Option<String> {
        self.malicious.entry_for(self.kind, &self.name, version).map(|id| format!("is listed as malicious in {id}"))
    }

    /// Completes "NAME VERSION …". A version with no date stays, and its download asks.
    pub fn objection(&self, version: &str, published: Option<SystemTime>) -> Option<String> {
        let young = published.filter(|date| self.is_young(*date) && !self.allowed.iter().any(|it| it == version));
        let waits =
            |(date, time)| format!("was published {}, and the quarantine is {}", text::ago(date), text::rounded(time));
        self.malice(version).or_else(|| young.zip(self.time).map(waits))
    }

    #[cfg(any(test, feature = "fuzz"))]
    pub fn of_days(kind: Kind, days: u64) -> Self {
        let (now, time) = (SystemTime::now(), Some(Duration::from_secs(days * 86_400)));
        Self { kind, name: "a".to_owned(), now, time, allowed: Vec::new(), malicious: Arc::default() }
    }
}

/// What a registry's metadata says.
#[derive(Default)]
pub struct Read {
    /// By the `key` of a download.
    pub dates: Vec<(Box<str>, Dated)>,
    /// Where its files are.
    pub places: BTreeSet<Url>,
    /// The metadata for the box, if that differs.
    pub changed: Option<Vec<u8>>,
    /// Why a version was kept from the resolver, for the log: the newest, if there are several.
    pub held_back: Option<String>,
    last_origin: String,
}

impl Read {
    pub fn add(&mut self, key: &str, date: Option<SystemTime>, file: Option<&str>) {
        let path = file.and_then(|url| url.split_once("://")?.1.split_once('/')?.1.split(['?', '#']).next());
        let path = path.and_then(|path| Path::of(path).ok()).map(|path| path.digest());
        self.dates.extend((key.len() <= MAX_KEY_BYTES).then(|| (key.into(), Dated { date, path })));
        file.iter().for_each(|url| self.add_place(url));
    }

    /// Only its host counts.
    pub fn add_place(&mut self, url: &str) {
        let end = url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at);
        if url[..end] != self.last_origin && self.places.len() <= places::MAX_FOR_A_REGISTRY {
            url[..end].clone_into(&mut self.last_origin);
            let whole =
                if url.starts_with("//") { format!("https:{}", self.last_origin) } else { self.last_origin.clone() };
            self.places.extend(whole.parse());
        }
    }

    pub fn of(kind: Kind, listing: &Listing, text: &str, judge: Option<&Judge>) -> Option<Self> {
        match (kind, listing) {
            (_, Listing::Settings) => cargo::read_settings(text),
            (Kind::Npm, _) => npm::read(text, judge),
            (Kind::Pypi, _) => pypi::read(text, judge),
            (Kind::Cargo, _) => cargo::read(text, judge),
            (Kind::Go, _) => None,
        }
    }
}

pub fn ask_for_dates(kind: Kind, head: &mut Parts) {
    let accepted = match kind {
        Kind::Npm => Some(npm::FULL_METADATA),
        Kind::Pypi => Some(pypi::JSON_IF_POSSIBLE),
        Kind::Cargo | Kind::Go => None,
    };
    accepted.iter().for_each(|it| drop(head.headers.insert(header::ACCEPT, HeaderValue::from_static(it))));
    head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
    for name in [header::RANGE, header::IF_RANGE, header::CONTENT_LENGTH, header::TRANSFER_ENCODING] {
        head.headers.remove(name);
    }
}

/// Large ones take turns, so that only one has a second copy in memory.
async fn work_on<T: Send + 'static>(
    buffer: Buffer,
    work: impl FnOnce(&str) -> Option<T> + Send + 'static,
) -> Result<(Buffer, Option<T>)> {
    static TURN: Semaphore = Semaphore::const_new(1);
    let is_small = buffer.as_ref().len() <= MAX_BYTES_READ_IN_PLACE;
    let run = move || {
        let result = buffer.text().and_then(work);
        (buffer, result)
    };
    if is_small {
        return Ok(run());
    }
    let turn = TURN.acquire().await;
    Ok(tokio::task::spawn_blocking(move || (run(), turn)).await.context("cannot read the metadata")?.0)
}

impl Gate<'_> {
    /// Notes its places, and its dates if it `is_the_registrys` own word. Returns whether it has changed too.
    pub(super) async fn take_in(
        &self,
        watched: &Watched,
        listing: &Listing,
        buffer: Buffer,
        judge: Option<Judge>,
        is_the_registrys: bool,
    ) -> Result<(Buffer, bool)> {
        let (kind, own) = (watched.registry.kind, listing.clone());
        let (mut buffer, read) = work_on(buffer, move |text| Read::of(kind, &own, text, judge.as_ref())).await?;
        let Some(Read { dates, places, changed, held_back, .. }) = read else { return Ok((buffer, false)) };
        if is_the_registrys && (!dates.is_empty() || !places.is_empty()) {
            places::learn(self.context(), watched, places)?;
        }
        if let Listing::Versions(name) = listing {
            self.memory().dates.note(&watched.registry, name, if is_the_registrys { dates } else { Vec::new() });
            held_back.iter().for_each(|why| self.log_held_back(name, why));
        }
        let is_changed = changed.is_some();
        if let Some(changed) = changed {
            buffer.replace(changed).await?;
        }
        Ok((buffer, is_changed))
    }

    pub(super) async fn listing(
        &self,
        watched: &Watched,
        listing: &Listing,
        mut head: Parts,
    ) -> Result<Response<Body>> {
        let (kind, reads_json) = (watched.registry.kind, values(&head.headers, header::ACCEPT).contains(pypi::JSON));
        self.memory().dates.note_login(&watched.registry, &head.headers);
        // npm writes such a document back, and so would unpublish what it lacks.
        let is_for_writing = head.uri.query().is_some_and(|query| query.contains("write=true"));
        let judge = match listing {
            Listing::Versions(name) if !is_for_writing => Some(self.judge(kind, name).await?),
            _ => None,
        };
        ask_for_dates(kind, &mut head);
        let (asked, response) = (head.clone(), self.send(&self.connection.to, head).await?);
        if response.status() != StatusCode::OK {
            return unpacked(response);
        }
        let (mut head, body) = response.into_parts();
        let too_much = |why: Error| why.within(format_args!("cannot read {:.200}", asked.uri.path()));
        let buffer = Buffer::read(body, Decoder::for_response(&head.headers)?).await.map_err(too_much)?;
        let (mut buffer, mut is_changed) = match judge {
            Some(judge) if kind == Kind::Go => self.go_list(watched, &judge, buffer, &asked).await?,
            // Under another spelling a server may send what a publisher wrote.
            judge => {
                let is_exact = lookup::is_exactly(&watched.registry, listing, &self.connection.to, &asked.uri);
                self.take_in(watched, listing, buffer, judge, is_exact).await?
            }
        };
        if !reads_json && values(&head.headers, header::CONTENT_TYPE).starts_with(pypi::JSON) {
            let page;
            (buffer, page) = work_on(buffer, pypi::as_html).await?;
            buffer
                .replace(page.ok_or_else(|| Error::new("the page is damaged, or too large to be made HTML"))?)
                .await?;
            head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
            is_changed = true;
        }
        // A cache in the box must not keep a version hidden once it has come of age.
        if is_changed {
            [header::ETAG, header::LAST_MODIFIED, header::EXPIRES]
                .iter()
                .for_each(|name| drop(head.headers.remove(name)));
            head.headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache, max-age=0"));
        }
        [header::CONTENT_ENCODING, header::TRANSFER_ENCODING].iter().for_each(|name| drop(head.headers.remove(name)));
        head.headers.insert(header::CONTENT_LENGTH, buffer.as_ref().len().into());
        Ok(Response::from_parts(head, buffer.into_body()))
    }

    /// Go takes the highest release, so only the versions down to the first old one matter.
    async fn go_list(
        &self,
        watched: &Watched,
        judge: &Judge,
        mut buffer: Buffer,
        asked: &Parts,
    ) -> Result<(Buffer, bool)> {
        let versions = buffer.text().unwrap_or_default().lines().filter_map(|line| line.split_whitespace().next());
        let mut versions =
            Vec::from_iter(versions.take(MAX_ENTRIES).filter_map(|it| Some((version::semantic(it)?, it))));
        // As Go ranks them.
        versions.sort_by_key(|(order, text)| {
            std::cmp::Reverse((!text.ends_with("+incompatible"), order.pre.is_empty(), order.clone()))
        });
        let (mut kept, mut is_settled) = (Vec::new(), judge.time.is_none());
        for (index, (_, version)) in versions.iter().enumerate() {
            let date =
                match Download::new(Kind::Go, &judge.name, version).filter(|_| !is_settled && index < MAX_GO_LOOKUPS) {
                    Some(download) => self.published(&download, &[watched], asked).await.date(),
                    None => None,
                };
            if let Some(why) = judge.objection(version, date) {
                self.log_held_back(&judge.name, &format!("{version} {why}"));
            } else {
                kept.push(format!("{version}\n"));
                is_settled = true;
            }
        }
        let is_changed = kept.len() < versions.len();
        if is_changed {
            buffer.replace(kept.concat().into_bytes()).await?;
        }
        Ok((buffer, is_changed))
    }
}

/// It was the gate that asked for gzip, and the box may not read that.
fn unpacked(response: Response<Body>) -> Result<Response<Body>> {
    let (mut head, packed) = response.into_parts();
    let decoder = Decoder::for_response(&head.headers)?;
    if matches!(decoder, Decoder::Plain) || head.status == StatusCode::NOT_MODIFIED {
        return Ok(Response::from_parts(head, packed));
    }
    [header::CONTENT_ENCODING, header::CONTENT_LENGTH].iter().for_each(|name| drop(head.headers.remove(name)));
    Ok(Response::from_parts(head, body::of_pieces(body::unpacked(packed, decoder))))
}
