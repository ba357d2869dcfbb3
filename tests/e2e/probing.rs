//! `doctor NAME`, on sound and on weakened boxes.

use std::os::unix::net::UnixListener;

use serde_json::Value;

use crate::support::{BUSYBOX_IMAGE, World};

/// The checks of each kind: switched off as defined, switched off unexpectedly, and unavailable.
#[track_caller]
fn not_holding(world: &World, status: i32) -> [String; 3] {
    let probed = world.run(&["doctor", "a", "--json"]);
    let all: Vec<Value> = serde_json::from_str(&probed.exits(status).stdout).unwrap();
    assert!(all.len() > 15, "{probed}");
    assert_eq!(world.host_sh(r#"find . "$XDG_RUNTIME_DIR" -name .litterbox-probe"#).stdout, "");
    [("switched off", false), ("switched off", true), ("unavailable", false)].map(|(status, unexpected)| {
        let found = all.iter().filter(|it| it["status"] == status && it["unexpected"] == unexpected);
        found.map(|it| it["check"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    })
}

fn world_with(settings: &str) -> World {
    let world = World::new();
    world.write(".ssh/config", "");
    world.host_sh("git init -q app").ok();
    define(&world, settings);
    world
}

fn define(world: &World, settings: &str) {
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\n{settings}"));
}

/// pasta gives the box the host's own address, so there the box cannot try it.
fn has_slirp(world: &World) -> bool {
    world.sh("a", "grep -q tap0 /proc/net/dev").status.success()
}

/// Runs a script on the host with the powers that Podman has over the box, whose first process is `$pid`.
#[track_caller]
fn tamper(world: &World, script: &str) {
    let container = world.container("a");
    world.host_sh(&format!("pid=$(podman inspect --format '{{{{.State.Pid}}}}' {container}); {script}")).ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_sound_box_holds_and_is_asked_nothing() {
    let world = world_with("sudo: false\nnetwork: {mode: ask}\nproject: {path: ~/app}");
    assert_eq!(not_holding(&world, 0), ["limits", "", ""]);
    assert!(world.run(&["doctor", "a"]).ok().contains("holding       home          it cannot read your home"));
    assert!(!world.run(&["log", "a"]).ok().contains("connect"));
    world.run(&["doctor", "b"]).exits(1).says("no box");

    world.run(&["stop", "a"]).ok();
    world.host_sh("rm -r .ssh").ok();
    define(&world, "project: {path: ~/app, mode: shared}");
    let unavailable = if has_slirp(&world) { "ssh" } else { "ssh address" };
    assert_eq!(not_holding(&world, 0), ["project internet sudo limits", "", unavailable]);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn what_a_definition_gives_away_is_off_and_a_fault_once_it_is_taken_back() {
    let world = world_with("");
    let _service = UnixListener::bind(world.home().join("app/service")).unwrap();
    let mounts = format!(
        "[{{source: ~/, target: '/mnt/a b', dangerous: true}}, {{source: ~/app/service, target: /service, dangerous: true}},
          {{source: {}, target: /session, dangerous: true, writable: true}}]",
        world.runtime_dir().display()
    );
    define(
        &world,
        &format!("network: {{mode: host, dangerous: true}}\nsystem: {{unconfined_seccomp: true}}\nmounts: {mounts}"),
    );
    let given = "home ssh keys definitions control session gates mounts sockets loopback abstract address internet \
        firewall seccomp sudo";
    assert_eq!(not_holding(&world, 0), [&format!("{given} limits"), "", ""]);

    define(&world, "sudo: false\nnetwork: {mode: none}");
    let kept = given.replace("address ", "").replace("mounts ", "") + " definition";
    assert_eq!(not_holding(&world, 1), ["limits", &kept, "address"]);
    world.run(&["doctor", "a"]).says("weaker than its definition: home, ssh").says("litterbox stop a");
    world.run(&["stop", "a"]).ok();
    assert_eq!(not_holding(&world, 0), ["limits", "", ""]);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_that_was_weakened_behind_our_back_is_noticed() {
    let world = world_with("network: {mode: allowlist}\nproject: {path: ~/app, mode: shared}");
    assert_eq!(not_holding(&world, 0), ["project sudo limits", "", ""]);
    tamper(&world, "podman unshare nsenter -t $pid -n ip link add way type veth peer name out");
    tamper(&world, r#"podman unshare nsenter -t $pid -m /bin/umount "$HOME/app/.git""#);
    assert_eq!(not_holding(&world, 1), ["project sudo limits", "git internet", "address"]);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_lost_firewall_and_a_mount_of_podmans_own_are_noticed() {
    let world = world_with("mounts: [{source: ~/.ssh/config, target: /config, dangerous: true}]");
    assert_eq!(not_holding(&world, 0)[0], "ssh mounts internet sudo limits");
    tamper(&world, "podman unshare nsenter -t $pid -n nft flush ruleset");
    // Where containers.conf would have put one. The box's own `mount` does it, with the powers of its namespace.
    tamper(&world, "podman unshare nsenter -t $pid -m /bin/mount --bind /bin /etc/profile.d");
    assert_eq!(
        not_holding(&world, 1)[1],
        if has_slirp(&world) { "mounts address firewall" } else { "mounts firewall" }
    );
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_linked_worktrees_repository_is_tried_and_a_blocked_marker_is_no_verdict() {
    let world = world_with("project: {path: ~/linked, mode: shared}\nnetwork: {mode: none}");
    let commit = "git -c user.name=T -c user.email=t@example.test commit -qm first --allow-empty";
    world
        .host_sh(&format!("cd app && {commit} && git worktree add -q ../linked && mkdir ../linked/.litterbox-probe"))
        .ok();
    let table = world.run(&["doctor", "a"]).ok();
    let status = |check| table.lines().find(|line| line[14..].starts_with(check)).unwrap()[..14].trim();
    assert_eq!([status("git "), status("project ")], ["holding", "unavailable"]);
}
