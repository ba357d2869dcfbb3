//! What a mount may lead to, and settings that are linked into a project.

use crate::support::{BUSYBOX_IMAGE, Run, World};

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn no_mount_follows_a_projects_link_and_a_grant_keeps_its_real_path() {
    let world = World::new();
    world.write("one/file", "one");
    world.write("two/file", "two");
    world.write("p/real/file", "real");
    world.host_sh("ln -s ../two p/data; ln -s one mine").ok();
    let sources = ["${localWorkspaceFolder}/data", "${localWorkspaceFolder}/real", "~/mine"];
    let mounts = sources.map(|source| format!("type=bind,src={source},dst=/{}", source.rsplit('/').next().unwrap()));
    world.write("p/.devcontainer.json", serde_json::json!({"image": BUSYBOX_IMAGE, "mounts": mounts}).to_string());
    let in_project = |name: &str| format!("mount:{}/p/{name}:/{name}", world.home().display());
    let define = |grant: &str| {
        world.run(&["define", "a", "--devcontainer", "p", "--grant", grant, "--grant", "mount:~/mine:/mine"])
    };
    define(&in_project("data")).fails().says("wherever else a project points its link");
    define(&in_project("real")).ok();
    assert_eq!(world.sh("a", "cat /real/file /mine/file").ok(), "realone");

    world.define("b", &format!("image: {BUSYBOX_IMAGE}\nmounts: [{{source: ~/p/data, target: /d}}]"));
    world.sh("b", "true").exits(125).says("its link");
    world.run(&["define", "c", "--project", "p/data"]).fails().says("its link");

    world.run(&["stop", "a"]).ok();
    world.host_sh("ln -sfn two mine").ok();
    world.sh("a", "true").exits(125).says("was granted for");
    let edit = |script: &str| world.litterbox(&["edit", "a"]).env("EDITOR", format!("sed -i '{script}'")).run().ok();
    edit("s,mount:~/mine,not-now,");
    edit("s,not-now,mount:~/mine,");
    assert_eq!(world.sh("a", "cat /mine/file").ok(), "two");
}

/// The box `a` on `~/p`, with its definition, a list and the settings linked from there.
fn with_linked_settings(mode: &str) -> World {
    let world = World::new();
    let keys =
        format!("image: {BUSYBOX_IMAGE}\nproject: {{path: ~/p, mode: {mode}}}\nnetwork: {{mode: ask, lists: [l]}}");
    world.write("p/a.yaml", format!("version: 1\n{keys}\n"));
    for file in ["p/deep/lists/l.yaml", "p/etc/settings", "p/plain", "p/malware/a.json"] {
        world.write(file, "version: 1\n");
    }
    let link = "mkdir -p .config/litterbox/boxes; cd .config/litterbox; ln -s ~/p/a.yaml boxes
        ln -s ~/p/deep/lists lists; ln -s ~/p/etc/settings config.yaml; ln -s ~/p/malware osv";
    world.host_sh(link).ok();
    let others = "mkdir -p .config/containers/containers.conf.d .ssh p/podman p/git p/ssh; touch p/podman/x p/git/more
        ln -s ~/p/podman/x .config/containers/containers.conf.d/x.conf; echo 'Include ~/p/ssh/*' >.ssh/config
        git config --global include.path ~/p/git/more";
    world.host_sh(others).ok();
    world
}

const LINKED: [&str; 8] = [
    "a.yaml",
    "deep/lists/l.yaml",
    "deep/lists/new.yaml",
    "etc/settings",
    "podman/x",
    "git/more",
    "ssh/new",
    "malware/a.json",
];

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn linked_settings_are_risky_in_review_mode() {
    let world = with_linked_settings("review");
    let edit =
        format!("cd {}/p; mkdir -p ssh; echo '# edited' | tee -a plain {}", world.home().display(), LINKED.join(" "));
    world.sh("a", &edit).ok();
    world.run(&["apply", "a", "--yes"]).exits(0).says("Left 8 risky changes");
    assert_eq!(world.host_sh("grep -rl edited p").ok(), "p/plain");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn linked_settings_are_read_only_in_shared_mode_also_after_an_edit() {
    let world = with_linked_settings("shared");
    let in_project = |script: &str| world.sh("a", &format!("cd {}/p; {script}", world.home().display()));
    in_project("echo '# edited' >>plain").ok();
    world.run(&["net", "a", "allow", "www.example.test", "--list", "l"]).ok();
    world.run(&["net", "a", "allow", "www.example.test"]).fails().says("litterbox stop a");
    for file in LINKED {
        in_project(&format!("echo '# edited' >>{file}")).fails().says("Read-only");
    }
    in_project("mv deep aside").fails();

    world.write("p/later/risky.yaml", "version: 1\n");
    world.host_sh("ln -s ~/p/later/risky.yaml .config/litterbox").ok();
    in_project("true").exits(125).says("more access than");
    world.run(&["stop", "a"]).ok();
    world.run(&["net", "a", "allow", "www.example.test"]).ok();
    in_project("touch later/risky.yaml").fails().says("Read-only");
}
