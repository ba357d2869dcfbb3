//! The one way to run a command in a box, which is started if need be.

use std::io::{Read, Write};

use super::{Sandbox, lifecycle};
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::protocol::Run;
use crate::session::{self, Capture, Limits, Outcome, Streams};
use crate::supervisor::control;

/// A box can stop by itself just as we reach it.
const MAX_STARTS: u32 = 3;

/// `get_ready` comes before each attempt. It gives the warnings to show, or `None` if the box must be started first.
pub async fn run(
    sandbox: &Sandbox,
    mut run: Run,
    mut streams: Streams<'_>,
    mut get_ready: impl AsyncFnMut(&mut Run) -> Result<Option<Vec<String>>>,
    progress: &dyn Progress,
) -> Result<Outcome> {
    let Sandbox { paths, name } = sandbox;
    for _ in 0..=MAX_STARTS {
        if let Some(warnings) = get_ready(&mut run).await?
            && let Some(outcome) = session::run(paths, name, &run, &mut streams, &warnings, progress)?
        {
            return Ok(outcome);
        }
        control::wait_while_stopping(paths, name);
        lifecycle::start(sandbox, progress).await?;
    }
    Err(Error::new(format!("{name} keeps stopping before the command can start"))
        .hint(format!("see `litterbox log {name}`")))
}

/// For a command of ours. One that fails is an error, with what it said.
pub async fn capture(
    sandbox: &Sandbox,
    command: Run,
    input: impl Read + Send + 'static,
    output: &mut dyn Write,
    limits: Limits,
    progress: &dyn Progress,
) -> Result<()> {
    let streams = Streams::Captured(Capture { input: Some(Box::new(input)), output, limits });
    let Outcome::Failed { status, complaint } =
        run(sandbox, command, streams, async |_| Ok(Some(Vec::new())), progress).await?
    else {
        return Ok(());
    };
    let said = if complaint.is_empty() { format!("status {status}") } else { complaint };
    Err(Error::of_program(format_args!("in {}", sandbox.name), &said))
}
