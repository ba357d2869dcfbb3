//! `docker: true`

use crate::support::peer::{self, Host};
use crate::support::project::Project;
use crate::support::services::{CLIENTS_IMAGE, SMALL_IMAGE};
use crate::support::web::{PAGE, WebServer};
use crate::support::{BUSYBOX_IMAGE, Run, Running, World, wait_until};

/// Gives the box's engine the image `small`, made of the box's own busybox.
const IMPORT: &str = "mkdir -p /tmp/tree/bin /tmp/tree/tmp; cp /bin/busybox /tmp/tree/bin; cd /tmp/tree
    for name in $(busybox --list); do [ -e bin/$name ] || ln -s busybox bin/$name; done; tar c . | docker import - small";

const COMPOSE: &str = "services:
  slow:
    image: small
    command: sh -c 'sleep 3; echo up >/tmp/page; exec httpd -f -h /tmp'
    healthcheck: {test: 'wget -qO- localhost/page', interval: 1s, retries: 60}
    stop_signal: SIGKILL
  client:
    image: small
    command: sh -c 'wget -qO /p/fetched slow/page'
    volumes: ['.:/p']
    depends_on: {slow: {condition: service_healthy}}";

const TESTCONTAINERS: &str = "import time, urllib.request
from testcontainers.core.container import DockerContainer
with DockerContainer('small').with_command(['sh', '-c', 'echo hello >/tmp/page; exec httpd -f -h /tmp']).with_exposed_ports(80) as it:
    url = f'http://{it.get_container_host_ip()}:{it.get_exposed_port(80)}/page'
    for attempt in range(600):
        try: print(urllib.request.urlopen(url).read().decode()); break
        except OSError: time.sleep(0.1)";

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn run_build_compose_and_testcontainers_work_without_sudo() {
    let project =
        Project::with("", &format!("image: {CLIENTS_IMAGE}\nproject: {{path: ~/p}}\nsudo: false\ndocker: true"));
    project.inside(IMPORT);
    let binds = "echo home >~/file; echo tmp >/tmp/file
        docker run --rm -u $(id -u) -v $PWD:/p -v $HOME:/h -v /tmp:/t small sh -c 'cat /h/file /t/file >/p/both'; cat both";
    assert_eq!(project.inside(binds), "home\ntmp");
    let build = "printf 'FROM small\\nCOPY f /\\nRUN wc -l </f >/count\\nCMD [\"cat\", \"/count\"]' >Dockerfile
        docker build -qt built . >/dev/null; docker run --rm built";
    assert_eq!(project.inside(build), "20");
    project.inside("docker run --rm --memory 99m -v /var/run/docker.sock:/s small test -S /s");
    let compose = format!(
        "cat >compose.yaml <<'END'\n{COMPOSE}\nEND\ndocker compose up -d >&2; docker wait p-client-1; docker compose down"
    );
    assert_eq!(project.inside(&format!("{compose}; cat fetched")), "0\nup");
    assert_eq!(project.inside(&format!("python3 - <<'END'\n{TESTCONTAINERS}\nEND")), "hello");
    assert_eq!(project.pending(), "Dockerfile both compose.yaml fetched");

    project.inside("docker run --rm -v rows:/v small sh -c 'echo kept >/v/file'");
    project.run("snapshot b before").ok();
    project.inside("docker volume rm rows; docker rmi built; rm /tmp/file");
    project.run("restore b before").ok();
    project.run("build b").ok();
    assert_eq!(project.inside("docker run --rm -v rows:/v built cat /v/file; cat /tmp/file"), "kept\ntmp");
    project.run("export b ../b.box").says("but not its images").ok();
    project.run("import ../b.box c --project . --grant docker").ok();
    assert_eq!(project.world.sh("c", "docker volume ls -q; docker images -q").ok(), "rows");
    project.run("delete c --yes").ok();
    project.run("delete b --yes").says("docker-engine: its volumes").says("its images and containers").ok();
    assert_eq!(project.world.host_sh("ls .local/share/litterbox/boxes").ok(), "");
}

/// With TLS, and with the image `small`. The world trusts it.
fn registry(world: &mut World, host: &Host) -> Running {
    let Host { name, address } = host;
    world.host_sh(&format!("openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=r -addext subjectAltName=DNS:{name}")).ok();
    let storage = format!("storage: {{filesystem: {{rootdirectory: {}/registry}}}}", world.home().display());
    let config =
        format!("version: 0.1\n{storage}\nhttp: {{addr: '{address}:443', tls: {{certificate: cert, key: key}}}}");
    let registry =
        peer::command(world, "docker-registry").arg("serve").arg(world.write("registry.yaml", config)).start();
    peer::wait_for_port(*address, 443);
    world.host_sh(&format!("podman push -q {BUSYBOX_IMAGE} {name}/small")).ok();
    world.set_env("SSL_CERT_FILE", world.home().join("cert"));
    registry
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn pulls_and_privileged_containers_stay_behind_the_gate() {
    let (mut world, images, listed, unlisted) = (World::new(), Host::reserve(), Host::reserve(), Host::reserve());
    let (_registry, own) = (registry(&mut world, &images), WebServer::on_loopback(&world));
    let _servers = [&listed, &unlisted].map(|host| WebServer::on_peer(&world, host));
    let service = format!("services: {{web: {{image: {BUSYBOX_IMAGE}, command: httpd -f -p 8001 -h /etc}}}}");
    let network = format!("network: {{mode: allowlist, allow: [{}]}}", listed.name);
    world.define("a", &format!("image: {CLIENTS_IMAGE}\ndocker: true\nhost_certificates: true\n{network}\n{service}"));
    let pull = format!("docker pull -q {}/small", images.name);
    world.sh("a", &pull).fails().says(&format!("{}:443 was refused", images.name));
    world.run(&["net", "a", "allow", &images.name]).ok();
    world.sh("a", &pull).ok();

    let run = |options: &str, script: &str| {
        world.sh("a", &format!("docker run --rm {options} {}/small sh -c '{script}'", images.name))
    };
    const PRIVILEGED: &str = "--privileged --network host --pid host -v /:/outside -v $HOME:/home";
    for options in ["", PRIVILEGED] {
        assert_eq!(run(options, &format!("wget -qO- {}", listed.name)).ok(), PAGE);
        run(options, &format!("wget -qO- {}", unlisted.name)).fails().says("403");
        run(options, &format!("wget -qO- 127.0.0.1:{0} || wget -qO- host.docker.internal:{0}", own.port)).fails();
    }
    world.write("of-the-host", "");
    world.sh("a", "touch ~/of-the-box; httpd -p 127.0.0.1:8000 -h ~; sleep 987 >/dev/null 2>&1 &").ok();
    run("", "wget -qO- host.docker.internal:8000/of-the-box").ok();
    run("", "wget -qO- web:8001/hosts && cmp $SSL_CERT_FILE $NODE_EXTRA_CA_CERTS").ok();
    let steps = format!(
        "FROM {}/small\nENV PIP_CERT=own\nRUN cmp $SSL_CERT_FILE $NODE_EXTRA_CA_CERTS && test $PIP_CERT = own",
        images.name
    );
    world.sh("a", &format!("cd $(mktemp -d); echo '{steps}' >Dockerfile; docker build -q .")).ok();
    let search = "find /outside /proc/*/root/home -name proc -prune -o -name sys -prune -o -name \"of-the-*\" -print -o -name agent.sock -print";
    let found = run(PRIVILEGED, search).stdout;
    assert!(found.contains("of-the-box") && found.lines().all(|line| line.ends_with("of-the-box")), "{found}");
    assert!(!run(PRIVILEGED, "ps").ok().contains("sleep 987"));

    // In a network of its own it has that power, so the command is right.
    let flush = "chroot /outside /usr/sbin/nft flush ruleset";
    run("--privileged -v /:/outside", flush).ok();
    run(PRIVILEGED, flush).fails().says("Operation not permitted");
    run(PRIVILEGED, &format!("wget -qO- {}", unlisted.name)).fails().says("403");
    world.run(&["net", "a", "mode", "open"]).ok();
    assert_eq!(run("", &format!("wget -qO- {}", unlisted.name)).ok(), PAGE);
    let mirror = format!("[[registry]]\nprefix = \"docker.io/library\"\nlocation = \"{}\"", images.name);
    world
        .sh("a", &format!("d=~/.config/containers/registries.conf.d; mkdir -p $d; echo '{mirror}' >$d/mirror.conf"))
        .ok();
    world.run(&["services", "a", "restart", "docker-engine"]).ok();
    world.sh("a", "docker pull -q small").ok();
    world.run(&["doctor", "a"]).exits(0).prints("docker-engine (ready) cannot reach");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_dev_container_asks_for_the_engine_and_only_a_busy_one_keeps_the_box_up() {
    let world = World::new();
    let features = r#""features": {"ghcr.io/devcontainers/features/docker-in-docker:2": {}}"#;
    world.write("p/.devcontainer.json", format!(r#"{{"image": "{SMALL_IMAGE}", {features}}}"#));
    world.run(&["define", "a", "--devcontainer", "p"]).says("[left out] docker from the file").ok();
    world.sh("a", "docker ps").fails().says("not found");
    world.run(&["reimport", "a", "--grant", "docker"]).ok();
    world.run(&["stop", "a"]).ok();
    world.host_sh("echo 'stop_after: 1s' >>.config/litterbox/boxes/a.yaml").ok();
    let work = "docker run -d -v /tmp:/tmp small sh -c 'sleep 6; echo finished >/tmp/work'";
    world.sh("a", &format!("set -e; {IMPORT}; {work}")).ok();
    wait_until("the idle box stops", || {
        world.show("a")["state"] == "stopped" && world.services("a") == "docker-engine stopped"
    });
    assert_eq!(world.sh("a", "cat /tmp/work; docker ps -aq | wc -l").ok(), "finished\n1");
}
