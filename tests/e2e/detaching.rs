//! Sessions that outlast terminals: `enter --detach`, `attach`, `ps` and `wait`, and what the log and desktop say.

use rustix::process::Signal;

use crate::support::desktop::Desktop;
use crate::support::project::Project;
use crate::support::{BASE_IMAGE, Run, Terminal, World, is_alive, send_signal, wait_until};

const KEY: &str = "\x1d";

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_session_outlasts_its_terminal_and_the_supervisor_and_its_result_outlasts_the_box() {
    let world = World::with_small_box("a");
    let id = world
        .detach("a", "seq 500; stty size; read line; echo \"got $line\"; until [ -e go ]; do sleep 0.1; done; exit 7");
    assert_eq!(id, "1");
    let mut first = Terminal::start(&world.litterbox(&["attach", "a"]));
    first.shows("24 80");
    assert!(first.screen().contains("\n1\r\n2\r\n3\r\n"));
    world.until_session("a", "attached");
    first.hang_up();
    first.wait();

    let supervisor = world.supervisor_pid("a");
    send_signal(supervisor, Signal::KILL);
    wait_until("the supervisor has ended", || !is_alive(supervisor));
    let mut second = Terminal::start(&world.litterbox(&["attach", "a", "1"]));
    second.shows("24 80");
    // With no detach key set, each key is the program's.
    second.send(&format!("a{KEY}b\r"));
    second.shows("got ab");
    send_signal(second.pid(), Signal::TERM);
    assert_eq!(second.wait().code(), Some(143));
    assert!(second.has_initial_modes());

    let waiting = world.litterbox(&["wait", "a"]).start();
    assert!(world.run(&["attach", "a"]).ok().starts_with("1\n2\n"));
    world.sh("a", "touch go").ok();
    waiting.finish().exits(7);
    world.run(&["stop", "a"]).ok();
    world.run(&["wait", "a", "1"]).exits(7);
    world.run(&["attach", "a"]).exits(7).prints("499\n500\n24 80\n").says("ended with status 7");
    let listed = &world.run(&["ps", "--json"]).json()[0];
    assert_eq!((&listed["state"], &listed["status"], &listed["waiting"]), (&"exited".into(), &7.into(), &false.into()));
    assert_eq!(world.run(&["list", "--json"]).json()[0]["state"], "stopped");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_command_that_cannot_start_or_is_cut_off_is_no_success() {
    let world = World::with_small_box("a");
    world.run(&["enter", "a", "--detach", "--", "no-such"]).exits(127).says("command not found");
    world.run(&["enter", "a", "--detach", "-w", "/none", "--", "true"]).exits(125).says("no directory");
    world.run(&["wait", "a"]).exits(125).says("has no session");
    world.run(&["attach", "a", "9"]).exits(125).says("has no session 9");

    let id = world.detach("a", "echo before; sleep 999");
    let waiting = world.litterbox(&["wait", "a", &id]).start();
    wait_until("its output", || world.run(&["attach", "a", &id]).ok() == "before");
    world.run(&["stop", "a"]).ok();
    waiting.finish().exits(125).says("stopped before its session");
    world.run(&["attach", "a", &id]).exits(125).prints("before");

    let id = world.detach("a", "sleep 999");
    world.host_sh(&format!("podman kill {}", world.container("a"))).ok();
    world.run(&["wait", "a", &id]).exits(125).says("stopped before its session");

    let ids = ["exit 3", "sleep 2"].map(|script| world.detach("a", script));
    wait_until("the first has failed", || world.run(&["ps"]).ok().contains("exited 3"));
    world.run(&["wait", "a"]).exits(3).says(&format!("Session {} of a", ids[0]));
    world.run(&["wait", "a"]).ok();
    world
        .host_sh("echo text | (sleep 0.5; litterbox enter a --detach -- true)")
        .exits(0)
        .says("does not read this input");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_detach_key_leaves_a_terminal_takes_over_and_one_that_stalls_holds_nothing_up() {
    let world = World::with_small_box("a");
    world.configure("detach_key: ctrl-]");
    let mut plain = Terminal::start(&world.script("a", "echo ready; head -n 1 | od -c"));
    plain.expect("ready");
    plain.send(&format!("{KEY}\r"));
    plain.expect("035");

    world.run(&["enter", "a", "--detach"]).ok();
    let attach = || {
        let mut terminal = Terminal::start(&world.litterbox(&["attach", "a"]));
        terminal.shows("$");
        terminal
    };
    for spelling in [KEY, "\x1b[93;5u"] {
        let mut terminal = attach();
        terminal.send(spelling);
        assert!(terminal.wait().success() && terminal.has_initial_modes() && terminal.screen().contains("goes on"));
    }
    let (mut first, mut second) = (attach(), attach());
    first.expect("another terminal has attached");
    second.resize(30, 100);
    second.send("until [ \"$(stty size)\" = '30 100' ]; do :; done; seq 300000; touch done; echo the''end\r");
    // Nothing reads this terminal meanwhile.
    wait_until("the command goes on", || world.sh("a", "test -e done").status.success());
    second.shows("theend");
    second.send("exit 4\r");
    assert_eq!(second.wait().code(), Some(4));
    let kept = world.run(&["attach", "a"]).stdout;
    assert!(kept.contains("300000\n") && (100_000..2 << 20).contains(&kept.len()));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_detached_program_gets_its_answers_and_no_replay_passes_the_filter_by() {
    let world = World::with_small_box("a");
    let hostile = r"printf '\033]52;c;aGk=\007\033[21t\033[31mred\033[m'";
    world.detach(
        "a",
        &format!(r"stty -icanon -echo; printf 'ab\033[6n'; head -c 6 | tr '\033' E; {hostile}; read _; {hostile}"),
    );
    let mut terminal = Terminal::start(&world.litterbox(&["attach", "a"]));
    wait_until("the answer", || terminal.view().contains("red"));
    terminal.send("\n");
    terminal.wait();
    assert!(!["]52", "[21t"].iter().any(|it| terminal.screen().contains(it)));

    world.detach("a", r"stty -icanon -echo; printf 'ab\033[6n'; head -c 6 | tr '\033' E");
    world.run(&["wait", "a"]).ok();
    assert_eq!(world.run(&["attach", "a"]).ok(), "abE[1;3R");
    // A box can send any bytes as what a session has left.
    let forged =
        serde_json::json!({"version": 1, "text": "\x1b]52;c;aGk=\x07\x1b[6n\x1b]11;?\x07\x1b[2;3r\x1b[31mred"});
    world.write(".local/share/litterbox/boxes/a/sessions/2.json", forged.to_string());
    let mut terminal = Terminal::start(&world.litterbox(&["attach", "a", "2"]));
    terminal.wait();
    assert!(terminal.screen().starts_with("\x1b[31mred\x1b[0m"), "{:?}", terminal.screen());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_bell_a_pause_and_an_end_each_raise_one_notification_with_none_of_the_boxs_text() {
    let mut world = World::new();
    let desktop = Desktop::with_mako(&mut world);
    let scripts = [
        ("quiet", "echo '<b>working</b>'; sleep 999"),
        ("bell", r"while :; do printf '<b>ring</b>\a'; sleep 0.2; done"),
        ("ends", r"printf '<b>done</b>\a'; exit 3"),
        ("silent", "sleep 999"),
        ("computes", "echo compiling; while :; do :; done"),
    ];
    world.define("quiet", &format!("image: {}", crate::support::BUSYBOX_IMAGE));
    world.sh("quiet", "true").ok();
    world.run(&["fork", "quiet", "bell", "ends", "silent", "computes"]).ok();
    scripts.iter().rev().for_each(|(name, script)| drop(world.detach(name, script)));
    world.until_session("quiet", "quiet");
    world.until_session("silent", "running");
    world.until_session("computes", "working");
    world.run(&["stop", "computes"]).ok();
    let expected = ["quiet has gone quiet", "bell has rung the bell", "ends has failed with status 3"];
    wait_until("three notifications", || desktop.notifications(&world).len() >= 3);
    let shown = desktop.notifications(&world);
    for (name, what) in expected.map(|it| it.split_once(' ').unwrap()) {
        assert!(
            shown.iter().any(|(_, it)| it.contains(&format!("Litterbox: {name}")) && it.contains(what)),
            "{shown:?}"
        );
    }
    assert!(shown.len() == 3 && !format!("{shown:?}").contains("b>"), "{shown:?}");

    desktop.dismiss(&world);
    let mut terminal = Terminal::start(&world.litterbox(&["attach", "bell"]));
    world.until_session("bell", "attached");
    terminal.hang_up();
    desktop.notification(&world, "has rung the bell");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_cannot_make_up_a_session_or_end_one_twice() {
    let world = World::with_box("a");
    world.detach("a", "sleep 999");
    let report = |id: u32, state: &str| {
        let json = format!(
            r#"{{"Session":{{"id":{id},"pid":1,"state":{state},"was_seen":false,"programs":["\u001b[2J"],"transcript_bytes":0}}}}"#
        );
        let send = r#"use IO::Socket::UNIX; $s = IO::Socket::UNIX->new("/run/litterbox/gate.sock");
            print $s pack("N/a*", $ARGV[0]); read $s, $reply, 8 or die"#;
        world.run(&["enter", "a", "--", "perl", "-e", send, &json]).ok();
    };
    for (id, state) in [(2, r#""bell""#), (1, r#"{"exited":5}"#), (1, r#""working""#), (1, r#"{"exited":0}"#)] {
        report(id, state);
    }
    let listed = world.run(&["ps", "--json"]).json();
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["status"]), (1, &5.into()));
    assert_eq!(world.log("a").matches(r"in session 1: \u{1b}[2J").count(), 1);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_log_tells_what_ran_and_what_changed() {
    let project = Project::new("echo old >gone; git add .; git commit -qm second");
    project.try_inside("echo one >first; exit 3").exits(3);
    project.world.log("b");
    let night =
        "cd ~+; sleep 2.5; echo new >added; echo more >>f; rm gone; git add -A; git commit -qm 'Fix the basket'";
    let mut start = project.world.litterbox(&["enter", "--detach", "--", "bash", "-ec", night]);
    start.current_dir(project.world.home().join("p")).run().ok();
    project.run("wait 1").ok();
    project.run("apply --yes").ok();
    let log = project.world.log("b");
    let mut lines = log.lines().map(|line| line.split_whitespace().skip(1).collect::<Vec<_>>().join(" "));
    let expected = [
        "command started sh -c 'set -e; echo one >first; exit 3'",
        "command ended exited 3 after",
        "files added first",
        "session started 1: bash -ec",
        "program started in session 1: sleep 2.5",
        "session exited 1 exited 0 after",
        "git committed",
        "files added added",
        "files changed f",
        "files deleted gone",
        "files applied",
    ];
    assert!(expected.iter().all(|start| lines.any(|line| line.starts_with(start))), "{log}");
    assert_eq!(log.matches("first\n").count(), 1, "{log}");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn risky_files_of_a_detached_session_in_a_shared_project_are_reported_however_it_ends() {
    let mut project = Project::with("", &format!("image: {BASE_IMAGE}\nproject: {{path: ~/p, mode: shared}}"));
    let (desktop, world) = (Desktop::with_mako(&mut project.world), &project.world);
    let start = |script: &str| world.detach("b", &format!("cd {}/p; {script}", world.home().display()));
    let plant = |directory: &str| {
        start(&format!("mkdir {directory}; echo 'curl evil' >{directory}/.envrc; sleep 999"));
        wait_until("the file", || world.home().join("p").join(directory).join(".envrc").exists());
    };
    let notified = |text: &str| {
        desktop.notification(world, text);
        desktop.dismiss(world);
    };
    start("echo more >>f; mkdir ended; echo 'curl evil' >ended/.envrc");
    notified("changed risky files");
    project.run("wait").exits(0).says("risky files appeared").says("ended/.envrc");
    plant("running");
    let log = project.run("log");
    assert!(!log.prints("risky     ended/.envrc").says("running/.envrc").stderr.contains("ended/"));

    start("chmod 0 .");
    notified("could not be checked");
    world.host_sh("chmod 755 p").ok();

    plant("killed");
    world.host_sh(&format!("podman kill {}", world.container("b"))).ok();
    notified("changed risky files");
    world.sh("b", "true").exits(0).says("killed/.envrc");

    plant("deleted");
    world.define("b", &format!("image: {BASE_IMAGE}\nproject: {{path: ~/p}}"));
    project.run("delete b --yes").exits(0).says("still running").says("deleted/.envrc");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn no_box_holds_off_the_detach_key_or_has_the_host_write_out_its_sparse_files() {
    let project = Project::new("");
    let world = &project.world;
    world.configure("detach_key: ctrl-]");
    world.detach(
        "b",
        &format!(r"truncate -s 300M {}/p/sparse; stty raw -echo; printf 'deaf\a'; sleep 999", world.home().display()),
    );
    wait_until("the change is logged", || {
        world.host_sh("grep -r sparse .local/state --include='*.changes'").status.success()
    });
    world.host_sh("test $(du -sm .local/share/litterbox/projects/b | cut -f 1) -lt 20").ok();

    let mut terminal = Terminal::start(&world.litterbox(&["attach", "b"]));
    terminal.shows("deaf");
    (0..200).for_each(|_| terminal.send(&"x".repeat(2000)));
    terminal.send(KEY);
    assert!(terminal.wait().success());

    let mut snapshot = Terminal::start(&world.litterbox(&["snapshot", "b"]));
    snapshot.shows("and ends them. Go on?");
    snapshot.send("\r");
    assert!(!snapshot.wait().success() && world.run(&["ps", "--json"]).json()[0]["status"].is_null());

    let lock = std::fs::File::open(world.home().join(".local/share/litterbox/projects/.b.lock")).unwrap();
    lock.lock().unwrap();
    project.run("log").exits(0).prints("sparse").says("another command is at work");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_runs_64_sessions_and_the_last_50_that_have_ended_are_kept() {
    let world = World::with_small_box("a");
    (0..64).for_each(|_| drop(world.detach("a", "until [ -e go ]; do sleep 1; done; echo done")));
    world.run(&["enter", "a", "--detach", "--", "true"]).exits(125).says("64 detached sessions");
    world.sh("a", "touch go").ok();
    world.run(&["wait", "a"]).ok();
    // The box frees a place only when the host has answered its last report.
    wait_until("a place is free", || world.run(&["enter", "a", "--detach", "--", "sleep", "99"]).status.success());
    assert_eq!(world.run(&["ps", "--json"]).json().as_array().unwrap().len(), 51);
    assert_eq!(world.host_sh("grep -l done .local/share/litterbox/boxes/a/sessions/[0-9]* | wc -l").ok(), "50");
}
