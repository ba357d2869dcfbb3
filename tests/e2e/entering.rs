//! `enter` as scripts use it: arguments, streams, status, signals and repair.

use std::fs;
use std::io::Read;

use rustix::process::Signal;

use crate::support::{AGENT_ANSWERS, BUSYBOX_IMAGE, Run, World, is_alive, send_signal, wait_until};

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_exit_status_is_the_commands() {
    let world = World::with_small_box("a");
    for code in [0, 1, 33, 125, 127, 255] {
        world.sh("a", &format!("exit {code}")).exits(code);
    }
    world.sh("a", "kill -TERM $$").exits(143);
    world.sh("a", "kill -KILL $$").exits(137);
    world.run(&["enter", "a", "--", "no-such-program"]).exits(127).says("no-such-program");
    world.sh("a", "touch /tmp/plain").ok();
    world.run(&["enter", "a", "--", "/tmp/plain"]).exits(126).says("/tmp/plain");
    world.run(&["enter", "a", "-w", "/no/such/dir", "--", "true"]).exits(125).says("/no/such/dir");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn arguments_arrive_unchanged() {
    use std::os::unix::ffi::OsStrExt;

    let world = World::with_small_box("a");
    let long = "x".repeat(100_000);
    let arguments: [&[u8]; 9] =
        [b"", b"two\nlines", b"$HOME", b"a  b", b"'\"\\*", b"--root", b"--", b"not utf-8: \xff", long.as_bytes()];
    let mut command = world.litterbox(&["enter", "a", "--", "printf", "[%s]"]);
    let outcome = command.args(arguments.map(std::ffi::OsStr::from_bytes)).run();
    outcome.ok();
    assert!(outcome.stdout_bytes == arguments.map(|argument| [b"[", argument, b"]"].concat()).concat(), "{outcome}");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn options_set_the_directory_the_environment_and_the_user() {
    let world = World::with_small_box("a");
    let odd = "/tmp/a  b (c) 'é':,x";
    world.run(&["enter", "a", "--", "mkdir", odd]).ok();
    assert_eq!(world.run(&["enter", "a", "--", "pwd"]).ok(), "/home/user");
    assert_eq!(world.run(&["enter", "a", "-w", odd, "--", "pwd"]).ok(), odd);
    assert_eq!(world.run(&["enter", "a", "-e", "K=a=b c", "--", "sh", "-c", "echo \"$K\""]).ok(), "a=b c");
    assert_eq!(world.sh("a", "echo \"${K-unset}\"").ok(), "unset");
    assert_eq!(world.run(&["enter", "a", "--root", "--", "id", "-u"]).ok(), "0");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_directory_with_an_odd_name_mounts() {
    let mut world = World::new();
    world.set_env("XDG_DATA_HOME", world.home().join("a  b (c) 'é':,x"));
    world.define("a", &format!("image: {BUSYBOX_IMAGE}"));
    world.sh("a", "echo kept >~/file").ok();
    let home = world.show("a")["home"].as_str().unwrap().to_owned();
    assert!(home.contains("a  b (c) 'é':,x"), "{home}");
    assert_eq!(fs::read_to_string(format!("{home}/file")).unwrap(), "kept\n");

    world.run(&["stop", "a"]).ok();
    fs::remove_dir_all(world.runtime_dir().join("litterbox/boxes")).unwrap();
    assert_eq!(world.sh("a", "cat ~/file").ok(), "kept");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn pipelines_end() {
    let world = World::with_small_box("a");
    assert_eq!(world.host_sh("echo hi | litterbox enter a -- cat").ok(), "hi");
    assert_eq!(world.host_sh("yes | litterbox enter a -- head -1").ok(), "y");
    assert_eq!(world.host_sh("litterbox enter a -- yes | head -1").ok(), "y");
    assert_eq!(world.host_sh("litterbox enter a -- cat </dev/null").ok(), "");
    assert_eq!(world.host_sh("echo in >in; litterbox enter a -- cat <in >out; cat out").ok(), "in");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_standard_streams_stay_apart_and_can_be_reopened() {
    let world = World::with_small_box("a");
    let outcome = world.script("a", "cat /dev/stdin >/dev/stdout; echo err >/dev/stderr").run_with_input("\x01out\n");
    assert_eq!(outcome.ok(), "\x01out");
    assert_eq!(outcome.stderr, "err\n");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_hundred_megabytes_pass_unchanged() {
    let world = World::with_small_box("a");
    let mut bytes = vec![0; 100_000_000];
    fs::File::open("/dev/urandom").unwrap().read_exact(&mut bytes).unwrap();
    let outcome = world.litterbox(&["enter", "a", "--", "cat"]).run_with_input(bytes.clone());
    assert!(outcome.status.success(), "{}", outcome.stderr);
    assert_eq!(outcome.stdout_bytes.len(), bytes.len());
    assert!(outcome.stdout_bytes == bytes, "the bytes differ");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn signals_reach_the_command() {
    let world = World::with_small_box("a");
    for (signal, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::HUP, "HUP")] {
        let script = format!("trap 'echo got {name}; exit 7' {name}; echo ready; while :; do sleep 0.1; done");
        let command = world.script("a", &script).start();
        command.expect("ready");
        send_signal(command.pid(), signal);
        assert_eq!(command.finish().exits(7).stdout, format!("ready\ngot {name}\n"));
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_signalled_cli_ends_its_command_and_no_other() {
    let world = World::with_small_box("a");
    let mut other = world.script("a", "cat").start();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
        let command = world.script("a", "echo $$ >/tmp/pid; echo ready; exec sleep 1000").start();
        command.expect("ready");
        send_signal(command.pid(), signal);
        let outcome = command.finish();
        if signal != Signal::KILL {
            outcome.exits(128 + signal.as_raw());
        }
        wait_until("the command ends", || world.sh("a", "test ! -e /proc/$(cat /tmp/pid)").status.success());
    }
    assert!(!other.has_ended());
    other.send("still here\n");
    assert_eq!(other.finish().ok(), "still here");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn five_enter_a_stopped_box_at_once_and_outlive_the_first() {
    let world = World::with_box("a");
    world.run(&["stop", "a"]).ok();

    let script = format!("echo ready; read go; {AGENT_ANSWERS}");
    let mut shells: Vec<_> = (0..5).map(|_| world.script("a", &script).start()).collect();
    shells.iter().for_each(|shell| shell.expect("ready"));
    let command_line = |pid: u32| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let supervisor = world.supervisor_pid("a");
    wait_until("one supervisor is left", || {
        !world.processes().into_iter().any(|pid| pid != supervisor && command_line(pid) == command_line(supervisor))
    });

    drop(shells.remove(0));
    for mut shell in shells {
        shell.send("go\n");
        shell.finish().ok();
    }
    assert_eq!(world.supervisor_pid("a"), supervisor);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn five_enter_a_box_that_is_not_built_yet() {
    let world = World::new();
    world.define("a", &format!("image: {BUSYBOX_IMAGE}"));
    let shells: Vec<_> = (0..5).map(|number| world.script("a", &format!("touch /tmp/mark-{number}")).start()).collect();
    for shell in shells {
        shell.finish().ok();
    }
    assert_eq!(world.sh("a", "cd /tmp; echo mark-*").ok(), "mark-0 mark-1 mark-2 mark-3 mark-4");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_detached_program_keeps_the_box_and_its_agent_until_it_ends() {
    let world = World::new();
    world.define("a", "template: base\nstop_after: 1s");
    world.define("idle", &format!("image: {BUSYBOX_IMAGE}\nstop_after: 3s"));
    let editor = format!("until test -e ~/quit; do sleep 0.1; done; {AGENT_ANSWERS} && touch ~/answered");
    world.sh("a", &format!("setsid --fork sh -c '{editor}' </dev/null >/dev/null 2>&1")).ok();

    // The other box is the clock: it was left later, and waits longer.
    world.sh("idle", "true").ok();
    wait_until("the idle box stops", || world.show("idle")["state"] == "stopped");
    let shown = world.show("a");
    assert_eq!(shown["state"], "running");

    let supervisor = world.supervisor_pid("a");
    let home = std::path::Path::new(shown["home"].as_str().unwrap());
    fs::write(home.join("quit"), "").unwrap();
    wait_until("the box stops", || world.show("a")["state"] == "stopped");
    assert!(home.join("answered").exists());
    wait_until("the supervisor ends", || !is_alive(supervisor));
    world.sh("a", AGENT_ANSWERS).ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn orphans_are_reaped() {
    let world = World::with_small_box("a");
    let orphan = world.sh("a", "sleep 0.2 >/dev/null 2>&1 & echo $!").ok();
    wait_until("no zombie is left", || world.sh("a", &format!("test ! -e /proc/{orphan}")).status.success());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn enter_repairs_a_killed_supervisor_without_restarting_the_box() {
    let world = World::with_box("a");
    let editor = world.sh("a", "setsid sleep 1000 </dev/null >/dev/null 2>&1 & echo $!").ok();
    let supervisor = world.supervisor_pid("a");
    send_signal(supervisor, Signal::KILL);
    wait_until("the supervisor dies", || !is_alive(supervisor));

    assert_eq!(world.sh("a", &format!("cat /proc/{editor}/comm")).ok(), "sleep");
    assert_ne!(world.supervisor_pid("a"), supervisor);
    world.sh("a", AGENT_ANSWERS).ok();
    world.sh("a", "getent hosts www.example.test").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn enter_works_after_a_reboot() {
    let mut world = World::with_box("a");
    world.sh("a", "echo home >~/file; echo system | sudo tee /opt/file").ok();

    let supervisor = world.supervisor_pid("a");
    send_signal(supervisor, Signal::KILL);
    let container = world.container("a");
    world.command("podman").args(["stop", "--time", "0", &container]).run().ok();
    wait_until("all processes end", || {
        let processes = world.processes();
        processes.iter().for_each(|pid| send_signal(*pid, Signal::TERM));
        processes.is_empty()
    });
    fs::remove_dir_all(world.runtime_dir().join("litterbox")).unwrap();
    world.set_env("WAYLAND_DISPLAY", "wayland-7");

    assert_eq!(world.sh("a", "cat ~/file /opt/file").ok(), "home\nsystem");
    world.sh("a", AGENT_ANSWERS).ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_program_that_stays_behind_can_go_on_writing_and_one_that_nobody_reads_cannot() {
    let world = World::with_small_box("a");
    world.sh("a", "(for i in 1 2 3 4; do sleep 0.3; echo x; echo y >&2; done; touch finished) &").ok();
    wait_until("it has written all", || world.sh("a", "test -e finished").status.success());
    let writer = "echo a; until test -e gone; do sleep 0.1; done; sleep 1; echo b; sleep 2; echo c; touch past";
    world
        .host_sh(&format!(
            "litterbox enter a -- sh -c '{writer}' | {{ head -1; exec <&-; litterbox enter a -- touch gone; }}"
        ))
        .ok();
    world.sh("a", "test ! -e past").ok();
}
