//! Where to start, and the help's list of commands by task.

use clap::Command;

pub const WHERE_TO_START: &str = "\
Litterbox gives each project a container of its own, away from your home directory and your keys.

  cd YOUR-PROJECT
  litterbox enter     opens a shell in the project's box, and offers to make one first

  litterbox list      shows your boxes
  litterbox doctor    checks this machine
  litterbox --help    lists all commands";

const TASKS: [(&str, &str); 8] = [
    ("Start working", "enter init run define ssh-config launcher"),
    ("Run several agents", "fork ps attach wait top"),
    ("Move work between you and a box", "diff apply sync cp undo"),
    ("Choose what a box may reach", "show keys secret net port device edit reimport"),
    ("Answer a box", "pending approve deny grants revoke unpin log"),
    ("Look after boxes", "list services stop build rename delete prune"),
    ("Save and move boxes", "snapshot snapshots restore export import"),
    ("Set up this machine", "doctor completions migrate"),
];

pub fn with_tasks(command: Command) -> Command {
    let line = |name: &str| {
        format!(
            "  {name:12} {}\n",
            command.find_subcommand(name).and_then(Command::get_about).cloned().unwrap_or_default()
        )
    };
    let tasks =
        TASKS.map(|(task, names)| format!("{task}:\n{}", names.split(' ').map(line).collect::<String>())).join("\n");
    let more = "`litterbox help COMMAND` says more. Inside a box's project, its name can be left out.";
    command
        .help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{tasks}\nOptions:\n{{options}}\n\n{more}"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn each_command_belongs_to_a_task() {
        let parser = crate::cli::parser();
        let shown: BTreeSet<&str> =
            parser.get_subcommands().filter(|it| !it.is_hide_set()).map(|it| it.get_name()).collect();
        assert_eq!(shown, super::TASKS.iter().flat_map(|(_, names)| names.split(' ')).collect());
    }
}
