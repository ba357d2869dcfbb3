//! The user's command in a box: its environment, the setup before it, and the report after it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::detached::Starting;
use super::registries::{self, Whose};
use super::setup::{self, Occasion, Steps};
use super::{Sandbox, command, history, installations, lifecycle, services, unapplied};
use crate::definition::Definition;
use crate::definition::devcontainer::settings::Settings;
use crate::definition::project::{Mode, Project};
use crate::error::{Context, Error, Result};
use crate::gate::{self, secrets};
use crate::host::git::Git;
use crate::host::guest_files;
use crate::host::log::Log;
use crate::host::programs;
use crate::host::{daemon, file};
use crate::progress::{Progress, Silent};
use crate::project::live::watch::Preparing;
use crate::protocol::detached::{Detached, SessionId};
use crate::protocol::{Run, Terminal};
use crate::session::Streams;
use crate::text;

/// Besides `-e` and the name of its editor, all that a box learns of the host's environment.
const PREFERENCES: [&str; 4] = ["TERM", "COLORTERM", "LANG", "NO_COLOR"];
/// The engine has no BuildKit. Testcontainers' reaper would be one more image to allow, and the box's stop does its job.
const ENGINE_CLIENTS: [(&str, &str); 3] = [
    ("DOCKER_HOST", "unix:///.litterbox-engine/docker.sock"),
    ("DOCKER_BUILDKIT", "0"),
    ("TESTCONTAINERS_RYUK_DISABLED", "true"),
];
const MAX_LOGGED_CHARS: usize = 1000;
/// The end of a quicker command is logged only if it failed.
const LONG_COMMAND: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Entry {
    /// Empty for a login shell.
    pub command: Vec<OsString>,
    pub directory: Option<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub root: bool,
    pub skips_setup: bool,
    pub wait: Option<String>,
    pub terminal: Option<Terminal>,
    /// It needs a terminal's size, and gets none of the user's streams.
    pub is_detached: bool,
}

pub enum Entered {
    Ended(u8),
    Detached(SessionId),
}

/// `introduce` is called before a shell on a terminal opens in a project.
pub async fn run(
    sandbox: &Sandbox,
    definition: &Definition,
    entry: Entry,
    introduce: impl Fn(&Project),
    progress: &dyn Progress,
) -> Result<Entered> {
    let Sandbox { paths, name } = sandbox;
    let words = text::command_line(entry.command.iter().map(|word| word.to_string_lossy()));
    let words = text::line(if words.is_empty() { "(a shell)" } else { &words }, MAX_LOGGED_CHARS);
    let (log, words) = (Log::of(paths, name), if entry.root { format!("(as root) {words}") } else { words });
    if entry.root && definition.host_system {
        return Err(Error::new(format!("{name} has `host_system`, and so no root"))
            .hint("leave out --root, or use a box with an image"));
    }
    let marked = mark_registries(sandbox, definition, entry.skips_setup, progress).await?;
    let definition = marked.as_ref().unwrap_or(definition);
    let (imported, base) = (definition.imported.as_ref(), base(sandbox, definition, progress)?);
    let is_shell = entry.command.is_empty() && entry.terminal.is_some() && !entry.is_detached;
    let occasion = if is_shell { Occasion::Shell } else { Occasion::Command };
    let preferences = PREFERENCES.iter().filter_map(|&name| Some((name.to_owned(), std::env::var(name).ok()?)));
    let mut run = Run {
        command: entry.command,
        directory: entry.directory,
        env: [base.env.clone(), entry.env].concat(),
        preferences: preferences.collect(),
        root: entry.root || base.root,
        wait: entry.wait,
        terminal: entry.terminal,
        ..base.clone()
    };
    if entry.is_detached && run.preferences.get("TERM").is_none_or(|term| term == "dumb") {
        run.preferences.insert("TERM".to_owned(), "xterm-256color".to_owned());
    }
    // Only once its repository is recorded, which the start would do at the same time. The start also says why that fails.
    let shared = definition.project.as_ref().filter(|project| project.mode == Mode::Shared);
    let _ = shared.map(|it| Git::of_box(paths, name, &it.path));
    let mut preparing = shared.map(|project| Preparing::new(paths, name, project)).transpose()?;
    let (mut watch, mut starting, mut began) = (None, None, None);
    let get_ready = async |run: &mut Run| {
        if sandbox.supervisor_pid().is_none() {
            return Ok(None);
        }
        // Anew each time, since another command may have made or started the box meanwhile.
        let plan = sandbox.plan(definition)?;
        let mut warnings = unapplied::of(sandbox, &plan)?;
        if !warnings.is_empty() {
            unapplied::ensure_within(sandbox, &plan)?;
        }
        if definition.host_system {
            installations::add(sandbox, definition, &run.command, progress).await?;
        }
        if let Some(project) = &definition.project {
            progress.pause();
            run.directory = run.directory.take().or_else(|| directory(sandbox, project, imported, progress));
            if let Some(preparing) = preparing.take() {
                watch = Some(preparing.begin()?);
            }
        }
        if guest_files::is_outdated(paths, name) {
            warnings
                .push(format!("{name} has the gates of the Litterbox that started it, until `litterbox stop {name}`"));
        }
        if !entry.skips_setup {
            let troubles = services::start::all(sandbox, definition, !is_shell, progress).await;
            // They may say why a service fails.
            let troubles = troubles.inspect_err(|_| warnings.iter().for_each(|warning| progress.warn(warning)));
            let Some(troubles) = troubles? else { return Ok(None) };
            warnings.extend(troubles);
        }
        // Only now is there a private copy, whose files say which tools it needs.
        let steps = if entry.skips_setup { Steps::default() } else { Steps::of(sandbox, definition, &base, occasion) };
        if !warnings.is_empty() && !setup::pending(sandbox, &steps.awaited)?.is_empty() {
            // They may say why a step fails.
            warnings.drain(..).for_each(|warning| progress.warn(&warning));
        }
        if !setup::run_once(sandbox, &steps.awaited, progress)? {
            return Ok(None);
        }
        if !setup::pending(sandbox, &steps.later)?.is_empty() {
            let mut helper = daemon::own_command();
            let mut helper =
                daemon::in_own_scope(helper.args(["finish-setup", name.as_str()]), "setup", paths).unwrap_or(helper);
            helper.stdout(Stdio::null()).stderr(Stdio::null());
            daemon::detach(&mut helper).context("cannot go on with the setup")?;
            progress.note(&format!("The setup goes on in the background; `litterbox log {name} -f` shows it."));
        }
        if let Some(project) = definition.project.as_ref().filter(|_| is_shell) {
            progress.pause();
            introduce(project);
        }
        if entry.is_detached {
            run.detached = Some(Detached::Start(starting.insert(Starting::new(sandbox, &words, watch.as_ref())?).id));
        } else if began.replace(Instant::now()).is_none() {
            log.command("command", "started", &words);
        }
        Ok(Some(warnings))
    };
    let streams = if entry.is_detached { Streams::Shown(None) } else { Streams::Users(definition.terminal) };
    let status = command::run(sandbox, run, streams, get_ready, progress).await.map(|outcome| outcome.status());
    if let Some(starting) = starting.filter(|_| status == Ok(0)) {
        return Ok(Entered::Detached(starting.keep()));
    }
    if let Some(time) = began.map(|began| began.elapsed()).filter(|time| *time > LONG_COMMAND || status != Ok(0)) {
        let how = status.as_ref().map_or("was cut off".to_owned(), |status| format!("exited {status}"));
        log.command("command", "ended", &format!("{how} after {}: {words}", text::duration(time)));
    }
    match watch.map(|mut watch| watch.advance()) {
        Some(Ok(found)) => history::report_shared(&log, &found, progress),
        Some(Err(error)) => history::report_failed_look(&error, progress),
        None => {}
    }
    status.map(Entered::Ended)
}

/// Comes before the project's scripts. Returns the definition anew, if it may have changed.
async fn mark_registries(
    sandbox: &Sandbox,
    definition: &Definition,
    skips_setup: bool,
    progress: &dyn Progress,
) -> Result<Option<Definition>> {
    if !registries::are_unasked(sandbox, definition)? {
        return Ok(None);
    }
    unapplied::ensure_own_gates(sandbox, "the quarantine")?;
    lifecycle::start(sandbox, progress).await?;
    unapplied::ensure_within(sandbox, &sandbox.plan(definition)?)?;
    if definition.host_system {
        installations::add(sandbox, definition, &[], progress).await?;
    }
    progress.step(&format!("Asking {} for its package registries", sandbox.name));
    registries::mark(sandbox, Whose::Image, progress).await?;
    // Dotfiles may name a company's mirror, and `tools:` brings package managers.
    let definition = &sandbox.definition()?;
    if !skips_setup {
        let steps = Steps::of(sandbox, definition, &base(sandbox, definition, &Silent)?, Occasion::Tools);
        setup::run_once(sandbox, &steps.awaited, progress)?;
    }
    registries::mark(sandbox, Whose::Home, progress).await?;
    registries::note_asked(sandbox, progress).map(Some)
}

/// Runs the steps that an interactive shell has not waited for.
pub fn finish_setup(sandbox: &Sandbox, progress: &dyn Progress) -> Result<()> {
    let definition = sandbox.definition()?;
    let steps = Steps::of(sandbox, &definition, &base(sandbox, &definition, progress)?, Occasion::Shell);
    setup::run_once(sandbox, &steps.later, progress).map(drop)
}

/// Gets the newest tools and dotfiles that the definition allows.
pub async fn upgrade(sandbox: &Sandbox, progress: &dyn Progress) -> Result<()> {
    let definition = sandbox.definition()?;
    if definition.tools.is_none() && definition.dotfiles.is_none() {
        return Ok(());
    }
    lifecycle::start(sandbox, progress).await?;
    let definition = mark_registries(sandbox, &definition, false, progress).await?.unwrap_or(definition);
    setup::forget_steps(sandbox, &[setup::tools::ID_START, setup::dotfiles::ID_START])?;
    let steps = Steps::of(sandbox, &definition, &base(sandbox, &definition, progress)?, Occasion::Upgrade);
    let stopped = || Error::new(format!("{} stopped during the upgrade", sandbox.name)).hint("try again");
    setup::run_once(sandbox, &steps.awaited, progress)?.then_some(()).ok_or_else(stopped)
}

/// What all commands of the user's have in common.
fn base(sandbox: &Sandbox, definition: &Definition, progress: &dyn Progress) -> Result<Run> {
    let imported = definition.imported.as_ref();
    let editor = ["VISUAL", "EDITOR"].into_iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()));
    Ok(Run {
        env: environment(sandbox, definition, progress)?,
        root: imported.is_some_and(Settings::wants_root),
        imported: imported.map(|settings| settings.env.clone()).unwrap_or_default(),
        shell: definition.shell.as_ref().map(|shell| shell.0.clone()),
        // One that needs options is likely to need the host too.
        editor: editor
            .filter(|it| !it.contains(' '))
            .and_then(|it| Some(Path::new(&it).file_name()?.to_str()?.to_owned())),
        path: definition.host_system.then(|| programs::search_path().to_string_lossy().into_owned()),
        has_tools: definition.tools.is_some(),
        ..Run::default()
    })
}

/// What the definition and the secrets give every command.
fn environment(
    Sandbox { paths, name }: &Sandbox,
    definition: &Definition,
    progress: &dyn Progress,
) -> Result<Vec<(OsString, OsString)>> {
    let corporate = definition.corporate_network();
    corporate.warning().iter().for_each(|warning| progress.warn(warning));
    let defined = definition.env.iter().map(|(name, value)| (name.0.clone(), value.0.clone()));
    let for_engine = ENGINE_CLIENTS.iter().filter(|_| definition.docker);
    let plain = gate::variables(paths, name, definition, corporate.for_command(&paths.shared(name))?)?
        .into_iter()
        .chain(for_engine.map(|(name, value)| ((*name).to_owned(), (*value).to_owned())))
        .chain(definition.tools.iter().flat_map(setup::tools::variables))
        .chain(definition.host_system.then(|| installations::variables(paths, definition)).into_iter().flatten())
        .chain(defined);
    Ok(plain
        .chain(secrets::manage::placeholders(paths, name)?)
        .map(|(name, value)| (name.into(), value.into()))
        .collect())
}

/// The current directory, or its nearest parent that the box has: a private copy lacks ignored directories.
fn directory(
    sandbox: &Sandbox,
    project: &Project,
    imported: Option<&Settings>,
    progress: &dyn Progress,
) -> Option<OsString> {
    let Some(place) = file::place_in(&project.path) else { return imported.map(|it| it.workspace.clone().into()) };
    let copy = sandbox.paths.private_copy(&sandbox.name);
    let mounted = if project.mode == Mode::Review { &copy } else { &project.path };
    let (mut found, mut in_box) = (PathBuf::new(), project.path.clone());
    for part in &place {
        if !mounted.join(&found).join(part).symlink_metadata().is_ok_and(|it| it.is_dir()) {
            progress.warn(&format!("the box has no {}; starting in {}", place.display(), in_box.display()));
            break;
        }
        found.push(part);
        in_box.push(part);
    }
    // A dev container's configuration expects its own spelling.
    Some(match imported {
        Some(settings) if found.as_os_str().is_empty() => settings.workspace.clone().into(),
        Some(Settings { project_at: Some(at), .. }) => at.join(found).into(),
        _ => in_box.into(),
    })
}
