//! Writes one man page for each visible command.
//!
//! Usage: cargo run --example man-pages -- DIRECTORY DATE

use std::fs;
use std::io;
use std::path::Path;

use clap::{Arg, Command};
use clap_mangen::Man;

const FILES: &str = r".SH FILES
.TP
.I ~/.config/litterbox/boxes/NAME.yaml
The definition of a box.
.TP
.I ~/.local/share/litterbox
Homes, keys, private copies and snapshots.
.TP
.I ~/.local/state/litterbox
Logs.
.PP
XDG_CONFIG_HOME, XDG_DATA_HOME and XDG_STATE_HOME move them.
";

const MANUAL: &str = r"The full manual is in
.I share/doc/litterbox
under the directory where Litterbox is installed, such as
.IR /usr .
";

/// `called` is how a user reaches the command, with the arguments of its parents.
fn write_pages(command: &Command, called: &str, parent: Option<&str>, directory: &Path, date: &str) -> io::Result<()> {
    let name = command.get_display_name().unwrap_or(command.get_name());
    let man = Man::new(command.clone().mut_args(hide_if_bare).override_usage(synopsis(command, called)))
        .title(name.to_uppercase())
        .date(date)
        .source(concat!("Litterbox ", env!("CARGO_PKG_VERSION")))
        .manual("Litterbox Manual");
    let mut page: Vec<u8> = Vec::new();
    man.render(&mut page)?;
    let ending = match parent {
        Some(parent) => format!(".SH SEE ALSO\n.BR {} (1)\n", parent.replace('-', r"\-")),
        None => format!("{FILES}.SH SEE ALSO\n{MANUAL}"),
    };
    page.extend(ending.as_bytes());
    fs::write(directory.join(man.get_filename()), page)?;

    let arguments: String = command.get_positionals().map(|argument| format!(" {argument}")).collect();
    command.get_subcommands().filter(|child| !child.is_hide_set()).try_for_each(|child| {
        write_pages(child, &format!("{called}{arguments} {}", child.get_name()), Some(name), directory, date)
    })
}

/// An argument such as a box's name has no help, and the synopsis already shows it.
fn hide_if_bare(argument: Arg) -> Arg {
    let bare = argument.is_positional() && argument.get_help().is_none() && argument.get_possible_values().is_empty();
    if bare { argument.hide(true) } else { argument }
}

/// The usage line of `--help`. clap_mangen's own leaves out `--` and the values of flags.
fn synopsis(command: &Command, called: &str) -> String {
    let mut alone = command.clone().bin_name(called.to_owned());
    alone.render_usage().to_string().trim_start_matches("Usage: ").to_owned()
}

fn main() -> io::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [directory, date] = &arguments[..] else { return Err(io::Error::other("usage: man-pages DIRECTORY DATE")) };
    fs::create_dir_all(directory)?;
    let mut parser = litterbox::parser().disable_help_subcommand(true);
    parser.build();
    write_pages(&parser, "litterbox", None, Path::new(directory), date)
}
