//! `litterbox reimport`, and what other commands say when a project's files have changed.

use super::changes::{Page, report};
use super::{granting, output, question};
use crate::definition::devcontainer::stored::Stored;
use crate::definition::edit::{self, Change};
use crate::definition::followed::{self, Kind, TEAM_FILE};
use crate::definition::{self, Definition, Source};
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::project::View;
use crate::sandbox::Sandbox;
use crate::sandbox::repository::{Copies, team_file};
use crate::supervisor::control;
use crate::text;

const FOLLOW_TEAM: edit::Step = (&["follows"], Change::Add("team"));

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    /// Take the change without asking, and grant nothing by that
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    grants: granting::Flags,
}

pub fn run(paths: &Paths, Args { name, yes, grants }: Args) -> Result<()> {
    let (sandbox, path) = (&Sandbox::new(paths, &name), paths.definition(&name));
    let mut text = definition::read(paths, &name)?;
    let own = Definition::parse(&text, &path, paths)?;
    let starts_following =
        !own.follows.contains(&Kind::Team) && own.project.as_ref().is_some_and(|it| it.path.join(TEAM_FILE).exists());
    if starts_following {
        text = edit::in_text(&text, &path, &[FOLLOW_TEAM])?;
    } else if own.follows.is_empty() && !matches!(own.source(), Source::Devcontainer(_)) {
        return Err(Error::new(format!("{name} has nothing to import"))
            .hint(format!("that takes `devcontainer:`, or a {TEAM_FILE} in its project")));
    }
    let old = Copies::load(sandbox)?;
    let (new, definition) = Copies::take(sandbox, &text, old.followed.imported.clone())?;
    if old.followed == new.followed
        && new.devcontainer.iter().all(|new| Some(new) == old.devcontainer.as_ref())
        && !starts_following
    {
        output::message(format_args!("What {name} follows has not changed."));
    } else {
        let lines: Vec<String> = old.difference(&new).lines().map(|line| text::line(line, usize::MAX)).collect();
        let mut page = Page::new(paths)?;
        report::diff_lines(&mut page, &lines)?;
        page.show(false)?;
        granting::all_lines(&definition).iter().for_each(|line| output::message(format_args!("  {line}")));
        if !yes && !question::confirm(paths, "Take this change?", false, "--yes")? {
            return Ok(());
        }
        new.save(sandbox)?;
        if starts_following {
            edit::apply(paths, &name, &[FOLLOW_TEAM])?;
        }
        output::message(format_args!("Imported. `litterbox build {name}` applies changes to the image."));
    }
    grants.ensure_asked_for(&sandbox.definition()?)?;
    let refusals = granting::grant(sandbox, &grants.grant)?;
    if !yes && grants.grant.is_empty() {
        granting::offer(sandbox)?;
    }
    control::reload(paths, &name)?.iter().for_each(output::warning);
    refusals.into_iter().next().map_or(Ok(()), Err)
}

/// Says so where the project no longer matches the copies.
pub fn changes(sandbox: &Sandbox, definition: &Definition) -> Vec<String> {
    let name = &sandbox.name;
    let note = |(file, is_same): (String, Result<bool>)| match is_same {
        Ok(true) => None,
        Ok(false) => Some(format!(
            "{file} or a file that it names has changed; `litterbox reimport {name}` shows the difference and offers to take it"
        )),
        Err(error) => Some(format!("{name} keeps its copy of {file}, which has changed: {}", error.cause)),
    };
    [compare_team_file(sandbox, definition), compare_devcontainer(sandbox, definition)]
        .into_iter()
        .flatten()
        .filter_map(note)
        .collect()
}

fn compare_team_file(sandbox: &Sandbox, definition: &Definition) -> Option<(String, Result<bool>)> {
    let project = definition.project.as_ref().filter(|_| definition.follows.contains(&Kind::Team))?;
    let old = followed::Copies::load(&sandbox.paths, &sandbox.name).ok()?.team;
    Some((TEAM_FILE.to_owned(), team_file(sandbox, project).map(|new| new == old)))
}

fn compare_devcontainer(Sandbox { paths, name }: &Sandbox, definition: &Definition) -> Option<(String, Result<bool>)> {
    let (Source::Devcontainer(file), Some(project)) = (definition.source(), &definition.project) else { return None };
    let old = Stored::load(paths, name).ok()??;
    let is_same = |adjust: fn(View) -> View| {
        let new = crate::devcontainer::take(&file, &adjust(View::of(paths, name, project, &file)?))?;
        // The quick look cannot tell which files git ignores.
        Ok(Stored { withheld: old.withheld.clone(), ..new } == old)
    };
    let quick: Result<bool> = is_same(View::with_ignored_files);
    Some((old.file.display().to_string(), if quick == Ok(true) { quick } else { is_same(|view| view) }))
}
