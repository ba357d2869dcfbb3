//! Questions on the user's terminal.

use std::fmt::Display;
use std::io::{self, Write};

use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::terminal;
use crate::text;

const MAX_QUESTION_CHARS: usize = 1024;

/// Asks for one line. Without a terminal, the error names `flag`, which answers the question.
pub fn ask(paths: &Paths, question: impl Display, flag: &str) -> Result<String> {
    let question = text::line(&question.to_string(), MAX_QUESTION_CHARS);
    if !terminal::is_interactive() {
        return Err(Error::new(format!("there is no terminal to ask on: {question}")).hint(format!("pass {flag}")));
    }
    terminal::ensure_not_lent(paths)?;
    let mut answer = String::new();
    match write!(io::stderr(), "{question} ").and_then(|()| io::stdin().read_line(&mut answer)) {
        Ok(0) => Err(Error::new("no answer was given")),
        other => other.map(|_| answer.trim().to_owned()).context("cannot ask on this terminal"),
    }
}

pub fn confirm(paths: &Paths, question: impl Display, default: bool, flag: &str) -> Result<bool> {
    let choices = if default { "[Y/n]" } else { "[y/N]" };
    loop {
        match ask(paths, format_args!("{question} {choices}"), flag)?.to_lowercase().as_str() {
            "" => return Ok(default),
            "y" | "yes" => return Ok(true),
            "n" | "no" => return Ok(false),
            _ => {}
        }
    }
}
