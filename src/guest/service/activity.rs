//! What a service's processes are doing: which ports they listen on, and whether they are at work.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

use crate::process::{self, Stat};

/// A program that only waits takes less than this in a second. A tick is 10 ms.
const TICKS_OF_WORK: u64 = 3;

fn programs() -> impl Iterator<Item = i32> {
    process::all().filter(|pid| *pid != 1)
}

/// For this thread's files alone.
#[allow(unsafe_code)]
fn look_as(user: u32, group: u32) {
    // SAFETY: neither call takes a pointer.
    unsafe { (libc::setfsgid(group), libc::setfsuid(user)) };
}

fn sockets_of(pid: i32) -> Vec<u64> {
    let status = process::about(pid, "status");
    let id = |field| status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok());
    // A container's root may not look into the processes of its other users.
    look_as(id("Uid:").unwrap_or(0), id("Gid:").unwrap_or(0));
    let links =
        fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().flat_map(|it| it.path().read_link());
    let sockets =
        links.filter_map(|link| link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()).collect();
    look_as(0, 0);
    sockets
}

/// The box and the other services listen in the same network.
pub fn own_ports() -> BTreeSet<u16> {
    let sockets: BTreeSet<u64> = programs().flat_map(sockets_of).collect();
    let listeners = if sockets.is_empty() { Vec::new() } else { process::listeners(1) };
    listeners.into_iter().filter(|it| sockets.contains(&it.inode)).map(|it| it.port).collect()
}

pub struct Rest {
    since: Instant,
    ticks: u64,
}

impl Rest {
    pub fn new() -> Self {
        Self { since: Instant::now(), ticks: 0 }
    }

    /// For how long the processes have done next to nothing.
    pub fn measure(&mut self) -> Duration {
        let all: Vec<Stat> = programs().filter_map(Stat::of).collect();
        let (ticks, is_busy): (u64, _) = (all.iter().map(|it| it.ticks).sum(), all.iter().any(|it| it.is_busy));
        if is_busy || ticks.abs_diff(self.ticks) >= TICKS_OF_WORK {
            *self = Self { since: Instant::now(), ticks };
        }
        self.since.elapsed()
    }
}
