//! The summary, the patches and the JSON of a list of changes.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::time::Instant;

use serde_json::{Value, json};

use super::page::Style;
use super::patch::{MAX_SEARCH, Patch, mode};
use super::status::Status;
use super::{Item, Page, count, shown};
use crate::error::Result;
use crate::project::git::incoming::Incoming;
use crate::project::{HeldBack, Review};
use crate::text;

const MAX_NAME_COLUMN: usize = 60;
const MAX_BAR: usize = 20;
const MAX_EXAMPLES: usize = 3;

pub fn risks(page: &mut Page, items: &[Item]) -> Result<()> {
    let risky: Vec<&Item> = items.iter().filter(|item| item.is_risky()).collect();
    if risky.is_empty() {
        return Ok(());
    }
    page.line(Style::Bold, &format!("{}, which the host may run:", count(risky.len(), "risky change")))?;
    for item in risky {
        page.line(Style::Yellow, &format!("  ! {}: {}", item.title(), item.reasons.join("; ")))?;
    }
    page.line(Style::Plain, "")
}

pub fn patches(page: &mut Page, review: &Review, items: &[Item]) -> Result<()> {
    let deadline = Instant::now() + MAX_SEARCH;
    for item in items {
        let patch = Patch::of(review, item, deadline)?;
        if item.is_risky() {
            page.line(Style::Yellow, &format!("! risky: {}", item.reasons.join("; ")))?;
        }
        write_patch(page, &patch)?;
    }
    Ok(())
}

fn write_patch(page: &mut Page, patch: &Patch) -> Result<()> {
    patch.header.iter().try_for_each(|line| page.line(Style::Bold, line))?;
    diff_lines(page, &patch.lines)
}

/// They must be safe to show.
pub fn diff_lines(page: &mut Page, lines: &[String]) -> Result<()> {
    lines.iter().try_for_each(|line| {
        let style = match line.chars().next() {
            Some('+') => Style::Green,
            Some('-') => Style::Red,
            Some('@') => Style::Cyan,
            _ => Style::Plain,
        };
        page.line(style, line)
    })
}

/// A summary, the risks, and then each commit's patch.
pub fn commits(page: &mut Page, incoming: &Incoming) -> Result<()> {
    for commit in &incoming.commits {
        page.line(Style::Plain, &format!("{:.12} {}", commit.id, commit.title))?;
        for file in &commit.files {
            page.line(Style::Plain, &format!("    {} {}", file.letter, shown(&file.path)))?;
        }
    }
    for branch in &incoming.branches {
        let replaced = branch.replaces.as_ref().map(|old| format!(", in place of {old:.12}")).unwrap_or_default();
        page.line(Style::Plain, &format!("Branch {} at {:.12}{replaced}", branch.name, branch.id))?;
    }
    let deadline = Instant::now() + MAX_SEARCH;
    let mut introduced = 0;
    // Some commits change no file.
    let mut introduce = |page: &mut Page, up_to: usize| -> Result<()> {
        for commit in incoming.commits.get(introduced..up_to).unwrap_or_default() {
            page.line(Style::Plain, "")?;
            page.line(Style::Bold, &format!("commit {}", commit.id))?;
            commit.text.iter().try_for_each(|line| page.line(Style::Plain, format!("    {line}").trim_end()))?;
        }
        introduced = up_to;
        Ok(())
    };
    incoming.contents(|commit, file, sides| {
        introduce(page, commit + 1)?;
        write_patch(page, &Patch::between([&file.path; 2].map(|it| &**it), sides, deadline))
    })?;
    introduce(page, incoming.commits.len())?;
    // Last, so that they are in sight at the question.
    for commit in &incoming.commits {
        for risk in &commit.risks {
            page.line(Style::Yellow, &format!("Risky in {:.12}: {risk}", commit.id))?;
        }
    }
    Ok(())
}

pub fn stat(page: &mut Page, review: &Review, items: &[Item]) -> Result<()> {
    let deadline = Instant::now() + MAX_SEARCH;
    let Some(widest) = items.iter().map(|item| item.title().chars().count()).max() else { return Ok(()) };
    let width = widest.min(MAX_NAME_COLUMN);
    let (mut all_insertions, mut all_deletions) = (0, 0);
    for item in items {
        let Patch { insertions, deletions, is_text, .. } = Patch::of(review, item, deadline)?;
        let total = insertions + deletions;
        let bar = |sign: &str, lines: usize| sign.repeat((lines * MAX_BAR).div_ceil(total.max(MAX_BAR)));
        let bars = page.paint(Style::Green, &bar("+", insertions)) + &page.paint(Style::Red, &bar("-", deletions));
        let amount = if is_text { total.to_string() } else { "Bin".to_owned() };
        let row = format!(" {:8} {:width$} | {amount:>4} {bars}", item.status(), item.title());
        page.line(Style::Plain, row.trim_end())?;
        all_insertions += insertions;
        all_deletions += deletions;
    }
    let (files, added) = (count(items.len(), "file"), count(all_insertions, "insertion"));
    page.line(Style::Plain, &format!(" {files} changed, {added}(+), {}(-)", count(all_deletions, "deletion")))
}

pub fn held_back(page: &mut Page, held: &[HeldBack]) -> Result<()> {
    held_back_lines(held).iter().try_for_each(|line| page.line(Style::Plain, line))
}

/// One line for each reason.
pub fn held_back_lines(held: &[HeldBack]) -> Vec<String> {
    let mut groups: BTreeMap<&str, Vec<&HeldBack>> = BTreeMap::new();
    held.iter().for_each(|item| groups.entry(item.why.describe()).or_default().push(item));
    let line = |(why, group): (&str, Vec<&HeldBack>)| {
        let mut names: Vec<String> = group.iter().take(MAX_EXAMPLES).map(|item| shown(&item.path)).collect();
        names.extend((group.len() > MAX_EXAMPLES).then(|| "…".to_owned()));
        format!("Held back, {} ({why}): {}", count(group.len(), "path"), names.join(", "))
    };
    groups.into_iter().map(line).collect()
}

/// Written one change at a time, so that memory does not grow with the box's files.
pub fn json(
    page: &mut Page,
    review: &Review,
    items: &[Item],
    held: &[HeldBack],
    status: &Status,
    with_patches: bool,
) -> Result<()> {
    let deadline = Instant::now() + MAX_SEARCH;
    page.line(Style::Plain, r#"{"changes": ["#)?;
    for (index, item) in items.iter().enumerate() {
        let patch = Patch::of(review, item, deadline)?;
        let mut change = json!({
            "path": shown(&item.change.path),
            "path_hex": text::hex(item.change.path.as_os_str().as_bytes()),
            "status": item.status(),
            "renamed_from": item.renamed_from.as_ref().map(|from| shown(&from.path)),
            "mode": item.change.after.map(mode),
            "risky": item.is_risky(),
            "reasons": item.reasons,
            "binary": !patch.is_text,
            "insertions": patch.insertions,
            "deletions": patch.deletions,
        });
        if with_patches {
            change["patch"] = ([patch.header, patch.lines].concat().join("\n") + "\n").into();
        }
        page.line(Style::Plain, &format!("  {change}{}", if index + 1 < items.len() { "," } else { "" }))?;
    }
    let held: Value = held.iter().map(|item| json!({"path": shown(&item.path), "why": item.why.describe()})).collect();
    page.line(Style::Plain, &format!(r#"], "held_back": {held}, "status": {}}}"#, json!(status)))
}
