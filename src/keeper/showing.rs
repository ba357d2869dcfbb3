//! Puts a waiting request on the desktop when its turn has come. One prompt shows at a time, whatever its box.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Keeper;
use crate::approval::prompt::{Prompt, Reaction};
use crate::approval::{Answer, Point, Request, RequestId, notice};
use crate::host::desktop::Desktop;
use crate::host::settings::Settings;

/// Lets a burst arrive, and the last prompt slide away.
const GATHERING_TIME: Duration = Duration::from_millis(250);
/// A box that asks and withdraws in a loop must not make the desktop flicker.
const MIN_TIME_BETWEEN_PROMPTS: Duration = Duration::from_secs(1);
/// Time to stop a flooding box without a dialog taking the keyboard.
const QUIET_AFTER_DENY_ALL: Duration = Duration::from_secs(15);
/// How often a prompt for hosts may give way to one with more hosts.
const REGROUP_EVERY: Duration = Duration::from_secs(3);

/// A request that is in the queue.
pub struct Showing<'a> {
    pub keeper: &'a Arc<Keeper>,
    pub id: RequestId,
    pub request: &'a Request,
    pub desktop: &'a Desktop,
    pub settings: Settings,
    /// Starts the time-out anew: while the prompt waits for another box's, at each page, and for a passphrase.
    pub user_needs_time: Notify,
}

impl Showing<'_> {
    /// Puts the user's answer into the queue, and keeps the box's turn until it is dropped.
    pub async fn on_desktop(&self) -> Infallible {
        let turns = self.keeper.turns(self.request);
        let mut next_prompt = turns.prompt.lock().await;
        sleep_until(*next_prompt).await;
        // Only one request of each box waits for this, so a flood holds up another box for one prompt at most.
        let mut turn = pin!(self.keeper.screen.lock());
        let screen = loop {
            match timeout(GATHERING_TIME, &mut turn).await {
                Ok(screen) => break screen,
                Err(_) => self.user_needs_time.notify_one(),
            }
        };
        sleep(GATHERING_TIME).await;
        *next_prompt = Instant::now() + MIN_TIME_BETWEEN_PROMPTS;
        if let Some((answer, ids)) = self.answer().await {
            if answer == Answer::DenyAll {
                *next_prompt = Instant::now() + QUIET_AFTER_DENY_ALL;
            }
            // Whatever fails here leaves the request denied or waiting.
            ids.into_iter().for_each(|id| _ = self.keeper.queue().answer(id, answer, "answered on the desktop"));
        }
        drop(screen);
        std::future::pending().await
    }

    /// With the very requests that were shown.
    async fn ask(&self) -> Option<(Answer, Vec<RequestId>)> {
        let (icon, mut replaces_another) = (notice::icon(&self.keeper.paths), false);
        loop {
            let requests = &mut self.keeper.queue().asked_together_with(self.id)?;
            if let (Some(brief), Some(_)) = (&mut requests[0].1.brief, self.keeper.locked_key(self.request)) {
                brief.points.push(Point::says("The key's passphrase is asked next"));
            }
            let ids: Vec<RequestId> = requests.iter().map(|(id, _)| *id).collect();
            let others = self.keeper.queue().waiting_for(&self.request.name).saturating_sub(requests.len());
            let on_reading = &|| self.user_needs_time.notify_one();
            let prompt = Prompt { requests, others, replaces_another, icon: &icon, on_reading };
            let has_grown = || {
                self.keeper.queue().asked_together_with(self.id).into_iter().flatten().any(|it| !ids.contains(&it.0))
            };
            let until_grown = async {
                sleep(REGROUP_EVERY).await;
                while !has_grown() {
                    sleep(GATHERING_TIME).await;
                }
            };
            let reaction = tokio::select! {
                reaction = prompt.show(self.desktop, self.settings.pinentry.as_deref()) => Some(reaction?),
                () = until_grown => None,
            };
            match reaction {
                Some(Reaction::Answer(answer)) => return Some((answer, ids)),
                Some(Reaction::OneByOne) => self.keeper.queue().ask_apart(&ids),
                None => {}
            }
            replaces_another = reaction.is_none();
        }
    }

    /// `None` if the desktop cannot ask, or cannot take the passphrase.
    async fn answer(&self) -> Option<(Answer, Vec<RequestId>)> {
        let only_locked = self.keeper.queue().grant_for(self.request).is_some();
        let (answer, ids) = if only_locked { (Answer::AllowOnce, vec![self.id]) } else { self.ask().await? };
        let Some(key) = self.keeper.locked_key(self.request).filter(|_| answer.allows()) else {
            return Some((answer, ids));
        };
        self.user_needs_time.notify_one();
        match self.keeper.unlock_by_dialog(key, self.desktop, self.settings.pinentry.clone()).await {
            Ok(unlocked) => Some((if unlocked { answer } else { Answer::Deny }, ids)),
            Err(error) => {
                let advice = format!("{}. In a host terminal, run: litterbox approve {}", error.cause, self.id);
                notice::show(self.desktop, &format!("Key {key} is locked"), &advice).await;
                None
            }
        }
    }
}
