//! Finds what a path in a box is on the host, for `cp`.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use super::{Sandbox, lifecycle};
use crate::definition::host_system::Home;
use crate::definition::project::Mode;
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::scratch::Scratch;
use crate::progress::Progress;
use crate::project::carry::{self, Carried, Request};
use crate::project::undo::Place;
use crate::project::{self, Held, HeldBack};
use crate::protocol::Run;
use crate::session::Limits;

const ARCHIVE: Limits = Limits { output_bytes: 4 << 30, time: Duration::from_secs(3600) };
const MAX_NAME_BYTES: u64 = 64 << 10;
const MAX_ARCHIVE_ENTRIES: usize = 200_000;

/// `request.in_box` is as the user wrote it, and its place and project are yet to be found.
pub async fn run(sandbox: &Sandbox, mut request: Request, progress: &dyn Progress) -> Result<Carried> {
    let Sandbox { paths, name } = sandbox;
    let definition = sandbox.definition()?;
    let (project, home) = (definition.project.as_ref(), &super::home::user_of(sandbox, &definition)?.home);
    let full = file::tidied(&match request.in_box.strip_prefix("~") {
        Ok(inside) => home.join(inside),
        Err(_) => project.map_or(home, |project| &project.path).join(&request.in_box),
    });
    request.project = project.map(|project| file::resolved(&project.path));
    let has_copy = project::exists(paths, name) || project.is_some_and(|project| project.mode == Mode::Review);
    let in_project = project.and_then(|project| full.strip_prefix(&project.path).ok());
    let is_overlay = definition.home == Home::Overlay;
    let by_home = format!("copy it to {name}:~/ and move it from there");
    let (place, inside) = match (in_project, full.strip_prefix(home)) {
        (Some(inside), _) if has_copy => (Place::Copy, inside),
        (Some(_), _) if !request.is_outward => {
            return Err(
                Error::new(format!("{name} has the project's own directory")).hint("copy the file there with `cp`")
            );
        }
        (None, Ok(inside)) => match mount_in_home_above(sandbox, &full)? {
            // The box's own home is only a layer, which must not change beneath a running box.
            None if is_overlay && request.is_outward => {
                return carry_from_container(sandbox, request, &full, progress).await;
            }
            None if is_overlay && sandbox.supervisor_pid().is_some() => {
                return Err(Error::new(format!(
                    "{name} has `home: overlay`, and would not see the copy while it runs"
                ))
                .hint(format!("run `litterbox stop {name}` first")));
            }
            None => (Place::Home, inside),
            Some(_) if request.is_outward => return carry_from_container(sandbox, request, &full, progress).await,
            Some(mount) => {
                let cause = format!("{} is mounted from elsewhere, and would hide the copy", mount.display());
                return Err(Error::new(cause).hint(by_home));
            }
        },
        _ if request.is_outward => return carry_from_container(sandbox, request, &full, progress).await,
        _ => {
            return Err(Error::new(format!("{} is neither in the project nor in the home of {name}", full.display()))
                .hint(by_home));
        }
    };
    if !(if place == Place::Copy { project::exists(paths, name) } else { paths.home(name).is_dir() }) {
        lifecycle::start(sandbox, progress).await?;
    }
    request.in_box = inside.to_owned();
    carry::carry(paths, name, &Request { place, ..request })
}

fn mount_in_home_above(sandbox: &Sandbox, path: &Path) -> Result<Option<PathBuf>> {
    let plan = sandbox.plan(&sandbox.definition()?)?;
    let mut places = plan.container.mounts.into_iter().map(|mount| mount.target).chain(plan.links.into_keys());
    Ok(places.find(|place| path.starts_with(place) && !plan.user.home.starts_with(place)))
}

/// The box packs what it has elsewhere. Only plain files are unpacked, so nothing leads out of the directory.
async fn carry_from_container(
    sandbox: &Sandbox,
    request: Request,
    full: &Path,
    progress: &dyn Progress,
) -> Result<Carried> {
    let (Some(parent), Some(name)) = (full.parent(), full.file_name()) else {
        return Err(Error::new("the whole box cannot be copied").hint("name a directory in it"));
    };
    let (scratch, failed) = (Scratch::new(&sandbox.paths)?, "cannot unpack the box's files");
    let mut packed = File::create_new(scratch.path().join("archive")).context(failed)?;
    let mut run = Run { directory: Some("/".into()), ..Run::of(["tar", "-cf", "-", "-C"]) };
    run.command.extend([parent.into(), Path::new(".").join(name).into()]);
    super::command::capture(sandbox, run, io::empty(), &mut packed, ARCHIVE, progress).await?;
    packed.rewind().context(failed)?;
    let unpacked = scratch.path().join("files");
    let left_out = unpack(packed, &unpacked).context(failed)?;
    if left_out.iter().any(|held| held.path == name) {
        return Err(
            Error::new(format!("{} is no plain file or directory", full.display())).hint("name the file itself")
        );
    }
    let request = Request { place: Place::Host(unpacked), in_box: name.into(), ..request };
    let carried = carry::carry(&sandbox.paths, &sandbox.name, &request)?;
    Ok(Carried { held_back: [carried.held_back, left_out].concat(), ..carried })
}

fn unpack(mut packed: File, directory: &Path) -> io::Result<Vec<HeldBack>> {
    // A long name is read into memory whole.
    for entry in tar::Archive::new(&packed).entries_with_seek()?.raw(true) {
        let entry = entry?;
        if !entry.header().entry_type().is_file() && entry.size() > MAX_NAME_BYTES {
            return Err(io::Error::other("a name is too long"));
        }
    }
    packed.rewind()?;
    let (mut archive, mut left_out) = (tar::Archive::new(packed), Vec::new());
    fs::create_dir(directory)?;
    for (number, entry) in archive.entries()?.enumerate() {
        if number == MAX_ARCHIVE_ENTRIES {
            return Err(io::Error::other(format!("there are more than {MAX_ARCHIVE_ENTRIES}")));
        }
        let mut entry = entry?;
        let path: PathBuf = entry.path()?.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        match entry.header().entry_type() {
            tar::EntryType::Directory => fs::create_dir_all(directory.join(path))?,
            tar::EntryType::Regular => {
                let mode = entry.header().mode()? & 0o755 | 0o600;
                let mut file = File::options().write(true).create_new(true).mode(mode).open(directory.join(path))?;
                io::copy(&mut entry, &mut file)?;
            }
            tar::EntryType::Symlink | tar::EntryType::Link => left_out.push(HeldBack { path, why: Held::Link }),
            _ => left_out.push(HeldBack { path, why: Held::Special }),
        }
    }
    Ok(left_out)
}
