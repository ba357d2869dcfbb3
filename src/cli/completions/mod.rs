//! Completion for shells.
//!
//! Each script only hands the line to `litterbox complete-word`, so a saved one outlasts upgrades. clap_complete's
//! own scripts do not, and they leave file names unquoted in bash, though a box may have chosen those names.

mod candidates;

use std::ffi::OsString;

use super::output;
use crate::error::Result;
use candidates::Answer;

/// On this exit status the scripts have the shell complete a file name.
const WANTS_FILE: u8 = 3;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the script that makes a shell complete commands, boxes and keys
    Completions { shell: Shell },
    /// Print what the last word may become, one on each line, with a tab before any description
    #[command(hide = true)]
    CompleteWord {
        /// The command line up to the cursor
        #[arg(last = true, required = true)]
        words: Vec<OsString>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

impl Shell {
    fn script(self) -> &'static str {
        match self {
            Self::Bash => include_str!("litterbox.bash"),
            Self::Zsh => include_str!("litterbox.zsh"),
            Self::Fish => include_str!("litterbox.fish"),
        }
    }
}

impl Command {
    pub fn run(self) -> Result<u8> {
        match self {
            Self::Completions { shell } => output::result(shell.script().trim_end())?,
            Self::CompleteWord { words } => match candidates::for_last(&words) {
                Answer::File => return Ok(WANTS_FILE),
                Answer::Words(lines) => lines.iter().try_for_each(output::result)?,
            },
        }
        Ok(0)
    }
}
