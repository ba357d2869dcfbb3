//! A box with a kernel of its own, under emulation.

use crate::support::places::EMULATED;
use crate::support::project::Project;
use crate::support::web::{PAGE, WebServer};
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, World, wait_until};

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn without_kvm_nothing_runs_in_its_place() {
    let world = World::with_small_box("a");
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\nisolation: vm"));
    world.sh("a", "true").fails().says("more access than its definition now gives");
    world.run(&["stop", "a"]).ok();
    world.sh("a", "touch ran").fails().says("KVM does not work here").says("accelerator: tcg");
    assert!(!world.home().join(".local/share/litterbox/homes/a/ran").exists());
    assert_eq!(world.show("a")["state"], "stopped");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn prune_removes_the_image_that_ran_the_vms_of_another_release() {
    let (world, image) = (World::new().with_own_store(), "localhost/litterbox-machine:outdated");
    world.host_sh(&format!("podman tag {BUSYBOX_IMAGE} {image}")).ok();
    world.run(&["prune"]).ok();
    world.host_sh(&format!("podman image exists {image}")).fails();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn at_length_a_box_switches_and_switches_back_with_all_that_it_has() {
    let world = World::with_small_box("a");
    let (server, own_kernel) = (WebServer::on_loopback(&world), world.host_sh("uname -r").ok());
    let define = |keys: &str| {
        world.run(&["stop", "a"]).ok();
        world.define("a", &format!("image: {BUSYBOX_IMAGE}\nnetwork: {{host_ports: [{}]}}\n{keys}", server.port));
    };
    let note =
        |word: &str| world.sh("a", &format!("echo {word} >>home; sudo sh -c 'echo {word} >>/bin/own'; uname -r")).ok();
    note("one");
    define(EMULATED);
    assert_ne!(note("two"), own_kernel);
    assert_eq!(world.sh("a", &format!("wget -qO- localhost:{}", server.port)).ok(), PAGE);
    for text in ["long at first", "then short"] {
        world.write(".local/share/litterbox/homes/a/note", text);
        wait_until("the host's change shows", || world.sh("a", "cat note").ok() == text);
    }
    world.run(&["fork", "a", "f"]).ok();
    world.run(&["snapshot", "a", "in-vm"]).ok();
    define("");
    assert_eq!(note("three"), own_kernel);
    assert_eq!(world.sh("a", "echo $(cat home /bin/own)").ok(), "one two three one two three");
    world.run(&["restore", "a", "in-vm"]).ok();
    for name in ["a", "f"] {
        assert_eq!(world.sh(name, "echo $(cat home /bin/own)").ok(), "one two one two");
        let container = world.container(name);
        world.run(&["delete", name, "--yes", "--home"]).ok();
        assert!(!world.host_sh("podman ps --all").ok().contains(&container));
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn at_length_the_guards_of_a_shared_project_hold_against_the_kernel_of_the_box() {
    let mounts = "mounts: [{source: ~/w, target: /w, writable: true}, {source: ~/empty, target: /w/keep}]";
    let definition = format!("image: {BASE_IMAGE}\n{EMULATED}\nproject: {{path: ~/p, mode: shared}}\n{mounts}");
    let project = Project::with("mkdir -p ~/w/keep ~/empty; touch ~/w/keep/hidden ~/w/seen", &definition);
    assert_eq!(project.inside("ls /w/keep; sudo umount -l /w/keep; find /w -type f"), "/w/seen");
    project.inside("echo box >>f");
    assert_eq!(project.host("tail -1 f"), "box");
    let anew = "mount -o remount,rw $(findmnt -no TARGET -T .git/config); echo raw >>f; echo raw >>.git/config";
    project.try_inside(&format!("sudo sh -ec '{anew}'")).fails().says("Read-only file system");
    project.try_inside("sudo umount -l .git; sudo mv .git other").fails();
    assert_eq!(project.host("tail -1 f; ! grep raw .git/config"), "raw");
    assert!(project.run("doctor b").ok().contains("cannot make a system call to the host's kernel"));
    let world = &project.world;
    world.run(&["stop", "b"]).ok();
    world.define("b", &format!("{definition}\nnetwork: {{mode: none}}"));
    assert!(project.run("doctor b").ok().contains("cannot send a packet past the network gate"));
}

/// Of its QEMU, in megabytes.
fn memory(world: &World) -> u64 {
    let script = format!("podman top {}.vm hpid comm | awk '/qemu/ {{ print $1 }}'", world.container("b"));
    let status = std::fs::read_to_string(format!("/proc/{}/status", world.host_sh(&script).ok())).unwrap();
    let shared = status.lines().find_map(|line| line.strip_prefix("RssShmem:")).unwrap();
    shared.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn at_length_more_files_than_descriptors_can_be_walked_and_memory_comes_back() {
    let project = Project::with("", &format!("image: {BASE_IMAGE}\n{EMULATED}\nlimits: {{memory: 2G}}"));
    let world = &project.world;
    let files = world.host_sh("ulimit -Hn").ok().parse::<u32>().unwrap().min(30_000) * 2;
    world.host_sh(&format!("cd .local/share/litterbox/homes/b; mkdir tree; cd tree; seq {files} | xargs touch")).ok();
    assert_eq!(world.sh("b", "find tree -type f -size 0 | wc -l").ok(), files.to_string());

    let idle = memory(world);
    world.host_sh("head -c 200M /dev/zero >.local/share/litterbox/homes/b/large").ok();
    world.sh("b", "dd if=large of=/dev/shm/held bs=4M").ok();
    assert!(memory(world) > idle + 300);
    world.sh("b", "rm /dev/shm/held").ok();
    wait_until("the memory is back", || memory(world) < idle + 100);
}
