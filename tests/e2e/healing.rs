//! Mishaps on the host: killed and stopped helpers, damaged files, a logout.

use std::fs;
use std::os::unix::net::UnixStream;

use rustix::process::Signal;

use crate::support::peer::{self, Host};
use crate::support::requests::sign;
use crate::support::web::{PAGE, WebServer, free_loopback_port};
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Run, World, is_alive, send_signal, wait_until};

fn first_process(world: &World, name: &str) -> u32 {
    world
        .host_sh(&format!("podman inspect --format '{{{{.State.Pid}}}}' {}", world.container(name)))
        .ok()
        .parse()
        .unwrap()
}

fn parent(world: &World, pid: u32) -> u32 {
    world.host_sh(&format!("ps -o ppid= -p {pid}")).ok().trim().parse().unwrap()
}

fn listener(world: &World, socket: &str) -> u32 {
    let stream = UnixStream::connect(world.runtime_dir().join("litterbox").join(socket)).unwrap();
    rustix::net::sockopt::socket_peercred(stream).unwrap().pid.as_raw_pid().try_into().unwrap()
}

fn uplink(world: &World, name: &str) -> u32 {
    world.host_sh(&format!("pgrep -P {} 'slirp4netns|tether'", world.supervisor_pid(name))).ok().parse().unwrap()
}

fn containers(world: &World, name: &str) -> usize {
    let own = world.container(name);
    let (start, installation) = (&own[..own.len() - 16], &own[own.len() - 8..]);
    world
        .host_sh("podman ps -a --format {{.Names}}")
        .ok()
        .lines()
        .filter(|it| it.starts_with(start) && it.ends_with(installation))
        .count()
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_killed_uplink_or_supervisor_comes_back_by_itself() {
    let (world, host, port) = (World::new(), Host::reserve(), free_loopback_port());
    let _server = WebServer::on_peer(&world, &host);
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\nports: ['8000:{port}']"));
    // One command throughout, since entering would heal the box too.
    let reach = format!("until timeout 3 wget -qO- {}; do sleep 0.2; done; echo \" $round\"", host.name);
    let mut prober = world
        .script("a", &format!("echo in >index.html; httpd -p 8000; while read -r round; do {reach}; done"))
        .start();
    for (round, logged) in ["first", "uplink", "supervisor", "again"].into_iter().zip([
        "started",
        "started again",
        "was killed",
        "was killed",
    ]) {
        let victim = match round {
            "first" => None,
            "uplink" => Some(uplink(&world, "a")),
            _ => Some(world.supervisor_pid("a")),
        };
        victim.iter().for_each(|pid| send_signal(*pid, Signal::KILL));
        wait_until("its end", || !victim.is_some_and(is_alive));
        prober.send(&format!("{round}\n"));
        prober.expect(&format!("{PAGE} {round}"));
        wait_until("the port", || world.host_sh(&format!("curl -fs localhost:{port}")).status.success());
        wait_until(logged, || world.log("a").contains(logged));
    }
    let supervisor = world.supervisor_pid("a");
    world.run(&["stop", "a"]).ok();
    assert!(!is_alive(supervisor) && world.log("a").matches("was killed").count() == 2);
    let is_pasta =
        |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.starts_with("pas"));
    wait_until("the last uplink's end", || !world.processes().iter().any(is_pasta));
    assert!(!world.log("a").contains("only TCP works"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn no_command_hangs_on_a_stopped_helper() {
    let world = World::with_key();
    world.answering("myproj", &sign("git"), &["approve"]).1.ok();
    for command in [
        "enter myproj -- getent hosts www.example.test",
        "net myproj allow a.example.test",
        "pending",
        "delete myproj --yes",
    ] {
        world.run(&["enter", "myproj", "--", "true"]).ok();
        world.run(&["prune"]).ok();
        let guest = first_process(&world, "myproj");
        let own = [world.supervisor_pid("myproj"), uplink(&world, "myproj"), guest, parent(&world, guest)];
        let helpers = own.into_iter().chain(["keeper.sock", "podman.sock"].map(|socket| listener(&world, socket)));
        let helpers: Vec<u32> = helpers.collect();
        helpers.iter().for_each(|pid| send_signal(*pid, Signal::STOP));
        world.run(&command.split(' ').collect::<Vec<_>>()).ok();
        helpers.iter().for_each(|pid| send_signal(*pid, Signal::CONT));
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn after_a_killed_conmon_there_is_never_a_second_instance() {
    let world = World::with_small_box("a");
    world.sh("a", "sudo touch /installed").ok();
    for command in [&["stop", "a"][..], &["delete", "a", "--yes"]] {
        let guest = first_process(&world, "a");
        send_signal(parent(&world, guest), Signal::KILL);
        world.sh("a", "true").ok();
        world.run(command).ok();
        assert!(!is_alive(guest));
        if command[0] == "stop" {
            world.sh("a", "test -e /installed").ok();
            assert_eq!(containers(&world, "a"), 1);
        }
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn after_a_logout_the_old_instance_ends_before_a_new_one_starts() {
    let world = World::new();
    world.define("a", &format!("image: {BUSYBOX_IMAGE}"));
    for command in [&["enter", "a", "--", "true"][..], &["delete", "a", "--yes"]] {
        world.sh("a", "setsid sleep 1000 </dev/null >/dev/null 2>&1 &").ok();
        let (guest, supervisor) = (first_process(&world, "a"), world.supervisor_pid("a"));
        world.host_sh("cd $XDG_RUNTIME_DIR && mv litterbox $(mktemp -d -p .)").ok();
        world.run(command).ok();
        assert!(!is_alive(guest));
        wait_until("the old supervisor's end", || !is_alive(supervisor));
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_damaged_guest_or_record_is_made_anew_and_nothing_is_lost() {
    let world = World::with_small_box("a");
    world.sh("a", "sudo touch /installed").ok();
    for damage in [
        ": >guest/*/litterbox",
        "rm guest/*/ld.so",
        "printf x | dd of=$(echo guest/*/litterbox) conv=notrunc",
        "printf '\\377{' >boxes/a/container.json",
    ] {
        world.run(&["stop", "a"]).ok();
        world.command("bash").args(["-c", &format!("cd .local/share/litterbox && {damage}")]).run().ok();
        world.sh("a", "test -e /installed").ok();
    }
    fs::write(world.home().join(".local/share/litterbox/boxes/a/container.json"), "{").unwrap();
    world.sh("a", "true").exits(125).says("`litterbox stop a` makes that file anew");
    world.run(&["stop", "a"]).ok();
    world.sh("a", "test -e /installed").ok();
    assert_eq!(containers(&world, "a"), 1);
    world.run(&["build", "a"]).exits(0).says("before-build-1");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_is_deleted_while_the_build_of_another_uses_its_image() {
    let (mut world, host) = (World::new().with_own_store(), Host::reserve());
    world.host_sh(&format!("env PATH=${{PATH#*:}} podman save -q {BASE_IMAGE} | podman load -q")).ok();
    // A proxy that never answers keeps the build at its `apt-get update`.
    let script = format!("import socket; server = socket.create_server(('{}', 80)); input()", host.address);
    let _proxy = peer::command(&world, "python3").args(["-c", &script]).start();
    peer::wait_for_port(host.address, 80);
    world.set_env("http_proxy", format!("http://{}", host.address));
    world.define("a", "template: base");
    world.run(&["build", "a"]).ok();
    world.define("b", "template: python\nhost_proxy: true");
    let mut build = world.command("sh").args(["-c", "exec litterbox build b 2>&1"]).start();
    build.expect("python3-venv");
    let image = format!("localhost/litterbox-box:{}", world.container("a"));
    wait_until("the step", || world.host_sh("podman ps --all --external").ok().contains("buildah"));
    world.host_sh(&format!("podman rm {} && podman rmi {image}", world.container("a"))).fails();
    world.run(&["delete", "a", "--yes"]).ok();
    assert!(!build.has_ended() && !world.host_sh("podman images").ok().contains("litterbox-box"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn changes_of_settings_pile_up_no_layers() {
    let world = World::new().with_own_store();
    let count = |script: &str| world.host_sh(script).ok().parse::<usize>().unwrap();
    for round in 1..=7 {
        world.define("a", &format!("image: {BUSYBOX_IMAGE}\nsystem: {{shm_size: {round}00M}}"));
        assert_eq!(world.sh("a", &format!("sudo touch /round{round}; ls /round* | wc -l")).ok(), round.to_string());
        world.run(&["stop", "a"]).ok();
    }
    let image = format!("localhost/litterbox-box:{}", world.container("a"));
    assert!(count(&format!("podman image inspect --format '{{{{len .RootFS.Layers}}}}' {image}")) <= 4);
    assert!(count("podman images --all --quiet | sort -u | wc -l") <= 5);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_download_fails_when_its_uplink_is_replaced() {
    let (world, host) = (World::with_small_box("a"), Host::reserve());
    let script = format!(
        "import socket\nserver, kept = socket.create_server(('{}', 80)), []\nwhile True: kept.append(server.accept()[0]); kept[-1].send(b'half')",
        host.address
    );
    let _server = peer::command(&world, "python3").args(["-c", &script]).start();
    peer::wait_for_port(host.address, 80);
    let download = world.script("a", &format!("sleep 1000 | {{ nc {} 80; echo ended; }}", host.name)).start();
    download.expect("half");
    send_signal(uplink(&world, "a"), Signal::KILL);
    download.expect("ended");
}
