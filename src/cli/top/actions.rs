//! Carries out what the user has chosen on the dashboard.
//!
//! What asks a question or attaches a session leaves the dashboard first, and is the same code as the command.

use super::reviewed::Reviewed;
use super::screen::Screen;
use super::state::{Action, Page, State, Subject};
use crate::approval::{Answer, client};
use crate::cli::progress::Reporter;
use crate::cli::{commits, delete, log, net, output, question, requests, sessions};
use crate::error::{Context, Result};
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::host::settings::Settings;
use crate::host::{daemon, detached};
use crate::name::BoxName;
use crate::protocol::detached::SessionId;
use crate::sandbox::{self, Sandbox, history, unseen};
use crate::{project, text};

/// The dashboard must go on showing requests, so it does not wait long for another command.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

/// Runs on the plain terminal. False ends the dashboard.
type Errand = Box<dyn FnOnce(&Paths) -> Result<bool>>;

enum Next {
    Show(Box<Page>),
    Tell(String),
    Leave(Errand),
}

fn leave(work: impl FnOnce(&Paths) -> Result<()> + 'static) -> Next {
    Next::Leave(Box::new(|paths| {
        work(paths).unwrap_or_else(|error| output::error(&error));
        pause(paths)
    }))
}

fn pause(paths: &Paths) -> Result<bool> {
    question::ask(paths, "Press Enter to return to the dashboard.", "").map(|_| true)
}

/// Returns the screen, unless the dashboard is to end.
pub fn perform(paths: &Paths, action: Action, state: &mut State, screen: Screen) -> Result<Option<Screen>> {
    let next = match action {
        Action::Quit => return Ok(None),
        Action::Refresh => Ok(Next::Tell(String::new())),
        Action::OpenChanges(name) => changes(paths, &name),
        Action::OpenLog(name) => log(paths, &name),
        Action::OpenSession(name, id) => session(paths, name, id),
        Action::Answer(request, answer) if answer.allows() && request.locked_key.is_some() => {
            Ok(leave(move |paths| requests::allow(paths, &request, answer, false)))
        }
        Action::Answer(request, answer) => client::answer(paths, request.id, answer, None).map(|_| {
            Next::Tell(if answer == Answer::Deny {
                format!("Denied request {}.", request.id)
            } else {
                requests::allowed(request.id, answer)
            })
        }),
        Action::Allow(name, destination) => net::allow_public(&Sandbox::new(paths, &name), &destination)
            .map(|()| Next::Tell(format!("The allow-list of {name} holds {destination}."))),
        Action::Apply(name, reviewed) => Ok(leave(move |paths| reviewed.ask_and_apply(paths, &name))),
        Action::Discard(name, reviewed) => Ok(leave(move |paths| reviewed.ask_and_discard(paths, &name))),
        Action::TakeCommits(name) => Ok(leave(move |paths| commits::apply(paths, &name, false, false))),
        Action::Delete(name) => Ok(leave(move |paths| delete::with_all_work(paths, &name))),
    };
    match next {
        Ok(Next::Show(page)) => state.page = Some(*page),
        Ok(Next::Tell(message)) => state.message = message,
        Ok(Next::Leave(work)) => {
            drop(screen);
            return work(paths)?.then(|| Screen::take(paths)).transpose();
        }
        Err(error) => state.message = error.to_string(),
    }
    Ok(Some(screen))
}

fn changes(paths: &Paths, name: &BoxName) -> Result<Next> {
    project::ensure_exists(paths, name).and_then(|()| project::ensure_free_within(paths, name, PATIENCE))?;
    let (reviewed, lines) = Reviewed::take(paths, name)?;
    let subject = reviewed.map_or(Subject::PartOfChanges, |reviewed| Subject::Changes(reviewed.into()));
    Ok(Next::Show(Page::new(name, format!("Changes of {name}"), subject, lines).into()))
}

fn log(paths: &Paths, name: &BoxName) -> Result<Next> {
    let _ = (history::note_copy_unless_busy(&Sandbox::new(paths, name)), unseen::survey(&Sandbox::new(paths, name)));
    let entries = Log::of(paths, name).entries()?;
    Ok(Next::Show(
        Page::new(name, format!("Log of {name}"), Subject::Text, entries.iter().map(log::line)).at_end().into(),
    ))
}

fn session(paths: &Paths, name: BoxName, id: SessionId) -> Result<Next> {
    let has_ended = detached::all(paths, &name)?.get(&id).is_none_or(|session| session.state.has_ended());
    if has_ended && !unseen::is_watched(&Sandbox::new(paths, &name)) {
        sandbox::detached::note_seen(&Sandbox::new(paths, &name), id, &Reporter::new());
        let output = text::without_colours(&detached::transcript(paths, &name, id)?);
        return Ok(Next::Show(
            Page::new(&name, format!("Output of session {id} of {name}"), Subject::Text, output.lines())
                .at_end()
                .into(),
        ));
    }
    if has_ended {
        // It has risky files to tell of.
        return Ok(leave(move |paths| sessions::attach_to(&Sandbox::new(paths, &name), id).map(drop)));
    }
    let has_key = Settings::load(paths)?.detach_key.is_some();
    Ok(Next::Leave(Box::new(move |paths| {
        if !has_key {
            output::message(format_args!(
                "You can leave a session only by closing its terminal. {}",
                sessions::HOW_TO_SET_KEY
            ));
            if !question::confirm(paths, "Attach all the same?", false, "")? {
                return Ok(true);
            }
        }
        // A box could draw a dashboard of its own as it ends. So the real one returns only at the detach key.
        let mut attach = daemon::own_command();
        let status = attach.args(["attach-until-left", name.as_str(), &id.to_string()]).status();
        let was_left = status.context("cannot run `litterbox attach`")?.success();
        if was_left && unseen::is_watched(&Sandbox::new(paths, &name)) { pause(paths) } else { Ok(was_left) }
    })))
}
