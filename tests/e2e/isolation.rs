//! What a box cannot reach. Each probe also runs where it must succeed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::support::peer::Host;
use crate::support::web::{PAGE, WebServer, fetch_from_host_loopback};
use crate::support::{BUSYBOX_IMAGE, Outcome, Run, Terminal, World, wait_until};

fn as_root(world: &World, script: &str) -> Outcome {
    world.litterbox(&["enter", "a"]).args(world.as_root()).args(["sh", "-c", script]).run()
}

/// Runs a script in box `a`, as its user and as its root.
fn as_user_and_root(world: &World, script: &str) -> [Outcome; 2] {
    [world.sh("a", script), as_root(world, script)]
}

/// Asserts that a probe succeeds on the host, and in the box runs but fails.
#[track_caller]
fn only_the_host_can(world: &World, probe: &str) {
    world.host_sh(probe).ok();
    for outcome in as_user_and_root(world, probe) {
        assert!(matches!(outcome.status.code(), Some(1..125)), "{outcome}");
    }
}

fn connect_to(socket: &Path) -> String {
    let perl = "socket S, AF_UNIX, SOCK_STREAM, 0; connect S, pack_sockaddr_un $ARGV[0] or exit 1";
    format!("perl -MSocket -e '{perl}' {}", socket.display())
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_cannot_read_the_hosts_home() {
    let world = World::with_box("a");
    let secret = world.write(".ssh/host-only-secret", "secret");
    only_the_host_can(&world, &format!("cat {}", secret.display()));
    only_the_host_can(&world, &format!("cat /proc/[0-9]*/root{} | grep secret", secret.display()));

    let search = "find / -path /proc -prune -o -path /sys -prune -o -path /usr -prune -o -path /opt -prune -o -name 'host-only-*' -print 2>/dev/null; true";
    let control = world.sh("a", "touch ~/host-only-control && echo ~/host-only-control").ok();
    for outcome in as_user_and_root(&world, search) {
        assert_eq!(outcome.ok(), control);
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_cannot_see_the_hosts_environment() {
    let mut world = World::new();
    // Podman passes proxy variables on unless it is told not to.
    for name in ["API_TOKEN", "ftp_proxy", "SSH_AUTH_SOCK", "DISPLAY"] {
        world.set_env(name, "host-only-value");
    }
    world.add_box("a");
    only_the_host_can(&world, "env | grep 'host-only-[v]alue'");
    only_the_host_can(&world, "cat /proc/[0-9]*/environ | grep --text --quiet 'host-only-[v]alue'");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_cannot_reach_podman_or_the_control_socket() {
    let world = World::with_box("a");
    for socket in &["podman.sock", "boxes/a/control.sock"][usize::from(world.on_host)..] {
        // Any command that needs Podman's service starts it again.
        world.run(&["list"]).ok();
        only_the_host_can(&world, &connect_to(&world.runtime_dir().join("litterbox").join(socket)));
    }
    world.sh("a", &connect_to(Path::new("/run/litterbox/agent.sock"))).ok();

    let search = "find / -path /proc -prune -o -path /sys -prune -o -path /usr -prune -o -path /opt -prune -o -type s -print 2>/dev/null | sort";
    let sockets = as_root(&world, search).ok();
    let offered = [
        "/run/litterbox/agent.sock",
        "/run/litterbox/gate.sock",
        "/run/litterbox/guest.sock",
        "/run/litterbox/wayland.sock",
    ];
    assert!(sockets.contains(offered[0]) && sockets.lines().all(|socket| offered.contains(&socket)), "{sockets}");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_cannot_write_where_the_supervisor_listens() {
    let world = World::with_box("a");
    let shared = world.runtime_dir().join("litterbox/boxes/a/shared");
    std::fs::write(shared.join("from-host"), "").unwrap();
    world.sh("a", "test -e /run/litterbox/from-host").ok();
    for outcome in as_user_and_root(&world, "mount -o remount,rw /run/litterbox; touch /run/litterbox/from-box") {
        outcome.exits(1).says("Read-only");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_gets_no_descriptor_of_the_users() {
    let world = World::with_box("a");
    let file = world.write("redirected", "");
    let held = "stat -L -c %d:%i /proc/[0-9]*/fd/* 2>/dev/null";
    let identity = std::fs::metadata(&file).map(|file| format!("{}:{}", file.dev(), file.ino())).unwrap();
    let probe = format!("sh -c '{held} | grep -x {identity}' <redirected 2>>redirected 5<redirected");
    world.host_sh(&probe).ok();
    world.host_sh(&format!("litterbox enter a -- {probe}")).exits(1);
    world.host_sh(&format!("litterbox enter a {} {probe}", world.as_root().join(" "))).exits(1);

    let probe = format!("sh -c \"{held} | grep -x $(stat -L -c %d:%i /dev/stdin)\"");
    for (script, code) in [(probe.clone(), 0), (format!("litterbox enter a -- {probe}"), 1)] {
        assert_eq!(Terminal::start(world.command("sh").args(["-c", &script])).wait().code(), Some(code), "{script}");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_reaches_other_hosts_but_not_the_hosts_loopback() {
    let world = World::with_box("a");
    let host = Host::reserve();
    let _public = WebServer::on_peer(&world, &host);
    assert_eq!(world.sh("a", &format!("curl --silent --show-error http://{}/", host.name)).ok(), PAGE);

    let local = WebServer::on_loopback(&world);
    let probe = fetch_from_host_loopback(local.port);
    assert_eq!(world.host_sh(&probe).ok(), PAGE);
    for outcome in as_user_and_root(&world, &probe) {
        assert_eq!(outcome.ok(), "");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_cannot_reach_another_box() {
    let world = World::with_box("a");
    world.define("b", &format!("image: {BUSYBOX_IMAGE}"));
    let server = world.script("b", "echo b >~/index.html; echo ready; exec busybox httpd -f -p 8123 -h ~").start();
    server.expect("ready");

    let addresses = world.sh("b", "busybox ip -4 -o address | awk '{ print $4 }' | cut -d / -f 1").ok();
    assert!(addresses.lines().count() > 1, "{addresses}");
    for address in addresses.lines() {
        let url = format!("http://{address}:8123/");
        wait_until("b serves itself", || world.sh("b", &format!("busybox wget -q -O - {url}")).stdout == "b\n");
        for outcome in as_user_and_root(&world, &format!("curl --silent --max-time 2 {url}")) {
            assert!(matches!(outcome.status.code(), Some(7 | 28)), "{outcome}");
        }
    }

    let home = world.show("b")["home"].as_str().unwrap().to_owned();
    only_the_host_can(&world, &format!("cat {home}/index.html"));
    only_the_host_can(&world, &connect_to(&world.runtime_dir().join("litterbox/boxes/b/shared/agent.sock")));
    only_the_host_can(&world, "pgrep --full 'httpd -f -p 812[3]'");
}
