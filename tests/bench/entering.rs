//! What it costs to enter a box, and to keep one running.

use std::process::Command;

use crate::measure::{Figure, command, compare, output, resident_memory};

const BOX: &str = "bench";

fn enter() -> Command {
    command("litterbox", &["enter", BOX, "--", "true"])
}

/// Starts the box, and gives one field of its `show --json`.
fn running_box(field: &str) -> String {
    output(&mut command("litterbox", &["enter", BOX, "--create", "--", "true"]));
    let shown = output(&mut command("litterbox", &["show", BOX, "--json"]));
    let value = &serde_json::from_str::<serde_json::Value>(&shown).unwrap()[field];
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn warm() -> Vec<Figure> {
    let container = running_box("container");
    // The `podman` on PATH is a wrapper script, whose start would count against Podman.
    let podman = format!("{}/podman", std::env::var("LITTERBOX_TEST_HOST").unwrap());
    let bubblewrap = ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true"];
    let contenders = vec![
        ("`litterbox enter NAME -- true`, box running", enter()),
        ("`podman exec CONTAINER true`, the same container", command(&podman, &["exec", &container, "true"])),
        ("`bwrap --unshare-all … true`", command("bwrap", &bubblewrap)),
    ];
    compare(100, contenders, || ())
}

pub fn cold() -> Vec<Figure> {
    running_box("container");
    compare(10, vec![("`litterbox enter NAME -- true`, box stopped", enter())], || {
        output(&mut command("litterbox", &["stop", BOX]));
    })
}

pub fn idle_memory() -> Vec<Figure> {
    let supervisor = running_box("supervisor_pid");
    for _ in 0..100 {
        output(&mut enter());
    }
    vec![resident_memory("idle supervisor, after 100 commands", &supervisor)]
}
