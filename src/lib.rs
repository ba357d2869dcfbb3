//! Litterbox: rootless dev containers behind gates that the user can see.
//!
//! This library exists for the `litterbox` binary and its tests; it is no stable API.
//! docs/architecture.md maps the modules.

pub mod approval;
pub mod cli;
pub mod error;
pub mod gate;
pub mod host;
pub mod keeper;
pub mod keys;
pub mod name;
pub mod text;
pub mod wire;
