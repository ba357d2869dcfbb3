//! Gives a box another name, even if the command dies half way.
//!
//! An empty file marks the decision, and the next command repeats the steps after it.

use std::path::PathBuf;

use super::record::{self, Container};
use super::snapshot::{self, rename};
use super::{Locked, Sandbox, lifecycle, recovery, setup, source, workspace};
use crate::error::{Context, Error, Result};
use crate::host::file::{self, Lock};
use crate::host::log::Log;
use crate::host::paths::Paths;
use crate::progress::Progress;
use crate::{approval, image, project};

/// Ends a mark's name. It is the version of what the mark asks for.
const VERSION: &str = "1";

fn all_marks(paths: &Paths) -> PathBuf {
    paths.data.join("renaming")
}

fn mark(old: &Sandbox, new: &Sandbox) -> PathBuf {
    all_marks(&old.paths).join(format!("{}+{}+{VERSION}", old.name, new.name))
}

/// All that bears a box's name, and outlasts a reboot.
pub(super) fn places(sandbox: &Sandbox) -> Vec<PathBuf> {
    let Sandbox { paths, name } = sandbox;
    let own = [paths.home(name), paths.review(name), setup::finished_path(sandbox), snapshot::directory(sandbox)];
    own.into_iter().chain([paths.records(name), paths.definition(name)]).collect()
}

pub async fn run(old: &Sandbox, new: &Sandbox, progress: &dyn Progress) -> Result<()> {
    new.ensure_name_is_free()?;
    let lock = |name| if name == &old.name { old } else { new }.lock(progress);
    let (locked, _new) = &crate::sync::in_order(&old.name, &new.name, lock)?;
    Sandbox::existing(&old.paths, &old.name)?;
    new.ensure_name_is_free()?;
    for directory in places(old).iter().filter_map(|place| place.parent()).filter(|it| it.exists()) {
        let may_write = rustix::fs::access(directory, rustix::fs::Access::WRITE_OK);
        may_write.context(format_args!("cannot rename {} in {}", old.name, directory.display()))?;
    }
    if old.supervisor_pid().is_some() {
        progress.step(&format!("Stopping {}", old.name));
    }
    lifecycle::stop_locked(locked).await?;
    workspace::remove_mount_points(old);
    // A store knows its own path.
    image::remove_cache(&old.paths, &old.name, &*locked.engine)?;
    drop(recovery::of_copy(old)?);
    let fingerprint = |it: &Sandbox| it.definition().and_then(|own| source::fingerprint(it, &own.source())).ok();
    let before = fingerprint(old);
    file::write_atomic(&mark(old, new), b"", file::PRIVATE)?;
    finish(locked, new)?;

    // That of a dev container holds the paths of its local features, and so the box's name.
    let Some((before, after)) = before.zip(fingerprint(new)).filter(|(before, after)| before != after) else {
        return Ok(());
    };
    let update = |made: &mut Option<Container>| {
        made.iter_mut().filter(|it| it.source == before).for_each(|it| it.source.clone_from(&after))
    };
    record::change(new, |record| update(&mut record.current))?;
    snapshot::change_containers(new, update)
}

/// Each step can be repeated. The container still names the old paths, so the next start replaces it.
fn finish(old: &Locked, new: &Sandbox) -> Result<()> {
    let paths = &old.paths;
    let _review = project::lock(paths, &old.name)?;
    let (from, to) = (places(old).into_iter(), places(new).into_iter());
    let logs = Log::of(paths, &old.name).files().into_iter().zip(Log::of(paths, &new.name).files());
    for (from, to) in logs.chain(from.zip(to)).filter(|(from, _)| from.symlink_metadata().is_ok()) {
        rename(&from, &to)?;
        let _ = file::sync_name(&to);
    }
    project::undo::rename_box(paths, &old.name, &new.name)?;
    // Standing grants have moved with the records. Timed ones end.
    approval::forget_box(paths, &old.name)?;
    file::remove_if_present(&paths.box_runtime(&old.name))?;
    file::remove_if_present(&mark(old, new))
}

pub(super) fn ensure_not_half_renamed(Sandbox { paths, name }: &Sandbox) -> Result<()> {
    match file::names_in(&all_marks(paths))?.iter().any(|mark| mark.split('+').take(2).any(|it| it == name.as_str())) {
        true => {
            Err(Error::new(format!("{name} is half renamed"))
                .hint("the next command finishes that, or says why it cannot"))
        }
        false => Ok(()),
    }
}

pub(super) fn finish_all(paths: &Paths) -> Result<()> {
    for entry in file::names_in(&all_marks(paths))? {
        let [old, new, VERSION] = entry.split('+').collect::<Vec<_>>()[..] else { continue };
        let (old, new) = (Sandbox::new(paths, &old.parse()?), Sandbox::new(paths, &new.parse()?));
        let locked = old.locked_by(Lock::exclusive(&old.lock_path())?);
        if mark(&old, &new).exists() {
            finish(&locked, &new).map_err(|error| error.within(format_args!("cannot finish renaming {}", old.name)))?;
        }
    }
    Ok(())
}
