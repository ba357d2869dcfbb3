//! One question on the desktop: a notification, and a dialog where that has no buttons.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::{FutureExt, select_ok};

use super::notification::{Event, Server};
use super::pinentry::{self, Button, Pinentry};
use super::{Answer, Brief, Point, Request, RequestId};
use crate::error::{Error, Result};
use crate::host::desktop::Desktop;

/// An Allow this early was meant for whatever was there before.
pub const MIN_READING_TIME: Duration = Duration::from_millis(500);
/// The user may have read the prompt that this one replaces, and be about to allow that.
const MIN_REREADING_TIME: Duration = Duration::from_secs(2);
pub const ALLOW_FOR_A_WHILE: Answer = Answer::AllowFor(Duration::from_secs(15 * 60));
/// For a dialog's title and the words to type.
const DIALOG_MARGIN_BYTES: usize = 400;

pub struct Prompt<'a> {
    /// One, or a burst of connections.
    pub requests: &'a [(RequestId, Request)],
    /// How many more of this box's requests wait behind it.
    pub others: usize,
    pub replaces_another: bool,
    pub icon: &'a Path,
    /// Called at each turn of a page.
    pub on_reading: &'a (dyn Fn() + Sync),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reaction {
    Answer(Answer),
    OneByOne,
}

#[derive(Clone, Copy)]
struct Choice<'a> {
    /// `None` turns the page.
    reaction: Option<Reaction>,
    /// The notification's action key, and the word to type in a dialog without buttons.
    word: &'static str,
    label: &'a str,
}

const fn answer<'a>(answer: Answer, word: &'static str, label: &'a str) -> Choice<'a> {
    Choice { reaction: Some(Reaction::Answer(answer)), word, label }
}

const ONCE: Choice = answer(Answer::AllowOnce, "once", "Allow once");
const A_WHILE: Choice = answer(ALLOW_FOR_A_WHILE, "15m", "Allow for 15 minutes");
const DENY: Choice = answer(Answer::Deny, "deny", "Deny");
const DENY_ALL: Choice = answer(Answer::DenyAll, "deny", "Deny all");
const NEXT_PAGE: Choice = Choice { reaction: None, word: "next", label: "Next page" };
const ONE_BY_ONE: Choice = Choice { reaction: Some(Reaction::OneByOne), word: "each", label: "One by one" };

impl Choice<'_> {
    fn denies(&self) -> bool {
        self.word == DENY.word
    }
}

struct Page<'a> {
    title: String,
    text: &'a str,
    /// Never more than three, which is all that GNOME draws. Deny is first, which some fire at a click on the body.
    choices: Vec<Choice<'a>>,
}

impl Prompt<'_> {
    /// `None` if this desktop cannot ask. Dropping the future withdraws the prompt.
    pub async fn show(&self, desktop: &Desktop, pinentry: Option<&Path>) -> Option<Reaction> {
        let server = Server::connect(desktop).await.ok();
        if let Some(server) = server.as_ref().filter(|server| server.draws_buttons())
            && let Ok(reaction) = self.by_notification(server, "").await
        {
            return Some(reaction);
        }
        let dialog = Pinentry::find(desktop, pinentry).await;
        // First, because small notifications cut off the end of their text.
        let how_to_answer = match (&dialog, self.requests) {
            (Some(_), _) => "Answer in the Litterbox dialog.\n".to_owned(),
            (None, [(id, _)]) => format!("To allow: litterbox approve {id}\n"),
            (None, _) => "To answer: litterbox pending\n".to_owned(),
        };
        let mut ways = Vec::new();
        ways.extend(server.as_ref().map(|server| self.by_notification(server, &how_to_answer).left_future()));
        ways.extend(dialog.map(|dialog| self.by_dialog(dialog).right_future()));
        if ways.is_empty() {
            return None;
        }
        select_ok(ways.into_iter().map(Box::pin)).await.ok().map(|(reaction, _)| reaction)
    }

    fn brief(&self) -> Brief {
        if let [(_, only)] = self.requests {
            return only.brief();
        }
        let places = self.requests.iter().filter_map(|(_, request)| Some(request.scope.as_ref()?.id.clone()));
        Brief::new(
            format!("connect to {} hosts", self.requests.len()),
            vec![Point::list("To", BTreeSet::from_iter(places))],
        )
    }

    /// Only the last can allow, so that nothing is approved unseen. It offers no grant, which one click too many would give.
    fn page<'a>(&'a self, texts: &'a [String], index: usize) -> Page<'a> {
        let (request, is_burst) = (&self.requests[0].1, self.requests.len() > 1);
        let mut title = format!("{}: {}", request.name, self.brief().headline);
        title.extend((texts.len() > 1).then(|| format!(" ({}/{})", index + 1, texts.len())));
        title.extend((self.others > 0).then(|| format!(" ({} more waiting)", self.others)));
        let refusal = match (self.others, is_burst) {
            (0, false) => DENY,
            (0, true) => Choice { label: DENY_ALL.label, ..DENY },
            _ => DENY_ALL,
        };
        let always = |label| answer(Answer::AllowAlways, "always", label);
        let grant = request.scope.as_ref().map(|scope| scope.always.as_deref().map_or(A_WHILE, always));
        let is_last = index + 1 == texts.len();
        let third = if is_burst { Some(ONE_BY_ONE) } else { grant.filter(|_| texts.len() == 1) };
        let choices = [refusal, if is_last { ONCE } else { NEXT_PAGE }].into_iter().chain(third).collect();
        Page { title, text: &texts[index], choices }
    }

    /// Shows a page again if it was answered too quickly to have been read.
    async fn leaf_through(&self, texts: &[String], mut way: impl Way) -> Result<Reaction> {
        let (mut index, mut reading_time) =
            (0, if self.replaces_another { MIN_REREADING_TIME } else { MIN_READING_TIME });
        loop {
            let page = self.page(texts, index);
            let (chosen, shown_at) = way.ask(&page).await?;
            if page.choices[chosen].denies() || shown_at.elapsed() >= reading_time {
                if let Some(reaction) = page.choices[chosen].reaction {
                    return Ok(reaction);
                }
                (self.on_reading)();
                index += 1;
            }
            // Allow has taken the place of Next page.
            reading_time = if index > 0 && index + 1 == texts.len() { MIN_REREADING_TIME } else { MIN_READING_TIME };
        }
    }

    async fn by_notification(&self, server: &Server, how_to_answer: &str) -> Result<Reaction> {
        let mut way = Notification { server, how_to_answer, icon: self.icon };
        if let Some(pages) = self.brief().pages(|page| server.room().holds(&format!("{how_to_answer}{page}"))) {
            return self.leaf_through(&pages, way).await;
        }
        let text = ["This is too long to show here. To read and answer it, run: litterbox pending".to_owned()];
        let mut page = self.page(&text, 0);
        page.choices.truncate(1);
        way.ask(&page).await.map(|_| Reaction::Answer(if self.others > 0 { Answer::DenyAll } else { Answer::Deny }))
    }

    async fn by_dialog(&self, dialog: Pinentry) -> Result<Reaction> {
        let pages = self.brief().pages(|page| pinentry::fits_description(page, DIALOG_MARGIN_BYTES));
        self.leaf_through(&pages.ok_or_else(|| Error::new("the request is too long for a dialog"))?, dialog).await
    }
}

trait Way {
    /// The index of the user's choice, and when the page was shown.
    fn ask(&mut self, page: &Page) -> impl Future<Output = Result<(usize, Instant)>> + Send;
}

struct Notification<'a> {
    server: &'a Server,
    how_to_answer: &'a str,
    icon: &'a Path,
}

impl Way for Notification<'_> {
    async fn ask(&mut self, Page { title, text, choices }: &Page<'_>) -> Result<(usize, Instant)> {
        let offered = if self.server.may_allow() { choices } else { &choices[..1] };
        let actions = offered.iter().map(|choice| [choice.word, choice.label].map(str::to_owned)).collect();
        let mut shown =
            self.server.ask(title.clone(), format!("{}{text}", self.how_to_answer), actions, self.icon).await?;
        let shown_at = Instant::now();
        loop {
            let chosen = match shown.next_event().await? {
                Event::Dismissed => Some(0),
                Event::Action(word) => offered.iter().position(|choice| choice.word == word),
            };
            if let Some(chosen) = chosen {
                return Ok((chosen, shown_at));
            }
        }
    }
}

impl Way for Pinentry {
    async fn ask(&mut self, Page { title, text, choices }: &Page<'_>) -> Result<(usize, Instant)> {
        // Some flavours show no title, so it leads the text.
        let description = format!("{}\n\n{text}", crate::text::line(title, 120));
        self.set(&[("SETTITLE", "Litterbox"), ("SETCANCEL", choices[0].label)]).await?;
        let shown_at = Instant::now();
        if self.defaults_to_cancel() {
            self.set(&[("SETDESC", &description), ("SETOK", choices[1].label)]).await?;
            if let Some(third) = choices.get(2) {
                self.set(&[("SETNOTOK", third.label)]).await?;
            }
            let chosen = match self.confirm().await? {
                Button::Ok => 1,
                Button::NotOk if choices.len() > 2 => 2,
                _ => 0,
            };
            return Ok((chosen, shown_at));
        }
        // Here Enter would press OK, so an Allow must be typed, and a stray key denies.
        let ways: Vec<String> = choices[1..].iter().map(|it| format!("\"{}\" ({})", it.word, it.label)).collect();
        let description = format!("{description}\n\nType {}. Anything else denies.", ways.join(", or "));
        // GNOME labels the field "Password" whatever we say.
        self.set(&[("SETDESC", &description), ("SETPROMPT", "Your answer (not a password):"), ("SETOK", "Answer")])
            .await?;
        let typed = self.read_hidden().await?;
        let is_typed =
            |choice: &Choice| typed.as_ref().is_some_and(|word| word.trim().eq_ignore_ascii_case(choice.word));
        Ok((choices.iter().position(is_typed).unwrap_or(0), shown_at))
    }
}
