//! `snapshot`, `snapshots` and `restore`.

use crate::support::{Run, World, send_signal, wait_until};

const STATE: &str = "cat note /installed sealed/file; stat -c %u sealed; readlink link";

fn tags(world: &World) -> Vec<String> {
    let listed = world.run(&["snapshots", "b", "--json"]).json();
    listed.as_array().unwrap().iter().map(|snapshot| snapshot["tag"].as_str().unwrap().to_owned()).collect()
}

fn as_root(world: &World, script: &str) -> String {
    world.run(&["enter", "b", "--root", "-w", "/home/user", "--", "sh", "-ec", script]).ok()
}

fn set_state(world: &World, word: &str) {
    let write = format!("for file in note /installed sealed/file; do echo {word} >$file; done");
    as_root(world, &format!("mkdir -p -m 700 sealed; {write}; ln -sfn /{word} link"));
}

#[track_caller]
fn assert_state(world: &World, word: &str) {
    assert_eq!(
        as_root(world, STATE).split_whitespace().collect::<Vec<_>>(),
        [word, word, word, "0", &format!("/{word}")]
    );
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_restore_brings_all_back_and_can_be_undone() {
    let world = World::with_small_box("b");
    set_state(&world, "old");
    world.run(&["snapshot", "b", "good"]).ok();
    world.run(&["snapshot", "b", "good"]).fails().says("already has");
    world.run(&["snapshot", "b", "../x"]).fails().says("not a valid snapshot name");
    world.run(&["restore", "b", "nope"]).fails().says("no snapshot nope");
    set_state(&world, "new");
    world.run(&["prune"]).ok();
    world.run(&["restore", "b", "good"]).says("before-restore-1").ok();
    assert_state(&world, "old");
    world.run(&["restore", "b", "before-restore-1"]).ok();
    assert_state(&world, "new");

    world.run(&["snapshots", "b", "--remove", "before-restore-1"]).ok();
    world.run(&["delete", "b", "--yes"]).ok();
    assert_eq!(tags(&world), ["good", "before-restore-2"]);
    let image = world.host_sh("grep -o 'litterbox-b-[0-9a-f]*' .local/share/litterbox/snapshots/b/good/snapshot.json");
    let exists = format!("podman image exists localhost/litterbox-snapshot:{}", image.ok().trim());
    world.host_sh(&exists).ok();
    world.run(&["delete", "b", "--yes", "--home"]).ok();
    world.host_sh(&exists).fails();
    assert!(!world.home().join(".local/share/litterbox/snapshots/b").exists());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_next_command_finishes_a_restore_that_was_cut_short() {
    let world = World::with_small_box("b");
    set_state(&world, "old");
    assert_eq!(world.run(&["snapshot", "b"]).ok().trim(), "1");
    set_state(&world, "new");
    // The last step, after the home is swapped, needs this lock; the restore is killed while it waits there.
    let data = world.home().join(".local/share/litterbox");
    let obstacle = world.write(".local/share/litterbox/homes/b/marker", "");
    let restore = world.litterbox(&["restore", "b", "1"]).start();
    let record = data.join("boxes/b/container.json");
    let has_leftover = || {
        let record: serde_json::Value = serde_json::from_slice(&std::fs::read(&record).unwrap()).unwrap();
        record["leftovers"] != serde_json::json!([])
    };
    wait_until("the new container is begun", has_leftover);
    let lock = std::fs::File::open(record.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    wait_until("the home is swapped", || !obstacle.exists());
    send_signal(restore.pid(), rustix::process::Signal::KILL);
    restore.finish();
    drop(lock);
    assert_state(&world, "old");
    assert_eq!(tags(&world), ["1", "before-restore-1"]);
}
