//! The host's own proxy, as its variables name it.

use std::io;

use base64ct::{Base64, Encoding};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::Url;

use super::{Host, HostRule};

const MAX_REPLY_BYTES: usize = 16 << 10;
pub const VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "ftp_proxy", "no_proxy"];

/// In lower case, or else in upper case.
pub fn variable(name: &str) -> Option<String> {
    let set = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    set(name).or_else(|| set(&name.to_uppercase()))
}

fn parse(proxy: &str) -> Option<Url> {
    Url::parse(&if proxy.contains("://") { proxy.to_owned() } else { format!("http://{proxy}") }).ok()
}

/// Where the host's own proxies listen.
pub fn addresses() -> impl Iterator<Item = (Host, u16)> {
    let urls = ["http_proxy", "https_proxy"].into_iter().filter_map(|name| parse(&variable(name)?));
    urls.filter_map(|url| Some((Host::parse(url.host_str()?)?, url.port_or_known_default()?)))
}

/// ssh never follows these variables, so port 22 does not either.
pub fn for_destination(host: &Host, port: u16) -> Option<String> {
    let proxy = match port {
        22 => None,
        _ if addresses().any(|proxy| (&proxy.0, proxy.1) == (host, port)) => None,
        80 => variable("http_proxy").or_else(|| variable("https_proxy")),
        _ => variable("https_proxy"),
    };
    let is_exempt = |entry: &str| {
        let entry = entry.trim().trim_start_matches("*.").trim_start_matches('.');
        let matches = |rule: &str| rule.parse::<HostRule>().is_ok_and(|rule| rule.matches(host, port));
        matches(entry) || matches(&format!("*.{entry}"))
    };
    proxy.filter(|_| !variable("no_proxy").unwrap_or_default().split(',').any(is_exempt))
}

pub(super) async fn tunnel(proxy: &str, host: &Host, port: u16) -> io::Result<TcpStream> {
    let url = parse(proxy)
        .filter(|url| url.scheme() == "http")
        .ok_or_else(|| io::Error::other("the host's proxy is not an http:// one"))?;
    let mut stream =
        TcpStream::connect(format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80))).await?;
    let login: Vec<u8> =
        percent_decode_str(&format!("{}:{}", url.username(), url.password().unwrap_or_default())).collect();
    let login = if url.username().is_empty() {
        String::new()
    } else {
        format!("Proxy-Authorization: Basic {}\r\n", Base64::encode_string(&login))
    };
    stream
        .write_all(format!("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n{login}\r\n", host.with_port(port)).as_bytes())
        .await?;
    let mut reply = Vec::new();
    // Byte by byte, since the server's own first bytes may follow at once.
    while !reply.ends_with(b"\r\n\r\n") && reply.len() < MAX_REPLY_BYTES {
        reply.push(stream.read_u8().await?);
    }
    match String::from_utf8_lossy(&reply).split(' ').nth(1).and_then(|status| status.parse::<u16>().ok()) {
        Some(200) => Ok(stream),
        Some(403) => Err(io::Error::new(io::ErrorKind::Unsupported, "the host's proxy answered 403")),
        status => Err(io::Error::other(format!("the host's proxy answered {}", status.unwrap_or_default()))),
    }
}
