//! Messages to and from the keeper. It greets with its [`VERSION`]; then a connection carries one [`Call`].

use serde::{Deserialize, Serialize};

use super::{Answer, Grant, Pending, Request, RequestId};
use crate::error::Error;
use crate::host::desktop::Desktop;
use crate::keys::{Passphrase, RsaHash};
use crate::name::{BoxName, KeyName};

pub const VERSION: u32 = 1;
pub const MAX_MESSAGE_BYTES: usize = 8 << 20;

#[derive(Serialize, Deserialize)]
pub enum Call {
    /// Keeps the keeper, and so the unlocked keys, alive until the connection closes.
    Hold,
    /// Closing the connection withdraws the request.
    Ask(Question),
    /// Whether a grant allows this request now. Nothing is asked or used.
    IsGranted(Request),
    Status,
    Answer {
        id: RequestId,
        answer: Answer,
        passphrase: Option<Passphrase>,
    },
    DenyAll(Selection),
    /// Ends the selected grants, or the one with this id among them.
    Revoke {
        selection: Selection,
        id: Option<RequestId>,
    },
    /// Ends the selected grants and waiting requests. A key that is selected for all boxes is locked too.
    Forget(Selection),
}

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub request: Request,
    pub desktop: Desktop,
    /// Travels with the request, so that nothing else can be signed on its Allow.
    pub to_sign: Option<ToSign>,
}

#[derive(Serialize, Deserialize)]
pub struct ToSign {
    pub data: Vec<u8>,
    pub rsa_hash: Option<RsaHash>,
}

/// `None` selects any.
#[derive(Default, Serialize, Deserialize)]
pub struct Selection {
    pub name: Option<BoxName>,
    pub key: Option<KeyName>,
}

impl Selection {
    pub fn includes(&self, request: &Request) -> bool {
        self.selects(&request.name, &request.key)
    }

    pub fn selects(&self, name: &BoxName, key: &Option<KeyName>) -> bool {
        self.name.as_ref().is_none_or(|selected| selected == name) && (self.key.is_none() || self.key == *key)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The request goes on waiting, and this line tells the user how to answer it.
    Notice(String),
    Verdict(Verdict),
    Status(Status),
    Granted(bool),
    WrongPassphrase,
    Done,
    /// How many grants or requests ended.
    Ended(usize),
    Failed(Error),
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Allowed(Allowed),
    Denied,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowed {
    pub signature: Option<Vec<u8>>,
    /// No grant stands behind it. What does rest on a grant must be asked again, so that it ends with the grant.
    pub once: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    pub pending: Vec<Pending>,
    pub grants: Vec<Grant>,
}
