//! Asks before anything is published to a registry, or changed there.
//!
//! Reads hostile input. Beneath a registry's URL, whatever is not known to be a read is asked about.

use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use hyper::http::request::Parts;
use hyper::{Method, Request};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::buffer::Buffer;
use super::json::{Object, Text};
use super::npm;
use super::target::Path;
use crate::approval::{self, Point};
use crate::definition::quarantine::Kind;
use crate::error::{Error, ErrorKind, Result};
use crate::gate::http::body::{Body, Decoder, Peek};
use crate::gate::http::{Connection, Meaning, method, values};
use crate::gate::policy::Watched;

/// What names a package comes before its file. A description can be long.
const MAX_START_BYTES: usize = 2 << 20;
const MAX_SHOWN_BYTES: usize = 400;

/// A server stores the body of such a request, and sends no file in return.
pub fn is_upload(head: &Parts) -> bool {
    matches!(head.method, Method::PUT | Method::DELETE) && method::overrides(head).is_empty()
}

/// Audits and logins.
fn changes_no_package(head: &Parts, inside: &[&str]) -> bool {
    method::overrides(head).is_empty()
        && match inside {
            ["-", "npm", "v1", "security", ..] | ["-", "v1", "login"] => head.method == Method::POST,
            ["-", "user", user] => head.method == Method::PUT && user.starts_with("org.couchdb.user:"),
            _ => false,
        }
}

#[derive(Deserialize)]
struct NpmUpload<'a> {
    #[serde(borrow)]
    name: Text<'a>,
    #[serde(borrow)]
    versions: Object<'a, IgnoredAny>,
    #[serde(rename = "_attachments")]
    _files: IgnoredAny,
}

fn npm_upload(json: &str, parts: &[&str]) -> Option<String> {
    let NpmUpload { name: Text(name), versions, .. } = serde_json::from_str(json).ok()?;
    let in_path = [2, 1].into_iter().find_map(|count| npm::name_of(parts.get(parts.len().checked_sub(count)?..)?))?;
    (in_path == name).then(|| format!("{name} {}", Vec::from_iter(versions.0.iter().map(|(it, _)| &*it.0)).join(", ")))
}

#[derive(Deserialize)]
struct CargoUpload {
    name: String,
    vers: String,
}

fn cargo_upload(start: &[u8]) -> Option<String> {
    let (length, rest) = start.split_first_chunk()?;
    let CargoUpload { name, vers } = serde_json::from_slice(rest.get(..u32::from_le_bytes(*length) as usize)?).ok()?;
    Some(format!("{name} {vers}"))
}

/// A server checks that the name of the file fits the form, so a later field cannot make it another package.
fn python_upload(start: &[u8], boundary: &str) -> Option<String> {
    let form = String::from_utf8_lossy(start);
    let fields = Vec::from_iter(form.split(&format!("--{boundary}")).filter_map(|field| field.split_once("\r\n\r\n")));
    let named = |name: &str| fields.iter().find(|(head, _)| head.contains(&format!("; name=\"{name}\"")));
    let file = named("content")?.0.split_once("filename=\"")?.1.split('"').next()?;
    Some(format!("{} {} ({file})", named("name")?.1.trim(), named("version")?.1.trim()))
}

/// Returns a request that writes, once it may go out.
pub async fn approve(
    connection: &Connection,
    here: &[&Watched],
    path: &Path,
    mut head: Parts,
    body: Body,
) -> Result<Request<Body>> {
    let (Connection { context, to, .. }, parts, media) =
        (connection, path.parts(), values(&head.headers, CONTENT_TYPE));
    let has = |kind| here.iter().any(|watched| watched.registry.kind == kind);
    let inside = Vec::from_iter(
        here.iter().filter_map(|it| Some((it.registry.kind, path.beneath(&to.host, &it.registry.url.0)?))),
    );
    if inside.iter().any(|(kind, rest)| *kind == Kind::Npm && changes_no_package(&head, rest)) {
        head.extensions.insert(Meaning::Reads);
        return Ok(Request::from_parts(head, body));
    }
    let is_of_crates = has(Kind::Cargo) && parts.join("/").to_ascii_lowercase().contains("api/v1/crates");
    let is_form = has(Kind::Pypi) && media.contains("multipart/");
    // One server may take uploads at another path than its downloads.
    let may_be_npms =
        has(Kind::Npm) && method::writing(&head).is_some_and(|it| it.contains("PUT")) && media.contains("json");
    let mut must_ask = !inside.is_empty() || is_of_crates || is_form || (has(Kind::Npm) && parts.contains(&"npm"));
    let (published, body) = if may_be_npms && !is_of_crates {
        let buffer = Buffer::read(body, Decoder::Plain).await.map_err(|why| why.within("cannot read the upload"))?;
        let published = buffer.text().and_then(|json| npm_upload(json, &parts));
        must_ask |= published.is_some()
            || head.headers.contains_key(CONTENT_ENCODING)
            || buffer.text().is_some_and(|it| it.contains("_attachments"));
        (published, buffer.into_body())
    } else {
        let mut body = Peek::new(body);
        let boundary = head
            .headers
            .get(CONTENT_TYPE)
            .and_then(|it| Some(it.to_str().ok()?.split_once("boundary=")?.1.trim_matches('"')));
        let published = match boundary {
            _ if is_of_crates && parts.last() == Some(&"new") => cargo_upload(body.start(MAX_START_BYTES).await?),
            Some(boundary) if is_form => python_upload(body.start(MAX_START_BYTES).await?, boundary),
            _ => None,
        };
        (published, body.into_body())
    };
    if must_ask {
        let unnamed = || format!("{} {to}{}, a package registry", method::writing(&head).unwrap_or_default(), head.uri);
        let action = published.map_or_else(unnamed, |package| format!("publish {package} to {to}"));
        if action.len() > MAX_SHOWN_BYTES {
            return Err(Error::new("the request to change the registry is too long to show").kind(ErrorKind::Refused));
        }
        let points = vec![Point::says(format!("It wants to {action}"))];
        let request = approval::Request::new(&context.name, "publish", action, None).briefly("publish", points);
        context.require(None, request, None).await.map_err(|why| why.kind(ErrorKind::Refused))?;
        head.extensions.insert(Meaning::ApprovedWrite);
    }
    Ok(Request::from_parts(head, body))
}
