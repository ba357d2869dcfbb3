//! Our own note of a container's first process. Podman forgets that when a logout takes its directory away, or when
//! conmon is killed, and would then start a second instance beside the first.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Signal, pidfd_send_signal};

use crate::backend::Usage;
use crate::error::{Context, Error, Result};
use crate::host::file;
use crate::host::paths::Paths;
use crate::process;

pub const STOP_TIME: Duration = Duration::from_secs(5);
const VERSION: u32 = 1;

/// No other process ever has the same.
fn identity(pid: i32) -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{VERSION} {pid} {} {}", process::Stat::of(pid)?.start_time, boot.trim()))
}

/// Ends a container's first process, and with it all others. False if that failed.
pub fn end(pid: i32) -> bool {
    let ends_at = |first: &OwnedFd, signal| {
        let _ = (pidfd_send_signal(first, signal), pidfd_send_signal(first, Signal::CONT));
        process::ends_within(first, STOP_TIME)
    };
    process::open(pid)
        .map_or_else(|it| it == Errno::SRCH, |it| ends_at(&it, Signal::TERM) || ends_at(&it, Signal::KILL))
}

/// Also waits for conmon, its parent, whose clean-up would otherwise end the container's next instance.
pub fn end_wholly(pid: i32, signal: Signal, patience: Duration) {
    let (Ok(first), conmon) = (process::open(pid), process::parent_of(pid).map(process::open)) else { return };
    let _ = (pidfd_send_signal(&first, signal), pidfd_send_signal(&first, Signal::CONT));
    if !process::ends_within(&first, patience) {
        let _ = pidfd_send_signal(&first, Signal::KILL);
    }
    conmon.into_iter().flatten().for_each(|conmon| _ = process::ends_within(&conmon, STOP_TIME));
}

fn all_notes(paths: &Paths) -> PathBuf {
    paths.data.join("running")
}

fn note_path(paths: &Paths, id: &str) -> PathBuf {
    all_notes(paths).join(id)
}

/// As a link's text, which takes no free block and is written whole.
pub fn note(paths: &Paths, id: &str, pid: i32) -> Result<()> {
    let (path, identity) = (note_path(paths, id), identity(pid).ok_or_else(|| Error::new("the box has ended"))?);
    file::create_private_dir(&all_notes(paths)).and_then(|()| file::remove_if_present(&path))?;
    std::os::unix::fs::symlink(identity, &path).context(format_args!("cannot write {}", path.display()))
}

/// If it is still running.
pub fn noted(paths: &Paths, id: &str) -> Option<i32> {
    let noted = note_path(paths, id).read_link().ok()?.into_os_string().into_string().ok()?;
    noted.split(' ').nth(1)?.parse().ok().filter(|pid| identity(*pid) == Some(noted.clone()))
}

pub fn is_noted(paths: &Paths, id: &str) -> bool {
    noted(paths, id).is_some()
}

/// False if it is still running.
pub fn end_noted(paths: &Paths, id: &str) -> bool {
    let has_ended = noted(paths, id).is_none_or(end);
    if has_ended {
        let _ = file::remove_if_present(&note_path(paths, id));
    }
    has_ended
}

/// The containers that have been started, and not stopped.
pub fn started(paths: &Paths) -> Result<Vec<String>> {
    file::names_in(&all_notes(paths))
}

/// One for each group of containers. From /proc, since a rootless container may have no cgroup of its own.
pub fn usage(paths: &Paths, groups: &[Vec<String>]) -> Vec<Usage> {
    let table = if groups.is_empty() { Default::default() } else { process::table() };
    let of_group = |ids: &Vec<String>| {
        let first = ids.iter().filter_map(|id| noted(paths, id));
        Usage::of(&Vec::from_iter(first.flat_map(|pid| process::family(&table, pid))))
    };
    groups.iter().map(of_group).collect()
}

/// The far ends of the TCP connections in a running container's network.
pub fn peers(paths: &Paths, id: &str) -> Vec<SocketAddr> {
    noted(paths, id).map(process::peers).unwrap_or_default()
}
