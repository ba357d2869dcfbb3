//! Carries a request to a host that has a secret: the value goes in on the way there, and out on the way back.
//!
//! Reads hostile input from both sides.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, TryStreamExt};
use hyper::body::{Body as _, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::range::{self, Wanted};
use super::record::{self, Destination};
use super::scrub::Scrubber;
use super::swap::{self, Loaded};
use super::{value, websocket, writes};
use crate::error::{Context as _, Error, ErrorKind, Result};
use crate::gate::Context;
use crate::gate::http::authority::Authority;
use crate::gate::http::body::{self, Body, Decoder, Peek};
use crate::gate::http::{Connection, Origin, is_websocket};

const MAX_CLOSING_TIME: Duration = Duration::from_secs(20);
/// These would cut a value into parts, or pack it.
const NOT_FORWARDED: [&str; 2] = ["request-range", "sec-websocket-extensions"];

pub fn report(Connection { context, to, .. }: &Connection, why: &Error) -> String {
    let line = format!("{}, which has a secret: {why}", Destination::of(to));
    context.log.event("secret", "refused", &line);
    context.tell_user(None, &line);
    line
}

pub fn authority(context: &Context) -> Result<Authority> {
    record::load(&context.paths, &context.name)?.authority.ok_or_else(|| Error::new("the secret was removed"))
}

/// Read for each request, so that a change is in force on open connections.
async fn secrets_for(context: &Context, to: &Destination) -> Result<Vec<Loaded>> {
    let mut loaded = Vec::new();
    for (variable, secret) in record::load(&context.paths, &context.name)?.secrets {
        if secret.hosts.contains(to) {
            let value = value::load(context, &secret.source).await.map_err(|why| why.within(&variable))?;
            loaded.push(Loaded { variable, secret, value });
        }
    }
    if loaded.is_empty() { Err(Error::new("the secret was removed").hint("connect again")) } else { Ok(loaded) }
}

pub async fn forward(connection: &Connection, to: &Origin, mut request: Request<Body>) -> Result<Response<Body>> {
    let upgrade = is_websocket(request.headers()).then(|| upgrade::on(&mut request));
    let admitted = admit(&connection.context, to, request).await;
    let (request, scrubber, wanted) = admitted.map_err(|why| why.kind(ErrorKind::Refused))?;
    let is_unconditional = request.method() == Method::GET && !request.headers().contains_key(header::IF_RANGE);
    let sent = async {
        let mut response = connection.send(to, request).await?;
        if wanted.is_some() {
            range::mark_as_part(&mut response, is_unconditional);
        }
        scrub(response, scrubber, wanted, upgrade, connection)
    };
    sent.await.map_err(|why| why.kind(ErrorKind::Other))
}

/// The request as the server gets it.
async fn admit(
    context: &Context,
    to: &Origin,
    request: Request<Body>,
) -> Result<(Request<Body>, Scrubber, Option<Wanted>)> {
    if !to.is_tls {
        return Err(Error::new("the connection is not TLS").hint("use https://"));
    }
    let ((mut head, body), to) = (request.into_parts(), Destination::of(to));
    NOT_FORWARDED.iter().for_each(|name| drop(head.headers.remove(*name)));
    head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    let (mut secrets, mut body) = (secrets_for(context, &to).await?, Peek::new(body));
    // A prompt may quote a header, and must not quote a value.
    let as_sent = head.clone();
    let (used, scrubber) = swap::apply(&mut head.headers, &secrets)?;
    let wanted = range::widen(&mut head.headers, scrubber.longest() as u64);
    secrets.retain(|it| used.contains(&it.variable));
    if !used.is_empty() {
        writes::approve(context, &to, &secrets, &as_sent, &mut body).await?;
        context.log.usage("secret", "used", &format!("{} at {to}", used.join(", ")))?;
    }
    Ok((Request::from_parts(head, body.into_body()), scrubber, wanted))
}

/// The body unpacked and without real values.
fn scrubbed(from: Response<Incoming>, decoder: Decoder, scrubber: Scrubber) -> Body {
    let pieces = Box::pin(body::unpacked(body::of_response(from).into_body(), decoder));
    body::of_pieces(stream::try_unfold(Some((pieces, scrubber)), |state| async {
        let Some((mut pieces, mut scrubber)) = state else { return Ok(None) };
        Ok(Some(match pieces.try_next().await? {
            Some(piece) => (Bytes::from(scrubber.push(&piece)), Some((pieces, scrubber))),
            None => (scrubber.finish().into(), None),
        }))
    }))
}

/// The response as the box gets it. It is built anew, which also drops the server's reason phrase.
fn scrub(
    mut from: Response<Incoming>,
    scrubber: Scrubber,
    wanted: Option<Wanted>,
    client: Option<OnUpgrade>,
    connection: &Connection,
) -> Result<Response<Body>> {
    let mut response = Response::new(body::of(""));
    *response.status_mut() = from.status();
    for (name, value) in from.headers().iter().filter(|(name, _)| !scrubber.finds_in_any_case(name.as_ref())) {
        let clean = HeaderValue::from_bytes(&scrubber.whole(value.as_bytes())).context("a header is malformed")?;
        response.headers_mut().append(name, clean);
    }
    match (from.status(), client.filter(|_| is_websocket(from.headers()))) {
        (StatusCode::SWITCHING_PROTOCOLS, Some(client)) => {
            connection.keep_tunnel(join(client, upgrade::on(&mut from), scrubber));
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
            let whole = scrubbed(from, Decoder::Plain, scrubber.for_a_part());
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
            *response.body_mut() = scrubbed(from, decoder, scrubber);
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
    let _ = timeout(MAX_CLOSING_TIME, to_client.shutdown()).await;
}
