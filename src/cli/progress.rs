//! Shows slow work: a spinner on a terminal, plain lines elsewhere.

use std::cell::RefCell;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::output;
use crate::host::log::Log;
use crate::progress::Progress;
use crate::text;

#[derive(Default)]
pub struct Reporter {
    spinner: RefCell<Option<ProgressBar>>,
}

impl Reporter {
    pub fn new() -> Self {
        Self::default()
    }

    fn above_spinner(&self, print: impl FnOnce()) {
        match &*self.spinner.borrow() {
            Some(spinner) => spinner.suspend(print),
            None => print(),
        }
    }
}

impl Progress for Reporter {
    fn step(&self, what: &str) {
        self.above_spinner(|| output::message(format_args!("{what}…")));
        if output::wants_colour(&io::stderr()) {
            let mut spinner = self.spinner.borrow_mut();
            let spinner = spinner.get_or_insert_with(|| {
                let style = ProgressStyle::with_template("{spinner} {elapsed} {msg}");
                ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
            });
            spinner.reset_elapsed();
            spinner.set_message("");
            spinner.enable_steady_tick(Duration::from_millis(100));
        }
    }

    fn status(&self, status: &str) {
        self.spinner.borrow().iter().for_each(|spinner| spinner.set_message(status.to_owned()));
    }

    fn output(&self, line: &str) {
        // The bar marks it as the build's words, not ours.
        self.above_spinner(|| output::message(format_args!("  | {line}")));
    }

    fn note(&self, note: &str) {
        self.above_spinner(|| output::message(note));
    }

    fn warn(&self, warning: &str) {
        self.above_spinner(|| output::warning(warning));
    }

    fn pause(&self) {
        self.spinner.take().iter().for_each(ProgressBar::finish_and_clear);
    }

    fn notice(&self, line: &str) {
        let line_end = if io::stderr().is_terminal() { "\r\n" } else { "\n" };
        let _ = io::stderr().write_all(format!("litterbox: {}{line_end}", text::line(line, 1024)).as_bytes());
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.pause();
    }
}

/// For a setup that nobody watches.
pub struct Logger(pub Log);

impl Progress for Logger {
    fn step(&self, what: &str) {
        self.0.event("setup", "started", what);
    }

    fn output(&self, line: &str) {
        self.0.event("setup", "output", &format!("| {line}"));
    }

    fn note(&self, note: &str) {
        self.0.event("setup", "done", note);
    }

    fn warn(&self, warning: &str) {
        self.0.event("setup", "warning", warning);
    }
}
