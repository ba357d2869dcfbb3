//! Litterbox: rootless dev containers behind gates that the user can see.
//!
//! This library is no API. It exports only what the binary, the man pages, the fuzzer and the benchmark call, so that
//! the compiler reports all other code that is unused. docs/architecture.md maps the modules.

mod approval;
mod backend;
mod cli;
mod definition;
mod devcontainer;
mod error;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod gate;
mod guest;
mod host;
mod image;
mod keeper;
mod keys;
mod migration;
mod name;
mod nested;
mod net;
mod process;
mod progress;
mod project;
mod protocol;
mod readiness;
mod sandbox;
mod session;
mod ssh;
mod supervisor;
mod sync;
mod text;

pub use cli::{main, parser};

/// For the benchmark, which times a private copy without the start of its box.
pub mod for_benchmark {
    pub use crate::{definition::Definition, host::git::Git, host::paths::Paths, project::create};
}
