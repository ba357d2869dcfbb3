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
