//! A box that is served over one byte stream, and a supervisor whose gates never wait for its other work.

use std::io::Read;
use std::net::TcpStream;
use std::process::Stdio;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::web::free_loopback_port;
use crate::support::{AGENT_ANSWERS, BUSYBOX_IMAGE, Run, World, wait_until};

fn multiplexed_box(definition: &str) -> World {
    let mut world = World::new();
    world.set_env("LITTERBOX_CHANNEL", "multiplexed");
    world.define("a", definition);
    world
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_multiplexed_box_shares_no_pipe_with_the_host_and_a_stalled_command_or_port_holds_up_nothing() {
    let port = free_loopback_port();
    let world = multiplexed_box(&format!("image: {BUSYBOX_IMAGE}\nports: ['3000:{port}']"));
    world.sh("a", "head -c 50000000 /dev/zero >large && echo small >index.html && httpd -p 127.0.0.1:3000").ok();

    let script = "out=$(readlink /proc/$$/fd/1); echo $out >pipe.new && mv pipe.new pipe; cat large; touch written";
    let mut unread = world.script("a", script).stdout(Stdio::piped()).spawn().unwrap();
    let mut download = TcpStream::connect(("127.0.0.1", port)).unwrap();
    std::io::Write::write_all(&mut download, b"GET /large HTTP/1.0\r\n\r\n").unwrap();
    download.read_exact(&mut [0; 4]).unwrap();
    wait_until("the command writes", || world.sh("a", "test -e pipe").status.success());
    let ours = std::fs::read_dir(format!("/proc/{}/fd", unread.id())).unwrap();
    let ours: Vec<_> = ours.flat_map(|fd| std::fs::read_link(fd?.path())).collect();
    let its = world.sh("a", "cat pipe").ok();
    assert!(its.starts_with("pipe:") && ours.len() > 3 && !ours.contains(&its.into()));

    assert_eq!(world.sh("a", "cat large").stdout.len(), 50_000_000);
    assert_eq!(world.host_sh(&format!("curl -sS http://localhost:{port}/")).ok(), "small");
    world.sh("a", "test ! -e written").ok();
    assert_eq!(std::io::copy(&mut unread.stdout.take().unwrap(), &mut std::io::sink()).unwrap(), 50_000_000);
    assert!(unread.wait().unwrap().success());
    assert!(std::io::copy(&mut download, &mut std::io::sink()).unwrap() > 50_000_000);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_multiplexed_box_stays_until_a_slow_reader_has_the_last_output() {
    let world = multiplexed_box(&format!("image: {BUSYBOX_IMAGE}\nstop_after: 1s"));
    world.sh("a", "true").ok();
    let slowly = "litterbox enter a -- head -c 1500000 /dev/zero | { sleep 5; wc -c; }";
    assert_eq!(world.host_sh(slowly).ok(), "1500000");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_agent_answers_while_the_firewall_is_being_loaded() {
    let mut world = World::new();
    let held = world.home().join("held").display().to_string();
    let wait = format!("if [ -e {held} ]; then : >{held}.now; while [ -e {held} ]; do sleep 0.1; done; fi");
    world.add_program("nft", &format!("{wait}\nexec /usr/sbin/nft \"$@\""));
    world.run(&["enter", "a", "--create", "--", "true"]).ok();
    let in_box = world.home().join(".local/share/litterbox/homes/a");
    let ask = format!("touch ready; until test -e ask; do sleep 0.1; done; {AGENT_ANSWERS}");
    let mut asking = world.script("a", &ask).spawn().unwrap();
    wait_until("the command runs", || in_box.join("ready").exists());

    world.write("held", "");
    let mut change = world.litterbox(&["net", "a", "mode", "allowlist"]).spawn().unwrap();
    wait_until("nft is held", || world.home().join("held.now").exists());
    std::fs::write(in_box.join("ask"), "").unwrap();
    wait_until("the agent has answered", || asking.try_wait().unwrap().is_some());
    assert!(asking.wait().unwrap().success() && change.try_wait().unwrap().is_none());
    std::fs::remove_file(held).unwrap();
    assert!(change.wait().unwrap().success());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn more_connections_than_a_multiplexed_link_has_streams_end_no_command() {
    let ports: Vec<u16> = (0..9).map(|_| free_loopback_port()).collect();
    let published: Vec<String> = ports.iter().map(|port| format!("3000:{port}")).collect();
    let world = multiplexed_box(&format!("image: {BUSYBOX_IMAGE}\nports: {published:?}"));
    let mut command = world.script("a", "httpd -p 127.0.0.1:3000; echo ready; read -r word; echo $word").start();
    command.expect("ready");
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let connect = |port: &u16| TcpStream::connect(("127.0.0.1", *port)).unwrap();
    let _held: Vec<TcpStream> = ports.iter().cycle().take(9 * 480).map(connect).collect();
    // The guest has a thread for each connection.
    world.sh("a", "until test $(ls /proc/1/task | wc -l) -gt 2048; do sleep 0.1; done; sleep 5").ok();
    command.send("alive\n");
    command.expect("alive");
}
