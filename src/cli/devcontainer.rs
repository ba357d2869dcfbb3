//! `litterbox reimport`, and what other commands say about a `devcontainer.json`.

use std::path::{Path, PathBuf};

use super::changes::{Page, report};
use super::{output, question};
use crate::definition::devcontainer::settings::Settings;
use crate::definition::devcontainer::stored::Stored;
use crate::definition::{Definition, Source};
use crate::devcontainer::repository;
use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::terminal;
use crate::name::BoxName;
use crate::project::View;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    /// Take the change without asking
    #[arg(long)]
    yes: bool,
}

pub fn run(paths: &Paths, Args { name, yes }: Args) -> Result<()> {
    let definition = Definition::load(paths, &name)?;
    let (old, new) = (Stored::load(paths, &name)?.unwrap_or_default(), take(paths, &name, &definition, |view| view)?);
    if old == new {
        output::message(format_args!("{} has not changed.", new.file.display()));
        return Ok(());
    }
    let lines: Vec<String> = old.difference(&new).lines().map(|line| text::line(line, usize::MAX)).collect();
    let mut page = Page::new(paths)?;
    report::diff_lines(&mut page, &lines)?;
    page.show(false)?;
    tell(&name, &Settings::read(&new, &[], &definition.granted));
    if yes || question::confirm(paths, "Take this change?", false, "--yes")? {
        new.save(paths, &name)?;
        output::message(format_args!("Imported. `litterbox build {name}` applies changes to the image."));
    }
    Ok(())
}

fn take(paths: &Paths, name: &BoxName, definition: &Definition, adjust: fn(View) -> View) -> Result<Stored> {
    let (Source::Devcontainer(file), Some(project)) = (definition.source(), &definition.project) else {
        return Err(Error::new("only a box with `devcontainer:` and `project:` has something to import"));
    };
    crate::devcontainer::take(&file, &adjust(View::of(paths, name, project, &file)?))
}

/// Says so if the repository no longer matches the copy.
pub fn change(paths: &Paths, name: &BoxName, definition: &Definition) -> Option<String> {
    definition.imported.as_ref()?;
    let old = Stored::load(paths, name).ok()??;
    let file = old.file.display();
    if take(paths, name, definition, View::with_ignored_files).is_ok_and(|new| new == old) {
        return None;
    }
    match take(paths, name, definition, |view| view) {
        Ok(new) if new == old => None,
        Ok(_) => Some(format!(
            "{file} or a file that it names has changed; `litterbox reimport {name}` shows the difference and offers to take it"
        )),
        Err(error) => Some(format!("{name} keeps its copy of {file}, which has changed: {}", error.cause)),
    }
}

/// The configuration to import, and its project.
pub fn choose(paths: &Paths, file: Option<PathBuf>, project: Option<PathBuf>) -> Result<(PathBuf, PathBuf)> {
    let real = |path: &Path| paths.expand(path).canonicalize().context(format_args!("cannot find {}", path.display()));
    if let Some(file) = file.as_ref().filter(|file| !file.is_dir()) {
        // Only the folder is resolved, so that a linked file cannot choose the project.
        let file = std::path::absolute(paths.expand(file)).context(file.display())?;
        let own = repository::project_of(&file).unwrap_or(&file);
        let file = real(own)?.join(file.strip_prefix(own).unwrap_or(&file));
        return Ok((file, real(project.as_deref().unwrap_or(own))?));
    }
    let start = real(file.as_deref().or(project.as_deref()).unwrap_or(Path::new(".")))?;
    let top = start.ancestors().find(|folder| folder.join(".git").exists());
    let root = top.filter(|_| file.is_none() && project.is_none() && repository::find(&start).is_empty());
    let root = root.unwrap_or(&start);
    let project = real(project.as_deref().unwrap_or(root))?;
    let found = repository::find(root);
    let list: String = found.iter().zip(1..).map(|(file, n)| format!("\n  {n}. {}", file.display())).collect();
    let several = Error::new(format!("there are several configurations:{list}")).hint("name one with --devcontainer F");
    let file = match &found[..] {
        [] => {
            Err(Error::new(format!("{} has no .devcontainer/devcontainer.json or .devcontainer.json", root.display()))
                .hint("run this in the repository, or name the file with --devcontainer F"))
        }
        [only] => Ok(only),
        _ if terminal::is_interactive() => {
            output::message(format_args!("There are several configurations:{list}"));
            let number = question::ask(paths, "Which one?", "--devcontainer F")?.trim().parse::<usize>();
            number.ok().and_then(|number| found.get(number.checked_sub(1)?)).ok_or(several)
        }
        _ => Err(several),
    }?;
    Ok((file.clone(), project))
}

pub fn lines(settings: &Settings) -> Vec<String> {
    let notes = settings.notes.iter().map(|note| text::line(note, 1000));
    settings.requests.iter().map(ToString::to_string).chain(notes).collect()
}

pub fn tell(name: &BoxName, settings: &Settings) {
    lines(settings).iter().for_each(|line| output::message(format_args!("  {line}")));
    if settings.requests.iter().any(|request| request.effect.is_some() && !request.is_granted) {
        output::message(format_args!("To grant a request, add its id to `granted:` with `litterbox edit {name}`."));
    }
}
