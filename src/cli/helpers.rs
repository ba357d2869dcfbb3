//! The hidden subcommands, by which Litterbox starts parts of itself.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use futures_util::FutureExt;

use super::block_on;
use super::progress::Logger;
use crate::backend::{Choices, Handle};
use crate::error::{Context, Result};
use crate::host::desktop::Desktop;
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::host::{daemon, live_copy};
use crate::name::BoxName;
use crate::progress::Progress;
use crate::sandbox::archive::unpack;
use crate::sandbox::{Sandbox, enter, far, history, lifecycle, unseen};
use crate::{approval, keeper, process, project, session, supervisor};

#[derive(clap::Subcommand)]
pub enum Helper {
    #[command(hide = true)]
    Keeper,
    #[command(hide = true)]
    Supervisor {
        name: BoxName,
        handle: String,
        choices: String,
        #[arg(long)]
        revived: bool,
    },
    #[command(hide = true)]
    TerminalGuard,
    #[command(hide = true)]
    Notify,
    #[command(hide = true)]
    FinishSetup { name: BoxName },
    #[command(hide = true)]
    FinishDeletion { name: BoxName },
    /// Prints a fingerprint of the risky files that detached sessions have left on the host, if there are any
    #[command(hide = true)]
    NoteChanges { name: BoxName },
    /// These three run on a box's other machine
    #[command(hide = true)]
    Far,
    #[command(hide = true)]
    FarFiles { id: BoxName },
    #[command(hide = true)]
    Outpost { id: BoxName },
    /// Runs in the backend's user namespace
    #[command(hide = true)]
    Unpack { archive: PathBuf, directory: PathBuf },
    /// Runs in the backend's user namespace, as the box's root
    #[command(hide = true)]
    ReviewJob { order: String },
    /// The same. It ends with the process `caller`
    #[command(hide = true)]
    LiveCopy { caller: i32, pairs: String },
}

pub fn run(paths: &Paths, helper: Helper) -> Result<()> {
    match helper {
        Helper::Keeper => block_on(keeper::run(paths.clone())),
        Helper::Supervisor { name, handle, choices, revived } => {
            let clear_up = async || lifecycle::clear_up(&Sandbox::new(paths, &name)).await;
            block_on(supervisor::run(paths, &name, &Handle(handle), &Choices(choices), revived, clear_up))
                .inspect_err(|error| daemon::report_start(Err(error)))
        }
        Helper::TerminalGuard => session::raw_mode::guard().context("cannot guard the terminal"),
        Helper::Notify => approval::notice::run_helper(paths),
        Helper::FinishSetup { name } => {
            let log = Logger(Log::of(paths, &name));
            let Err(error) = enter::finish_setup(&Sandbox::new(paths, &name), &log) else {
                log.note("all commands have run");
                return Ok(());
            };
            log.warn(&error.to_string());
            block_on(
                approval::notice::show(&Desktop::from_env(), &format!("Litterbox: {name}"), &error.cause)
                    .map(|_| Ok(())),
            )
        }
        Helper::FinishDeletion { name } => block_on(crate::sandbox::deletion::finish(&Sandbox::new(paths, &name))),
        Helper::NoteChanges { name } => {
            let sandbox = Sandbox::new(paths, &name);
            let risky = unseen::survey(&sandbox)?;
            // `log` tries again, and says why it fails.
            let _ = history::note_copy(&sandbox);
            risky.into_iter().try_for_each(super::output::result)
        }
        Helper::Far => block_on(far::serve(paths).map(|served| served.context("cannot answer the desktop"))),
        Helper::FarFiles { id } => far::answer_for_files(paths, &id).context("cannot answer the desktop"),
        Helper::Outpost { id } => {
            block_on(far::run_outpost(&Sandbox::new(paths, &id))).inspect_err(|error| daemon::report_start(Err(error)))
        }
        Helper::Unpack { archive, directory } => unpack::run(&archive, &directory),
        Helper::LiveCopy { caller, pairs } => {
            // The next command removes what a killed fork has left, and nothing may be writing there then.
            let caller = process::open(caller).context("the fork has been cut short")?;
            std::thread::spawn(move || process::ends_within(&caller, Duration::MAX).then(|| std::process::exit(1)));
            let flaws = live_copy::run(&serde_json::from_str::<Vec<_>>(&pairs).context("cannot read the order")?);
            serde_json::to_writer(io::stdout(), &flaws).context("cannot write to standard output")
        }
        Helper::ReviewJob { order } => {
            let (result, mut out) = (project::job::run(&order)?, io::stdout());
            out.write_all(&result).and_then(|()| out.flush()).context("cannot write to standard output")
        }
    }
}
