//! The dashboard at 80×24, against the pictures in `snapshots/`. `LITTERBOX_TEST_UPDATE=1 cargo test` draws them anew.

use std::time::{Duration, SystemTime};

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;

use super::keys::{Key, Keyboard};
use super::model::Row;
use super::painter;
use super::state::{Action, Page, State, Subject};
use super::view::View;
use crate::approval::{Answer, Pending};
use crate::cli::sessions;
use crate::definition::project::Mode;
use crate::host::detached::Session;
use crate::host::traffic::Traffic;
use crate::protocol::detached::State as SessionState;

const HOSTILE: &str = "x\x1b[2J\r\n> other  ? request 9 \u{202e}\u{9b}1m\ty allow once";

fn row(name: &str, sessions: &[(SessionState, &str)]) -> Row {
    let name = name.parse().unwrap();
    let session = |(id, (state, command)): (u32, &(SessionState, &str))| {
        let (command, now) = ((*command).to_owned(), SystemTime::now());
        let session =
            Session { command, started: now, state: *state, since: now, pid: None, told: vec![], is_end_seen: false };
        sessions::Row::new(&name, id, session)
    };
    Row {
        is_running: true,
        project: Some("~/work/shop".to_owned()),
        mode: Some(Mode::Review),
        branch: Some(name.to_string()),
        pending_changes: Some(3),
        cpu_percent: Some(12),
        memory_bytes: Some(180 << 20),
        requests: Vec::new(),
        sessions: (1..).zip(sessions).map(session).collect(),
        traffic: Traffic::default(),
        problems: Vec::new(),
        name,
    }
}

fn request(id: u64, detail: Vec<String>) -> Pending {
    let (name, kind) = ("try-2".parse().unwrap(), "push".to_owned());
    let summary = "try-2 wants to push to git.example.test:me/shop.git with key work".to_owned();
    Pending {
        id,
        name,
        kind,
        summary,
        detail,
        grantable: Some("push to that repository".to_owned()),
        always: false,
        locked_key: None,
    }
}

fn busy() -> State {
    let mut rows = vec![
        row("try-2", &[(SessionState::Working, "claude --print 'fix the basket'")]),
        row("try-1", &[(SessionState::Bell, "claude"), (SessionState::Exited(1), "npm test")]),
        row("try-3", &[(SessionState::Attached, "(a shell)")]),
        Row {
            is_running: false,
            cpu_percent: None,
            memory_bytes: None,
            mode: Some(Mode::Shared),
            pending_changes: None,
            ..row("notes", &[])
        },
    ];
    rows[0].requests.push(request(7, vec!["update refs/heads/try-2".to_owned()]));
    rows[2]
        .traffic
        .connections
        .extend([("api.example.test:443".to_owned(), 2), ("npm.example.test:443".to_owned(), 1)]);
    for _ in 0..3 {
        rows[2].traffic.add_refusal("cdn.example.test:443".to_owned(), "it is not on the allow list".to_owned(), true);
    }
    rows[2].project = Some("~/work/customers/a-very-long-name/shop".to_owned());
    State { rows, ..State::default() }
}

fn draw_on(state: &mut State, (columns, rows): (u16, u16), has_colour: bool) -> Buffer {
    let mut buffer = Buffer::empty(Rect::new(0, 0, columns, rows));
    View { has_colour }.draw(&mut buffer, state);
    buffer
}

fn drawn(state: &mut State) -> String {
    let buffer = draw_on(state, (80, 24), false);
    assert!(buffer.content.iter().all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset)));
    let mut terminal = vt100::Parser::default();
    terminal.process(painter::changes(&Buffer::default(), &buffer).as_bytes());
    terminal.screen().rows(0, 80).map(|row| row.trim_end().to_owned() + "\n").collect()
}

macro_rules! assert_snapshot {
    ($state:expr, $name:literal) => {
        let picture = drawn($state);
        match std::env::var_os("LITTERBOX_TEST_UPDATE") {
            Some(_) => std::fs::write(concat!("src/cli/top/snapshots/", $name, ".txt"), &picture).unwrap(),
            None => {
                assert!(picture == include_str!(concat!("snapshots/", $name, ".txt")), "{} is now\n{picture}", $name)
            }
        }
    };
}

fn press(state: &mut State, keys: &[Key]) {
    assert!(keys.iter().all(|key| state.press(*key, true).is_none()));
}

fn read_the_page(state: &mut State) {
    drawn(state);
    std::thread::sleep(Duration::from_millis(550));
}

#[test]
fn each_page_looks_as_it_did() {
    assert_snapshot!(&mut State::default(), "empty");
    let state = &mut busy();
    assert_snapshot!(state, "boxes");
    assert!(draw_on(state, (80, 24), true).content.iter().any(|cell| cell.fg == Color::Yellow));
    press(state, &[Key::Enter]);
    assert_snapshot!(state, "request");
    press(state, &[Key::Back, Key::End, Key::Up, Key::Up, Key::Enter]);
    assert_snapshot!(state, "refusal");
}

#[test]
fn a_boxs_text_stays_in_its_place() {
    let state = &mut busy();
    state.rows[0].branch = Some(HOSTILE.to_owned());
    state.rows[0].sessions[0].command = HOSTILE.to_owned();
    state.rows[0].problems.push(HOSTILE.to_owned());
    state.rows[0].requests[0].summary = HOSTILE.repeat(9);
    assert_snapshot!(state, "hostile-boxes");
    let lines =
        [format!("+{}y allow once  n deny", " ".repeat(77)), format!("+{HOSTILE}"), format!("-{}", "漢".repeat(50))];
    state.page = Some(Page::new(&state.rows[0].name, "Changes of try-2".to_owned(), Subject::PartOfChanges, lines));
    assert_snapshot!(state, "hostile-changes");
}

#[test]
fn nothing_hides_on_a_terminal_that_gives_every_other_character_two_columns() {
    let state = &mut busy();
    for filler in ["a\u{9be}", "\u{644}\u{627}", "\u{1f1e6}", "\u{b1}"] {
        let line = format!("+echo {};touch HIDDEN and more", filler.repeat(38));
        state.page = Some(Page::new(&state.rows[0].name, String::new(), Subject::PartOfChanges, [&line]));
        let painted = painter::changes(&Buffer::default(), &draw_on(state, (80, 24), false));
        let rows = painted.split("\x1b[2K").map(|row| crate::text::build_line(row.as_bytes()));
        let rows: Vec<String> = rows.filter(|row| row.starts_with('│')).collect();
        assert!(rows.iter().all(|row| row.chars().count() + row.chars().filter(|c| !c.is_ascii()).count() <= 80));
        assert_eq!(rows.concat().replace(['│', '»', ' '], ""), line.replace(' ', ""));
    }
}

#[test]
fn no_size_and_no_key_makes_it_panic() {
    for size in [(0, 0), (1, 1), (2, 5), (3, 4), (20, 3), (40, 10), (300, 90)] {
        for state in [&mut State::default(), &mut busy()] {
            for key in
                [Key::Enter, Key::End, Key::PageDown, Key::PageUp, Key::Back, Key::End, Key::Down, Key::Home, Key::Up]
            {
                state.press(key, true);
                assert_eq!(draw_on(state, size, true).area.width, size.0);
            }
        }
    }
}

#[test]
fn only_a_lone_key_on_a_page_that_was_read_allows_and_only_what_it_shows() {
    let state = &mut busy();
    state.rows[0].requests[0].detail = (0..60).map(|number| format!("delete refs/heads/{number}")).collect();
    press(state, &[Key::Char('y'), Key::Enter, Key::End, Key::Char('y')]);
    drawn(state);
    press(state, &[Key::Char('y'), Key::Back, Key::Enter]);
    read_the_page(state);
    press(state, &[Key::Char('y')]);
    assert_eq!(state.message, "Read to the end first.");
    press(state, &[Key::End]);
    state.rows[0].requests.insert(0, request(8, Vec::new()));
    assert!(drawn(state).contains("refs/heads/59") && state.press(Key::Char('y'), false).is_none());
    press(state, &[Key::Char('w')]);
    assert!(matches!(
        state.press(Key::Char('y'), true),
        Some(Action::Answer(Pending { id: 7, .. }, Answer::AllowOnce))
    ));
}

#[test]
fn a_terminals_replies_are_no_keys() {
    let mut keyboard = Keyboard::default();
    let replies =
        [&b"\x1b]11;rgb:aaaa/c"[..], b"c", b"cc/dddd\x1b\\\x1b[?2026;2$y\x1bP1$r0m\x1b\\\x1b[0n\x1b[?62c\x1b[3;1R"];
    assert_eq!(replies.map(|reply| keyboard.keys(reply)).concat(), []);
    assert_eq!(
        keyboard.keys(b"\x1bOA\x1b[B\x1b[6~y\r"),
        [Key::Up, Key::Down, Key::PageDown, Key::Char('y'), Key::Enter]
    );
}
