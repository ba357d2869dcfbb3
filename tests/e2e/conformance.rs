//! What every box must do, wherever it runs. One box goes through all of it, in order.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;

use crate::support::https::{self, TOKEN};
use crate::support::peer::Host;
use crate::support::places::Place;
use crate::support::project::Project;
use crate::support::sshd::Sshd;
use crate::support::web::{PAGE, WebServer, free_loopback_port};
use crate::support::{Run, World, send_signal, wait_until};

fn conforms(place: Place) {
    let (mut world, api) = (World::new(), Host::reserve());
    let keys = place.prepare(&mut world);
    https::trust(&mut world, &api);
    let definition = format!("{keys}\nproject: {{path: ~/p}}\nnetwork: {{mode: allowlist, allow: [{}]}}", api.name);
    let project = &Project::in_world(world, "", &definition);
    let world = &project.world;
    enter_is_exact(world, place);
    a_push_needs_a_yes(world);
    a_secret_stays_on_the_desktop(world, &api);
    only_allowed_hosts_are_reached(world);
    review_works(project);
    a_port_is_published(world);
    a_cut_ends_no_detached_session(world, place);
    if matches!(place, Place::Ssh | Place::Cluster) {
        the_other_machine_has_no_key_and_no_secret(world, place);
    }
    a_stop_keeps_the_home_and_the_work(project);
}

fn enter_is_exact(world: &World, place: Place) {
    let outcome = world
        .litterbox(&["enter", "b", "-e", "A=x y", "--", "sh", "-c", r#"echo "$A|$1"; echo e >&2; exit 7"#, "", "a'b"])
        .run();
    assert_eq!((&*outcome.exits(7).stdout, &*outcome.stderr), ("x y|a'b\n", "e\n"));
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|it| (it.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    assert!(world.script("b", "cat").run_with_input(bytes.clone()).stdout_bytes == bytes);
    world.run(&["enter", "b", "--", "no-such-program"]).exits(127);
    let waiting = world.script("b", "trap 'exit 9' TERM; echo ready; while :; do sleep 0.1; done").start();
    waiting.expect("ready");
    send_signal(waiting.pid(), Signal::TERM);
    waiting.finish().exits(9);
    assert_eq!(world.sh("b", "echo $(id -u) $(sudo id -u) $(uname -n) $HOME").ok(), "1000 0 b /home/user");
    assert_eq!(world.sh("b", "uname -r").ok() != world.host_sh("uname -r").ok(), place == Place::Vm);
}

fn a_push_needs_a_yes(world: &World) {
    world.run(&["keys", "generate", "work", "--no-passphrase"]).ok();
    world.run(&["keys", "attach", "work", "b"]).ok();
    let sshd = Sshd::known(world);
    world.run(&["net", "b", "allow", &format!("{}:22", sshd.host)]).ok();
    world.answering("b", &sshd.push("first"), &["deny"]).1.fails();
    assert_eq!(sshd.newest_commit(world), "");
    let (request, pushed) = world.answering("b", &sshd.push("second"), &["approve"]);
    assert!(request.summary.starts_with("b wants to push to"), "{}", request.summary);
    pushed.ok();
    assert_eq!(sshd.newest_commit(world), "second");
}

fn a_secret_stays_on_the_desktop(world: &World, api: &Host) {
    let _server = https::serve(world, api);
    let set = ["secret", "set", "b", "TOKEN", "--host", &api.name, "--store", "file"];
    world.litterbox(&set).run_with_input(TOKEN).ok();
    let ask = format!(r#"curl -fsS -H "Authorization: Bearer $TOKEN" https://{}/ | tee ~/echoed"#, api.name);
    let echoed = world.sh("b", &ask).ok();
    assert!(echoed.starts_with("Bearer ") && !echoed.contains(TOKEN), "{echoed}");
    world.host_sh(&format!("grep {TOKEN} seen")).ok();
}

fn only_allowed_hosts_are_reached(world: &World) {
    let (one, other) = (Host::reserve(), Host::reserve());
    let _servers = [&one, &other].map(|host| WebServer::on_peer(world, host));
    let fetch = |host: &dyn std::fmt::Display| format!("curl -fsS --max-time 100 http://{host}/");
    world.sh("b", &fetch(&one.name)).fails().says("403");
    world.sh("b", &format!("sudo {}", fetch(&one.address))).fails().says("403");
    assert!(world.log("b").contains(&format!("{}:80 was refused", one.name)));
    world.run(&["net", "b", "allow", &one.name]).ok();
    assert_eq!(world.sh("b", &fetch(&one.name)).ok(), PAGE);

    world.run(&["net", "b", "mode", "ask"]).ok();
    let (request, allowed) = world.answering("b", &fetch(&other.name), &["approve"]);
    assert_eq!((request.summary, allowed.ok()), (format!("b wants to connect to {}:80", other.name), PAGE.to_owned()));

    world.run(&["net", "b", "mode", "open"]).ok();
    assert_eq!(world.sh("b", &fetch(&other.address)).ok(), PAGE);
    world.run(&["net", "b", "mode", "none"]).ok();
    world.sh("b", &fetch(&one.name)).fails();
    world.run(&["net", "b", "mode", "allowlist"]).ok();
}

fn review_works(project: &Project) {
    project.inside("sed -i 1s/1/box/ f; mkdir -p d/e dist; echo new >d/e/new; ln -s f link; echo built >dist/out; sudo touch roots");
    project.host("sed -i 20s/20/host/ f; echo more >more; git add more; git commit -qam second");
    assert_eq!(project.pending(), "d/e/new f link roots");
    project.run("sync b").ok();
    assert_eq!(
        project.inside("echo $(sed -n '1p;20p' f) $(cat more) $(git log -1 --format=%s)"),
        "box host more second"
    );
    project.run("apply b --yes").ok();
    assert_eq!(
        project.host("echo $(sed -n '1p;20p' f) $(cat d/e/new) $(readlink link); test ! -e dist"),
        "box host new f"
    );
    project.run("cp b:dist/out fetched").ok();
    project.run("cp fetched b:~/sent").ok();
    assert_eq!(project.inside("echo mine >>~/sent; cat ~/sent"), "built\nmine");
    project.inside("git add -A; git commit -qm third");
    project.run("apply b --commits --yes").ok();
    assert_eq!(project.host("rm fetched; git log -1 --format=%s litterbox/b/main"), "third");
}

fn a_port_is_published(world: &World) {
    let port = free_loopback_port();
    world.run(&["port", "b", &format!("3000:{port}")]).ok();
    let serve = r#"use IO::Socket::INET; $| = 1; $l = IO::Socket::INET->new(LocalAddr => "127.0.0.1:3000", Listen => 1);
        print "ready\n"; $c = $l->accept; $line = <$c>; print $c uc $line"#;
    let server = world.litterbox(&["enter", "b", "--", "perl", "-e", serve]).start();
    server.expect("ready");
    let (mut client, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    client.write_all(b"hello\n").and_then(|()| client.read_to_string(&mut answer)).unwrap();
    assert_eq!(answer, "HELLO\n");
}

fn a_cut_ends_no_detached_session(world: &World, place: Place) {
    let id = world.detach("b", "until test -e ~/go; do sleep 0.2; done; ssh-add -l && echo survived; exit 3");
    place.cut(world, "b");
    wait_until("it answers again", || world.sh("b", "touch ~/go").status.success());
    world.run(&["wait", "b", &id]).exits(3);
    world.run(&["attach", "b", &id]).prints("survived");
}

fn the_other_machine_has_no_key_and_no_secret(world: &World, place: Place) {
    let key = world.host_sh("sed -n 4p .local/share/litterbox/keys/work").ok();
    let search = |text: &str| {
        let files = format!("grep -rlsF -D skip -e '{text}' . /run/user /var/lib/kubelet/pods");
        let memory = format!("grep -lsaF -e '{text}' /proc/[0-9]*/environ");
        place.far_sh(world, &format!("{files}; {memory}; true")).ok()
    };
    // The search finds what is there.
    assert!(search(&world.sh("b", "echo $TOKEN").ok()).contains("echoed"));
    assert_eq!((key.len(), search(&key), search(TOKEN)), (70, String::new(), String::new()));
}

fn a_stop_keeps_the_home_and_the_work(project: &Project) {
    project.inside("echo last >last");
    project.run("stop b").ok();
    assert_eq!(project.world.show("b")["state"], "stopped");
    assert_eq!(project.pending(), "last");
    project.run("delete b").fails().says("last");
    assert_eq!(project.inside("cat last ~/sent"), "last\nbuilt\nmine");
    project.run("delete b --yes").ok();
    assert_eq!(project.host("cat ~/.local/share/litterbox/homes/b/sent"), "built\nmine");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn in_a_container() {
    conforms(Place::Container);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn at_length_in_a_vm() {
    conforms(Place::Vm);
}

/// Emulation is too slow for all of it in CI.
#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn briefly_in_a_vm() {
    let project = Place::Vm.project("network: allowlist");
    enter_is_exact(&project.world, Place::Vm);
    a_push_needs_a_yes(&project.world);
    project.inside("echo new >new");
    assert_eq!(project.pending(), "new");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn over_ssh() {
    conforms(Place::Ssh);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn on_a_cluster() {
    conforms(Place::Cluster);
}
