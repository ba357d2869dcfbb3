//! The box's side of a connection.
//!
//! Reads hostile input. Each message is parsed and written anew, so the server cannot see a request that the gate did not.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::body::{Body as _, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::server::conn::{http1, http2};
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::body::{self, Body};
use super::{Connection, Origin, is_websocket};
use crate::error::{Context as _, Error, ErrorKind, Result};
use crate::gate::Context;
use crate::gate::http::authority::Authority;
use crate::net::Host;
use crate::protocol::rate::Rate;

pub(super) const MAX_HANDSHAKE_TIME: Duration = Duration::from_secs(20);
pub(super) const MAX_HEAD_BYTES: usize = 128 << 10;
const MAX_IDLE_TIME: Duration = Duration::from_secs(5 * 60);
const MAX_STREAMS: u32 = 256;
/// With HTTP/2 one connection carries many, so each may hold less.
const MAX_STREAM_BYTES: u32 = 32 << 10;
const MAX_UNREAD_BYTES: u32 = 128 << 10;
/// For the whole box.
const MAX_UNANSWERED: usize = 4096;
const BURST: u32 = 20_000;
const TIME_PER_REQUEST: Duration = Duration::from_micros(200);
const TLS_HANDSHAKE: u8 = 22;
/// These would change the protocol.
const NOT_FORWARDED: [&str; 4] = ["te", "expect", "upgrade", "http2-settings"];

type Answer = for<'a> fn(&'a Connection, Request<Body>) -> BoxFuture<'a, Result<Response<Body>>>;

/// What a gate does with a connection.
#[derive(Clone, Copy)]
pub struct Service {
    pub authority: fn(&Context) -> Result<Authority>,
    pub needs_tls: bool,
    pub offers_http2: bool,
    /// An error of the kind `Refused` is the request's fault, and any other the server's.
    pub answer: Answer,
    /// Records a failure, and returns the line for the box.
    pub report: fn(&Connection, &Error) -> String,
}

/// Serves a connection that the box may make to `host`, of which no byte has been read.
pub async fn serve(context: Arc<Context>, client: TcpStream, host: Host, port: u16, service: Service) {
    let mut first = [0];
    let Ok(Ok(1)) = timeout(MAX_IDLE_TIME, client.peek(&mut first)).await else { return };
    let connection = Arc::new(Connection::new(context, Origin { host, port, is_tls: first == [TLS_HANDSHAKE] }, false));
    if let Err(why) = run(&connection, client, service).await {
        (service.report)(&connection, &why);
    }
}

async fn run(connection: &Arc<Connection>, client: TcpStream, service: Service) -> Result<()> {
    let Origin { host, is_tls, .. } = &connection.to;
    if !is_tls && service.needs_tls {
        return Err(Error::new("the connection is not TLS").hint("use https://"));
    } else if !is_tls {
        talk(connection, client, false, service).await;
        return Ok(());
    }
    let acceptor = (service.authority)(&connection.context)?.acceptor(&host.to_string(), service.offers_http2)?;
    let failed = "TLS with the program in the box failed";
    let accepted = timeout(MAX_HANDSHAKE_TIME, acceptor.accept(client)).await.context(failed)?.context(failed);
    let tls = accepted.map_err(|why| why.hint("enter the box anew, and have the program trust $SSL_CERT_FILE"))?;
    let session = tls.get_ref().1;
    if session.server_name().map_or(matches!(host, Host::Name(_)), |name| Host::parse(name).as_ref() != Some(host)) {
        return Err(Error::new("the TLS server name is not that of the host"));
    }
    let is_http2 = session.alpn_protocol() == Some(b"h2");
    talk(connection, tls, is_http2, service).await;
    Ok(())
}

/// A client that hangs up is no news.
async fn talk(
    connection: &Arc<Connection>,
    client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    is_http2: bool,
    service: Service,
) {
    let answers = hyper::service::service_fn(|request| answer(Arc::clone(connection), request, service));
    if is_http2 {
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_STREAM_BYTES);
        http.initial_connection_window_size(MAX_UNREAD_BYTES).max_send_buf_size(MAX_STREAM_BYTES as usize);
        let mut serving = std::pin::pin!(http.serve_connection(TokioIo::new(client), answers));
        // What is under way goes on, and the client opens another for the rest.
        if timeout(MAX_IDLE_TIME, serving.as_mut()).await.is_err() {
            serving.as_mut().graceful_shutdown();
            let _ = serving.await;
        }
        return;
    }
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(MAX_IDLE_TIME).max_buf_size(MAX_HEAD_BYTES);
    let _ = http.preserve_header_case(true).serve_connection(TokioIo::new(client), answers).with_upgrades().await;
    let mut tunnel = std::mem::take(&mut *crate::sync::lock(&connection.tunnel));
    tunnel.join_next().await;
}

async fn answer(
    connection: Arc<Connection>,
    request: Request<Incoming>,
    service: Service,
) -> Result<Response<Body>, Infallible> {
    static UNANSWERED: Semaphore = Semaphore::const_new(MAX_UNANSWERED);
    static RATE: LazyLock<Rate> = LazyLock::new(|| Rate::new(BURST, TIME_PER_REQUEST));
    let answered = async {
        let _place = UNANSWERED.try_acquire().map_err(|_| Error::new("the box has too many requests under way"))?;
        RATE.pass().await;
        (service.answer)(&connection, checked(&connection.to, request)?).await
    };
    Ok(answered.await.unwrap_or_else(|why| {
        let status = if why.kind == ErrorKind::Refused { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
        let line = (service.report)(&connection, &why);
        let mut response = super::response(status, "text/plain", format!("litterbox: {line}\n"));
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        response
    }))
}

/// The request in HTTP/1.1, if it is for this very host.
fn checked(to: &Origin, request: Request<Incoming>) -> Result<Request<Body>> {
    let (mut head, body) = request.into_parts();
    let is_own = |authority: &str| {
        Host::parse(authority.strip_suffix(&format!(":{}", to.port)).unwrap_or(authority)).as_ref() == Some(&to.host)
    };
    if let Some(authority) = head.uri.authority().filter(|_| head.version == Version::HTTP_2) {
        head.headers.insert(header::HOST, authority.as_str().try_into().context("the host is malformed")?);
    }
    let hosts = Vec::from_iter(head.headers.get_all(header::HOST));
    let agrees = matches!(hosts[..], [host] if host.to_str().is_ok_and(is_own))
        && head.uri.authority().is_none_or(|authority| is_own(authority.as_str()));
    let path = head.uri.path_and_query().filter(|_| agrees && head.method != Method::CONNECT);
    head.uri =
        path.cloned().ok_or_else(|| Error::new("the request names another host").kind(ErrorKind::Refused))?.into();
    head.version = Version::HTTP_11;
    let is_upgrade = is_websocket(&head.headers);
    NOT_FORWARDED.iter().for_each(|name| drop(head.headers.remove(*name)));
    if is_upgrade {
        head.headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
    if !body.is_end_stream() && !head.headers.contains_key(header::CONTENT_LENGTH) {
        head.headers.entry(header::TRANSFER_ENCODING).or_insert(HeaderValue::from_static("chunked"));
    }
    Ok(Request::from_parts(head, body::boxed(body)))
}
