//! A box is another clone: what is pending is its own work, however other work has travelled.

use crate::support::project::Project;
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Run, Terminal};

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn pulled_work_is_not_pending_and_a_revert_stays() {
    let project = Project::with_origin();
    project.host("echo BUG >>f; echo new >n; git add .; git commit -qm bug; git push -q; git revert --no-edit HEAD");
    project.inside("git pull -q; sed -i 1s/1/box/ f");
    assert_eq!(project.pending(), "f");
    project.run("apply --yes").ok();
    assert_eq!(project.host("sed -n '1p;$p' f; ls"), "box\n20\nf");

    // A colleague's commit, which the host has fetched and not merged.
    project.host("git commit -qam box; git push -q; echo other >o; git add o; git commit -qm o; git push -q; git reset -q --hard HEAD~");
    project.inside("git reset -q --hard; git pull -q");
    assert_eq!(project.pending(), "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn work_that_was_merged_or_squashed_and_then_reverted_does_not_come_back() {
    for take in
        ["git merge -q --no-ff --no-edit litterbox/b/main", "git merge -q --squash litterbox/b/main; git commit -qm s"]
    {
        let project = Project::new("");
        project.inside("for n in 1 2; do echo $n >>f; echo $n >new; git add .; git commit -qm mine; done");
        project.run("apply b --commits --yes").ok();
        project.host(&format!("{take}; git revert --no-edit -m 1 HEAD"));
        project.inside("echo later >later");
        assert_eq!(project.pending(), "later", "{take}");
        project.run("sync b").ok();
        assert_eq!(
            project.inside("git status -s; git rev-parse HEAD"),
            format!("?? later\n{}", project.host("git rev-parse HEAD"))
        );
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_new_clone_on_either_side_changes_nothing_that_is_pending() {
    let project = Project::with_origin();
    project.host("echo dirty >>f; echo mine >untracked");
    project.run("sync b").ok();
    project.inside("find . -mindepth 1 -delete; git clone -q ~/origin .; echo work >w");
    assert_eq!(project.pending(), "w");
    project.world.host_sh("rm -rf p; git clone -q .local/share/litterbox/homes/b/origin p").ok();
    assert_eq!(project.pending(), "w");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn apply_turns_no_branch_into_another_and_all_commands_say_how_things_stand() {
    let project = Project::new("git branch stable; echo new >only-on-main; git add .; git commit -qm later");
    project.inside("git switch -q stable; echo patch >>f; git commit -qam patch");
    project.run("apply b --yes").fails().says("b is on stable, and the host is on main").says("--commits");
    assert_eq!(project.host("git status -s"), "");
    project.run("diff").exits(0).says("1 commit ahead of host/stable").says("1 pending change");
    assert!(project.run("list").ok().contains("stable (host: main), 1 ahead, 0 behind, 1 pending"));
    Terminal::start(&project.world.litterbox(&["enter", "b"])).expect("b is on stable, and the host is on main");
    project.run("apply b f --yes").ok();
    assert_eq!(project.host("git status -s; git checkout -q f"), " M f");

    project.inside("git switch -q main; git switch -qc feature; echo x >x; git add x; git commit -qm x");
    project.run("diff").ok();
    project.run("apply --yes").exits(0).says("b is on feature").says("--commits");
    assert_eq!(project.host("git status -s"), "?? x");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn sync_moves_a_branch_only_where_that_cannot_surprise() {
    let project = Project::with_origin();
    let log = || project.inside("git log --format=%s | xargs");
    project.inside("git switch -qc feature; echo x >x; git add x; git commit -qm feature");
    project.host("echo 2 >two; git add .; git commit -qm second; git switch -qc experiment; echo y >y; git add y; git commit -qm private");
    project.run("sync --dry-run").exits(0).says("would be rebased onto host/main").says("  two");
    assert_eq!(project.inside("git for-each-ref refs/host; ls"), "f\nx");
    project.run("sync").ok();
    assert_eq!(
        (log(), project.inside("ls; git status -s; git log -1 --format=%s host/experiment")),
        ("feature second first".into(), "f\ntwo\nx\nprivate".into())
    );

    project.host("git switch -q main; git branch -qD experiment; git commit -q --allow-empty -m third");
    project.inside("git push -qu origin feature");
    project.run("sync").fails().says("pushed already").says("only host/* was updated").says("--rebase");
    assert_eq!(
        project.inside("git for-each-ref --format='%(refname:short)' refs/host/main refs/host/experiment"),
        "host/main"
    );
    project.inside(
        "git push -qd origin feature; git merge -q --no-ff --no-edit $(git commit-tree -p HEAD~ -m side HEAD~^{tree})",
    );
    project.run("sync").fails().says("has merges");
    project.run("sync --rebase").ok();
    assert_eq!(project.inside("git rev-list --merges --count host/main..; git rev-list --count ..host/main"), "1\n0");

    project.inside("git switch -q --orphan pages; git commit -q --allow-empty -m pages");
    project.run("sync").exits(0).says("was not started from a branch of the host's");
    assert_eq!((log(), project.inside("ls")), ("pages".into(), String::new()));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn sync_keeps_the_index_and_stashes_and_respects_gits_locks_and_merges() {
    let project = Project::new("");
    project.host("sed -i s/20/host/ f; git commit -qam host");
    project.inside(
        "echo s >s; git stash -qu; sed -i 1s/1/staged/ f; git add f; sed -i s/10/unstaged/ f; touch .git/index.lock",
    );
    let state = || project.inside("git rev-parse HEAD; git ls-files -s; cat f");
    let before = state();
    project.run("sync b").fails().says("index.lock");
    project.inside("rm .git/index.lock; git rev-parse HEAD >.git/MERGE_HEAD");
    project.run("sync b").fails().says("middle of a merge");
    assert_eq!(state(), before);

    project.inside("rm .git/MERGE_HEAD; touch .git/index.lock");
    let _git =
        project.world.script("b", "sleep 1; rm .git/index.lock").current_dir(project.world.home().join("p")).start();
    project.run("sync b").exits(0).says("fast-forwarded").says("  f");
    let lines = "for it in --cached ''; do git diff $it | grep '^+[a-z]'; done; tail -1 f; git stash list | wc -l; git worktree list | wc -l";
    assert_eq!(project.inside(lines), "+staged\n+unstaged\nhost\n1\n1");
    project.run("undo --yes").says("branch is back").ok();
    assert_eq!(state(), before);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_conflict_is_marked_in_the_box_and_merged_by_hand_or_by_taking_a_side() {
    let project = Project::new(r"printf '\0' >binary");
    let clash = |word: &str| {
        project.host(&format!("sed -i '3s/.*/host {word}/; 20s/.*/{word}/' f"));
        project.inside(&format!("sed -i '3s/.*/box {word}/; 10s/.*/{word}/' f"));
    };
    let lines = "sed -n '3p;10p;20p' f | xargs";
    clash("one");
    project.run("apply b --yes").fails().says("conflict").says("--take");
    project.run("sync b").fails().says("With conflict markers:\n  f");
    project.run("apply b --yes").fails().says("still hold conflict markers");
    project.inside("sed -i '/^<<<<<<< box$/,/^>>>>>>> host$/c both' f");
    project.run("apply b --yes").ok();
    assert_eq!(project.host(lines), "both one one");

    clash("two");
    project.run("diff b").ok();
    assert!(project.run("apply b --yes --take box").ok().contains("-host two\n+box two"), "what is done is shown");
    assert_eq!(project.host(lines), "box two two two");
    project.run("sync b").ok();

    clash("three");
    project.host(r"printf '\0host' >binary");
    project.inside(r"printf '\0box' >binary");
    project.run("sync b").fails().says("cannot be merged:\n  binary");
    project.run("sync b --take host").ok();
    assert_eq!(project.inside(&format!("{lines}; tail -c 4 binary")), "host three three three\nhost");
    assert_eq!(project.pending(), "f");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn commits_whose_files_were_applied_and_edited_further_do_not_conflict() {
    let project = Project::new("");
    project.inside("sed -i 3s/3/box/ f; git commit -qam box");
    project.run("apply b --yes").ok();
    project.host("git checkout -q f");
    project.run("sync b").ok();
    assert_eq!((project.inside("git status -s"), project.pending()), (String::new(), "f".into()));
    project.run("apply b --yes").ok();
    project.host("sed -i s/box/polished/ f; git commit -qam polished");
    project.run("sync b").ok();
    assert_eq!(project.inside("git status -s; git log --format=%s; sed -n 3p f"), "polished\nfirst\npolished");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn generated_directories_stay_in_the_box_unless_they_are_named() {
    let project = Project::new(
        "mkdir -p vendor/node_modules; echo 1 >vendor/node_modules/kept; git add .; git commit -qm vendored",
    );
    project.inside(
        "mkdir -p env/lib src/__pycache__ node_modules/x cache own keep; echo 2 >vendor/node_modules/kept
        touch env/pyvenv.cfg env/lib/a.py src/__pycache__/a.pyc node_modules/x/a.js cache/CACHEDIR.TAG src/a.py
        printf '\\357\\273\\277*\\r\\n' >own/.gitignore; printf '*\\n!.gitignore\\n' >keep/.gitignore",
    );
    assert_eq!(project.pending(), "keep/.gitignore vendor/node_modules/kept src/a.py");
    assert_eq!(
        project.run("diff b").ok().lines().filter(|line| line.starts_with("Held back, 5 paths (generated")).count(),
        1
    );
    assert!(project.run("diff src --stat").ok().contains("1 file changed"));
    project.run("apply b node_modules/x --yes --risky").ok();
    assert_eq!(project.host("git status -suall"), "?? node_modules/x/a.js");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_filtered_file_is_never_committed_in_the_clear() {
    let project = Project::new(
        "git config filter.vault.clean 'tr a-z n-za-m'; git config filter.vault.smudge 'tr a-z n-za-m'
        echo '*.key filter=vault' >.gitattributes; echo password >a.key; git add .; git commit -qm vault",
    );
    assert_eq!(
        project.inside("touch a.key; echo edit >>f; git commit -qam edit; git show HEAD:a.key; cat a.key"),
        "cnffjbeq\npassword"
    );
    project.host("echo newer >a.key; git commit -qam newer");
    project.run("sync b").ok();
    assert_eq!(project.inside("git status -s; cat a.key"), "newer");
    assert_eq!(
        (project.inside("echo oops >>a.key; git checkout -q a.key; cat a.key"), project.pending()),
        ("newer".into(), "f".into())
    );
    project.run("apply b --commits --yes").ok();

    project.try_inside("echo secret >a.key; git commit -qam secret").fails().says("only the host has");
    project.try_inside("echo secret >b.key; git add b.key").fails().says("only the host has");
    project.inside("git -c filter.vault.clean=cat commit -qam secret");
    project
        .run("apply b --commits --yes --risky")
        .fails()
        .says("a.key, which the host's git filter vault has not seen");
    project.inside(
        "git config filter.vault.clean 'tr a-z n-za-m'; git add --renormalize a.key; git commit -q --amend --no-edit",
    );
    project.run("apply b --commits --yes --risky").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn hooks_and_included_files_come_by_their_settings_at_the_next_sync() {
    let project = Project::new(
        r"echo one >.env; printf '#!/bin/sh\necho checked >&2; exit 1\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
    );
    project.world.define("c", &format!("image: {BUSYBOX_IMAGE}\nproject: {{path: ~/p}}"));
    project.world.sh("c", "true").exits(0).says("Ignored files stayed behind: .env");
    project.inside("test ! -e .env; git commit -q --allow-empty -m unchecked");
    project.world.define("b", &format!("image: {BASE_IMAGE}\nproject: {{path: ~/p, include: [.env], hooks: true}}"));
    project.run("sync b").says("  .env").ok();
    project.try_inside("git commit -q --allow-empty -m next").fails().says("checked");
    project.host("echo two >.env");
    project.run("sync b").ok();
    assert_eq!(project.inside("cat .env; echo box >.env"), "two");
    project.host("echo three >.env; git config core.hooksPath ~/.ssh; mkdir ~/.ssh");
    project.run("sync b").fails().says("outside the project");
    project.host("git config --unset core.hooksPath");
    project.run("sync b").exits(0).says("keeps its own edits of:\n  .env");
    assert_eq!((project.inside("cat .env"), project.pending()), ("box".into(), String::new()));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_moved_project_is_followed_and_a_stranger_in_its_place_is_not() {
    let project = Project::new("");
    project.inside("echo one >one");
    project.run("apply b --yes").ok();
    project.inside("echo two >two");
    let world = &project.world;
    world.host_sh("mv p moved; git init -q other; cd other; litterbox diff b").fails().says("if it has moved");
    world.host_sh("cd moved; litterbox apply --yes").exits(0).says("has moved").says("run `litterbox stop b` first");
    world.host_sh("cd moved; git commit -q --allow-empty -m next; litterbox sync").exits(0).says("fast-forwarded");
    assert_eq!(
        world.host_sh("cd moved; litterbox undo --yes; litterbox undo --yes; ls; litterbox undo --yes; ls").ok(),
        "f\none\nf"
    );
    assert!(world.host_sh("litterbox stop b; cd moved; litterbox enter -- pwd").ok().ends_with("/moved"));
    world
        .host_sh("sed -i s/moved/other/ .config/litterbox/boxes/b.yaml; litterbox stop b; litterbox enter b -- true")
        .fails()
        .says("was made from");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_image_without_git_runs_applies_and_syncs_files() {
    let project = Project::with("", &format!("image: {BUSYBOX_IMAGE}\nproject: {{path: ~/p}}"));
    project.host("sed -i s/20/host/ f; git commit -qam host");
    project.inside("sed -i 1s/1/box/ f");
    project.run("sync b").exits(0).says("has no git");
    assert_eq!((project.inside("tail -1 f"), project.pending()), ("host".into(), "f".into()));
    project.run("apply b --yes").ok();
    project.run(&format!("run --image {BUSYBOX_IMAGE} -- true")).ok();
    assert_eq!(project.run("list --json").json().as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_that_lies_about_its_history_reaches_nothing_of_the_hosts() {
    let project = Project::new("git init -q ~/secret; git -C ~/secret commit -q --allow-empty -m secret");
    let secret = project.host("git -C ~/secret rev-parse HEAD");
    let outside = project.world.home().join("secret/.git/objects");
    project.inside(&format!(
        "echo work >w; rm -r .git/objects; ln -s {} .git/objects; echo {secret} >.git/HEAD",
        outside.display()
    ));
    assert!(project.run("diff b").says("history cannot be read").ok().contains("+work"));
    project.run("apply b --yes").fails().says("cannot tell which branch");
    project.run("apply b w --yes").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_edit_follows_a_rename_on_the_other_side() {
    for (command, in_box_renames) in
        [("sync b", true), ("sync b", false), ("apply b --yes", true), ("apply b --yes", false)]
    {
        let project = Project::new("");
        let scripts =
            ["git mv f h; sed -i 1s/1/renamed/ h; git commit -qam renamed", "echo edited >>f; git commit -qam edited"];
        project.inside(scripts[usize::from(!in_box_renames)]);
        project.host(scripts[usize::from(in_box_renames)]);
        project.run(command).ok();
        let seen = "ls; sed -n '1p;$p' h";
        if command == "sync b" {
            assert_eq!(project.inside(&format!("git status -s; {seen}")), "h\nrenamed\nedited");
            project.run("apply b --yes").ok();
        }
        assert_eq!((project.host(seen), project.pending()), ("h\nrenamed\nedited".into(), String::new()), "{command}");
        project.run("undo --yes").ok();
        assert_ne!(project.pending(), "");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_submodules_head_follows_its_files() {
    let project = Project::new(
        "git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library lib; git commit -qm lib",
    );
    project.host("cd lib; echo new >>f; git commit -qam new; cd ..; git commit -qam bump");
    project.run("sync b").ok();
    assert_eq!(project.inside("git status -s; git -C lib log -1 --format=%s"), "new");
    project.run("undo --yes").ok();
    assert_eq!(project.inside("git status -s; git -C lib log -1 --format=%s"), "first");
    project.inside("git -C lib commit -q --allow-empty -m own");
    project.run("sync b").exits(0).says("submodule lib is not at a commit of the host's");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn line_ends_that_a_checkout_converts_are_no_change() {
    let project = Project::new("echo '* text=auto eol=crlf' >.gitattributes; git add .; git commit -qm attributes");
    project.inside("seq 9 >n; git add n; git commit -qm n");
    project.run("apply b --commits --yes").ok();
    project.host("git merge -q litterbox/b/main");
    assert_eq!(project.pending(), "");
    project.host(r"printf 'host\r\n' >>n; git commit -qam host");
    project.inside("sed -i 1s/1/box/ n");
    project.run("sync b").ok();
    assert_eq!(project.inside("sed -n '1p;$p' n"), "box\r\nhost\r");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_second_branch_does_not_take_back_what_was_applied_from_the_first() {
    let project = Project::new("");
    for (branch, line) in [("one", 1), ("two", 20)] {
        project.inside(&format!(
            "git switch -qc {branch} main; echo x >{branch}; sed -i {line}s/.*/{branch}/ f; git add .; git commit -qm x"
        ));
        project.run("apply b --yes").ok();
    }
    assert_eq!(project.host("ls | xargs; sed -n '1p;$p' f"), "f one two\none\ntwo");
    project.inside("git switch -q one; echo more >>one");
    assert_eq!(project.pending(), "one");
    project.run("apply b --yes").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_picked_commit_that_the_host_reverts_stays_reverted() {
    let project = Project::new("");
    project.inside("sed -i 1s/1/box/ f; git commit -qam box");
    project.run("apply b --commits --yes").ok();
    project
        .host("sed -i s/20/host/ f; git commit -qam host; git cherry-pick litterbox/b/main; git revert --no-edit HEAD");
    assert_eq!(project.pending(), "");
    project.run("sync b").ok();
    assert_eq!(project.inside("git status -s; sed -n '1p;$p' f"), "1\nhost");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_forged_object_is_no_base_and_risks_are_judged_on_what_is_written() {
    let project = Project::new("");
    project.host(r#"printf '{\n"scripts": {\n"a": "",\n"b": "",\n"c": ""\n}\n}\n' >package.json; git add .; git commit -qm scripts"#);
    project.run("sync b").ok();
    project.inside(
        r#"id=$(git rev-parse HEAD:package.json); git reset -q --soft HEAD~; git commit -qm again
        sed -i s/scripts/config/ package.json; fake=$(git hash-object -w package.json); git init -q --bare /tmp/r
        at() { echo objects/$1 | sed 's,/..,&/,'; }; mkdir /tmp/r/$(dirname $(at $id)); cp .git/$(at $fake) /tmp/r/$(at $id)
        echo $id | git -C /tmp/r pack-objects -q /tmp/pack; touch -d tomorrow /tmp/pack-*; cp -p /tmp/pack-* .git/objects/pack
        git cat-file blob $id | grep -q config; sed -i '/"b"/a"postinstall": "run",' package.json"#,
    );
    assert!(project.run("diff b").ok().contains("-\"scripts\": {\n+\"config\": {"));

    let project = Project::new(r#"printf '{\n"config": {\n"a": "",\n"b": "",\n"c": ""\n}\n}\n' >package.json"#);
    project.host("sed -i s/config/scripts/ package.json");
    project.inside(r#"sed -i '/"b"/a"postinstall": "run",' package.json"#);
    project.run("apply b --yes").exits(0).says("Left 1 risky change");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_pipe_among_the_boxs_objects_holds_up_nothing_for_long() {
    let project = Project::new("");
    project.host("sed -i 1s/1/host/ f; git commit -qam host");
    project.inside("sed -i s/20/box/ f; git commit -qam box");
    project.pending();
    project.inside("mkdir -p .git/objects/info; mkfifo .git/objects/info/alternates");
    project.run("sync b").fails().says("did not end in 30s");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn sync_notices_a_commit_that_the_host_took_and_dropped_since_the_last_look() {
    let project = Project::new("");
    project.inside("echo x >x; git add x; git commit -qm x");
    project.run("apply b --commits --yes").ok();
    assert_eq!(project.pending(), "x");
    project.host("git merge -q litterbox/b/main; git reset -q --hard HEAD~");
    assert_eq!(project.pending(), "");
    project.run("sync b").exits(0).says("  x");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_project_below_the_top_of_its_repository_stays_with_its_branch() {
    let branches = "mkdir sub; seq 9 >sub/g; git add .; git commit -qm sub
        git switch -qc other; sed -i s/9/nine/ sub/g; git commit -qam nine; git switch -q main";
    let project = Project::with(branches, &format!("image: {BASE_IMAGE}\nproject: {{path: ~/p/sub}}"));
    project.host("cd sub; litterbox enter -- sh -c 'sed -i s/1/one/ g; git commit -qam one'");
    project.host("git switch -q other");
    project.run("apply b --yes").fails().says("b is on main, and the host is on other").says("sync b --rebase");
    assert!(project.run("list").ok().contains("main (host: other), 1 pending"));
    project.run("sync b").exits(0).says("Updated 0 files").says("--rebase");
    assert!(!project.run("delete b").fails().says("unpushed commits").stderr.contains("--commits"));
    assert_eq!(project.host("git status -s"), "");

    project.run("sync b --rebase").exits(0).says("Updated 1 file");
    project.host("git switch -qc elsewhere; git commit -qm 'outside the project' --allow-empty");
    project.run("apply b --yes").ok();
    assert_eq!(project.host("grep '[a-z]' sub/g"), "one\nnine");
    project.run("diff b").exits(0).says("b and the host are on elsewhere");
    project.run("apply b --undo").exits(0).says("The apply of b at").says("changed 1 file");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_named_path_is_looked_for_through_no_link_of_the_boxs() {
    let project =
        Project::new("mkdir -p sub/out ~/private; touch ~/private/key sub/out/key; git add .; git commit -qm sub");
    project.inside(&format!("ln -s {}/private out; echo edit >sub/out/key", project.world.home().display()));
    let report = project.world.host_sh("cd p/sub; litterbox diff b out/key --stat --json").json();
    assert_eq!(report["changes"][0]["path"], "sub/out/key");
}
