//! The agent and the queue, with real ssh and git, answered from a host terminal.

use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use rustix::process::Signal;

use crate::support::requests::{PASSPHRASE, sign};
use crate::support::sshd::Sshd;
use crate::support::{PATIENCE, Run, Terminal, World, is_alive, send_signal, wait_until};

const FOR_A_WHILE: &[&str] = &["approve", "--for", "15m"];

fn keeper_pid(world: &World) -> u32 {
    let socket = UnixStream::connect(world.runtime_dir().join("litterbox/keeper.sock")).unwrap();
    rustix::net::sockopt::socket_peercred(&socket).unwrap().pid.as_raw_pid().try_into().unwrap()
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn without_a_desktop_a_push_is_answered_from_a_host_terminal() {
    let world = World::with_key();
    let sshd = Sshd::known(&world);
    let push = world.script("myproj", &format!("export GIT_SSH_COMMAND=ssh; {{ {}; }} 2>&1", sshd.push("one"))).start();
    let request = world.request();
    assert_eq!(request.summary, format!("myproj wants to log in as {} to {} with key work", sshd.user, sshd.host));
    assert_eq!((&request.json["box"], &request.json["kind"]), (&"myproj".into(), &"login".into()));
    crate::support::desktop::read_the_prompt();
    world.run(&["approve", &request.id]).ok();
    push.finish().says(&format!("litterbox approve {}", request.id)).ok();
    assert_eq!(sshd.newest_commit(&world), "one");

    world.answering("myproj", &sshd.push("two"), &["deny"]).1.fails();
    assert_eq!(sshd.newest_commit(&world), "one");
    let log = world.log("myproj");
    assert!(log.contains("allowed") && log.contains("denied") && log.contains(&request.summary), "{log}");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_grant_covers_no_other_box_key_host_or_purpose() {
    let world = World::with_key();
    world.add_box_with_key("other");
    world.run(&["keys", "generate", "spare", "--no-passphrase"]).ok();
    let (sshd, elsewhere) = (Sshd::known(&world), Sshd::known(&world));
    let (grant, login) = world.answering("myproj", &sshd.login(), FOR_A_WHILE);
    login.ok();
    world.sh("myproj", &format!("for i in 1 2 3; do {} || exit; done", sshd.login())).ok();
    assert!(world.run(&["grants"]).ok().contains(&sshd.host));

    world.answering("other", &sshd.login(), &["deny"]).1.fails();
    world.answering("myproj", &elsewhere.login(), &["deny"]).1.fails();
    world.answering("myproj", &sign("git"), FOR_A_WHILE).1.ok();
    world.sh("myproj", &format!("for i in $(seq 20); do {} || exit; done", sign("git"))).ok();
    world.answering("myproj", &sign("file"), &["deny"]).1.fails();
    world.run(&["keys", "attach", "spare", "myproj"]).ok();
    world.answering("myproj", &sign("git").replace("head", "tail"), &["deny"]).1.fails();

    world.run(&["keys", "detach", "spare"]).ok();
    world.run(&["revoke", &grant.id]).ok();
    world.answering("myproj", &sshd.login(), &["deny"]).1.fails();
    world.run(&["delete", "myproj", "--yes"]).ok();
    assert_eq!(world.run(&["grants", "--json"]).json(), serde_json::json!([]));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn what_the_box_knows_names_no_host() {
    let world = World::with_key();
    let sshd = Sshd::start(&world);
    let fingerprint = world.host_sh(&format!("ssh-keygen -lf {}/key.pub | cut -d ' ' -f 2", sshd.host)).ok();
    let login = sshd.login().replacen("ssh", "ssh -o StrictHostKeyChecking=accept-new -o HostKeyAlias=github.com", 1);
    let (request, login) = world.answering("myproj", &login, &["approve"]);
    assert!(request.summary.contains(&format!("to unknown host {} with", fingerprint.trim())), "{}", request.summary);
    login.ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_forwarded_request_is_unverified_and_gets_no_grant() {
    let world = World::with_key();
    let sshd = Sshd::known(&world);
    world.answering("myproj", &sshd.login(), FOR_A_WHILE).1.ok();
    let hop = sshd.login().replacen("ssh", "ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null", 1);
    let onward = world.script("myproj", &format!("ssh -A {}@{} '{hop}'", sshd.user, sshd.host)).start();
    let request = world.request();
    assert!(request.summary.contains("unverified destination"), "{}", request.summary);
    world.litterbox(FOR_A_WHILE).arg(&request.id).run().fails().says("only once");
    world.run(&["approve", &request.id]).ok();
    onward.finish().ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn five_terminals_share_one_unlock_which_outlives_the_first_and_the_supervisor() {
    let world = World::with_locked_key();
    world.add_box_with_key("other");
    world.run(&["stop", "myproj"]).ok();
    let script = format!("while {} >/dev/null; do echo signed-$((n += 1)); read line; done", sign("git"));
    let mut terminals: Vec<Terminal> = (0..5).map(|_| Terminal::start(&world.script("myproj", &script))).collect();
    let first = world.requests(5).remove(0);
    world.run(&["approve", &first.id]).fails().says("--passphrase-stdin");
    world
        .litterbox(&["approve", &first.id, "--passphrase-stdin"])
        .run_with_input("no")
        .fails()
        .says("wrong passphrase");
    let mut approve = Terminal::start(&world.litterbox(&["approve", &first.id, "--for", "15m"]));
    approve.type_secret("Passphrase for key work", PASSPHRASE);
    assert!(approve.wait().success());
    terminals.iter_mut().for_each(|terminal| terminal.expect("signed-1"));

    send_signal(terminals.remove(0).pid(), Signal::KILL);
    for terminal in &mut terminals {
        terminal.send("\n");
        terminal.expect("signed-2");
    }
    let supervisor = world.supervisor_pid("myproj");
    send_signal(supervisor, Signal::KILL);
    wait_until("the supervisor's end", || !is_alive(supervisor));
    world.sh("myproj", &sign("git")).ok();
    world.answering("other", &sign("git"), &["approve"]).1.ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_keeper_cannot_be_inspected_and_its_crash_denies() {
    let world = World::with_key();
    let waiting = world.script("myproj", &sign("git")).start();
    let old = world.request();
    let keeper = keeper_pid(&world);
    assert_eq!(std::fs::metadata(format!("/proc/{keeper}/mem")).unwrap().uid(), 0, "the keeper is dumpable");
    send_signal(keeper, Signal::KILL);
    waiting.finish().fails();

    let waiting = world.script("myproj", &sign("git")).start();
    let new = world.request();
    world.run(&["approve", &old.id]).fails().says("not waiting");
    world.run(&["approve", &new.id]).ok();
    waiting.finish().ok();
    let keeper = keeper_pid(&world);
    world.run(&["stop", "myproj"]).ok();
    wait_until("the idle keeper's exit", || !is_alive(keeper));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn no_approval_is_read_from_a_terminal_that_a_box_draws_on() {
    let world = World::with_key();
    let script = format!(
        "litterbox enter myproj -- sh -c '{}' </dev/null & read id </dev/tty; litterbox approve $id; echo status=$?; wait",
        sign("git")
    );
    let mut terminal = Terminal::start(world.command("sh").args(["-c", &script]));
    let request = world.request();
    terminal.send(&format!("{}\n", request.id));
    terminal.expect("a box is using this terminal");
    terminal.expect("status=1");
    assert_eq!(world.request().id, request.id);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_flood_is_bounded_and_starves_no_other_box() {
    let world = World::with_key();
    world.add_box_with_key("other");
    let one = sign("git").replace("$$", "$i");
    let flood = world.script("myproj", &format!("for i in $(seq 40); do ({one} || echo refused) & done; wait")).start();
    flood.expect(&"refused\n".repeat(8));
    world.requests(32);
    let other = world.script("other", &sign("git")).start();
    world.requests(33);
    world.run(&["deny", "--all", "myproj"]).ok();
    assert_eq!(flood.finish().stdout, "refused\n".repeat(40));
    world.run(&["approve", &world.request().id]).ok();
    other.finish().ok();
}

fn string(bytes: &[u8]) -> Vec<u8> {
    [&u32::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat()
}

fn exchange(agent: &mut UnixStream, body: &[u8]) -> Vec<u8> {
    agent.write_all(&string(body)).unwrap();
    let mut length = [0; 4];
    agent.read_exact(&mut length).unwrap();
    let mut response = vec![0; u32::from_be_bytes(length) as usize];
    agent.read_exact(&mut response).unwrap();
    response
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn bad_agent_messages_are_refused_without_a_prompt() {
    let world = World::with_key();
    let supervisor = world.supervisor_pid("myproj");
    let in_box = world.sh("myproj", "printf %s \"${SSH_AUTH_SOCK#/run/litterbox/}\"").ok();
    let connect = || {
        let agent =
            UnixStream::connect(world.runtime_dir().join("litterbox/boxes/myproj/shared").join(&in_box)).unwrap();
        agent.set_read_timeout(Some(PATIENCE)).unwrap();
        agent
    };
    let mut agent = connect();
    let listing = exchange(&mut agent, &[11]);
    let key = &listing[5..listing.len() - string(b"work").len()];
    let sign_raw = [&[13], key, &string(b"neither a login nor a signature"), &[0; 4]].concat();
    let unknown_extension = [vec![27], string(b"query")].concat();
    for body in [&[][..], &[17], &[19], &[22], &[11, 0], &[13, 255, 255, 255, 255], &unknown_extension, &sign_raw] {
        assert_eq!(exchange(&mut agent, body), [5], "{body:?}");
    }
    let stalled: Vec<UnixStream> = (0..20).map(|_| connect()).collect();
    stalled.iter().for_each(|mut stream| stream.write_all(&[0, 0, 100, 0, 13]).unwrap());
    let mut oversized = connect();
    oversized.write_all(&[255; 4]).unwrap();
    assert_eq!(oversized.read(&mut [0]).unwrap(), 0);
    assert_eq!(exchange(&mut agent, &[11]), listing);
    assert_eq!((&stalled[0]).read(&mut [0]).unwrap(), 0);
    assert!(is_alive(supervisor) && !world.runtime_dir().join("litterbox/keeper.sock").exists());
}
