//! Podman accepts limits that it cannot apply, so this asks the kernel what a running box really has.

use std::fs;
use std::path::Path;

use crate::backend::spec::Options;
use crate::error::Result;
use crate::process::about;

pub const DELEGATION: &str = "limits need cgroup v2 with the memory, cpu and pids controllers delegated to your user";

pub fn shortfalls(options: &Options, pid: i32) -> Vec<String> {
    let missing = missing_limits(options, Path::new("/sys/fs/cgroup"), &about(pid, "cgroup")).join(" and ");
    let mut notes = Vec::new();
    if !missing.is_empty() {
        notes.push(format!("this host does not enforce the limit on {missing}; {DELEGATION}"));
    }
    if options.nvidia && !about(pid, "mountinfo").contains("nvidia") {
        notes.push("Podman left out the NVIDIA GPU; its API passes CDI devices from version 5.4".to_owned());
    }
    if options.keep_groups && !has_our_groups(&about(pid, "status")) {
        notes.push("Podman did not keep your groups; that needs crun and a recent Podman".to_owned());
    }
    notes
}

fn has_our_groups(status: &str) -> bool {
    let kept = status.lines().find_map(|line| line.strip_prefix("Groups:")).unwrap_or_default();
    let ours = rustix::process::getgroups().unwrap_or_default();
    ours.iter().all(|group| kept.split_whitespace().any(|id| id.parse() == Ok(group.as_raw())))
}

fn missing_limits(options: &Options, root: &Path, membership: &str) -> Vec<&'static str> {
    let group = membership.lines().find_map(|line| line.strip_prefix("0::/")).map(Path::new);
    let holds = |file: &str, wanted: i64| {
        group.into_iter().flat_map(Path::ancestors).any(|group| {
            let text = fs::read_to_string(root.join(group).join(file)).unwrap_or_default();
            match text.split_whitespace().map(str::parse).collect::<Result<Vec<i64>, _>>().as_deref() {
                Ok(&[most]) => most <= wanted,
                Ok(&[quota, period]) => quota.saturating_mul(1000) <= wanted.saturating_mul(period),
                _ => false,
            }
        })
    };
    let limits = [
        ("memory", "memory.max", options.memory_bytes),
        ("cpus", "cpu.max", options.millicpus),
        ("processes", "pids.max", options.processes),
    ];
    limits.into_iter().filter(|&(_, file, most)| most.is_some_and(|most| !holds(file, most))).map(|it| it.0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_counts_only_if_a_group_of_the_box_holds_it() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("a/b")).unwrap();
        for (file, text) in [("a/memory.max", "4096\n"), ("a/b/cpu.max", "50000 100000\n"), ("a/b/pids.max", "max\n")] {
            fs::write(root.path().join(file), text).unwrap();
        }
        let options =
            Options { memory_bytes: Some(4096), millicpus: Some(500), processes: Some(9), ..Default::default() };
        assert_eq!(missing_limits(&options, root.path(), "0::/a/b\n"), ["processes"]);
        assert_eq!(missing_limits(&options, root.path(), "0::/\n"), ["memory", "cpus", "processes"]);
    }
}
