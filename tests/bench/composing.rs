//! What it costs to start a box with PostgreSQL and Redis, beside podman-compose starting the same three containers.

use std::fs;
use std::time::Duration;

use litterbox::for_benchmark::Paths;

use crate::measure::{Figure, command, compare, output, podman_path};
use crate::starting::end_api_service;

const BOX: &str = "bench-services";
/// Where tests/host/peers.sh puts it.
const PEER: &str = "/var/cache/litterbox-test/peers/compose";
const SETTLE_TIME: Duration = Duration::from_millis(500);
const DEFINITION: &str = "version: 1
image: localhost/litterbox-base:clients
services:
  db: {image: 'localhost/litterbox-base:postgres', env: {POSTGRES_PASSWORD: dev}}
  cache: {image: 'localhost/litterbox-base:redis'}
";
/// The two share the third's network, as ours do. That spares the peer a bridge and its firewall rules.
const COMPOSE: &str = "services:
  app: {image: 'localhost/litterbox-base:clients', command: sleep 9999, stop_signal: SIGKILL, network_mode: slirp4netns}
  db: {image: 'localhost/litterbox-base:postgres', environment: {POSTGRES_PASSWORD: dev}, network_mode: 'service:app'}
  cache: {image: 'localhost/litterbox-base:redis', network_mode: 'service:app'}
";

pub fn two_services() -> Vec<Figure> {
    let (project, definition) =
        (tempfile::tempdir().unwrap(), Paths::from_env().unwrap().definition(&BOX.parse().unwrap()));
    fs::create_dir_all(definition.parent().unwrap()).unwrap();
    fs::write(definition, DEFINITION).unwrap();
    fs::write(project.path().join("compose.yaml"), COMPOSE).unwrap();
    let peer = |arguments: &[&str]| {
        let mut peer = command("python3", &["-m", "podman_compose", "--podman-path", &podman_path(), "-p", "bench"]);
        peer.args(arguments).current_dir(&project).env("PYTHONPATH", PEER);
        peer
    };
    let ours = |script: &str| command("litterbox", &["enter", BOX, "--", "sh", "-c", script]);
    // The first start makes the containers and the database.
    output(&mut ours("pg_isready -h db && redis-cli -h cache ping"));
    output(&mut peer(&["up", "--detach"]));
    let answers = "until pg_isready -h localhost && redis-cli ping; do sleep 0.1; done";
    output(&mut peer(&["exec", "-T", "app", "timeout", "60", "sh", "-c", answers]));

    let contenders = vec![
        ("`podman-compose up --detach`, which waits for no service", peer(&["up", "--detach"])),
        ("`litterbox enter NAME -- true`, which waits until both listen", ours("true")),
    ];
    let figures = compare(11, contenders, || {
        output(&mut command("litterbox", &["stop", BOX]));
        output(&mut peer(&["stop"]));
        end_api_service();
        std::thread::sleep(SETTLE_TIME);
    });
    output(&mut peer(&["down", "--volumes"]));
    output(&mut command("litterbox", &["delete", BOX, "--yes", "--home"]));
    figures
}
