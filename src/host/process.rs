//! What /proc says about a box's processes. The box chooses their names, so this never decides access.

const MAX_ANCESTORS: usize = 64;

pub struct Process {
    pub pid: i32,
    pub name: String,
    /// Its pid as the box sees it.
    pub inner_pid: i32,
    parent: i32,
}

fn read(pid: i32) -> Option<Process> {
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let last_of = |field: &str| status.lines().find(|line| line.starts_with(field))?.rsplit('\t').next();
    let number = |field: &str| last_of(field)?.parse().ok();
    Some(Process { pid, name: last_of("Name:")?.to_owned(), inner_pid: number("NSpid:")?, parent: number("PPid:")? })
}

/// The process with this host pid, then its ancestors below the box's first process.
pub fn lineage(pid: i32) -> impl Iterator<Item = Process> {
    let ancestors = std::iter::successors(read(pid), |process| read(process.parent));
    ancestors.take_while(|process| process.inner_pid != 1).take(MAX_ANCESTORS)
}
