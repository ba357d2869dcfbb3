//! The command line: one file per command, and the only code that prints.

mod approve;
mod deny;
mod grants;
mod keeper;
pub mod keys;
pub mod output;
mod passphrase;
mod pending;
pub mod question;
mod revoke;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::error::Result;
use crate::host::paths::Paths;

/// Rootless dev containers whose signatures pass a confirmation on your desktop.
#[derive(Parser)]
#[command(name = "litterbox", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make SSH keys, and attach them to boxes
    Keys(keys::Args),
    /// List the requests that wait for your answer
    Pending(pending::Args),
    /// Allow a waiting request
    Approve(approve::Args),
    /// Deny waiting requests
    Deny(deny::Args),
    /// List what is allowed for a while without asking
    Grants(grants::Args),
    /// End grants early
    Revoke(revoke::Args),
    #[command(hide = true)]
    Keeper,
}

impl Command {
    fn run(self, paths: &Paths) -> Result<()> {
        match self {
            Self::Keys(args) => keys::run(paths, args),
            Self::Pending(args) => pending::run(paths, args),
            Self::Approve(args) => approve::run(paths, args),
            Self::Deny(args) => deny::run(paths, args),
            Self::Grants(args) => grants::run(paths, args),
            Self::Revoke(args) => revoke::run(paths, args),
            Self::Keeper => keeper::run(paths),
        }
    }
}

pub fn main() -> ExitCode {
    let cli = Cli::try_parse().map_err(|error| error.exit());
    match cli.and_then(|cli| cli.command.run(&Paths::from_env()?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::error(&error);
            ExitCode::FAILURE
        }
    }
}
