//! What /proc says about a process. A box chooses the names of its own, so no name decides access.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, getrlimit, pidfd_open, setrlimit};
use serde::{Deserialize, Serialize};

const MAX_ANCESTORS: usize = 64;
const MAX_SOCKETS: usize = 1024;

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

pub struct Stat {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    /// Whether it waits for a processor, or for the disk.
    pub is_busy: bool,
    /// The processor time that it has had, with that of the children that it has waited for. A tick is 10 ms.
    pub ticks: u64,
    /// In ticks since the boot.
    pub start_time: u64,
}

impl Stat {
    pub fn of(pid: i32) -> Option<Self> {
        let stat = about(pid, "stat");
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        Some(Self {
            pid,
            parent: fields.get(1)?.parse().ok()?,
            group: fields.get(2)?.parse().ok()?,
            is_busy: ["R", "D"].contains(fields.first()?),
            ticks: fields.get(11..15)?.iter().flat_map(|field| field.parse::<u64>()).sum(),
            start_time: fields.get(19)?.parse().ok()?,
        })
    }
}

/// All processes, by their parents.
pub fn table() -> HashMap<i32, Vec<Stat>> {
    let mut table: HashMap<i32, Vec<Stat>> = HashMap::new();
    all().filter_map(Stat::of).for_each(|stat| table.entry(stat.parent).or_default().push(stat));
    table
}

/// The process and all beneath it.
pub fn family(table: &HashMap<i32, Vec<Stat>>, pid: i32) -> Vec<&Stat> {
    let (mut family, mut done): (Vec<&Stat>, _) = (table.values().flatten().filter(|it| it.pid == pid).collect(), 0);
    while let Some(parent) = family.get(done).map(|it| it.pid) {
        // A pid that was used again while the table was read can close a circle.
        family.extend(table.get(&parent).into_iter().flatten().filter(|it| it.pid != pid));
        done += 1;
    }
    family
}

/// What a box's processes take together.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    /// Of processor time so far. A tick is 10 ms.
    pub ticks: u64,
    pub memory_bytes: u64,
    pub processes: usize,
}

impl Usage {
    /// Of memory that no file backs. What several share, such as a VM's, counts once.
    pub fn of(all: &[&Stat]) -> Self {
        let kilobytes = |status: &str, field: &str| {
            status.lines().find_map(|line| line.strip_prefix(field)?.trim().trim_end_matches(" kB").parse::<u64>().ok())
        };
        let (mut own, mut shared) = (0, 0);
        for status in all.iter().map(|it| about(it.pid, "status")) {
            own += kilobytes(&status, "RssAnon:").unwrap_or(0);
            shared = kilobytes(&status, "RssShmem:").unwrap_or(0).max(shared);
        }
        Self { ticks: all.iter().map(|it| it.ticks).sum(), memory_bytes: (own + shared) << 10, processes: all.len() }
    }
}

/// For a process that keeps a descriptor for each of a box's connections.
pub fn allow_all_files() {
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
}

pub fn wake_group_of(pid: i32) {
    // To `kill`, group 0 means our own, and 1 means every process.
    let group = Stat::of(pid).map(|it| it.group).filter(|group| *group > 1).and_then(Pid::from_raw);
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

/// The first TCP sockets of each family in the process's network. Those that listen come first.
fn sockets(pid: i32) -> impl Iterator<Item = impl Iterator<Item = Vec<String>>> {
    let tables = ["tcp", "tcp6"].into_iter().flat_map(move |table| File::open(format!("/proc/{pid}/net/{table}")));
    let fields = |row: String| row.split_whitespace().map(str::to_owned).collect();
    tables.map(move |table| BufReader::new(table).lines().map_while(Result::ok).skip(1).take(MAX_SOCKETS).map(fields))
}

/// The kernel prints an address as 32-bit numbers, each in the machine's byte order.
fn socket_address(field: &str) -> Option<SocketAddr> {
    let (address, port) = field.split_once(':')?;
    let words = address.as_bytes().chunks(8).map(|word| u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok());
    let bytes: Vec<u8> = words.collect::<Option<Vec<u32>>>()?.into_iter().flat_map(u32::to_ne_bytes).collect();
    let address = <[u8; 4]>::try_from(&*bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(&*bytes).map(IpAddr::from));
    Some(SocketAddr::new(address.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

pub fn listeners(pid: i32) -> Vec<Listener> {
    let parse = |row: Vec<String>| match &row[..] {
        [_, own, _, state, _, _, _, _, _, inode, ..] if state == "0A" => {
            Some(Listener { port: socket_address(own)?.port(), inode: inode.parse().ok()? })
        }
        _ => None,
    };
    sockets(pid).flat_map(|table| table.map_while(parse)).collect()
}

/// The far end of each open TCP connection.
pub fn peers(pid: i32) -> Vec<SocketAddr> {
    sockets(pid)
        .flatten()
        .filter(|row| row.get(3).is_some_and(|state| state == "01"))
        .filter_map(|row| socket_address(&row[2]))
        .collect()
}

pub fn all() -> impl Iterator<Item = i32> {
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok())
}

/// The pid that it has in its own box.
pub fn inner_pid(pid: i32) -> Option<i32> {
    read(pid).map(|process| process.inner_pid)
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
