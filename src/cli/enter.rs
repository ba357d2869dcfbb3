//! `litterbox enter`

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::progress::Reporter;
use super::{block_on, define, granting, here, init, old_spellings, output, question, reimport};
use crate::definition::devcontainer::stored::Stored;
use crate::definition::project::Project;
use crate::definition::template::Template;
use crate::definition::{self, Definition, Source};
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::host::terminal;
use crate::name::BoxName;
use crate::protocol::Terminal;
use crate::sandbox::enter::{self, Entered, Entry};
use crate::sandbox::{Sandbox, lifecycle};
use crate::session;

#[derive(clap::Args)]
pub struct Args {
    /// The box [default: the one whose project holds the current directory]
    name: Option<BoxName>,
    /// Start in this directory of the box
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<OsString>,
    /// Set a variable; with only a name, pass on the host's value
    #[arg(short, long, value_name = "K=V")]
    env: Vec<OsString>,
    /// Run as the box's root
    #[arg(long)]
    root: bool,
    /// Create the box from the base template if it does not exist
    #[arg(long)]
    create: bool,
    /// Start the command in a session that outlasts this terminal, print its id, and return
    #[arg(long)]
    detach: bool,
    /// Skip the setup commands that have not run yet
    #[arg(long)]
    no_setup: bool,
    #[command(flatten)]
    old: old_spellings::Flags,
    /// The command to run instead of a login shell
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(paths: &Paths, args: Args) -> Result<u8> {
    let env = args.env.into_iter().map(variable).collect::<Result<_>>()?;
    let name = match !args.create && is_first_day(paths, args.name.as_ref())? {
        true => init::define_box(paths, init::Args { name: args.name, ..init::Args::default() })?,
        false => here::chosen_box(paths, args.name)?,
    };
    if !definition::exists(paths, &name) {
        create(paths, &name, args.create)?;
    }
    let sandbox = Sandbox::new(paths, &name);
    let definition = with_import(&sandbox)?;
    let has_piped_input =
        || session::is_pipe(io::stdin()) && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|it| it > 0);
    if args.detach && has_piped_input() {
        output::warning("a detached session does not read this input; give it as an argument, or copy a file in");
    }
    let entry = Entry {
        command: args.command,
        directory: args.workdir,
        env,
        root: args.root,
        skips_setup: args.no_setup,
        wait: args.old.wait(),
        terminal: match args.detach {
            true => Some(Terminal { size: session::raw_mode::size(), takes_stderr: true }),
            false => session::wanted_terminal().filter(|_| args.old.allow_terminal()),
        },
        is_detached: args.detach,
    };
    execute(&sandbox, &definition, entry)
}

/// Whether a person is in a project that has no box, and names none that exists or that looks like a typo.
fn is_first_day(paths: &Paths, name: Option<&BoxName>) -> Result<bool> {
    let is_known = |name: &BoxName| definition::exists(paths, name) || definition::near_match(paths, name).is_some();
    Ok(!name.is_some_and(is_known)
        && terminal::is_interactive()
        && init::project_here(paths).is_some()
        && here::boxes_here(paths)?.is_empty())
}

pub fn execute(sandbox: &Sandbox, definition: &Definition, entry: Entry) -> Result<u8> {
    let introduce = |project: &Project| here::introduce(sandbox, project);
    let entered = block_on(enter::run(sandbox, definition, entry, introduce, &Reporter::new()))?;
    match entered {
        Entered::Ended(status) => Ok(status),
        Entered::Detached(id) => output::result(id).map(|()| 0),
    }
}

/// The definition. A dev container is started first, because its build adds to what it says.
fn with_import(sandbox: &Sandbox) -> Result<Definition> {
    let definition = sandbox.definition()?;
    reimport::changes(sandbox, &definition).iter().for_each(output::warning);
    let Source::Devcontainer(_) = definition.source() else { return Ok(definition) };
    definition.imported.as_ref().ok_or_else(|| Stored::missing(&sandbox.name))?;
    if sandbox.supervisor_pid().is_some() {
        return Ok(definition);
    }
    block_on(lifecycle::start(sandbox, &Reporter::new()))?;
    let (known, definition) = (granting::all_lines(&definition), sandbox.definition()?);
    granting::all_lines(&definition).into_iter().filter(|line| !known.contains(line)).for_each(output::message);
    Ok(definition)
}

fn variable(word: OsString) -> Result<(OsString, OsString)> {
    let invalid = |why: &str| Error::new(format!("-e {}: {why}", word.display())).hint("write -e NAME=VALUE");
    let bytes = word.as_bytes();
    match bytes.iter().position(|&byte| byte == b'=') {
        Some(0) => Err(invalid("the name is empty")),
        Some(at) => Ok((OsString::from_vec(bytes[..at].to_vec()), OsString::from_vec(bytes[at + 1..].to_vec()))),
        None => Ok((word.clone(), std::env::var_os(&word).ok_or_else(|| invalid("the host has no such variable"))?)),
    }
}

fn create(paths: &Paths, name: &BoxName, asked_to: bool) -> Result<()> {
    if !asked_to {
        let unknown = definition::unknown(paths, name);
        let is_wanted = || {
            // A likely typo should not become a box by a stray Enter.
            let by_default = definition::near_match(paths, name).is_none();
            question::confirm(paths, format_args!("T{}. Create it?", &unknown.cause[1..]), by_default, "--create")
        };
        if !terminal::is_interactive() || !is_wanted()? {
            return Err(unknown);
        }
    }
    match define::create(paths, name, &Source::Template(Template::default()), "") {
        // Another enter was quicker.
        Err(_) if definition::exists(paths, name) => Ok(()),
        created => created.map(|()| define::offer_key(paths, name)),
    }
}
