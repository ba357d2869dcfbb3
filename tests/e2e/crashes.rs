//! Commands that are killed half way.

use std::cell::{Cell, RefCell};
use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::killing::{Job, Victim, kill_during};
use crate::support::{BUSYBOX_IMAGE, Run, World, send_signal, wait_until};

const FILES: usize = 600;
const ALL: [Victim; 3] = [Victim::Cli, Victim::Supervisor("a"), Victim::ApiService];
const DATA: &str = ".local/share/litterbox";

fn without_input(world: &World, arguments: &[&str]) -> Job {
    (world.litterbox(arguments), String::new())
}

/// A box `a` with a private copy of the directory `project`.
fn define_with_project(world: &World) {
    world.write("project/file", "host\n");
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\nproject: {{path: ~/project}}"));
}

#[track_caller]
fn as_root(world: &World, script: &str) -> String {
    let project = format!("PROJECT={}/project", world.home().display());
    world.run(&["enter", "a", "--root", "-w", "/home/user", "-e", &project, "--", "sh", "-ec", script]).ok()
}

/// Deletes the box `a`, after which neither we nor Podman may have anything of it.
#[track_caller]
fn assert_deletes_wholly(world: &World) {
    world.run(&["delete", "a", "--yes", "--home"]).ok();
    assert_nothing_is_left(world);
}

#[track_caller]
fn assert_nothing_is_left(world: &World) {
    world.run(&["prune"]).ok();
    let ours = format!(
        "find .config/litterbox .local/state {DATA} -mindepth 2 ! -path '*/guest/*' ! -path '*/undo/*' ! -name '*.lock' ! -name logs"
    );
    let podmans = "podman ps --all --format '{{.Names}}' && podman images --format '{{.Repository}}:{{.Tag}}'";
    let left = world.host_sh(&format!("{ours} && {podmans}")).ok();
    let is_ours = |line: &&str| line.contains("litterbox");
    assert_eq!(left.lines().filter(is_ours).collect::<Vec<_>>(), [""; 0]);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_killed_build_leaves_the_old_box_or_the_new_one() {
    let world = World::new().with_own_store();
    let containerfile = |version: &str| {
        world.write("image/Containerfile", format!("FROM {BUSYBOX_IMAGE}\nRUN echo {version} >/version\n"))
    };
    world.define("a", &format!("containerfile: {}", containerfile("first").display()));
    as_root(&world, "echo kept >note; touch /by-hand");
    let current = RefCell::new("first".to_owned());
    let prepare = |run: u32| {
        containerfile(&run.to_string());
        without_input(&world, &["build", "a"])
    };
    kill_during(&world, &ALL, prepare, |run, build| {
        let found = as_root(&world, "echo $(cat note /version; ls /by-hand 2>/dev/null); touch /by-hand");
        if found == format!("kept {run}") {
            current.replace(run.to_string());
        } else {
            assert_eq!(found, format!("kept {} /by-hand", current.borrow()));
            assert!(!build.status.success(), "{build}");
        }
    });
    assert_deletes_wholly(&world);
}

/// The Podman that builds in a store of this world's boxes.
fn building_podmans(world: &World) -> Vec<u32> {
    let found = world.host_sh("pgrep --full \"podman --root $HOME/.* buil[d] --network\"");
    found.stdout.lines().map(|pid| pid.parse().unwrap()).collect()
}

/// A step's environment does not name its world, so each test has a command of its own.
fn is_running(world: &World, step: &str) -> bool {
    world.host_sh(&format!("pgrep --full --exact '{step}'")).status.success()
}

fn kill_building_podman(world: &World) {
    let podmans = building_podmans(world);
    assert!(!podmans.is_empty());
    podmans.into_iter().for_each(|pid| send_signal(pid, Signal::KILL));
}

fn containers_of_builds(world: &World) -> usize {
    let list = format!("cat {DATA}/boxes/*/build-cache/store/overlay-containers/*containers.json");
    world.host_sh(&list).ok().matches("working-container").count()
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_build_ends_with_litterbox_and_leaves_no_container() {
    let world = World::new().with_own_store();
    let step_runs = || is_running(&world, "sleep 86311");
    for (name, step, signal) in [
        ("silent", "sleep 86311 & wait", "KILL"),
        ("loud", "sleep 86311 & yes", "KILL"),
        ("ended", "sleep 86311 & wait", "TERM"),
        ("typed", "sleep 86311 & wait", "INT -"),
        ("apart", "exec unshare -Urn sleep 86311", "INT -"),
    ] {
        let text = format!("FROM {BUSYBOX_IMAGE}\nRUN touch /first\nRUN trap '' INT TERM PIPE; {step}\n");
        world.define(name, &format!("containerfile: {}", world.write("image/Containerfile", text).display()));
        let build = world.litterbox(&["build", name]).start();
        wait_until("the second step runs", step_runs);
        assert!(containers_of_builds(&world) > 0);
        // Ctrl-C goes to the whole process group.
        let (signal, group) = signal.split_once(' ').unwrap_or((signal, ""));
        world.host_sh(&format!("kill -s {signal} -- {group}{}", build.pid())).ok();
        assert!(!build.finish().status.success());
        wait_until("the step has ended", || !step_runs());
        wait_until("the build has ended", || building_podmans(&world).is_empty());
        assert_eq!(containers_of_builds(&world), 0, "{name}");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_build_step_whose_main_thread_has_left_ends_with_podman() {
    const PROGRAM: &str = "#include <pthread.h>\n#include <sys/syscall.h>\n#include <unistd.h>\n\
        static void *idle(void *none) { pause(); return none; }\n\
        int main(void) { pthread_t other; pthread_create(&other, 0, idle, 0); syscall(SYS_exit, 0); }\n";
    let world = World::new().with_own_store();
    world.write("image/headless.c", PROGRAM);
    world.host_sh("cc -static -pthread image/headless.c -o image/headless").ok();
    let text = format!("FROM {BUSYBOX_IMAGE}\nCOPY headless /\nRUN [\"/headless\"]\n");
    world.define("a", &format!("containerfile: {}", world.write("image/Containerfile", text).display()));
    let has_thread = |state: &str| world.host_sh("ps -eLo state=,comm=").ok().contains(&format!("{state} headless\n"));
    let build = world.litterbox(&["build", "a"]).start();
    wait_until("only the second thread runs", || has_thread("Z") && has_thread("S"));
    kill_building_podman(&world);
    build.finish().fails();
    wait_until("the step has ended", || !has_thread("S"));
}

/// Random kills leave these two states only now and then.
#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn what_a_killed_podman_leaves_in_its_store_blocks_no_command() {
    let world = World::new().with_own_store();
    let ending_in = |step: &str| {
        world.write("image/Containerfile", format!("FROM {BUSYBOX_IMAGE}\nRUN touch /first\nRUN {step}\n"))
    };
    world.define("a", &format!("containerfile: {}", ending_in("sleep 86312").display()));
    let build = world.litterbox(&["build", "a"]).start();
    wait_until("the second step runs", || is_running(&world, "sleep 86312"));
    kill_building_podman(&world);
    build.finish().fails().says("the build failed");
    wait_until("the step has ended", || !is_running(&world, "sleep 86312"));
    assert!(containers_of_builds(&world) > 0);
    ending_in("true");
    as_root(&world, "echo kept >note");

    world.run(&["stop", "a"]).ok();
    let name = world.show("a")["container"].clone();
    send_signal(Victim::ApiService.pid(&world).unwrap(), Signal::KILL);
    let records = world.home().join("store/overlay-containers/containers.json");
    let mut containers: Vec<Value> = serde_json::from_slice(&fs::read(&records).unwrap()).unwrap();
    containers.retain(|container| container["names"][0] != name);
    fs::write(records, json!(containers).to_string()).unwrap();
    assert_eq!(as_root(&world, "cat note"), "kept");
    assert_deletes_wholly(&world);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_killed_restore_leaves_all_as_it_was_or_all_restored() {
    let world = World::new().with_own_store();
    define_with_project(&world);
    let places = "note /installed $PROJECT/file";
    let write = |word: &str| as_root(&world, &format!("echo {word} | tee {places}"));
    let read = || as_root(&world, &format!("cat {places} | uniq -c | xargs"));
    write("saved");
    world.run(&["snapshot", "a", "good"]).ok();
    let prepare = |run: u32| {
        write(&run.to_string());
        without_input(&world, &["restore", "a", "good"])
    };
    kill_during(&world, &ALL, prepare, |run, restore| {
        let found = read();
        let snapshots = world.run(&["snapshots", "a", "--json"]).json();
        if found == "3 saved" {
            let replaced = snapshots.as_array().unwrap().last().unwrap()["tag"].as_str().unwrap();
            let note = world.home().join(format!("{DATA}/snapshots/a/{replaced}/home/note"));
            assert_eq!(fs::read_to_string(note).unwrap(), format!("{run}\n"));
        } else {
            assert_eq!(found, format!("3 {run}"));
            assert!(!restore.status.success(), "{restore}");
        }
        assert!(world.run(&["diff", "a"]).ok().contains(&format!("-host\n+{}", &found[2..])));
    });
    assert_deletes_wholly(&world);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_killed_delete_leaves_the_whole_box_or_nothing() {
    let world = World::new().with_own_store();
    let places = "note /installed $PROJECT/file";
    let exists = Cell::new(false);
    let prepare = |_| {
        if !exists.get() {
            define_with_project(&world);
            let set = ["secret", "set", "a", "TOKEN", "--host", "www.example.test", "--store", "file"];
            world.litterbox(&set).run_with_input("value").ok();
            as_root(&world, &format!("mkdir -m 700 sealed; echo mine | tee sealed/file {places}"));
            world.run(&["snapshot", "a"]).ok();
        }
        as_root(&world, "true");
        without_input(&world, &["delete", "a", "--yes", "--home"])
    };
    kill_during(&world, &[&ALL[..], &[Victim::Cli]].concat(), prepare, |_, delete| {
        exists.set(world.run(&["list", "--json"]).json() != json!([]));
        if exists.get() {
            assert!(!delete.status.success(), "{delete}");
            assert_eq!(as_root(&world, &format!("test $TOKEN; cat sealed/file {places}")), ["mine"; 4].join("\n"));
            assert_eq!(world.run(&["snapshots", "a", "--json"]).json()[0]["tag"], "1");
        } else {
            assert_nothing_is_left(&world);
        }
        assert_eq!(world.host_sh("cat project/*").ok(), "host");
    });
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_killed_fork_leaves_a_whole_box_or_nothing() {
    let world = World::new().with_own_store();
    define_with_project(&world);
    as_root(&world, "mkdir -m 700 sealed; echo mine | tee sealed/file /installed $PROJECT/file");
    let read = format!("cat sealed/file /installed {}/project/file", world.home().display());
    let prepare = |_| without_input(&world, &["fork", "a", "b"]);
    kill_during(&world, &[Victim::Cli, Victim::Cli, Victim::ApiService], prepare, |_, fork| {
        if world.run(&["list", "--json"]).json()[1].is_null() {
            return assert!(!fork.status.success(), "{fork}");
        }
        let seen = world.run(&["enter", "b", "--root", "-w", "/home/user", "--", "sh", "-c", &read]).ok();
        assert_eq!(seen, ["mine"; 3].join("\n"));
        world.run(&["delete", "b", "--yes", "--home"]).ok();
    });
    assert_deletes_wholly(&world);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_killed_apply_or_undo_changes_all_files_or_none() {
    let world = World::new().with_own_store();
    define_with_project(&world);
    let listing = "find . -type f | sort | xargs grep -H ''; find . -type d | sort";
    let on_host = || world.host_sh(&format!("cd project; {listing}")).ok();
    let (before, after) = (RefCell::default(), RefCell::default());
    let edit = |run: u32| {
        let edit = format!("rm -rf d*; mkdir -p d{run}/deep; echo {run} | tee file d{run}/a d{run}/deep/b >/dev/null");
        after.replace(world.sh("a", &format!("cd {}/project; {edit}; {listing}", world.home().display())).ok());
        before.replace(on_host());
        world.run(&["diff", "a", "--stat"]).ok();
    };
    let check = |_, _: &_| {
        let pending = world.run(&["diff", "a"]).ok();
        let expected: &RefCell<String> = if pending.is_empty() { &after } else { &before };
        assert_eq!(on_host(), *expected.borrow());
        world.run(&["apply", "a", "--yes"]).ok();
        assert_eq!(on_host(), *after.borrow());
        world.run(&["apply", "a", "--undo"]).ok();
        assert_eq!(on_host(), *before.borrow());
        world.run(&["apply", "a", "--yes"]).ok();
    };
    let apply = |run| {
        edit(run);
        without_input(&world, &["apply", "a", "--yes"])
    };
    kill_during(&world, &[&ALL[..], &[Victim::Cli; 7]].concat(), apply, check);
    let undo = |run| {
        edit(1_000_000 + run);
        world.run(&["apply", "a", "--yes"]).ok();
        without_input(&world, &["apply", "a", "--undo"])
    };
    kill_during(&world, &[Victim::Cli; 5], undo, check);
}

/// The key as `keys list` has it. That and `list` must agree, and no other file may hold a key.
#[track_caller]
fn listed_key(world: &World, key: &str) -> Option<Value> {
    let listing = world.run(&["keys", "list", "--json"]);
    assert_eq!(listing.stderr.matches("warning").count(), 0, "{listing}");
    let keys = listing.json().as_array().unwrap().clone();
    assert!(keys.iter().all(|key| key["error"].is_null()), "{listing}");
    let files = world.host_sh(&format!("grep -rl 'PRIVATE KEY' {DATA}/keys* | wc -l")).ok();
    assert_eq!(files, keys.len().to_string());
    let found = keys.into_iter().find(|listed| listed["name"] == key);
    let attachments = world.host_sh(&format!("grep -ls '\"{key}\"' {DATA}/boxes/*/* | wc -l")).ok();
    assert_eq!(attachments, found.as_ref().map_or(0, |key| key["boxes"].as_array().unwrap().len()).to_string());
    found
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_killed_keys_command_leaves_each_key_whole_or_absent() {
    let world = World::new().with_own_store();
    ["a", "b"].iter().for_each(|name| _ = world.define(name, &format!("image: {BUSYBOX_IMAGE}")));
    let certified = "ssh-keygen -q -t ed25519 -N '' -f ca && ssh-keygen -q -t ed25519 -N '' -f mine &&
        ssh-keygen -q -s ca -I me -n me mine.pub";
    world.host_sh(certified).ok();
    world.run(&["keys", "import", "first", "mine", "--no-passphrase"]).ok();
    world.run(&["keys", "attach", "first", "a"]).ok();
    let cli = [Victim::Cli; 4];

    let generate = |run| without_input(&world, &["keys", "generate", &format!("made{run}"), "--no-passphrase"]);
    kill_during(&world, &cli[..2], generate, |run, _| {
        let key = format!("made{run}");
        if listed_key(&world, &key).is_none() {
            world.run(&["keys", "generate", &key, "--no-passphrase"]).ok();
        }
        world.host_sh(&format!("ssh-keygen -yf {DATA}/keys/{key}")).ok();
    });

    let import = |run| without_input(&world, &["keys", "import", &format!("taken{run}"), "mine", "--no-passphrase"]);
    kill_during(&world, &cli, import, |run, _| match listed_key(&world, &format!("taken{run}")) {
        Some(key) => assert!(key["certificate"].is_string(), "{key}"),
        None => {
            world.run(&["keys", "generate", &format!("taken{run}"), "--no-passphrase"]).ok();
            assert!(listed_key(&world, &format!("taken{run}")).unwrap()["certificate"].is_null());
        }
    });

    let attach = |run| {
        world.run(&["keys", "detach", "made0"]).ok();
        without_input(&world, &["keys", "attach", "made0", "a", "--host", &format!("run{run}.example.test")])
    };
    kill_during(&world, &cli, attach, |run, _| {
        let (host, key) = (format!("run{run}.example.test"), listed_key(&world, "made0").unwrap());
        if key["boxes"] != json!([]) {
            assert_eq!(key["attachments"][0]["hosts"], json!([host]));
            assert!(world.log("a").contains(&host));
        }
    });

    let delete = |run| {
        let key = format!("doomed{run}");
        world.run(&["keys", "generate", &key, "--no-passphrase"]).ok();
        ["a", "b"].iter().for_each(|name| _ = world.run(&["keys", "attach", &key, name]).ok());
        world.sh("a", "true").ok();
        without_input(&world, &["keys", "delete", &key, "--yes"])
    };
    kill_during(&world, &[&ALL[..], &cli].concat(), delete, |run, _| {
        listed_key(&world, &format!("doomed{run}")).inspect(|key| assert_eq!(key["boxes"], json!(["a", "b"])));
    });
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_killed_change_of_passphrase_changes_all_keys_or_none() {
    let world = World::new();
    for key in ["one", "two"] {
        world.litterbox(&["keys", "generate", key, "--passphrase-stdin"]).run_with_input("first").ok();
    }
    let current = RefCell::new("first".to_owned());
    let change = |run| {
        let input = format!("{}\nword{run}\n", current.borrow());
        (world.litterbox(&["keys", "change-password", "--passphrase-stdin"]), input)
    };
    kill_during(&world, &[Victim::Cli; 3], change, |run, _| {
        listed_key(&world, "one").unwrap();
        let opens = |key: &str, word: &str| world.host_sh(&format!("ssh-keygen -y -P {word} -f {DATA}/keys/{key}"));
        if opens("one", &format!("word{run}")).status.success() {
            current.replace(format!("word{run}"));
        } else {
            opens("one", &current.borrow()).ok();
        }
        opens("two", &current.borrow()).ok();
    });
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_killed_apply_is_finished_by_the_next_command_and_can_be_undone() {
    let world = World::new();
    let project = world.home().join("project");
    for number in 0..FILES {
        world.write(project.join(format!("{number:03}.txt")), "old\n");
    }
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\nproject: {{path: ~/project}}"));
    world.sh("a", &format!("cd {} && for file in *; do echo new >$file; done", project.display())).ok();
    let holding = |text: &str| {
        fs::read_dir(&project)
            .unwrap()
            .filter(|file| fs::read(file.as_ref().unwrap().path()).unwrap() == text.as_bytes())
            .count()
    };

    for reached in ["000.txt", "150.txt"] {
        world.run(&["diff", "a", "--stat"]).ok();
        let mut apply = world.litterbox(&["apply", "a", "--yes"]).start();
        while fs::read(project.join(reached)).unwrap() != b"new\n" {
            assert!(!apply.has_ended(), "{}", apply.finish());
        }
        send_signal(apply.pid(), Signal::KILL);
        apply.finish();
        if reached == "000.txt" {
            world.run(&["delete", "a", "--yes"]).fails().says("--undo");
        }
        world.run(&["diff", "a", "--stat"]).ok();
        assert_eq!((holding("new\n"), fs::read_dir(&project).unwrap().count()), (FILES, FILES));
        world.run(&["apply", "a", "--undo", "--yes"]).ok();
        assert_eq!(holding("old\n"), FILES);
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_delete_that_is_stuck_costs_no_later_home() {
    let world = World::with_small_box("a");
    world.run(&["snapshot", "a"]).ok();
    let description = world.write(".local/share/litterbox/snapshots/a/1/snapshot.json", "damaged");
    world.run(&["delete", "a", "--yes", "--home"]).fails();
    world.run(&["define", "a"]).fails().says("half deleted");
    let from_backup = world.write(".local/share/litterbox/homes/a/file", "mine");
    world.host_sh("rm -r .local/share/litterbox/snapshots/a").ok();
    world.run(&["list"]).says("Finished deleting a").ok();
    assert!(from_backup.exists() && !description.exists());
}
