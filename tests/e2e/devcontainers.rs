//! Importing a devcontainer.json: what it sets, what it can only ask for, and what is refused.

use std::fs;
use std::path::PathBuf;

use crate::support::{BUSYBOX_IMAGE, World};

const FILE: &str = "repo/.devcontainer/devcontainer.json";

fn write_config(world: &World, keys: &str) {
    world.write(FILE, format!("\u{feff}// comment\r\n{{\"image\": \"{BUSYBOX_IMAGE}\",\r\n{keys},}}"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn user_environment_directory_and_commands_follow_the_stored_copy() {
    let world = World::new();
    let keys = r#""containerUser": "nobody", "remoteUser": "root", "workspaceFolder": "/workspaces/repo/sub",
        "containerEnv": {"A": "${localWorkspaceFolderBasename}", "GONE": "1"},
        "remoteEnv": {"B": "${containerEnv:A}-${containerEnv:NONE:d}", "GONE": null},
        "mounts": ["source=cache,target=/cache"],
        "postAttachCommand": "echo attach >>/cache/log",
        "postStartCommand": "echo start >>/cache/log",
        "postCreateCommand": {"a": "until [ -e /tmp/b ]; do sleep 0.1; done; echo post >>/cache/log", "b": ["touch", "/tmp/b"]},
        "updateContentCommand": ["sh", "-c", "echo \"$0\" >>/cache/log", "$B"],
        "onCreateCommand": "echo $(id -u) $B $PWD >>/cache/log""#;
    write_config(&world, keys);
    world.write("repo/sub/file", "here");
    world.run(&["define", "a", "--devcontainer", "--project", "repo"]).ok();
    let log = "0 repo-d /workspaces/repo/sub\n$B\npost\nstart";
    let seen = world.sh("a", "echo $(id -u) $A $B ${GONE-unset} $(pwd -P) $(cat file); cat /cache/log").ok();
    assert_eq!(seen, format!("0 repo repo-d unset /workspaces/repo/sub here\n{log}"));

    write_config(&world, &keys.replace(r#""root""#, r#""vscode""#));
    world.run(&["stop", "a"]).ok();
    let again = world.sh("a", "id -u; cat /cache/log");
    assert_eq!(again.says("litterbox reimport a").ok(), format!("0\n{log}\nstart"));
    world.run(&["reimport", "a"]).fails().says("--yes");
    assert!(
        world.run(&["reimport", "a", "--yes"]).ok().contains(r#"+"containerUser": "nobody", "remoteUser": "vscode""#)
    );
    world.run(&["stop", "a"]).ok();
    assert_eq!(world.sh("a", "id -u").says("vscode cannot be honoured").ok(), "1000");
    world.run(&["delete", "a", "--yes"]).ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_repository_gets_only_what_is_granted() {
    let mut world = World::new();
    world.set_env("ONE", "first");
    world.set_env("TWO", "second");
    world.write("data/file", "shared");
    world.write("other/file", "private");
    world.write(".ssh/id", "key");
    write_config(
        &world,
        r#""initializeCommand": "touch ~/ran", "privileged": true, "forwardPorts": [3000], "colour": 1,
        "remoteEnv": {"SEEN": "${localEnv:ONE},${localEnv:TWO:default}"},
        "runArgs": ["-v", "${localEnv:HOME}/other:/other", "--cap-add=SYS_ADMIN", "--mount=type=bind,src=~/data,dst=/data:ro"],
        "mounts": ["type=bind,src=${localEnv:HOME}/data,dst=/data,ro", "type=bind,src=${localEnv:HOME}/.ssh,dst=/keys"]"#,
    );
    let define = |grant| world.run(&["define", "a", "--devcontainer", FILE, "--grant", "env:ONE", "--grant", grant]);
    define("privileged").fails().says("cannot be granted");
    define("mount:~/.ssh:/keys").fails().says("would expose");
    let defined = define("mount:~/data:/data:ro");
    defined.exits(0).says("[left out] port:3000").says("[left out] env:TWO").says("unknown keys: colour");
    defined.says("granted] initializeCommand").says("granted] capability:SYS_ADMIN").says("mount:~/other:/other");
    let seen = world.sh(
        "a",
        "echo $SEEN; cat /data/file; test ! -e /other && test ! -e /data:ro && test ! -e /keys && ! touch /data/new",
    );
    assert_eq!(seen.ok(), "first,default\nshared");
    assert!(!world.home().join("ran").exists());
    let shown = world.show("a");
    assert!(!shown["reach"].to_string().contains("localhost:3000"));
    assert!(shown["devcontainer"].to_string().contains("[granted] env:ONE"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn faulty_files_are_refused_with_their_cause() {
    let world = World::new();
    let define = || world.run(&["define", "a", "--devcontainer", "repo"]);
    let outside = world.write("outside/Dockerfile", "FROM base");
    world.write("repo/.devcontainer/Dockerfile", "FROM base");
    std::os::unix::fs::symlink(outside, world.home().join("repo/.devcontainer/link")).unwrap();
    define().fails().says("has no .devcontainer/devcontainer.json");
    for (text, cause) in [
        ("{\n\"image\": \"a\"\n\"name\": 1}", "Expected comma"),
        ("{\n\n\"image\": }", "devcontainer.json:3: "),
        ("{\n\"image\": \"a:${templateOption:v}\"}", ":2: this is an unfilled template"),
        ("{}", "names no `image`"),
        (&"[".repeat(500_000), "nesting depth"),
        (r#"{"build": {"dockerfile": "Dockerfile", "context": "../.."}}"#, "outside the project"),
        (r#"{"dockerFile": "a\nhint: forged"}"#, "\n  hint: forged"),
        (r#"{"dockerFile": "link"}"#, "outside the project"),
        (r#"{"image": "a", "features": {"../../outside": {}}}"#, "outside the project"),
    ] {
        world.write(FILE, text);
        define().fails().says(cause);
    }
    world.write(FILE, r#"{"dockerComposeFile": ["c.yml"], "service": "app"}"#);
    world.write("repo/.devcontainer/c.yml", format!("a: [&a {}{}]", "x".repeat(100_000), ",*a".repeat(40_000)));
    world.host_sh("ulimit -v 1000000; litterbox define a --devcontainer repo").exits(1).says("larger than the limit");
    world.write("repo/.devcontainer/c.yml", "services:\n  app: {build: ., ports: ['81:80']}\n  db: {image: b}");
    let second = world.write("repo/.devcontainer/b/devcontainer.json", "{}");
    define().fails().says("several configurations");
    fs::remove_file(second).unwrap();
    define().exits(0).says("[left out] port:80:81");
    assert_eq!(world.services("a"), "db stopped");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn usual_files_give_a_definition_or_say_that_they_are_templates() {
    let world = World::new();
    let samples =
        PathBuf::from(std::env::var_os("LITTERBOX_TEST_HOST").unwrap()).join("checkout/tests/fixtures/devcontainers");
    let samples: Vec<_> = fs::read_dir(samples).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!samples.is_empty());
    for (index, sample) in samples.iter().enumerate() {
        let (name, text) = (format!("r{index}"), fs::read_to_string(sample).unwrap());
        let beside = |file: &str, text: &str| world.write(format!("{name}/.devcontainer/{file}"), text);
        beside("Dockerfile", "FROM debian");
        beside("compose.yaml", "services: {app: {image: a}, db: {image: b}}");
        beside("local-features/greeter/install.sh", "true");
        beside("devcontainer.json", &text);
        let outcome = world.run(&["define", &name, "--devcontainer", &name]);
        if text.contains("${templateOption:") || text.contains("{{ ") {
            outcome.fails().says("unfilled template");
        } else {
            outcome.exits(0);
            assert_eq!(world.show(&name)["state"], "not built", "{}", sample.display());
        }
    }
}
