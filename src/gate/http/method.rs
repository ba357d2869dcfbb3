//! The method that a server may take a request to have. Reads hostile input.

use hyper::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use url::form_urlencoded;

use super::is_websocket;

const READING: [&str; 3] = ["GET", "HEAD", "OPTIONS"];
pub const WEBSOCKET: &str = "WEBSOCKET";

/// What headers such as `X-HTTP-Method-Override`, and the parameter `_method`, put in place of the method.
pub fn overrides(head: &Parts) -> Vec<String> {
    // Some servers read `_` in a header's name as `-`.
    let is_override = |name: &str| {
        let name = name.to_ascii_lowercase().replace('_', "-");
        name.ends_with("-method-override") || name.ends_with("http-method") || ["x-method", "-method"].contains(&&*name)
    };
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
        assert_eq!(writing("GET", "/a?b;%5Fmethod=put", "a", "b").unwrap(), "PUT or GET");
        assert_eq!(writing("POST", "/a", "x-http-method", "GET").unwrap(), "GET or POST");
        assert_eq!(writing("GET", "/a", "upgrade", "WebSocket").unwrap(), WEBSOCKET);
        assert_eq!(writing("get", "/a", "a", "b").unwrap(), "get");
    }
}
