//! `litterbox enter`

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use super::progress::Reporter;
use super::{define, here, old_spellings, output, question};
use crate::definition::devcontainer::settings::Settings;
use crate::definition::devcontainer::stored::Stored;
use crate::definition::project::{Mode, Project};
use crate::definition::template::Template;
use crate::definition::{self, Definition, Source};
use crate::error::{Error, Result};
use crate::gate::secrets;
use crate::host::paths::Paths;
use crate::host::{daemon, terminal};
use crate::name::BoxName;
use crate::project::live::watch::Watch;
use crate::protocol::Run;
use crate::sandbox::company::CompanyNetwork;
use crate::sandbox::plan::Plan;
use crate::sandbox::{Sandbox, devcontainer, guest_files, setup};
use crate::session::{self, Session};
use crate::text;

/// Besides `-e`, all that a box learns of the host's environment.
const PREFERENCES: [&str; 4] = ["TERM", "COLORTERM", "LANG", "NO_COLOR"];
/// A box can stop by itself just as we reach it.
const MAX_STARTS: u32 = 3;

#[derive(clap::Args, Default)]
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
    /// Skip the setup commands that have not run yet
    #[arg(long)]
    no_setup: bool,
    #[command(flatten)]
    old: old_spellings::Flags,
    /// The command to run instead of a login shell
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Args {
    pub fn for_command(name: BoxName, command: Vec<OsString>) -> Self {
        Self { name: Some(name), command, ..Self::default() }
    }
}

pub fn run(paths: &Paths, args: Args) -> Result<u8> {
    let name = here::chosen_box(paths, args.name)?;
    let asked: Vec<(OsString, OsString)> = args.env.into_iter().map(variable).collect::<Result<_>>()?;
    if !definition::exists(paths, &name) {
        create(paths, &name, args.create)?;
    }
    let sandbox = Sandbox::new(paths, &name);
    let definition = with_import(&sandbox)?;
    let defined = definition.env.iter().map(|(name, value)| (name.0.as_str().into(), value.0.as_str().into()));
    let company = CompanyNetwork::of(&definition);
    company.warning().iter().for_each(output::warning);
    let inherited =
        company.for_command(&paths.shared(&name))?.into_iter().map(|(name, value)| (name.into(), value.into()));
    let defined: Vec<(OsString, OsString)> =
        inherited.chain(defined).chain(secrets::manage::variables(paths, &name)?).collect();
    let imported = definition.imported.as_ref();
    let terminal = session::wanted_terminal().filter(|_| args.old.allow_terminal());
    let mut steps = Vec::new();
    if !args.no_setup {
        let (like, is_attaching) =
            (Run { env: defined.clone(), ..Run::default() }, args.command.is_empty() && terminal.is_some());
        steps.extend(imported.iter().flat_map(|settings| devcontainer::steps(settings, &like, is_attaching)));
        steps.extend(setup::steps(&definition, &defined));
    }
    let run = Run {
        command: args.command,
        directory: args.workdir,
        env: defined.into_iter().chain(asked).collect(),
        preferences: PREFERENCES
            .iter()
            .filter_map(|&name| Some((name.to_owned(), std::env::var(name).ok()?)))
            .collect(),
        root: args.root || imported.is_some_and(Settings::wants_root),
        display: false,
        wait: args.old.wait(),
        terminal,
        imported: imported.map(|settings| settings.env.clone()).unwrap_or_default(),
    };
    execute(&sandbox, &definition, &steps, run)
}

/// The definition. A dev container is started first, because its build adds to what it says.
fn with_import(sandbox: &Sandbox) -> Result<Definition> {
    let Sandbox { paths, name } = sandbox;
    let definition = sandbox.definition()?;
    let Source::Devcontainer(_) = definition.source() else { return Ok(definition) };
    let known = super::devcontainer::lines(definition.imported.as_ref().ok_or_else(|| Stored::missing(name))?);
    super::devcontainer::change(paths, name, &definition).iter().for_each(output::warning);
    if sandbox.supervisor_pid().is_some() {
        return Ok(definition);
    }
    daemon::block_on(sandbox.start(&definition, &sandbox.plan(&definition)?, &Reporter::new()))?;
    let definition = sandbox.definition()?;
    let lines = definition.imported.iter().flat_map(super::devcontainer::lines);
    lines.filter(|line| !known.contains(line)).for_each(output::message);
    Ok(definition)
}

/// The same directory, spelled as the configuration expects it.
fn in_workspace(settings: &Settings, project: &Project, directory: Option<OsString>) -> OsString {
    let place = directory.as_ref().and_then(|directory| Path::new(directory).strip_prefix(&project.path).ok());
    match place.filter(|place| !place.as_os_str().is_empty()) {
        Some(place) => settings.project_at.as_ref().unwrap_or(&project.path).join(place).into(),
        None => settings.workspace.clone().into(),
    }
}

/// The current directory, or its nearest parent that the box has: a private copy lacks ignored directories.
fn same_directory(project: &Project, mounted: &Path) -> Option<OsString> {
    let place = here::place_in(&project.path)?;
    let (mut at, mut in_box) = (mounted.to_owned(), project.path.clone());
    for part in &place {
        at.push(part);
        if !at.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            output::warning(format_args!("the box has no {}; starting in {}", place.display(), in_box.display()));
            break;
        }
        in_box.push(part);
    }
    Some(in_box.into())
}

/// What depends on the project of a box that is running. A shared one is watched from here on.
fn arrive(sandbox: &Sandbox, project: &Project, imported: Option<&Settings>, run: &mut Run) -> Result<Option<Watch>> {
    if run.directory.is_none() {
        let copy = sandbox.paths.private_copy(&sandbox.name);
        run.directory = same_directory(project, if project.mode == Mode::Review { &copy } else { &project.path });
        if let Some(settings) = imported {
            run.directory = Some(in_workspace(settings, project, run.directory.take()));
        }
    }
    if run.command.is_empty() && run.terminal.is_some() {
        here::introduce(sandbox, project);
    }
    (project.mode == Mode::Shared).then(|| Watch::begin(&sandbox.paths, &sandbox.name, project)).transpose()
}

fn execute(sandbox: &Sandbox, definition: &Definition, steps: &[setup::Step], mut run: Run) -> Result<u8> {
    let Sandbox { paths, name } = sandbox;
    let start = |plan: &Plan| daemon::block_on(sandbox.start(definition, plan, &Reporter::new()));
    for _ in 0..=MAX_STARTS {
        let mut plan = sandbox.plan(definition)?;
        let mut unapplied = sandbox.unapplied(&plan)?;
        if !unapplied.is_empty() {
            // A start applies most changes, so only what it leaves is worth a word.
            start(&plan)?;
            plan = sandbox.plan(definition)?;
            sandbox.ensure_within(&plan)?;
            unapplied = sandbox.unapplied(&plan)?;
        }
        let mut watch = None;
        if let Some(project) = &definition.project {
            if sandbox.supervisor_pid().is_none() {
                start(&plan)?;
                continue;
            }
            watch = arrive(sandbox, project, definition.imported.as_ref(), &mut run)?;
        }
        if sandbox.run_once(steps, &Reporter::new())?
            && let Some(session) = Session::open(paths, name, &run)?
        {
            unapplied.iter().chain(&session.warnings).for_each(output::warning);
            if guest_files::is_outdated(paths, name) {
                output::warning(format_args!(
                    "{name} has the gates of the Litterbox that started it, until `litterbox stop {name}`"
                ));
            }
            let ended = session.attend(paths, definition.terminal, &notice);
            watch.into_iter().for_each(here::report_risky);
            if let Some(status) = ended? {
                return Ok(status);
            }
            sandbox.wait_while_stopping();
        }
        start(&plan)?;
    }
    Err(Error::new(format!("{name} keeps stopping before the command can start"))
        .hint(format!("see `litterbox log {name}`")))
}

fn notice(line: &str) {
    // The terminal may be in raw mode.
    let line_end = if io::stderr().is_terminal() { "\r\n" } else { "\n" };
    let _ = io::stderr().write_all(format!("litterbox: {}{line_end}", text::line(line, 1024)).as_bytes());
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
