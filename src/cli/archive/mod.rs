//! `litterbox export` and `import`

mod credentials;
mod definition;

use std::path::PathBuf;

use super::progress::Reporter;
use super::{block_on, granting, menu, output};
use crate::error::{Context, Result};
use crate::gate::secrets::manage;
use crate::host::git::Git;
use crate::host::paths::Paths;
use crate::host::{file, terminal};
use crate::name::BoxName;
use crate::sandbox::Sandbox;
use crate::sandbox::archive::{self, Description};
use definition::Arrival;

#[derive(clap::Args)]
pub struct Export {
    name: BoxName,
    /// The new file
    file: PathBuf,
    /// Also put in the box's SSH keys, encrypted as they are stored
    #[arg(long)]
    keys: bool,
    /// Also put in the values of the box's secrets, unencrypted
    #[arg(long)]
    secrets: bool,
}

#[derive(clap::Args)]
pub struct Import {
    /// What `litterbox export` wrote
    file: PathBuf,
    /// What to call the box [default: its old name]
    name: Option<BoxName>,
    /// The box's project on this machine
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
    /// Take the file's SSH keys without asking
    #[arg(long)]
    keys: bool,
    /// Take the file's secrets without asking
    #[arg(long)]
    secrets: bool,
    #[command(flatten)]
    grants: granting::Flags,
}

pub fn export(paths: &Paths, Export { name, file, keys, secrets }: Export) -> Result<()> {
    let sandbox = super::sessions::about_to_stop(paths, &name)?;
    let keys = if keys { credentials::keys_of(&sandbox)? } else { Vec::new() };
    let (secrets, left_out) = if secrets { block_on(manage::portable(paths, &name))? } else { Default::default() };
    left_out.iter().for_each(|it| output::warning(format_args!("{it} comes from a command, and is left out")));
    let warning = if keys.is_empty() && secrets.is_empty() {
        "It has no key and no secret."
    } else {
        "It holds credentials: keep it safe."
    };
    block_on(archive::export::run(&sandbox, &file, keys, secrets, &Reporter::new()))?;
    output::message(format_args!("Wrote {name} to {}. {warning}", file.display()));
    Ok(())
}

pub fn import(paths: &Paths, Import { file, name, project, keys, secrets, grants }: Import) -> Result<()> {
    let description = Description::read(&file)?;
    let (file, sandbox) = (
        file.canonicalize().context(file.display())?,
        &Sandbox::new(paths, name.as_ref().unwrap_or(&description.name)),
    );
    let name = &sandbox.name;
    sandbox.ensure_name_is_free()?;
    let arrival = Arrival::new(sandbox, &description, project)?;
    grants.ensure_asked_for(&arrival.definition)?;
    let choices =
        if terminal::is_interactive() { granting::choices(&arrival.definition, &grants.grant) } else { Vec::new() };
    let granted = [grants.grant, menu::choose(paths, &format!("{name} asks for:"), choices)?.concat()].concat();
    let credentials = credentials::choose(paths, &description, keys, secrets)?;
    let define = || {
        file::create_atomic(&paths.definition(name), arrival.text.as_bytes(), file::PRIVATE)?;
        arrival.copies.save(sandbox)?;
        // This records its repository.
        arrival.definition.project.iter().try_for_each(|project| Git::of_box(paths, name, &project.path).map(drop))?;
        granting::grant(sandbox, &granted)?.iter().for_each(output::warning);
        arrival.adopt_if_all_is_granted(sandbox)
    };
    block_on(archive::import::run(sandbox, &file, &description, define, &Reporter::new()))?;
    credentials::import(sandbox, &credentials);
    granting::tell(name, &sandbox.definition()?);
    output::message(format_args!("Imported {name}. Enter it with `litterbox enter {name}`."));
    Ok(())
}
