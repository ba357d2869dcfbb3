//! Makes a new box from an archive. Until that is done the box counts as half deleted, so a failure leaves nothing.
//!
//! Reads hostile input: what has been unpacked.

use std::fs::File;
use std::path::Path;

use super::{Built, Description, IMAGE};
use crate::definition::Definition;
use crate::definition::project::Mode;
use crate::error::{Context, Error, Result};
use crate::host::{file, store, yaml};
use crate::progress::Progress;
use crate::sandbox::mount_source::{Fixed, MountSource};
use crate::sandbox::record::{self, Container};
use crate::sandbox::setup::{self, Finished};
use crate::sandbox::snapshot::{flush, rename};
use crate::sandbox::{Locked, Sandbox, deletion, lifecycle, restore, source, state, workspace};
use crate::{image, project};

/// `define` writes the definition, and what the user grants.
pub async fn run(
    sandbox: &Sandbox,
    archive: &Path,
    description: &Description,
    define: impl FnOnce() -> Result<()>,
    progress: &dyn Progress,
) -> Result<()> {
    let locked = &sandbox.lock(progress)?;
    sandbox.ensure_name_is_free()?;
    deletion::mark_until_whole(locked)?;
    let made = async {
        description.devcontainer.save(&sandbox.paths, &sandbox.name)?;
        define()?;
        fill(locked, archive, description, progress).await?;
        restore::discard_staging(locked)?;
        deletion::end_deletion(sandbox)
    };
    let Err(error) = made.await else { return Ok(()) };
    deletion::delete_locked(locked, true).await.unwrap_or_else(|error| progress.warn(&error.to_string()));
    Err(error)
}

/// A link in the place of one of these would have the host mount or copy whatever it leads to.
fn ensure_no_links(staging: &Path) -> Result<()> {
    for directory in [staging.to_owned(), staging.join("review"), staging.join("volumes")] {
        for name in file::names_in(&directory)? {
            let found = directory.join(&name).symlink_metadata().context("cannot read what the archive holds")?;
            let is_file = directory == staging && (name == IMAGE || name.ends_with(".json"));
            if !(if is_file { found.is_file() } else { found.is_dir() }) {
                return Err(Error::new(format!(
                    "the archive is damaged: '{}' is of the wrong kind",
                    crate::text::line(&name, 80)
                )));
            }
        }
    }
    Ok(())
}

async fn fill(locked: &Locked<'_>, archive: &Path, description: &Description, progress: &dyn Progress) -> Result<()> {
    // One level down, where no file can pose as the journal of a restore.
    let (Sandbox { paths, name }, staging) = (&**locked, &restore::staging(locked).join("unpacked"));
    progress.step(&format!("Unpacking {}", archive.display()));
    file::create_private_dir(staging)?;
    let unpacked = locked.backend().run_as_root(&["unpack", yaml::path_text(archive)?, yaml::path_text(staging)?]);
    unpacked.map_err(|error| error.or_hint("free some space, or copy the archive again if it is damaged"))?;
    ensure_no_links(staging)?;

    let (definition, tree) = (locked.definition()?, staging.join("review/tree"));
    if let Some(project) = definition.project.as_ref().filter(|_| tree.exists()) {
        // The base is this machine's project, so that `diff` believes nothing that the archive says.
        workspace::prepare(
            locked,
            Some(&crate::definition::project::Project { mode: Mode::Review, ..project.clone() }),
            &crate::progress::Silent,
        )?;
        let _review = project::lock(paths, name)?;
        locked.backend().remove_tree(&paths.private_copy(name))?;
        rename(&tree, &paths.private_copy(name))?;
    }
    let volumes = MountSource::fixed(paths, name, Fixed::Volumes);
    for (part, place) in [("volumes", volumes.path()), ("home", &paths.home(name))] {
        if staging.join(part).exists() {
            rename(&staging.join(part), place)?;
        }
    }
    let mut finished: Finished = store::load(&staging.join("setup.json"))?;
    finished.former_projects.extend(description.project.as_deref().map(|path| description.in_full(path)));
    store::save(&setup::finished_path(locked), &finished)?;
    if let Some(built) = &description.container {
        progress.step("Storing the image");
        make_container(locked, &definition, built, staging).await?;
    }
    flush(staging)
}

async fn make_container(locked: &Locked<'_>, definition: &Definition, built: &Built, staging: &Path) -> Result<()> {
    let (engine, name) = (&*locked.engine, record::new_container_name(locked));
    record::change(locked, |record| record.leftovers.push(name.clone()))?;
    // By way of the box's own store, so that the archive cannot give a name to an image in the user's.
    let cache = engine.cache(&locked.name);
    cache.prepare(Default::default())?;
    let id = cache.load(&File::open(staging.join(IMAGE)).context("the archive has no image")?).await?;
    engine.tag(&cache.copy_out(&id).await?, image::REPOSITORY, &name).await?;
    cache.remove()?;

    let (plan, choices) = (locked.plan(definition)?, engine.choose()?);
    lifecycle::prepare_mounts(locked, &plan)?;
    engine.create(&name, &image::reference(&name), &plan.container).await?;
    let volumes = engine.volumes(&name).await?;
    state::copy_volumes(engine, &state::volumes_in(staging, &volumes), &volumes)?;
    let source = source::fingerprint(locked, &plan.source).ok().filter(|_| built.is_current).unwrap_or_default();
    let (spec, packages, data) = (plan.container, built.packages.clone(), built.data.clone());
    let container = Container { name, source, spec, choices, packages, data, is_imported: true };
    record::change(locked, |record| (record.current, record.leftovers) = (Some(container), Vec::new()))
}
