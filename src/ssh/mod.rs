//! `ssh NAME.litterbox`. The user's ssh starts us as its ProxyCommand, and we are its server.
//!
//! The server is on the host, so a box never speaks SSH to the user's client, and cannot ask it for the agent or X11.
//! Each channel is one `litterbox enter`, with that command's environment and gates.

pub mod config;
mod forward;
mod relay;
mod server;
mod session;

pub use server::serve;

pub const SUFFIX: &str = ".litterbox";
