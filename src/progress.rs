//! How slow work tells the command line what it is doing.

pub trait Progress {
    /// Starts a step that may take a while.
    fn step(&self, what: &str);
    /// How far the current step has come.
    fn status(&self, status: &str);
    /// One line of a build's output, which is untrusted.
    fn output(&self, line: &str);
    fn warn(&self, warning: &str);
}
