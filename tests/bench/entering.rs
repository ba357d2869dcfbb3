//! What it costs to enter a running box, and to keep one running.

use std::process::Command;
use std::time::Duration;

use crate::echo;
use crate::measure::{Figure, command, compare, output, podman, podman_path, resident_memory, wakeups};

pub const BOX: &str = "bench";
const INPUT_BYTES: &str = "500000000";
const IDLE_TIME: Duration = Duration::from_secs(20);
/// Where tests/host/peers.sh puts them.
pub const OTHER_TOOLS: &str = "/var/cache/litterbox-test/peers/node_modules/.bin";

pub fn enter() -> Command {
    command("litterbox", &["enter", BOX, "--", "true"])
}

/// Starts the box, and gives one field of its `show --json`.
pub fn running_box(field: &str) -> String {
    output(&mut command("litterbox", &["enter", BOX, "--create", "--", "true"]));
    let shown = output(&mut command("litterbox", &["show", BOX, "--json"]));
    let value = &serde_json::from_str::<serde_json::Value>(&shown).unwrap()[field];
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn warm() -> Vec<Figure> {
    let container = running_box("container");
    let temporary = tempfile::tempdir().unwrap();
    let bubblewrap = |namespaces: &[&str]| {
        command("bwrap", &[namespaces, &["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true"]].concat())
    };
    let project = crate::starting::small_repository();
    let with_project = |name: &str, flags: &[&str]| {
        output(command("litterbox", &["define", name, "--project"]).arg(project.path()).args(flags));
        let mut enter = command("litterbox", &["enter", name, "--", "true"]);
        output(enter.current_dir(&project));
        enter
    };
    let contenders = vec![
        ("`bwrap --unshare-all … true`", bubblewrap(&["--unshare-all"])),
        ("`litterbox enter NAME -- true`, box running", enter()),
        ("the same in a box with a project", with_project("reviewed", &[])),
        ("the same with `host_system`", with_project("hosted", &["--host-system"])),
        ("the same with a shared project", with_project("shared", &["--host-system", "--mode", "shared"])),
        ("`litterbox --version`", command("litterbox", &["--version"])),
        ("`bwrap` with `--share-net`", bubblewrap(&["--unshare-all", "--share-net"])),
        ("a minimal socket client", echo::client(&temporary.path().join("socket"))),
        ("`podman exec CONTAINER true`, the same container", podman(&["exec", &container, "true"])),
    ];
    compare(100, contenders, || ())
}

pub fn beside_other_tools() -> Vec<Figure> {
    let container = running_box("container");
    let temporary = tempfile::tempdir().unwrap();
    let tool = |name: &str, arguments: &[&str]| {
        let mut tool = command(&format!("{OTHER_TOOLS}/{name}"), arguments);
        tool.current_dir(temporary.path());
        tool
    };
    let exec = ["exec", "--docker-path", &podman_path(), "--container-id", &container, "true"];
    let contenders = vec![
        ("`litterbox enter NAME -- true`, box running", enter()),
        ("`srt true`, of sandbox-runtime", tool("srt", &["true"])),
        ("`devcontainer exec … true`, the same container", tool("devcontainer", &exec)),
    ];
    compare(15, contenders, || ())
}

pub fn bulk_input() -> Vec<Figure> {
    let container = running_box("container");
    let through = |way: String| {
        let script = format!("test $(head -c {INPUT_BYTES} /dev/zero | {way} wc -c) = {INPUT_BYTES}");
        command("sh", &["-c", &script])
    };
    let contenders = vec![
        ("500 MB into `litterbox enter NAME -- wc -c`", through(format!("litterbox enter {BOX} --"))),
        ("into `podman exec -i`", through(format!("{} exec -i {container}", podman_path()))),
        ("through a local pipe", through(String::new())),
    ];
    compare(7, contenders, || ())
}

pub fn idle() -> Vec<Figure> {
    let (supervisor, container) = (running_box("supervisor_pid"), running_box("container"));
    let guest = output(&mut podman(&["inspect", "--format={{.State.Pid}}", &container]));
    for _ in 0..100 {
        output(&mut enter());
    }
    // The last command's connection is still closing.
    std::thread::sleep(Duration::from_secs(1));
    let before = [&supervisor, &guest].map(|pid| wakeups(pid));
    std::thread::sleep(IDLE_TIME);
    let woken = |what: &str, pid: &str, before: u64| Figure {
        what: what.to_owned(),
        result: format!("{} wake-ups", wakeups(pid) - before),
        note: format!("of any thread, in {} s", IDLE_TIME.as_secs()),
    };
    vec![
        resident_memory("idle supervisor, after 100 commands", &supervisor),
        woken("idle supervisor", &supervisor, before[0]),
        woken("idle guest", &guest, before[1]),
    ]
}
