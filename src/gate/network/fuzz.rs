//! The start of a connection, and DNS queries.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::io::BufReader;

use super::inspect::pass_checked;
use super::names::Query;
use crate::fuzz::{Target, texts};
use crate::net::Host;

pub const TLS: Target = Target { name: "tls", run: tls, seeds: || ["good.test", "evil.test"].map(hello).to_vec() };
pub const HTTP: Target = Target { name: "http", run: http, seeds: http_seeds };
pub const DNS: Target = Target {
    name: "dns",
    run: dns,
    seeds: || texts(&["ID\x01\x00\0\x01\0\0\0\0\0\0\x07ExAmple\x03com\0\0\x01\0\x01"]),
};

fn is_good(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name).trim().to_ascii_lowercase();
    name.split(':').next().is_some_and(|name| name.trim_end_matches('.') == "good.test")
}

/// What reaches the server if the input arrives `step` bytes at a time, and whether the rest then passes unread.
fn passed(input: &[u8], step: usize, only_web: bool) -> (Vec<u8>, bool) {
    let (mut client, mut server) = (BufReader::with_capacity(step, input), Vec::new());
    let accepts = |host: Option<&Host>| host.is_some_and(|host| host.to_string() == "good.test");
    let is_let_through = pass_checked(&mut client, &mut server, only_web, accepts).now_or_never().unwrap().is_ok();
    assert!(input.starts_with(&server));
    (server, is_let_through)
}

/// The first server name of a hello, read apart from rustls.
fn server_name(mut records: &[u8]) -> Option<Vec<u8>> {
    fn take<'a>(bytes: &mut &'a [u8], length_bytes: usize) -> Option<&'a [u8]> {
        let length = bytes.split_off(..length_bytes)?.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte));
        bytes.split_off(..length)
    }
    let mut message = Vec::new();
    while let Some(payload) = records.split_off(..3).and_then(|_| take(&mut records, 2)) {
        message.extend(payload);
    }
    let mut hello = message.get(4 + 2 + 32..)?;
    let mut extensions = [1, 2, 1, 2].into_iter().map(|length_bytes| take(&mut hello, length_bytes)).last()??;
    loop {
        let (kind, mut content) = (extensions.split_off(..2)?, take(&mut extensions, 2)?);
        if kind == [0, 0] {
            return take(&mut take(&mut content, 2)?.get(1..)?, 2).map(<[u8]>::to_vec);
        }
    }
}

fn tls(input: &[u8]) {
    let input = [&[0x16], input.get(1..).unwrap_or_default()].concat();
    for step in [7, 4096] {
        let (reached, is_let_through) = passed(&input, step, true);
        assert!(if is_let_through { server_name(&reached).is_some_and(|it| is_good(&it)) } else { reached.is_empty() });
    }
}

fn hello(name: &'static str) -> Vec<u8> {
    let config = rustls::ClientConfig::builder_with_provider(crate::net::trust::provider());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(rustls::RootCertStore::empty());
    let mut client =
        rustls::ClientConnection::new(Arc::new(config.with_no_client_auth()), name.try_into().unwrap()).unwrap();
    let mut hello = Vec::new();
    client.write_tls(&mut hello).unwrap();
    hello
}

/// A server finds no whole request for another site, or for none, in what it gets.
fn http(input: &[u8]) {
    for (step, only_web) in [(1, false), (4096, false), (3, true)] {
        let (reached, is_let_through) = passed(input, step, only_web);
        let mut rest = if is_let_through { input } else { &reached };
        loop {
            let mut headers = [httparse::EMPTY_HEADER; 300];
            let mut request = httparse::Request::new(&mut headers);
            let Ok(httparse::Status::Complete(length)) = request.parse(rest) else { break };
            let values =
                |name| request.headers.iter().filter(move |it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value);
            let target = request.path.unwrap().split_once("://").filter(|(scheme, _)| !scheme.starts_with(['/', '*']));
            let in_target = target.map(|(_, rest)| rest.split('/').next().unwrap().as_bytes());
            let sites: Vec<&[u8]> = values("host").chain(in_target).collect();
            assert!(
                sites.iter().all(|site| is_good(site))
                    && (!sites.is_empty() || is_good(request.path.unwrap().split('/').next().unwrap().as_bytes()))
            );
            let body =
                values("content-length").next().map_or(0, |it| str::from_utf8(it).unwrap().trim().parse().unwrap());
            let is_chunked = values("transfer-encoding").next().is_some();
            rest = rest.get(length.saturating_add(body)..).unwrap_or_default();
            if is_chunked {
                rest = after_chunks(rest).unwrap_or_default();
            }
        }
    }
}

fn after_chunks(mut body: &[u8]) -> Option<&[u8]> {
    loop {
        let httparse::Status::Complete((length, size)) = httparse::parse_chunk_size(body).ok()? else { return None };
        body = body.get(length..)?;
        if size == 0 {
            let mut trailers = [httparse::EMPTY_HEADER; 300];
            let httparse::Status::Complete((length, _)) = httparse::parse_headers(body, &mut trailers).ok()? else {
                return None;
            };
            return body.get(length..);
        }
        body = body.get(usize::try_from(size).ok()?..)?;
        // Some servers take a bare line feed here.
        body = body.strip_prefix(b"\r\n").or(body.strip_prefix(b"\n"))?;
    }
}

fn http_seeds() -> Vec<Vec<u8>> {
    let evil = "GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n";
    let firsts = [
        "GET http://good.test/ HTTP/1.0\r\n\r\n",
        "\r\nPOST / HTTP/1.1\nHost: good.test:80\nContent-Length: 3\n\nx\ny",
        "POST / HTTP/1.1\r\nHost: good.test\r\nTransfer-Encoding: chunked\r\n\r\n2;a\r\nab\r\n0\r\nA: b\r\n\r\n",
    ];
    firsts.map(|first| [first, evil].concat().into_bytes()).to_vec()
}

/// A reply echoes the question, and a name is the one that the labels spell.
fn dns(input: &[u8]) {
    let Some(query) = Query::parse(input) else { return };
    let reply = query.reply(0, None);
    assert!(reply[..2] == input[..2] && input[12..].starts_with(&reply[12..]));
    if let Some(name) = &query.name {
        let labels = name
            .to_string()
            .split('.')
            .flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat())
            .collect::<Vec<u8>>();
        assert_eq!(reply[12..reply.len() - 5].to_ascii_lowercase(), labels);
    }
}
