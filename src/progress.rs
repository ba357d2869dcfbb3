//! How slow work tells the command line what it is doing.

pub trait Progress {
    /// Starts a step that may take a while.
    fn step(&self, _what: &str) {}
    /// How far the current step has come.
    fn status(&self, _status: &str) {}
    /// One line of a build's output, which is untrusted.
    fn output(&self, _line: &str) {}
    fn note(&self, _note: &str) {}
    fn warn(&self, _warning: &str) {}
    /// Ends the current step, so that something else can use the terminal.
    fn pause(&self) {}
    /// A gate's word about the user's command, which may have the terminal in raw mode.
    fn notice(&self, _line: &str) {}
}

/// For work that is only a step of a question.
pub struct Silent;

impl Progress for Silent {}
