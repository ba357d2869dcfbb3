//! The life of one request: check, ask, unlock, and only then sign.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::sync::{Mutex, MutexGuard, Notify};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Keeper, gone};
use crate::approval::prompt::Prompt;
use crate::approval::protocol::{Allowed, Question, Reply, ToSign, Verdict};
use crate::approval::{Answer, Request, RequestId};
use crate::error::{Error, Result};
use crate::host::desktop::Desktop;
use crate::host::settings::Settings;
use crate::keys::attachments;
use crate::name::KeyName;
use crate::protocol::wire;

/// Lets a burst arrive, so that its first prompt can say how many wait.
const GATHERING_TIME: Duration = Duration::from_millis(100);
/// A box that asks and withdraws in a loop must not make the desktop flicker.
const MIN_TIME_BETWEEN_PROMPTS: Duration = Duration::from_secs(1);
/// Time to stop a flooding box without a dialog taking the keyboard.
const QUIET_AFTER_DENY_ALL: Duration = Duration::from_secs(15);

/// Each box has its own, so a flood holds up no other box.
pub struct Turns {
    /// The right to show one prompt, and the earliest time for the next.
    prompt: Mutex<Instant>,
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

/// A request that is in the queue.
struct Asking<'a> {
    keeper: &'a Arc<Keeper>,
    id: RequestId,
    request: &'a Request,
    desktop: &'a Desktop,
    settings: Settings,
    needs_terminal: Notify,
    /// Typing a passphrase gets a time-out of its own.
    unlock_began: Notify,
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

    fn locked_key<'a>(&self, request: &'a Request) -> Option<&'a KeyName> {
        request.key.as_ref().filter(|key| self.keyring.is_locked(key))
    }

    fn turns(&self, request: &Request) -> Arc<Turns> {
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
        let (needs_terminal, unlock_began) = (Notify::new(), Notify::new());
        let asking = Asking { keeper: self, id, request, desktop, settings, needs_terminal, unlock_began };
        let (mut from_caller, mut to_caller) = caller.split();
        let silence = async { while timeout(patience, asking.unlock_began.notified()).await.is_ok() {} };
        let point_to_terminal = async {
            asking.needs_terminal.notified().await;
            // Not the request's text: the box draws on that terminal, and could forge it.
            let line = format!(
                "waiting for approval; in a host terminal run `litterbox pending`, then `litterbox approve {id}`"
            );
            let _ = wire::write_async(&mut to_caller, &Reply::Notice(line)).await;
            std::future::pending::<Infallible>().await
        };
        let (outcome, why) = tokio::select! {
            biased;
            allowed = allowed => return Ok(allowed.is_ok()),
            () = gone(&mut from_caller) => ("withdrawn", "the program gave up".to_owned()),
            () = silence => ("denied", format!("no answer in {}", humantime::format_duration(patience))),
            never = asking.on_desktop() => match never {},
            never = point_to_terminal => match never {},
        };
        self.queue().abandon(id, outcome, &why);
        Ok(false)
    }
}

impl Asking<'_> {
    /// Puts the user's answer into the queue, and keeps the box's turn until it is dropped.
    async fn on_desktop(&self) -> Infallible {
        let turns = self.keeper.turns(self.request);
        let mut next_prompt = turns.prompt.lock().await;
        sleep_until(*next_prompt).await;
        sleep(GATHERING_TIME).await;
        *next_prompt = Instant::now() + MIN_TIME_BETWEEN_PROMPTS;
        match self.answer().await {
            Some(answer) => {
                if answer == Answer::DenyAll {
                    *next_prompt = Instant::now() + QUIET_AFTER_DENY_ALL;
                }
                // Whatever fails here leaves the request denied or waiting.
                let _ = self.keeper.queue().answer(self.id, answer, "answered on the desktop");
            }
            None => self.needs_terminal.notify_one(),
        }
        std::future::pending().await
    }

    /// `None` if the desktop cannot ask, or cannot take the passphrase.
    async fn answer(&self) -> Option<Answer> {
        let others = self.keeper.queue().waiting_for(&self.request.name).saturating_sub(1);
        let prompt = Prompt { id: self.id, request: self.request, others };
        let pinentry = self.settings.pinentry.as_deref();
        let only_locked = self.keeper.queue().grant_for(self.request).is_some();
        let answer = match only_locked {
            true => Answer::AllowOnce,
            false => prompt.show(self.desktop, pinentry, || self.needs_terminal.notify_one()).await?,
        };
        let Some(key) = self.keeper.locked_key(self.request).filter(|_| answer.allows()) else { return Some(answer) };
        self.unlock_began.notify_one();
        match self.keeper.unlock_by_dialog(key, self.desktop, self.settings.pinentry.clone()).await {
            Ok(unlocked) => Some(if unlocked { answer } else { Answer::Deny }),
            Err(error) => {
                let advice = format!("{}. In a host terminal, run: litterbox approve {}", error.cause, self.id);
                crate::approval::notice::show(self.desktop, &format!("Key {key} is locked"), &advice).await;
                None
            }
        }
    }
}
