//! Our own note of a container's first process. Podman forgets that when a logout takes its directory away, or when
//! conmon is killed, and would then start a second instance beside the first.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Signal, pidfd_send_signal};

use super::Podman;
use crate::host::file;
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

impl Podman {
    fn note_path(&self, id: &str) -> PathBuf {
        self.paths.data.join("running").join(id)
    }

    /// As a link's text, which takes no free block and is written whole. A box starts even if this fails.
    pub(super) fn note_first_process(&self, id: &str, pid: i32) {
        let path = self.note_path(id);
        let _ = (path.parent().map(file::create_private_dir), file::remove_if_present(&path));
        let _ = identity(pid).map(|identity| std::os::unix::fs::symlink(identity, path));
    }

    /// If it is still running.
    pub(super) fn noted_first_process(&self, id: &str) -> Option<i32> {
        let noted = self.note_path(id).read_link().ok()?.into_os_string().into_string().ok()?;
        noted.split(' ').nth(1)?.parse().ok().filter(|pid| identity(*pid) == Some(noted.clone()))
    }

    /// False if it is still running.
    pub(super) fn end_noted(&self, id: &str) -> bool {
        let has_ended = self.noted_first_process(id).is_none_or(end);
        if has_ended {
            let _ = file::remove_if_present(&self.note_path(id));
        }
        has_ended
    }
}
