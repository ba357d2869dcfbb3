//! Dev containers whose Compose files have further services.

use crate::support::services::{CLIENTS_IMAGE, POSTGRES_IMAGE, REDIS_IMAGE, SMALL_IMAGE};
use crate::support::web::free_loopback_port;
use crate::support::{Run, World};

const CONFIG: &str = r#"{"dockerComposeFile": "compose.yaml", "service": "app", "workspaceFolder": "/workspaces/p""#;

/// A repository in `~/p`, and the box `a` of its dev container. `keys` go into the `devcontainer.json`.
fn define(world: &World, keys: &str, compose: &str) -> crate::support::Outcome {
    world.write(".gitconfig", "[user]\nname = T\nemail = t@example.test\n");
    world.write("p/.gitignore", "*.local\n");
    world.write("p/.devcontainer/devcontainer.json", format!("{CONFIG}{keys}}}"));
    world.write("p/.devcontainer/compose.yaml", compose);
    world.host_sh("cd p && git init -q && git add . && git commit -qm all").ok();
    world.run(&["define", "a", "--devcontainer", "p"])
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn postgres_and_redis_answer_by_name_and_rows_outlast_stop_build_and_restore() {
    let (world, port) = (World::new(), free_loopback_port());
    world.write("p/.devcontainer/.env", "\u{feff}POSTGRES_PASSWORD='p$w'\r\nPGPASSWORD=${POSTGRES_PASSWORD}");
    world.write("p/db/init.sql", "create table rows (word text); insert into rows values ('seed');");
    world.write("p/more/redis.yaml", format!("services:\r\n  cache:\r\n    image: {REDIS_IMAGE}\r\n"));
    let compose = format!(
        "include: [../more/redis.yaml]
services:
  app:
    image: {CLIENTS_IMAGE}
    volumes: ['../..:/workspaces:cached']
    command: sleep infinity
    env_file: .env
    depends_on: {{db: {{condition: service_healthy}}}}
  db:
    image: {POSTGRES_IMAGE}
    restart: unless-stopped
    environment: ['POSTGRES_PASSWORD=${{POSTGRES_PASSWORD:?}}']
    volumes: ['data:/var/lib/postgresql/data', '../db/init.sql:/docker-entrypoint-initdb.d/init.sql:ro']
    healthcheck: {{test: pg_isready -U postgres, interval: 10s}}
    ports: ['{port}:5432']
volumes: {{data: }}"
    );
    let keys = r#", "postCreateCommand": "psql -h db -U postgres -c \"insert into rows values ('hook')\"""#;
    define(&world, keys, &compose).exits(0).says(&format!("[left out] port:5432:{port}"));
    let sql = |statement: &str| world.sh("a", &format!("psql -h db -U postgres -Atqc \"{statement}\"")).ok();
    let state = || {
        format!("{} {}", sql("select string_agg(word, ',') from rows"), world.sh("a", "redis-cli -h cache get k").ok())
    };

    assert_eq!(world.sh("a", "redis-cli -h cache set k one && ls db").ok(), "OK\ninit.sql");
    assert_eq!(world.services("a"), "cache ready, db ready");
    world.run(&["show", "a"]).prints("Its services are cache (ready), db (ready)").prints("db has ./db/init.sql");
    world.host_sh(&format!("busybox nc 127.0.0.1 {port} </dev/null")).fails();
    world.run(&["reimport", "a", "--grant", &format!("port:5432:{port}")]).ok();
    world.host_sh(&format!("busybox nc 127.0.0.1 {port} </dev/null")).ok();
    world.run(&["stop", "a"]).ok();
    assert_eq!(world.services("a"), "cache stopped, db stopped");
    world.run(&["services", "a", "logs", "db"]).prints("fast shutdown").prints("database system is shut down");
    assert_eq!(state(), "seed,hook one");

    world.run(&["build", "a"]).ok();
    assert_eq!(state(), "seed,hook,hook one");
    world.run(&["snapshot", "a", "before"]).ok();
    sql("delete from rows");
    world.sh("a", "redis-cli -h cache set k two").ok();
    world.run(&["restore", "a", "before"]).ok();
    assert_eq!(state(), "seed,hook,hook one");

    world.run(&["rename", "a", "b"]).ok();
    assert_eq!(world.sh("b", "redis-cli -h cache get k").ok(), "one");
    world.run(&["delete", "b"]).fails().says("db:/var/lib/postgresql/data").says("cache:/data");
    let containers = ["db", "cache"].map(|service| world.service_container("b", service));
    world.run(&["delete", "b", "--yes", "--home"]).ok();
    for container in containers {
        world.command("podman").args(["container", "exists", &container]).run().fails();
    }
    assert_eq!(world.host_sh("ls .local/share/litterbox/boxes").ok(), "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_service_is_built_from_the_project_and_gets_of_the_host_only_what_is_granted() {
    let mut world = World::new();
    world.set_env("TOKEN", "of the host");
    world.write("outside/file", "outside\n");
    world.write("p/.devcontainer/secrets.local", "KEY=ignored\n");
    world.write("p/web/page", "built\n");
    world.write(
        "p/web/Dockerfile",
        format!("FROM {SMALL_IMAGE}\nCOPY page /srv/\nCMD [\"httpd\", \"-fp8000\", \"-h/srv\"]"),
    );
    let compose = format!(
        "services:
  app: {{image: {SMALL_IMAGE}, depends_on: {{once: {{condition: service_completed_successfully}}}}, volumes: ['both:/both']}}
  web: {{build: ../web, networks: {{default: {{aliases: [www.internal]}}}}, privileged: true}}
  once:
    image: {SMALL_IMAGE}
    command: sh -c 'sleep 2; echo \"$$A|$$KEY|$$(cat /host/file)\" >/both/seen'
    environment: {{A: '${{TOKEN:-none}}'}}
    env_file: secrets.local
    volumes: ['both:/both', '~/outside:/host:ro']
  debug: {{image: missing.example.test/a, profiles: [debug]}}
  broken: {{image: {SMALL_IMAGE}, command: 'false', volumes: ['/a=b'], env_file: ../../outside/file}}
  missing: {{image: localhost/litterbox-base:none}}"
    );
    let requests = ["env:TOKEN", "file:.devcontainer/secrets.local", "service:once:mount:~/outside:/host:ro"];
    let defined = define(&world, "", &compose);
    requests.iter().for_each(|id| _ = defined.exits(0).says(&format!("[left out] {id}")));
    defined.says("cannot be granted] privileged from the Compose service web");
    let first = world.sh("a", "cat /both/seen; wget -qO- www.internal:8000/page");
    assert_eq!(first.says("the service broken has exited with status 1").ok(), "none||\nbuilt");
    assert_eq!(world.services("a"), "broken exited, missing stopped, once exited, web ready");
    first.says("warning: the service missing: Podman has no image");

    requests.iter().for_each(|id| _ = world.run(&["reimport", "a", "--grant", id]).ok());
    world.sh("a", "true").says("changes to once apply when a next starts");
    world.run(&["stop", "a"]).ok();
    assert_eq!(world.sh("a", "cat /both/seen").ok(), "of the host|ignored|outside");

    let definition = world.host_sh("cat .config/litterbox/boxes/a.yaml").ok();
    for id in requests {
        world.write(".config/litterbox/boxes/a.yaml", definition.replace(id, "other"));
        world.sh("a", "true").fails().says("more access than its definition now gives");
    }
    // The grant is for one file, and not for wherever the repository points its name.
    world.write(".config/litterbox/boxes/a.yaml", definition);
    world.host_sh("cd p; echo KEY=other >other.local; ln -sf ../other.local .devcontainer/secrets.local").ok();
    world.run(&["reimport", "a", "--yes"]).says("[left out] file:other.local").ok();
}
