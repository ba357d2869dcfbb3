//! `litterbox undo`

use serde::Serialize;

use super::changes::{self, count, shown};
use super::progress::Reporter;
use super::{block_on, here, output, question};
use crate::definition;
use crate::error::{Error, Result};
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::undo::{self, BranchMove, Command, Operation, Place, Reversed};
use crate::project::{self};
use crate::sandbox::Sandbox;
use crate::sandbox::history;

#[derive(clap::Args)]
pub struct Args {
    /// The operation to reverse [default: this project's last one that is still in effect]
    #[arg(conflicts_with = "list")]
    id: Option<String>,
    /// List this project's operations, or outside a project all
    #[arg(long)]
    list: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    format: output::Format,
}

#[derive(Serialize)]
struct Row {
    id: String,
    time: String,
    command: &'static str,
    #[serde(rename = "box")]
    name: BoxName,
    project: String,
    files: usize,
    undone: bool,
    reverses: Option<String>,
}

impl Row {
    fn of(Operation { id, summary, is_undone, .. }: &Operation) -> Self {
        Self {
            id: id.clone(),
            time: humantime::format_rfc3339_seconds(summary.time).to_string(),
            command: summary.command.as_str(),
            name: summary.name.clone(),
            project: shown(&summary.project),
            files: summary.files,
            undone: *is_undone,
            reverses: summary.reverses.clone(),
        }
    }
}

pub fn run(paths: &Paths, Args { id, list, yes, format }: Args) -> Result<()> {
    let _ = here::chosen_box(paths, None);
    for name in definition::names(paths)? {
        project::catch_up(paths, &name).unwrap_or_else(|error| output::warning(format_args!("{name}: {error}")));
    }
    let (all, here) = (undo::list(paths)?, here::current_directory()?);
    let project = all.iter().map(|it| &it.summary.project).filter(|it| here.starts_with(it)).max();
    let mut own = all.iter().filter(|operation| project.is_none_or(|project| operation.summary.project == *project));
    if list {
        return format.report(&own.map(Row::of).collect::<Vec<_>>(), |rows| print(rows));
    }
    let operation = match id {
        Some(id) => Operation::find(paths, &id)?,
        None => own.find(|operation| project.is_some() && operation.is_in_effect()).cloned().ok_or_else(|| {
            Error::new("there is nothing to undo in this directory")
                .hint("`litterbox undo --list` shows what was done, and `litterbox undo ID` works anywhere")
        })?,
    };
    describe(&operation)?;
    if !yes && !question::confirm(paths, "Undo it?", false, "--yes")? {
        return Err(Error::new("nothing was undone"));
    }
    reverse(paths, &operation)?;
    format.report(&Row::of(&Operation::find(paths, &operation.id)?), |_| Ok(()))
}

fn print(rows: &[Row]) -> Result<()> {
    let if_none = format!("Nothing was applied, synced or copied in the last {} days.", undo::KEPT_DAYS);
    let cells = |row: &Row| {
        let command = [Some(row.command), row.reverses.as_deref(), row.undone.then_some("(undone)")];
        let command = command.into_iter().flatten().collect::<Vec<_>>().join(" ");
        [row.id.clone(), row.time.clone(), command, row.name.to_string(), row.files.to_string(), row.project.clone()]
    };
    output::table_or(&if_none, ["ID", "TIME", "COMMAND", "BOX", "FILES", "PROJECT"], rows.iter().map(cells))
}

/// For `apply --undo`.
pub fn last_apply(paths: &Paths, name: &BoxName) -> Result<()> {
    project::catch_up(paths, name)?;
    let project = Sandbox::new(paths, name).definition().ok().and_then(|it| it.project?.path.canonicalize().ok());
    let is_own = |Operation { summary, .. }: &Operation| {
        (summary.command, &summary.name) == (Command::Apply, name) && project.iter().all(|it| *it == summary.project)
    };
    let last = undo::list(paths)?.into_iter().find(|operation| is_own(operation) && operation.is_in_effect());
    let last = last.ok_or_else(|| {
        Error::new("there is no apply to undo").hint("`--commits` only adds branches, which `git branch -D` removes")
    })?;
    describe(&last).and_then(|()| reverse(paths, &last))
}

fn describe(operation: &Operation) -> Result<()> {
    let Row { command, name, time, .. } = Row::of(operation);
    let place = match &operation.summary.place {
        Place::Host(root) => shown(root),
        Place::Copy | Place::Home => format!("the box {name}"),
    };
    let (files, moves) = (count(operation.summary.files, "file"), &operation.summary.moves);
    let moved = if moves.is_empty() { "" } else { ", and moved its branch" };
    output::message(format_args!("The {command} of {name} at {time} changed {files} in {place}{moved}."));
    operation.paths().map(|paths| changes::list_paths(&paths))
}

fn reverse(paths: &Paths, operation: &Operation) -> Result<()> {
    let done = match undo::reverse(paths, operation)? {
        Reversed::InPlace(done) => done,
        Reversed::Aside(directory) => {
            let aside = shown(&directory);
            output::message(format_args!("That place is gone. The files that it had before are now in {aside}."));
            return Ok(());
        }
    };
    if definition::exists(paths, &operation.summary.name) {
        history::log_files(&Log::of(paths, &operation.summary.name), "undone", &done.changed);
    }
    output::message(format_args!("Undid {}.", count(done.changed.len(), "change")));
    for moved in operation.summary.moves.iter().filter(|moved| !moved.from.is_empty()).cloned() {
        let back = BranchMove { from: moved.to, to: moved.from, ..moved };
        let sandbox = Sandbox::new(paths, &operation.summary.name);
        match block_on(crate::sandbox::sync::move_branch(&sandbox, &back, &Reporter::new())) {
            Ok(()) => output::message(format_args!("The box's branch is back at {:.10}.", back.to)),
            Err(error) => output::warning(format_args!(
                "the box's branch stays where it is, since {}. It was at {:.10} before; \
                 a commit of all files there would now revert the host's work.",
                error.cause, back.to
            )),
        }
    }
    changes::offer_undo(&done);
    changes::ensure_none_skipped(&done, "undo that again")
}
