//! Hosts and networks that differ from the usual: resolvers, paths of programs, dead connections.

use crate::support::peer::{self, Host};
use crate::support::web::{PAGE, WebServer};
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Run, Running, World, wait_until};

fn define(world: &World, image: &str, network: &str) {
    world.define("a", &format!("image: {image}\nnetwork: {network}"));
}

/// `attend` is Python for each `client`.
fn serve(world: &World, host: &Host, attend: &str) -> Running {
    let script = format!(
        "import resource, socket, struct, time\nresource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)\n\
         server, kept = socket.create_server(('{}', 7000), backlog=4096), []\nwhile client := server.accept()[0]:\n  {attend}",
        host.address
    );
    let server = peer::command(world, "python3").args(["-c", &script]).start();
    peer::wait_for_port(host.address, 7000);
    server
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn fake_ips_are_refused_with_the_way_out_and_then_work_in_every_mode() {
    let (world, host) = (World::new(), Host { name: "fake.example.test".into(), address: [198, 18, 7, 7].into() });
    let _server = WebServer::on_peer(&world, &host);
    for network in ["open", "{mode: allowlist, allow: ['*.example.test']}"] {
        define(&world, BASE_IMAGE, network);
        world.configure("");
        assert!(world.sh("a", "curl -s fake.example.test").ok().contains("fake_ip_dns: true"));
        world.configure("fake_ip_dns: true");
        assert_eq!(world.sh("a", "curl -s fake.example.test").ok(), PAGE);
        world.sh("a", "curl -fs 198.18.7.7").fails();
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_short_name_is_completed_by_the_hosts_search_domains() {
    let (world, host) = (World::new(), Host::reserve());
    let _server = WebServer::on_peer(&world, &host);
    peer::point("wiki.second.example.test", host.address);
    for network in ["open", "{mode: allowlist, allow: [wiki.second.example.test]}", "{mode: allowlist, allow: [wiki]}"]
    {
        define(&world, BASE_IMAGE, network);
        assert_eq!(world.sh("a", "curl -s wiki").ok(), PAGE, "{network}");
    }
    define(&world, BASE_IMAGE, &format!("{{mode: allowlist, allow: [{}]}}", host.name));
    world.sh("a", &format!("curl -fs -H 'Host: {}' {}", host.name.split('.').next().unwrap(), host.name)).fails();
    world.write("c/Containerfile", format!("FROM {BUSYBOX_IMAGE}\nRUN wget -O /page http://wiki/\n"));
    world.define("b", "containerfile: ~/c/Containerfile");
    assert_eq!(world.sh("b", "cat /page").ok(), PAGE);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn only_services_and_texts_of_allowed_names_are_looked_up() {
    let world = World::new();
    define(
        &world,
        BUSYBOX_IMAGE,
        "{mode: allowlist, allow: ['db.example.test:27017', '*.wide.example.test'], deny: [bad.wide.example.test]}",
    );
    assert!(
        world.sh("a", "nslookup -type=SRV _mongodb._tcp.DB.example.test.").ok().contains("27017 shard.db.example.test")
    );
    assert!(world.sh("a", "nslookup -type=TXT db.example.test.").ok().contains("replicaSet=one"));
    for (kind, name) in [
        ("TXT", "leak1.db.example.test"),
        ("TXT", "_leak4._tcp.db.example.test"),
        ("SRV", "_leak5._x.db.example.test"),
        ("SRV", "_leak6-is-far-too-long._tcp.db.example.test"),
        ("MX", "leak2.wide.example.test"),
        ("SRV", "_leak3._tcp.bad.wide.example.test"),
    ] {
        world.sh("a", &format!("nslookup -type={kind} {name}. || true")).ok();
        assert!(!peer::was_looked_up(name), "{name}");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_reset_stays_a_reset() {
    let (world, host) = (World::new(), Host::reserve());
    let cut = "client.recv(999) and client.sendall(b'HTTP/1.0 200 OK\\r\\n\\r\\nhalf'); time.sleep(0.5); \
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0)); client.close()";
    let _server = serve(&world, &host, cut);
    define(&world, BASE_IMAGE, &format!("{{mode: allowlist, allow: [{}]}}", host.name));
    assert_eq!(world.sh("a", &format!("curl -s {}:7000", host.name)).exits(56).stdout, "half");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn connections_are_probed_and_those_that_the_box_has_closed_free_their_places() {
    let (world, host) = (World::new(), Host::reserve());
    let _servers =
        (serve(&world, &host, "kept.append(client); client.sendall(b'hi\\n')"), WebServer::on_peer(&world, &host));
    define(&world, BASE_IMAGE, &format!("{{mode: allowlist, allow: [{0}, '{0}:7000']}}", host.name));
    let open_and_close = format!(
        "for i in $(seq 4300); do exec 3</dev/tcp/{}/7000; read -r -u 3; exec 3<&-; done; curl -s {0}",
        host.name
    );
    assert_eq!(world.run(&["enter", "a", "--", "bash", "-ec", &open_and_close]).ok(), PAGE);

    let _open =
        world.litterbox(&["enter", "a", "--", "bash", "-c", &format!("cat </dev/tcp/{}/7000", host.name)]).start();
    let timers = format!("ss -Hto state established dst {}:7000", host.address);
    wait_until("a keep-alive timer", || world.host_sh(&timers).ok().contains("keepalive"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn doctor_takes_each_step_and_names_every_broken_file() {
    let mut world = World::new();
    let status = |world: &World, check: &str| {
        let findings: serde_json::Value = serde_json::from_str(&world.run(&["doctor", "--json"]).stdout).unwrap();
        let of_check = findings.as_array().unwrap().iter().filter(|it| it["check"] == check);
        of_check.map(|it| format!("{} {} {};", it["status"], it["detail"], it["fix"])).collect::<String>()
    };
    assert!(status(&world, "build").starts_with("\"ok\""));
    for file in ["config.yaml", "risky.yaml", "lists/team.yaml"] {
        world.write(format!(".config/litterbox/{file}"), "version: 1\ntypo: [");
        assert!(status(&world, "settings").contains(file), "{file}");
        world.host_sh(&format!("rm .config/litterbox/{file}")).ok();
    }
    world.set_env("SSL_CERT_FILE", "/dev/null");
    assert!(status(&world, "trust").contains("set SSL_CERT_FILE"));
    for (programs, check, fix) in
        [(&["slirp4netns", "pasta"][..], "uplink", "reinstall"), (&["nft"], "rules", "nf_tables")]
    {
        programs.iter().for_each(|program| world.add_program(program, "echo broken >&2; exit 1"));
        let found = status(&world, check);
        assert!(found.starts_with("\"problem\"") && found.contains("broken") && found.contains(fix), "{found}");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_short_image_name_means_dockers_registry_where_podman_has_no_other() {
    let (mut world, host) = (World::new().with_own_store(), Host::reserve());
    let config = format!(
        "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {}/registry}}}}\nhttp: {{addr: '{}:80'}}",
        world.home().display(),
        host.address
    );
    let _registry =
        peer::command(&world, "docker-registry").arg("serve").arg(world.write("registry.yaml", config)).start();
    peer::wait_for_port(host.address, 80);
    world.host_sh(&format!("podman push -q --tls-verify=false {BUSYBOX_IMAGE} {}/library/tiny:1", host.name)).ok();
    let settings = format!("[[registry]]\nprefix = 'docker.io'\nlocation = '{}'\ninsecure = true", host.name);
    world.set_env("CONTAINERS_REGISTRIES_CONF", world.write("registries.conf", settings));
    world.write("c/Containerfile", "FROM tiny:1\nRUN touch /built\n");
    world.define("a", "containerfile: ~/c/Containerfile");
    world.sh("a", "test -e /built").ok();
}
