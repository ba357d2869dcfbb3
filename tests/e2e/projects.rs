//! The three ways in which a box gets a project, and `run`.

use std::fs;

use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Outcome, Run, Terminal, World};

const COMMIT: &str = "git -c user.name=a -c user.email=a@b.c commit -q";

/// A world whose `app` is a repository with one commit.
fn with_app(files: &[&str]) -> World {
    let world = World::new();
    world.write("app/.gitignore", ".env\nbuild");
    files.iter().for_each(|file| drop(world.write(format!("app/{file}"), "host\n")));
    world.host_sh(&format!("cd app && git init -q && git add . && {COMMIT} -m first")).ok();
    world
}

#[track_caller]
fn run_in(world: &World, directory: &str, arguments: &[&str]) -> Outcome {
    world.litterbox(arguments).current_dir(world.home().join(directory)).run()
}

#[track_caller]
fn sh_in(world: &World, directory: &str, script: &str) -> Outcome {
    run_in(world, directory, &["enter", "--", "sh", "-ec", script])
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_private_copy_is_entered_in_place_and_not_dropped_unasked() {
    let world = with_app(&["src/a", ".env", "build/out"]);
    for refused in [".", "/", ".ssh", ".local"] {
        world.write(".ssh/config", "");
        world.write(".local/share/litterbox/x", "");
        world.run(&["define", "b", "--project", refused]).fails().says("cannot be a project");
    }
    world.run(&["define", "a", "--image", BASE_IMAGE, "--project", "app"]).ok();
    let app = world.home().join("app");
    let script = format!("pwd; test ! -e ../.env; echo box >a; {COMMIT} -am 'Work of the box'");
    assert_eq!(sh_in(&world, "app/src", &script).ok(), app.join("src").to_str().unwrap());
    assert_eq!(sh_in(&world, "app/build", "pwd").ok(), app.to_str().unwrap());
    assert_eq!(fs::read_to_string(app.join("src/a")).unwrap(), "host\n");
    world.run(&["enter", "--", "true"]).exits(125).says("belongs to no box");

    world.write("app/newer", "");
    let mut shell = Terminal::start(&world.litterbox(&["enter", "a"]));
    shell.expect("The host is ahead");
    shell.send("exit\n");
    shell.wait();

    world.run(&["delete", "a"]).fails().says("src/a").says("Work of the box").says("--yes");
    world.run(&["stop", "a"]).ok();
    world.write("other/file", "");
    world.define("a", &format!("image: {BASE_IMAGE}\nproject: {{path: ~/other}}"));
    world.sh("a", "true").exits(125).says(app.to_str().unwrap());
    world.define("a", &format!("image: {BASE_IMAGE}\nproject: {{path: ~/app, mode: readonly}}"));
    assert!(world.show("a").to_string().contains("keeps a private copy"));
    world.run(&["delete", "a"]).fails().says("src/a").says("may have unpushed commits");
    world.run(&["delete", "a", "--yes"]).ok();
    assert!(!world.home().join(".local/share/litterbox/projects/a").exists());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_shared_project_guards_what_the_host_runs_and_reports_the_rest() {
    let world = with_app(&[".env", "a", "mine", "web/package.json", "deep/er/.vscode/tasks.json", ".venv/host"]);
    world.host_sh("cd app && git init -q vendor/lib && git config core.hooksPath hooks && mkdir hooks").ok();
    world.write("outside/secret", "secret");
    let project = "project: {path: ~/app, mode: shared, protect: [/mine]}";
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\n{project}\n"));
    let script = r#"
        for file in .git/commondir vendor/lib/.git/config deep/er/.vscode/tasks.json hooks/pre-commit mine .env; do
            if (echo x >$file) 2>/dev/null; then echo wrote $file; fi
        done
        for path in .git vendor vendor/lib deep deep/er; do
            if mv $path moved 2>/dev/null; then echo moved $path; fi
        done
        cat .env; ls .venv
        echo box >a; touch .venv/box web/node_modules/box
        mkdir -p new/.git; echo x >.envrc; ln -s ../outside .idea"#;
    let outcome = sh_in(&world, "app", script);
    assert_eq!(outcome.says("new/.git: ").says(".envrc: ").ok(), "");
    world.run(&["stop", "a"]).ok();
    assert_eq!(world.host_sh("cd app; cat a .env; ls .venv web").ok(), "box\nhost\n.venv:\nhost\n\nweb:\npackage.json");
    sh_in(&world, "app", "test -e web/node_modules/box; test ! -e .idea/secret; ! touch new/.git/config").ok();

    world.define("a", &format!("image: {BUSYBOX_IMAGE}\n{}", project.replace("/mine", "/mine, /a")));
    world.sh("a", "true").exits(125).says("more access");
    let containerfile = world.write("app/Containerfile", format!("FROM {BUSYBOX_IMAGE}"));
    world.define("b", &format!("containerfile: {}", containerfile.display()));
    world.run(&["build", "b"]).fails().says("a box can write");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_linked_worktree_has_git_and_a_readonly_one_takes_no_write() {
    let world = with_app(&["a"]);
    world.host_sh("cd app && git worktree add -q ../linked && echo secret >../linked/.env").ok();
    world.run(&["define", "a", "--image", BASE_IMAGE, "--project", "linked", "--mode", "readonly"]).ok();
    let script = "git log --format=%s; cat .env; for it in a ../app/.git/config; do touch $it && echo $it; done; true";
    assert_eq!(sh_in(&world, "linked", script).ok(), "first");

    world.write("other/.git", fs::read(world.home().join("linked/.git")).unwrap());
    world.run(&["define", "b", "--project", "other", "--mode", "shared"]).ok();
    assert!(!world.show("b").to_string().contains("app/.git"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_mount_beneath_the_home_leaves_it_the_users_own() {
    let world = with_app(&["a"]);
    world.define("a", &format!("image: {BASE_IMAGE}\nmounts: [{{source: ~/app, target: ~/code/app}}]"));
    assert_eq!(world.sh("a", "test -e .bashrc && stat -c %u code").ok(), "1000");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn run_leaves_a_box_only_for_its_changes() {
    let world = with_app(&["a"]);
    let run = |directory, script| run_in(&world, directory, &["run", "--image", BASE_IMAGE, "--", "sh", "-c", script]);
    run(".", "true").exits(125).says("cannot be a project");
    run_in(&world, "app", &["run", "--network", "nonsense", "--", "true"]).exits(125);
    run("app", "grep -q host a && exit 7").exits(7);
    assert_eq!(world.run(&["list", "--json"]).ok(), "[]");
    let left = "find .config/litterbox .local -name '*run-*'; podman ps --all --format '{{.Mounts}}' --filter volume=$HOME/app";
    crate::support::wait_until("the rest of the box is removed", || world.host_sh(left).stdout.is_empty());

    let kept = run("app", "echo box >a");
    let boxes = world.run(&["list", "--json"]).json();
    let name = boxes[0]["name"].as_str().unwrap();
    assert_eq!(kept.says(&format!("litterbox apply {name}")).ok(), "");
    assert_eq!(world.host_sh("cat app/a").ok(), "host");
    world.run(&["apply", name, "--yes"]).ok();
    assert_eq!(world.host_sh("cat app/a").ok(), "box");

    // A file too large to cross is no change, yet it exists nowhere else.
    world.run(&["delete", name, "--home", "--yes"]).ok();
    let kept = run("app", "truncate -s 2G huge");
    let boxes = world.run(&["list", "--json"]).json();
    let name = boxes[0]["name"].as_str().unwrap();
    kept.says(&format!("kept in {name}")).ok();
    world.run(&["delete", name]).fails().says("cannot be applied").says("huge");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn only_a_shared_box_can_make_no_mount_namespace() {
    let world = World::new();
    world.write("project/file", "");
    for (mode, can) in [("readonly", true), ("shared", false)] {
        world.define(mode, &format!("image: localhost/busybox\nproject: {{path: ~/project, mode: {mode}}}"));
        world.sh(mode, "unshare -Urn true").ok();
        let lift = "sudo sh -c 'echo 9 >/proc/sys/user/max_mnt_namespaces'; unshare -Urm true";
        assert_eq!(world.sh(mode, lift).status.success(), can, "{mode}");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_ban_on_mount_namespaces_holds_before_the_images_first_code() {
    const PRELOAD: &str = "#define _GNU_SOURCE\n#include <sched.h>\n#include <sys/wait.h>\n#include <stdio.h>\n#include <unistd.h>\n\
        __attribute__((constructor)) static void first(void) {\n\
            if (getpid() != 1) return;\n int status;\n\
            if (fork() == 0) _exit(unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0);\n wait(&status);\n\
            FILE *told = fopen(\"/first\", \"w\"); fputs(status ? \"refused\" : \"made\", told); fclose(told);\n}\n";
    let world = World::new();
    world.write("project/file", "");
    world.write("image/first.c", PRELOAD);
    world.host_sh("cc -shared -fPIC image/first.c -o image/first.so").ok();
    world.write(
        "image/Containerfile",
        "FROM localhost/litterbox-base\nCOPY first.so /\nRUN echo /first.so >/etc/ld.so.preload\n",
    );
    for (mode, outcome) in [("readonly", "made"), ("shared", "refused")] {
        world.define("a", &format!("containerfile: ~/image/Containerfile\nproject: {{path: ~/project, mode: {mode}}}"));
        for _ in 0..2 {
            assert_eq!(world.sh("a", "cat /first").ok(), outcome);
            world.run(&["stop", "a"]).ok();
        }
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_program_that_only_others_may_run_is_reported_in_a_shared_project() {
    let world = with_app(&["a"]);
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\nproject: {{path: ~/app, mode: shared}}"));
    let as_root = ["enter", "a", "--root", "--", "sh", "-c", "echo true >tool; chmod 655 tool"];
    run_in(&world, "app", &as_root).says("tool: it is a new executable").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_whose_image_leads_the_guards_astray_does_not_start() {
    let world = World::new();
    world.write("p/a/b/c/.env", "secret");
    // The project lands behind a link, which a volume then hides from the guards.
    let above = world.home().ancestors().find(|it| it.parent() == Some("/home".as_ref())).unwrap().display();
    let steps = format!("mkdir -p /0seed /home /1/2/3/4/5 /loot && ln -s /loot {above} && ln -s /home /1/2/3/4/5/6");
    world.write("p/Dockerfile", format!("FROM localhost/litterbox-base:busybox\nRUN {steps}"));
    let mounts = r#"["type=volume,source=v,target=/0seed", "type=volume,source=v,target=/1/2/3/4/5/6"]"#;
    for (name, mode, mounts) in [("a", "readonly", mounts), ("b", "shared", mounts), ("c", "shared", "[]")] {
        world.write("p/.devcontainer.json", format!(r#"{{"dockerFile": "Dockerfile", "mounts": {mounts}}}"#));
        world.run(&["define", name, "--devcontainer", "p", "--mode", mode]).ok();
        let read = world.sh(name, "cat /loot/*/*/p/a/b/c/.env");
        if mounts == "[]" {
            assert_eq!(read.ok(), "");
        } else {
            assert_eq!(read.exits(125).says("is not in its place").stdout, "");
        }
    }
}
