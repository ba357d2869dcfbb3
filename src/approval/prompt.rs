//! One request on the desktop: a notification, and a dialog where that has no buttons.

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;
use futures_util::future::{FutureExt, select_ok};

use super::notification::{Event, Server};
use super::pinentry::{self, Button, Pinentry};
use super::{Answer, Request, RequestId};
use crate::error::{Error, Result};
use crate::host::desktop::Desktop;

/// An Allow this early was meant for whatever was there before.
const MIN_READING_TIME: Duration = Duration::from_millis(500);
const ALLOW_FOR_A_WHILE: Answer = Answer::AllowFor(Duration::from_secs(15 * 60));
const MAX_DETAIL_LINES_SHOWN: usize = 8;

pub struct Prompt<'a> {
    pub id: RequestId,
    pub request: &'a Request,
    /// How many more of this box's requests wait behind it.
    pub others: usize,
}

struct Choice<'a> {
    answer: Answer,
    /// The notification's action key, and the word to type in a dialog without buttons.
    word: &'static str,
    label: &'a str,
}

const ONCE: Choice = Choice { answer: Answer::AllowOnce, word: "once", label: "Allow once" };
const A_WHILE: Choice = Choice { answer: ALLOW_FOR_A_WHILE, word: "15m", label: "Allow for 15 minutes" };
const DENY: Choice = Choice { answer: Answer::Deny, word: "deny", label: "Deny" };
const DENY_ALL: Choice = Choice { answer: Answer::DenyAll, word: "deny", label: "Deny all" };

fn is_hasty(answer: Answer, shown_at: Instant) -> bool {
    answer.allows() && shown_at.elapsed() < MIN_READING_TIME
}

impl Prompt<'_> {
    /// The user's answer, or `None` if this desktop cannot ask. Dropping the future withdraws the prompt.
    /// Calls `needs_terminal` when what is shown has nothing to press.
    pub async fn show(&self, desktop: &Desktop, pinentry: Option<&Path>, needs_terminal: impl Fn()) -> Option<Answer> {
        let server = Server::connect(desktop).await.ok();
        let terminal = format!("To allow: litterbox approve {}", self.id);
        if let Some(server) = server.as_ref().filter(|server| server.draws_buttons())
            && let Ok(answer) = self.by_notification(server, None).await
        {
            return Some(answer);
        }
        let dialog = Pinentry::find(desktop, pinentry).await;
        let how_to_answer = if dialog.is_some() { "Answer in the Litterbox dialog" } else { &terminal };
        let mut ways = Vec::new();
        ways.extend(server.as_ref().map(|server| self.by_notification(server, Some(how_to_answer)).left_future()));
        match dialog {
            Some(dialog) => ways.push(self.by_dialog(dialog).inspect_err(|_| needs_terminal()).right_future()),
            None => needs_terminal(),
        }
        if ways.is_empty() {
            return None;
        }
        select_ok(ways.into_iter().map(Box::pin)).await.ok().map(|(answer, _)| answer)
    }

    fn refusal(&self) -> Choice<'_> {
        if self.others > 0 { DENY_ALL } else { DENY }
    }

    /// Never more than three, which is all that GNOME draws. Deny is first, which some fire at a click on the body.
    /// A yes to one push is a yes to its refs, so it is not offered where only `shown_lines` of them fit.
    fn choices(&self, shown_lines: usize) -> Vec<Choice<'_>> {
        let once = (self.request.kind != "push" || self.request.detail.len() <= shown_lines).then_some(ONCE);
        [self.refusal()].into_iter().chain(once).chain(self.grant()).collect()
    }

    fn grant(&self) -> Option<Choice<'_>> {
        let always = |label| Choice { answer: Answer::AllowAlways, word: "always", label };
        Some(self.request.scope.as_ref()?.always.as_deref().map_or(A_WHILE, always))
    }

    /// The way to answer goes here, because small notifications cut off the end of their text.
    fn title(&self, how_to_answer: Option<&str>) -> String {
        let title = how_to_answer.map_or_else(|| format!("Litterbox request {}", self.id), str::to_owned);
        match self.others {
            0 => title,
            others => format!("{title} ({others} more waiting)"),
        }
    }

    fn text(&self, max_detail_lines: usize, last_line: Option<&str>) -> String {
        let detail = &self.request.detail;
        let mut lines = vec![self.request.summary()];
        lines.extend(detail.iter().take(max_detail_lines).cloned());
        if detail.len() > max_detail_lines {
            let (more, id) = (detail.len() - max_detail_lines, self.id);
            lines.push(format!(
                "`litterbox pending` shows {more} more lines, and `litterbox approve {id}` allows it once."
            ));
        }
        lines.extend(last_line.map(str::to_owned));
        lines.join("\n")
    }

    async fn by_notification(&self, server: &Server, how_to_answer: Option<&str>) -> Result<Answer> {
        let mut offered = self.choices(MAX_DETAIL_LINES_SHOWN);
        offered.retain(|choice| server.may_allow() || !choice.answer.allows());
        loop {
            let actions = offered.iter().map(|choice| [choice.word, choice.label].map(str::to_owned)).collect();
            let mut shown =
                server.ask(self.title(how_to_answer), self.text(MAX_DETAIL_LINES_SHOWN, None), actions).await?;
            let shown_at = Instant::now();
            let answer = loop {
                match shown.next_event().await? {
                    Event::Dismissed => break Answer::Deny,
                    Event::Action(word) => {
                        if let Some(choice) = offered.iter().find(|choice| choice.word == word) {
                            break choice.answer;
                        }
                    }
                }
            };
            if !is_hasty(answer, shown_at) {
                return Ok(answer);
            }
        }
    }

    /// As much as one pinentry description holds, and how many lines of detail that is. Some flavours show no title,
    /// so it leads the text.
    fn description(&self, last_line: impl Fn(usize) -> Option<String>) -> (String, usize) {
        let with =
            |lines| (format!("{}\n\n{}", self.title(None), self.text(lines, last_line(lines).as_deref())), lines);
        let fitting = (1..=MAX_DETAIL_LINES_SHOWN).rev().map(with).find(|(text, _)| pinentry::fits_description(text));
        fitting.unwrap_or_else(|| with(0))
    }

    async fn by_dialog(&self, mut dialog: Pinentry) -> Result<Answer> {
        dialog.set(&[("SETTITLE", "Litterbox"), ("SETCANCEL", self.refusal().label)]).await?;
        loop {
            let shown_at = Instant::now();
            let answer = match dialog.defaults_to_cancel() {
                true => self.by_buttons(&mut dialog).await?,
                false => self.by_typing(&mut dialog).await?,
            };
            if !is_hasty(answer, shown_at) {
                return Ok(answer);
            }
        }
    }

    async fn by_buttons(&self, dialog: &mut Pinentry) -> Result<Answer> {
        let (description, shown_lines) = self.description(|_| None);
        let choices = self.choices(shown_lines);
        let ok = choices.get(1).ok_or_else(|| Error::new("the request does not fit in a dialog"))?;
        dialog.set(&[("SETDESC", &description), ("SETOK", ok.label)]).await?;
        if let Some(grant) = choices.get(2) {
            dialog.set(&[("SETNOTOK", grant.label)]).await?;
        }
        Ok(match dialog.confirm().await? {
            Button::Ok => ok.answer,
            Button::NotOk => choices.get(2).unwrap_or(&choices[0]).answer,
            Button::Cancel => self.refusal().answer,
        })
    }

    /// Where Enter would press OK, an Allow must be typed, so that a stray key denies.
    async fn by_typing(&self, dialog: &mut Pinentry) -> Result<Answer> {
        let (description, shown_lines) = self.description(|shown_lines| {
            let allowing = self.choices(shown_lines).into_iter().filter(|choice| choice.answer.allows());
            let ways: Vec<String> = allowing.map(|choice| format!("\"{}\" ({})", choice.word, choice.label)).collect();
            (!ways.is_empty()).then(|| format!("\nType {}. Anything else denies.", ways.join(", or ")))
        });
        // GNOME labels the field "Password" whatever we say.
        dialog
            .set(&[("SETDESC", &description), ("SETPROMPT", "Your answer (not a password):"), ("SETOK", "Answer")])
            .await?;
        let typed = dialog.read_hidden().await?;
        let is_typed =
            |choice: &Choice| typed.as_ref().is_some_and(|word| word.trim().eq_ignore_ascii_case(choice.word));
        Ok(self.choices(shown_lines).into_iter().find(is_typed).unwrap_or(self.refusal()).answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_push_is_not_allowed_once_where_its_refs_are_cut_off() {
        let offered = |lines: usize| {
            let (name, detail) = ("a".parse().unwrap(), vec!["delete branch x".to_owned(); lines]);
            let request = Request { name, kind: "push".into(), action: "push".into(), detail, scope: None, key: None };
            let prompt = Prompt { id: 1, request: &request, others: 0 };
            prompt.choices(MAX_DETAIL_LINES_SHOWN).iter().map(|choice| choice.word).collect::<Vec<_>>()
        };
        assert_eq!([offered(8), offered(9)], [&["deny", "once"][..], &["deny"]]);
    }
}
