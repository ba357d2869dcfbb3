//! `run --host-system`, and the life of a named box of that kind.

use std::fs;

use crate::support::project::Project;
use crate::support::{Outcome, Run, World};

fn run_in_project(world: &World, flags: &str, script: &str) -> Outcome {
    let mut run = world.litterbox(&["run"]);
    run.args(flags.split(' ')).args(["--", "sh", "-ec", script]).current_dir(world.home().join("p")).run()
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn run_gives_the_project_in_each_mode_and_leaves_nothing() {
    let world = World::new();
    world
        .host_sh("mkdir -p p/.vscode && cd p && echo old >f && echo secret >.env && touch package.json && git init -q")
        .ok();
    let on_host = || fs::read_to_string(world.home().join("p/f")).unwrap();
    run_in_project(&world, "--host-system --mode readonly", "grep old f; ! grep secret .env; echo new >f")
        .fails()
        .says("Read-only");
    let guarded =
        "! touch .git/hooks/pre-commit .vscode/tasks.json; ! mv .git away; ! unshare -Urm true; touch node_modules/own";
    run_in_project(&world, "--host-system --mode shared", &format!("{guarded}; echo shared >f")).ok();
    assert_eq!(on_host(), "shared\n");
    world.host_sh("! ls -d p/node_modules p/away p/.git/hooks/pre-commit p/.vscode/* | grep .").ok();
    run_in_project(&world, "--host-system", "exit 7").exits(7);
    let left =
        "find .config/litterbox .local/share/litterbox .local/state $XDG_RUNTIME_DIR/litterbox/boxes -name '*run-*'";
    assert_eq!(world.host_sh(left).stdout, "");

    run_in_project(&world, "--host-system", "echo reviewed >f").exits(0).says("The changes are kept");
    assert_eq!(on_host(), "shared\n");
    let kept = world.run(&["list", "--json"]).json()[0]["name"].as_str().unwrap().to_owned();
    world.run(&["diff", &kept]).prints("+reviewed");
    world.run(&["apply", &kept, "--yes"]).ok();
    assert_eq!(on_host(), "reviewed\n");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_named_box_keeps_its_home_through_all_that_can_be_done_with_it() {
    let project = Project::new("");
    let world = &project.world;
    project.inside("echo first >~/note; mkdir -p ~/closed/in; chmod 0 ~/closed; echo box >f");
    world.host_sh("test ! -e note").ok();
    assert_eq!(run_in_project(world, "--like b --mode readonly", "cat ~/note; echo lost >~/note").ok(), "first");
    world.run(&["snapshot", "b", "one"]).ok();
    project.inside("echo second >~/note");
    world.run(&["fork", "b", "twin"]).ok();
    world.run(&["restore", "b", "one"]).ok();
    world.run(&["rename", "b", "c"]).ok();
    world.run(&["build", "c"]).ok();
    assert_eq!(["c", "twin"].map(|name| world.sh(name, "cat ~/note").ok()), ["first", "second"]);

    world.run(&["export", "c", "c.tar.gz"]).ok();
    world.run(&["import", "c.tar.gz", "d", "--project", "p", "--grant", "host_system"]).ok();
    assert_eq!(world.sh("d", "cat ~/note ~/p/f").ok(), "first\nbox");
    let session = world.run(&["enter", "d", "--detach", "--", "sh", "-c", "exit 3"]).ok();
    world.run(&["wait", "d", &session]).exits(3);

    world.write(".local/share/litterbox/boxes/d/container.json", "{");
    world.run(&["stop", "d"]).ok();
    world.sh("d", "test -e ~/note").ok();
    world.run(&["list", "--size"]).prints("running");
    for name in ["c", "d", "twin"] {
        world.run(&["delete", name, "--yes", "--home"]).ok();
    }
    assert_eq!(world.host_sh("cd .local/share/litterbox && find homes running snapshots -mindepth 1").ok(), "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn what_needs_a_container_is_refused_or_named() {
    let world = World::with_box("a");
    world.run(&["enter", "a", "--root", "--", "true"]).exits(125).says("no root");
    for key in ["packages: [jq]", "sudo: true", "docker: true", "tools: project", "system: {unconfined_seccomp: true}"]
    {
        world.define("b", &format!("host_system: true\n{key}"));
        world.sh("b", "true").exits(125).says("needs a container");
    }
    world.define("b", "image: other\nhome: overlay");
    world.sh("b", "true").exits(125).says("only for a box with `host_system: true`");

    world.configure("defaults: {packages: [jq], shell: zsh}");
    world.write("p/.litterbox.yaml", "version: 1\npackages: [make]\nhome: overlay\nprograms: [pass]");
    world.define("b", "host_system: true\nproject: {path: ~/p}");
    world.run(&["reimport", "b", "--yes"]).ok();
    let shown = world.run(&["show", "b"]);
    shown.prints("`packages` is left out").prints("[left out] home:overlay").prints("[left out] program:pass");
    world.write("mine", "");
    world.sh("b", "test ! -e ~/mine").ok();

    world.run(&["stop", "a"]).ok();
    world.define("a", "image: other");
    world.sh("a", "true").exits(125).says("cannot become another kind");
    world.run(&["delete", "a", "--yes", "--home"]).ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_ends_with_its_bwrap_and_starts_again() {
    let world = World::with_box("a");
    let guest = "readlink .local/share/litterbox/running/* | cut -d ' ' -f 2";
    let first = world.host_sh(guest).ok();
    world.host_sh(&format!("kill -9 $(ps -o ppid= -p {first})")).ok();
    crate::support::wait_until("the guest ends", || !crate::support::is_alive(first.parse().unwrap()));
    world.sh("a", "true").ok();
    assert_ne!(world.host_sh(guest).ok(), first);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_filesystem_of_sandbox_runtime_becomes_requests() {
    let world = World::new();
    world
        .host_sh("mkdir -p p/secrets cache docs/private notes && touch p/secrets/key p/Makefile docs/private/x notes/n")
        .ok();
    world.define("a", "host_system: true\nproject: {path: ~/p}");
    let settings = r#"{"filesystem": {"allowWrite": [".", "~/cache", "/tmp"], "allowRead": ["~/docs", "~/notes"],
        "denyRead": ["~/docs/private", "secrets"], "denyWrite": ["Makefile"]}}"#;
    world.write("settings.json", format!("\u{feff}{}", settings.replace('\n', "\r\n")));
    world
        .run(&["net", "a", "import", "settings.json"])
        .exits(0)
        .says("~/docs in allowRead")
        .says("[left out] project:shared");
    world.sh("a", "! ls -d ~/cache ~/notes ~/docs | grep .").ok();
    assert!(world.run(&["show", "a"]).ok().contains("open: the Internet"));

    let grants = ["project:shared", "mount:~/cache:/home/user/cache", "mount:~/notes:/home/user/notes:ro"];
    world.litterbox(&["reimport", "a"]).args(grants.iter().flat_map(|id| ["--grant", id])).run().ok();
    world.run(&["stop", "a"]).ok();
    let checks =
        "cd ~/p && touch new ~/cache/made && ls ~/notes/n && ! touch ~/notes/n && ! touch Makefile && ! ls secrets/key";
    world.sh("a", checks).ok();
    world.host_sh("ls cache/made p/new").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn run_reads_the_dependencies_that_the_host_has_installed_and_changes_none() {
    let mut world = World::new();
    let install = "mkdir -p p/app/node_modules/dep && cd p && git init -q && printf 'node_modules\\n.venv\\n' >.gitignore
        echo 'console.log(7)' >app/node_modules/dep/index.js && echo {} >app/package.json && python3 -m venv --without-pip .venv";
    world.host_sh(install).ok();
    world.set_env(
        "PATH",
        format!("{0}/p/.venv/bin:{0}/bin:{1}", world.home().display(), std::env::var("PATH").unwrap()),
    );
    for mode in ["review", "shared"] {
        let script = "python -c 'import sys; print(sys.prefix[-5:])'; cd app; node -e 'require(\"dep\")'
            rm -r node_modules/dep; echo planted >../.venv/bin/python3.evil";
        assert_eq!(run_in_project(&world, &format!("--host-system --mode {mode}"), script).ok(), ".venv\n7");
        world.host_sh("test -e p/app/node_modules/dep/index.js && test ! -e p/.venv/bin/python3.evil").ok();
    }
    assert!(!run_in_project(&world, "--host-system", "true").stderr.contains("node_modules"));
    assert_eq!(world.run(&["list", "--json"]).ok(), "[]");
    world.define("a", "host_system: true\nproject: {path: ~/p, mode: shared, private: ['!.venv']}");
    world.sh("a", "true").exits(125).says(".venv/bin off your PATH");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_cannot_hide_a_risky_change_by_changing_what_is_ignored() {
    let world = World::new();
    world.host_sh("mkdir -p p/sub p/data && cd p && git init -q && touch data/x && ln -s ../data/x sub/.envrc").ok();
    run_in_project(&world, "--host-system --mode shared", "echo new >>data/x; echo sub >.gitignore")
        .exits(0)
        .says("data/x");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_import_names_each_denial_that_it_cannot_keep() {
    let world = World::new();
    world.host_sh("mkdir -p a/b data sdk").ok();
    world.define("a", "host_system: true\nhome: overlay\nmounts: [{source: ~/data, target: /data, writable: true}]");
    let settings = r#"{"filesystem": {"allowWrite": [".", "~/a/b"], "allowRead": ["~/sdk"], "denyWrite": ["~/a", "~/data"],
        "denyRead": ["**/*.pem", "~/data/x", "~/key[0-9]", "~/secret?"]}}"#;
    world.write("settings.json", settings);
    world.write("secret1", "");
    let imported = world.run(&["net", "a", "import", "settings.json"]);
    for left_out in [
        ". in allowWrite",
        "~/a/b in allowWrite",
        "~/data in denyWrite",
        "~/data/x in denyRead",
        "~/key[0-9] in denyRead",
    ] {
        imported.says(&format!("left out {left_out}"));
    }
    imported.says("[left out] mount:~/sdk");
    world.sh("a", "test ! -e ~/secret1").ok();
    world.write("settings.json", r#"{"network": {"allowedDomains": ["a.test"]}, "filesystem": {"allowWrite": "."}}"#);
    world.run(&["net", "a", "import", "settings.json"]).exits(0).says("Added 1 allowed").says("left out filesystem");
}
