//! The changes that the dashboard shows. Only these very ones are applied or discarded from there.

use crate::cli::changes::status::Status;
use crate::cli::changes::{self, Item, Page, count, report};
use crate::cli::{apply, output, question};
use crate::error::Result;
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::risk::is_binary;
use crate::project::{Change, Review, Taken};
use crate::sandbox::history;
use crate::text;

/// Of both sides of all changed files together.
const MAX_BYTES: usize = 16 << 20;
const MAX_LINES: usize = 400_000;
const LINES_PER_HEADER: usize = 6;
const MAX_NAMED: usize = 1000;

pub struct Reviewed {
    /// As the box has them. The items follow the host's renames.
    changes: Vec<Change>,
    items: Vec<Item>,
    taken: Taken,
}

impl Reviewed {
    /// Records them, as `diff` does. `None` if the lines that it returns have only their names.
    pub fn take(paths: &Paths, name: &BoxName) -> Result<(Option<Self>, Vec<String>)> {
        let review = Review::open(paths, name)?;
        let (record, risks) = changes::capture_quietly(paths, &review, &[])?;
        let mut resolved = record.changes.clone();
        let (taken, _) = review.resolve(&mut resolved, None)?;
        let (items, mut page) = (changes::items(&review, &resolved, risks)?, Page::new(paths)?.without_colour());
        page.say(&Status::new(&review, record.changes.len()).sentences(name))?;
        changes::staleness(&record).iter().try_for_each(|warning| page.say(&format!("Warning: {warning}")))?;
        page.say("")?;
        report::risks(&mut page, &items)?;
        if is_too_long(&review, &resolved)? {
            page.say(&format!(
                "They are too long to show here. Use `litterbox diff {name}` and `litterbox apply {name}`."
            ))?;
            text::first_few(items.iter().map(Item::title), MAX_NAMED).iter().try_for_each(|title| page.say(title))?;
            return Ok((None, page.into_lines()?));
        }
        report::stat(&mut page, &review, &items)?;
        report::held_back(&mut page, &record.held_back)?;
        page.say("")?;
        report::patches(&mut page, &review, &items)?;
        review.save_record(&record, &resolved)?;
        Ok((Some(Self { changes: record.changes, items, taken }), page.into_lines()?))
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn ask_and_apply(&self, paths: &Paths, name: &BoxName) -> Result<()> {
        let (review, mut page) = (Review::open(paths, name)?, Page::new(paths)?);
        apply::ensure_same_line(&review, name)?;
        report::risks(&mut page, &self.items)?;
        report::stat(&mut page, &review, &self.items)?;
        drop(review);
        page.show(false)?;
        apply::ask_and_apply(paths, name, &self.items, &self.taken)
    }

    pub fn ask_and_discard(&self, paths: &Paths, name: &BoxName) -> Result<()> {
        changes::list(self.changes.iter().map(|change| changes::shown(&change.path)));
        let question =
            format!("Take back {} in the files of {name}? Its commits stay.", count(self.changes.len(), "change"));
        if !question::confirm(paths, question, false, "")? {
            output::message("Nothing was discarded.");
            return Ok(());
        }
        let done = Review::open(paths, name)?.discard(&self.changes)?;
        history::log_files(&Log::of(paths, name), "discarded", &done.changed);
        output::message(format_args!("Discarded {}.", count(done.changed.len(), "change")));
        changes::offer_undo(&done);
        changes::ensure_none_skipped(&done, "look at the diff anew")
    }
}

fn is_too_long(review: &Review, changes: &[Change]) -> Result<bool> {
    let (mut bytes, mut lines) = (0, changes.len() * LINES_PER_HEADER);
    for entry in changes.iter().flat_map(|change| [change.before, change.after]).flatten() {
        let content = review.content(&entry)?.filter(|content| !is_binary(content)).unwrap_or_default();
        bytes += content.len();
        lines += content.iter().filter(|byte| **byte == b'\n').count();
        if bytes > MAX_BYTES || lines > MAX_LINES {
            return Ok(true);
        }
    }
    Ok(false)
}
