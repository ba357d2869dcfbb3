//! A box that floods its gates, or stalls them.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};

use crate::support::desktop::Desktop;
use crate::support::peer::Host;
use crate::support::requests::sign;
use crate::support::sshd::Sshd;
use crate::support::web::free_loopback_port;
use crate::support::{BASE_IMAGE, Run, Running, World, https, is_alive, wait_for, wait_until};

const WITH_PYTHON: &str = "mounts: [{source: /usr, target: /host/usr}]";
/// As docs/approvals.md states them.
const MAX_LOG_FILE_BYTES: u64 = 2 << 20;
const MAX_LOG_FILES: usize = 8;

/// Starts support/flood.py in the box `loud`.
fn misbehave(world: &World, mode: &str, site: &str, gates: &[&str]) -> Running {
    let mut python = world.script("loud", include_str!("support/python.sh"));
    python.args(["sh", "-c", include_str!("support/flood.py"), mode, site]).args(gates).start()
}

#[track_caller]
fn assert_goes_on(misbehaviour: &mut Running, word: &str) {
    misbehaviour.send(&format!("{word}\n"));
    misbehaviour.expect(word);
}

/// Two boxes, `loud` and `quiet`, that can use every gate.
struct Scene {
    _servers: (Running, Desktop),
    sshd: Sshd,
    site: String,
    /// The host's ports that lead into each box.
    ports: [u16; 2],
    world: World,
}

impl Scene {
    fn new() -> Self {
        let (mut world, host) = (World::new(), Host::reserve());
        let desktop = Desktop::with_mako(&mut world);
        https::trust(&mut world, &host);
        let browser = world.write("browser", "#!/bin/sh\necho \"$1\" >>~/opened\n");
        world.command("chmod").arg("+x").arg(&browser).run().ok();
        world.set_env("BROWSER", browser);
        world.run(&["keys", "generate", "work", "--no-passphrase"]).ok();
        // RSA is the slowest work that a box can give the keeper.
        world
            .host_sh("ssh-keygen -q -t rsa -b 2048 -N '' -f rsa && litterbox keys import slow rsa --no-passphrase")
            .ok();
        let (sshd, server, site) = (Sshd::known(&world), https::serve(&world, &host), host.name);
        let ports = [free_loopback_port(), free_loopback_port()];
        for ((name, key), port) in [("loud", "slow"), ("quiet", "work")].into_iter().zip(ports) {
            let network = format!("network: {{mode: ask, allow: [{site}, '{}:22']}}", sshd.host);
            world.define(name, &format!("image: {BASE_IMAGE}\n{network}\n{WITH_PYTHON}\nports: ['3000:{port}']"));
            world.run(&["keys", "attach", key, name]).ok();
            let set = ["secret", "set", name, "TOKEN", "--host", &site, "--store", "file"];
            world.litterbox(&set).run_with_input(https::TOKEN).ok();
            world.sh(name, "true").ok();
        }
        Self { _servers: (server, desktop), sshd, site, ports, world }
    }

    /// Runs a script in `quiet`, and allows the one request that it makes.
    #[track_caller]
    fn allowed(&self, script: &str) -> String {
        let mut running = self.world.script("quiet", script).start();
        let request = wait_for("the quiet box's request", || {
            assert!(!running.has_ended(), "{running}");
            self.world.pending().into_iter().find(|request| request.json["box"] == "quiet")
        });
        self.world.run(&["approve", &request.id]).ok();
        running.finish().ok()
    }

    fn use_every_gate_of_the_quiet_box(&self) {
        let Self { world, sshd, site, .. } = self;
        assert!(self.allowed(&sign("git")).contains("BEGIN SSH SIGNATURE"));
        self.allowed(&sshd.push("heard"));
        assert_eq!(sshd.newest_commit(world), "heard");
        self.allowed(&format!("xdg-open https://{site}/quiet"));
        wait_until("the link is opened", || world.home().join("opened").exists());
        let banner = format!("bash -c 'head -c 4 </dev/tcp/{}/2222'", sshd.host);
        assert_eq!(self.allowed(&banner), "SSH-");
        world.sh("quiet", &format!("curl -fsS -H \"Authorization: Bearer $TOKEN\" https://{site}/quiet")).ok();
        let seen = fs::read_to_string(world.home().join("seen")).unwrap();
        assert!(seen.contains(&format!("/quiet Bearer {}", https::TOKEN)));

        let serve = "/host/usr/bin/busybox httpd -p 127.0.0.1:3000 -h ~";
        world.sh("quiet", &format!("echo from quiet >index.html && {serve}")).ok();
        assert_eq!(world.host_sh(&format!("curl -sS http://localhost:{}/", self.ports[1])).ok(), "from quiet");
        let mut globals = world.script("quiet", include_str!("support/python.sh"));
        let list = "import socket, struct; s = socket.socket(socket.AF_UNIX); s.connect('/run/litterbox/wayland.sock')
s.send(struct.pack('III', 1, 12 << 16 | 1, 2)); assert b'wl_' in s.recv(9999)";
        globals.args(["sh", "-c", list]).run().ok();
    }

    /// The quiet box is served, and then each box stops, while the loud one is at it.
    fn outlast(&self, mut misbehaviour: Running) {
        let world = &self.world;
        let supervisor = world.supervisor_pid("loud");
        assert_goes_on(&mut misbehaviour, "begun");
        self.use_every_gate_of_the_quiet_box();
        world.run(&["stop", "quiet"]).ok();
        assert_eq!(world.sh("loud", "echo entered").ok(), "entered");
        assert_goes_on(&mut misbehaviour, "still");
        assert_eq!(world.supervisor_pid("loud"), supervisor);

        world.run(&["stop", "loud"]).ok();
        assert!(!misbehaviour.finish().status.success());
        wait_until("the supervisor has ended", || !is_alive(supervisor));
        world.requests(0);
        assert_eq!(fs::read_to_string(world.home().join("opened")).unwrap(), format!("https://{}/quiet\n", self.site));
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_that_floods_every_gate_holds_up_neither_another_box_nor_stop() {
    let scene = Scene::new();
    let world = &scene.world;
    world.answering("loud", &sign("granted"), &["approve", "--for", "15m"]).1.ok();
    // With its share of the queue taken, each further request is refused at once, and the flood never pauses.
    let mut waiting = misbehave(world, "stall", &scene.site, &["network"]);
    assert_goes_on(&mut waiting, "asked");
    world.requests(32);
    let download = format!("while :; do curl -s --http0.9 -o /dev/null http://localhost:{}/; done", scene.ports[0]);
    let _client = world.command("sh").args(["-c", &download]).start();
    let gates = "granted_signatures signatures agent git known_hosts links names network secrets ports wayland guest";
    scene.outlast(misbehave(world, "flood", &scene.site, &gates.split(' ').collect::<Vec<_>>()));
    assert_eq!(world.log("loud").matches("answered in a terminal, for 15m").count(), 1);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_that_stalls_every_gate_holds_up_neither_another_box_nor_stop() {
    let scene = Scene::new();
    let gates = ["ports", "secrets", "links", "network", "git", "agent", "wayland", "guest"];
    let stall = misbehave(&scene.world, "stall", &scene.site, &gates);
    let listening = "until grep -q ':0BB8 0*:0000 0A' /proc/net/tcp; do sleep 0.05; done";
    scene.world.sh("loud", listening).ok();
    let _clients: Vec<TcpStream> =
        (0..20).map(|_| TcpStream::connect((Ipv4Addr::LOCALHOST, scene.ports[0])).unwrap()).collect();
    scene.outlast(stall);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_flooded_log_stays_within_its_size_and_keeps_approvals() {
    let world = World::new();
    world.define("loud", &format!("image: {BASE_IMAGE}\nnetwork: {{mode: none}}\n{WITH_PYTHON}"));
    world.run(&["keys", "generate", "work", "--no-passphrase"]).ok();
    world.run(&["keys", "attach", "work", "loud"]).ok();
    let allowed = world.answering("loud", &sign("early"), &["approve"]).0.id;
    let denied = world.answering("loud", &sign("early"), &["deny"]).0.id;
    let logs = world.home().join(".local/state/litterbox/logs");
    let holds = |kind: &str, text: &str| {
        let read = |ending| fs::read_to_string(logs.join(format!("loud.{kind}{ending}"))).unwrap_or_default();
        read("").contains(text) || read(".1").contains(text)
    };

    // Each flood lasts until it has pushed the oldest line of its kind out of the log.
    let mut flood = misbehave(&world, "flood", "www.example.test", &["withdrawn_links"; 16]);
    assert!(holds("events", "the supervisor is serving"));
    assert_goes_on(&mut flood, "begun");
    wait_until("the oldest event is gone", || !holds("events", "the supervisor is serving"));
    flood.finish().ok();
    let _flood = misbehave(&world, "flood", "www.example.test", &["links"; 32]);
    assert!(holds("denials", &format!("(request {denied},")));
    wait_until("the oldest denial is gone", || {
        world.run(&["deny", "--all", "loud"]).ok();
        !holds("denials", &format!("(request {denied},"))
    });

    world.run(&["stop", "loud"]).ok();
    let sizes = fs::read_dir(&logs).unwrap().map(|file| file.unwrap().metadata().unwrap().len());
    let sizes: Vec<u64> = sizes.filter(|&size| size > 0).collect();
    assert!(sizes.len() <= MAX_LOG_FILES && sizes.iter().all(|&size| size <= MAX_LOG_FILE_BYTES), "{sizes:?}");
    let log = world.log("loud");
    assert!(log.contains(&format!("(request {allowed}, answered in a terminal)")) && log.contains("attached"));
}
