//! `litterbox apply`

use std::path::{Component, Path, PathBuf};

use super::changes::{self, Item, Page, count, report, shown};
use super::{output, question};
use crate::error::{Error, Result};
use crate::gate::review::{Change, Review};
use crate::host::paths::Paths;
use crate::host::terminal;
use crate::name::BoxName;

const MAX_NAMED_PATHS: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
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
    /// Reverse the last apply
    #[arg(long, conflicts_with_all = ["only", "risky", "interactive"])]
    undo: bool,
    /// Bring the box's commits to the branches litterbox/NAME/*, and leave the working tree alone
    #[arg(long, conflicts_with_all = ["only", "interactive", "undo"])]
    commits: bool,
}

pub fn run(paths: &Paths, args: Args) -> Result<()> {
    let name = &args.name;
    if args.commits {
        return super::commits::apply(paths, name, args.yes, args.risky);
    }
    if args.undo {
        let restored = Review::open(paths, name)?.undo()?;
        output::message(format_args!("Undid {}.", count(restored, "change")));
        return Ok(());
    }
    if !args.yes && terminal::is_interactive() {
        terminal::ensure_not_lent(paths)?;
    }
    let (items, has_more) = present(paths, &args)?;
    if items.is_empty() {
        output::message(if has_more {
            "Nothing was applied.".to_owned()
        } else {
            format!("{name} has no pending changes.")
        });
        return Ok(());
    }
    let chooser = Chooser { paths, name, items: &items, risky_allowed: args.risky };
    let chosen = match (args.yes, args.interactive) {
        (true, _) => items.iter().map(|item| args.risky || !item.is_risky()).collect(),
        (_, true) => chooser.one_by_one(vec![None; items.len()])?,
        _ => chooser.together()?,
    };
    bring_over(paths, name, &items, &chosen)
}

/// Shows the summary and, on a terminal, offers to apply. True if nothing is left pending.
pub fn offer(paths: &Paths, name: &BoxName) -> Result<bool> {
    let review = Review::open(paths, name)?;
    let record = review.capture()?;
    let items = changes::items(paths, &review, &record.changes)?;
    let mut page = Page::new(paths)?;
    report::risks(&mut page, &items)?;
    report::stat(&mut page, &review, &items)?;
    report::held_back(&mut page, &record.held_back)?;
    let can_ask = !items.is_empty() && terminal::is_interactive() && terminal::ensure_not_lent(paths).is_ok();
    drop(review);
    page.show_as_message()?;
    if !can_ask {
        return Ok(record.is_settled());
    }
    let chosen = Chooser { paths, name, items: &items, risky_allowed: false }.together()?;
    bring_over(paths, name, &items, &chosen)?;
    Ok(Review::open(paths, name)?.capture()?.is_settled())
}

/// Shows what is up for applying: the record that `diff` left, or else a new one in full.
/// Also returns whether the box has changes beyond those.
fn present(paths: &Paths, args: &Args) -> Result<(Vec<Item>, bool)> {
    let review = Review::open(paths, &args.name)?;
    // The capture comes first: it notes what the host has got by other ways.
    let mut now = review.capture()?;
    let saved = review.saved_record()?;
    let recorded = saved.as_ref().map_or(&now.changes, |record| &record.changes);
    let since = changes::differences(recorded, &now.changes);
    let items = select(changes::items(paths, &review, recorded)?, review.project(), args)?;
    let mut page = Page::new(paths)?;
    report::risks(&mut page, &items)?;
    match saved.is_some() || args.interactive {
        true => report::stat(&mut page, &review, &items)?,
        false => report::patches(&mut page, &review, &items)?,
    }
    report::held_back(&mut page, &now.held_back)?;
    if saved.is_none() && !args.interactive && !items.is_empty() {
        now.changes = items.iter().flat_map(Item::changes).cloned().collect();
        now.changes.sort_by(|a, b| a.path.cmp(&b.path));
        review.save_record(&now)?;
    }
    drop(review);
    page.show(!args.yes)?;
    if !since.is_empty() {
        output::warning(format_args!(
            "{} changed since the diff. Only what it showed is applied; `litterbox diff {}` shows the rest:",
            count(since.len(), "file"),
            args.name
        ));
        list(since.iter().map(|path| shown(path)));
    }
    Ok((items, !since.is_empty()))
}

fn select(mut items: Vec<Item>, project: &Path, args: &Args) -> Result<Vec<Item>> {
    let is_under = |item: &Item, wanted: &PathBuf| {
        let relative = wanted.strip_prefix(project).unwrap_or(wanted).components();
        let relative: PathBuf = relative.filter(|part| *part != Component::CurDir).collect();
        item.changes().any(|change| change.path.starts_with(&relative) || Path::new(&shown(&change.path)) == relative)
    };
    if let Some(unknown) = args.only.iter().find(|wanted| !items.iter().any(|item| is_under(item, wanted))) {
        return Err(Error::new(format!("no change to {} is recorded", shown(unknown)))
            .hint(format!("run `litterbox diff {}`, and give paths from the top of the project", args.name)));
    }
    items.retain(|item| args.only.is_empty() || args.only.iter().any(|wanted| is_under(item, wanted)));
    Ok(items)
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

fn bring_over(paths: &Paths, name: &BoxName, items: &[Item], chosen: &[bool]) -> Result<()> {
    let with = |answer: bool| items.iter().zip(chosen).filter(move |(_, is)| **is == answer).map(|(item, _)| item);
    let mut changes: Vec<Change> = with(true).flat_map(Item::changes).cloned().collect();
    changes.sort_by(|a, b| a.path.cmp(&b.path));
    if changes.is_empty() {
        output::message("Nothing was applied.");
    } else {
        Review::open(paths, name)?.apply(&changes)?;
        let applied = count(with(true).count(), "change");
        output::message(format_args!("Applied {applied}; `litterbox apply {name} --undo` reverses that."));
    }
    let left: Vec<String> = with(false).filter(|item| item.is_risky()).map(Item::title).collect();
    if !left.is_empty() {
        let number = count(left.len(), "risky change");
        output::message(format_args!("Left {number}; `litterbox apply {name} --risky [PATH…]` brings them over:"));
        list(left.into_iter());
    }
    Ok(())
}

pub(super) fn list(names: impl ExactSizeIterator<Item = String>) {
    let unnamed = names.len().saturating_sub(MAX_NAMED_PATHS);
    names.take(MAX_NAMED_PATHS).for_each(|name| output::message(format_args!("  {name}")));
    if unnamed > 0 {
        output::message(format_args!("  and {unnamed} more"));
    }
}
