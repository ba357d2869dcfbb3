//! `litterbox sync`

use std::path::PathBuf;

use serde_json::json;

use super::changes::{self, report, shown, status};
use super::progress::Reporter;
use super::{block_on, here, output};
use crate::error::{Error, Result};
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::Party;
use crate::sandbox::Sandbox;
use crate::sandbox::history;
use crate::sandbox::sync::{Followed, Options, Report};

#[derive(clap::Args)]
pub struct Args {
    /// The box [default: the one whose project holds the current directory]
    name: Option<BoxName>,
    /// Settle conflicts in favour of this side
    #[arg(long, value_name = "SIDE")]
    take: Option<Party>,
    /// Rebase the box's branch even if it is pushed, has merges or was not started from a branch of the host's
    #[arg(long)]
    rebase: bool,
    /// Only say what would happen
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: output::Format,
}

pub fn run(paths: &Paths, Args { name, take, rebase, dry_run, format }: Args) -> Result<()> {
    let name = here::chosen_box(paths, name)?;
    let options = Options { take, rebase, is_dry_run: dry_run };
    let report = block_on(crate::sandbox::sync::run(&Sandbox::existing(paths, &name)?, options, &Reporter::new()))?;
    let names = |paths: &[PathBuf]| paths.iter().map(|path| shown(path)).collect::<Vec<_>>();
    let (synced, done) = (&report.synced, &report.synced.done);
    let branch = match report.followed {
        _ if report.failure_to_move.is_some() => "unchanged",
        Followed::FastForwarded => "fast-forwarded",
        Followed::Rebased => "rebased",
        Followed::Unchanged | Followed::Unrelated | Followed::LacksGit => "unchanged",
    };
    let skipped = [&done.skipped, &synced.conflicts, &synced.kept].map(|paths| names(paths)).concat();
    let value = json!({
        "id": done.id, "dry_run": dry_run, "branch": branch,
        "changed": names(&without_records(&done.changed)), "marked": names(&synced.marked), "skipped": skipped,
    });
    if !dry_run {
        history::log_files(&Log::of(paths, &name), "synced", &without_records(&done.changed));
    }
    format.report(&value, |_| tell(&name, &report, dry_run))?;
    if let Some(error) = report.failure_to_move {
        return Err(error.within("the files were synced, but the branch was not moved"));
    }
    let take = "choose a side with `--take host` or `--take box`";
    match (&synced.marked[..], &synced.conflicts[..], &done.skipped[..]) {
        ([], [], []) => Ok(()),
        ([], [], _) => Err(Error::new("some files were being edited in the box").hint("sync again")),
        ([], ..) => Err(Error::new(format!("you and {name} made conflicting changes")).hint(take)),
        _ => Err(Error::new(format!("you and {name} made conflicting edits"))
            .hint(format!("merge the marked lines in the box, or {take}"))),
    }
}

/// What the stand-in for a filter keeps is of no interest.
fn without_records(changed: &[PathBuf]) -> Vec<PathBuf> {
    changed.iter().filter(|path| !path.ancestors().any(|above| above.ends_with(".git/litterbox"))).cloned().collect()
}

fn tell(name: &BoxName, report: &Report, is_dry_run: bool) -> Result<()> {
    let Report { standing, sides, followed, synced, failure_to_move } = report;
    let (is, updated) = if is_dry_run { ("would be", "Would update") } else { ("was", "Updated") };
    if let (None, Some(sides), Followed::Unrelated) = (standing, sides, followed) {
        let branches = status::branches(name, sides);
        output::warning(format_args!("{branches} Its files stay as they are, and `--rebase` brings the host's."));
    }
    if let (Some(standing), Some(sides), None) = (standing, sides, failure_to_move) {
        let (branch, target) = (status::branch(&standing.heads.in_box), standing.heads.target_name());
        let moved = |how: &str| output::message(format_args!("In {name}, {branch} {is} {how} {target}."));
        match followed {
            Followed::Unchanged => {}
            Followed::FastForwarded => moved("fast-forwarded to"),
            Followed::Rebased => moved("rebased onto"),
            Followed::Unrelated => output::warning(format_args!(
                "{} That was not started from a branch of the host's, so the box's commits and files stay as they are. \
                 It has the host's branches as host/*, and `--rebase` puts it onto {target}.",
                status::branches(name, sides)
            )),
            Followed::LacksGit => output::warning(format_args!("{name} has no git, so only files are synced")),
        }
    }
    changes::tell_files(updated, &without_records(&synced.done.changed), format_args!("in {name}"));
    for (paths, what) in [
        (&synced.marked, "With conflict markers:"),
        (&synced.conflicts, "Skipped, since both sides changed them and their lines cannot be merged:"),
        (&synced.done.skipped, "Skipped, since they were being edited in the box:"),
        (&synced.kept, "The box keeps its own edits of:"),
    ] {
        if !paths.is_empty() {
            output::message(what);
            changes::list_paths(paths);
        }
    }
    report::held_back_lines(&synced.held_back).iter().for_each(output::message);
    changes::offer_undo(&synced.done);
    Ok(())
}
