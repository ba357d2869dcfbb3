//! What a kind of box cannot give is an error at once.

use crate::support::{BUSYBOX_IMAGE, World};

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn what_a_kind_cannot_give_is_refused_by_name() {
    let world = World::new();
    world.write("p/Containerfile", "FROM scratch");
    for (flags, why) in [
        ("--on ssh://big --project p --mode shared", "`project.mode` does not go with `on: ssh://big`"),
        ("--on ssh://big --isolation vm", "`isolation: vm`"),
        ("--on ssh://big --containerfile p/Containerfile", "push its image"),
        ("--on k8s://c/n", "with `image:` or `--image`"),
        ("--isolation vm --host-system", "`host_system`"),
        ("--isolation vm --network host --dangerous", "`network.mode: host`"),
        ("--on ssh://-oProxyCommand=x", "is not a place"),
    ] {
        world.run(&[vec!["define", "a"], flags.split(' ').collect()].concat()).fails().says(why);
        assert!(!world.home().join(".config/litterbox/boxes/a.yaml").exists());
    }
    for (keys, key) in [
        ("isolation: vm\ndesktop: {wayland: true}", "desktop.wayland"),
        ("isolation: vm\ndocker: true", "docker"),
        ("on: ssh://big\nmounts: [{source: /srv, target: /srv}]", "mounts"),
        ("on: ssh://big\nnetwork: {host_ports: [80]}", "network.host_ports"),
        ("on: k8s://c/n\npackages: [jq]", "packages"),
        ("kubernetes: {storage: 1G}", "kubernetes"),
    ] {
        world.define("a", &format!("image: {BUSYBOX_IMAGE}\n{keys}"));
        world.run(&["show", "a"]).fails().says(&format!("`{key}`"));
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_repository_can_ask_for_a_vm_but_chooses_no_machine_and_no_emulation() {
    let world = World::new();
    let team = format!("version: 1\nimage: {BUSYBOX_IMAGE}\n");
    world.write("p/.litterbox.yaml", format!("{team}on: ssh://theirs\n"));
    world.write("q/.litterbox.yaml", format!("{team}isolation: vm\nvm: {{accelerator: tcg}}\n"));
    world.host_sh("cd p && litterbox init p --yes && cd ../q && litterbox init q --yes").ok();
    let shown = world.run(&["show", "p"]);
    assert!(!shown.prints("count only in your own definition").stdout.contains("theirs"));
    assert!(!world.run(&["show", "q"]).prints("isolation:vm").stdout.contains("in a VM"));
    world.run(&["reimport", "q", "--grant", "isolation:vm", "--yes"]).ok();
    world.run(&["show", "q"]).prints("in a VM with KVM");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_does_not_move_and_a_kept_home_is_not_sent_unannounced() {
    let world = World::with_small_box("a");
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\non: ssh://big"));
    world.run(&["show", "a"]).prints("stays where it was made");
    world.sh("a", "true").fails().says("cannot become another kind");
    world.run(&["delete", "a", "--yes"]).ok();
    world.run(&["define", "a", "--on", "ssh://big"]).says("sends all of that home to ssh://big");
}
