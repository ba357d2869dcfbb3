//! The SSH agent that a box sees. It lists attached keys and passes sign requests to the keeper.
//!
//! Reads hostile input: parse fully, decide, ask, then act. It holds no private key.

mod binding;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod message;
mod wording;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64ct::{Base64, Encoding};
use ssh_key::{Certificate, PublicKey};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::{Context, known_hosts};
use crate::approval::protocol::{ToSign, Verdict};
use crate::error::{Error, Result};
use crate::keys::attachments::{self, Attachment};
use crate::keys::{self, RsaHash};
use crate::protocol::accept;
use crate::protocol::channel::{Call, Caller, Channel, Service};
use crate::protocol::rate::Rate;
use binding::{Binding, VerifiedHost};
use message::{Message, Purpose, Response};

/// Further clients wait in the socket's backlog.
const MAX_CONNECTIONS: usize = 64;
/// Room for a large host certificate, which is the most that a client sends.
const MAX_MESSAGE_BYTES: usize = 32 << 10;
const BURST: u32 = 1000;
/// Connections count as messages too.
const TIME_PER_MESSAGE: Duration = Duration::from_millis(2);
/// For the rest of a message that has begun, and for taking a response.
const MAX_STALL: Duration = Duration::from_secs(10);
const MAX_IDLE: Duration = Duration::from_secs(10 * 60);

pub async fn serve(channel: Arc<Channel>, context: Arc<Context>) {
    let rate = Arc::new(Rate::new(BURST, TIME_PER_MESSAGE));
    let attend = |Call { stream, caller }| {
        let client = Client { context: Arc::clone(&context), caller, binding: Binding::default() };
        client.converse(BufReader::new(stream), Arc::clone(&rate))
    };
    accept::serve(MAX_CONNECTIONS, &rate, || channel.accept(Service::Agent), attend).await;
}

struct Client {
    context: Arc<Context>,
    caller: Box<dyn Caller>,
    binding: Binding,
}

/// The key and its certificate as the protocol carries them. They stay opaque, so every type passes.
fn blobs(attached: &Attachment) -> impl Iterator<Item = Vec<u8>> {
    let lines = [&attached.public].into_iter().chain(&attached.certificate);
    lines.filter_map(|line| Base64::decode_vec(line.split(' ').nth(1)?).ok())
}

/// Whether it is that key, or a certificate of it. Certificates are public, so the box may have one of its own.
fn stands_for(blob: &[u8], attached: &Attachment) -> bool {
    let certified = Certificate::from_bytes(blob).ok().zip(PublicKey::from_openssh(&attached.public).ok());
    blobs(attached).any(|own| own == blob) || certified.is_some_and(|(it, key)| it.public_key() == key.key_data())
}

/// Ends when the client hangs up while it waits for a response.
async fn hung_up(stream: &mut BufReader<UnixStream>) {
    if stream.fill_buf().await.is_ok_and(|sent_ahead| !sent_ahead.is_empty()) {
        std::future::pending().await
    }
}

impl Client {
    async fn converse(mut self, mut stream: BufReader<UnixStream>, rate: Arc<Rate>) -> io::Result<()> {
        while !timeout(MAX_IDLE, stream.fill_buf()).await??.is_empty() {
            rate.pass().await;
            let length = timeout(MAX_STALL, stream.read_u32()).await?? as usize;
            if length > MAX_MESSAGE_BYTES {
                let cause = format!("a message of {length} bytes is over the limit of {MAX_MESSAGE_BYTES}");
                self.context.log.event("agent", "refused", &cause);
                break;
            }
            let mut body = vec![0; length];
            timeout(MAX_STALL, stream.read_exact(&mut body)).await??;
            let response = tokio::select! {
                biased;
                response = self.respond(&body) => response,
                () = hung_up(&mut stream) => break,
            };
            // Lets a notice go out first: a refused client may exit at once, and its terminal with it.
            tokio::task::yield_now().await;
            timeout(MAX_STALL, stream.write_all(&response.frame())).await??;
        }
        Ok(())
    }

    async fn respond(&mut self, body: &[u8]) -> Response {
        let response = match Message::parse(body) {
            Some(Message::List) => self.list().await,
            Some(Message::Sign { key, data, flags }) => self.sign(key, data, flags).await,
            Some(Message::Bind(bind)) if self.binding.add(&bind) => Ok(Response::Success),
            Some(Message::Bind(_)) | None => Ok(Response::Failure),
        };
        response.unwrap_or_else(|error| {
            self.context.log.event("agent", "refused", &error.cause);
            self.context.tell_user(Some(&*self.caller), &format!("the SSH agent refused: {error}"));
            Response::Failure
        })
    }

    /// Read anew each time, so that attaching and detaching act at once.
    fn offered(&self) -> Result<Vec<Attachment>> {
        attachments::of(&self.context.paths, &self.context.name)
    }

    /// Holds a login to the limits that the key was attached with.
    async fn ensure_may_log_in(&self, attached: &Attachment, host: Option<&VerifiedHost>) -> Result<()> {
        let Attachment { key, git_only, hosts, .. } = attached;
        let cause = match host {
            _ if *git_only => format!("key {key} is attached for git only"),
            _ if hosts.is_empty() => return Ok(()),
            Some(host) if known_hosts::is_one_of(&self.context, host.key(), hosts).await => return Ok(()),
            _ => format!("key {key} logs in only to {}, as verified by the host's known_hosts", hosts.join(" and ")),
        };
        Err(Error::new(cause).hint(format!("`litterbox keys attach {key} {}` sets its limits", self.context.name)))
    }

    async fn list(&self) -> Result<Response> {
        let offered = self.offered()?;
        if offered.is_empty() {
            let name = &self.context.name;
            // The box reads this line, so it names none of the user's keys.
            let fix = match keys::names(&self.context.paths)?.is_empty() {
                true => format!("`litterbox keys generate work`, then `litterbox keys attach work {name}`"),
                false => format!("`litterbox keys attach KEY {name}`"),
            };
            self.context
                .tell_user(Some(&*self.caller), &format!("no key is attached to {name}; on the host, run {fix}"));
        }
        let (mut identities, mut hidden) = (Vec::new(), None);
        for attached in &offered {
            if self.binding.is_bound()
                && let Err(why) = self.ensure_may_log_in(attached, self.binding.host()).await
            {
                hidden = Some(why);
            } else {
                identities.extend(blobs(attached).map(|blob| (blob, attached.key.to_string())));
            }
        }
        if let Some(why) = hidden.filter(|_| identities.is_empty()) {
            self.context.log.event("agent", "refused", &why.cause);
            self.context.tell_user(Some(&*self.caller), &why.to_string());
        }
        Ok(Response::Identities(identities))
    }

    async fn sign(&self, encoded_key: &[u8], data: &[u8], flags: u32) -> Result<Response> {
        let key = self.offered()?.into_iter().find(|key| stands_for(encoded_key, key));
        let key = key.ok_or_else(|| Error::new(format!("that key is not attached to {}", self.context.name)))?;
        // ssh may name the plain key in its request, and the certificate in the login.
        let purpose = Purpose::parse(data)
            .filter(|purpose| !matches!(purpose, Purpose::Login(login) if !stands_for(login.key, &key)))
            .ok_or_else(|| Error::new("the data is neither a login with that key nor an SSH signature"))?;
        if let Purpose::Login(login) = &purpose {
            self.ensure_may_log_in(&key, self.binding.destination(login)).await?;
        }
        let asked_hash = [RsaHash::Sha256, RsaHash::Sha512].into_iter().find(|hash| flags & hash.agent_flag() != 0);
        let sha1 = || Error::new("RSA with SHA-1 is too weak").hint("use rsa-sha2-256 or rsa-sha2-512");
        let rsa_hash = key.public.starts_with("ssh-rsa ").then(|| asked_hash.ok_or_else(sha1)).transpose()?;
        let request = wording::request(&self.context, &key.key, &purpose, &self.binding).await?;
        let to_sign = Some(ToSign { data: data.to_vec(), rsa_hash });
        Ok(match self.context.ask(Some(&*self.caller), request, to_sign).await? {
            Verdict::Allowed(allowed) => allowed.signature.map_or(Response::Failure, Response::Signature),
            Verdict::Denied => Response::Failure,
        })
    }
}

#[cfg(test)]
mod tests;
