//! What /proc says about a process. A box chooses the names of its own, so no name decides access.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

const MAX_ANCESTORS: usize = 64;
const MAX_LISTENERS: usize = 1024;

pub struct Process {
    pub pid: i32,
    pub name: String,
    /// Its pid as the box sees it.
    pub inner_pid: i32,
    parent: i32,
}

/// A pidfd, which cannot come to mean another process.
pub fn open(pid: i32) -> rustix::io::Result<OwnedFd> {
    pidfd_open(Pid::from_raw(pid.max(0)).ok_or(rustix::io::Errno::SRCH)?, PidfdFlags::empty())
}

/// Whether the process has ended, or does so in time.
pub fn ends_within(process: &OwnedFd, time: Duration) -> bool {
    poll(&mut [PollFd::new(process, PollFlags::IN)], time.try_into().ok().as_ref()) == Ok(1)
}

/// One of the process's files, in which names need not be UTF-8. Empty if the process has ended.
pub fn about(pid: i32, file: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into_owned()
}

fn read(pid: i32) -> Option<Process> {
    let status = about(pid, "status");
    let last_of = |field: &str| status.lines().find(|line| line.starts_with(field))?.rsplit('\t').next();
    let number = |field: &str| last_of(field)?.parse().ok();
    Some(Process { pid, name: last_of("Name:")?.to_owned(), inner_pid: number("NSpid:")?, parent: number("PPid:")? })
}

/// One of the fields that follow the name in its `stat`.
fn stat_field<T: std::str::FromStr>(pid: i32, index: usize) -> Option<T> {
    about(pid, "stat").rsplit_once(") ")?.1.split(' ').nth(index)?.parse().ok()
}

/// In clock ticks since the boot.
pub fn start_time(pid: i32) -> Option<u64> {
    stat_field(pid, 19)
}

pub fn wake_group_of(pid: i32) {
    // To `kill`, group 0 means our own, and 1 means every process.
    let group = stat_field(pid, 2).filter(|group| *group > 1).and_then(Pid::from_raw);
    let _ = group.map(|group| rustix::process::kill_process_group(group, rustix::process::Signal::CONT));
}

/// Lets it go on, if a signal has stopped it.
pub fn wake(pid: i32) {
    let _ = open(pid).and_then(|process| rustix::process::pidfd_send_signal(process, rustix::process::Signal::CONT));
}

pub struct Listener {
    pub port: u16,
    pub inode: u64,
}

/// The TCP sockets that listen in the process's network.
pub fn listeners(pid: i32) -> Vec<Listener> {
    let parse = |row: String| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, address, _, "0A", _, _, _, _, _, inode, ..] => Some(Listener {
            port: u16::from_str_radix(address.rsplit(':').next()?, 16).ok()?,
            inode: inode.parse().ok()?,
        }),
        _ => None,
    };
    let tables = ["tcp", "tcp6"].into_iter().flat_map(|table| File::open(format!("/proc/{pid}/net/{table}")));
    // They come before all connections.
    let rows = |table| BufReader::new(table).lines().map_while(Result::ok).skip(1).map_while(parse).take(MAX_LISTENERS);
    tables.flat_map(rows).collect()
}

pub fn all() -> impl Iterator<Item = i32> {
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok())
}

pub fn parent_of(pid: i32) -> Option<i32> {
    read(pid).map(|process| process.parent)
}

/// The process with this pid, then its ancestors below the box's first process.
pub fn lineage(pid: i32) -> impl Iterator<Item = Process> {
    let ancestors = std::iter::successors(read(pid), |process| read(process.parent));
    ancestors.take_while(|process| process.inner_pid != 1).take(MAX_ANCESTORS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_is_not_text_hides_nothing_else() {
        let renamed = std::thread::spawn(|| {
            std::fs::write("/proc/thread-self/comm", b"\xff\nPPid:\t0").unwrap();
            parent_of(rustix::thread::gettid().as_raw_pid())
        });
        assert_eq!(renamed.join().unwrap(), Some(std::os::unix::process::parent_id().cast_signed()));
    }
}
