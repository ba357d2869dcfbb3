//! What runs inside a box. The host trusts none of it, and it imports no host-side module.

mod account;
mod detached;
mod display;
mod engine;
mod environment;
mod fill;
mod forward;
mod git;
mod init;
mod link;
mod machine;
mod paste;
mod prepare;
pub mod probe;
mod pty;
mod push_claim;
mod reaper;
mod scope;
mod service;
mod session;
mod sftp;
mod shell;
mod shell_variables;
mod ssh;
mod sudo;
mod trust;
mod wait;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

pub use forward::pass;

/// The programs that the box finds in [`layout::TOOLS`]; each is `litterbox guest NAME`.
pub const TOOLS: &[&str] = &["git-ssh", "known-hosts", "ssh-forward", "ssh-sftp", "wl-paste", "xdg-open"];

/// Makes an event loop, which only a multiplexed link needs.
type NewRuntime = fn() -> io::Result<tokio::runtime::Runtime>;

/// Runs `litterbox guest ARGS`.
pub fn main(args: &[OsString], new_runtime: NewRuntime) -> ExitCode {
    let outcome = match args.split_first().map(|(tool, rest)| (tool.to_str(), rest)) {
        Some((Some("init"), [])) => init::run(None, new_runtime),
        Some((Some("init"), [walls])) => serde_json::from_slice(walls.as_encoded_bytes())
            .map_err(Into::into)
            .and_then(|walls| init::run(Some(walls), new_runtime)),
        Some((Some("vm-launcher"), [])) => new_runtime().and_then(|it| it.block_on(machine::launcher::run())),
        Some((Some("vm-init"), [descriptors])) => {
            let descriptors = descriptors.to_string_lossy().parse().unwrap_or(0);
            new_runtime().and_then(|it| it.block_on(machine::init::run(descriptors)))
        }
        Some((Some("service"), [])) => service::run(),
        Some((Some("engine"), [])) => engine::run(),
        Some((Some("hold"), [])) => io::copy(&mut io::stdin(), &mut io::sink()).map(|_| ExitCode::SUCCESS),
        Some((Some("known-hosts"), [host])) => ssh::print_known_hosts(&host.to_string_lossy()),
        Some((Some("git-ssh"), rest)) => git::run(rest),
        Some((Some("xdg-open"), [target])) => link::open(target),
        Some((Some("xdg-open"), _)) => Err(io::Error::other("usage: xdg-open URL")),
        Some((Some("wl-paste"), rest)) => paste::run(rest),
        Some((Some("ssh-forward"), rest)) => forward::for_ssh(rest),
        Some((Some("ssh-sftp"), [])) => sftp::serve(),
        Some((Some("fill"), rest)) => fill::from_image(rest),
        Some((Some("probe"), [])) => probe::run(),
        Some((Some("sudo"), rest)) => sudo::run(rest),
        Some((Some("wait"), rest)) => wait::run(rest),
        _ => Err(io::Error::other("`guest` is for Litterbox's own use inside a box")),
    };
    outcome.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "litterbox: {error}");
        ExitCode::FAILURE
    })
}
