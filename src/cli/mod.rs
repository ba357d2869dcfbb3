//! The command line: one file for each command or family of commands, and the only code that prints.

pub mod apply;
mod archive;
mod changes;
mod commits;
mod completions;
mod cp;
mod define;
mod delete;
mod devcontainer;
mod device;
mod diff;
mod doctor;
mod edit;
mod enter;
mod fork;
mod granting;
mod helpers;
mod here;
mod implied_name;
mod inherited;
mod init;
mod installed;
pub mod keys;
mod launcher;
mod lifecycle;
mod list;
mod log;
mod losses;
mod menu;
mod migrate;
mod net;
mod old_spellings;
pub mod output;
mod overview;
mod passphrase;
mod port;
mod progress;
mod prune;
pub mod question;
mod reimport;
mod rename;
mod requests;
mod run;
mod secret;
mod services;
mod sessions;
mod show;
mod snapshot;
mod ssh;
mod sync;
mod top;
mod undo;
mod unpin;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::helpers::Helper;
use self::progress::Reporter;
use crate::error::{Context, Result};
use crate::host::paths::Paths;
use crate::host::user;
use crate::name::BoxName;
use crate::sandbox::recovery::{self, Scope};

/// Apart from any status that a command in a box usually has.
const OWN_FAILURE_OF_ENTER: u8 = 125;

/// Rootless dev containers whose signatures pass a confirmation on your desktop.
#[derive(Parser)]
#[command(name = "litterbox", version)]
struct Cli {
    #[command(subcommand)]
    command: AnyCommand,
}

#[derive(Subcommand)]
enum AnyCommand {
    #[command(flatten)]
    OnBoxes(Box<Command>),
    // These change nothing, and packagers run them as root.
    #[command(flatten)]
    ForShells(completions::Command),
}

#[derive(Subcommand)]
enum Command {
    /// Open a shell in a box, or run a command there; builds and starts it as needed
    Enter(enter::Args),
    /// Define a box for the current project, from what is found there
    Init(init::Args),
    /// Run a command in a throwaway box on the current directory
    Run(run::Args),
    /// Make more boxes like this one, each with its own copy and branch
    Fork(fork::Args),
    /// List the sessions that `enter --detach` has started
    Ps(sessions::Ps),
    /// Return to a detached session, with its screen and scrollback
    Attach(sessions::Chosen),
    /// Wait for a detached session to end, and exit with its status
    Wait(sessions::Chosen),
    /// Watch all boxes on one screen, answer them, and take their work
    Top(output::Format),
    #[command(hide = true)]
    AttachUntilLeft { name: BoxName, id: u32 },
    /// Write the definition of a new box
    #[command(alias = "def")]
    Define(define::Args),
    /// Make a box anew from its source; keeps its home, drops packages installed by hand
    Build {
        name: BoxName,
        /// Also upgrade: run every step anew, and get the newest tools and dotfiles
        #[arg(long)]
        refresh: bool,
    },
    /// List your boxes
    #[command(alias = "ls")]
    List(list::Args),
    /// Say all that a box can reach
    Show(show::Args),
    /// End every process in a box
    Stop { name: BoxName },
    /// Change a box's definition in your editor
    Edit { name: BoxName },
    /// Delete a box
    #[command(aliases = ["rm", "del"])]
    Delete(delete::Args),
    /// Show what a box changed in its copy of the project, and record it for `apply`
    Diff(diff::Args),
    /// Bring the changes that `diff` showed into your project
    Apply(apply::Args),
    /// Bring your newer work into a box, keeping its own
    Sync(sync::Args),
    /// Reverse an apply, a sync, a cp or a discard of the last 30 days
    Undo(undo::Args),
    /// Copy a file or directory into a box, or out of it
    Cp(cp::Args),
    /// Take changes to a project's .litterbox.yaml or devcontainer.json, and grant its requests
    Reimport(reimport::Args),
    /// Give a box another name
    Rename(rename::Args),
    /// Write a box to one file, to take to another machine
    Export(archive::Export),
    /// Make a box from such a file, whose definition can only ask
    Import(archive::Import),
    /// Print or install the ssh settings that make `ssh NAME.litterbox` work
    SshConfig(ssh::Config),
    #[command(hide = true)]
    SshProxy { host: String },
    /// Stop a box and save its home, private copy and packages
    Snapshot(snapshot::Take),
    /// List a box's snapshots, or remove one
    Snapshots(snapshot::List),
    /// Take a box back to a snapshot, after saving its present state
    Restore(snapshot::Restore),
    /// Remove the images of ours that no box uses, the caches of builds and what is too old to undo
    Prune(output::Format),
    /// Give a box a device, such as a serial port
    #[command(alias = "dev")]
    Device(device::Args),
    /// Bring over boxes and keys from Litterbox 0.5
    Migrate(migrate::Args),
    /// Show what ran in a box, what changed, what it asked for, and the answers
    Log(log::Args),
    /// Choose what a box can reach on the network
    Net(net::Args),
    /// Publish a port of a box on this machine's loopback
    Port(port::Args),
    /// List a box's side services, read a log, or restart one
    Services(services::Args),
    /// Add a program in a box to your desktop's menu
    Launcher(launcher::Args),
    #[command(hide = true)]
    Launch(launcher::Args),
    /// Check that this machine can run boxes, or probe a box's protections from inside
    Doctor(doctor::Args),
    /// Make SSH keys, and attach them to boxes
    Keys(keys::Args),
    /// Let a box use a token that it never sees
    Secret(secret::Args),
    /// List the requests that wait for your answer
    Pending(output::Format),
    /// Allow a waiting request
    Approve(requests::Approve),
    /// Deny waiting requests
    Deny(requests::Deny),
    /// List what is allowed for a while without asking
    Grants(output::Format),
    /// End grants early
    Revoke(requests::Revoke),
    /// Forget a host key that you accepted for a box
    Unpin(unpin::Args),
    #[command(flatten)]
    Helper(Helper),
}

impl Command {
    fn run(self, paths: &Paths) -> Result<u8> {
        if !matches!(
            self,
            Self::Doctor(_)
                | Self::Helper(
                    Helper::ReviewJob { .. }
                        | Helper::LiveCopy { .. }
                        | Helper::Unpack { .. }
                        | Helper::Far
                        | Helper::FarFiles { .. }
                        | Helper::Outpost { .. }
                )
        ) {
            user::ensure_not_root()?;
        }
        let scope = match self {
            // Helpers are started by commands that may hold a box's lock.
            Self::Helper(_) => None,
            Self::Deny(_) | Self::Revoke(_) | Self::Stop { .. } | Self::Delete(_) => Some(Scope::Urgent),
            Self::Keys(_) => Some(Scope::Keys),
            _ => Some(Scope::Boxes),
        };
        scope.map(|scope| block_on(recovery::run(paths, scope, &Reporter::new()))).transpose()?;
        match self {
            Self::Enter(args) => return enter::run(paths, args),
            Self::Run(args) => return run::run(paths, args),
            Self::Attach(chosen) => return sessions::attach(paths, chosen),
            Self::Wait(chosen) => return sessions::wait(paths, chosen),
            Self::AttachUntilLeft { name, id } => return sessions::attach_until_left(paths, &name, id),
            Self::Top(format) => top::run(paths, &format),
            Self::Fork(args) => fork::run(paths, args),
            Self::Ps(args) => sessions::ps(paths, args),
            Self::Define(args) => define::run(paths, args),
            Self::Build { name, refresh } => lifecycle::build(paths, name, refresh),
            Self::List(args) => list::run(paths, args),
            Self::Show(args) => show::run(paths, args),
            Self::Stop { name } => lifecycle::stop(paths, name),
            Self::Edit { name } => edit::run(paths, name),
            Self::Delete(args) => delete::run(paths, args),
            Self::Diff(args) => diff::run(paths, args),
            Self::Apply(args) => apply::run(paths, args),
            Self::Reimport(args) => reimport::run(paths, args),
            Self::Init(args) => init::run(paths, args),
            Self::Rename(args) => rename::run(paths, args),
            Self::Export(args) => archive::export(paths, args),
            Self::Import(args) => archive::import(paths, args),
            Self::SshConfig(args) => ssh::config(paths, args),
            Self::SshProxy { host } => ssh::proxy(paths, &host),
            Self::Sync(args) => sync::run(paths, args),
            Self::Undo(args) => undo::run(paths, args),
            Self::Cp(args) => cp::run(paths, args),
            Self::Snapshot(args) => snapshot::take(paths, args),
            Self::Snapshots(args) => snapshot::list(paths, args),
            Self::Restore(args) => snapshot::restore(paths, args),
            Self::Prune(format) => prune::run(paths, &format),
            Self::Device(args) => device::run(paths, args),
            Self::Migrate(args) => migrate::run(paths, args),
            Self::Log(args) => log::run(paths, args),
            Self::Net(args) => net::run(paths, args),
            Self::Port(args) => port::run(paths, args),
            Self::Services(args) => services::run(paths, args),
            Self::Launcher(args) => launcher::run(paths, args),
            Self::Launch(args) => launcher::launch(args),
            Self::Doctor(args) => doctor::run(paths, args),
            Self::Keys(args) => keys::run(paths, args),
            Self::Secret(args) => secret::run(paths, args),
            Self::Pending(format) => requests::pending(paths, &format),
            Self::Approve(args) => requests::approve(paths, args),
            Self::Deny(args) => requests::deny(paths, args),
            Self::Grants(format) => requests::grants(paths, &format),
            Self::Revoke(args) => requests::revoke(paths, args),
            Self::Unpin(args) => unpin::run(paths, args),
            Self::Helper(helper) => helpers::run(paths, helper),
        }
        .map(|()| 0)
    }
}

/// One thread is all that any of our processes needs.
fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = runtime().context("cannot start the event loop")?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}

/// Building the parser of all commands takes a sixth of a warm `enter`, so it is left for help and errors.
fn parse_enter(args: &mut Vec<OsString>) -> Option<Cli> {
    let parser = <enter::Args as clap::Args>::augment_args(clap::Command::new("enter"));
    old_spellings::separate_command(args, &parser);
    let enter = clap::FromArgMatches::from_arg_matches(&parser.try_get_matches_from(&args[1..]).ok()?).ok()?;
    Some(Cli { command: AnyCommand::OnBoxes(Command::Enter(enter).into()) })
}

/// The same holds for the start of a box.
fn parse_start(args: &[OsString]) -> Option<Cli> {
    use clap::{Args as _, FromArgMatches as _};
    let command = match args.get(1)?.to_str()? {
        "run" => Command::Run(
            run::Args::from_arg_matches(
                &run::Args::augment_args(clap::Command::new("run")).try_get_matches_from(&args[1..]).ok()?,
            )
            .ok()?,
        ),
        "supervisor" => Command::Helper(
            Helper::from_arg_matches(
                &Helper::augment_subcommands(clap::Command::new("litterbox")).try_get_matches_from(args).ok()?,
            )
            .ok()?,
        ),
        _ => return None,
    };
    Some(Cli { command: AnyCommand::OnBoxes(Box::new(command)) })
}

/// The parser of all commands, from which completions and man pages are made.
pub fn parser() -> clap::Command {
    overview::with_tasks(implied_name::with_help(Cli::command()))
}

fn parse(args: &[OsString]) -> Result<Cli, clap::Error> {
    let mut parser = parser();
    let matches = parser.try_get_matches_from_mut(args).or_else(|usage| {
        let with_name = usage.use_stderr().then(|| implied_name::added(args, &parser)).flatten();
        with_name.and_then(|args| parser.try_get_matches_from_mut(args).ok()).ok_or(usage)
    });
    clap::FromArgMatches::from_arg_matches(&matches?)
}

pub fn main() -> ExitCode {
    let mut args: Vec<OsString> = std::env::args_os().collect();
    let first = args.get(1).and_then(|word| word.to_str());
    if first == Some("guest") {
        return crate::guest::main(&args[2..], runtime);
    }
    if first == Some("confined") {
        crate::host::confine::become_confined(&args[2..]).unwrap_or_else(|error| output::error(&error));
        return ExitCode::FAILURE;
    }
    if let Some(outcome) = first.and_then(|word| crate::backend::helper(word, &args[2..])) {
        return outcome.inspect_err(output::error).unwrap_or(ExitCode::FAILURE);
    }
    if args.len() == 1 {
        output::message(overview::WHERE_TO_START);
        return ExitCode::from(2);
    }
    let own_failure = matches!(first, Some("enter" | "run" | "attach" | "wait")).then_some(OWN_FAILURE_OF_ENTER);
    let quick = if first == Some("enter") { parse_enter(&mut args) } else { parse_start(&args) };
    let cli = match quick.map_or_else(|| parse(&args), Ok) {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(if usage.use_stderr() { own_failure.unwrap_or(2) } else { 0 });
        }
    };
    let status = match cli.command {
        AnyCommand::OnBoxes(command) => Paths::from_env().and_then(|paths| command.run(&paths)),
        AnyCommand::ForShells(command) => command.run(),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        output::error(&error);
        own_failure.unwrap_or(1)
    }))
}
