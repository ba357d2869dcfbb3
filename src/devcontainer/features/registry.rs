//! Downloads a feature from an OCI registry.
//!
//! Reads hostile input: the repository names the registry, and the registry names further hosts. Each connection
//! passes the network gate's check of addresses, which a ready-made client would go round.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, HOST, LOCATION, USER_AGENT, WWW_AUTHENTICATE};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncWrite};
use url::{Position, Url};

use super::archive::MAX_ARCHIVE_BYTES;
use super::login;
use crate::definition::devcontainer::login_request;
use crate::definition::image_ref::ImageRef;
use crate::error::{Context, Error, Result};
use crate::gate::policy::Policy;
use crate::gate::{self, outbound};
use crate::net::{Host, trust};
use crate::text;

const MAX_DOCUMENT_BYTES: usize = 4 << 20;
const MAX_REDIRECTS: usize = 5;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);
const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const LAYER_TYPE: &str = "application/vnd.devcontainers.layer.v1+tar";

/// An id's name, and its tag or digest.
pub fn split_version(id: &str) -> (&str, &str) {
    let (named, digest) = id.split_once('@').map_or((id, None), |(named, digest)| (named, Some(digest)));
    let (name, tag) = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((named, "latest"));
    (name, digest.unwrap_or(tag))
}

pub fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", text::hex(&Sha256::digest(bytes)))
}

fn verify(bytes: &[u8], digest: &str) -> Result<()> {
    match digest_of(bytes) == digest {
        true => Ok(()),
        false => Err(Error::new("what the registry sent does not match its digest")),
    }
}

fn place_of(url: &Url) -> Result<(Host, u16)> {
    let place = url.host_str().and_then(Host::parse).zip(url.port_or_known_default());
    place.ok_or_else(|| Error::new(format!("'{}' names no host", text::line(url.as_str(), 200))))
}

fn is_loopback(host: &Host) -> bool {
    match host {
        Host::Name(name) => name == "localhost",
        Host::Address(address) => address.is_loopback(),
    }
}

/// The API of the registry that a name begins with, if it begins with one.
fn api_of(name: &str) -> Option<Url> {
    let (registry, repository) = name.split_once('/').filter(|(first, _)| first.contains(['.', ':']))?;
    let registry = if registry == "docker.io" { "registry-1.docker.io" } else { registry };
    let url = |scheme| Url::parse(&format!("{scheme}://{registry}/v2/{repository}/")).ok();
    url(if is_loopback(&place_of(&url("https")?).ok()?.0) { "http" } else { "https" })
}

/// Whether an image's registry is on the host's loopback. Fails if it is, and the user has not listed it.
pub fn is_on_listed_loopback(policy: &Policy, image: &str) -> Result<bool> {
    let place = api_of(split_version(image).0).map(|api| place_of(&api)).transpose()?;
    match place.filter(|(host, _)| is_loopback(host)) {
        Some((host, port)) if policy.denies(&host, port) || !policy.vouches_for(&host, port) => {
            Err(out_of_bounds(&host, port))
        }
        place => Ok(place.is_some()),
    }
}

pub struct Client<'a> {
    pub gate: &'a gate::Context,
}

impl Client<'_> {
    /// With `locked`, it is the feature of that digest, whatever its version now leads to.
    pub async fn download(&self, id: &str, locked: Option<&str>, may_log_in: bool) -> Result<Vec<u8>> {
        let grant = format!("if the repository may use your login, add {} to `granted:`", login_request(id));
        let hint = if may_log_in { "check its name, and run `podman login`" } else { &grant };
        self.fetch(id, locked, may_log_in)
            .await
            .map_err(|error| if error == needs_login() { error.hint(hint) } else { error })
    }

    async fn fetch(&self, id: &str, locked: Option<&str>, may_log_in: bool) -> Result<Vec<u8>> {
        if id.starts_with("https://") {
            let archive = body_of(self.get(Url::parse(id).context("it is no URL")?, None, MAX_ARCHIVE_BYTES).await?)?;
            return locked.map_or(Ok(()), |digest| verify(&archive, digest)).map(|()| archive);
        }
        let (name, version) = split_version(id);
        let version = locked.filter(|_| !id.contains('@')).unwrap_or(version);
        let api = id.parse::<ImageRef>().ok().and_then(|_| api_of(&name.to_lowercase())).ok_or_else(|| {
            Error::new("it names no registry").hint("write it as REGISTRY/OWNER/NAME:VERSION, or as ./DIRECTORY")
        })?;
        let at = |kind, which| api.join(&format!("{kind}/{which}")).context("it is no URL");
        let (mut token, mut answer) = (None, self.get(at("manifests", version)?, None, MAX_DOCUMENT_BYTES).await?);
        if answer.status() == StatusCode::UNAUTHORIZED {
            let login = if may_log_in { login::find(&self.gate.paths, name)? } else { None };
            token = Some(self.authorization(&answer, login).await?);
            answer = self.get(at("manifests", version)?, token.as_deref(), MAX_DOCUMENT_BYTES).await?;
        }
        let manifest = body_of(answer)?;
        if id.contains('@') || locked.is_some() {
            verify(&manifest, version)?;
        }
        let manifest: Value = serde_json::from_slice(&manifest).context("its manifest is malformed")?;
        let layer = manifest["layers"].as_array().into_iter().flatten().find(|layer| layer["mediaType"] == LAYER_TYPE);
        let is_digest =
            |it: &&str| it.strip_prefix("sha256:").is_some_and(|hex| hex.bytes().all(|b| b.is_ascii_hexdigit()));
        let digest = layer.and_then(|layer| layer["digest"].as_str()).filter(is_digest);
        let digest = digest.ok_or_else(|| Error::new("the registry has something else than a feature by that name"))?;
        let archive = body_of(self.get(at("blobs", digest)?, token.as_deref(), MAX_ARCHIVE_BYTES).await?)?;
        verify(&archive, digest).map(|()| archive)
    }

    /// The header with which to ask again. `login` is such a header too.
    async fn authorization(&self, refusal: &Response<Bytes>, login: Option<String>) -> Result<String> {
        let challenge = refusal.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
        if challenge.is_some_and(|challenge| challenge.to_lowercase().starts_with("basic")) {
            return login.ok_or_else(needs_login);
        }
        let url = challenge.and_then(token_url).ok_or_else(needs_login)?;
        let answer = body_of(self.get(url, login.as_deref(), MAX_DOCUMENT_BYTES).await?)?;
        let answer: Value = serde_json::from_slice(&answer).context("the registry's token is malformed")?;
        answer["token"]
            .as_str()
            .or(answer["access_token"].as_str())
            .map(|token| format!("Bearer {token}"))
            .ok_or_else(needs_login)
    }

    async fn get(&self, mut url: Url, token: Option<&str>, limit: usize) -> Result<Response<Bytes>> {
        let origin = url.origin();
        for _ in 0..=MAX_REDIRECTS {
            let request = self.request(&url, token.filter(|_| url.origin() == origin), limit);
            let answer = tokio::time::timeout(REQUEST_TIMEOUT, request).await.context("the registry is too slow")??;
            match answer.headers().get(LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok()) {
                Some(next) if answer.status().is_redirection() => url = next,
                _ => return Ok(answer),
            }
        }
        Err(Error::new(format!("the registry redirects more than {MAX_REDIRECTS} times")))
    }

    async fn request(&self, url: &Url, token: Option<&str>, limit: usize) -> Result<Response<Bytes>> {
        let (host, port) = place_of(url)?;
        let is_plain = url.scheme() != "https";
        if is_plain && !is_loopback(&host) {
            return Err(Error::new(format!("the registry points to {host} without TLS")));
        }
        let mut request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(USER_AGENT, "litterbox")
            .header(ACCEPT, MANIFEST_TYPE)
            .header(ACCEPT, "*/*");
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, token);
        }
        let request = request.body(Empty::new()).context("cannot ask the registry")?;
        outbound::authorize(self.gate, &host, port).await?;
        let stream = outbound::dial(self.gate, &host, port).await?;
        let stream = stream.ok_or_else(|| out_of_bounds(&host, port))?;
        if is_plain {
            return exchange(stream, request, limit).await;
        }
        let name = ServerName::try_from(host.to_string()).context(&host)?;
        exchange(trust::connector()?.connect(name, stream).await.context(&host)?, request, limit).await
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Empty<Bytes>>,
    limit: usize,
) -> Result<Response<Bytes>> {
    const FAILED: &str = "the download failed";
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.context(FAILED)?;
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request).await.context(FAILED)?.into_parts();
    let body = Limited::new(body, limit).collect().await.map_err(|error| Error::new(format!("{FAILED}: {error}")))?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

fn token_url(challenge: &str) -> Option<Url> {
    let field = |name: &str| Some(challenge.split_once(&format!("{name}=\""))?.1.split_once('"')?.0);
    let mut url = Url::parse(field("realm")?).ok()?;
    url.query_pairs_mut().extend_pairs(["service", "scope"].into_iter().filter_map(|name| Some((name, field(name)?))));
    Some(url)
}

fn body_of(answer: Response<Bytes>) -> Result<Vec<u8>> {
    match answer.status() {
        StatusCode::OK => Ok(answer.into_body().into()),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(needs_login()),
        StatusCode::NOT_FOUND => Err(Error::new("the registry does not have it").hint("check its name and version")),
        status => Err(Error::new(format!("the registry answered {status}"))),
    }
}

fn needs_login() -> Error {
    Error::new("it does not exist, or needs a login")
}

fn out_of_bounds(host: &Host, port: u16) -> Error {
    Error::new(format!("{host} is this machine, in a private network or denied"))
        .hint(format!("if you trust it, list {} under `network.allow` with `litterbox edit`", host.with_port(port)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_challenges_lead_to_the_right_urls() {
        assert_eq!(split_version("localhost:5000/a/b"), ("localhost:5000/a/b", "latest"));
        assert_eq!(split_version("r.example/a:1@sha256:00"), ("r.example/a", "sha256:00"));
        assert_eq!(api_of("r.example/a/b").unwrap().as_str(), "https://r.example/v2/a/b/");
        let url = token_url(r#"Bearer realm="https://r.example/t",service="r",scope="repository:a:pull""#).unwrap();
        assert_eq!(url.as_str(), "https://r.example/t?service=r&scope=repository%3Aa%3Apull");
    }
}
