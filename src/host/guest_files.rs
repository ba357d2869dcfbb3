//! Copies this program, with the host's loader and libraries, to where every box can run it.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::error::{Context, Result};
use crate::host::daemon;
use crate::host::file::{self, Lock};
use crate::host::paths::Paths;
use crate::name::BoxName;
use crate::protocol::layout;
use crate::{guest, text};

const OWN_PROGRAM: &str = "/proc/self/exe";
/// The time that each copied file gets.
const COPIED_AT: i64 = 1_000_000_000;
const LINK: &str = "guest";

pub fn directory(paths: &Paths) -> PathBuf {
    paths.data.join("guest")
}

#[allow(unsafe_code)]
fn loader_address() -> u64 {
    // SAFETY: getauxval only reads this process's auxiliary vector.
    unsafe { libc::getauxval(libc::AT_BASE) }
}

/// False for a static build.
pub fn has_loader() -> bool {
    loader_address() != 0 || daemon::own_copy().is_some()
}

/// Each loaded library with the name that its copy must have.
#[allow(unsafe_code)]
fn libraries() -> Vec<(PathBuf, PathBuf)> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: libc passes a valid entry with a terminated name, and `found` is the vector below.
        let (info, found) = unsafe { (&*info, &mut *found.cast::<Vec<(PathBuf, PathBuf)>>()) };
        let path = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(info.dlpi_name) }.to_bytes()));
        if let (true, Some(name)) = (path.is_absolute(), path.file_name()) {
            let is_loader = info.dlpi_addr == loader_address();
            found.push((path.to_owned(), if is_loader { layout::LOADER.into() } else { name.into() }));
        }
        0
    }
    let mut found: Vec<(PathBuf, PathBuf)> = Vec::new();
    if has_loader() {
        // SAFETY: `found` outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut found).cast()) };
    }
    found
}

/// Makes this build the one that runs, from its next start, in the container that has this `shared` directory.
pub fn install(paths: &Paths, shared: &Path) -> Result<()> {
    let link = shared.join(LINK);
    copy(paths, |id| {
        file::remove_if_present(&link)?;
        symlink(Path::new(layout::BUILDS).join(id), &link).context(link.display())
    })
    .map(drop)
}

/// Returns the directory of a whole copy of this build. `claim` gets its name, while no copy can be removed.
pub fn copy(paths: &Paths, claim: impl FnOnce(&str) -> Result<()>) -> Result<PathBuf> {
    let builds = directory(paths);
    let _lock = Lock::exclusive(&builds.with_extension("lock"))?;
    let id = build_id().context("cannot read our own program")?;
    claim(&id)?;
    if daemon::own_copy().is_some() {
        remove_unused(paths)?;
    } else if !is_whole(&builds.join(&id)) {
        file::create_private_dir(&builds)?;
        remove_unused(paths)?;
        let staging = file::temporary_beside(&builds.join(&id));
        let copied = copy_to(&staging).and_then(|()| match builds.join(&id) {
            // Running boxes use the damaged one.
            place if place.exists() => Ok(renameat_with(CWD, &staging, CWD, place, RenameFlags::EXCHANGE)?),
            place => fs::rename(&staging, place),
        });
        file::remove_if_present(&staging)?;
        copied.context(format_args!("cannot copy the guest to {}", builds.display()))?;
    }
    Ok(builds.join(id))
}

/// Whether the box was last started by another build than this.
pub fn is_outdated(paths: &Paths, name: &BoxName) -> bool {
    let (link, id) = (fs::read_link(paths.shared(name).join(LINK)), build_id());
    link.is_ok_and(|link| id.is_ok_and(|id| !link.ends_with(id)))
}

pub fn build_id() -> io::Result<String> {
    if let Some(copy) = daemon::own_copy() {
        return Ok(copy.file_name().unwrap_or_default().to_string_lossy().into_owned());
    }
    let program = fs::metadata(OWN_PROGRAM)?;
    let identity = format!("{} {} {} {}", program.ino(), program.size(), program.mtime(), program.mtime_nsec());
    Ok(text::digest(identity)[..16].to_owned())
}

/// Reading it all would slow each start down. Whatever writes to a file also changes its time.
fn is_whole(copy: &Path) -> bool {
    let programs = libraries().into_iter().map(|(_, name)| name).chain([layout::PROGRAM.into()]);
    let is_untouched =
        |found: fs::Metadata| found.len() > 0 && found.mtime() == COPIED_AT && found.mode() & 0o555 == 0o555;
    programs
        .chain(guest::TOOLS.iter().map(|tool| Path::new("bin").join(tool)))
        .all(|it| copy.join(it).metadata().is_ok_and(is_untouched))
}

fn copy_to(staging: &Path) -> io::Result<()> {
    let tools = staging.join("bin");
    fs::create_dir_all(&tools)?;
    let mut made = vec![tools.clone(), staging.to_owned()];
    for (source, name) in libraries().into_iter().chain([(OWN_PROGRAM.into(), layout::PROGRAM.into())]) {
        fs::copy(source, staging.join(&name))?;
        made.push(staging.join(name));
    }
    let guest = layout::guest_command(has_loader()).join(" ");
    for tool in guest::TOOLS {
        fs::write(tools.join(tool), format!("#!/bin/sh\nexec {guest} {tool} \"$@\"\n"))?;
        made.push(tools.join(tool));
    }
    for path in made.iter().map(PathBuf::as_path).chain(staging.parent()) {
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
        let file = File::open(path)?;
        file.set_modified(UNIX_EPOCH + Duration::from_secs(COPIED_AT.unsigned_abs())).and_then(|()| file.sync_all())?;
    }
    Ok(())
}

/// A box that was started since the last boot keeps its build.
fn remove_unused(paths: &Paths) -> Result<()> {
    let boxes = file::names_in(&paths.runtime.join("boxes"))?;
    let link_of = |name: &String| fs::read_link(paths.shared(&name.parse().ok()?).join(LINK)).ok();
    let used: Vec<PathBuf> = boxes.iter().filter_map(link_of).collect();
    for build in file::names_in(&directory(paths))? {
        if !used.iter().any(|link| link.ends_with(&build)) {
            file::remove_if_present(&directory(paths).join(build))?;
        }
    }
    Ok(())
}
