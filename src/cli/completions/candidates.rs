//! What a word of the command line may become. This only lists directories, and says nothing of what goes wrong.

use std::ffi::{OsStr, OsString};

use clap::{Arg, Command, ValueHint};
use clap_complete::{ArgValueCompleter, CompletionCandidate};

use crate::definition::{self, template::Template};
use crate::host::paths::Paths;
use crate::keys;
use crate::name::BoxName;
use crate::sandbox::{Sandbox, snapshot};

pub enum Answer {
    Words(Vec<String>),
    /// Shells know best how to quote file names.
    File,
}

/// The values that the parser cannot list by itself.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Box,
    Key,
    Snapshot,
    Template,
    File,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Box, Self::Key, Self::Snapshot, Self::Template, Self::File];

    fn of(command: &str, argument: &Arg) -> Option<Self> {
        match (command, argument.get_id().as_str()) {
            // These name something new.
            ("define" | "init" | "import", "name") | ("generate", "key") | ("snapshot", "tag") => None,
            (_, "name" | "like" | "against") | ("deny" | "revoke", "all") => Some(Self::Box),
            (_, "key") => Some(Self::Key),
            ("restore", "tag") | ("snapshots", "remove") => Some(Self::Snapshot),
            (_, "template") => Some(Self::Template),
            ("device", "path") => Some(Self::File),
            _ => (argument.get_value_hint() == ValueHint::AnyPath).then_some(Self::File),
        }
    }

    /// Marks the one candidate that stands in for all values of this kind.
    fn mark(self) -> String {
        format!("kind::{}", self as u8)
    }

    fn marked_on(candidate: &CompletionCandidate) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| candidate.get_id() == Some(&kind.mark()))
    }

    fn names(self, earlier: &[OsString]) -> Option<Vec<String>> {
        let paths = Paths::stored_only().ok()?;
        Some(match self {
            Self::Box => definition::names(&paths).ok()?.iter().map(ToString::to_string).collect(),
            Self::Key => keys::names(&paths).ok()?.iter().map(ToString::to_string).collect(),
            Self::Snapshot => {
                let name: BoxName = earlier.iter().skip(2).find_map(|word| word.to_str()?.parse().ok())?;
                snapshot::list(&Sandbox::new(&paths, &name)).ok()?.iter().map(|found| found.tag.to_string()).collect()
            }
            Self::Template => Template::all().map(|template| template.name().to_owned()).collect(),
            Self::File => return None,
        })
    }
}

fn with_marks(command: Command) -> Command {
    let name = command.get_name().to_owned();
    command.mut_subcommands(with_marks).mut_args(|argument| match Kind::of(&name, &argument) {
        Some(kind) => argument
            .add(ArgValueCompleter::new(move |_: &OsStr| vec![CompletionCandidate::new("").id(Some(kind.mark()))])),
        None => argument,
    })
}

/// `words` starts with the program's name, and ends with the word under the cursor.
pub fn for_last(words: &[OsString]) -> Answer {
    let Some((word, earlier)) = words.split_last() else { return Answer::Words(Vec::new()) };
    let word = word.to_string_lossy();
    let mut parser = with_marks(crate::cli::parser());
    let found = clap_complete::engine::complete(&mut parser, words.to_vec(), earlier.len(), None).unwrap_or_default();

    // A mark's text is what precedes the value in its word, such as `--template=`.
    let wanted = found.iter().find_map(|candidate| {
        let (kind, flag) = (Kind::marked_on(candidate)?, candidate.get_value().to_str()?);
        (flag.is_empty() != word.starts_with('-')).then_some((kind, flag))
    });
    Answer::Words(match wanted {
        Some((Kind::File, _)) => return Answer::File,
        // The rest is a command in the box.
        _ if earlier.iter().any(|word| word == "--") => Vec::new(),
        Some((kind, flag)) => {
            let names = kind.names(earlier).unwrap_or_default();
            names.iter().map(|name| format!("{flag}{name}")).filter(|whole| whole.starts_with(&*word)).collect()
        }
        None => found.iter().filter_map(|candidate| described(candidate, word.starts_with('-'))).collect(),
    })
}

fn described(candidate: &CompletionCandidate, wants_flag: bool) -> Option<String> {
    let value = candidate.get_value().to_str()?;
    let offered =
        !candidate.is_hide_set() && Kind::marked_on(candidate).is_none() && value.starts_with('-') == wants_flag;
    offered.then(|| {
        match candidate.get_help().map(ToString::to_string).as_deref().and_then(|help| help.lines().next()) {
            Some(help) => format!("{value}\t{help}"),
            None => value.to_owned(),
        }
    })
}

#[cfg(test)]
mod tests {
    use std::any::TypeId;

    use super::*;

    fn offered(line: &str) -> Vec<String> {
        match for_last(&line.split(' ').map(OsString::from).collect::<Vec<_>>()) {
            Answer::Words(lines) => lines.iter().map(|line| line.split('\t').next().unwrap().to_owned()).collect(),
            Answer::File => vec!["a file".to_owned()],
        }
    }

    #[test]
    fn every_argument_that_takes_a_box_completes_as_one() {
        fn left_out(command: &Command) -> Vec<String> {
            let takes_box = |argument: &&Arg| {
                argument.get_value_parser().type_id() == TypeId::of::<BoxName>()
                    || argument.get_value_names().is_some_and(|names| names == ["NAME"])
            };
            let own = command.get_arguments().filter(takes_box);
            own.filter(|argument| Kind::of(command.get_name(), argument) != Some(Kind::Box))
                .map(|argument| format!("{} {}", command.get_name(), argument.get_id()))
                .chain(command.get_subcommands().filter(|it| !it.is_hide_set()).flat_map(left_out))
                .collect()
        }
        assert_eq!(
            left_out(&crate::cli::parser()),
            ["init name", "fork new", "define name", "rename new", "import name"]
        );
    }

    #[test]
    fn hidden_commands_and_flags_are_not_offered_even_as_the_only_match() {
        let parser = crate::cli::parser();
        for command in parser.get_subcommands() {
            for before in ["litterbox", "litterbox help"] {
                let name = command.get_name().to_owned();
                assert_eq!(offered(&format!("{before} {name}")).contains(&name), !command.is_hide_set(), "{name}");
            }
        }
        assert!(offered("litterbox enter --tt").is_empty());
    }

    #[test]
    fn flags_and_their_values_complete() {
        assert_eq!(offered("litterbox enter --ro"), ["--root"]);
        assert_eq!(offered("litterbox run --template p"), ["python"]);
        assert_eq!(offered("litterbox define a --template=p"), ["--template=python"]);
        assert_eq!(offered("litterbox run --mode "), ["review", "shared", "readonly"]);
        assert_eq!(offered("litterbox net a mode a"), ["ask", "allowlist"]);
        assert_eq!(offered("litterbox define a --project "), ["a file"]);
        assert_eq!(offered("litterbox define a --devcontainer --gr"), ["--grant"]);
        assert!(offered("litterbox enter a -- ls --ro").is_empty());
    }
}
