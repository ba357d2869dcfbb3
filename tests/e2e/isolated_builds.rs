//! What a build or an image cannot reach. Each probe also runs where it must succeed.

use crate::support::peer::Host;
use crate::support::web::{PAGE, WebServer, fetch_from_host_loopback};
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Run, World};

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_build_reaches_other_hosts_but_not_the_hosts_loopback() {
    let world = World::new();
    let host = Host::reserve();
    let _public = WebServer::on_peer(&world, &host);
    let local = WebServer::on_loopback(&world);
    let probe = fetch_from_host_loopback(local.port);
    assert_eq!(world.host_sh(&probe).ok(), PAGE);

    // The world's name keeps an earlier run's layer from standing in for this build.
    let (unique, name) = (world.home().display(), &host.name);
    let steps = format!("FROM {BASE_IMAGE}\nRUN : {unique}; curl -sS http://{name}/ >/public && ({probe}) >/local\n");
    let containerfile = world.write("image/Containerfile", steps);
    world.litterbox(&["define", "a", "--containerfile"]).arg(containerfile).run().ok();
    assert_eq!(world.sh("a", "cat /public").ok(), PAGE);
    assert_eq!(world.sh("a", "cat /local").ok(), "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_build_has_its_own_namespaces_whatever_podmans_defaults_are() {
    let mut world = World::new().with_own_store();
    let usual = world.host_sh("podman unshare sh -c 'cat ~/.config/containers/containers.conf'").ok();
    let shared = format!("{usual}\n[containers]\npidns = 'host'\nutsns = 'host'\n");
    let settings = world.write("containers.conf", shared);
    world.set_env("CONTAINERS_CONF", settings);
    let probe = "for kind in pid uts; do readlink /proc/self/ns/$kind; done";
    let containerfile = world.write("image/Containerfile", format!("FROM {BUSYBOX_IMAGE}\nRUN {probe} | tee /seen\n"));
    let plain = world.host_sh("podman build --network=host --no-cache image").ok();
    world.litterbox(&["define", "a", "--containerfile"]).arg(containerfile).run().ok();
    let (ours, hosts) = (world.sh("a", "cat /seen").ok(), world.host_sh(probe).ok());
    assert_eq!(ours.lines().count(), 2);
    assert!(hosts.lines().all(|hosts| plain.contains(hosts) && !ours.contains(hosts)), "{hosts}\n{plain}\n{ours}");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_build_cannot_add_a_url_on_the_hosts_loopback() {
    let world = World::new();
    let local = WebServer::on_loopback(&world);
    let steps = format!("FROM {BUSYBOX_IMAGE}\nADD http://127.0.0.1:{}/index.html /page\n", local.port);
    let containerfile = world.write("image/Containerfile", steps);
    world.host_sh("podman build --quiet image").ok();
    world.litterbox(&["define", "a", "--containerfile"]).arg(containerfile).run().ok();
    let build = world.run(&["build", "a"]);
    assert!(!build.status.success() && build.stderr.contains("connection refused"), "{build}");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_image_cannot_ask_for_a_variable_of_the_host() {
    let mut world = World::new();
    world.set_env("API_TOKEN", "host-only-value");
    let forge = format!(
        r#"mkdir image && cd image && podman save --quiet {BUSYBOX_IMAGE} | tar -x
        jq '.config.Env = ["API_TOKEN"]' "$(jq -r '.[0].Config' manifest.json)" >asking.json
        jq '.[0] += {{Config: "asking.json", RepoTags: ["localhost/asking:latest"]}}' manifest.json >new
        mv -f new manifest.json && tar -c -- * | podman load --quiet"#
    );
    world.host_sh(&forge).ok();
    world.define("a", "image: localhost/asking");
    let entered = world.sh("a", "env");
    assert!(entered.status.code() == Some(125) && entered.stderr.contains("variable API_TOKEN"), "{entered}");
}
