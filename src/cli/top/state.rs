//! What is selected and open on the dashboard, and what each key does there.
//!
//! A key decides only about a page that has been on the screen for a moment, and has been read to its end.

use std::ops::Range;
use std::time::Instant;

use super::keys::Key;
use super::model::Row;
use super::painter::widest;
use super::reviewed::Reviewed;
use crate::approval::prompt::MIN_READING_TIME;
use crate::approval::{Answer, Pending, RequestId, prompt};
use crate::host::traffic::Refusal;
use crate::name::BoxName;
use crate::protocol::detached::SessionId;
use crate::text;

/// One line of a box's part of the list. A selection follows it when the list is sorted anew.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Part {
    Box,
    Request(RequestId),
    Session(SessionId),
    Refusal(String),
    Connections,
    Problems,
}

pub enum Subject {
    Request(Pending),
    Refusal(Refusal),
    Changes(Box<Reviewed>),
    /// Changes that are too many to show.
    PartOfChanges,
    Text,
}

pub struct Page {
    pub name: BoxName,
    pub title: String,
    pub subject: Subject,
    /// Safe to show.
    pub lines: Vec<String>,
    /// Each with its line, and its range there.
    pub rows: Vec<(usize, Range<usize>)>,
    pub top: usize,
    size: (usize, usize),
    shown_since: Option<Instant>,
    has_shown_end: bool,
}

pub enum Action {
    Quit,
    Refresh,
    OpenChanges(BoxName),
    OpenLog(BoxName),
    OpenSession(BoxName, SessionId),
    Answer(Pending, Answer),
    Allow(BoxName, String),
    Apply(BoxName, Box<Reviewed>),
    Discard(BoxName, Box<Reviewed>),
    TakeCommits(BoxName),
    Delete(BoxName),
}

#[derive(Default)]
pub struct State {
    pub rows: Vec<Row>,
    /// `None` until the user has moved: then it is whatever comes first.
    pub selected: Option<(BoxName, Part)>,
    /// The first line of the list that is on the screen, and how many are.
    pub scroll: (usize, usize),
    pub page: Option<Page>,
    /// Ours, and shown until the next key.
    pub message: String,
}

impl Page {
    pub fn new(name: &BoxName, title: String, subject: Subject, lines: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let lines =
            lines.into_iter().map(|line| text::line(&line.as_ref().replace('\t', "    "), usize::MAX)).collect();
        let (rows, top, size, shown_since, has_shown_end) = Default::default();
        Self { name: name.clone(), title, subject, lines, rows, top, size, shown_since, has_shown_end }
    }

    #[must_use]
    pub fn at_end(self) -> Self {
        Self { top: usize::MAX, ..self }
    }

    /// Comes before each drawing. Long lines wrap, so that nothing hides beyond the edge.
    pub fn fit(&mut self, width: usize, height: usize) {
        if std::mem::replace(&mut self.size, (width, height)).0 != width {
            self.rows.clear();
            for (number, line) in self.lines.iter().enumerate() {
                self.rows.extend(wrapped(line, width).into_iter().map(|range| (number, range)));
            }
        }
        self.top = self.top.min(self.rows.len().saturating_sub(height));
        self.has_shown_end |= height > 0 && width > 1 && self.top + height >= self.rows.len();
        self.shown_since.get_or_insert_with(Instant::now);
    }

    pub fn is_read(&self) -> bool {
        self.has_shown_end
    }
}

/// After a space, where one is near the edge.
fn wrapped(line: &str, width: usize) -> Vec<Range<usize>> {
    let (mut rows, mut start, mut used) = (Vec::new(), 0, 0);
    for (at, c) in line.char_indices() {
        used += widest(c);
        if used > width && at > start {
            let space = line[start..at].rfind(' ').map(|space| start + space + 1);
            let end = space.filter(|end| at - end < width / 2).unwrap_or(at);
            rows.push(start..end);
            (start, used) = (end, line[end..at].chars().chain([c]).map(widest).sum());
        }
    }
    rows.push(start..line.len());
    rows
}

/// `None` for a key that does not move.
fn moved(from: usize, key: Key, height: usize) -> Option<usize> {
    Some(match key {
        Key::Up => from.saturating_sub(1),
        Key::Down => from.saturating_add(1),
        Key::PageUp => from.saturating_sub(height),
        Key::PageDown => from.saturating_add(height),
        Key::Home => 0,
        Key::End => usize::MAX,
        _ => return None,
    })
}

impl State {
    pub fn lines(&self) -> Vec<(&Row, Part)> {
        let parts = |row: &Row| {
            let requests = row.requests.iter().map(|request| Part::Request(request.id));
            let sessions = row.sessions.iter().map(|session| Part::Session(session.id));
            let refusals = row.traffic.refusals.iter().rev().map(|it| Part::Refusal(it.destination.clone()));
            let connections = (!row.traffic.connections.is_empty()).then_some(Part::Connections);
            let last = connections.into_iter().chain((!row.problems.is_empty()).then_some(Part::Problems));
            Vec::from_iter([Part::Box].into_iter().chain(requests).chain(sessions).chain(refusals).chain(last))
        };
        self.rows.iter().flat_map(|row| parts(row).into_iter().map(move |part| (row, part))).collect()
    }

    /// Its place among the [`Self::lines`].
    pub fn selection(&self) -> usize {
        let lines = self.lines();
        let place = |name, part: &Part| lines.iter().position(|line| (&line.0.name, &line.1) == (name, part));
        let first_request = usize::from(matches!(lines.get(1), Some((_, Part::Request(_)))));
        self.selected
            .as_ref()
            .map_or(first_request, |(name, part)| place(name, part).or(place(name, &Part::Box)).unwrap_or(0))
    }

    /// What was said of one request must not seem to be about the next.
    pub fn take_rows(&mut self, rows: Vec<Row>) {
        if rows.iter().flat_map(|row| &row.requests).any(|request| !self.is_waiting(request.id)) {
            self.message.clear();
        }
        self.rows = rows;
    }

    pub fn is_waiting(&self, id: RequestId) -> bool {
        self.rows.iter().flat_map(|row| &row.requests).any(|request| request.id == id)
    }

    /// `is_alone` is false for a key that came with others, as in a paste.
    pub fn press(&mut self, key: Key, is_alone: bool) -> Option<Action> {
        self.message.clear();
        match (key, &mut self.page) {
            (Key::Interrupt, _) | (Key::Back, None) => return Some(Action::Quit),
            (Key::Back, Some(_)) => self.page = None,
            (Key::Char(c), Some(_)) if is_alone => return self.decide(c),
            (_, Some(page)) => page.top = moved(page.top, key, page.size.1).unwrap_or(page.top),
            (_, None) => return self.press_in_list(key, is_alone),
        }
        None
    }

    fn press_in_list(&mut self, key: Key, is_alone: bool) -> Option<Action> {
        let (lines, at) = (self.lines(), self.selection());
        let (row, part) = lines.get(moved(at, key, self.scroll.1).unwrap_or(at).min(lines.len().checked_sub(1)?))?;
        let (name, part) = (row.name.clone(), part.clone());
        let (mut action, mut page) = (None, None);
        match (key, &part) {
            (Key::Char('r'), _) => action = Some(Action::Refresh),
            (Key::Char('l'), _) => action = Some(Action::OpenLog(name.clone())),
            (Key::Char('d'), _) | (Key::Enter, Part::Box) => action = Some(Action::OpenChanges(name.clone())),
            // Attaching hands the terminal to a box.
            (Key::Enter, Part::Session(id)) => action = is_alone.then(|| Action::OpenSession(name.clone(), *id)),
            (Key::Enter, _) => page = page_of(row, &part),
            _ => {}
        }
        (self.selected, self.page) = (Some((name, part)), page);
        action
    }

    fn decide(&mut self, key: char) -> Option<Action> {
        let page =
            self.page.as_ref().filter(|it| it.shown_since.is_some_and(|since| since.elapsed() >= MIN_READING_TIME))?;
        let name = page.name.clone();
        let action = match (&page.subject, key) {
            (Subject::Request(request), 'n') => Action::Answer(request.clone(), Answer::Deny),
            (Subject::Request(_) | Subject::Refusal(_), 'y' | 't' | 'w') if !page.is_read() => {
                "Read to the end first.".clone_into(&mut self.message);
                return None;
            }
            (Subject::Request(request), 'y') => Action::Answer(request.clone(), Answer::AllowOnce),
            (Subject::Request(it), 't') if it.grantable.is_some() => {
                Action::Answer(it.clone(), prompt::ALLOW_FOR_A_WHILE)
            }
            (Subject::Request(request), 'w') if request.always => Action::Answer(request.clone(), Answer::AllowAlways),
            (Subject::Refusal(refusal), 'w') if refusal.is_unlisted => Action::Allow(name, refusal.destination.clone()),
            (Subject::Changes(_) | Subject::PartOfChanges, 'c') => Action::TakeCommits(name),
            (Subject::Changes(_) | Subject::PartOfChanges, 'D') => Action::Delete(name),
            (Subject::Changes(reviewed), 'a' | 'x') if !reviewed.is_empty() => {
                let Subject::Changes(reviewed) = self.page.take()?.subject else { return None };
                if key == 'a' { Action::Apply(name, reviewed) } else { Action::Discard(name, reviewed) }
            }
            _ => return None,
        };
        // After an answer, the next request is what comes first.
        (self.page, self.selected) = (None, self.selected.take().filter(|_| !matches!(action, Action::Answer(..))));
        Some(action)
    }
}

fn page_of(row: &Row, part: &Part) -> Option<Page> {
    let name = &row.name;
    Some(match part {
        Part::Request(id) => {
            let request = row.requests.iter().find(|request| request.id == *id)?;
            let covers =
                request.grantable.iter().map(|covers| format!("If you allow it for longer, {name} may {covers}."));
            let lines = [request.summary.clone()].into_iter().chain(request.detail.iter().cloned()).chain(covers);
            Page::new(name, format!("Request {id} of {name}"), Subject::Request(request.clone()), lines)
        }
        Part::Refusal(destination) => {
            let refusal = row.traffic.refusals.iter().find(|refusal| refusal.destination == *destination)?;
            let lines =
                [format!("{name} tried to connect to {destination}"), format!("It was refused: {}", refusal.why)];
            Page::new(name, format!("A refused connection of {name}"), Subject::Refusal(refusal.clone()), lines)
        }
        Part::Connections => {
            let lines = row.traffic.connections.iter().map(|(destination, open)| format!("{open:5}  {destination}"));
            Page::new(name, format!("Open connections of {name}"), Subject::Text, lines)
        }
        _ => {
            Page::new(name, format!("Problems of {name}"), Subject::Text, row.problems.iter().flat_map(|it| it.lines()))
        }
    })
}
