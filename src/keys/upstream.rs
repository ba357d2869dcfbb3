//! The user's own SSH agent, for keys that stay in it.
//!
//! Keys and signatures pass as opaque bytes, so a type that we do not know spoils nothing.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ssh_key::encoding::Encode;
use ssh_key::{Certificate, PublicKey};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::RsaHash;
use crate::error::{Context, Error, Result};
use crate::host::desktop::Desktop;
use crate::host::socket;
use crate::host::store::Record;

const REQUEST_IDENTITIES: u8 = 11;
const IDENTITIES_ANSWER: u8 = 12;
const SIGN_REQUEST: u8 = 13;
const SIGN_RESPONSE: u8 = 14;
const MAX_REPLY_BYTES: u32 = 256 << 10;
/// Time to touch a token or type its PIN.
const MAX_WAIT: Duration = Duration::from_secs(120);
const GARBLED: &str = "cannot read your SSH agent's reply";

/// What stands in the key's file in place of a private key.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct AgentKey {
    pub public: String,
    /// Where the agent was at the import.
    pub socket: PathBuf,
}

impl Record for AgentKey {}

pub struct Identity {
    pub public: PublicKey,
    pub certificate: Option<Certificate>,
}

fn take_number(reader: &mut &[u8]) -> Result<u32> {
    let bytes = reader.split_off(..4).and_then(|bytes| bytes.try_into().ok());
    bytes.map(u32::from_be_bytes).ok_or_else(|| Error::new(GARBLED))
}

fn take_string(reader: &mut &[u8]) -> Result<Vec<u8>> {
    let length = take_number(reader)? as usize;
    reader.split_off(..length).map(<[u8]>::to_vec).ok_or_else(|| Error::new(GARBLED))
}

/// The body of the reply, which must be of the kind `expected`.
async fn exchange(agent: &Path, request: &[u8], expected: u8) -> Result<Vec<u8>> {
    let talk = async {
        let mut stream = socket::connect_async(agent)?;
        stream.write_all(&request.encode_vec().map_err(std::io::Error::other)?).await?;
        let mut reply = vec![0; stream.read_u32().await?.min(MAX_REPLY_BYTES) as usize];
        stream.read_exact(&mut reply).await.map(|_| reply)
    };
    let unreachable = format!("cannot reach your SSH agent at {}", agent.display());
    let reply = tokio::time::timeout(MAX_WAIT, talk).await.context(&unreachable)?.context(&unreachable)?;
    match reply.split_first() {
        Some((kind, body)) if *kind == expected => Ok(body.to_vec()),
        _ => Err(Error::new("your SSH agent refused")),
    }
}

async fn listing(agent: &Path) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let reply = exchange(agent, &[REQUEST_IDENTITIES], IDENTITIES_ANSWER).await?;
    let mut reader = reply.as_slice();
    let count = take_number(&mut reader)?;
    let mut string = || take_string(&mut reader);
    (0..count).map(|_| Ok((string()?, string()?))).collect()
}

/// The keys that the agent holds, each with its certificate. Those that we cannot read are left out.
pub async fn identities(agent: &Path) -> Result<Vec<Identity>> {
    let listed = listing(agent).await?;
    let certificates: Vec<_> = listed.iter().filter_map(|(blob, _)| Certificate::from_bytes(blob).ok()).collect();
    let identity = |(blob, comment): &(Vec<u8>, Vec<u8>)| {
        let key = PublicKey::from_bytes(blob).ok().filter(|key| key.key_data().certificate().is_none())?;
        let certificate = certificates.iter().find(|certificate| certificate.public_key() == key.key_data()).cloned();
        Some(Identity { public: PublicKey::new(key.into(), &*String::from_utf8_lossy(comment)), certificate })
    };
    Ok(listed.iter().filter_map(identity).collect())
}

impl AgentKey {
    /// An agent's socket may move with each login, so the present session's is tried too.
    async fn holder(&self, key: &[u8], desktop: &Desktop) -> Result<PathBuf> {
        for agent in [self.socket.clone()].into_iter().chain(desktop.get("SSH_AUTH_SOCK").map(PathBuf::from)) {
            if listing(&agent).await.is_ok_and(|listed| listed.iter().any(|(blob, _)| blob == key)) {
                return Ok(agent);
            }
        }
        Err(Error::new("your SSH agent is not running, or no longer holds the key")
            .hint("on the host, load it with `ssh-add` and enter the box again"))
    }

    pub async fn sign(&self, data: &[u8], rsa_hash: Option<RsaHash>, desktop: &Desktop) -> Result<Vec<u8>> {
        const FAILED: &str = "cannot ask your SSH agent";
        let key = PublicKey::from_openssh(&self.public).and_then(|key| key.to_bytes()).context(FAILED)?;
        let mut request = vec![SIGN_REQUEST];
        [key.as_slice(), data].iter().try_for_each(|field| field.encode(&mut request)).context(FAILED)?;
        request.extend(rsa_hash.map_or(0, RsaHash::agent_flag).to_be_bytes());
        let reply = exchange(&self.holder(&key, desktop).await?, &request, SIGN_RESPONSE).await?;
        let signature = take_string(&mut reply.as_slice())?;
        // Old agents ignore the flags.
        match take_string(&mut signature.as_slice())?.as_slice() {
            b"ssh-rsa" => Err(Error::new("your SSH agent signs with SHA-1, which is too weak").hint("upgrade it")),
            _ => Ok(signature),
        }
    }
}

#[cfg(test)]
mod tests {
    use ssh_key::Algorithm;

    use super::*;

    fn strings(fields: &[&[u8]]) -> Vec<u8> {
        fields.iter().flat_map(|field| field.encode_vec().unwrap()).collect()
    }

    /// No real agent holds a FIDO key without a token, or a type that does not exist yet.
    #[tokio::test]
    async fn a_fido_key_is_found_beside_an_unknown_type() {
        let point = ssh_key::private::Ed25519Keypair::from_seed(&[1; 32]).public;
        let fido = strings(&[b"sk-ssh-ed25519@openssh.com", point.as_ref(), b"ssh:"]);
        let unknown = strings(&[b"ssh-future", b"one", b"two"]);
        let reply = [vec![IDENTITIES_ANSWER, 0, 0, 0, 2], strings(&[&unknown, b"\xff", &fido, b"token"])].concat();
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("agent");
        let listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
        let agent = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            std::io::Write::write_all(&mut stream, &strings(&[&reply])).unwrap();
            stream
        });
        let found = identities(&path).await.unwrap();
        assert_eq!(found.iter().map(|held| held.public.algorithm()).collect::<Vec<_>>(), [Algorithm::SkEd25519]);
        assert_eq!(found[0].public.to_bytes().unwrap(), fido);
        agent.join().unwrap();
    }
}
