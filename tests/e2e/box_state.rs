//! All that a box has written is kept, or is named before it goes.

use crate::support::project::Project;
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Run, Terminal, World};

fn as_root(world: &World, script: &str) -> String {
    world.run(&["enter", "b", "--root", "--", "sh", "-ec", script]).ok()
}

fn world_with_volume(settings: &str) -> World {
    let world = World::new();
    world.write("image/Containerfile", format!("FROM {BUSYBOX_IMAGE}\nVOLUME /data\n"));
    world.define("b", &format!("containerfile: ~/image/Containerfile\n{settings}"));
    world
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_images_volume_outlasts_settings_builds_and_restores() {
    let world = world_with_volume("");
    let state = || as_root(&world, "cat /data/db/rows; stat -c '%u %a' /data/db");
    as_root(&world, "mkdir -m 700 /data/db; echo one >/data/db/rows; chown -R 70 /data");
    world.run(&["snapshot", "b", "one"]).ok();
    world.define("b", "containerfile: ~/image/Containerfile\nsystem: {shm_size: 1G}");
    assert_eq!(state(), "one\n70 700");
    as_root(&world, "echo two >/data/db/rows");
    assert!(!world.run(&["build", "b"]).exits(0).stderr.contains("before-build"));
    assert_eq!(state(), "two\n70 700");
    world.run(&["restore", "b", "one"]).ok();
    assert_eq!(state(), "one\n70 700");
    world.run(&["delete", "b"]).fails().says("data outside its home:\n  /data");

    world.write("image/Containerfile", format!("FROM {BUSYBOX_IMAGE}\n"));
    world.run(&["build", "b"]).exits(0).says("lacks the data in /data");
    world.run(&["restore", "b", "before-build-1"]).ok();
    assert_eq!(state(), "one\n70 700");
    world.run(&["delete", "b", "--yes", "--home"]).ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_build_saves_data_outside_the_home_and_no_mere_programs() {
    let world = World::with_box("b");
    as_root(&world, "touch /usr/bin/tool /etc/tool.conf /tmp/x /var/log/x");
    assert!(!world.run(&["build", "b"]).exits(0).stderr.contains("before-build"));
    as_root(
        &world,
        "mkdir -p /var/lib/database/main /usr/local/pgsql /var/backups; echo rows | tee /var/lib/database/main/table /usr/local/pgsql/t /var/backups/t",
    );
    // A change of settings moves the data into the image.
    world.host_sh("echo 'system: {shm_size: 1G}' >>.config/litterbox/boxes/b.yaml; litterbox stop b").ok();
    as_root(&world, "test -e /var/lib/database");
    world
        .run(&["build", "b"])
        .exits(0)
        .says("lacks the data in /usr/local/pgsql, /var/backups, /var/lib/database;")
        .says("before-build-1");
    as_root(&world, "test ! -e /var/lib/database");
    world.run(&["restore", "b", "before-build-1"]).ok();
    assert_eq!(as_root(&world, "cat /var/lib/database/main/table"), "rows");
    world.run(&["delete", "b", "--yes", "--home"]).says("/var/lib/database").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_snapshot_whose_image_was_pruned_gives_back_all_else() {
    let world = world_with_volume("project: {path: ~/p}").with_own_store();
    world.write("p/f", "");
    let files = format!("/home/user/note {}/p/f /data/db", world.home().display());
    let write = |word: &str| as_root(&world, &format!("echo {word} | tee {files}"));
    write("old");
    world.run(&["snapshot", "b", "s"]).ok();
    write("new");
    world.host_sh("podman image prune -af").ok();
    world.run(&["restore", "b", "s"]).exits(0).says("all but its packages");
    assert_eq!(as_root(&world, &format!("cat {files} | xargs")), "old old old");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn delete_names_all_that_would_go() {
    let project = Project::new("echo same >.env; mkdir dist");
    project.run("cp .env b:").ok();
    project.inside("mkdir -p node_modules/x dist; touch node_modules/x/a.js");
    assert!(!project.run("delete b").fails().says("no terminal").says("node_modules").stderr.contains("ignored files"));
    project
        .inside("echo built >dist/wheel; git init -q nested; git worktree add -q /tmp/tree; echo s >>f; git stash -q");
    for delete in ["delete b", "delete b --yes"] {
        let outcome = project.run(delete);
        outcome.says("host's:\n  dist").says("nested/.git").says("worktrees:\n  /tmp/tree").says("stash");
        assert_eq!(outcome.status.success(), delete.ends_with("--yes"));
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn run_drops_ignored_work_only_after_a_question() {
    let project = Project::new("");
    let run = |script: &str| {
        let mut command = project.world.litterbox(&["run", "--image", BASE_IMAGE, "--", "sh", "-c", script]);
        command.current_dir(project.world.home().join("p"));
        command
    };
    let boxes = || project.run("list --json").json().as_array().unwrap().len();
    let said = run("mkdir node_modules; touch node_modules/a").run();
    said.exits(0).says("generated directories");
    let mut terminal = Terminal::start(&run("mkdir dist; echo built >dist/wheel"));
    terminal.expect("Delete the box with all that?");
    terminal.send("y\n");
    assert!(terminal.wait().success());
    assert_eq!(boxes(), 1);
    run("mkdir dist; echo built >dist/wheel").run().exits(0).says("dist").says("litterbox cp");
    assert_eq!(boxes(), 2);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn run_keeps_work_that_hides_in_the_home_the_index_a_nested_repository_or_a_directory_that_looks_generated() {
    let project = Project::new("git init -q nested; echo n >nested/n");
    let script =
        "echo work >~/notes; echo work >>f; git add f; git show HEAD:f >f; git init -q nested; mkdir tool results
        touch tool/main.py tool/pyvenv.cfg results/table; echo '*' >results/.gitignore";
    let mut run = project.world.litterbox(&["run", "--image", BASE_IMAGE, "--", "sh", "-ec", script]);
    let said = run.current_dir(project.world.home().join("p")).run();
    said.says("its home:\n  notes")
        .says("staged version of f")
        .says("own:\n  nested/.git")
        .says("host's:\n  results\n  tool");
    said.exits(0).says("are kept in");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn delete_names_commits_left_on_a_detached_head_and_no_amended_ones() {
    let project = Project::new("");
    project.inside("git commit -qm draft --allow-empty; git reset -q HEAD^; git switch -qd; git switch -q main");
    project.run("delete b").fails().says("no terminal");
    project.inside("git switch -qd; echo work >>f; git commit -qam experiment; git switch -q main");
    assert!(!project.run("delete b").fails().says("experiment (on no branch").stderr.contains("draft"));
}
