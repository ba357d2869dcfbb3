//! `litterbox init`, which `enter` also runs in a project that has no box. It asks at most two questions.

mod proposal;

use std::path::PathBuf;

use proposal::Proposal;

use super::menu::{self, Choice};
use super::{block_on, define, granting, here, keys, output, question};
use crate::definition::followed::TEAM_FILE;
use crate::definition::project::Mode;
use crate::devcontainer::repository;
use crate::error::{Error, Result};
use crate::host::git::{self, Git};
use crate::host::paths::Paths;
use crate::keys::attachments;
use crate::keys::discover::{self, Found};
use crate::name::{self, BoxName};
use crate::project::languages;
use crate::sandbox::{Sandbox, workspace};

const MAX_KEYS_OFFERED: usize = 8;

#[derive(clap::Args, Default)]
pub struct Args {
    /// What to call the box [default: the project's directory]
    pub name: Option<BoxName>,
    /// Ask nothing: make the box, give it your likeliest SSH key, and grant no request
    #[arg(short, long)]
    pub yes: bool,
    #[command(flatten)]
    pub base: define::Base,
    #[command(flatten)]
    pub grants: granting::Flags,
}

enum Wish {
    Requests(Vec<String>),
    Key(Box<Found>),
}

/// The repository that holds the current directory, or else that directory if it looks like a project.
pub fn project_here(paths: &Paths) -> Option<PathBuf> {
    let here = here::current_directory().ok()?;
    let is_marked =
        || languages::has_marks(&here) || here.join(TEAM_FILE).exists() || !repository::find(&here).is_empty();
    let top = git::nearest_top(&here).filter(|top| !paths.holds_private_files(top)).map(PathBuf::from);
    top.or_else(|| (is_marked() && !paths.holds_private_files(&here)).then(|| here.clone()))
}

pub fn run(paths: &Paths, args: Args) -> Result<()> {
    if let (None, [existing, ..]) = (&args.name, &here::boxes_here(paths)?[..]) {
        return Err(Error::new(format!("this project has the box {existing} already"))
            .hint(format!("`litterbox enter` opens it. For a second box, give `init` a name; to start anew, run `litterbox delete {existing} --home`")));
    }
    let name = define_box(paths, args)?;
    output::message(format_args!("Enter it with `litterbox enter {name}`."));
    Ok(())
}

pub fn define_box(paths: &Paths, Args { name, yes, base, grants }: Args) -> Result<BoxName> {
    let project = project_here(paths).map_or_else(here::current_directory, Ok)?;
    // A project must not get the home of an earlier box just by having its name.
    let wanted = project.file_name().unwrap_or_default().to_string_lossy();
    let is_free = |name: &BoxName| Sandbox::new(paths, name).ensure_name_is_free().is_ok();
    let name = name.map_or_else(|| name::first_free(&wanted, "project", is_free), Ok)?;
    let sandbox = Sandbox::new(paths, &name);
    define::ensure_new(&sandbox)?;
    let project = workspace::check(&sandbox, &project, Mode::Review)?;
    let proposal = Proposal::new(&sandbox, &project, base.given(), !yes)?;
    grants.ensure_asked_for(&proposal.definition)?;
    let mut found = block_on(discover::all(paths, proposal.server.as_deref()))?;
    found.truncate(MAX_KEYS_OFFERED);
    proposal.tell(&found);
    if !yes && !question::confirm(paths, format_args!("Make the box {name}?"), true, "--yes")? {
        return Err(Error::new("no box was made").hint("`litterbox define` makes one that is just as you say"));
    }

    let key_choices = found.into_iter().enumerate().map(|(index, key)| Choice {
        label: format!("{key}: it stays on this machine, and each use asks you first"),
        is_default: index == 0,
        value: Wish::Key(key.into()),
    });
    let requests = granting::choices(&proposal.definition, &grants.grant).into_iter();
    let requests =
        requests.map(|Choice { label, is_default, value }| Choice { label, is_default, value: Wish::Requests(value) });
    let wishes = match yes {
        true => key_choices.take(1).map(|choice| choice.value).collect(),
        false => menu::choose(paths, &format!("{name} can also have:"), key_choices.chain(requests).collect())?,
    };

    define::write(&sandbox, &proposal.text)?;
    proposal.copies.save(&sandbox)?;
    // This records its repository.
    Git::of_box(paths, &name, &project)?;
    let mut granted = grants.grant;
    for wish in wishes {
        match wish {
            Wish::Requests(ids) => granted.extend(ids),
            Wish::Key(found) => {
                let attach = |key| keys::attach(paths, attachments::from_key_file(paths, &key)?, &name);
                // The box is fine without a key.
                found
                    .adopt(paths)
                    .and_then(attach)
                    .unwrap_or_else(|error| output::warning(format_args!("no key was attached: {error}")));
            }
        }
    }
    granting::grant(&sandbox, &granted)?.iter().for_each(output::warning);
    granting::tell(&name, &sandbox.definition()?);
    Ok(name)
}
