//! The host's own SSH connection to a git server. Each signature comes from the keeper and stays here.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use russh::client::{self, Handle};
use russh::keys::PublicKeyOrCertificate;
use russh::keys::agent::AgentIdentity;
use russh::{Channel, Preferred, cipher};
use ssh_key::public::KeyData;
use ssh_key::{Algorithm, Certificate, HashAlg, PublicKey};
use tokio::time::timeout;

use super::remote::Remote;
use crate::approval::Request;
use crate::approval::protocol::ToSign;
use crate::error::{Context as _, Error, Result};
use crate::gate::known_hosts::{self, Standing, pins};
use crate::gate::{Context, outbound};
use crate::keys::RsaHash;
use crate::keys::attachments::Attachment;
use crate::protocol::channel::Peer;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const KEEPALIVE: Duration = Duration::from_secs(30);
/// Processors have instructions for AES-GCM.
const CIPHERS: &[cipher::Name] =
    &[cipher::AES_128_GCM, cipher::AES_256_GCM, cipher::CHACHA20_POLY1305, cipher::AES_256_CTR, cipher::AES_128_CTR];

pub struct Server {
    handle: Handle<KeyCatcher>,
    key: PublicKey,
    pub standing: Standing,
}

/// Notes the host key, which [`Server::connect`] checks before anything is sent.
struct KeyCatcher(Arc<OnceLock<KeyData>>);

impl client::Handler for KeyCatcher {
    type Error = russh::Error;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, russh::Error> {
        let key = match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } => key.key_data().clone(),
            PublicKeyOrCertificate::Certificate(certificate) => KeyData::Certificate(Box::new(certificate.clone())),
        };
        Ok(*self.0.get_or_init(|| key.clone()) == key)
    }
}

/// As ssh does, asks first for the kinds of key that are known for the host.
fn config(known: &[String]) -> client::Config {
    let mut algorithms = Preferred::default().key.into_owned();
    algorithms.retain(|algorithm| *algorithm != Algorithm::Rsa { hash: None });
    let is_known = |algorithm: &Algorithm| {
        let name = if algorithm.clone().is_rsa() { "ssh-rsa" } else { algorithm.as_str() };
        known.iter().any(|line| line.split(' ').nth(1) == Some(name))
    };
    algorithms.sort_by_key(|algorithm| !is_known(algorithm));
    let has_authority = known.iter().any(|line| line.starts_with("@cert-authority"));
    let host_key_certificates = if has_authority { algorithms.clone() } else { Vec::new() }.into();
    let preferred =
        Preferred { key: algorithms.into(), host_key_certificates, cipher: CIPHERS.into(), ..Default::default() };
    client::Config { preferred, keepalive_interval: Some(KEEPALIVE), nodelay: true, ..Default::default() }
}

impl Server {
    /// Fails if the host key has changed or is revoked.
    pub async fn connect(context: &Context, remote: &Remote) -> Result<Self> {
        let stream = outbound::connect(context, &remote.host, remote.port).await?;
        let _ = stream.set_nodelay(true);
        let config = Arc::new(config(&known_hosts::answer(context, &remote.known_as).await));
        let (caught, failed) = (Arc::new(OnceLock::new()), format!("cannot talk SSH to {}", remote.server()));
        let handshake = client::connect_stream(config, stream, KeyCatcher(Arc::clone(&caught)));
        let handle = timeout(HANDSHAKE_TIMEOUT, handshake).await.context(&failed)?.context(&failed)?;
        let shown = caught.get().ok_or_else(|| Error::new(failed))?;
        let standing = known_hosts::check(context, &remote.known_as, shown).await?;
        let key = PublicKey::new(shown.certificate().map_or(shown, Certificate::public_key).clone(), "");
        Ok(Self { handle, key, standing })
    }

    pub fn fingerprint(&self) -> String {
        crate::keys::fingerprint(&self.key)
    }

    /// Offers one key, and puts `request` to the user only if the server would take it. `None` if it would
    /// not; otherwise whether the answer was for this once.
    pub async fn log_in(
        &mut self,
        context: &Context,
        peer: Peer<'_>,
        remote: &Remote,
        key: &Attachment,
        request: Request,
    ) -> Result<Option<bool>> {
        let Ok(public) = PublicKey::from_openssh(&key.public) else { return Ok(None) };
        let hash = match public.key_data().is_rsa() {
            true => {
                Some(self.handle.best_supported_rsa_hash().await.ok().flatten().flatten().unwrap_or(HashAlg::Sha512))
            }
            false => None,
        };
        let mut signer = Signer { context, peer, request: Some(request), once: false };
        let mut accepted = false;
        if let Some(certificate) = key.certificate.as_deref().and_then(|line| Certificate::from_openssh(line).ok()) {
            let login = self.handle.authenticate_certificate_with(&remote.user, certificate, hash, &mut signer);
            accepted = login.await?.success();
        }
        if !accepted && signer.request.is_some() {
            accepted =
                self.handle.authenticate_publickey_with(&remote.user, public, hash, &mut signer).await?.success();
        }
        let once = match (accepted, signer.request) {
            (false, Some(_)) => return Ok(None),
            (false, None) => {
                return Err(Error::new(format!("{} did not accept the signature of key {}", remote.server(), key.key)));
            }
            // A server that wants no signature is no reason to skip the question.
            (true, Some(unasked)) => context.require(peer, unasked, None).await?.once,
            (true, None) => signer.once,
        };
        if let Standing::Unknown { .. } = self.standing {
            let host_key = self.key.to_openssh().context("cannot pin the host key")?;
            pins::add(&context.paths, &context.name, &remote.known_as, &host_key)?;
            self.standing = Standing::Known;
        }
        pins::note_git_server(&context.paths, &context.name, &self.fingerprint())?;
        Ok(Some(once))
    }

    pub async fn open_channel(&self) -> Result<Channel<client::Msg>> {
        self.handle.channel_open_session().await.context("the server refused a session")
    }
}

struct Signer<'a> {
    context: &'a Context,
    peer: Peer<'a>,
    /// Taken when it is asked: one request, one signature.
    request: Option<Request>,
    once: bool,
}

impl From<russh::SendError> for Error {
    fn from(_: russh::SendError) -> Self {
        Self::new("the server closed the connection during the login")
    }
}

impl russh::Signer for Signer<'_> {
    type Error = Error;

    async fn auth_sign(&mut self, _: &AgentIdentity, hash: Option<HashAlg>, mut data: Vec<u8>) -> Result<Vec<u8>> {
        let request = self.request.take().ok_or_else(|| Error::new("the server asked for a second signature"))?;
        let rsa_hash = hash.map(|hash| if hash == HashAlg::Sha256 { RsaHash::Sha256 } else { RsaHash::Sha512 });
        let to_sign = Some(ToSign { data: data.clone(), rsa_hash });
        let allowed = self.context.require(self.peer, request, to_sign).await?;
        self.once = allowed.once;
        let signature = allowed.signature.unwrap_or_default();
        data.extend((signature.len() as u32).to_be_bytes());
        data.extend(signature);
        Ok(data)
    }
}
