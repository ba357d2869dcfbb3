//! Which server an agent connection is logging in to, as far as that can be proved.
//!
//! Reads hostile input: the box may send any binds, or none.

use rsa::signature::Verifier;
use ssh_key::public::KeyData;
use ssh_key::{Algorithm, Certificate, PublicKey, Signature};

use super::message::{Bind, Login};

/// A host key whose owner signed the session's id.
#[derive(Debug)]
pub struct VerifiedHost {
    key: KeyData,
    encoded_key: Vec<u8>,
    session_id: Vec<u8>,
}

#[derive(Debug, Default)]
pub enum Binding {
    #[default]
    Unbound,
    Direct(Box<VerifiedHost>),
    /// Another machine is asking, through the box. No later bind makes it direct.
    Forwarded,
    /// A bind failed, or came after the one that a direct connection has.
    Spoiled,
}

impl VerifiedHost {
    fn verify(bind: &Bind) -> Option<Self> {
        let key = match Certificate::from_bytes(bind.host_key) {
            Ok(certificate) => KeyData::from(certificate),
            Err(_) => PublicKey::from_bytes(bind.host_key).ok()?.into(),
        };
        let signature = Signature::try_from(bind.signature).ok()?;
        if signature.algorithm() == (Algorithm::Rsa { hash: None }) {
            return None;
        }
        let host = Self { key, encoded_key: bind.host_key.to_vec(), session_id: bind.session_id.to_vec() };
        host.signing_key().verify(bind.session_id, &signature).ok().map(|()| host)
    }

    /// A plain key or a certificate.
    pub fn key(&self) -> &KeyData {
        &self.key
    }

    pub fn signing_key(&self) -> &KeyData {
        self.key.certificate().map_or(&self.key, Certificate::public_key)
    }
}

impl Binding {
    /// Returns whether the bind is accepted.
    pub fn add(&mut self, bind: &Bind) -> bool {
        let host = VerifiedHost::verify(bind);
        let verified = host.is_some();
        *self = match (&*self, host) {
            _ if bind.forwarding => Self::Forwarded,
            (Self::Forwarded, _) => Self::Forwarded,
            (Self::Unbound, Some(host)) => Self::Direct(Box::new(host)),
            _ => Self::Spoiled,
        };
        verified && !matches!(self, Self::Spoiled)
    }

    /// ssh binds before it lists keys, so such a connection is for a login.
    pub fn is_bound(&self) -> bool {
        !matches!(self, Self::Unbound)
    }

    pub fn host(&self) -> Option<&VerifiedHost> {
        if let Self::Direct(host) = self { Some(host) } else { None }
    }

    pub fn is_forwarded(&self) -> bool {
        matches!(self, Self::Forwarded)
    }

    /// The server, if `login` is for the very session that it signed.
    pub fn destination(&self, login: &Login) -> Option<&VerifiedHost> {
        let host = self.host()?;
        let same_host = login.host_key.is_none_or(|key| key == host.encoded_key);
        (same_host && login.session_id == host.session_id).then_some(host)
    }
}
