//! Writes a box's archive, by way of a snapshot.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use zeroize::Zeroizing;

use super::{Built, DESCRIPTION, Description, IMAGE, Key, VERSION};
use crate::definition::devcontainer::Metadata;
use crate::definition::{self, followed};
use crate::error::{Context, Error, Result};
use crate::gate::secrets::manage::Portable;
use crate::host::file;
use crate::progress::Progress;
use crate::project;
use crate::sandbox::{Locked, Sandbox, recovery, snapshot, source, state};

const BLOCK_BYTES: usize = 512;

/// Stops the box. The file appears whole or not at all.
pub async fn run(
    sandbox: &Sandbox,
    target: &Path,
    keys: Vec<Key>,
    secrets: Vec<Portable>,
    progress: &dyn Progress,
) -> Result<()> {
    let (Sandbox { paths, name }, definition) = (sandbox, sandbox.definition()?);
    if target.symlink_metadata().is_ok() {
        return Err(Error::new(format!("{} exists already", target.display())).hint("choose another file"));
    }
    let locked = &sandbox.lock(progress)?;
    let failed = format!("cannot write {}", target.display());
    let draft = file::Draft::new(target).context(&failed)?;
    let written = async {
        let _review = recovery::of_copy(sandbox)?;
        let (saved, snapshot::Description { container, services, .. }) =
            snapshot::save_unfinished(locked, &format!("Saving {name}"), progress).await?;
        for (service, sidecar) in services.iter().filter(|(_, sidecar)| !sidecar.container.data.is_empty()) {
            let places = Vec::from_iter(sidecar.container.data.iter().map(|it| it.to_string_lossy())).join(", ");
            progress.warn(&format!("the archive has the volumes of {service}, but not its data in {places}"));
        }
        if saved.join(state::ENGINE_PARTS[0]).join("images").exists() {
            progress.warn("the archive has the volumes of the box's engine, but not its images and containers");
        }
        progress.step(&format!("Writing {}", target.display()));
        if let Some(container) = &container {
            let image = File::create(saved.join(IMAGE)).context("cannot copy the image")?;
            locked.engine.write_image(&format!("{}:{}", snapshot::REPOSITORY, container.name), image).await?;
        }
        let fingerprint = source::fingerprint(sandbox, &definition.source()).ok();
        let copies = followed::Copies::load(paths, name)?;
        let description = Description {
            version: VERSION,
            name: name.clone(),
            definitions: [
                vec![definition::read(paths, name)?],
                copies.imported,
                Vec::from_iter(copies.sandbox_runtime),
            ]
            .concat(),
            project: definition.project.as_ref().map(|project| paths.abbreviate(&project.path)),
            user_home: paths.user_home.clone(),
            has_private_copy: project::exists(paths, name),
            container: container.map(|it| Built {
                is_current: Some(it.source) == fingerprint,
                packages: it.packages,
                data: it.data,
            }),
            devcontainer: Metadata::load(paths, name)?,
            keys,
            secrets,
        };
        write(locked, &description, &saved, &draft.file)?;
        draft.publish().context(&failed)
    }
    .await;
    written.and(snapshot::discard_unfinished(locked).await)
}

fn write(locked: &Locked, description: &Description, saved: &Path, output: &File) -> Result<()> {
    const FAILED: &str = "cannot write the archive";
    let mut json = Zeroizing::new(serde_json::to_vec_pretty(description).context(FAILED)?);
    let mut header = tar::Header::new_gnu();
    header.set_path(DESCRIPTION).context(FAILED)?;
    header.set_mode(file::PRIVATE);
    header.set_size(json.len() as u64);
    header.set_cksum();
    let padded = json.len().next_multiple_of(BLOCK_BYTES);
    json.resize(padded, 0);
    let mut archive = GzEncoder::new(BufWriter::new(output), Compression::fast());
    archive.write_all(header.as_bytes()).and_then(|()| archive.write_all(&json)).context(FAILED)?;
    // Of the review, only the box's own files. The rest holds the host's, and is made anew from the project there.
    let entries = file::names_in(saved)?
        .into_iter()
        .filter(|name| !state::ENGINE_PARTS.contains(&name.as_str()))
        .map(|name| if name == "review" { "review/tree".to_owned() } else { name });
    locked.backend().pack_tree(saved, &entries.collect::<Vec<_>>(), &mut archive)?;
    archive.finish().and_then(|mut rest| rest.flush()).and_then(|()| output.sync_all()).context(FAILED)
}
