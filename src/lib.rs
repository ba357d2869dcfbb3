//! Litterbox: rootless dev containers behind gates that the user can see.
//!
//! This library exists for the `litterbox` binary and its tests; it is no stable API.
//! docs/architecture.md maps the modules.

pub mod approval;
pub mod backend;
pub mod cli;
pub mod definition;
pub mod devcontainer;
pub mod error;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod gate;
pub mod guest;
pub mod host;
pub mod image;
pub mod keeper;
pub mod keys;
pub mod migration;
pub mod name;
pub mod net;
pub mod process;
pub mod progress;
pub mod project;
pub mod protocol;
pub mod readiness;
pub mod sandbox;
pub mod session;
pub mod supervisor;
pub mod sync;
pub mod text;
