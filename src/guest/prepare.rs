//! Turns any image into a place to work, each time the box starts.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};

use super::{account, ssh, sudo};
use crate::protocol::Settings;
use crate::protocol::layout::{self, HOME, USER_ID, USER_RUNTIME};

const PROFILE: &str = r#"# Written by Litterbox at each start. /etc/profile has just dropped the image's PATH.
if [ -n "${LITTERBOX_PATH-}" ]; then
    PATH=$LITTERBOX_PATH
    unset LITTERBOX_PATH
fi
"#;

/// Returns what failed. The rest of the box is still usable then, which is how the user repairs it.
pub fn run(settings: &Settings) -> Vec<String> {
    let steps = [
        ("the user", account::register()),
        ("the home", fill_empty_home()),
        ("/tmp and /run/user", scratch_directories()),
        ("the links to mounts", link_mounts()),
        ("login shells", write("/etc/profile.d/00-litterbox.sh", PROFILE, 0o644)),
        ("sudo", sudo::set_up(settings.sudo)),
        ("git", include_git_config()),
        ("ssh", ssh::set_up()),
    ];
    steps.into_iter().filter_map(|(what, outcome)| Some(format!("cannot set up {what}: {}", outcome.err()?))).collect()
}

/// A file's bytes as one character each, so that any encoding survives [`write`]. A missing file is empty.
pub fn read(path: &str) -> io::Result<String> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        bytes => Ok(bytes?.into_iter().map(char::from).collect()),
    }
}

/// Replaces a file atomically if it differs. An existing file keeps its owner and mode.
pub fn write(path: &str, text: &str, mode: u32) -> io::Result<()> {
    if read(path)? == text {
        return Ok(());
    }
    fs::create_dir_all(Path::new(path).parent().unwrap_or(Path::new("/")))?;
    let temporary = format!("{path}.litterbox");
    fs::write(&temporary, text.chars().map(|c| c as u8).collect::<Vec<u8>>())?;
    let old = fs::metadata(path).ok();
    lchown(&temporary, old.as_ref().map(MetadataExt::uid), old.as_ref().map(MetadataExt::gid))?;
    fs::set_permissions(&temporary, old.map_or(Permissions::from_mode(mode), |old| old.permissions()))?;
    fs::rename(temporary, path)
}

fn scratch_directories() -> io::Result<()> {
    if !Path::new("/tmp").exists() {
        fs::create_dir("/tmp")?;
        fs::set_permissions("/tmp", Permissions::from_mode(0o1777))?;
    }
    // Programs expect it empty after a boot.
    let _ = fs::remove_dir_all(USER_RUNTIME);
    fs::create_dir_all(USER_RUNTIME)?;
    fs::set_permissions(USER_RUNTIME, Permissions::from_mode(0o700))?;
    lchown(USER_RUNTIME, Some(USER_ID), Some(USER_ID))
}

fn link_mounts() -> io::Result<()> {
    let links: BTreeMap<PathBuf, PathBuf> = serde_json::from_slice(&fs::read(layout::shared(layout::LINKS))?)?;
    for (link, mount) in links {
        fs::create_dir_all(link.parent().unwrap_or(&link))?;
        if link.is_symlink() {
            fs::remove_file(&link)?;
        }
        symlink(mount, link)?;
    }
    Ok(())
}

fn fill_empty_home() -> io::Result<()> {
    let skeleton = Path::new("/etc/skel");
    match skeleton.is_dir() && holds_only_mounts(Path::new(HOME)) {
        true => copy_for_user(skeleton, Path::new(HOME)),
        false => Ok(()),
    }
}

/// A project or mount beneath the home does not make it a used one.
fn holds_only_mounts(directory: &Path) -> bool {
    let is_mount = |path: &Path| {
        let found = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty());
        found.is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    };
    let leads_to_mounts = |path: PathBuf| is_mount(&path) || (!path.is_symlink() && holds_only_mounts(&path));
    fs::read_dir(directory).is_ok_and(|entries| entries.flatten().map(|entry| entry.path()).all(leads_to_mounts))
}

fn copy_for_user(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target, kind) = (entry.path(), to.join(entry.file_name()), entry.file_type()?);
        if target.exists() {
            continue;
        } else if kind.is_dir() {
            fs::create_dir(&target)?;
            copy_for_user(&source, &target)?;
        } else if kind.is_symlink() {
            symlink(fs::read_link(&source)?, &target)?;
        } else if kind.is_file() {
            fs::copy(&source, &target)?;
        } else {
            continue;
        }
        lchown(&target, Some(USER_ID), Some(USER_ID))?;
    }
    Ok(())
}

/// The system's configuration, so that the user's own in the box wins.
fn include_git_config() -> io::Result<()> {
    let include = format!("[include]\n\tpath = {}\n", layout::shared(layout::GIT_CONFIG));
    // The second is where a git built from source looks.
    for path in ["/etc/gitconfig", "/usr/local/etc/gitconfig"] {
        let old = read(path)?;
        if !old.contains(&include) {
            write(path, &format!("{include}{old}"), 0o644)?;
        }
    }
    Ok(())
}
