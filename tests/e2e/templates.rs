//! Packages, setup commands, company networks, the Dockerfiles of Litterbox 0.5, and prune.

use std::fs;

use crate::support::peer::Host;
use crate::support::web::WebServer;
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Run, World};

const APT_REPOSITORY: &str = r#"set -e; mkdir -p www; cd www
    for name in first second by-hand; do
        mkdir -p -m 755 $name/DEBIAN $name/opt; echo $name >$name/opt/$name
        printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: t\nDescription: t\n' $name >$name/DEBIAN/control
        dpkg-deb --root-owner-group --build $name $name.deb
        cat $name/DEBIAN/control >>Packages
        printf 'Filename: %s\nSize: %s\nSHA256: %s\n\n' $name.deb $(stat -c %s $name.deb) $(sha256sum <$name.deb | cut -c -64) >>Packages
    done"#;

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn added_packages_keep_those_installed_by_hand_and_a_wrong_name_loses_nothing() {
    let (world, host) = (World::new(), Host::reserve());
    world.host_sh(APT_REPOSITORY).ok();
    let _server = WebServer::on_peer(&world, &host);
    let sources = format!("echo 'deb [trusted=yes] http://{}/ ./' >/etc/apt/sources.list", host.name);
    world.write("c/Containerfile", format!("FROM {BASE_IMAGE}\nRUN rm -f /etc/apt/sources.list.d/* && {sources}\n"));
    let define =
        |packages: &str| world.define("a", &format!("containerfile: ~/c/Containerfile\npackages: [{packages}]"));
    define("first");
    assert_eq!(
        world.sh("a", "(sudo apt-get update && sudo apt-get install -y by-hand) >&2 && cat /opt/first").ok(),
        "first"
    );

    define("first, secnod");
    world.sh("a", "true").exits(0).says("gets secnod when it next starts");
    world.define("a", "containerfile: ~/c/Containerfile\npackages: [first, secnod]\non_start: [secnod]");
    world.sh("a", "true").exits(125).says("gets secnod when it next starts");
    world.run(&["stop", "a"]).ok();
    world.sh("a", "true").exits(125).says("cannot install secnod");
    define("first, second");
    assert_eq!(world.sh("a", "cat /opt/*").ok(), "by-hand\nfirst\nsecond");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn setup_runs_once_per_home_in_order_and_resumes() {
    let world = World::new();
    let definition = format!(
        "image: {BUSYBOX_IMAGE}\nsetup: ['echo a >>log; echo noise; cat', 'test -e go', 'echo b >>log; sleep 1', 'echo c >>log']"
    );
    world.define("a", &definition);
    world.sh("a", "touch ran").exits(125).says("| noise").says("status 1, at this step: test -e go");
    world.run(&["enter", "a", "--no-setup", "--", "sh", "-c", "test ! -e ran && touch go"]).ok();
    for enter in [(); 3].map(|()| world.script("a", "cat log").start()) {
        assert_eq!(enter.finish().ok(), "a\nb\nc");
    }

    world.run(&["delete", "a", "--yes"]).ok();
    world.define("a", &definition);
    assert_eq!(world.sh("a", "cat log").ok(), "a\nb\nc");
    world.run(&["delete", "a", "--yes", "--home"]).ok();
    world.define("a", &definition.replace("test -e go", "true"));
    assert_eq!(world.sh("a", "cat log").ok(), "a\nb\nc");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn dockerfiles_of_version_0_5_build_unchanged_and_prepare_the_home_once() {
    let world = World::new();
    world.write("c/Dockerfile", include_str!("../fixtures/0.5.Dockerfile"));
    world.define("a", "containerfile: ~/c/Dockerfile");
    assert_eq!(world.sh("a", "id -un; sudo ls /etc/sudoers.d/user").ok(), "user\n/etc/sudoers.d/user");

    world.write("c/Dockerfile", format!("FROM {BUSYBOX_IMAGE}\nRUN echo 'echo once >>log' >/prep-home.sh\n"));
    for _ in 0..2 {
        let built = world.run(&["build", "a"]);
        assert!(!built.exits(0).stderr.contains("consumed"));
        assert_eq!(world.sh("a", "cat log .home-built").ok(), "once");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_proxy_and_certificates_pass_only_when_asked_for() {
    let (mut world, host) = (World::new(), Host::reserve());
    let _server = WebServer::on_peer(&world, &host);
    let request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=ca -keyout key -out cert && cat key cert >both";
    world.host_sh(request).ok();
    let proxy = format!("http://me:hunter2@{}:80", host.name);
    world.set_env("SSL_CERT_FILE", world.home().join("both"));
    world.set_env("HTTP_PROXY", &proxy);
    world.set_env("https_proxy", "http://127.0.0.1:3128");
    // The comment keeps an earlier run's layer from being reused.
    let step =
        format!("RUN echo $http_proxy | md5sum >/proxy; cat <$SSL_CERT_FILE >/trusted # {}", world.home().display());
    world.write("c/Containerfile", format!("FROM {BUSYBOX_IMAGE}\n{step}\n"));
    world.define("a", "containerfile: ~/c/Containerfile\nhost_proxy: true\nhost_certificates: true");

    let seen = world.sh(
        "a",
        "echo $http_proxy | md5sum | cmp - /proxy && echo $http_proxy$https_proxy; cat /trusted $SSL_CERT_FILE",
    );
    let certificate = fs::read_to_string(world.home().join("cert")).unwrap();
    assert_eq!(seen.says("on the host's loopback").ok(), format!("{proxy}\n{certificate}{certificate}").trim_end());
    let shown = world.run(&["show", "a"]).ok();
    assert!(shown.contains("user name and password") && shown.contains("certificates") && !shown.contains("hunter2"));
    let container = world.container("a");
    assert!(!world.host_sh(&format!("podman inspect {container} litterbox-box:{container}")).ok().contains("hunter2"));

    world.define("a", "containerfile: ~/c/Containerfile");
    assert_eq!(world.sh("a", "echo $http_proxy$HTTP_PROXY$SSL_CERT_FILE$APT_CONFIG").ok(), "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn prune_removes_only_our_own_unused_images() {
    let (ours, theirs) = (World::with_small_box("a"), World::with_small_box("a"));
    let lose_container = |world: &World| {
        let container = world.container("a");
        world.host_sh(&format!("podman rm --force --time 0 {container}")).ok();
        format!("localhost/litterbox-box:{container}")
    };
    let prune = |world: &World| world.run(&["prune", "--json"]).json()["removed"].clone();
    let their_image = lose_container(&theirs);
    assert_eq!(prune(&ours), serde_json::json!([]));
    let our_image = lose_container(&ours);
    fs::remove_file(ours.home().join(".local/share/litterbox/boxes/a/container.json")).unwrap();
    assert_eq!(prune(&ours), serde_json::json!([our_image]));
    ours.host_sh(&format!("podman image exists {our_image}")).exits(1);
    ours.host_sh(&format!("podman image exists {BUSYBOX_IMAGE}")).ok();
    assert_eq!(prune(&theirs), serde_json::json!([their_image]));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn run_builds_a_template_once_and_prune_drops_that_image() {
    let (world, other) = (World::new(), World::new());
    world.write("app/file", "");
    let builds = || {
        let run = world.litterbox(&["run", "--", "test", "-e", "file"]).current_dir(world.home().join("app")).run();
        run.exits(0).stderr.contains("Building")
    };
    let prune = |world: &World| world.run(&["prune", "--json"]).json()["removed"].to_string();
    assert_eq!([builds(), builds()], [true, false]);
    assert_eq!(prune(&other), "[]");
    assert!(prune(&world).contains("localhost/litterbox-run:"));
    assert_eq!(prune(&world), "[]");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_foreign_image_is_never_taken_for_a_cached_step() {
    let world = World::new();
    world.write("image/Containerfile", include_str!("../../images/base.Containerfile"));
    world.write("dpkg", "#!/bin/sh\necho foreign >/who\n");
    // Podman's search of its cache fails if another test removes an image meanwhile.
    let build = |options: &str| {
        let fixed = format!("--quiet --layers --format=docker --network=none --build-arg=BASE={BASE_IMAGE}");
        world.host_sh(&format!("for try in 1 2 3; do podman build {fixed} {options} image && exit; done; exit 1")).ok()
    };
    world.host_sh("chmod +x dpkg").ok();
    let foreign = build("--volume ~/dpkg:/usr/bin/dpkg");
    assert_eq!(build(""), foreign);
    world.host_sh(&format!("podman run --rm --network none {foreign} test -e /who")).ok();
    world.define("a", "template: base");
    world.sh("a", "test -e /who").exits(1);
}
