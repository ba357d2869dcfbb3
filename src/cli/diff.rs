//! `litterbox diff`

use super::changes::{self, Page, report};
use super::output;
use crate::error::Result;
use crate::gate::review::Review;
use crate::host::paths::Paths;
use crate::name::BoxName;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    /// Show only names and counts; this records nothing for `apply`
    #[arg(long)]
    stat: bool,
    /// Do not use a pager
    #[arg(long)]
    no_pager: bool,
    #[command(flatten)]
    format: output::Format,
}

pub fn run(paths: &Paths, Args { name, stat, no_pager, format }: Args) -> Result<()> {
    let review = Review::open(paths, &name)?;
    let record = review.capture()?;
    let items = changes::items(paths, &review, &record.changes)?;
    let mut page = Page::new(paths)?;
    if format.json {
        report::json(&mut page, &review, &items, &record.held_back, !stat)?;
    } else {
        report::risks(&mut page, &items)?;
        if stat { report::stat(&mut page, &review, &items) } else { report::patches(&mut page, &review, &items) }?;
        report::held_back(&mut page, &record.held_back)?;
    }
    // A summary shows no bytes, so it must not replace the ones that were read.
    if !stat {
        review.save_record(&record)?;
    }
    drop(review);
    if items.is_empty() && !format.json {
        output::message(format_args!("{name} has no pending changes."));
    }
    page.show(!no_pager && !format.json)
}
