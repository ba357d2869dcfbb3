//! Asks before anything is published to a registry, or changed there.
//!
//! Reads hostile input. Beneath a registry's URL, whatever is not known to be a read is asked about.

use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use hyper::{Method, Request};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::buffer::Buffer;
use super::json::{Object, Raw, Text};
use super::npm;
use super::target::Path;
use crate::approval::{self, Point};
use crate::definition::quarantine::Kind;
use crate::error::{Error, ErrorKind, Result};
use crate::gate::http::body::{Body, Decoder, Peek};
use crate::gate::http::{Connection, method, values};
use crate::gate::policy::Watched;
use crate::text;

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
    #[serde(borrow, default, rename = "_attachments")]
    files: Object<'a, IgnoredAny>,
}

fn npm_upload(json: &str, parts: &[&str]) -> Option<String> {
    let NpmUpload { name: Text(name), versions, files } = serde_json::from_str(json).ok()?;
    let path = parts.split(|part| *part == "-rev").next()?;
    npm::name_at_end(path).filter(|it| *it == name)?;
    Some(match files.0.is_empty() {
        true if path.len() < parts.len() => format!("unpublish from {name}, or change its owners,"),
        true => format!("deprecate or change {name}"),
        false => format!(
            "publish {name} {}",
            text::first_few(versions.0.iter().map(|(it, _)| it.0.to_string()), 8).join(", ")
        ),
    })
}

#[derive(Deserialize)]
struct CargoUpload {
    name: String,
    vers: String,
}

fn cargo_upload(start: &[u8]) -> Option<String> {
    let (length, rest) = start.split_first_chunk()?;
    let CargoUpload { name, vers } = serde_json::from_slice(rest.get(..u32::from_le_bytes(*length) as usize)?).ok()?;
    Some(format!("publish {name} {vers}"))
}

/// Only for a form that every server divides as we do. A server checks that the name of the file fits the fields.
fn python_upload(start: &[u8], media: &str) -> Option<String> {
    let boundary = media.strip_prefix("multipart/form-data; boundary=").filter(|it| !it.contains([';', '"', ' ']))?;
    let (form, first, next) =
        (String::from_utf8_lossy(start), format!("--{boundary}\r\n"), format!("\r\n--{boundary}\r\n"));
    let (mut fields, mut seen) = (form.strip_prefix(&first)?.split(&next), Vec::new());
    let file = loop {
        let (head, value) = fields.next()?.split_once("\r\n\r\n")?;
        let (_, named) = head.lines().next()?.split_once(": form-data; name=\"")?;
        match named.split_once('"')? {
            ("content", rest) => break rest.strip_prefix("; filename=\"")?.strip_suffix('"')?,
            (_, "") if value.contains(&format!("--{boundary}")) => return None,
            (name, "") => seen.push((name, value)),
            _ => {}
        }
    };
    let only = |name| match Vec::from_iter(seen.iter().filter(|(own, _)| *own == name))[..] {
        [(_, value)] => Some(*value),
        _ => None,
    };
    (only(":action")? == "file_upload").then_some(format!("publish {} {} ({file})", only("name")?, only("version")?))
}

/// Returns a request that writes, once it may go out.
pub async fn approve(
    connection: &Connection,
    here: &[&Watched],
    path: &Path,
    is_file: bool,
    head: Parts,
    body: Body,
) -> Result<Request<Body>> {
    let (Connection { context, to, .. }, parts, media) =
        (connection, path.parts(), values(&head.headers, CONTENT_TYPE));
    let has = |kind| here.iter().any(|watched| watched.registry.kind == kind);
    let inside = Vec::from_iter(
        here.iter().filter_map(|it| Some((it.registry.kind, path.beneath(&to.host, &it.registry.url.0)?))),
    );
    if !is_file && inside.iter().any(|(kind, rest)| *kind == Kind::Npm && changes_no_package(&head, rest)) {
        return Ok(Request::from_parts(head, body));
    }
    let is_of_crates = has(Kind::Cargo) && parts.join("/").to_ascii_lowercase().contains("api/v1/crates");
    let is_form = has(Kind::Pypi) && media.contains("multipart/");
    let method = method::writing(&head).unwrap_or_default();
    // One server may take uploads at another path than its downloads.
    let may_be_npms = has(Kind::Npm) && method.contains("PUT") && media.contains("json");
    let is_upload_host = to.host.to_string().strip_prefix("upload.").is_some() && has(Kind::Pypi);
    let is_of_npm = has(Kind::Npm) && parts.iter().any(|part| ["npm", "-rev", "dist-tags"].contains(part));
    let mut must_ask = is_file || !inside.is_empty() || is_upload_host || is_of_crates || is_form || is_of_npm;
    let (published, body) = if may_be_npms && !is_of_crates {
        let buffer = Buffer::read(body, Decoder::Plain).await.map_err(|why| why.within("cannot read the upload"))?;
        let is_other =
            |json| Raw::parse(json).is_some_and(|all| all.get("_attachments").or(all.get("versions")).is_none());
        must_ask |= !buffer.text().is_some_and(is_other);
        (buffer.text().filter(|_| method == "PUT").and_then(|json| npm_upload(json, &parts)), buffer.into_body())
    } else {
        let mut body = Peek::new(body);
        let as_sent = head.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let published = match &*method {
            "PUT" if is_of_crates && parts.last() == Some(&"new") => cargo_upload(body.start(MAX_START_BYTES).await?),
            "POST" if is_form => python_upload(body.start(MAX_START_BYTES).await?, as_sent),
            _ => None,
        };
        (published, body.into_body())
    };
    if must_ask {
        let sent = format!("{method} {to}{}", head.uri);
        let action = published.map_or(format!("{sent}, a package registry"), |it| format!("{it} at {to}"));
        if action.len().max(sent.len()) > MAX_SHOWN_BYTES {
            return Err(Error::new("the request to change the registry is too long to show").kind(ErrorKind::Refused));
        }
        let detail = Vec::from_iter((!action.starts_with(&sent)).then(|| format!("The request is {sent}")));
        let points = [format!("It wants to {action}")].into_iter().chain(detail.clone()).map(Point::says).collect();
        let request = approval::Request { detail, ..approval::Request::new(&context.name, "publish", action, None) };
        let request = request.briefly("publish", points);
        context.require(None, request, None).await.map_err(|why| why.kind(ErrorKind::Refused))?;
    }
    Ok(Request::from_parts(head, body))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_a_package_with_many_versions_is_named_briefly() {
        let versions = std::collections::BTreeMap::from_iter((0..99).map(|it| (format!("1.{it}.0"), 0)));
        let json = serde_json::json!({ "name": "a", "versions": versions, "_attachments": {} }).to_string();
        assert_eq!(npm_upload(&json, &["a"]).unwrap(), "deprecate or change a");
        assert!(
            npm_upload(&json, &["a", "-rev", "1"]).unwrap().starts_with("unpublish")
                && npm_upload(&json, &["b"]).is_none()
        );
    }

    #[test]
    fn a_form_is_named_only_if_no_server_could_read_another_name_in_it() {
        let field = |name: &str, value: &str| {
            format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
        };
        let file = field("content\"; filename=\"a-1.tar.gz", "x");
        let form = [field(":action", "file_upload"), field("name", "a"), field("version", "1"), file].concat();
        let named = |form: &str| python_upload(form.as_bytes(), "multipart/form-data; boundary=b");
        assert_eq!(named(&form).unwrap(), "publish a 1 (a-1.tar.gz)");
        for start in [format!("x{}", field("name", "b")), field("name", "b"), field("x", "\n--b\nname")] {
            assert_eq!(named(&(start + &form)), None);
        }
    }
}
