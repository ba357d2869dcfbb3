//! Building a devcontainer.json: its Dockerfile, its context and its features.

use std::fs;

use serde_json::json;

use crate::boxes::start_registry;
use crate::support::{BUSYBOX_IMAGE, Run, World};

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_dockerfile_and_features_are_built_from_what_the_project_shares() {
    let world = World::new();
    let (registry, _running) = start_registry(&world);
    let publisher = world.write("publish.py", include_str!("support/publish_feature.py"));
    let feature = |directory: &str, manifest: serde_json::Value, report: &str| {
        world.write(format!("{directory}/devcontainer-feature.json"), format!("// A comment\n{manifest}"));
        world.write(format!("{directory}/install.sh"), format!("#!/bin/sh\necho \"{report}\" >>/installed\n"));
    };
    let publish = |name: &str| {
        let mut command = world.command("python3");
        command.arg(&publisher).arg(world.home().join(name)).args([&registry, &format!("f/{name}"), "1"]).run().ok()
    };
    let options = json!({"say-it": {"default": "unsaid"}, "loud": {"default": true}});
    feature("needed", json!({"options": options}), "needed $SAY_IT $LOUD");
    let needs = json!({format!("{registry}/f/needed:1"): {"say-it": "it's $(said)"}});
    let variables = json!({"PATH": "/tool:${PATH}", "TOOL": "a \"b\""});
    feature("tool", json!({"dependsOn": needs, "containerEnv": variables}), "tool $_REMOTE_USER $_REMOTE_USER_HOME");
    let after = json!({"installsAfter": [format!("{registry}/f/tool")], "postCreateCommand": "touch ~/by-feature"});
    feature("p/.devcontainer/own", after, "own $(id -u) $TOOL");
    let layer = publish("needed");
    publish("tool");

    let dockerfile = format!(
        "FROM {BUSYBOX_IMAGE} AS dev\nARG WORD\nCOPY . /context\nLABEL devcontainer.metadata='{{\"remoteUser\":\"dev\"}}'\n\
         RUN echo $WORD >/installed; echo dev:x:1000:1000::/home/dev:/bin/sh >>/etc/passwd\nFROM dev\nRUN false\n"
    );
    world.write("p/.devcontainer/Dockerfile", dockerfile);
    let config = json!({
        "build": {"dockerfile": "Dockerfile", "context": "..", "args": {"WORD": "built"}, "target": "dev"},
        "features": {"./own": {}, format!("{registry}/f/tool:1"): {}},
    });
    world.write("p/.devcontainer/devcontainer.json", config.to_string());
    world.write("p/.gitignore", ".env\n");
    let files = "echo secret >.env; echo a >kept; ln -s kept inside; ln -s ../publish.py outside";
    world.host_sh(&format!("cd ~/p && git init -q && {files}")).ok();
    world.litterbox(&["define", "a", "--devcontainer"]).current_dir(world.home().join("p")).run().ok();

    world.run(&["build", "a"]).fails().says("network.allow");
    world.run(&["net", "a", "allow", &registry]).ok();
    world.run(&["build", "a"]).ok();
    let installed = "built\nneeded it's $(said) true\ntool dev /home/dev\nown 0 a \"b\"";
    assert_eq!(world.sh("a", "cat /installed").ok(), installed);
    assert_eq!(world.sh("a", "echo $(ls -A /context)").ok(), ".devcontainer .gitignore inside kept");
    world.sh("a", "test -e ~/by-feature && test \"$TOOL\" = 'a \"b\"' && echo $PATH | grep /tool:").ok();

    let hash = layer.trim_start_matches("sha256:");
    let stored = world.home().join(format!("registry/docker/registry/v2/blobs/sha256/{}/{hash}/data", &hash[..2]));
    fs::write(&stored, vec![0; fs::read(&stored).unwrap().len()]).unwrap();
    world.run(&["build", "a"]).fails().says("does not match its digest");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_lock_file_pins_a_feature_and_a_login_is_used_only_if_granted() {
    let world = World::new();
    let (registry, running) = start_registry(&world);
    let (publisher, id) =
        (world.write("publish.py", include_str!("support/publish_feature.py")), format!("{registry}/f/a:1"));
    world.write("a/devcontainer-feature.json", "{}");
    let publish = |word: &str| {
        world.write("a/install.sh", format!("#!/bin/sh\necho {word} >/installed\n"));
        world.command("python3").arg(&publisher).args(["a", &registry, "f/a", "1"]).run().ok();
        world.host_sh("cat registry/docker/registry/v2/repositories/f/a/_manifests/tags/1/current/link").ok()
    };
    let lock = |digest: &str| {
        world.write(
            "p/.devcontainer-lock.json",
            format!("\u{feff}{}\r\n", json!({"features": {&id: {"integrity": digest}}})),
        )
    };
    let (locked, _) = (publish("locked"), publish("newer"));
    world.write("p/.devcontainer.json", json!({"image": BUSYBOX_IMAGE, "features": {&id: {}}}).to_string());
    lock("sha256:../x");
    world.run(&["define", "a", "--devcontainer", "p"]).fails().says("no valid `integrity`");
    lock(&locked);
    world.run(&["define", "a", "--devcontainer", "p"]).ok();
    world.run(&["net", "a", "allow", &registry]).ok();
    assert_eq!(world.sh("a", "cat /installed").ok(), "locked");

    drop(running);
    // The user `me`, with the password `pw`.
    let users = world.write("users", "me:$2b$04$abcdefghijklmnopqrstuuyvPXIbu7xe6/CED2DzX8z6Si09MlzlW\n");
    let config = fs::read_to_string(world.home().join("registry.yaml")).unwrap();
    let config =
        world.write("registry.yaml", format!("{config}auth: {{htpasswd: {{realm: r, path: {}}}}}\n", users.display()));
    let _running = world.command("docker-registry").arg("serve").arg(config).start();
    crate::support::wait_until("the registry", || std::net::TcpStream::connect(&registry).is_ok());
    world.host_sh(&format!("podman login --authfile .docker/config.json -u me -p pw {registry}")).ok();
    fs::remove_file(world.home().join("p/.devcontainer-lock.json")).unwrap();
    world.run(&["reimport", "a", "--yes"]).ok();
    world.run(&["build", "a"]).fails().says(&format!("add feature:{id} to `granted:`"));
    world.run(&["reimport", "a", "--grant", &format!("feature:{id}")]).ok();
    world.run(&["build", "a"]).ok();
    assert_eq!(world.sh("a", "cat /installed").ok(), "newer");
}
