//! The command line: one file per command, and the only code that prints.

pub mod output;
pub mod question;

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
enum Command {}

impl Command {
    fn run(self, _paths: &Paths) -> Result<()> {
        match self {}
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
