//! Ends TLS for a host that has a secret, and carries each request to the real server.
//!
//! Reads hostile input from both sides. Each message is parsed and written anew, so the server
//! cannot see a request that the gate did not.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1::{self as client, SendRequest};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::server::conn::http1 as server;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::body::{self, Body, Decoder, Peek};
use super::range::{self, Wanted};
use super::record::{self, Destination};
use super::scrub::Scrubber;
use super::swap::{self, Loaded};
use super::{push, value, websocket};
use crate::error::{Context as _, Error, Result};
use crate::gate::{Context, outbound};
use crate::net::Host;

const MAX_HANDSHAKE_TIME: Duration = Duration::from_secs(20);
const MAX_IDLE_TIME: Duration = Duration::from_secs(5 * 60);
const MAX_HEAD_BYTES: usize = 128 << 10;
const TLS_HANDSHAKE: u8 = 22;
/// These would cut a value into parts, pack it, or change the protocol.
const NOT_FORWARDED: [&str; 6] =
    ["request-range", "te", "expect", "upgrade", "http2-settings", "sec-websocket-extensions"];

struct Connection {
    context: Arc<Context>,
    to: Destination,
    server: Mutex<Option<SendRequest<Body>>>,
    /// A WebSocket, which must end when the connection is taken away.
    tunnel: Mutex<JoinSet<()>>,
}

/// Serves a connection that the box may make to `host`, of which no byte has been read.
pub async fn serve(context: Arc<Context>, client: TcpStream, host: Host, port: u16) {
    let to = Destination { name: host.to_string(), port };
    let connection = Connection { context, to, server: Mutex::default(), tunnel: Mutex::default() };
    if let Err(why) = connection.run(client).await {
        connection.report(&why);
    }
}

fn refusal(status: StatusCode, line: &str) -> Response<Body> {
    let mut response = Response::new(body::of(format!("litterbox: {line}\n")));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

fn is_websocket(headers: &HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

impl Connection {
    fn report(&self, why: &Error) -> String {
        let line = format!("{}, which has a secret: {why}", self.to);
        self.context.log.event("secret", "refused", &line);
        self.context.tell_user(None, &line);
        line
    }

    async fn run(&self, client: TcpStream) -> Result<()> {
        let _ = client.set_nodelay(true);
        let mut first = [0];
        let Ok(Ok(1)) = timeout(MAX_IDLE_TIME, client.peek(&mut first)).await else { return Ok(()) };
        if first != [TLS_HANDSHAKE] {
            return Err(Error::new("the connection is not TLS").hint("use https://"));
        }
        let authority = record::load(&self.context.paths, &self.context.name)?.authority;
        let acceptor = authority.ok_or_else(|| Error::new("the secret was removed"))?.acceptor(&self.to.name)?;
        let failed = "TLS with the program in the box failed";
        let accepted = timeout(MAX_HANDSHAKE_TIME, acceptor.accept(client)).await.context(failed)?.context(failed);
        let tls = accepted.map_err(|why| why.hint("enter the box anew, and have the program trust $SSL_CERT_FILE"))?;
        if !tls.get_ref().1.server_name().is_some_and(|name| self.is_own_name(name)) {
            return Err(Error::new("the TLS server name is not that of the host"));
        }
        let service = hyper::service::service_fn(|request| async { Ok::<_, Infallible>(self.answer(request).await) });
        let mut http = server::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(MAX_IDLE_TIME).max_buf_size(MAX_HEAD_BYTES);
        // A client that hangs up is no news.
        let _ = http.preserve_header_case(true).serve_connection(TokioIo::new(tls), service).with_upgrades().await;
        self.tunnel.lock().await.join_next().await;
        Ok(())
    }

    fn is_own_name(&self, name: &str) -> bool {
        matches!(Host::parse(name), Some(Host::Name(name)) if name == self.to.name)
    }

    fn check_target(&self, head: &Parts) -> Result<()> {
        let is_own = |authority: &str| {
            self.is_own_name(authority.strip_suffix(&format!(":{}", self.to.port)).unwrap_or(authority))
        };
        let hosts: Vec<_> = head.headers.get_all(header::HOST).iter().collect();
        let agrees = matches!(hosts[..], [host] if host.to_str().is_ok_and(is_own))
            && head.uri.authority().is_none_or(|authority| is_own(authority.as_str()));
        match agrees && head.method != Method::CONNECT {
            true => Ok(()),
            false => Err(Error::new("the request names another host")),
        }
    }

    /// Read for each request, so that a change is in force on open connections.
    async fn secrets(&self) -> Result<Vec<Loaded>> {
        let mut loaded = Vec::new();
        for (variable, secret) in record::load(&self.context.paths, &self.context.name)?.secrets {
            if secret.hosts.contains(&self.to) {
                let named = |why: Error| why.within(&variable);
                let value = value::load(&self.context, &secret.source).await.map_err(named)?;
                loaded.push(Loaded { variable, secret, value });
            }
        }
        if loaded.is_empty() { Err(Error::new("the secret was removed").hint("connect again")) } else { Ok(loaded) }
    }

    async fn answer(&self, mut request: Request<Incoming>) -> Response<Body> {
        let upgrade = is_websocket(request.headers()).then(|| upgrade::on(&mut request));
        let (status, why) = match self.admit(request, upgrade.is_some()).await {
            Err(why) => (StatusCode::FORBIDDEN, why),
            Ok((request, scrubber, wanted)) => {
                let mut tunnel = self.tunnel.lock().await;
                let is_unconditional =
                    request.method() == Method::GET && !request.headers().contains_key(header::IF_RANGE);
                let sent = self.send(request).await.map(|mut response| {
                    if wanted.is_some() {
                        range::mark_as_part(&mut response, is_unconditional);
                    }
                    response
                });
                match sent.and_then(|response| scrub(response, scrubber, wanted, upgrade, &mut tunnel)) {
                    Ok(response) => return response,
                    Err(why) => (StatusCode::BAD_GATEWAY, why),
                }
            }
        };
        let mut response = refusal(status, &self.report(&why));
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        response
    }

    /// The request as the server gets it.
    async fn admit(
        &self,
        request: Request<Incoming>,
        is_upgrade: bool,
    ) -> Result<(Request<Body>, Scrubber, Option<Wanted>)> {
        let (mut head, body) = request.into_parts();
        self.check_target(&head)?;
        head.version = Version::HTTP_11;
        NOT_FORWARDED.iter().for_each(|name| drop(head.headers.remove(*name)));
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if is_upgrade {
            head.headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
        }
        let (used, scrubber) = swap::apply(&mut head.headers, &self.secrets().await?)?;
        let wanted = range::widen(&mut head.headers, scrubber.longest() as u64);
        let mut body = Peek::new(body);
        if !used.is_empty() {
            let used = used.join(", ");
            push::approve(&self.context, &self.to, &used, &head, &mut body).await?;
            self.context.log.usage("secret", "used", &format!("{used} at {}", self.to))?;
        }
        Ok((Request::from_parts(head, body.into_body()), scrubber, wanted))
    }

    async fn connect(&self) -> Result<SendRequest<Body>> {
        let trust = &self.context.secrets.trust;
        let connector = match trust.get() {
            Some(connector) => connector,
            None => crate::net::trust::connector().map(|made| trust.get_or_init(|| made))?,
        };
        let stream = outbound::connect(&self.context, &Host::Name(self.to.name.clone()), self.to.port).await?;
        let _ = stream.set_nodelay(true);
        let failed = "cannot verify the server";
        let name = ServerName::try_from(self.to.name.clone()).context(failed)?;
        let tls =
            timeout(MAX_HANDSHAKE_TIME, connector.connect(name, stream)).await.context(failed)?.context(failed)?;
        let mut http = client::Builder::new();
        http.preserve_header_case(true).max_buf_size(MAX_HEAD_BYTES);
        let (sender, driver) = http.handshake(TokioIo::new(tls)).await.context("cannot talk to the server")?;
        tokio::spawn(driver.with_upgrades());
        Ok(sender)
    }

    async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>> {
        let failed = "the server gave no valid response";
        let mut server = self.server.lock().await;
        if let Some(open) = server.as_mut()
            && open.ready().await.is_ok()
        {
            match open.try_send_request(request).await {
                Ok(response) => return Ok(response),
                Err(mut error) => request = error.take_message().ok_or_else(|| error.into_error()).context(failed)?,
            }
        }
        server.insert(self.connect().await?).send_request(request).await.context(failed)
    }
}

/// The response as the box gets it. It is built anew, which also drops the server's reason phrase.
fn scrub(
    mut from: Response<Incoming>,
    scrubber: Scrubber,
    wanted: Option<Wanted>,
    client: Option<OnUpgrade>,
    tunnel: &mut JoinSet<()>,
) -> Result<Response<Body>> {
    let mut response = Response::new(body::of(""));
    *response.status_mut() = from.status();
    for (name, value) in from.headers().iter().filter(|(name, _)| !scrubber.finds_in_any_case(name.as_ref())) {
        let clean = HeaderValue::from_bytes(&scrubber.whole(value.as_bytes())).context("a header is malformed")?;
        response.headers_mut().append(name, clean);
    }
    match (from.status(), client.filter(|_| is_websocket(from.headers()))) {
        (StatusCode::SWITCHING_PROTOCOLS, Some(client)) => {
            tunnel.spawn(join(client, upgrade::on(&mut from), scrubber));
        }
        (StatusCode::PARTIAL_CONTENT, _) if matches!(Decoder::for_response(from.headers())?, Decoder::Plain) => {
            let cut = range::cut(from.headers(), wanted, scrubber.longest() as u64)?;
            let headers = response.headers_mut();
            // The server's checksums are those of the wider range.
            ["transfer-encoding", "trailer", "content-md5", "content-digest"]
                .iter()
                .for_each(|name| drop(headers.remove(*name)));
            headers.insert(header::CONTENT_LENGTH, cut.length.into());
            headers.insert(header::CONTENT_RANGE, cut.content_range.try_into().context("a header is malformed")?);
            if cut.length == 0 {
                *response.status_mut() = StatusCode::RANGE_NOT_SATISFIABLE;
            }
            let whole = body::scrubbed(from.into_body(), false, Decoder::Plain, scrubber.for_a_part());
            *response.body_mut() = body::part(whole, cut.skip, cut.length);
        }
        (StatusCode::SWITCHING_PROTOCOLS | StatusCode::PARTIAL_CONTENT, _) => {
            return Err(Error::new(
                "the server sent a packed part or a protocol that cannot be searched for the secret",
            ));
        }
        _ if from.body().is_end_stream() => {}
        _ => {
            let decoder = Decoder::for_response(from.headers())?;
            for outdated in
                [header::CONTENT_LENGTH, header::CONTENT_ENCODING, header::TRANSFER_ENCODING, header::TRAILER]
            {
                response.headers_mut().remove(outdated);
            }
            let framed =
                [header::CONTENT_LENGTH, header::TRANSFER_ENCODING].iter().any(|it| from.headers().contains_key(it));
            *response.body_mut() = body::scrubbed(from.into_body(), !framed, decoder, scrubber);
        }
    }
    Ok(response)
}

async fn join(client: OnUpgrade, server: OnUpgrade, scrubber: Scrubber) {
    let Ok((client, server)) = tokio::try_join!(client, server) else { return };
    let (mut from_client, mut to_client) = tokio::io::split(TokioIo::new(client));
    let (from_server, mut to_server) = tokio::io::split(TokioIo::new(server));
    tokio::select! {
        _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
        _ = websocket::relay(BufReader::new(from_server), &mut to_client, scrubber) => {}
    }
    let _ = timeout(MAX_HANDSHAKE_TIME, to_client.shutdown()).await;
}
