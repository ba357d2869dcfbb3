//! `litterbox apply`

use std::ffi::OsString;
use std::path::PathBuf;

use super::changes::selection::{self, Selection};
use super::changes::{self, Item, Page, count, report, shown, status};
use super::{output, question};
use crate::error::{Error, Result};
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::host::terminal;
use crate::name::BoxName;
use crate::project::{Held, Party, Record, Review, Taken};
use crate::sandbox::history;

#[derive(clap::Args)]
pub struct Args {
    /// The box [default: the one whose project holds the current directory]
    name: Option<OsString>,
    /// Only these files and directories, named as `diff` names them
    #[arg(value_name = "PATH")]
    only: Vec<PathBuf>,
    /// Do not ask; risky changes are left unless --risky is given too
    #[arg(short, long)]
    yes: bool,
    /// Treat risky changes like the others
    #[arg(long)]
    risky: bool,
    /// Show each change and ask about it
    #[arg(short, long, conflicts_with = "yes")]
    interactive: bool,
    /// Settle conflicts in favour of this side
    #[arg(long, value_name = "SIDE", conflicts_with_all = ["undo", "commits"])]
    take: Option<Party>,
    /// Reverse the box's last apply
    #[arg(long, conflicts_with_all = ["only", "risky", "interactive"])]
    undo: bool,
    /// Bring the box's commits to the branches litterbox/NAME/*, and leave the working tree alone
    #[arg(long, conflicts_with_all = ["only", "interactive", "undo"])]
    commits: bool,
}

/// What is up for applying.
struct Presented {
    items: Vec<Item>,
    taken: Taken,
    /// Whether the box has changes beyond those.
    has_more: bool,
    /// Whether they were recorded just now, and not by `diff`.
    is_own_record: bool,
}

pub fn run(paths: &Paths, mut args: Args) -> Result<()> {
    let (name, only) = selection::name_and_paths(paths, args.name.take(), std::mem::take(&mut args.only))?;
    let name = &name;
    if (args.commits || args.undo) && !only.is_empty() {
        return Err(crate::definition::unknown(paths, &only[0].to_string_lossy().parse()?));
    }
    if args.commits {
        return super::commits::apply(paths, name, args.yes, args.risky);
    }
    if args.undo {
        return super::undo::last_apply(paths, name);
    }
    if !args.yes && terminal::is_interactive() {
        terminal::ensure_not_lent(paths)?;
    }
    let Presented { items, taken, has_more, is_own_record } = present(paths, name, &only, &args)?;
    if items.is_empty() {
        let none = format!("{name} has no pending changes.");
        output::message(if has_more { "Nothing was applied." } else { &none });
        return Ok(());
    }
    let chooser = Chooser { paths, name, items: &items, risky_allowed: args.risky };
    let chosen = match (args.yes, args.interactive) {
        (true, _) => items.iter().map(|item| args.risky || !item.is_risky()).collect(),
        (_, true) => chooser.one_by_one(vec![None; items.len()])?,
        _ => chooser.together()?,
    };
    let outcome = bring_over(paths, name, &items, &chosen, &taken, only.is_empty());
    if outcome.is_err() && is_own_record {
        // What is mended in the box, such as a conflict, is then shown anew.
        let _ = Review::open(paths, name).and_then(|review| review.drop_record());
    }
    outcome
}

/// Shows the summary and, on a terminal, offers to apply.
pub fn offer(paths: &Paths, name: &BoxName) -> Result<()> {
    let review = Review::open(paths, name)?;
    let (mut record, risks) = changes::capture(paths, &review, &[])?;
    let (taken, _) = review.resolve(&mut record.changes, None)?;
    let items = changes::items(&review, &record.changes, risks)?;
    let mut page = Page::new(paths)?;
    report::risks(&mut page, &items)?;
    report::stat(&mut page, &review, &items)?;
    report::held_back(&mut page, &record.held_back)?;
    let can_ask = !items.is_empty() && terminal::is_interactive() && terminal::ensure_not_lent(paths).is_ok();
    let fits = ensure_same_line(&review, name);
    drop(review);
    page.show_as_message()?;
    match fits {
        Ok(_) if can_ask => ask_and_apply(paths, name, &items, &taken),
        other => {
            other.err().filter(|_| !items.is_empty()).iter().for_each(output::warning);
            Ok(())
        }
    }
}

/// For all of a box's changes, which the user has been shown.
pub(super) fn ask_and_apply(paths: &Paths, name: &BoxName, items: &[Item], taken: &Taken) -> Result<()> {
    let chosen = Chooser { paths, name, items, risky_allowed: false }.together()?;
    bring_over(paths, name, items, &chosen, taken, true)
}

/// Fails if the box's files are of another branch than the host's. Returns a note if the names differ all the same.
pub(super) fn ensure_same_line(review: &Review, name: &BoxName) -> Result<Option<String>> {
    let commits = format!("`litterbox apply {name} --commits` brings the box's commits as a branch");
    let otherwise = "or switch to the same branch; or name the paths that you want here, as `.` for all";
    let unknown = |error: Error| {
        error.within(format_args!("cannot tell which branch {name} is on")).hint(format!("{commits}; {otherwise}"))
    };
    let Some(sides) = review.sides().map_err(unknown)? else { return Ok(None) };
    let branches = status::branches(name, &sides);
    if sides.is_same_line {
        let is_worth_a_note = sides.shares_history && sides.in_box.branch != sides.on_host.branch;
        return Ok(is_worth_a_note.then(|| format!("{branches} {commits}.")));
    }
    let first = match sides.shares_history {
        true => commits,
        false => format!("`litterbox sync {name} --rebase` puts the box's work onto the host's branch"),
    };
    Err(Error::new(format!("{branches} These are different branches, so nothing was applied"))
        .hint(format!("{first}; {otherwise}")))
}

/// Shows the record that `diff` left, or else a new one in full.
fn present(paths: &Paths, name: &BoxName, only: &[PathBuf], args: &Args) -> Result<Presented> {
    let review = Review::open(paths, name)?;
    let selection = Selection::new(paths, name, &review, only);
    // The capture comes first: it notes what the host has got by other ways.
    let (mut now, risks) = changes::capture(paths, &review, &selection.0)?;
    let note = if only.is_empty() { ensure_same_line(&review, name)? } else { None };
    let hides_named = |record: &Record| {
        let mut generated = record.held_back.iter().filter(|held| held.why == Held::Generated);
        generated.any(|held| selection.0.iter().any(|path| path.starts_with(&held.path)))
    };
    let saved = review.saved_record()?.filter(|record| !hides_named(record));
    let mut recorded = saved.as_ref().map_or(&now.changes, |record| &record.changes).clone();
    let mut since = if saved.is_some() { changes::differences(&recorded, &now.changes) } else { Vec::new() };
    since.retain(|path| !now.held_back.iter().any(|held| held.why == Held::Generated && path.starts_with(&held.path)));
    if let Some(unknown) = selection.0.iter().find(|it| !recorded.iter().any(|change| Selection::names(it, change))) {
        let unknown = shown(&std::path::Path::new(".").join(unknown));
        return Err(Error::new(format!("no change to {} is recorded", unknown.trim_start_matches("./")))
            .hint(format!("run `litterbox diff {name}`, and give paths from the top of the project")));
    }
    if recorded.is_empty() && saved.is_some() {
        // It has served this apply, as any record does.
        review.drop_record()?;
    }
    let (taken, is_news) = review.resolve(&mut recorded, args.take)?;
    let mut items = changes::items(&review, &recorded, risks)?;
    items.retain(|item| selection.takes(item.changes().flat_map(|it| [it].into_iter().chain(taken.get(&it.path)))));
    let mut page = Page::new(paths)?;
    report::risks(&mut page, &items)?;
    match (saved.is_some() && !is_news) || args.interactive {
        true => report::stat(&mut page, &review, &items)?,
        false => report::patches(&mut page, &review, &items)?,
    }
    report::held_back(&mut page, &now.held_back)?;
    if saved.is_none() && !args.interactive && !items.is_empty() {
        let shown = Item::sorted_changes(items.iter());
        now.changes = shown.iter().map(|change| taken.get(&change.path).unwrap_or(change)).cloned().collect();
        review.save_record(&now, &shown)?;
    }
    drop(review);
    page.show(!args.yes)?;
    note.iter().filter(|_| !items.is_empty()).for_each(output::message);
    if !since.is_empty() {
        output::warning(format_args!(
            "{} changed since the diff. Only what it showed is applied; `litterbox diff {name}` shows the rest:",
            count(since.len(), "file"),
        ));
        changes::list_paths(&since);
    }
    Ok(Presented { items, taken, has_more: !since.is_empty(), is_own_record: saved.is_none() })
}

/// Asks which items to apply. The review is not locked while a question waits.
struct Chooser<'a> {
    paths: &'a Paths,
    name: &'a BoxName,
    items: &'a [Item],
    risky_allowed: bool,
}

impl Chooser<'_> {
    /// One question for the ordinary changes, then one for each risky change.
    fn together(&self) -> Result<Vec<bool>> {
        let is_ordinary = |item: &Item| self.risky_allowed || !item.is_risky();
        let ordinary = self.items.iter().filter(|item| is_ordinary(item)).count();
        let apart = if ordinary < self.items.len() { ", apart from the risky ones" } else { "" };
        let question = format!("Apply {}{apart}? [y]es, [N]o, [d]iff, [p]ick:", count(ordinary, "change"));
        if ordinary == 0 {
            return self.one_by_one(vec![None; self.items.len()]);
        }
        loop {
            match question::ask(self.paths, &question, "--yes")?.to_lowercase().as_str() {
                "y" | "yes" => {
                    return self.one_by_one(self.items.iter().map(|item| is_ordinary(item).then_some(true)).collect());
                }
                "" | "n" | "no" => return Ok(vec![false; self.items.len()]),
                "p" | "pick" => return self.one_by_one(vec![None; self.items.len()]),
                "d" | "diff" => self.show(self.items)?,
                _ => {}
            }
        }
    }

    fn one_by_one(&self, decided: Vec<Option<bool>>) -> Result<Vec<bool>> {
        let ask = |item: &Item| {
            self.show(std::slice::from_ref(item))?;
            let (what, flag) = if item.is_risky() { ("risky change", "--yes --risky") } else { ("change", "--yes") };
            question::confirm(self.paths, format_args!("Apply this {what} to {}?", item.title()), false, flag)
        };
        self.items.iter().zip(decided).map(|(item, decided)| decided.map_or_else(|| ask(item), Ok)).collect()
    }

    fn show(&self, items: &[Item]) -> Result<()> {
        let mut page = Page::new(self.paths)?;
        report::patches(&mut page, &Review::open(self.paths, self.name)?, items)?;
        page.show(true)
    }
}

fn bring_over(
    paths: &Paths,
    name: &BoxName,
    items: &[Item],
    chosen: &[bool],
    taken: &Taken,
    is_whole: bool,
) -> Result<()> {
    let with = |answer: bool| items.iter().zip(chosen).filter(move |(_, is)| **is == answer).map(|(item, _)| item);
    let (changes, mut outcome) = (Item::sorted_changes(with(true)), Ok(()));
    if changes.is_empty() {
        output::message("Nothing was applied.");
    } else {
        let review = Review::open(paths, name)?;
        // The host may have switched while a question waited.
        is_whole.then(|| ensure_same_line(&review, name)).transpose()?;
        let done = review.apply(&changes, taken)?;
        history::log_files(&Log::of(paths, name), "applied", &done.changed);
        let applied = with(true).count().saturating_sub(done.skipped.len());
        output::message(format_args!("Applied {}.", count(applied, "change")));
        changes::offer_undo(&done);
        outcome = changes::ensure_none_skipped(&done, &format!("run `litterbox apply {name}` again"));
    }
    let left: Vec<String> = with(false).filter(|item| item.is_risky()).map(Item::title).collect();
    if !left.is_empty() {
        let number = count(left.len(), "risky change");
        output::message(format_args!("Left {number}; `litterbox apply {name} --risky [PATH…]` brings them over:"));
        changes::list(left.into_iter());
    }
    outcome
}
