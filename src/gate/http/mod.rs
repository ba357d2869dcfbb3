//! What the gates share that read a box's web requests: they end its TLS, and send each request anew.

pub mod authority;
pub mod body;
pub mod method;
mod server;
mod upstream;

use std::fmt;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Request, Response, StatusCode};
use tokio::task::JoinSet;
use url::Url;

use self::body::Body;
pub use self::server::{Service, serve};
use super::Context;
use crate::error::Result;
use crate::net::Host;

/// Carries a request to a server, and returns the response that the box may have.
pub type Forward = for<'a> fn(&'a Connection, &'a Origin, Request<Body>) -> BoxFuture<'a, Result<Response<Body>>>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    pub host: Host,
    pub port: u16,
    pub is_tls: bool,
}

/// One of the box's connections.
pub struct Connection {
    pub context: Arc<Context>,
    pub to: Origin,
    /// It is the host's own, and a prompt has named it.
    is_announced: bool,
    servers: upstream::Servers,
    /// A WebSocket, which must end when the connection is taken away.
    tunnel: Mutex<JoinSet<()>>,
}

impl Connection {
    pub fn new(context: Arc<Context>, to: Origin, is_announced: bool) -> Self {
        Self { context, to, is_announced, servers: upstream::Servers::default(), tunnel: Mutex::default() }
    }

    pub fn keep_tunnel(&self, tunnel: impl Future<Output = ()> + Send + 'static) {
        crate::sync::lock(&self.tunnel).spawn(tunnel);
    }
}

impl Origin {
    pub fn of(url: &Url) -> Option<Self> {
        let is_tls = ["http", "https"].iter().position(|scheme| *scheme == url.scheme())? == 1;
        Some(Self { host: Host::parse(url.host_str()?)?, port: url.port_or_known_default()?, is_tls })
    }
}

/// As in a `Host` header.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let usual = if self.is_tls { ":443" } else { ":80" };
        f.write_str(self.host.with_port(self.port).trim_end_matches(usual))
    }
}

pub fn response(status: StatusCode, kind: &'static str, text: String) -> Response<Body> {
    let mut response = Response::new(body::of(text));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

pub fn is_websocket(headers: &HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// All values of a header as one text, in lower case.
pub fn values(headers: &HeaderMap, name: impl header::AsHeaderName) -> String {
    let all = headers.get_all(name).iter().map(|it| String::from_utf8_lossy(it.as_bytes()).to_ascii_lowercase());
    Vec::from_iter(all).join(",")
}
