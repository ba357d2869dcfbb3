//! A project that is mounted in a box itself, and not as a private copy.

mod git_places;
pub mod guards;
mod walk;
pub mod watch;
