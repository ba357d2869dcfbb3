//! The servers' side of a box's connection. Requests that the box sends side by side get a connection each.

use std::sync::{Arc, Mutex};

use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::upgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::body::{self, Body};
use super::server::{MAX_HANDSHAKE_TIME, MAX_HEAD_BYTES};
use super::{Connection, Origin};
use crate::error::{Context as _, Error, Result};
use crate::gate::outbound;
use crate::sync::lock;

/// For one connection of the box's.
const MAX_IN_USE: usize = 24;
const MAX_FOR_THE_BOX: usize = 4096;

type Idle = Vec<(Origin, SendRequest<Body>)>;

pub(super) struct Servers {
    idle: Arc<Mutex<Idle>>,
    places: Arc<Semaphore>,
}

impl Default for Servers {
    fn default() -> Self {
        Self { idle: Arc::default(), places: Semaphore::new(MAX_IN_USE).into() }
    }
}

impl Servers {
    fn take_idle(&self, to: &Origin) -> Option<SendRequest<Body>> {
        let mut idle = lock(&self.idle);
        idle.retain(|(_, server)| !server.is_closed());
        idle.iter().rposition(|(origin, _)| origin == to).map(|at| idle.remove(at).1)
    }
}

async fn begin(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<SendRequest<Body>> {
    static OPEN: Semaphore = Semaphore::const_new(MAX_FOR_THE_BOX);
    let place = OPEN.try_acquire().ok().ok_or_else(|| Error::new("the box has too many connections"))?;
    let mut http = http1::Builder::new();
    http.preserve_header_case(true).max_buf_size(MAX_HEAD_BYTES);
    let (sender, driver) = http.handshake(TokioIo::new(stream)).await.context("cannot talk to the server")?;
    tokio::spawn(async move { (driver.with_upgrades().await, place) });
    Ok(sender)
}

impl Connection {
    async fn connect(&self, to: &Origin) -> Result<SendRequest<Body>> {
        let stream = match self.is_announced && *to == self.to {
            true => outbound::dial_or_refuse(&self.context, &to.host, to.port).await?,
            false => outbound::connect(&self.context, &to.host, to.port).await?,
        };
        let _ = stream.set_nodelay(true);
        if !to.is_tls {
            return begin(stream).await;
        }
        let connector = match self.context.trust.get() {
            Some(connector) => connector,
            None => crate::net::trust::connector().map(|made| self.context.trust.get_or_init(|| made))?,
        };
        let failed = "cannot verify the server";
        let handshake = connector.connect(ServerName::try_from(to.host.to_string()).context(failed)?, stream);
        begin(timeout(MAX_HANDSHAKE_TIME, handshake).await.context(failed)?.context(failed)?).await
    }

    pub async fn send(&self, to: &Origin, mut request: Request<Body>) -> Result<Response<Incoming>> {
        let failed = "the server gave no valid response";
        let place = Arc::clone(&self.servers.places).acquire_owned().await;
        // The box has its own connection taken away when the rules change, but not those to other hosts.
        if *to != self.to {
            outbound::authorize(&self.context, &to.host, to.port).await?;
        }
        let (response, mut server) = loop {
            let Some(mut server) = self.servers.take_idle(to) else {
                let mut server = self.connect(to).await?;
                break (server.send_request(request).await.context(failed)?, server);
            };
            // A server may close an idle connection just as a request leaves.
            let again = repeated(&request);
            request = match server.try_send_request(request).await {
                Ok(response) => break (response, server),
                Err(mut error) => error.take_message().or(again).ok_or_else(|| error.into_error()).context(failed)?,
            };
        };
        let (idle, to) = (Arc::downgrade(&self.servers.idle), to.clone());
        tokio::spawn(async move {
            if let (Ok(()), Some(idle)) = (server.ready().await, idle.upgrade()) {
                let mut idle = lock(&idle);
                idle.push((to, server));
                let excess = idle.len().saturating_sub(MAX_IN_USE);
                idle.drain(..excess);
            }
            drop(place);
        });
        Ok(response)
    }

    /// For a server whose response needs no change.
    pub async fn pass(&self, to: &Origin, mut request: Request<Body>) -> Result<Response<Body>> {
        let client = upgrade::on(&mut request);
        let mut response = self.send(to, request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let server = upgrade::on(&mut response);
            self.keep_tunnel(async {
                let Ok((client, server)) = tokio::try_join!(client, server) else { return };
                let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await;
            });
        }
        Ok(body::of_response(response))
    }
}

/// A copy of a request that does no harm if it arrives twice.
fn repeated(request: &Request<Body>) -> Option<Request<Body>> {
    let mut again = Request::new(body::of(""));
    (*again.method_mut(), *again.uri_mut()) = (request.method().clone(), request.uri().clone());
    again.headers_mut().clone_from(request.headers());
    let (head, body) = again.into_parts();
    (request.body().is_end_stream() && super::method::writing(&head).is_none()).then(|| Request::from_parts(head, body))
}
