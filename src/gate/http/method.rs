//! The method that a server may take a request to have. Reads hostile input.

use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use url::form_urlencoded;

use super::body::Peek;
use super::{is_websocket, values};
use crate::error::Result;

const READING: [&str; 3] = ["GET", "HEAD", "OPTIONS"];
const MAX_FORM_BYTES: usize = 1 << 20;
pub const WEBSOCKET: &str = "WEBSOCKET";

/// Some servers read several marks in a name as one.
fn is_override(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '.', ' '], "-");
    name.ends_with("-method-override") || name.ends_with("http-method") || ["x-method", "-method"].contains(&&*name)
}

/// What headers such as `X-HTTP-Method-Override`, and the parameter `_method`, put in place of the method.
pub fn overrides(head: &Parts) -> Vec<String> {
    let headers =
        head.headers.iter().map(|(name, value)| (name.as_str().into(), String::from_utf8_lossy(value.as_ref())));
    let query = head.uri.query().unwrap_or_default().split(';').flat_map(|it| form_urlencoded::parse(it.as_bytes()));
    headers.chain(query).filter(|(name, _)| is_override(name)).map(|(_, value)| value.trim().to_uppercase()).collect()
}

pub fn has_body(head: &Parts) -> bool {
    head.headers.contains_key(TRANSFER_ENCODING) || head.headers.get_all(CONTENT_LENGTH).iter().any(|it| it != "0")
}

/// The method for a prompt, unless the request only reads however a server takes it.
pub fn writing(head: &Parts) -> Option<String> {
    let mut all = overrides(head);
    all.push(if is_websocket(&head.headers) { WEBSOCKET } else { head.method.as_str() }.to_owned());
    all.dedup();
    all.iter().any(|method| !READING.contains(&&**method)).then(|| all.join(" or "))
}

/// As [`writing`], and with what a posted form may put in place of the method.
pub async fn writing_by_form(head: &Parts, body: &mut Peek) -> Result<Option<String>> {
    let kind = values(&head.headers, CONTENT_TYPE);
    if head.method != "POST" || !(kind.is_empty() || kind.contains("form")) {
        return Ok(writing(head));
    }
    let form = body.start(MAX_FORM_BYTES).await?;
    let has_override = match kind.contains("multipart") {
        true => String::from_utf8_lossy(form)
            .split("name=")
            .any(|rest| rest.trim_start_matches('"').split(['"', '\r', ';']).next().is_some_and(is_override)),
        false => form_urlencoded::parse(form).any(|(name, _)| is_override(&name)),
    };
    // A long form of the first kind is an upload.
    let is_unclear = has_override || (form.len() == MAX_FORM_BYTES && !kind.contains("multipart"));
    Ok(writing(head).map(|method| if is_unclear { format!("{method} or what its form says") } else { method }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_override_a_method_counts() {
        let writing = |method, uri, header: &str, value| {
            writing(
                &hyper::Request::builder()
                    .method(method)
                    .uri(uri)
                    .header(header, value)
                    .body(())
                    .unwrap()
                    .into_parts()
                    .0,
            )
        };
        assert_eq!(writing("GET", "/a?method=x", "access-control-request-method", "PUT"), None);
        for header in ["X-HTTP-Method-Override", "x-http-method", "x-method-override", "X_HTTP_METHOD_OVERRIDE"] {
            assert_eq!(writing("GET", "/a", header, "delete").unwrap(), "DELETE or GET");
        }
        assert_eq!(writing("GET", "/a?b;%2Emethod=put", "a", "b").unwrap(), "PUT or GET");
        assert_eq!(writing("POST", "/a", "x-http-method", "GET").unwrap(), "GET or POST");
        assert_eq!(writing("GET", "/a", "upgrade", "WebSocket").unwrap(), WEBSOCKET);
        assert_eq!(writing("get", "/a", "a", "b").unwrap(), "get");
    }
}
