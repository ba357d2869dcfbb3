//! Times commands and reads memory use.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub struct Figure {
    pub what: String,
    pub result: String,
    pub note: String,
}

pub fn command(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null());
    command
}

pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// Podman itself. The `podman` on PATH is a wrapper script, whose start would count against it.
pub fn podman_path() -> String {
    format!("{}/podman", std::env::var("LITTERBOX_TEST_HOST").unwrap())
}

pub fn podman(arguments: &[&str]) -> Command {
    command(&podman_path(), arguments)
}

/// Times each command, calling `before_each` off the clock, and compares all with the first.
/// They take turns, so that a change in the machine's load hits them alike.
pub fn compare(runs: usize, mut contenders: Vec<(&str, Command)>, mut before_each: impl FnMut()) -> Vec<Figure> {
    let mut samples = vec![Vec::new(); contenders.len()];
    for _ in 0..runs {
        for ((_, command), samples) in contenders.iter_mut().zip(&mut samples) {
            before_each();
            let start = Instant::now();
            output(command);
            samples.push(start.elapsed());
        }
    }
    samples.iter_mut().for_each(|samples| samples.sort());

    let milliseconds = |time: Duration| time.as_secs_f64() * 1000.0;
    let first = milliseconds(samples[0][runs / 2]);
    let figure = |((what, _), samples): (&(&str, Command), &Vec<Duration>)| {
        let (median, slow) = (milliseconds(samples[runs / 2]), milliseconds(samples[runs * 9 / 10]));
        Figure {
            what: (*what).to_owned(),
            result: format!("{median:.1} ms ({:.2}×)", median / first),
            note: format!("median of {runs}; 90th percentile {slow:.1} ms"),
        }
    };
    contenders.iter().zip(&samples).map(figure).collect()
}

pub fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let line = text.lines().find(|line| line.starts_with(name))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

fn megabytes(pid: &str, name: &str) -> f64 {
    let value = field(&format!("/proc/{pid}/status"), name).expect("the process is alive");
    value.trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0 / 1e6
}

pub fn peak_memory(what: &str, pid: &str) -> Figure {
    Figure {
        what: what.to_owned(),
        result: format!("{:.1} MB resident", megabytes(pid, "VmHWM")),
        note: "at its peak".into(),
    }
}

pub fn resident_memory(what: &str, pid: &str) -> Figure {
    let megabytes = |name| megabytes(pid, name);
    Figure {
        what: what.to_owned(),
        result: format!("{:.1} MB resident", megabytes("VmRSS")),
        note: format!("{:.1} MB of it not backed by files", megabytes("RssAnon")),
    }
}

/// How often any thread of the process has given up or lost the processor.
pub fn wakeups(pid: &str) -> u64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).expect("the process is alive");
    let switches = |thread: fs::DirEntry| {
        let status = thread.path().join("status");
        ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"]
            .map(|name| field(status.to_str().unwrap(), name).map_or(0, |count| count.parse::<u64>().unwrap()))
    };
    threads.flatten().flat_map(switches).sum()
}

pub fn machine() -> String {
    format!(
        "{} cores of {}, Linux {}, {}",
        std::thread::available_parallelism().unwrap(),
        field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned()),
        output(&mut command("uname", &["-r"])),
        output(&mut command("podman", &["--version"])),
    )
}
