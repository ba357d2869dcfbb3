//! Turns any image into a place to work, each time the box starts.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use super::{account, engine, fill, shell, ssh, sudo, trust};
use crate::protocol::layout::{self, USER_RUNTIME};
use crate::protocol::{Settings, User};

/// Returns what failed. The rest of the box is still usable then, which is how the user repairs it.
pub fn run(settings: &Settings) -> Vec<String> {
    // On the host's own system nothing is installed later, and /usr cannot be written.
    let (in_image, on_host) = (account::has_root(), !account::has_root());
    let only = |is_wanted: bool, step: &dyn Fn() -> io::Result<()>| if is_wanted { step() } else { Ok(()) };
    let steps = [
        ("the user", account::register()),
        ("the home", fill::empty_home()),
        ("/tmp and /run/user", scratch_directories()),
        ("the links to mounts", link_mounts()),
        ("login shells", shell::set_up()),
        ("the time zone", set_time_zone(settings.time_zone.as_deref())),
        ("sudo", only(in_image, &|| sudo::set_up(settings.sudo))),
        ("zsh", only(on_host, &shell::set_up_zsh)),
        ("git", include_git_config()),
        ("the trusted certificates", trust::put_in_system_store("")),
        ("ssh", ssh::set_up()),
        ("docker", only(in_image, &|| engine::link_into_box(settings.has_engine))),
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
    lchown(USER_RUNTIME, Some(User::of_this_box().id), Some(User::of_this_box().group))
}

pub fn link_mounts() -> io::Result<()> {
    let links: BTreeMap<PathBuf, PathBuf> = serde_json::from_slice(&fs::read(layout::shared(layout::LINKS))?)?;
    for (link, mount) in links {
        fs::create_dir_all(link.parent().unwrap_or(&link))?;
        // An earlier link, or the empty directory that a mount has left.
        let _ = if link.is_symlink() { fs::remove_file(&link) } else { fs::remove_dir(&link) };
        symlink(mount, link)?;
    }
    Ok(())
}

/// A link, since Node.js, Java and others go by the zone's name.
fn set_time_zone(name: Option<&str>) -> io::Result<()> {
    let rules = read(&layout::shared(layout::TIME_ZONE))?;
    let Some(name) = name.filter(|_| !rules.is_empty()) else { return Ok(()) };
    let (zone, link) = (format!("/usr/share/zoneinfo/{name}"), "/etc/localtime");
    if !account::has_root() && read(&zone)? != rules {
        return write(link, &rules, 0o644);
    }
    write(&zone, &rules, 0o644)?;
    if !fs::read_link(link).is_ok_and(|now| now == Path::new(&zone)) {
        let _ = fs::remove_file(link);
        symlink(zone, link)?;
    }
    write("/etc/timezone", &format!("{name}\n"), 0o644)
}

/// The system's configuration, so that the user's own in the box wins.
fn include_git_config() -> io::Result<()> {
    let include = format!("[include]\n\tpath = {}\n", layout::shared(layout::GIT_CONFIG));
    // The second is where a git built from source looks.
    for path in ["/etc/gitconfig", "/usr/local/etc/gitconfig"].into_iter().take(if account::has_root() { 2 } else { 1 })
    {
        let old = read(path)?;
        if !old.contains(&include) {
            write(path, &format!("{include}{old}"), 0o644)?;
        }
    }
    Ok(())
}
