//! Litterbox: rootless dev containers behind gates that the user can see.
//!
//! This library exists for the `litterbox` binary and its tests; it is no stable API.
//! docs/architecture.md maps the modules.

pub mod cli;
pub mod error;
pub mod host;
pub mod name;
pub mod text;
pub mod wire;
