//! `litterbox edit`

use std::path::Path;
use std::process::Command;

use super::{output, question};
use crate::definition::{self, MAX_DEFINITION_BYTES};
use crate::error::{Context, Error, Result};
use crate::host::paths::Paths;
use crate::host::{file, git, programs, terminal};
use crate::name::BoxName;
use crate::sandbox::{Sandbox, unapplied};
use crate::supervisor::control;

/// The editor works on a draft, so a mistake never reaches the definition.
pub fn run(paths: &Paths, name: BoxName) -> Result<()> {
    let original = definition::read(paths, &name)?;
    let draft = paths.state.join("drafts").join(format!("{name}-{}.yaml", &file::random_hex()[..6]));
    let editor = editor()?;
    terminal::ensure_not_lent(paths)?;
    file::write_atomic(&draft, original.as_bytes(), file::PRIVATE)?;
    let kept = format!("the definition is unchanged, and your edit is in {}", draft.display());
    loop {
        open(&editor, &draft).map_err(|error| error.hint(&kept))?;
        let edited = file::read_text(&draft, MAX_DEFINITION_BYTES)?.unwrap_or_default();
        if definition::read(paths, &name)? != original {
            return Err(Error::new(format!("{name} was changed while you were editing"))
                .hint(format!("your edit is in {}", draft.display())));
        }
        let Err(error) = definition::replace(paths, &name, &edited) else { break };
        if !terminal::is_interactive() {
            return Err(Error::new(&error).kind(error.kind).hint(kept));
        }
        output::error(&error);
        if !question::confirm(paths, "Edit again?", true, "a valid definition")? {
            return Err(Error::new(kept));
        }
    }
    file::remove_if_present(&draft)?;
    git::forget_lost(paths, &name)?;
    control::reload(paths, &name)?.iter().for_each(output::warning);
    let sandbox = Sandbox::new(paths, &name);
    unapplied::of(&sandbox, &sandbox.plan(&sandbox.definition()?)?)?.iter().for_each(output::message);
    Ok(())
}

fn editor() -> Result<String> {
    let chosen =
        ["VISUAL", "EDITOR"].into_iter().filter_map(|variable| std::env::var(variable).ok()).find(|it| !it.is_empty());
    let installed = || ["editor", "nano", "vi"].into_iter().find(|it| programs::find(it).is_some()).map(str::to_owned);
    chosen
        .or_else(|| installed().filter(|_| terminal::is_interactive()))
        .ok_or_else(|| Error::new("there is no editor to run").hint("set EDITOR"))
}

fn open(editor: &str, draft: &Path) -> Result<()> {
    // As in git, the variable may hold arguments.
    let status = Command::new("sh").arg("-c").arg(format!("{editor} \"$1\"")).arg("sh").arg(draft).status();
    match status.context("cannot run the editor")?.success() {
        true => Ok(()),
        false => Err(Error::new(format!("the editor `{editor}` failed"))),
    }
}
