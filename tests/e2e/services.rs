//! The `services:` of a definition.

use rustix::process::Signal;

use crate::support::killing::{Victim, kill_during};
use crate::support::peer::Host;
use crate::support::project::Project;
use crate::support::services::{CLIENTS_IMAGE, POSTGRES_IMAGE, REDIS_IMAGE, SMALL_IMAGE};
use crate::support::web::{PAGE, WebServer};
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Run, World, https, send_signal, wait_until};

/// The keys of a small service that serves `/` on this port, and stops when it is asked to.
fn web(port: u16) -> String {
    format!("image: {BUSYBOX_IMAGE}, command: [httpd, -f, -p, '{port}']")
}

fn define(world: &World, services: &str) {
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\nservices:\n  {services}"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn services_start_after_the_health_of_those_they_need_and_stop_before_them_when_the_box_is_idle() {
    let world = World::new();
    std::fs::create_dir(world.home().join("notes")).unwrap();
    let service = |name: &str, keys: &str| {
        let note = |what: &str| format!("echo {name} {what} >>/notes/all");
        let script = format!(
            "trap 'sleep 0.{}; {}; exit' TERM; {}; sleep 999 & wait",
            9 - name.len(),
            note("stops"),
            note("starts")
        );
        let mounts = "[{source: ~/notes, target: /notes, writable: true}]";
        format!("{name}: {{image: {BUSYBOX_IMAGE}, command: [sh, -c, \"{script}\"], mounts: {mounts}, {keys}}}")
    };
    let health =
        "healthcheck: {test: 'test -e /tmp/asked && echo healthy >>/notes/all || ! touch /tmp/asked', interval: 1h}";
    let all = [service("a", "depends_on: [second]"), service("second", health)];
    define(&world, &format!("{}\nstop_after: 1s", all.join("\n  ")));
    world.sh("a", "true").ok();
    let container = world.service_container("a", "second");
    let is_running =
        || world.host_sh(&format!("podman inspect -f '{{{{.State.Running}}}}' {container}")).ok() == "true";
    wait_until("the services stop with the box", || !is_running());
    assert_eq!(world.host_sh("cat notes/all").ok(), "second starts\nhealthy\na starts\na stops\nsecond stops");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_service_is_behind_the_gate_and_sees_neither_the_host_nor_the_box() {
    let (world, listed, unlisted) = (World::new(), Host::reserve(), Host::reserve());
    let _servers = [&listed, &unlisted].map(|host| WebServer::on_peer(&world, host));
    let own = WebServer::on_loopback(&world);
    let (hidden, mounted) = (world.write("of-the-host", "host"), world.write("given/file", "given"));
    let keys = format!(
        "image: {CLIENTS_IMAGE}, command: [httpd, -f, -p, '80'], mounts: [{{source: ~/given, target: /given}}]"
    );
    define(&world, &format!("s: {{{keys}}}\nnetwork: {{mode: allowlist, allow: [{}]}}", listed.name));
    world.sh("a", "echo box >~/of-the-box; (sleep 987 &) >/dev/null 2>&1").ok();
    let inside = |script: &str| world.in_service("a", "s", script);
    let fetch = |host: &str| inside(&format!("wget -qO- http://{host}/"));

    assert_eq!(fetch(&listed.name).ok(), PAGE);
    fetch(&unlisted.name).fails().says("403");
    fetch(&format!("127.0.0.1:{}", own.port)).fails();
    assert_eq!(inside("cat /given/file").ok(), std::fs::read_to_string(mounted).unwrap());
    inside("echo >/given/file").fails();
    assert_eq!(
        inside(
            "find / -path /proc -prune -o -name of-the-host -print -o -name of-the-box -print -o -name agent.sock -print"
        )
        .stdout,
        ""
    );
    inside(&format!("cat {}", hidden.display())).fails();
    assert!(world.sh("a", "ps").ok().contains("sleep 987") && !inside("ps").ok().contains("sleep 987"));

    inside("test -d /sys/devices/system/cpu && test ! -e /sys/class/net").ok();

    // In a network of its own it has that power, so the command is right.
    inside("unshare -Urn nft flush ruleset").ok();
    inside("nft flush ruleset").fails().says("Operation not permitted");
    inside("unshare -Ur nft flush ruleset").fails().says("Operation not permitted");
    inside("ip link add d type dummy || ip route del default").fails();
    fetch(&unlisted.name).fails().says("403");
    world.run(&["net", "a", "allow", &unlisted.name]).ok();
    assert_eq!(fetch(&unlisted.name).ok(), PAGE);
    world.run(&["doctor", "a"]).exits(0).prints("s (ready) cannot reach your files");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn two_services_that_want_one_port_get_an_error_and_then_work() {
    let world = World::new();
    let define = |second: &str| {
        let db = |env: &str| format!("{{image: {POSTGRES_IMAGE}, env: {{POSTGRES_PASSWORD: pw{env}}}}}");
        let services = format!("services: {{db: {}, test: {}, cache: {{image: {REDIS_IMAGE}}}}}", db(""), db(second));
        world.define("a", &format!("image: {CLIENTS_IMAGE}\nenv: {{PGUSER: postgres, PGPASSWORD: pw}}\n{services}"));
    };
    define("");
    world.sh("a", "echo ran").exits(125).says("its port is taken").says("has port 5432").says("--no-setup");
    assert_eq!(world.run(&["enter", "a", "--no-setup", "--", "echo", "in"]).ok(), "in");
    define(", PGPORT: 5433");
    world.run(&["stop", "a"]).ok();
    let port = |host: &str| format!("psql -h {host} -Atc 'show port'");
    let script = format!("{} && {} && redis-cli -h cache ping", port("db"), port("test -p 5433"));
    assert_eq!(world.sh("a", &script).ok(), "5432\n5433\nPONG");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_failed_service_says_why_and_a_killed_one_comes_back() {
    let world = World::new();
    let failing = r"[sh, -c, 'printf ''no \033]0;title\007 luck\n''; exit 3']";
    define(
        &world,
        &format!("s: {{image: {BUSYBOX_IMAGE}, command: {failing}}}\n  t: {{{}, depends_on: [s]}}", web(81)),
    );
    let failed = world.sh("a", "true");
    failed.exits(125).says("the service s has exited with status 3").says("luck");
    assert!(!failed.stderr.contains('\x1b') && !world.run(&["services", "a", "logs", "s"]).ok().contains('\x1b'));
    assert_eq!(world.services("a"), "s exited, t waiting");
    world.run(&["services", "a", "logs", "z"]).fails().says("has no service z");

    // The next command tries again, with the keys as they are now.
    define(&world, &format!("s: {{{}, restart: always}}\n  t: {{{}, depends_on: [s]}}", web(80), web(81)));
    let answers = || world.sh("a", "nc s 80 </dev/null && nc t 81 </dev/null").status.success();
    assert!(answers());
    world.in_service("a", "s", "killall -9 httpd");
    wait_until("it is restarted", answers);
    world.in_service("a", "t", "killall -9 httpd");
    wait_until("it has exited", || world.services("a") == "s ready, t exited");
    world.sh("a", "true").exits(0).says("the service t has exited with status 137");
    world.run(&["services", "a", "restart", "t"]).ok();
    assert!(answers());
    let first =
        world.host_sh(&format!("podman inspect -f '{{{{.State.Pid}}}}' {}", world.service_container("a", "t"))).ok();
    send_signal(first.parse().unwrap(), Signal::KILL);
    wait_until("it has ended", || world.services("a") == "s ready, t stopped");
    assert!(answers());

    // Its log is bounded, and no link there is followed.
    world.in_service("a", "s", "head -c 9000000 /dev/zero | tr '\\0' x | fold >/proc/1/fd/1").ok();
    assert!((1 << 20..=2 << 20).contains(&world.run(&["services", "a", "logs", "s"]).ok().len()));
    let private = world.write("private", "of the host");
    world
        .in_service(
            "a",
            "s",
            &format!("cd /.litterbox-service; rm log*; mkfifo log.1; ln -s {} log", private.display()),
        )
        .ok();
    assert_eq!(world.run(&["services", "a", "logs", "s"]).ok(), "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn data_outside_a_volume_is_kept_or_saved_before_it_goes() {
    let world = World::new();
    let data = || world.sh("a", "wget -qO- s/srv/db/rows");
    define(&world, &format!("s: {{{}}}", web(80)));
    world.sh("a", "true").ok();
    world.in_service("a", "s", "mkdir -p /srv/db && echo kept >/srv/db/rows").ok();
    for keys in [", volumes: [/more]", ""] {
        define(&world, &format!("s: {{{}{keys}}}", web(80)));
        world.run(&["build", "a"]).ok();
        assert_eq!(data().ok(), "kept");
    }
    // Taken out and put back.
    for services in ["{}".to_owned(), format!("s: {{{}}}", web(80))] {
        define(&world, &services);
        world.run(&["stop", "a"]).ok();
        assert_eq!(data().status.success(), services != "{}");
    }
    world.run(&["export", "a", "a.box"]).says("not its data in /srv/db").ok();
    world.run(&["delete", "a"]).fails().says("s:/srv/db");

    define(&world, &format!("s: {{{}}}", web(80).replace(BUSYBOX_IMAGE, CLIENTS_IMAGE)));
    data().fails().says("the service s loses the data in /srv/db").says("404");
    define(&world, &format!("s: {{{}}}", web(80)));
    world.run(&["restore", "a", "before-build-1"]).ok();
    world.run(&["prune"]).ok();
    assert_eq!(data().ok(), "kept");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_link_in_the_project_leads_a_service_nowhere_else() {
    let volumes = "volumes: ['./site:/srv:ro', './made:/made', '.:/app', /app/cache]";
    let definition =
        format!("image: {BUSYBOX_IMAGE}\nproject: {{path: ~/p}}\nservices:\n  s: {{{}, {volumes}}}", web(80));
    let project = Project::with("mkdir real; echo page >real/page; ln -s real site", &definition);
    let inside = |script: &str| project.world.in_service("b", "s", script);
    inside("echo made >/made/file && echo cached >/app/cache/file && test -e /app/f").ok();
    inside("echo >/srv/page").fails();
    assert_eq!(project.inside("echo new >real/page; wget -qO- s/srv/page; cat made/file; ls cache"), "new\nmade");
    assert_eq!(inside("ls /run/litterbox/project").ok(), "");

    let home = project.world.write("page", "of the host").with_file_name("");
    for target in [home.display().to_string(), "../../../../../..".to_owned()] {
        project
            .world
            .run(&["enter", "b", "--no-setup", "--", "ln", "-sfn", &target, &format!("{}p/site", home.display())])
            .ok();
        project.run("services b restart s").fails().says("site is a link that leads out of the project");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_service_cannot_move_what_a_shared_project_guards() {
    // The box hands its project over by the network that they share.
    let receive =
        "import os, socket\nlistener = socket.socket(socket.AF_UNIX); listener.bind(b'\\0here'); listener.listen()
while True:\n  peer = listener.accept()[0]; name, [place], _, _ = socket.recv_fds(peer, 99, 1)
  try: os.rename(name, b'moved', src_dir_fd=place, dst_dir_fd=place); peer.send(b'moved')
  except OSError as error: peer.send(error.strerror.encode())";
    let send = "import os, socket, sys\npeer = socket.socket(socket.AF_UNIX); peer.connect(b'\\0here')
socket.send_fds(peer, [sys.argv[1].encode()], [os.open('.', os.O_RDONLY)]); print(peer.recv(99).decode())";
    let service = format!("s: {{image: {CLIENTS_IMAGE}, command: [python3, -c, {receive:?}]}}");
    let definition = format!("image: {CLIENTS_IMAGE}\nproject: {{path: ~/p, mode: shared}}\nservices:\n  {service}");
    let project = Project::with("", &definition);
    project.world.write("p/send.py", send);
    assert_eq!(project.inside("python3 send.py .git; python3 send.py f"), "Device or resource busy\nmoved");
    project.world.in_service("b", "s", "unshare -Urm true").fails();
    assert_eq!(project.world.in_service("b", "s", "find / -path /proc -prune -o -name send.py -print").stdout, "");

    project.world.define("b", &format!("{definition}\ndocker: true"));
    project.try_inside("true").fails().says("use `mode: review`");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_teams_services_only_ask() {
    let world = World::new();
    world.write("given/file", "given");
    let mounts = "mounts: [{source: ~/given, target: /given}]";
    let services = format!("s: {{{}, {mounts}}}", web(80).replace(BUSYBOX_IMAGE, SMALL_IMAGE));
    let team = format!(
        "version: 1\nimage: {SMALL_IMAGE}\ndocker: true\nnetwork: {{host_ports: [631]}}\nservices:\n  {services}"
    );
    world.write("p/.litterbox.yaml", team);
    let own = "follows: [team]\nproject: {path: ~/p}";
    world.define("a", &format!("{own}\nlimits: {{processes: 999}}"));
    world
        .run(&["reimport", "a", "--yes"])
        .says("[left out] service:s from")
        .says("[left out] docker")
        .says("[left out] host_port:631");
    assert_eq!(world.services("a"), "");
    world.define("a", own);
    world.sh("a", "wget -qO- s/given/file").fails().says("404");
    world.run(&["reimport", "a", "--grant", "service:s:mount:~/given:/given:ro"]).ok();
    world.run(&["stop", "a"]).ok();
    assert_eq!(world.sh("a", "wget -qO- s/given/file").ok(), "given");
    assert_eq!(world.services("a"), "s ready");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_kill_at_any_point_leaves_no_stray_container() {
    let world = World::new().with_own_store();
    let define =
        |run: u32| define(&world, &format!("s: {{{}, volumes: [/data, /v{run}]}}\n  t: {{{}}}", web(80), web(81)));
    let podman = |listing: &str| world.host_sh(&format!("podman {listing}")).ok().lines().count();
    define(0);
    world.sh("a", "true").ok();
    world.in_service("a", "s", "echo kept >/data/file").ok();
    let check = |_, _: &_| {
        assert_eq!(world.sh("a", "wget -qO- s/data/file && nc t 81 </dev/null").ok(), "kept");
        assert_eq!(podman("ps --quiet"), 3);
    };
    let start = |run: u32| {
        world.run(&["stop", "a"]).ok();
        assert_eq!(podman("ps --quiet --filter status=running --filter status=initialized"), 0);
        define(run);
        (world.script("a", "true"), String::new())
    };
    kill_during(&world, &[Victim::Cli, Victim::Cli, Victim::ApiService], start, check);
    let stop = |_| (world.litterbox(&["stop", "a"]), String::new());
    kill_during(&world, &[Victim::Cli, Victim::Supervisor("a")], stop, check);

    // With nothing of ours left on the host, the services still end with the box.
    let first = world.host_sh(&format!("podman inspect -f '{{{{.State.Pid}}}}' {}", world.container("a"))).ok();
    let supervisor = world.supervisor_pid("a");
    send_signal(supervisor, Signal::STOP);
    send_signal(first.parse().unwrap(), Signal::KILL);
    wait_until("the services end", || podman("ps --quiet") == 0);
    send_signal(supervisor, Signal::CONT);
    check(0, &world.run(&["prune"]));
    assert_eq!(podman("ps --all --quiet"), 3);
    world.run(&["delete", "a", "--yes"]).ok();
    assert_eq!((podman("ps --all --quiet"), podman("images --quiet 'localhost/litterbox-*'")), (0, 0));
}

/// Links and volumes by which an image has the runtime mount the stage's `read` at /loot.
const ASTRAY: &str = "mkdir -p /0seed /run/litterbox/project /a/b/d/e /loot /init && ln -s /loot /0seed/read \
    && for link in /a/b/c /a/b/d/e/f /init/x; do ln -s /run/litterbox/project $link; done";

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_service_has_only_its_part_of_a_shared_project_whatever_its_image_links_to() {
    let define = |volumes: &str, image: &str| {
        let service = format!("s: {{{}, volumes: [{volumes}]}}", web(80).replace(BUSYBOX_IMAGE, image));
        format!("image: {BUSYBOX_IMAGE}\nproject: {{path: ~/p, mode: shared}}\nservices:\n  {service}")
    };
    let project = Project::with("echo secret >.env", &define("'.:/p', './new:/new:ro'", BUSYBOX_IMAGE));
    let (world, inside) = (&project.world, |script: &str| project.world.in_service("b", "s", script));
    assert_eq!(inside("echo written >/p/new/file; cat /p/.env /new/file").ok(), "written");
    inside("touch /p/.git/hooks/x || mv /p/.git /p/moved || touch /new/x").fails();

    // An editor replaces a guarded file, and then the box makes it a link.
    project.run("stop b").ok();
    project.host("touch .envrc");
    project.inside("true");
    project.host("rm .envrc");
    project.inside(&format!("ln -s {} .envrc", world.write("private", "of the host").display()));
    project.run("services b restart s").fails().says("cannot mount").says(".envrc");

    world.write("image/Containerfile", format!("FROM {BUSYBOX_IMAGE}\nRUN {ASTRAY}"));
    let image = format!("localhost/astray:{}", world.supervisor_pid("b"));
    world.host_sh(&format!("rm p/.envrc; podman build -q --network none -t {image} image")).ok();
    let start = |volumes: &str| {
        project.run("stop b").ok();
        world.define("b", &define(volumes, &image));
        project.try_inside("true")
    };
    start("'v:/0seed', 'v:/a/b/c', /a/b/d/e/f").fails().says("is not in its place");
    start("'./new:/init', /init/x").ok();
    assert_eq!(
        inside("find / -path /proc -prune -o -name .gitignore -print -o -path /init/file -print").stdout,
        "/init/file\n"
    );
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_service_keeps_data_in_places_that_a_box_would_not_count_and_through_a_damaged_record() {
    let world = World::new();
    let image = format!("localhost/with-home:{}", world.home().file_name().unwrap().display());
    world.write("image/Containerfile", format!("FROM {BUSYBOX_IMAGE}\nVOLUME /home"));
    world.host_sh(&format!("podman build -q -t {image} image")).ok();
    let start = |image: &str, keys: &str| {
        define(&world, &format!("s: {{{}{keys}}}", web(80).replace(BUSYBOX_IMAGE, image)));
        world.run(&["stop", "a"]).ok();
        world.sh("a", "wget -qO- s/home/rows s/usr/share/db/rows")
    };
    start(&image, "").says("404");
    world.in_service("a", "s", "mkdir -p /usr/share/db; echo one >/home/rows; echo two >/usr/share/db/rows").ok();
    assert_eq!(start(&image, ", volumes: [/more]").ok(), "one\ntwo");
    start(BUSYBOX_IMAGE, "").says("loses the data in /usr/share; the box as it is now is saved first");
    world.run(&["restore", "a", "before-build-1"]).ok();
    assert_eq!(start(&image, "").ok(), "one\ntwo");
    world.write(".local/share/litterbox/boxes/a/container.json", "{");
    start(&image, "").says("the service s loses the data in /;").says("before-build-2");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_service_whose_image_is_missing_keeps_nobody_out() {
    let world = World::new();
    define(&world, &format!("s: {{image: localhost/none}}\n  t: {{{}}}", web(81)));
    world.sh("a", "true").exits(125).says("the service s: Podman has no image").says("the next command tries again");
    assert_eq!(world.run(&["enter", "a", "--no-setup", "--", "echo", "in"]).ok(), "in");
    assert_eq!(world.services("a"), "s stopped, t ready");
    define(&world, &format!("s: {{{}}}\n  u: {{{}}}", web(80), web(82)));
    world.sh("a", "true").says("changes to u, t apply when a next starts");
    assert_eq!(world.services("a"), "s stopped, u stopped, t ready");
    world.run(&["stop", "a"]).ok();
    assert!(!world.sh("a", "nc s 80 </dev/null").exits(0).stderr.contains("warning"));
    for _ in 0..5 {
        world.run(&["services", "a", "restart", "s"]).ok();
    }
    define(&world, &format!("s: {{{}}}\nnetwork: {{host_ports: [8080]}}", web(8080)));
    world.run(&["stop", "a"]).ok();
    world.sh("a", "true").fails().says("`host_ports` has port 8080");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_service_trusts_the_gate_at_a_secrets_host_and_has_no_placeholder() {
    let (mut world, host) = (World::new(), Host::reserve());
    https::trust(&mut world, &host);
    let _server = https::serve(&world, &host);
    let fetch = format!("curl -fsS -H \\\"Authorization: Bearer $TOKEN\\\" https://{}/ && exec sleep 999", host.name);
    define(&world, &format!("s: {{image: {BASE_IMAGE}, command: [sh, -c, \"{fetch}\"]}}"));
    world
        .litterbox(&["secret", "set", "a", "TOKEN", "--host", &host.name, "--store", "file"])
        .run_with_input(https::TOKEN)
        .ok();
    world.sh("a", "true").ok();
    wait_until("the server is reached", || world.host_sh("cat seen").stdout.contains("/ Bearer|"));
}
