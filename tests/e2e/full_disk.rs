//! Commands that run out of space. Podman's store is on the same disk, as it is for most users.

use std::fs::{self, File};
use std::path::PathBuf;

use crate::support::requests::sign;
use crate::support::sshd::Sshd;
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Outcome, Run, World, wait_until};

/// What a disk can run out of.
#[derive(Clone, Copy)]
enum Space {
    Blocks,
    /// As on a file system where even a directory or an empty file needs a block.
    Inodes,
}

/// Holds all the free space of a world's disk until it is dropped, but for `room` blocks or inodes.
struct Filler(PathBuf);

impl Filler {
    fn new(world: &World, space: Space, room: u64) -> Self {
        let directory = world.home().with_file_name("filler");
        fs::create_dir(&directory).unwrap();
        let file = File::create(directory.join("blocks")).unwrap();
        let disk = rustix::fs::fstatvfs(&file).unwrap();
        match space {
            Space::Blocks => {
                let bytes = (disk.f_bavail - room) * disk.f_bsize;
                rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes).unwrap();
            }
            Space::Inodes => {
                (room..disk.f_ffree).for_each(|number| _ = File::create(directory.join(number.to_string())).unwrap())
            }
        }
        Self(directory)
    }
}

impl Drop for Filler {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).unwrap();
    }
}

#[track_caller]
fn assert_says_full(outcome: &Outcome) {
    outcome.fails().says("hint: the disk is full");
}

/// Gives a script ever more room until it succeeds. Each failure must say why, and leave what `view` prints as it
/// was, unless it says that the next command finishes the job. Returns whether `view` has changed in the end.
#[track_caller]
fn squeeze(world: &World, space: Space, growth: u64, script: &str, view: &str) -> bool {
    let view = || world.host_sh(&format!("set -e; {view}")).ok();
    let (before, mut room) = (view(), 0);
    loop {
        let filler = Filler::new(world, space, room);
        let outcome = world.host_sh(script);
        drop(filler);
        println!("with room for {room}: {outcome}");
        if !outcome.status.success() {
            assert_says_full(&outcome);
        }
        if outcome.status.success() || outcome.stderr.contains("hint: the next") {
            assert!(room > 0, "it needs no room: {outcome}");
            return view() != before;
        }
        assert_eq!(view(), before, "{outcome}");
        room = room * growth + 1;
    }
}

fn each_command_loses_nothing(world: &World, space: Space) {
    let project = world.write("project/file", "host\n").parent().unwrap().display().to_string();
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\nproject: {{path: ~/project}}"));
    world.host_sh("ssh-keygen -q -t ed25519 -N '' -f mine && ssh-keygen -q -s mine -I me -n me mine.pub").ok();
    let keys = "litterbox keys list --json; grep -rls 'PRIVATE KEY' .local | sort | xargs -r cat";
    let definitions = "ls -A .config/litterbox/boxes; cat .config/litterbox/boxes/*";
    let secrets = "litterbox secret list a --json";
    for (script, view) in [
        ("litterbox keys generate work --no-passphrase", keys),
        ("litterbox keys import taken mine --no-passphrase", keys),
        ("litterbox keys attach work a", keys),
        ("litterbox keys attach taken a", keys),
        ("litterbox keys export taken exported", "ls -A"),
        ("litterbox keys detach work", keys),
        ("echo word | litterbox keys change-password work --passphrase-stdin", keys),
        ("echo value | litterbox secret set a ONE --host www.example.test --store file", secrets),
        ("echo value | litterbox secret set a TWO --host www.example.test --store file", secrets),
        ("litterbox secret remove a ONE", secrets),
        (&format!("litterbox define b --image {BUSYBOX_IMAGE}"), definitions),
        ("litterbox net b allow www.example.test", definitions),
        ("litterbox port b 3000", definitions),
        ("litterbox device b /dev/null", definitions),
        ("EDITOR='echo sudo: false >>' litterbox edit b", definitions),
        ("litterbox launcher b editor", "find . -name '*.desktop'"),
    ] {
        assert!(squeeze(world, space, 1, script, view));
    }

    let first_start = Filler::new(world, space, 0);
    assert_says_full(world.sh("a", "true").exits(125));
    drop(first_start);
    world.sh("a", &format!("echo old >note; cd {project}; echo box >file; mkdir new; seq 3000 >new/long")).ok();
    let files = "litterbox diff a; find project | sort; grep -rc '' project | sort; cat project/file";
    assert!(squeeze(world, space, 1, "litterbox apply a --yes", files));
    assert!(squeeze(world, space, 1, "litterbox apply a --undo", files));
    world.write("project/added", "on the host\n");
    // What has arrived may stay, but must not count as the box's own change.
    assert!(!squeeze(world, space, 1, "litterbox sync a", files));
    assert_eq!(world.sh("a", &format!("cat {project}/added")).ok(), "on the host");

    let state = "litterbox snapshots a --json; litterbox enter a -- sh -c 'cat note; ls /tmp'; litterbox diff a";
    assert!(squeeze(world, space, 30, "litterbox snapshot a good", state));
    world.sh("a", "echo new >note; touch /tmp/installed").ok();
    assert!(squeeze(world, space, 30, "litterbox restore a good", state));
    assert_eq!(world.sh("a", "cat note; ls /tmp; touch /tmp/installed").ok(), "old");
    assert!(squeeze(world, space, 30, "litterbox build a", state));

    // What a user does to make room, or to leave a box with no key and no secret, needs none.
    let mut session = world.script("a", "echo inside; cat").start();
    session.expect("inside");
    for command in [
        &["enter", "a", "--", "true"][..],
        &["list"],
        &["log", "a"],
        &["keys", "detach", "taken"],
        &["secret", "remove", "a", "TWO"],
        &["stop", "a"],
        &["keys", "delete", "taken", "--yes"],
        &["snapshots", "a", "--remove", "good"],
        &["prune"],
        &["delete", "a", "--yes", "--home"],
    ] {
        let _full = Filler::new(world, space, 0);
        world.run(command).ok();
        if command[0] == "stop" {
            wait_until("the box's processes have ended", || session.has_ended());
        }
    }
    assert_eq!(world.host_sh("podman ps --all --quiet; ls .local/share/litterbox/homes").ok(), "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn without_free_blocks_each_command_says_so_and_loses_nothing() {
    each_command_loses_nothing(&World::on_disk("blocks").with_own_store(), Space::Blocks);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn without_free_inodes_each_command_says_so_and_loses_nothing() {
    each_command_loses_nothing(&World::on_disk("inodes").with_own_store(), Space::Inodes);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn what_cannot_be_logged_is_not_allowed_and_access_can_still_be_taken_away() {
    let world = World::on_disk("gates");
    world.define("a", &format!("image: {BASE_IMAGE}"));
    world.run(&["keys", "generate", "work", "--no-passphrase"]).ok();
    world.run(&["keys", "attach", "work", "a"]).ok();
    world.answering("a", &sign("granted"), &["approve", "--for", "15m"]).1.ok();
    let sshd = Sshd::known(&world);
    let grant_two_for_always = || {
        for repository in ["one", "two"] {
            let fetch = format!("git ls-remote {}@{}:{repository}.git", sshd.user, sshd.host);
            world.answering("a", &fetch, &["approve", "--always"]);
        }
    };
    grant_two_for_always();
    assert_eq!(world.run(&["grants", "--json"]).json().as_array().unwrap().len(), 3);
    let signing = world.script("a", &sign("git")).start();
    let request = world.request();
    // A line that fits the rest of a file's last block needs no new one.
    let pad = "cd .local/state/litterbox/logs && touch a.uses && truncate --size %4096 a.jsonl a.uses";
    world.host_sh(pad).ok();

    let full = Filler::new(&world, Space::Blocks, 0);
    assert_says_full(world.run(&["approve", &request.id]).says("was denied"));
    signing.finish().fails();
    world.answering("a", &sign("granted"), &["deny"]).1.fails();
    world.run(&["revoke", "--all"]).ok();
    assert_eq!(world.run(&["grants", "--json"]).ok(), "[]");
    drop(full);

    let (request, signed) = world.answering("a", &sign("git"), &["approve"]);
    signed.ok();
    assert!(world.log("a").contains(&format!("(request {}, answered", request.id)));

    grant_two_for_always();
    // Taking one key of two needs room, but holds up neither another box nor the key's deletion.
    world.define("b", &format!("image: {BASE_IMAGE}"));
    world.run(&["keys", "generate", "other", "--no-passphrase"]).ok();
    world.host_sh("litterbox keys attach other a && litterbox keys attach work b").ok();
    let full = Filler::new(&world, Space::Blocks, 0);
    assert_says_full(world.run(&["keys", "detach", "work"]).says("Detached key work from b"));
    assert_eq!(world.run(&["keys", "list", "--json"]).json()[1]["boxes"], serde_json::json!(["a"]));
    drop(full);
    let _full = Filler::new(&world, Space::Blocks, 0);
    world.run(&["keys", "delete", "work", "--yes"]).fails().says("key work is gone");
    world.sh("a", &sign("git")).fails().says("refused");
    world.run(&["delete", "a", "--yes", "--home"]).ok();
}
