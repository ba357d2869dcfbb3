//! Holds a connection to the name that was allowed: one address can serve many sites.
//!
//! Reads hostile input: the start of TLS, and each head of plain HTTP. Other protocols pass unread, except on
//! the ports of the web.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::net::Host;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 256;
const TLS_HANDSHAKE: u8 = 0x16;
/// The first bytes of WebSocket frames. No server takes one for a letter or a space.
const WEBSOCKET_STARTS: [u8; 9] = [0x01, 0x02, 0x81, 0x82, 0x88, 0x89, 0x8a, 0xc1, 0xc2];

/// Has the kind `PermissionDenied`.
fn refusal(why: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, why.into())
}

/// `accepts` gets `None` where the client names no site, which a server takes to mean its default one.
fn check(claimed: Option<&str>, accepts: &impl Fn(Option<&Host>) -> bool) -> io::Result<()> {
    let Some(claimed) = claimed else {
        let why = "it names no site by TLS or `Host`; if that is as it should be, allow the address, or the name with its port";
        return if accepts(None) { Ok(()) } else { Err(refusal(why)) };
    };
    let without_port =
        claimed.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(claimed, |(host, _)| host);
    match Host::parse(without_port).is_some_and(|host| accepts(Some(&host))) {
        true => Ok(()),
        false => Err(refusal(format!("it asks for another site, {}", crate::text::line(claimed, 253)))),
    }
}

/// Passes on what has been checked, and returns once the rest needs no checking.
/// With `only_web`, the server is one that may read anything as HTTP, so nothing else passes but TLS and SSH.
pub async fn pass_checked(
    client: &mut (impl AsyncBufRead + Unpin),
    server: &mut (impl AsyncWrite + Unpin),
    only_web: bool,
    accepts: impl Fn(Option<&Host>) -> bool,
) -> io::Result<()> {
    match client.fill_buf().await? {
        [TLS_HANDSHAKE, ..] => return pass_tls_hello(client, server, &accepts).await,
        // Servers skip some records before the greeting.
        [0x14..=0x17] | [0x14..=0x17, 3, ..] => return Err(refusal("it starts TLS with no greeting")),
        _ => {}
    }
    let (mut is_first, mut may_switch) = (true, false);
    loop {
        let (mut head, mut sent) = (Vec::new(), 0);
        if !only_web && (is_first || may_switch) {
            let Some(line) = pass_until_request(client, server).await? else { return Ok(()) };
            (sent, head) = (line.len(), line);
        }
        match client.fill_buf().await?.first() {
            None => return Ok(()),
            Some(byte) if sent == 0 && may_switch && WEBSOCKET_STARTS.contains(byte) => return Ok(()),
            _ => {}
        }
        if read_line(client, &mut head).await? && sent == 0 {
            // Servers skip empty lines before a request.
            server.write_all(&head).await?;
            continue;
        }
        if is_first && head.starts_with(b"SSH-2.0-") && !is_request_line(&head) {
            return server.write_all(&head).await;
        }
        (is_first, may_switch) = (false, pass_request(head, sent, client, server, &accepts).await?);
    }
}

async fn pass_tls_hello(
    client: &mut (impl AsyncBufRead + Unpin),
    server: &mut (impl AsyncWrite + Unpin),
    accepts: &impl Fn(Option<&Host>) -> bool,
) -> io::Result<()> {
    let (mut acceptor, mut hello) = (rustls::server::Acceptor::default(), Vec::new());
    let accepted = loop {
        let available = client.fill_buf().await?;
        let taken = acceptor.read_tls(&mut &available[..])?;
        hello.extend(&available[..taken]);
        client.consume(taken);
        match acceptor.accept() {
            Ok(Some(accepted)) => break accepted,
            Ok(None) if taken == 0 => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(None) if hello.len() <= MAX_HEAD_BYTES => {}
            _ => return Err(refusal("its TLS greeting cannot be read")),
        }
    };
    check(accepted.client_hello().server_name(), accepts)?;
    server.write_all(&hello).await
}

/// As the most lenient server would judge, HTTP/0.9 with its bare address included.
fn is_request_line(line: &[u8]) -> bool {
    let line = line.to_ascii_uppercase();
    let words: Vec<&[u8]> =
        line.split(|byte| byte.is_ascii_whitespace() || *byte == 0x0b).filter(|it| !it.is_empty()).collect();
    words.iter().skip(1).any(|word| word.starts_with(b"HTTP/"))
        || matches!(words[..], [b"GET", target] if target.starts_with(b"/") || target.starts_with(b"HTTP"))
}

/// Passes bytes as they come, since another protocol may be waiting for a reply. If they turn out to be an
/// HTTP request line, returns it, with its line end still unsent.
async fn pass_until_request(
    client: &mut (impl AsyncBufRead + Unpin),
    server: &mut (impl AsyncWrite + Unpin),
) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    loop {
        let available = client.fill_buf().await?;
        line.extend(available.iter().take_while(|&&byte| byte != b'\n'));
        let end = available.iter().position(|&byte| byte == b'\n');
        let starts_like_text = line.trim_ascii_start().first().is_none_or(u8::is_ascii_graphic);
        if available.is_empty() || !starts_like_text {
            return Ok(None);
        }
        if line.len() > MAX_HEAD_BYTES {
            return Err(refusal(format!("its first line is longer than the limit of {MAX_HEAD_BYTES} bytes")));
        }
        let is_request = end.is_some() && is_request_line(&line);
        let length = end.map_or(available.len(), |end| end + usize::from(!is_request));
        server.write_all(&available[..length]).await?;
        client.consume(length);
        match end {
            Some(_) if is_request => return Ok(Some(line)),
            // Servers skip empty lines before a request.
            Some(_) if line.trim_ascii().is_empty() => line.clear(),
            Some(_) => return Ok(None),
            None => {}
        }
    }
}

async fn read_line(client: &mut (impl AsyncBufRead + Unpin), into: &mut Vec<u8>) -> io::Result<bool> {
    let start = into.len();
    client.take(MAX_HEAD_BYTES.saturating_sub(start) as u64).read_until(b'\n', into).await?;
    match into[start..].ends_with(b"\n") {
        true => Ok(matches!(&into[start..], b"\n" | b"\r\n")),
        false => Err(refusal("its HTTP head is cut off or too long")),
    }
}

/// `head` has the request line, of which the server has `sent` bytes. Returns whether another protocol may follow.
async fn pass_request(
    mut head: Vec<u8>,
    sent: usize,
    client: &mut (impl AsyncBufRead + Unpin),
    server: &mut (impl AsyncWrite + Unpin),
    accepts: &impl Fn(Option<&Host>) -> bool,
) -> io::Result<bool> {
    // A client of another protocol would wait for ever.
    httparse::Request::new(&mut []).parse(&head).map_err(|_| refusal("it is not plain HTTP/1"))?;
    while !read_line(client, &mut head).await? {}
    let mut headers = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    // This includes HTTP/2 without TLS, whose host names we cannot read.
    if !request.parse(&head).is_ok_and(|status| status == httparse::Status::Complete(head.len())) {
        return Err(refusal("it is not plain HTTP/1"));
    }
    let values = |name: &str| -> Vec<String> {
        let named = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| String::from_utf8_lossy(header.value).trim().to_ascii_lowercase()).collect()
    };
    let target = request.path.filter(|path| !path.starts_with(['/', '*']));
    let in_target = target
        .map(|target| target.split_once("://").map_or(target, |(_, rest)| rest).split('/').next().unwrap_or_default());
    let hosts = values("host");
    let mut claims = hosts.iter().map(String::as_str).chain(in_target);
    check(claims.next(), accepts)?;
    claims.try_for_each(|claimed| check(Some(claimed), accepts))?;
    let length = match (&values("content-length")[..], &values("transfer-encoding")[..]) {
        ([], []) => Some(0),
        ([length], []) => Some(length.parse().map_err(|_| refusal("its length is no number"))?),
        ([], [coding]) if coding == "chunked" => None,
        _ => return Err(refusal("its length is ambiguous")),
    };
    server.write_all(&head[sent..]).await?;
    match length {
        Some(length) => tokio::io::copy_buf(&mut client.take(length), server).await.map(drop),
        None => pass_chunks(client, server).await,
    }?;
    Ok(request.method == Some("CONNECT") || !values("upgrade").is_empty())
}

async fn pass_chunks(
    client: &mut (impl AsyncBufRead + Unpin),
    server: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    loop {
        let mut line = Vec::new();
        read_line(client, &mut line).await?;
        let Ok(httparse::Status::Complete((_, size))) = httparse::parse_chunk_size(&line) else {
            return Err(refusal("it has a broken chunk"));
        };
        while size == 0 && !read_line(client, &mut line).await? {}
        server.write_all(&line).await?;
        if size == 0 {
            return Ok(());
        }
        tokio::io::copy_buf(&mut client.take(size), server).await?;
        // A server that takes a bare line feed here would find the next request elsewhere than we do.
        let mut end = [0; 2];
        client.read_exact(&mut end).await?;
        if end != *b"\r\n" {
            return Err(refusal("it has a broken chunk"));
        }
        server.write_all(&end).await?;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tokio::io::BufReader;

    use super::*;

    /// What reaches the server when the input arrives `step` bytes at a time, and whether it was let through.
    fn passed(input: &str, step: usize) -> (String, bool) {
        let (reached, is_fine) = passed_to(false, input.as_bytes(), step);
        (String::from_utf8(reached).unwrap(), is_fine)
    }

    fn passed_to(only_web: bool, input: &[u8], step: usize) -> (Vec<u8>, bool) {
        let (mut client, mut server) = (BufReader::with_capacity(step, input), Vec::new());
        let accepts = |host: Option<&Host>| host.is_some_and(|it| it.to_string() == "good.test");
        let is_fine = pass_checked(&mut client, &mut server, only_web, accepts).now_or_never().unwrap().is_ok();
        if is_fine {
            tokio::io::copy_buf(&mut client, &mut server).now_or_never().unwrap().unwrap();
        }
        (server, is_fine)
    }

    const HONEST: [&str; 4] = [
        "GET / HTTP/1.1\r\nHost: Good.test:80\r\n\r\n",
        "\r\nPOST / HTTP/1.1\nHost: good.test\nContent-Length: 3\n\nx\ny",
        "POST / HTTP/1.1\r\nHost: good.test\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n\n\n\r\n0\r\nA: b\r\n\r\n",
        "GET http://good.test/ HTTP/1.0\r\n\r\n",
    ];
    const DISHONEST: [&str; 7] = [
        "GET / HTTP/1.0\r\n\r\n",
        "GET http://evil.test/\r\n",
        "GET / HTTP/1.1 x\r\nHost: evil.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n",
        "get / HTTP/1.1\nHost: good.test\nhost: evil.test\n\n",
        "GET http://good.test@evil.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n",
        "GET / HTTP/1.1 \r\nHost: evil.test\r\n\r\n",
    ];

    #[test]
    fn other_protocols_pass_whole() {
        for input in ["SSH-2.0-x\r\nGET / HTTP/1.1\r\nHost: any\r\n\r\n", "\0\0\0\x08rest", "PING"] {
            assert_eq!(passed(input, 3), (input.to_owned(), true));
        }
    }

    #[test]
    fn on_the_webs_ports_nothing_is_sent_that_was_not_understood() {
        let upgrade = b"GET / HTTP/1.1\r\nHost: good.test\r\nUpgrade: websocket\r\n\r\n";
        let honest = HONEST.map(str::as_bytes).into_iter().chain([&b"SSH-2.0-x\r\n\0\0"[..]]).map(<[u8]>::to_vec);
        for input in honest.chain([[upgrade, &b"\x81\x80any"[..]].concat()]) {
            assert_eq!(passed_to(true, &input, 3), (input, true));
        }
        for line in
            [&b"GET / RTSP/1.0"[..], b"POST /", b"\x0bGET / HTTP/1.1", b"\xa0GET / HTTP/1.1", b"SSH-2.0- / HTTP/1.1"]
        {
            for before in [&b""[..], HONEST[0].as_bytes(), upgrade] {
                let input = [before, line, b"\r\nHost: evil.test\r\n\r\n"].concat();
                assert_eq!(passed_to(true, &input, 3), (before.to_vec(), false));
            }
        }
    }

    #[test]
    fn no_limit_switches_the_check_off() {
        let (long, foreign) = ("a".repeat(70_000), "Host: evil.test\r\n\r\n");
        for input in [
            format!("GET /{long} HTTP/1.1\r\n{foreign}"),
            format!("{}GET / HTTP/1.1\r\n{foreign}", " ".repeat(70_000)),
            format!("GET / HTTP/1.1\r\nA: {long}\r\n{foreign}"),
            format!("GET / HTTP/1.1\r\n{}{foreign}", "A: b\r\n".repeat(300)),
            format!(
                "POST / HTTP/1.1\r\nHost: good.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\n0{:0>16x}\r\n\r\nGET / HTTP/1.1\r\n{foreign}",
                99
            ),
            format!("\x15\x03\x01\0\x02\x01\x5a{foreign}"),
        ] {
            let (reached, is_fine) = passed(&input, 4096);
            assert!(!is_fine && !reached.contains("evil"), "{input:.30}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_request_of_a_connection_is_checked(first in prop::collection::vec(prop::sample::select(&HONEST[..]), 0..4), last in prop::sample::select(&DISHONEST[..]), step in 1..200usize) {
            let honest = first.concat();
            prop_assert_eq!(passed(&honest, step), (honest.clone(), true));
            let (reached, is_fine) = passed(&format!("{honest}{last}"), step);
            prop_assert!(!is_fine && !reached[honest.len()..].contains('\n'));
        }
    }
}
