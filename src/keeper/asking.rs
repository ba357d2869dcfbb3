//! The life of one request: check, ask, unlock, and only then sign.

use std::sync::Arc;

use tokio::net::UnixStream;
use tokio::sync::{Mutex, MutexGuard, Notify};
use tokio::time::{Instant, timeout};

use super::showing::Showing;
use super::{Keeper, gone};
use crate::approval::Request;
use crate::approval::protocol::{Allowed, Question, Reply, ToSign, Verdict};
use crate::error::{Error, Result};
use crate::host::desktop::Desktop;
use crate::host::settings::Settings;
use crate::keys::attachments;
use crate::name::KeyName;
use crate::protocol::wire;

/// Each box has its own, so a flood holds up no other box.
pub struct Turns {
    /// The right to show one prompt, and the earliest time for the next.
    pub prompt: Mutex<Instant>,
    /// For RSA and for trying a passphrase, so that a box occupies at most one thread.
    computing: Mutex<()>,
}

impl Turns {
    /// `None` if the caller gives up first.
    async fn compute(&self, caller: &mut UnixStream) -> Option<MutexGuard<'_, ()>> {
        tokio::select! {
            turn = self.computing.lock() => Some(turn),
            () = gone(caller) => None,
        }
    }
}

impl Keeper {
    pub(super) async fn ask(self: &Arc<Self>, question: Question, caller: &mut UnixStream) -> Result<Verdict> {
        let Question { request, desktop, to_sign } = question;
        let request = request.cleaned();
        self.ensure_attached(&request)?;
        let turns = self.turns(&request);
        if self.locked_key(&request).is_some() {
            let Some(_turn) = turns.compute(caller).await else { return Ok(Verdict::Denied) };
            if let Some(key) = self.locked_key(&request) {
                self.keyring.unlock_if_remembered(key, &desktop).await?;
                self.lock_keys_after(&desktop);
            }
            self.ensure_attached(&request)?;
        }
        let granted = self.locked_key(&request).is_none() && self.queue().use_grant(&request);
        if !granted {
            if !self.wait_for_answer(&request, &desktop, caller).await? {
                return Ok(Verdict::Denied);
            }
            self.ensure_attached(&request)?;
        }
        self.lock_keys_after(&desktop);
        let signature = match (to_sign, &request.key) {
            (None, _) => None,
            (Some(ToSign { data, rsa_hash: hash @ Some(_) }), Some(key)) if self.keyring.holds(key) => {
                let Some(_turn) = turns.compute(caller).await else { return Ok(Verdict::Denied) };
                self.ensure_attached(&request)?;
                Some(self.keyring.sign(key, &data, hash, &desktop).await?)
            }
            (Some(to_sign), Some(key)) => tokio::select! {
                biased;
                signature = self.keyring.sign(key, &to_sign.data, to_sign.rsa_hash, &desktop) => Some(signature?),
                () = gone(caller) => return Ok(Verdict::Denied),
            },
            (Some(_), None) => return Err(Error::new("a request to sign names no key")),
        };
        Ok(Verdict::Allowed(Allowed { signature, once: !granted && self.queue().grant_for(&request).is_none() }))
    }

    fn ensure_attached(&self, request: &Request) -> Result<()> {
        let Some(key) = &request.key else { return Ok(()) };
        attachments::ensure_attached(&self.paths, key, &self.keyring.public(key)?, &request.name)
    }

    pub(super) fn locked_key<'a>(&self, request: &'a Request) -> Option<&'a KeyName> {
        request.key.as_ref().filter(|key| self.keyring.is_locked(key))
    }

    pub(super) fn turns(&self, request: &Request) -> Arc<Turns> {
        let mut turns = crate::sync::lock(&self.turns);
        let fresh = || Arc::new(Turns { prompt: Mutex::new(Instant::now()), computing: Mutex::default() });
        Arc::clone(turns.entry(request.name.clone()).or_insert_with(fresh))
    }

    /// Whether the user allowed it. Returning takes down whatever is shown.
    async fn wait_for_answer(
        self: &Arc<Self>,
        request: &Request,
        desktop: &Desktop,
        caller: &mut UnixStream,
    ) -> Result<bool> {
        let settings = Settings::load(&self.paths)?;
        let patience = settings.approval_timeout;
        let (id, allowed) = self.queue().add(request.clone())?;
        let showing = Showing { keeper: self, id, request, desktop, settings, user_needs_time: Notify::new() };
        let silence = async { while timeout(patience, showing.user_needs_time.notified()).await.is_ok() {} };
        // A prompt may wait unseen behind another program's. Not the request's text: the box could forge that there.
        let on_desktop = if desktop.has_display() { "answer on your desktop, or " } else { "" };
        let line = format!(
            "waiting for approval; {on_desktop}in a host terminal run `litterbox pending`, then `litterbox approve {id}`"
        );
        let _ = wire::write_async(caller, &Reply::Notice(line)).await;
        let (outcome, why) = tokio::select! {
            biased;
            allowed = allowed => return Ok(allowed.is_ok()),
            () = gone(caller) => ("withdrawn", "the program gave up".to_owned()),
            () = silence => ("denied", format!("no answer in {}", humantime::format_duration(patience))),
            never = showing.on_desktop() => match never {},
        };
        self.queue().abandon(id, outcome, &why);
        Ok(false)
    }
}
