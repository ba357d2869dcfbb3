//! Reads hostile input: Compose's `${NAME:-default}`, and its files of variables.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, Result};
use crate::text;

const MAX_DEPTH: usize = 16;
const MAX_VALUE_BYTES: usize = 128 << 10;
/// Of all that is read, with each service that is extended and each variable spelled out. Every command reads it.
const MAX_BYTES: usize = 2 << 20;

/// Counts the bytes that are read or copied.
#[derive(Default)]
pub struct Budget(Cell<usize>);

impl Budget {
    pub fn spend(&self, bytes: usize) -> Result<()> {
        self.0.update(|spent| spent.saturating_add(bytes));
        let limit = || Error::new(format!("the Compose files are larger than the limit of {} MB", MAX_BYTES >> 20));
        if self.0.get() > MAX_BYTES { Err(limit().hint("simplify them")) } else { Ok(()) }
    }
}

pub type Values = BTreeMap<String, String>;

pub struct Scope<'a> {
    pub values: &'a Values,
    pub granted: &'a [String],
    pub budget: &'a Budget,
    /// The host's variables that were looked for, since no file has them.
    pub asked: BTreeSet<String>,
    /// Why a value that a file requires is missing.
    pub lacks: Option<String>,
}

fn name_length(text: &str) -> usize {
    let is_name = !text.starts_with(|c: char| c.is_ascii_digit());
    text.bytes().take_while(|byte| is_name && (byte.is_ascii_alphanumeric() || *byte == b'_')).count()
}

/// Splits at the `}` that closes a brace which is open already.
fn closed(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1_usize;
    let end = text.bytes().position(|byte| {
        depth = depth + usize::from(byte == b'{') - usize::from(byte == b'}');
        depth == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

impl<'a> Scope<'a> {
    pub fn new(values: &'a Values, granted: &'a [String], budget: &'a Budget) -> Self {
        Self { values, granted, budget, asked: BTreeSet::new(), lacks: None }
    }

    pub fn get(&mut self, name: &str) -> Result<Option<String>> {
        self.get_with(name, &Values::new())
    }

    fn get_with(&mut self, name: &str, nearer: &Values) -> Result<Option<String>> {
        let value = nearer.get(name).or(self.values.get(name)).cloned().or_else(|| {
            self.asked.insert(name.to_owned());
            self.granted.contains(&format!("env:{name}")).then(|| std::env::var(name).ok())?
        });
        self.budget.spend(value.as_ref().map_or(0, String::len)).map(|()| value)
    }

    pub fn fill(&mut self, text: &str) -> Result<String> {
        self.fill_with(text, &Values::new(), 0)
    }

    fn fill_with(&mut self, text: &str, nearer: &Values, depth: usize) -> Result<String> {
        let wrong = |why: &str| Error::new(format!("`{}` {why}", text::line(text, 120)));
        self.budget.spend(text.len())?;
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            filled += before;
            let (inside, after) = match after.strip_prefix('{') {
                Some(braced) => closed(braced).ok_or_else(|| wrong("lacks a closing brace"))?,
                None => after.split_at(name_length(after)),
            };
            rest = after;
            if inside.is_empty() {
                (filled, rest) = (filled + "$", rest.strip_prefix('$').unwrap_or(rest));
                continue;
            } else if depth == MAX_DEPTH {
                return Err(wrong("nests its variables too deeply"));
            }
            let inside = inside.trim_start_matches("localEnv:");
            let (name, rule) = inside.split_at(name_length(inside));
            let (counts_empty, rule) = rule.strip_prefix(':').map_or((true, rule), |rule| (false, rule));
            let value = self.get_with(name, nearer)?.filter(|it| counts_empty || !it.is_empty());
            filled += &match (rule.split_at_checked(1), value) {
                (None, value) if rule.is_empty() => value.unwrap_or_default(),
                (Some(("-" | "?", _)), Some(value)) => value,
                (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => {
                    self.fill_with(other, nearer, depth + 1)?
                }
                (Some(("+", _)), None) => String::new(),
                (Some(("?", why)), None) => {
                    self.lacks = Some(format!("{name} is not set: {why}").trim_end_matches([':', ' ']).to_owned());
                    String::new()
                }
                _ => return Err(wrong("has a variable that Compose cannot read")),
            };
            if filled.len() > MAX_VALUE_BYTES {
                return Err(wrong(&format!("is longer than the limit of {MAX_VALUE_BYTES} bytes")));
            }
        }
        Ok(filled + rest)
    }

    /// Adds the variables of a `.env` file. The error quotes none of it, since it may hold secrets.
    pub fn read_file(&mut self, mut text: &str, into: &mut Values) -> Result<()> {
        let lines = text.lines().count();
        while let Some(start) = Some(text.trim_start()).filter(|it| !it.is_empty()) {
            let wrong = || Error::new(format!("line {} is not NAME=VALUE", lines + 1 - start.lines().count()));
            let (line, after) = start.split_once('\n').unwrap_or((start, ""));
            text = after;
            if line.starts_with('#') {
                continue;
            }
            let end = line.find(['=', ':']).unwrap_or(line.len());
            let name = line[..end].trim_start_matches("export ").trim();
            if name.is_empty() || name.contains(char::is_whitespace) {
                return Err(wrong());
            }
            let value = match line.get(end + 1..).map(|_| start[end + 1..].trim_start_matches([' ', '\t'])) {
                None => self.get(name)?,
                Some(value) => {
                    let (written, after) = as_written(value).ok_or_else(wrong)?;
                    text = after.split_once('\n').unwrap_or_default().1;
                    let filled = self.fill_with(&written, into, 0);
                    Some(self.budget.spend(0).and(filled.map_err(|_| wrong()))?)
                }
            };
            into.extend(value.map(|value| (name.to_owned(), value)));
        }
        Ok(())
    }
}

/// A value without its quotes and escapes, with `$$` for each plain dollar, and what follows it.
fn as_written(text: &str) -> Option<(String, &str)> {
    let Some(quote) = text.chars().next().filter(|first| "'\"".contains(*first)) else {
        let (line, after) = text.split_at(text.find('\n').unwrap_or(text.len()));
        return Some((line.split(" #").next()?.trim_end().to_owned(), after));
    };
    let (mut value, mut rest) = (String::new(), text[1..].chars());
    loop {
        match (rest.next()?, quote) {
            (end, _) if end == quote => return Some((value, rest.as_str())),
            ('\\', _) if rest.as_str().starts_with(quote) => value.push(rest.next()?),
            ('$', '\'') => value += "$$",
            ('\\', '"') => match rest.next()? {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                '$' => value += "$$",
                '\\' => value.push('\\'),
                other => value.extend(['\\', other]),
            },
            (other, _) => value.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_means_what_it_does_in_compose() {
        let values = Values::from([("A".into(), "a".into()), ("EMPTY".into(), String::new())]);
        let budget = Budget::default();
        let mut scope = Scope::new(&values, &[], &budget);
        for (text, expected) in [
            ("$A ${A}b $$A $${A} 5$ $1", "a ab $A ${A} 5$ $1"),
            ("${EMPTY:-x}|${EMPTY-x}|${NO-x}|${NO:-${A}}|${NO:-{\"a\":1}}", "x||x|a|{\"a\":1}"),
            ("${A:+x}|${EMPTY:+x}|${EMPTY+x}|${NO+x}|${A:?why}|$PATH", "x||x||a|"),
        ] {
            assert_eq!(scope.fill(text).unwrap(), expected);
        }
        assert_eq!((Vec::from_iter(scope.asked.clone()), &scope.lacks), (vec!["NO".into(), "PATH".into()], &None));
        scope.fill("${NO:?set it}").unwrap();
        assert_eq!(scope.lacks.unwrap(), "NO is not set: set it");
        for wrong in ["${A", "${A!}", "${Aé}", &format!("{}{}", "${NO:-".repeat(99), "}".repeat(99))] {
            assert!(Scope::new(&values, &[], &budget).fill(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_file_has_quotes_comments_and_earlier_values() {
        let read = |text: &str| {
            let mut values = Values::new();
            Scope::new(&Values::new(), &[], &Budget::default())
                .read_file(text, &mut values)
                .map(|()| Vec::from_iter(values.into_values()))
        };
        let text = "# note\nexport A = 1 # note\nB=\"x\\n$A \\$A\" # note\nC='$A\n#2'\n\nD=a#b\nE=\nPATH\nF: ${A}2";
        assert_eq!(read(text).unwrap(), ["1", "x\n1 $A", "$A\n#2", "a#b", "", "12"]);
        assert_eq!(read("A=1\n\nB=\"secret").unwrap_err().cause, "line 3 is not NAME=VALUE");
        let doubling: String = (0..60).map(|_| "A=x$A$A\n").collect();
        assert!(read(&doubling).is_err());
    }
}
