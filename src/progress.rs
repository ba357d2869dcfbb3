//! How slow work tells the command line what it is doing.

pub trait Progress {
    /// Starts a step that may take a while.
    fn step(&self, what: &str);
    /// How far the current step has come.
    fn status(&self, status: &str);
    /// One line of a build's output, which is untrusted.
    fn output(&self, line: &str);
    fn note(&self, note: &str);
    fn warn(&self, warning: &str);
}

/// For work that is only a step of a question.
pub struct Silent;

impl Progress for Silent {
    fn step(&self, _: &str) {}
    fn status(&self, _: &str) {}
    fn output(&self, _: &str) {}
    fn note(&self, _: &str) {}
    fn warn(&self, _: &str) {}
}
