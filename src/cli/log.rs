//! `litterbox log`

use std::collections::HashSet;

use super::output::{self, Format};
use super::progress::Reporter;
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::log::{Entry, Log};
use crate::host::paths::Paths;
use crate::host::watcher::Watcher;
use crate::name::BoxName;
use crate::sandbox::{Sandbox, history, unseen};
use crate::text;

/// A flood is then shown in batches, not reread for each line.
const PAUSE_BETWEEN_READS: std::time::Duration = std::time::Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// The box; inside its project, or with --package, you can leave this out
    name: Option<BoxName>,
    /// List the boxes that ever fetched this package, deleted ones too
    #[arg(long, value_name = "NAME[@VERSION]", conflicts_with = "follow")]
    package: Option<String>,
    /// Keep printing new entries; with --json, one object a line
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(paths: &Paths, Args { name, package, follow, format }: Args) -> Result<()> {
    if let Some(package) = package {
        return super::installed::report(paths, name, &package, &format);
    }
    let name = super::here::chosen_box(paths, name)?;
    let sandbox = Sandbox::existing(paths, &name)?;
    unseen::show(&sandbox, false, &Reporter::new());
    if let Err(error) = history::note_copy_unless_busy(&sandbox) {
        output::warning(format_args!("the newest changes to its files are not shown: {}", error.cause));
    }
    let log = Log::of(paths, &name);
    if !follow {
        return format.report(&log.entries()?, |entries| entries.iter().try_for_each(print));
    }
    file::create_private_dir(&paths.logs())?;
    let watcher = Watcher::new()?;
    watcher.add(&paths.logs()).then_some(()).ok_or_else(|| Error::new("cannot watch the log"))?;
    let mut shown: HashSet<Entry> = HashSet::new();
    loop {
        let entries = log.entries()?;
        for entry in entries.iter().filter(|entry| !shown.contains(entry)) {
            match format.json {
                true => output::result(serde_json::to_string(entry).context("cannot print JSON")?)?,
                false => print(entry)?,
            }
        }
        shown = entries.into_iter().collect();
        watcher.wait(None);
        std::thread::sleep(PAUSE_BETWEEN_READS);
    }
}

fn print(entry: &Entry) -> Result<()> {
    output::result(line(entry))
}

pub fn line(entry: &Entry) -> String {
    let seconds = entry.time.split('.').next().unwrap_or_default();
    text::line(&format!("{seconds}Z  {:9} {:9} {}", entry.kind, entry.outcome, entry.message), 8192)
}
