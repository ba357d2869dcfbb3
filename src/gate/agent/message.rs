//! The agent protocol's messages (draft-miller-ssh-agent, and OpenSSH's PROTOCOL.agent).
//!
//! Reads hostile input. Parsing only borrows, and accepts no trailing bytes.

const FAILURE: u8 = 5;
const SUCCESS: u8 = 6;
const REQUEST_IDENTITIES: u8 = 11;
const IDENTITIES_ANSWER: u8 = 12;
const SIGN_REQUEST: u8 = 13;
const SIGN_RESPONSE: u8 = 14;
const EXTENSION: u8 = 27;
const USERAUTH_REQUEST: u8 = 50;

const MAX_SESSION_ID_BYTES: usize = 128;

#[derive(Debug, PartialEq, Eq)]
pub enum Message<'a> {
    List,
    Sign { key: &'a [u8], data: &'a [u8], flags: u32 },
    Bind(Bind<'a>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Bind<'a> {
    pub host_key: &'a [u8],
    pub session_id: &'a [u8],
    pub signature: &'a [u8],
    pub forwarding: bool,
}

/// What the bytes in a sign request would do, once signed.
#[derive(Debug, PartialEq, Eq)]
pub enum Purpose<'a> {
    Login(Login<'a>),
    Signature { namespace: &'a [u8] },
}

#[derive(Debug, PartialEq, Eq)]
pub struct Login<'a> {
    pub session_id: &'a [u8],
    pub user: &'a [u8],
    pub key: &'a [u8],
    /// Present if the login is good only at the server with this key.
    pub host_key: Option<&'a [u8]>,
}

pub enum Response {
    Failure,
    Success,
    /// Each key with its comment.
    Identities(Vec<(Vec<u8>, String)>),
    Signature(Vec<u8>),
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn number(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.0.split_off(..4)?.try_into().ok()?))
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.number()?).ok()?;
        self.0.split_off(..length)
    }

    fn session_id(&mut self) -> Option<&'a [u8]> {
        self.string().filter(|id| (1..=MAX_SESSION_ID_BYTES).contains(&id.len()))
    }

    fn finish<T>(self, parsed: T) -> Option<T> {
        self.0.is_empty().then_some(parsed)
    }
}

impl<'a> Message<'a> {
    /// `None` for all that we do not serve.
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(body);
        let message = match reader.byte()? {
            REQUEST_IDENTITIES => Self::List,
            SIGN_REQUEST => Self::Sign { key: reader.string()?, data: reader.string()?, flags: reader.number()? },
            EXTENSION if reader.string()? == b"session-bind@openssh.com" => Self::Bind(Bind {
                host_key: reader.string()?,
                session_id: reader.session_id()?,
                signature: reader.string()?,
                forwarding: reader.byte()? != 0,
            }),
            _ => return None,
        };
        reader.finish(message)
    }
}

impl<'a> Purpose<'a> {
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        match data.strip_prefix(b"SSHSIG") {
            Some(rest) => Self::signature(Reader(rest)),
            None => Self::login(Reader(data)),
        }
    }

    fn signature(mut reader: Reader<'a>) -> Option<Self> {
        let (namespace, _reserved) = (reader.string()?, reader.string()?);
        let digest_bytes = match reader.string()? {
            b"sha256" => 32,
            b"sha512" => 64,
            _ => return None,
        };
        if reader.string()?.len() != digest_bytes || namespace.is_empty() {
            return None;
        }
        reader.finish(Self::Signature { namespace })
    }

    fn login(mut reader: Reader<'a>) -> Option<Self> {
        let (session_id, kind, user) = (reader.session_id()?, reader.byte()?, reader.string()?);
        let (service, method, has_signature) = (reader.string()?, reader.string()?, reader.byte()?);
        if kind != USERAUTH_REQUEST || service != b"ssh-connection" || has_signature != 1 {
            return None;
        }
        let (_algorithm, key) = (reader.string()?, reader.string()?);
        let host_key = match method {
            b"publickey" => None,
            b"publickey-hostbound-v00@openssh.com" => Some(reader.string()?),
            _ => return None,
        };
        reader.finish(Self::Login(Login { session_id, user, key, host_key }))
    }
}

fn count(length: usize) -> [u8; 4] {
    u32::try_from(length).unwrap_or(u32::MAX).to_be_bytes()
}

pub fn string(bytes: &[u8]) -> Vec<u8> {
    [&count(bytes.len()), bytes].concat()
}

impl Response {
    pub fn frame(&self) -> Vec<u8> {
        string(&match self {
            Self::Failure => vec![FAILURE],
            Self::Success => vec![SUCCESS],
            Self::Signature(signature) => [vec![SIGN_RESPONSE], string(signature)].concat(),
            Self::Identities(keys) => {
                let entries = keys.iter().flat_map(|(key, comment)| [string(key), string(comment.as_bytes())]);
                [IDENTITIES_ANSWER].into_iter().chain(count(keys.len())).chain(entries.flatten()).collect()
            }
        })
    }
}
