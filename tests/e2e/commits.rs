//! git in a private copy, and commits between it and the host.

use crate::support::{Outcome, Run, World};

fn on_host(world: &World, script: &str) -> String {
    world.host_sh(&format!("set -e; cd project; {script}")).ok()
}

fn in_box(world: &World, script: &str) -> Outcome {
    world.sh("b", &format!("set -e; cd {}/project; {script}", world.home().display()))
}

/// A repository with one commit, and then `script`.
fn world_with_repository(script: &str) -> World {
    let world = World::new();
    world.write(".gitconfig", "[user]\nname = T\nemail = t@example.test\n[protocol \"file\"]\nallow = always\n");
    world.write("project/.gitignore", ".env\n");
    world.write("project/a", "one\n");
    on_host(&world, &format!("git init -q -b main; git add .; git commit -qm first; {script}"));
    world
}

fn define(world: &World, name: &str, directory: &str) {
    world.define(name, &format!("image: localhost/litterbox-base\nproject: {{ path: ~/{directory} }}"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_copy_has_history_and_none_of_the_hosts_secrets() {
    let world = world_with_repository(
        "git clone -q . ../library; git submodule -q add ../library lib; mkdir sub; echo inner >sub/file
        git add .; git commit -qm second; git remote add origin https://me:SECRET@example.test/r
        git config http.extraheader SECRET; echo SECRET >.git/hooks/pre-push
        git worktree add -q -b side ../linked; echo SECRET >.env; git stash -q --all",
    );
    define(&world, "b", "project");
    let seen =
        "git fsck; git status --short; git log --format=%s; git -C lib log --format=%s; git remote get-url origin";
    assert_eq!(in_box(&world, seen).ok(), "second\nfirst\nfirst\nhttps://example.test/r");
    let leaks =
        "grep -r SECRET .git; git cat-file --batch-all-objects --batch | grep -a SECRET; find .git -type f -links +1";
    assert_eq!(in_box(&world, &format!("set +e; {leaks}")).ok(), "");

    let seen =
        "git status --short; git branch --show-current; git rev-list --all --objects | cut -s -d ' ' -f 2 | grep .";
    for (name, directory) in [("linked", "linked"), ("sub", "project/sub")] {
        define(&world, name, directory);
        let said = world.sh(name, &format!("cd {}/{directory}; {seen}", world.home().display())).ok();
        assert!(if name == "sub" { said == "main\nfile" } else { said.starts_with("side\n") }, "{said}");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_detached_head_and_a_split_index_are_copied() {
    let world = world_with_repository(
        "git checkout -q --detach; git commit -qm aside --allow-empty; echo new >staged; git add staged
        git update-index --split-index",
    );
    define(&world, "b", "project");
    assert_eq!(in_box(&world, "git fsck; git status --short; git log -1 --format=%s").ok(), "A  staged\naside");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_whose_index_cannot_be_read_is_not_deleted_unasked() {
    let world = world_with_repository("");
    define(&world, "b", "project");
    in_box(&world, "echo damaged >.git/index").ok();
    world.run(&["delete", "b"]).fails().says("may have unpushed commits");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn commits_cross_only_after_the_checks_and_follow_the_host() {
    let world = world_with_repository("");
    define(&world, "b", "project");
    let apply = |flags: &[&str]| world.run(&[&["apply", "b", "--commits"], flags].concat());
    let tip =
        in_box(&world, "echo box >b; git add b; git commit -qm mine --author 'A <a@b.test>'; git rev-parse HEAD").ok();
    world.run(&["delete", "b"]).fails().says("mine");
    assert!(apply(&[]).fails().says("--yes").stdout.contains("A <a@b.test>: mine"));
    apply(&["--yes"]).ok();
    assert_eq!(on_host(&world, "git status --short; git rev-parse litterbox/b/main"), tip);
    apply(&["--yes"]).says("no commits").ok();

    // A later commit removes each, so only a check of every commit finds it.
    for (plant, refusal) in [
        ("echo x >.env; git add -f .env", "the host ignores"),
        ("mkdir -p e/objects e/refs; touch e/HEAD e/objects/x e/refs/x; git add e", "bare repository"),
        ("echo x >.envrc; git add .envrc", "--risky"),
    ] {
        in_box(&world, &format!("git reset -q --hard {tip}; {plant}; git commit -qm bad; git revert --no-edit HEAD"))
            .ok();
        apply(&["--yes"]).fails().says(refusal);
    }
    let odd = r#"printf '100644 blob %s\t.GIT\n' $(git rev-parse HEAD:a) | git mktree"#;
    in_box(&world, &format!("git branch odd $(git commit-tree -m odd $({odd}))")).ok();
    apply(&["--yes", "--risky"]).fails().says("hasDotgit");
    assert_eq!(on_host(&world, "git rev-parse litterbox/b/main"), tip);
    in_box(&world, "git branch -D odd").ok();
    apply(&["--yes", "--risky"]).ok();

    in_box(&world, &format!("git reset -q --hard {tip}; echo edit >>b")).ok();
    on_host(&world, "echo two >a; echo c >c; git add .; git commit -qm theirs");
    world.run(&["sync", "b"]).ok();
    let state = "git log --format=%s; git status --short; cat a; git worktree list | wc -l";
    assert_eq!(in_box(&world, state).ok(), "mine\ntheirs\nfirst\n M b\ntwo\n1");
    let before = in_box(&world, &format!("echo box >a; git commit -qm clash a; {state}")).ok();
    on_host(&world, "echo host >a; git commit -qam other");
    world.run(&["sync", "b"]).fails().says("conflict with those of the host in a");
    assert_eq!(in_box(&world, state).ok(), before);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn commits_show_their_patch_and_hold_back_what_apply_does() {
    let world = World::new();
    world.write(".gitconfig", "[user]\nname = T\nemail = t@example.test\n");
    world.host_sh(r"git init -qb main p; cd p; printf '\0' >was-binary; echo old >f; git add .; git commit -qm 1").ok();
    world.define("a", "image: localhost/litterbox-base\nproject: {path: ~/p}");
    let commit = |script: &str| {
        world
            .script("a", &format!("{script}; git add -A; git commit -qm more -m body"))
            .current_dir(world.home().join("p"))
            .run()
            .ok()
    };
    let take = || world.run(&["apply", "a", "--commits", "--yes", "--risky"]);
    commit(r"printf 'new\357\270\217\n' >f; echo now text >was-binary; echo '* -diff' >.gitattributes");
    let shown = take().ok();
    assert!(shown.contains("-old\n+new\\u{fe0f}\n") && shown.contains("+now text"), "{shown}");
    assert!(shown.contains("\n    body\n") && shown.contains("committer T"), "{shown}");
    assert!(shown.lines().last().unwrap().starts_with("Risky in"), "{shown}");

    for directory in [".hg", "deep/.JJ"] {
        commit(&format!("mkdir -p {directory}; echo x >{directory}/config"));
        take().fails().says(&format!("{directory}/config"));
        world.script("a", "git reset -q --hard HEAD~").current_dir(world.home().join("p")).run().ok();
    }
    world.host_sh("git -C p switch -q litterbox/a/main").ok();
    commit("echo later >f");
    take().fails().says("is checked out");
}
