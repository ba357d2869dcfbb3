//! `rename`, `export` and `import`.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::project::Project;
use crate::support::requests::sign;
use crate::support::{BUSYBOX_IMAGE, Run, Terminal, World, send_signal, wait_until};

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_renamed_box_keeps_all_that_it_had() {
    let project = Project::new("");
    let world = &project.world;
    world
        .host_sh("litterbox keys generate k --no-passphrase && litterbox keys attach k b && litterbox launcher b true")
        .ok();
    project.inside("sudo touch /installed; touch ~/in-home; echo one >applied");
    for command in ["diff", "apply --yes", "snapshot b first"] {
        project.run(command).ok();
    }
    project.inside("echo two >pending");
    world.define("taken", &format!("image: {BUSYBOX_IMAGE}"));
    world.write(".local/share/litterbox/homes/left/file", "");
    project.run("rename b taken").exits(1).says("already exists");
    project.run("rename b left").exits(1).says("has left");

    project.run("rename b run-12345678").exits(1).says("throwaway");
    world.host_sh("chmod a-w .config/litterbox/boxes").ok();
    project.run("rename b c").exits(1).says("Permission denied");
    world.host_sh("chmod u+w .config/litterbox/boxes").ok();

    project.run("rename b c").ok();
    world.sh("b", "true").exits(125).says("no box 'b'");
    assert_eq!(world.sh("c", "test -e /installed && test -e in-home && hostname").ok(), "c");
    assert!(project.run("diff c --stat").ok().contains("pending"));
    world.answering("c", &sign("git"), &["approve"]).1.ok();
    assert!(world.log("c").contains("attached"));
    project.run("undo --yes").ok();
    assert!(!world.home().join("p/applied").exists());
    assert!(world.host_sh("cat .local/share/applications/litterbox-c-true.desktop").ok().contains(" launch c true"));
    project.run("restore c first").ok();
    world.sh("c", "test -e /installed").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_rename_that_was_cut_short_is_finished_by_the_next_command() {
    let world = World::with_small_box("a");
    world.sh("a", "touch in-home").ok();
    world.run(&["stop", "a"]).ok();
    world.host_sh("cd .local/share/litterbox && mkdir renaming && touch renaming/a+b+1 && mv homes/a homes/b").ok();
    world.define("c", &format!("image: {BUSYBOX_IMAGE}"));
    world.host_sh("chmod a-w .config/litterbox/boxes").ok();
    world.sh("a", "true").exits(125).says("half renamed");
    world.sh("c", "true").exits(0).says("cannot finish renaming a");
    world.host_sh("chmod u+w .config/litterbox/boxes").ok();
    assert_eq!(world.run(&["list", "--json"]).json()[0]["name"], "b");
    world.sh("b", "test -e in-home").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_moves_to_another_machine_with_its_work_and_credentials_only_on_request() {
    let definition = "# Mine.\ntemplate: base\nproject: {path: ~/p}\nsetup: [echo once >>log]\nmounts: [{source: ~/data, target: /data}]";
    let project = Project::with("mkdir ~/data", definition);
    let (old, new) = (&project.world, World::new());
    old.host_sh("litterbox keys generate k --no-passphrase && litterbox keys attach k b --git-only").ok();
    old.host_sh("echo real-value | litterbox secret set b TOKEN --host a.example.test --store file").ok();
    project.inside("sudo touch /installed; sudo install -m 600 /dev/null ~/roots; ln ~/log ~/linked; ln -s /etc ~/etc");
    project.inside("echo c >committed; git add .; git commit -qm in-box; echo p >pending");
    let [plain, whole] = ["plain.tar.gz", "whole.tar.gz"].map(|name| old.home().join(name).display().to_string());
    old.run(&["export", "b", &plain]).ok();
    old.run(&["export", "b", &plain]).exits(1).says("exists already");
    old.run(&["export", "b", &whole, "--keys", "--secrets"]).ok();
    let count = |file: &str| {
        old.host_sh(&format!("tar -xOf {file} litterbox-box.json | grep -c -e real-value -e 'PRIVATE KEY'")).stdout
    };
    assert_eq!([count(&plain), count(&whole)], ["0\n", "2\n"]);
    assert_eq!(old.run(&["snapshots", "b", "--json"]).ok(), "[]");

    project.host("echo newer >newer; git add .; git commit -qm on-host");
    new.host_sh(&format!("git clone -q {}/p code && mkdir data && touch data/file", old.home().display())).ok();
    new.run(&["import", &plain]).exits(1).says("--project DIR");
    new.run(&["import", &plain, "--project", "code"]).exits(0).says("[left out] mount:~/data:/data:ro");
    let seen = new.sh(
        "b",
        "test -e /installed && test ! -e /data/file && echo $(cat log) $(stat -c %u%a roots) $(stat -c %h log) $TOKEN",
    );
    assert_eq!(seen.ok(), "once 0600 2");
    assert_eq!(new.sh("b", &format!("cat {}/p/pending", old.home().display())).ok(), "p");
    let changes = new.run(&["diff", "b", "--stat", "--json"]).json()["changes"].clone();
    assert_eq!(
        changes.as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap()).collect::<Vec<_>>(),
        ["committed", "pending"]
    );
    new.run(&["import", &plain, "--project", "code"]).exits(1).says("already exists");

    new.run(&["import", &whole, "d", "--project", "code"]).exits(0).says("--keys takes it").says("--secrets takes it");
    assert_eq!(new.run(&["keys", "list", "--json"]).ok() + &new.sh("d", "echo $TOKEN").ok(), "[]");

    let mut terminal = Terminal::start(&new.litterbox(&["import", &whole, "c", "--project", "code", "--secrets"]));
    for choice in ["1. mount:~/data:/data:ro", "1. key k (SHA256:"] {
        terminal.expect(choice);
        terminal.expect("[none]");
        terminal.send("all\n");
    }
    assert!(terminal.wait().success(), "{}", terminal.screen());
    assert!(fs::read_to_string(new.home().join(".config/litterbox/boxes/c.yaml")).unwrap().contains("# Mine."));
    assert!(new.sh("c", "test -e /data/file && echo $TOKEN").ok().starts_with("litterbox-"));
    assert!(new.show("c")["reach"].to_string().contains("k (git only)"));
    assert_eq!(new.run(&["keys", "print", "k"]).ok(), old.run(&["keys", "print", "k"]).ok());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_damaged_or_hostile_archive_leaves_nothing_and_reaches_nothing() {
    let world = World::with_small_box("a");
    world.run(&["export", "a", "good.tar.gz"]).ok();
    world.write("private/file", "mine");
    let repack = "rm -rf x && mkdir x && tar -C x -xf good.tar.gz && cd x";
    let pack =
        |more: &str| format!("tar -P --owner=0 --group=0 -czf ../bad.tar.gz litterbox-box.json image.tar {more}");
    for (make, cause) in [
        ("echo text >bad.tar.gz".to_owned(), "is no archive of a box"),
        ("head -c -2000 good.tar.gz >bad.tar.gz".to_owned(), "cannot unpack"),
        (
            format!("{repack} && sed -i 's/\"version\": 1/\"version\": 2/' litterbox-box.json && {}", pack("home")),
            "format version 2",
        ),
        (format!("{repack} && rm -r home && ln -s ~/private home && {}", pack("home")), "wrong kind"),
        (
            format!("{repack} && echo junk >journal.json && ln -s / review && {}", pack("journal.json review")),
            "wrong kind",
        ),
        (format!("{repack} && mkdir volumes && ln -s ~/private volumes/a && {}", pack("home volumes")), "wrong kind"),
        (
            format!(
                "{repack} && ln -s ~/private home/out && echo evil >e && {}",
                pack("home --transform=s,^e$,home/out/file, e")
            ),
            "cannot unpack",
        ),
    ] {
        world.host_sh(&make).ok();
        world.run(&["import", "bad.tar.gz", "b"]).exits(1).says(cause);
        assert_eq!(
            world.host_sh("cat private/file; find .local/share/litterbox .config -name 'b' -o -name 'b[.+]*'").ok(),
            "mine"
        );
    }
    world.run(&["import", "good.tar.gz", "b"]).exits(0).says(&format!("[left out] image:{BUSYBOX_IMAGE}"));
    world.sh("b", "true").ok();
}

/// Writes made.tar.gz, with no files.
fn archive_of(world: &World, definition: &str) {
    let description = json!({
        "version": 1, "name": "x", "definitions": [format!("version: 1\n{definition}\n")], "project": "~/p",
        "user_home": world.home(), "has_private_copy": false, "devcontainer": {"entries": []}, "keys": [], "secrets": [],
    });
    world.write("litterbox-box.json", description.to_string());
    world.host_sh("tar -czf made.tar.gz litterbox-box.json").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_archive_neither_grants_itself_a_request_nor_shares_the_id_of_another() {
    let mut world = World::new();
    world.set_env("MINE", "secret");
    let config = json!({"image": BUSYBOX_IMAGE, "remoteEnv": {"X": "${localEnv:MINE}"}});
    world.write("p/.devcontainer.json", config.to_string());
    archive_of(&world, "devcontainer: ~/p/.devcontainer.json\nproject: {path: ~/p}\n!t granted: ['env:MINE']");
    world.run(&["import", "made.tar.gz", "--project", "p"]).exits(0).says("[left out] env:MINE");
    assert_eq!(world.sh("x", "echo $X").ok(), "");

    let mount = "mounts: [{source: ../../../data, target: /m}]";
    world.write("a/b/c/q/.litterbox.yaml", format!("version: 1\n{mount}"));
    world.write("a/data/file", "the team's");
    world.write("data/file", "secret");
    archive_of(&world, &format!("template: base\nfollows: [team]\nproject: {{path: ~/p}}\n{mount}"));
    world.run(&["import", "made.tar.gz", "y", "--project", "a/b/c/q", "--grant", "mount:../../../data:/m:ro"]).ok();
    assert_eq!(world.sh("y", "cat /m/file").ok(), "the team's");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_archive_that_would_fill_the_disk_is_refused_at_its_first_large_file() {
    let world = World::new();
    archive_of(&world, "template: base");
    let append = "import tarfile, gzip; big = tarfile.TarInfo('home/big'); big.size = 1 << 50
start = gzip.open('made.tar.gz').read(1024); gzip.open('made.tar.gz', 'wb').write(start + big.tobuf(tarfile.GNU_FORMAT))";
    world.command("python3").args(["-c", append]).run().ok();
    world.write("p/file", "");
    world.run(&["import", "made.tar.gz", "--project", "p"]).exits(1).says("would fill the disk");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_export_that_is_cut_short_leaves_no_file_and_no_snapshot() {
    let world = World::with_small_box("a");
    world.sh("a", "head -c 100000000 /dev/urandom >big").ok();
    world.host_sh("mkdir out").ok();
    let export = world.litterbox(&["export", "a", "out/a.tar.gz"]).start();
    let unfinished = world.home().join(".local/share/litterbox/snapshots/a/.unfinished");
    wait_until("the export to write", || unfinished.join("image.tar").exists());
    send_signal(export.pid(), Signal::KILL);
    assert!(!export.finish().status.success());
    assert_eq!(world.host_sh("ls -A out; litterbox snapshots a --json").ok(), "[]");
    assert!(world.run(&["prune"]).ok().contains("cancelled commands") && !unfinished.exists());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_renamed_dev_container_needs_no_build() {
    let world = World::new();
    let config = json!({"image": BUSYBOX_IMAGE, "features": {"./f": {}}});
    world.write("p/.devcontainer/devcontainer.json", config.to_string());
    world.write("p/.devcontainer/f/devcontainer-feature.json", r#"{"id": "f", "version": "1.0.0"}"#);
    world.write("p/.devcontainer/f/install.sh", "#!/bin/sh\ntrue");
    world.host_sh("litterbox define a --devcontainer p && litterbox build a && litterbox snapshot a old").ok();
    for command in [["rename", "a", "b"], ["restore", "b", "old"]] {
        world.run(&command).ok();
        assert!(!world.sh("b", "true").exits(0).stderr.contains("has changed"));
    }
    world.run(&["build", "b"]).exits(0).says("keeps its home");
}
