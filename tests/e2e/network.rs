//! What a box reaches in each network mode.

use std::collections::BTreeSet;
use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use rustix::process::Signal;

use crate::support::peer::{self, PRIVATE_ADDRESS};
use crate::support::site::Site;
use crate::support::sshd::Sshd;
use crate::support::web::{PAGE, WebServer};
use crate::support::{BASE_IMAGE, Run, World, is_alive, send_signal, wait_until};

const ALL_CLIENTS: &str = "curl\ngit\nssh\npython\nnode";
const BUSYBOX: &str = "/host/usr/bin/busybox";

/// Defines the box `a`, with the site's files and the test host's programs.
fn define(world: &World, site: &Site, more: &str) -> std::path::PathBuf {
    world.write(format!("{}/clients.sh", site.name), include_str!("support/clients.sh"));
    let mut mounts = format!("{{source: ~/{}, target: /site}}, {{source: /usr, target: /host/usr}}", site.name);
    // Debian's Node keeps parts of itself there.
    if fs::exists("/usr/share/nodejs").unwrap() {
        mounts += ", {source: /usr/share/nodejs, target: /usr/share/nodejs}";
    }
    world.define("a", &format!("image: {BASE_IMAGE}\nmounts: [{mounts}]\n{more}"))
}

fn net(world: &World, words: &str) {
    world.litterbox(&["net", "a"]).args(words.split(' ')).run().ok();
}

/// Whether curl gets the page.
fn reaches(world: &World, arguments: &str) -> bool {
    world.sh("a", &format!("curl -sk {arguments}; true")).ok() == PAGE
}

fn udp_echoes(world: &World, site: &Site) -> bool {
    let script = format!("exec 3<>/dev/udp/{}/7 && echo hello >&3 && timeout 2 head -c 5 <&3; true", site.address);
    world.run(&["enter", "a", "--", "bash", "-c", &script]).ok() == "hello"
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn every_client_follows_each_mode_as_user_and_as_root() {
    let world = World::new();
    let (site, sshd) = (Site::start(&world), Sshd::start(&world));
    define(&world, &site, "");
    let key = world.sh("a", "ssh-keygen -q -t ed25519 -N '' -f key && cat key.pub").ok();
    fs::write(sshd.dir.join("authorized"), key).unwrap();
    let clients = format!("sh /site/clients.sh {} {}@{}", site.name, sshd.user, sshd.host);
    let expect = |mode: &str, reached: &str| {
        for running in ["", world.sudo()].map(|sudo| world.script("a", &format!("{sudo}{clients}")).start()) {
            assert_eq!(running.finish().ok(), reached, "in {mode}");
        }
    };
    expect("open", ALL_CLIENTS);
    world.sh("a", "touch /run/user/1000/same-start").ok();
    net(&world, "mode allowlist");
    expect("an empty allowlist", "");
    net(&world, &format!("allow {}:443 {}", site.name, sshd.host));
    expect("allowlist", ALL_CLIENTS);
    net(&world, "mode none");
    expect("none", "");
    net(&world, "mode ask");
    expect("ask", ALL_CLIENTS);
    net(&world, "mode open");
    assert!(reaches(&world, &site.address.to_string()));
    world.sh("a", "test -e /run/user/1000/same-start").ok();

    let local = WebServer::on_loopback(&world);
    let on_host = format!("127.0.0.1:{}", local.port);
    world.run(&["net", "a", "mode", "host"]).fails().says("--dangerous");
    world.run(&["net", "a", "mode", "host", "--dangerous"]).exits(0).says("next start");
    assert!(!reaches(&world, &on_host));
    world.run(&["stop", "a"]).ok();
    expect("host", ALL_CLIENTS);
    assert!(reaches(&world, &on_host));
    world.run(&["net", "a", "mode", "none"]).fails().says("litterbox stop a");
    world.run(&["stop", "a"]).ok();
    assert!(!reaches(&world, &on_host) && !reaches(&world, &site.name));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn only_the_allowed_name_gets_through_and_root_cannot_change_that() {
    let world = World::new();
    let site = Site::start(&world);
    let (Site { name, address, .. }, (port, servers)) = (&site, site.also_in_private(&world));
    let (private, moving) = (format!("{PRIVATE_ADDRESS}:{port}"), format!("moving.{name}"));
    define(&world, &site, "");
    let lift = format!(
        "for change in 'rule flush' 'route flush table all' 'link set lo down' 'address add 203.0.113.251/32 dev lo'; do
             {}{BUSYBOX} ip $change 2>&1 | grep -c -m 1 'not permitted'
         done | tail -n 2", world.sudo()
    );
    assert!(reaches(&world, &address.to_string()) && udp_echoes(&world, &site));
    assert_eq!(world.sh("a", &lift).ok(), "1\n1");
    assert!(!reaches(&world, &private));
    net(&world, &format!("allow {private}"));
    assert!(reaches(&world, &private));
    net(&world, &format!("allow {private} --remove"));
    assert!(!reaches(&world, &private));

    net(&world, "mode allowlist");
    net(&world, &format!("allow {name} *.{name}"));
    assert_eq!(world.sh("a", &lift).ok(), "1\n1");
    assert!(reaches(&world, name) && reaches(&world, &format!("https://{name}")));
    assert!(!reaches(&world, &address.to_string()) && !udp_echoes(&world, &site));
    assert!(!reaches(&world, &format!("-H 'Host: other.example.test' {name}")));
    assert!(!reaches(&world, &format!("--connect-to ::{name}: https://other.example.test")));

    let unlisted = format!("unlisted-{name}");
    world.sh("a", &format!("curl -s {unlisted}; sleep 0.2")).says(&format!("litterbox net a allow {unlisted}"));
    assert!(world.log("a").contains(&format!("{unlisted}:80")));
    peer::point(&moving, *address);
    assert!(peer::was_looked_up(&moving) && !peer::was_looked_up(&unlisted));

    let moving_url = format!("{moving}:{port}");
    assert!(reaches(&world, &moving_url));
    peer::point(&moving, PRIVATE_ADDRESS);
    // The gate may still use the public address that it checked, so that server goes.
    let [public_server, _private_server] = servers;
    drop(public_server);
    assert!(!reaches(&world, &moving_url));
    net(&world, &format!("allow {moving}"));
    wait_until("the exact name to reach its private address", || reaches(&world, &moving_url));
    net(&world, &format!("deny *.{name}"));
    assert!(!reaches(&world, &moving_url) && reaches(&world, name));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_held_connection_follows_the_answer() {
    let world = World::new();
    let site = Site::start(&world);
    let name = &site.name;
    let definition = define(&world, &site, "network:\n  mode: ask # mine\n  # also mine\n  allow: []");
    world.sh("a", "true").ok();
    let (request, denied) = world.answering("a", &format!("curl -fs {name}:3128"), &["deny"]);
    assert!(request.json["kind"] == "network" && request.summary.contains(name), "{}", request.json);
    assert!(!denied.fails().stdout.contains(PAGE) && !peer::was_looked_up(&format!("] {name}")));

    assert_eq!(world.answering("a", &format!("curl -s {name}"), &["approve"]).1.ok(), PAGE);
    assert!(!fs::read_to_string(&definition).unwrap().contains(&format!("{name}:80")));

    let many = world.script("a", &format!("curl -skvZ --parallel-immediate 'https://{name}/?[1-8]' 2>trace")).start();
    world.sh("a", "until [ \"$(grep -c 'Client hello' trace)\" -ge 8 ]; do sleep 0.05; done").ok();
    world.run(&["approve", &world.request().id, "--always"]).ok();
    assert_eq!(many.finish().ok(), PAGE.repeat(8));
    let text = fs::read_to_string(&definition).unwrap();
    assert!(["# mine", "# also mine", &format!("{name}:443")].iter().all(|part| text.contains(part)), "{text}");
    assert!(reaches(&world, &format!("https://{name}")) && world.pending().is_empty());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_without_its_supervisor_has_no_more_access_and_still_takes_a_change() {
    let world = World::new();
    let site = Site::start(&world);
    let (port, _servers) = site.also_in_private(&world);
    define(&world, &site, "");
    let targets = format!("{} {} {PRIVATE_ADDRESS}:{port}", site.name, site.address);
    // One command throughout, since entering would bring a new supervisor.
    let script = format!(
        "while read -r round; do echo $round: $(for it in {targets}; do curl -fsm 3 -o /dev/null $it && echo $it; done).; done"
    );
    let mut prober = world.script("a", &script).start();
    let mut probe = |round: &str, expected: &str| {
        prober.send(&format!("{round}\n"));
        prober.expect(&format!("{round}: {expected}."));
    };
    let kill = || {
        let pid = world.supervisor_pid("a");
        // First the shell that would start it again.
        send_signal(world.host_sh(&format!("pgrep -xP {pid} sh")).ok().parse().unwrap(), Signal::KILL);
        send_signal(pid, Signal::KILL);
        wait_until("the supervisor to end", || !is_alive(pid));
    };
    probe("open", &format!("{} {}", site.name, site.address));
    net(&world, &format!("allow {}", site.name));
    kill();
    net(&world, "mode allowlist");
    probe("narrowed", &site.name);
    kill();
    probe("orphaned", "");
    assert!(reaches(&world, &site.name));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_hosts_proxy_carries_allowed_connections_only() {
    let mut world = World::new();
    let site = Site::start(&world);
    world.set_env("https_proxy", format!("http://{}:3128", site.name));
    // Only the proxy knows these names.
    define(&world, &site, "network: {mode: allowlist, allow: [behind.example.test]}");
    assert!(!reaches(&world, "https://hidden.example.test") && reaches(&world, "https://behind.example.test"));
    site.server.expect("CONNECT behind.example.test:443");
    world.sh("a", "curl -s http://behind.example.test:81/").says("the proxy must allow CONNECT to port 81");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn on_the_hosts_network_a_box_without_sudo_is_kept_from_abstract_sockets() {
    let world = World::new();
    let (site, socket) = (Site::start(&world), world.home().display().to_string());
    let _listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&socket).unwrap()).unwrap();
    let ask_kernel = "import ctypes; print(ctypes.CDLL(None).syscall(444, 0, 0, 1) >= 6)";
    let can_scope = world.command("python3").args(["-c", ask_kernel]).run().ok() == "True";
    for sudo in [true, false].into_iter().filter(|sudo| !sudo || !world.on_host) {
        define(&world, &site, &format!("sudo: {sudo}\nnetwork: {{mode: host, dangerous: true}}"));
        // The listener never answers, so a connection ends as a time-out.
        let status = if sudo || !can_scope { 28 } else { 7 };
        world.sh("a", &format!("curl -sm 0.5 --abstract-unix-socket {socket} http://a")).exits(status);
        world.run(&["stop", "a"]).ok();
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_with_a_shared_project_has_its_uplink() {
    let world = World::new();
    let site = Site::start(&world);
    world.write("app/file", "");
    define(&world, &site, "project: {path: ~/app, mode: shared}");
    assert!(reaches(&world, &site.name) && udp_echoes(&world, &site));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_connection_that_hides_its_site_is_refused() {
    let mut world = World::new();
    let site = Site::start(&world);
    let ((port, _servers), name) = (site.also_in_private(&world), &site.name);
    world.set_env("https_proxy", format!("http://{name}:3128"));
    world.set_env("no_proxy", format!("{name},{}", site.address));
    let rules = format!("[{name}, '{name}:{port}', {}, '*.example.test']", site.address);
    define(&world, &site, &format!("network: {{mode: allowlist, allow: {rules}}}"));
    let gets = |options: &str| world.sh("a", &format!("curl -ksS {options}")).stdout.contains(PAGE);
    let padded = |bytes: u32| format!("\"http://{name}/?$(head -c {bytes} /dev/zero | tr '\\0' a)\"");
    assert!(gets(&padded(60_000)) && !gets(&format!("-H 'Host: other.test' {}", padded(70_000))));
    assert!(world.log("a").contains("head is cut off or too long"));

    // curl sends no TLS name for an address.
    let unnamed = |to: &str| [format!("-0 -H Host: http://{to}/"), format!("--connect-to ::{to}: https://192.0.2.1/")];
    assert!(unnamed(&site.address.to_string()).iter().all(|options| gets(options)));
    assert!(!unnamed(name).iter().any(|options| gets(options)));
    assert!(world.log("a").contains("it names no site") && gets(&format!("-0 -H Host: http://{name}:{port}/")));

    // Only the proxy knows this name, so the host cannot tell where it leads.
    assert!(!reaches(&world, "https://behind.example.test") && !site.server.stdout().contains("behind"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_uplink_ends_when_all_of_litterbox_is_killed_by_name() {
    let world = World::with_small_box("a");
    let named = |names: &[&str]| {
        let has_name = |pid: &u32| {
            let line = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            names.iter().any(|name| line.split('\0').next().unwrap().rsplit('/').next().unwrap().starts_with(name))
        };
        // pasta hides its environment, so it is found as a child.
        let children =
            |pid: u32| std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        let all =
            world.processes().into_iter().map(|pid| format!("{pid} {}", children(pid))).collect::<Vec<_>>().join(" ");
        all.split_whitespace().map(|pid| pid.parse().unwrap()).filter(has_name).collect::<BTreeSet<u32>>()
    };
    let uplinks = named(&["pasta", "slirp4netns"]);
    assert_eq!(uplinks.len(), 1);
    // Children first, before they can notice anything.
    named(&["litterbox"]).into_iter().rev().for_each(|pid| send_signal(pid, Signal::KILL));
    wait_until("the uplink ends", || !uplinks.iter().any(|pid| is_alive(*pid)));
}
