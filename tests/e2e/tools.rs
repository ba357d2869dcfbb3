//! `tools:`, with the real mise and Node.js from a mirror.

use crate::support::mirror::Mirror;
use crate::support::peer::Host;
use crate::support::project::Project;
use crate::support::web::WebServer;
use crate::support::{BASE_IMAGE, Run, World};

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn listed_tools_come_through_the_network_gate_and_win_over_the_projects() {
    let world = World::new();
    let mirror = Mirror::start(&world);
    world.configure(&mirror.defaults());
    world.define("a", &format!("image: {BASE_IMAGE}\ntools: {{node: 22}}\nnetwork: allowlist"));
    world.sh("a", "true").exits(125).says("cannot download mise").says("--no-setup");
    world.run(&["net", "a", "allow", &mirror.host]).ok();
    assert!(world.sh("a", "echo 'node 4' >.tool-versions; node --version").ok().starts_with("v22."));
    assert_eq!(world.sh("a", "npm --version >/dev/null").exits(0).stderr, "");
    let login = world.litterbox(&["enter", "a"]).run_with_input("node --version");
    assert!(login.ok().starts_with("v22."));
    world.run(&["build", "a", "--refresh"]).exits(0).says("installing node 22");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_projects_versions_are_followed_as_its_files_change() {
    let project = Project::new("");
    let (world, mirror) = (&project.world, Mirror::start(&project.world));
    world.configure(&mirror.defaults());
    world.define("b", &format!("image: {BASE_IMAGE}\nproject: {{path: ~/p}}\ntools: project"));
    project
        .try_inside("! command -v node; printf '[tools]\\nnode = \"22\"\\n' >mise.toml")
        .exits(0)
        .says("Downloading mise");
    assert!(project.inside("node --version").starts_with("v22."));
    assert_eq!(project.try_inside("printf 'module a\\r\\n\\r\\ngo 1.22.3\\r\\n' >go.mod").exits(0).stderr, "");
    // The mirror has no Go, and no other Node.js.
    project.try_inside("true").exits(125).says("go@1.22.3");
    project.run("enter --no-setup -- rm go.mod").ok();
    assert!(project.inside("cd / && node --version").starts_with("v22."));
    project.inside("rm mise.toml; echo node >.nvmrc");
    assert!(project.inside("node --version; echo 3.12 >.python-version").starts_with("v22."));
    // Nor has it Python, but no compiler's recipes are fetched for that.
    assert!(!project.try_inside("true").exits(125).says("python").stderr.contains("pyenv"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_download_that_is_not_the_pinned_mise_is_never_run() {
    let (world, host) = (World::new(), Host::reserve());
    let version =
        include_str!("../../src/sandbox/setup/tools.sh").lines().find_map(|it| it.strip_prefix("version=")).unwrap();
    world.write("package/bin/mise", "#!/bin/sh\ntouch ~/ran");
    let place = "www/@jdxcode/mise-linux-x64/-";
    world
        .host_sh(&format!(
            "chmod +x package/bin/mise; mkdir -p {place}; tar -czf {place}/mise-linux-x64-{version}.tgz package"
        ))
        .ok();
    let _server = WebServer::on_peer(&world, &host);
    world.define(
        "a",
        &format!("image: {BASE_IMAGE}\ntools: {{node: 22}}\nenv: {{NPM_CONFIG_REGISTRY: 'http://{}'}}", host.name),
    );
    world.sh("a", "true").exits(125).says("checksum differs");
    world.run(&["enter", "a", "--no-setup", "--", "test", "!", "-e", "ran"]).ok();
}
