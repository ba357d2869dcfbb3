//! The package gate: keeps young versions from resolvers, and holds their downloads and all publishing for a prompt.
//!
//! Only the check of a download protects the box. Changing the metadata spares the user most prompts.

mod buffer;
mod cargo;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod go;
mod hold;
mod json;
mod listing;
mod lookup;
mod malicious;
mod npm;
pub mod places;
mod publish;
mod pypi;
pub mod record;
mod target;
mod version;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};

use self::listing::Judge;
use self::target::{Download, Target};
use super::Notice;
use super::http::body::{self, Body};
use super::http::{self, Connection, Forward, method};
use super::policy::{Quarantine, Watched};
use crate::definition::quarantine::Kind;
use crate::error::{Context as _, Error, ErrorKind, Result};
use crate::host::installed::Package;
use crate::protocol::rate::Rate;
use crate::sync::lock;
use crate::text;

const MAX_REMEMBERED_ENTRIES: usize = 50_000;
const MAX_REASON_CHARS: usize = 1000;
const TIME_PER_HINT: Duration = Duration::from_secs(300);
const MAX_WAIT_FOR_METADATA: Duration = Duration::from_secs(300);
/// Some servers take the path or the host from these.
const OTHER_TARGETS: [&str; 5] =
    ["x-original-url", "x-rewrite-url", "x-forwarded-host", "x-forwarded-prefix", "forwarded"];

/// What the gate keeps between connections.
#[derive(Default)]
pub struct Memory {
    dates: lookup::Dates,
    holds: hold::Holds,
    malicious: malicious::Cache,
    probes: places::Probes,
    hints: Hints,
    held_back: Mutex<HashSet<blake3::Hash>>,
    /// What is in the box's list of packages already. It is read at the first download.
    logged: Mutex<Option<HashSet<String>>>,
}

struct Hints(Rate);

impl Default for Hints {
    fn default() -> Self {
        Self(Rate::new(1, TIME_PER_HINT))
    }
}

/// One request's way to the registries.
#[derive(Clone, Copy)]
struct Gate<'a> {
    connection: &'a Connection,
    quarantine: &'a Quarantine,
    forward: Forward,
}

pub fn report(Connection { context, to, .. }: &Connection, why: &Error) -> String {
    let line = format!("{to}, which has packages: {why}");
    context.log.event("package", "failed", &line);
    context.tell_user(None, &line);
    line
}

pub async fn answer(connection: &Connection, request: Request<Body>, forward: Forward) -> Result<Response<Body>> {
    let (policy, to) = (connection.context.network.policy(), &connection.to);
    let here = Vec::from_iter(policy.registries().filter(|watched| watched.is_at(&to.host, to.port)));
    let (Some(quarantine), Some(first)) = (&policy.quarantine, here.first()) else {
        return forward(connection, to, request).await;
    };
    let (gate, (mut head, body)) = (Gate { connection, quarantine, forward }, request.into_parts());
    OTHER_TARGETS.iter().for_each(|name| drop(head.headers.remove(*name)));
    let path = target::Path::of(head.uri.path()).map_err(|why| why.kind(ErrorKind::Refused))?;
    let target = Target::of(&here, &to.host, &path);
    let kind = target.kind().unwrap_or(first.registry.kind);
    let answered = async {
        let writes = method::writing(&head).is_some();
        // Some servers send a file whatever the method is.
        let mut fetched = Vec::new();
        match &target {
            Target::Download(all) if head.method != Method::HEAD && !publish::is_upload(&head) => {
                for (download, from) in all {
                    fetched.push(gate.admit(download, from, &head).await?);
                }
            }
            Target::Listing(watched, wanted) if !writes && head.method == Method::GET => {
                return gate.listing(watched, wanted, head).await;
            }
            _ => {}
        }
        let request = match writes {
            true => {
                publish::approve(connection, &here, &path, matches!(target, Target::Download(_)), head, body).await?
            }
            false => Request::from_parts(head, body),
        };
        let response = forward(connection, to, request).await?;
        if response.status().is_success() || response.status().is_redirection() {
            fetched.iter().try_for_each(|package| gate.log(package))?;
        }
        Ok(response)
    };
    match answered.await {
        Err(why @ Error { kind: ErrorKind::Refused, .. }) => Ok(refusal(connection, kind, &why)),
        other => other,
    }
}

/// Each package manager shows another part of a response.
fn refusal(Connection { context, .. }: &Connection, kind: Kind, why: &Error) -> Response<Body> {
    context.log.event("package", "refused", &why.to_string());
    context.tell_user(None, &why.to_string());
    let line = format!("litterbox: {}", text::line(&why.to_string(), MAX_REASON_CHARS));
    let (media, text) = match kind {
        Kind::Npm => ("application/json", serde_json::json!({ "error": line }).to_string()),
        Kind::Pypi => ("application/problem+json", serde_json::json!({ "title": line, "status": 403 }).to_string()),
        Kind::Cargo | Kind::Go => ("text/plain; charset=utf-8", format!("{line}\n")),
    };
    let mut response = http::response(StatusCode::FORBIDDEN, media, text);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if let Ok(reason) = ReasonPhrase::try_from(line) {
        response.extensions_mut().insert(reason);
    }
    response
}

impl Gate<'_> {
    fn memory(&self) -> &Memory {
        &self.connection.context.packages
    }

    async fn judge(&self, kind: Kind, name: &str) -> Result<Judge> {
        let context = &self.connection.context;
        let malicious = self.memory().malicious.of(context).await.map_err(|why| why.kind(ErrorKind::Refused))?;
        let is_exempt = self.quarantine.exempt.iter().any(|exempt| exempt.covers(kind, name));
        Ok(Judge {
            kind,
            name: name.to_owned(),
            now: SystemTime::now(),
            time: (!is_exempt).then_some(self.quarantine.time),
            allowed: self.memory().holds.allowed_versions(kind, name),
            malicious,
        })
    }

    /// Returns once the box may have the file.
    async fn admit(&self, download: &Download, from: &[&Watched], head: &Parts) -> Result<Package> {
        let (Download { kind, name, version, .. }, to) = (download, &self.connection.to);
        self.memory().holds.note_download();
        let judge = self.judge(*kind, name).await?;
        if let Some(why) = judge.malice(version) {
            return Err(Error::new(format!("{name} {version} {why}")).kind(ErrorKind::Refused));
        }
        if judge.time.is_some() {
            let published = self.published(download, from, head).await;
            if published.date().is_none_or(|published| judge.is_young(published)) {
                let wish = hold::Wish { download: download.clone(), published, host: to.to_string() };
                hold::ask(&self.connection.context, wish).await.map_err(|why| why.kind(ErrorKind::Refused))?;
            }
        }
        Ok(Package { kind: kind.to_string(), name: name.clone(), version: version.clone(), host: to.to_string() })
    }

    fn log(&self, package: &Package) -> Result<()> {
        let (log, line, mut logged) = (&self.connection.context.log, package.to_string(), lock(&self.memory().logged));
        let logged = match &mut *logged {
            Some(logged) => logged,
            unread => unread
                .insert(log.packages()?.into_iter().rev().take(MAX_REMEMBERED_ENTRIES).map(|it| it.message).collect()),
        };
        if !logged.contains(&line) {
            log.package(&line)?;
            logged.extend((logged.len() < 2 * MAX_REMEMBERED_ENTRIES).then_some(line));
        }
        Ok(())
    }

    /// A resolver that finds no version cannot say why. Each install asks again, so one line for a version is enough.
    fn log_held_back(&self, name: &str, why: &str) {
        let (version, mut logged) = (why.split(' ').next().unwrap_or_default(), lock(&self.memory().held_back));
        if self.memory().hints.0.try_pass() {
            let line =
                format!("the quarantine hides new versions, such as {name} {version}; `litterbox log` names them");
            (self.context().notify)(
                None,
                Notice { line: text::line(&line, MAX_REASON_CHARS), may_go_to_desktop: false },
            );
        }
        if logged.len() < MAX_REMEMBERED_ENTRIES && logged.insert(blake3::hash(format!("{name} {version}").as_bytes()))
        {
            self.context().log.event("package", "withheld", &format!("{name} {why}"));
        }
    }

    async fn send(&self, to: &http::Origin, head: Parts) -> Result<Response<Body>> {
        let sent = (self.forward)(self.connection, to, Request::from_parts(head, body::of("")));
        tokio::time::timeout(MAX_WAIT_FOR_METADATA, sent).await.context("the registry does not answer")?
    }

    fn context(&self) -> &Arc<super::Context> {
        &self.connection.context
    }
}
