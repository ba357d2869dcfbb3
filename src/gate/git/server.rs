//! The host's own SSH connection to a git server. Each signature comes from the keeper and stays here.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use russh::client::{self, Handle};
use russh::keys::PublicKeyOrCertificate;
use russh::keys::agent::AgentIdentity;
use russh::{Channel, ChannelStream, Preferred, cipher, kex, mac};
use ssh_key::public::KeyData;
use ssh_key::{Algorithm, Certificate, HashAlg, PublicKey};
use tokio::time::timeout;

use super::remote::Account;
use super::route::{self, Support};
use crate::approval::protocol::ToSign;
use crate::approval::{Point, Request};
use crate::error::{Context as _, Error, Result};
use crate::gate::Context;
use crate::gate::known_hosts::{self, Standing, pins};
use crate::keys::RsaHash;
use crate::keys::attachments::{self, Attachment};
use crate::name::KeyName;
use crate::net::Host;
use crate::protocol::channel::Peer;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CERTIFICATES: usize = 4;
const KEEPALIVE: Duration = Duration::from_secs(30);
/// Processors have instructions for AES-GCM.
const CIPHERS: &[cipher::Name] = &[
    cipher::AES_128_GCM,
    cipher::AES_256_GCM,
    cipher::CHACHA20_POLY1305,
    cipher::AES_256_CTR,
    cipher::AES_192_CTR,
    cipher::AES_128_CTR,
];
/// What OpenSSH accepts by default, and russh does not.
const MORE_KEY_EXCHANGES: [kex::Name; 3] = [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521];
const MORE_MACS: [mac::Name; 2] = [mac::HMAC_SHA1_ETM, mac::HMAC_SHA1];
const GROUP_BITS: (usize, usize, usize) = (2048, 4096, 8192);

pub struct Server {
    handle: Handle<KeyCatcher>,
    key: PublicKey,
    pub standing: Standing,
    _support: Support,
}

/// A login that has succeeded.
pub struct Entry<T> {
    pub server: Server,
    pub key: KeyName,
    /// Whether the answer was for this once.
    pub once: bool,
    /// What came with the question.
    pub note: T,
}

/// Gives the question for one key at one server.
pub type Ask<'a, T> = &'a (dyn for<'b> Fn(&'b Server, &'b KeyName) -> BoxFuture<'a, Result<(Request, T)>> + Sync);

/// Why a login cannot be had, though another way may lead in.
pub enum Turned {
    NoKey(Error),
    NoAlgorithm,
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
    let Preferred { kex, mac, .. } = Preferred::default();
    let (kex, mac) = ([&kex[..], &MORE_KEY_EXCHANGES].concat().into(), [&mac[..], &MORE_MACS].concat().into());
    let preferred = Preferred {
        key: algorithms.into(),
        host_key_certificates,
        cipher: CIPHERS.into(),
        kex,
        mac,
        ..Default::default()
    };
    let gex = client::GexParams::new(GROUP_BITS.0, GROUP_BITS.1, GROUP_BITS.2).unwrap_or_default();
    client::Config { preferred, gex, keepalive_interval: Some(KEEPALIVE), nodelay: true, ..Default::default() }
}

/// The attached keys that may be used here, the likeliest first.
pub fn candidates(context: &Context, to: &Account) -> Result<Vec<Attachment>> {
    let mut keys = attachments::of(&context.paths, &context.name)?;
    keys.retain(|key| key.allows_host(&known_hosts::name_of(&to.host, to.port)));
    let preference = |key: &Attachment| to.preferred_keys.iter().position(|name| name == key.key.as_str());
    // Azure DevOps takes only RSA, and looks at no second key.
    let is_azure = ["ssh.dev.azure.com", "vs-ssh.visualstudio.com"].contains(&&*to.known_as);
    keys.sort_by_key(|key| {
        (preference(key).unwrap_or(usize::MAX), key.hosts.is_empty(), is_azure && !key.public.starts_with("ssh-rsa "))
    });
    Ok(keys)
}

/// The key's certificates, and then the key alone.
fn identities(key: &Attachment, to: &Account) -> Vec<AgentIdentity> {
    let Ok(public) = PublicKey::from_openssh(&key.public) else { return Vec::new() };
    let own = key.certificate.iter().flat_map(|line| Certificate::from_openssh(line));
    let certificates = to.certificates.iter().cloned().chain(own).filter(|it| it.public_key() == public.key_data());
    let mut all: Vec<AgentIdentity> = certificates.take(MAX_CERTIFICATES).map(Into::into).collect();
    all.push(public.into());
    all
}

impl Server {
    /// Fails if the host key has changed or is revoked. `None` if we have no algorithm in common.
    async fn connect(context: &Context, peer: Peer<'_>, to: &Account) -> Result<Option<Self>> {
        let (stream, support) = route::open(context, peer, to).await?;
        let config = Arc::new(config(&known_hosts::answer(context, &to.known_as).await));
        let (caught, failed) = (Arc::new(OnceLock::new()), format!("cannot talk SSH to {}", to.server()));
        let handshake = client::connect_stream(config, stream, KeyCatcher(Arc::clone(&caught)));
        let handle = match timeout(HANDSHAKE_TIMEOUT, handshake).await.context(&failed)? {
            Err(russh::Error::NoCommonAlgo { .. }) => return Ok(None),
            other => other.context(&failed)?,
        };
        let shown = caught.get().ok_or_else(|| Error::new(failed))?;
        let standing = known_hosts::check(context, &to.known_as, shown).await?;
        let key = PublicKey::new(shown.certificate().map_or(shown, Certificate::public_key).clone(), "");
        Ok(Some(Self { handle, key, standing, _support: support }))
    }

    pub fn fingerprint(&self) -> String {
        crate::keys::fingerprint(&self.key)
    }

    pub fn with_key_and_warnings(&self, mut request: Request, key: &KeyName) -> Request {
        if let Standing::Unknown { known_as } = &self.standing {
            let unknown = format!("Unknown host key {}. Allowing pins it for this box", self.fingerprint());
            let lines =
                [unknown].into_iter().chain(known_as.iter().map(|name| format!("You know this host key as {name}")));
            request.detail.splice(..0, lines.clone().map(|line| line + "."));
            request.brief.iter_mut().for_each(|brief| drop(brief.points.splice(..0, lines.clone().map(Point::says))));
        }
        Request { key: Some(key.clone()), ..request }
    }

    /// Offers the attached keys in turn, and puts the question to the user for the first that the server would take.
    pub async fn log_in<T>(
        context: &Context,
        peer: Peer<'_>,
        to: &Account,
        ask: Ask<'_, T>,
    ) -> Result<Result<Entry<T>, Turned>> {
        let keys = candidates(context, to)?;
        if keys.is_empty() {
            let hint = format!("on the host, run `litterbox keys attach KEY {} --host {}`", context.name, to.server());
            return Ok(Err(Turned::NoKey(
                Error::new(format!("no attached key may be used for {}", to.server())).hint(hint),
            )));
        }
        let mut open = None;
        for (key, identity) in keys
            .iter()
            .flat_map(|key| identities(key, to).into_iter().map(move |it| (&key.key, it)))
            .collect::<Vec<_>>()
        {
            loop {
                let is_fresh = open.is_none();
                let Some(mut server) = (if is_fresh { Self::connect(context, peer, to).await? } else { open.take() })
                else {
                    return Ok(Err(Turned::NoAlgorithm));
                };
                let (mut request, note) = ask(&server, key).await?;
                // A grant must not pin a host key unseen, as after `unpin`.
                if server.standing != Standing::Known && context.keeper.is_granted(request.clone()).await? {
                    request.scope = None;
                }
                if let Some(once) = server.offer(context, peer, to, key, identity.clone(), request).await? {
                    return Ok(Ok(Entry { server, key: key.clone(), once, note }));
                }
                // A server hangs up after some tries, perhaps before it has looked at this one.
                open = Some(server).filter(|server| !server.handle.is_closed());
                if is_fresh || open.is_some() {
                    break;
                }
            }
        }
        let tried: Vec<&str> = keys.iter().map(|key| key.key.as_str()).collect();
        let cause = format!("{}@{} accepts none of the attached keys ({})", to.user, to.server(), tried.join(", "));
        Ok(Err(Turned::NoKey(
            Error::new(cause).hint("give the server the public key that `litterbox keys print KEY` shows"),
        )))
    }

    /// `None` if the server would not take it; otherwise whether the answer was for this once.
    async fn offer(
        &mut self,
        context: &Context,
        peer: Peer<'_>,
        to: &Account,
        key: &KeyName,
        identity: AgentIdentity,
        request: Request,
    ) -> Result<Option<bool>> {
        let hash = match identity.public_key().key_data().is_rsa() {
            true => {
                Some(self.handle.best_supported_rsa_hash().await.ok().flatten().flatten().unwrap_or(HashAlg::Sha512))
            }
            false => None,
        };
        let mut signer = Signer { context, peer, request: Some(request), once: false };
        let reply = match identity {
            AgentIdentity::Certificate { certificate, .. } => {
                self.handle.authenticate_certificate_with(&to.user, certificate, hash, &mut signer).await
            }
            AgentIdentity::PublicKey { key, .. } => {
                self.handle.authenticate_publickey_with(&to.user, key, hash, &mut signer).await
            }
        };
        let once = match (reply.map(|reply| reply.success()), signer.request) {
            (Ok(false) | Err(_), Some(_)) => return Ok(None),
            (Err(error), None) => return Err(error),
            (Ok(false), None) => {
                return Err(Error::new(format!("{} did not accept the signature of key {key}", to.server())));
            }
            // A server that wants no signature is no reason to skip the question.
            (Ok(true), Some(unasked)) => context.require(peer, unasked, None).await?.once,
            (Ok(true), None) => signer.once,
        };
        if let Standing::Unknown { .. } = self.standing {
            let host_key = self.key.to_openssh().context("cannot pin the host key")?;
            pins::add(&context.paths, &context.name, &to.known_as, &host_key)?;
            self.standing = Standing::Known;
        }
        Ok(Some(once))
    }

    pub async fn open_channel(&self) -> Result<Channel<client::Msg>> {
        self.handle.channel_open_session().await.context("the server refused a session")
    }

    pub async fn open_tunnel(&self, host: &Host, port: u16) -> Result<ChannelStream<client::Msg>> {
        let opened = self.handle.channel_open_direct_tcpip(host.to_string(), port.into(), "127.0.0.1", 0).await;
        Ok(opened.context(format_args!("the jump host does not connect to {}", host.with_port(port)))?.into_stream())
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
