//! Draws the dashboard.
//!
//! Text from a box is cleaned, and always stands after words or a bar of ours. Only our own lines begin at the edge.

use indicatif::HumanBytes;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use super::model::Row;
use super::painter::widest;
use super::state::{Page, Part, State, Subject};
use crate::definition::project::Mode;
use crate::text;

const MAX_CELL_CHARS: usize = 1000;
const HEADINGS: [&str; 7] = ["BOX", "PROJECT", "BRANCH", "STATE", "CHANGES", "CPU", "MEMORY"];
/// The columns from here on are numbers.
const FIRST_NUMBER: usize = 4;

pub struct View {
    pub has_colour: bool,
}

fn put(buffer: &mut Buffer, line: Line, place: Rect) {
    line.render(place, buffer);
}

/// A cut is marked. `keeps_end` is for a path.
fn fitted(cell: &str, width: u16, keeps_end: bool) -> String {
    let mut cell = text::line(cell, MAX_CELL_CHARS);
    let width_of = |cell: &str| cell.chars().map(widest).sum::<usize>();
    if width_of(&cell) <= width.into() {
        return cell;
    }
    while !cell.is_empty() && width_of(&cell) >= width.into() {
        let _ = if keeps_end { Some(cell.remove(0)) } else { cell.pop() };
    }
    if keeps_end { format!("…{cell}") } else { cell + "…" }
}

fn cells(row: &Row) -> [String; 7] {
    let state = match (row.wants_user(), row.is_running) {
        _ if !row.requests.is_empty() => "ASKS",
        (true, _) => "WAITS",
        (_, true) => "running",
        _ => "stopped",
    };
    let live = row.mode.filter(|mode| *mode != Mode::Review).map(|mode| format!("({})", text::word_for(&mode)));
    let bytes =
        |bytes: u64| if bytes < 1 << 30 { format!("{} MiB", bytes >> 20) } else { HumanBytes(bytes).to_string() };
    [
        row.name.to_string(),
        row.project.clone().unwrap_or_default(),
        live.or(row.branch.clone()).unwrap_or_default(),
        state.to_owned(),
        row.pending_changes.map(|changes| changes.to_string()).unwrap_or_default(),
        row.cpu_percent.map(|share| format!("{share}%")).unwrap_or_default(),
        row.memory_bytes.map(bytes).unwrap_or_default(),
    ]
}

/// Our words, whether they want the user, and the text that follows them.
fn detail(row: &Row, part: &Part) -> Option<(String, bool, String)> {
    Some(match part {
        Part::Box => return None,
        Part::Request(id) => {
            let summary = &row.requests.iter().find(|request| request.id == *id)?.summary;
            (
                format!("? request {id}"),
                true,
                summary.strip_prefix(row.name.as_str()).unwrap_or(summary).trim().to_owned(),
            )
        }
        Part::Session(id) => {
            let session = row.sessions.iter().find(|session| session.id == *id)?;
            let mark = if session.waiting { '*' } else { ' ' };
            (format!("{mark} session {id}"), session.waiting, format!("{:10} {}", session.described, session.command))
        }
        Part::Refusal(destination) => {
            let times = row.traffic.refusals.iter().find(|refusal| refusal.destination == *destination)?.times;
            (
                "! refused".to_owned(),
                false,
                format!("{destination}{}", if times > 1 { format!(" ({times} times)") } else { String::new() }),
            )
        }
        Part::Connections => {
            let all: Vec<&str> = row.traffic.connections.keys().take(MAX_CELL_CHARS).map(String::as_str).collect();
            ("  connected".to_owned(), false, all.join(", "))
        }
        Part::Problems => ("! problem".to_owned(), false, row.problems.join("; ")),
    })
}

impl View {
    fn coloured(&self, colour: Color) -> Style {
        if self.has_colour { Style::new().fg(colour) } else { Style::new() }
    }

    pub fn draw(&self, buffer: &mut Buffer, state: &mut State) {
        let [title, body, message, keys] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(1),
            Constraint::Length(1),
        ])
        .areas(buffer.area);
        let (heading, hints) = match &mut state.page {
            Some(page) => {
                self.draw_page(buffer, body, page);
                let Some(page) = &state.page else { return };
                let last = page.rows.len().min(page.top + usize::from(body.height));
                let place =
                    (page.rows.len() > body.height.into()).then(|| format!(" ({last} of {} lines)", page.rows.len()));
                let hints = match &page.subject {
                    Subject::Request(request) if !state.is_waiting(request.id) => {
                        "It is no longer waiting.  ".to_owned()
                    }
                    _ => hints_for(page),
                };
                (format!("{}{}", page.title, place.unwrap_or_default()), format!("{hints}q back"))
            }
            None => (summary(&state.rows), self.draw_list(buffer, body, state)),
        };
        let bar = Style::new().add_modifier(Modifier::REVERSED);
        put(buffer, Line::from(fitted(&format!("Litterbox: {heading}"), title.width, false)).style(bar), title);
        put(buffer, Line::from(fitted(&state.message, message.width, false)).style(Modifier::BOLD), message);
        put(buffer, Line::from(fitted(&hints, keys.width, false)).style(bar), keys);
    }

    /// Returns the hints.
    fn draw_list(&self, buffer: &mut Buffer, area: Rect, state: &mut State) -> String {
        let (selected, height) = (state.selection(), usize::from(area.height.saturating_sub(1)).max(1));
        let last_top = state.lines().len().saturating_sub(height);
        state.scroll = (state.scroll.0.min(last_top).clamp((selected + 1).saturating_sub(height), selected), height);
        let (lines, mut places) = (state.lines(), area.rows());
        let Some((headings, (chosen_row, chosen))) = places.next().zip(lines.get(selected)) else {
            put(buffer, Line::from("There are no boxes yet. Run `litterbox enter` in a project to make one."), area);
            return "q quit".to_owned();
        };
        let widest = state.rows.iter().map(|row| row.name.as_str().len()).max().unwrap_or(0).max(HEADINGS[0].len());
        let name = Constraint::Length((widest as u16).min(area.width / 3));
        let [state_width, changes, cpu, memory] = [7, 7, 5, 9].map(Constraint::Length);
        let columns =
            Layout::horizontal([name, Constraint::Fill(1), Constraint::Fill(1), state_width, changes, cpu, memory])
                .spacing(1);
        let draw_cells = |buffer: &mut Buffer, place: Rect, cells: [String; 7], style: Style| {
            for (index, (cell, place)) in cells.iter().zip(columns.split(place).iter()).enumerate() {
                let line = Line::from(Span::styled(fitted(cell, place.width, index == 1), style));
                put(buffer, if index < FIRST_NUMBER { line } else { line.right_aligned() }, *place);
            }
        };
        let split = |place: Rect| Layout::horizontal([Constraint::Length(2), Constraint::Fill(1)]).areas::<2>(place);
        draw_cells(buffer, split(headings)[1], HEADINGS.map(str::to_owned), Modifier::DIM.into());
        for ((index, (row, part)), whole) in lines.iter().enumerate().skip(state.scroll.0).zip(places) {
            let [pointer, place] = split(whole);
            let urgent = |wants_user: bool| if wants_user { self.coloured(Color::Yellow) } else { Style::new() };
            match detail(row, part) {
                None => draw_cells(buffer, place, cells(row), urgent(row.wants_user()).add_modifier(Modifier::BOLD)),
                Some((label, wants_user, rest)) => {
                    let style = if label.starts_with('!') { self.coloured(Color::Red) } else { urgent(wants_user) };
                    let label = format!("  {label:14} ");
                    let rest = fitted(&rest, place.width.saturating_sub(label.len() as u16), false);
                    put(buffer, Line::from(vec![Span::styled(label, style), rest.into()]), place);
                }
            }
            if index == selected {
                put(buffer, Line::from(">"), pointer);
                buffer.set_style(whole, Modifier::UNDERLINED);
            }
        }
        let enter = match chosen {
            Part::Box => "diff",
            Part::Request(_) => "answer",
            Part::Session(id) if chosen_row.sessions.iter().any(|it| it.id == *id && it.has_ended()) => "output",
            Part::Session(_) => "attach",
            Part::Refusal(_) => "allow…",
            Part::Connections | Part::Problems => "show",
        };
        let below = Some(lines.len().saturating_sub(state.scroll.0 + height)).filter(|below| *below > 0);
        let below = below.map(|below| format!("  ({below} more below)")).unwrap_or_default();
        format!("↑↓ move  Enter {enter}  d diff  l log  r refresh  q quit{below}")
    }

    fn draw_page(&self, buffer: &mut Buffer, area: Rect, page: &mut Page) {
        const BARS: [&str; 2] = ["│ ", "│»"];
        page.fit(
            usize::from(area.width).saturating_sub(BARS[0].chars().map(widest).sum::<usize>() + 1),
            area.height.into(),
        );
        let is_diff = matches!(page.subject, Subject::Changes(_) | Subject::PartOfChanges);
        for ((number, range), place) in page.rows.iter().skip(page.top).zip(area.rows()) {
            let line = &page.lines[*number];
            let style = match line.chars().next().filter(|_| is_diff) {
                Some('+') => self.coloured(Color::Green),
                Some('-') => self.coloured(Color::Red),
                Some('@') => self.coloured(Color::Cyan),
                Some('!') => self.coloured(Color::Yellow),
                _ => Style::new(),
            };
            let bar = Span::styled(BARS[usize::from(range.start > 0)], Modifier::DIM);
            put(buffer, Line::from(vec![bar, Span::styled(&line[range.clone()], style)]), place);
        }
    }
}

fn summary(rows: &[Row]) -> String {
    let [running, waiting] =
        [|row: &Row| row.is_running, Row::wants_user].map(|is| rows.iter().filter(|row| is(row)).count());
    format!(
        "{} {}, {running} running, {waiting} waiting for you",
        rows.len(),
        if rows.len() == 1 { "box" } else { "boxes" }
    )
}

fn hints_for(page: &Page) -> String {
    let hints = match &page.subject {
        Subject::Request(_) if !page.is_read() => vec!["↓ read on", "n deny"],
        Subject::Request(request) => {
            let longer =
                [request.grantable.as_ref().map(|_| "t allow 15 minutes"), request.always.then_some("w allow always")];
            ["y allow once"].into_iter().chain(longer.into_iter().flatten()).chain(["n deny"]).collect()
        }
        Subject::Refusal(refusal) if refusal.is_unlisted => vec!["w allow always"],
        Subject::Changes(reviewed) if !reviewed.is_empty() => {
            vec!["↑↓ scroll", "a apply", "c take commits", "x discard", "D delete box"]
        }
        Subject::Changes(_) | Subject::PartOfChanges => vec!["↑↓ scroll", "c take commits", "D delete box"],
        Subject::Refusal(_) | Subject::Text => vec!["↑↓ scroll"],
    };
    hints.iter().map(|hint| format!("{hint}  ")).collect()
}
