//! `litterbox diff`

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::changes::selection::{self, Selection};
use super::changes::status::Status;
use super::changes::{self, Item, Page, report};
use super::output;
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::{self, Review};

#[derive(clap::Args)]
pub struct Args {
    /// The box [default: the one whose project holds the current directory]
    name: Option<OsString>,
    /// Only these files and directories
    #[arg(value_name = "PATH")]
    only: Vec<PathBuf>,
    /// Compare with this box of the same project, and not with the host; this records nothing for `apply`
    #[arg(long, value_name = "OTHER")]
    against: Option<BoxName>,
    /// Show only names and counts; this records nothing for `apply`
    #[arg(long)]
    stat: bool,
    /// Do not use a pager
    #[arg(long)]
    no_pager: bool,
    #[command(flatten)]
    format: output::Format,
}

pub fn run(paths: &Paths, Args { name, only, against, stat, no_pager, format }: Args) -> Result<()> {
    let (name, only) = selection::name_and_paths(paths, name, only)?;
    let (review, other) = match &against {
        Some(other) => Review::open_pair(paths, &name, other).map(|(review, other)| (review, Some(other)))?,
        None => (Review::open(paths, &name)?, None),
    };
    let selection = Selection::new(paths, &name, &review, &only);
    let (mut record, risks) = changes::capture(paths, &review, &selection.0)?;
    let status = Status::new(&review, record.changes.len());
    if let Some(other) = other {
        record = review.differences(record, &other, other.capture(&selection.0)?)?;
    }
    let mut items = changes::items(&review, &record.changes, risks)?;
    items.retain(|item| selection.takes(item.changes()));
    record.held_back.retain(|held| {
        only.is_empty() || selection.0.iter().any(|it| held.path.starts_with(it) || it.starts_with(&held.path))
    });
    let mut page = Page::new(paths)?;
    if format.json {
        report::json(&mut page, &review, &items, &record.held_back, &status, !stat)?;
    } else {
        report::risks(&mut page, &items)?;
        if stat { report::stat(&mut page, &review, &items) } else { report::patches(&mut page, &review, &items) }?;
        report::held_back(&mut page, &record.held_back)?;
    }
    // A summary shows no bytes, so it must not replace the ones that were read.
    if !stat && against.is_none() {
        record.changes = Item::sorted_changes(items.iter());
        review.save_record(&record, &[])?;
    }
    drop(review);
    page.show(!no_pager && !format.json)?;
    let is_in =
        |name: &BoxName, path: &Path| path.file_name().is_none() || project::has_path(&paths.private_copy(name), path);
    if !format.json {
        output::message(match against {
            Some(other) if let Some(path) = selection.0.iter().find(|it| !is_in(&name, it) && !is_in(&other, it)) => {
                return Err(Error::new(format!("neither {name} nor {other} has {}", changes::shown(path)))
                    .hint("give paths from the top of the project"));
            }
            Some(other) if items.is_empty() && !only.is_empty() => format!("{name} and {other} do not differ there."),
            Some(other) if items.is_empty() => format!("{name} and {other} do not differ."),
            Some(other) => format!(
                "{name} differs from {other} in {}. Lines with + are those of {name}.",
                changes::count(items.len(), "file")
            ),
            None => status.sentences(&name),
        });
    }
    Ok(())
}
