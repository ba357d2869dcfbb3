//! Lets the user leave NAME out inside the project of exactly one box.
//!
//! Other words may follow it, so the parser cannot make it optional. A line that lacks it gets it, and is parsed again.

use std::ffi::OsString;

use clap::{Arg, Command};

use super::here;
use crate::definition;
use crate::host::paths::Paths;
use crate::host::user;

const HELP: &str = "The box; inside its project you can leave this out";

fn is_name(command: &Command, argument: &Arg) -> bool {
    argument.get_id() == "name" && argument.is_required_set() && command.get_name() != "define"
}

pub fn with_help(command: Command) -> Command {
    let has_name = command.get_positionals().any(|argument| is_name(&command, argument));
    let command = command.mut_subcommands(with_help);
    // `mut_arg` would change the order.
    command.mut_args(|argument| if has_name && argument.get_id() == "name" { argument.help(HELP) } else { argument })
}

/// The line with the name of the current directory's box, if its command needs one.
pub fn added(args: &[OsString], mut command: &Command) -> Option<Vec<OsString>> {
    let mut at = 1;
    let place = loop {
        command = command.find_subcommand(args.get(at)?)?;
        at += 1;
        if let Some(place) = command.get_positionals().position(|argument| is_name(command, argument)) {
            break place;
        }
    };
    user::ensure_not_root().ok()?;
    let paths = Paths::from_env().ok()?;
    let is_box = |word: &OsString| {
        word.to_str().and_then(|it| it.parse().ok()).is_some_and(|it| definition::exists(&paths, &it))
    };
    // Then it is another word that is missing.
    if place == 0 && args[at..].iter().find(|word| !word.as_encoded_bytes().starts_with(b"-")).is_some_and(is_box) {
        return None;
    }
    let name = here::chosen_box(&paths, None).ok()?;
    let mut args = args.to_vec();
    args.insert(if place == 0 { at } else { args.len() }, name.as_str().into());
    Some(args)
}
