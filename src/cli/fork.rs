//! `litterbox fork`

use super::progress::Reporter;
use super::{block_on, here};
use crate::definition;
use crate::error::{Error, Result};
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::progress::Progress;
use crate::sandbox::{Sandbox, fork};

#[derive(clap::Args)]
pub struct Args {
    name: BoxName,
    /// The names of the new boxes
    new: Vec<BoxName>,
}

pub fn run(paths: &Paths, Args { name, mut new }: Args) -> Result<()> {
    let is_box = definition::exists(paths, &name);
    if new.is_empty() && is_box {
        return Err(Error::new("no name for a fork is given").hint(format!("write `litterbox fork {name} NEW`")));
    }
    let may_be_new = !is_box && (new.is_empty() || definition::near_match(paths, &name).is_none());
    let original = match may_be_new.then(|| here::chosen_box(paths, None)) {
        Some(here) if here.is_ok() || new.is_empty() => here.inspect(|_| new.insert(0, name))?,
        _ => here::chosen_box(paths, Some(name))?,
    };
    let (original, forks) =
        (Sandbox::existing(paths, &original)?, Vec::from_iter(new.iter().map(|it| Sandbox::new(paths, it))));
    for (index, fork) in forks.iter().enumerate() {
        fork.ensure_name_is_free()?;
        if new[..index].contains(&fork.name) {
            return Err(Error::new(format!("{} is named twice", fork.name)).hint("give each fork a name of its own"));
        }
    }
    let ((text, notes), progress) = (fork::definition_of(&original)?, Reporter::new());
    notes.iter().for_each(|note| progress.note(note));
    let tell = |fork: &Sandbox, branch: Option<&BoxName>| {
        let branch = branch.map(|branch| format!(", on the branch {branch}")).unwrap_or_default();
        progress.note(&format!("Made {}{branch}.", fork.name));
    };
    block_on(fork::run(&original, &forks, &text, tell, &progress))
}
