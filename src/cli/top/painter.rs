//! Writes the dashboard's rows to the terminal.
//!
//! Terminals disagree on how wide some characters are. A painter that moves the cursor within a row would then write
//! over a box's text, and hide it. So a row that has changed is erased, and written in one piece.

use ratatui::buffer::{Buffer, Cell};
use ratatui::style::{Color, Modifier};
use unicode_width::UnicodeWidthStr;

const MODIFIERS: [(Modifier, &str); 4] =
    [(Modifier::BOLD, ";1"), (Modifier::DIM, ";2"), (Modifier::UNDERLINED, ";4"), (Modifier::REVERSED, ";7")];
const COLOURS: [(Color, &str); 4] =
    [(Color::Red, ";31"), (Color::Green, ";32"), (Color::Yellow, ";33"), (Color::Cyan, ";36")];

/// The most columns that any terminal gives it.
pub fn widest(c: char) -> usize {
    if c.is_ascii() { 1 } else { 2 }
}

/// What turns the screen `shown` into `wanted`.
pub fn changes(shown: &Buffer, wanted: &Buffer) -> String {
    let width = usize::from(wanted.area.width).max(1);
    let rows = wanted.content.chunks(width).enumerate();
    let is_shown = |(number, row): &(usize, &[Cell])| {
        shown.area == wanted.area && shown.content.chunks(width).nth(*number) == Some(row)
    };
    rows.filter(|row| !is_shown(row))
        .map(|(number, row)| format!("\x1b[{}H\x1b[2K{}", number + 1, painted(row)))
        .collect()
}

fn painted(row: &[Cell]) -> String {
    // Blanks at the end could run over the edge, onto the last character.
    let length = row.iter().rposition(|cell| cell.symbol() != " " || cell.modifier.contains(Modifier::REVERSED));
    let (mut text, mut style, mut covered) = (String::new(), (Color::Reset, Modifier::empty()), 0_usize);
    for cell in &row[..length.map_or(0, |last| last + 1)] {
        if covered > 0 {
            covered -= 1;
            continue;
        }
        if std::mem::replace(&mut style, (cell.fg, cell.modifier)) != style {
            let modifiers = MODIFIERS.iter().filter(|(it, _)| cell.modifier.contains(*it)).map(|(_, code)| *code);
            let colour = COLOURS.iter().filter(|(it, _)| *it == cell.fg).map(|(_, code)| *code);
            text += &format!("\x1b[0{}m", String::from_iter(modifiers.chain(colour)));
        }
        text += cell.symbol();
        covered = cell.symbol().width().saturating_sub(1);
    }
    text + "\x1b[m"
}
