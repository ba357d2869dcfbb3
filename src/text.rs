//! Makes untrusted text safe to show, and saved files easy to read.

use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory, GeneralCategoryGroup as Group};
use icu_properties::{CodePointMapData, CodePointSetData};
use sha2::{Digest, Sha256};

/// Characters that move the cursor, reorder text, draw nothing or pass for a space, by Unicode's properties.
pub fn is_deceptive(c: char) -> bool {
    /// Unicode counts it as a symbol.
    const BLANK_BRAILLE: char = '\u{2800}';
    if c.is_ascii() {
        return c.is_ascii_control();
    }
    let unseen = Group::Control.union(Group::Format).union(Group::Separator).union(Group::Unassigned);
    unseen.contains(CodePointMapData::<GeneralCategory>::new().get(c))
        || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c)
        || c == BLANK_BRAILLE
}

/// One line of at most `max_chars` characters of `text`, with deceptive ones spelled out.
pub fn line(text: &str, max_chars: usize) -> String {
    let mut shown = String::new();
    for (index, c) in text.chars().enumerate() {
        if index == max_chars {
            shown.push('…');
            break;
        } else if is_deceptive(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// A line of some program's output as it would end up on screen, without colours or redrawn progress.
pub fn build_line(output: &[u8]) -> String {
    let output = String::from_utf8_lossy(output);
    let last_drawn = output.trim_end().rsplit('\r').next().unwrap_or_default();
    let mut parts = last_drawn.split("\x1b[");
    let start = parts.next().unwrap_or_default();
    let rest = parts.map(|part| part.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, after)| after));
    line(&std::iter::once(start).chain(rest).collect::<String>().replace('\t', "    "), output.len() * 4)
}

/// A terminal's lines as plain ones, safe to show.
pub fn without_colours(lines: &str) -> String {
    lines.lines().map(|line| build_line(line.as_bytes()) + "\n").collect()
}

/// As a shell would need it written.
pub fn command_line(words: impl Iterator<Item: AsRef<str>>) -> String {
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "%+,-./:=@_".contains(c));
    let spelled = |word: &str| if is_plain(word) { word.to_owned() } else { shell_quote(word) };
    words.map(|word| spelled(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// In its two largest units, such as `3h 5m`.
pub fn duration(time: std::time::Duration) -> String {
    let all = humantime::format_duration(std::time::Duration::from_secs(time.as_secs())).to_string();
    all.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// In its largest unit, such as `2 hours`.
pub fn rounded(time: std::time::Duration) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) = units
        .into_iter()
        .find(|(length, _)| time.as_secs() >= 2 * length || time.as_secs() == *length)
        .unwrap_or((1, "second"));
    let count = time.as_secs() / length;
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}

pub fn ago(when: std::time::SystemTime) -> String {
    when.elapsed().map_or("just now".to_owned(), |age| format!("{} ago", rounded(age)))
}

/// A text file as editors really save it: without its byte-order mark, with plain line ends.
pub fn normalize(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark, and normalizes it.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let from_pair = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return str::from_utf8(bytes).ok().map(normalize),
    };
    let (pairs, []) = bytes.as_chunks() else { return None };
    let units: Vec<u16> = pairs.iter().copied().map(from_pair).collect();
    String::from_utf16(&units).ok().map(|text| normalize(&text))
}

/// At most `limit` names, and then how many are left.
pub fn first_few(names: impl ExactSizeIterator<Item = String>, limit: usize) -> Vec<String> {
    let left = names.len().saturating_sub(limit);
    names.take(limit).chain((left > 0).then(|| format!("and {left} more"))).collect()
}

/// One indented line for each of the first few.
pub fn list(items: &[String], limit: usize) -> String {
    const MAX_ITEM_CHARS: usize = 300;
    let shown = first_few(items.iter().map(|item| line(item, MAX_ITEM_CHARS)), limit);
    shown.iter().map(|item| format!("\n  {item}")).collect()
}

/// How JSON and definitions spell a variant of an enum.
pub fn word_for(variant: &impl serde::Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|word| word.as_str().map(str::to_owned)).unwrap_or_default()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// 32 hexadecimal digits that stand for `bytes`. They are part of stored names, so they never change.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(bytes)[..16])
}

/// `word` as one word of a POSIX shell.
pub fn shell_quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_spells_out_control_and_direction_characters() {
        assert_eq!(line("a\nb\x1b[2J\u{202e}é", 80), r"a\nb\u{1b}[2J\u{202e}é");
        assert_eq!(line("abcdef", 3), "abc…");
        let hidden = "\u{a0}\u{17b4}\u{180b}\u{2800}\u{3164}\u{fe0f}\u{1bca0}\u{1d173}\u{e0100}\u{fff9}\u{2028}";
        assert_eq!(line(hidden, 80), hidden.escape_unicode().to_string());
        assert_eq!(line("漢字 e\u{301} 😀", 80), "漢字 e\u{301} 😀");
    }

    #[test]
    fn saved_variants_decode_alike() {
        assert_eq!(decode(b"\xef\xbb\xbfa\r\nb").unwrap(), "a\nb");
        assert_eq!(decode(b"\xff\xfea\0\r\0\n\0b\0").unwrap(), "a\nb");
        assert_eq!(decode(b"\xc3"), None);
    }
}
