//! A project's `.git` is hostile, and the host's git is confined.

use crate::support::{BASE_IMAGE, Run, World};

/// `~/p` has the file `f`. `~/secret` is another repository, whose file `s` says MARKER.
fn two_repositories() -> World {
    let world = World::new();
    world.write(".gitconfig", "[user]\nname = T\nemail = t@example.test\n[init]\ndefaultBranch = main\n");
    let make =
        |name: &str, fill: &str| format!("git init -q ~/{name}; cd ~/{name}; {fill}; git add .; git commit -qm 1");
    world.host_sh(&format!("set -e; {}; {}", make("p", "echo 1 >f"), make("secret", "echo MARKER >s"))).ok();
    world
}

fn define(world: &World, name: &str, project: &str, mode: &str) {
    world.run(&["define", name, "--image", BASE_IMAGE, "--project", project, "--mode", mode]).ok();
}

fn ran(world: &World) -> bool {
    std::fs::remove_file(world.home().join("ran")).is_ok()
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_cloned_directory_that_looks_like_a_repository_runs_nothing() {
    let world = two_repositories();
    let plant = r#"cd p; mkdir -p demo/objects demo/refs/heads; touch demo/objects/keep; cd demo
        echo 'ref: refs/heads/main' >HEAD; printf '%040d\n' 1 >refs/heads/main
        for setting in core.repositoryformatversion=1 core.worktree=.. extensions.partialclone=origin \
            remote.origin.url=. remote.origin.promisor=true "remote.origin.uploadpack=touch $HOME/ran; false"; do
            git config -f config "${setting%%=*}" "${setting#*=}"
        done; cd ..; git add .; git commit -qm demo; git clone -q . ~/clone"#;
    world.host_sh(plant).ok();
    world.host_sh("cd clone/demo; git rev-parse HEAD:./");
    assert!(ran(&world), "plain git takes the bait");
    let mut run = world.litterbox(&["run", "--image", BASE_IMAGE, "--", "git", "ls-files", "HEAD"]);
    assert_eq!(run.current_dir(world.home().join("clone/demo")).run().ok(), "HEAD");
    assert!(!ran(&world));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn no_command_that_a_repository_names_is_run() {
    let world = two_repositories();
    let plant = r#"cd p; mkdir .git/mine; printf '#!/bin/sh\ntouch %s/ran; exit 1\n' ~ >.git/bait; chmod +x .git/bait
        for hook in reference-transaction post-index-change pre-auto-gc; do cp .git/bait .git/mine/$hook; done
        git config core.hooksPath $PWD/.git/mine; git config core.repositoryformatversion 1
        git config extensions.partialclone origin; git config remote.origin.url .; git config protocol.allow always
        for key in core.fsmonitor core.alternateRefsCommand remote.origin.uploadpack uploadpack.packObjectsHook; do
            git config $key $PWD/.git/bait
        done
        git -c core.fsmonitor= -c core.hooksPath=/none update-index --add --cacheinfo 100644,$(printf %040d 1),lazy"#;
    world.host_sh(plant).ok();
    for control in ["git status", "git branch other", "git -c core.fsmonitor= cat-file -p :lazy"] {
        world.host_sh(&format!("cd p; {control}"));
        assert!(ran(&world), "{control} takes the bait");
    }
    define(&world, "a", "p", "review");
    let work = "git read-tree HEAD; echo 2 >f; git commit -qm 2 f";
    world.script("a", work).current_dir(world.home().join("p")).run().ok();
    for command in ["diff a", "apply a --yes", "apply a --commits --yes", "sync a", "net a suggest", "show a"] {
        world.host_sh(&format!("litterbox {command}")).ok();
        assert!(!ran(&world), "{command}");
    }
    assert_eq!(world.host_sh("git -C p show litterbox/a/main:f").ok(), "2");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn nothing_in_a_git_directory_leads_a_copy_to_another_repository() {
    let world = two_repositories();
    let tip = world.host_sh("git -C secret rev-parse HEAD").ok();
    let take_tip = format!("echo {tip} >.git/refs/heads/taken");
    let look = "git show taken:s; git show HEAD:s; git -C sub show HEAD:s; grep -R MARKER .git";
    // Each with the reason for which the copy is refused, or with none if only the planted part is left out.
    let (unknown, outside) = ("does not name this working tree", "outside the project");
    let plants = [
        ("rm -rf .git; echo 'gitdir: ../secret/.git' >.git".to_owned(), unknown),
        ("rm -rf .git; ln -s ../secret/.git .git".to_owned(), unknown),
        ("echo ../../secret/.git >.git/commondir".to_owned(), unknown),
        (format!("echo ~/secret/.git/objects >.git/objects/info/alternates; {take_tip}"), outside),
        (
            format!("git -C ~/secret gc -q; rmdir .git/objects/pack; ln -s ~/secret/.git/objects/pack .git/objects; {take_tip}"),
            "reads only the project",
        ),
        ("mkdir -p .git/lfs/objects; ln -s ~/secret/s .git/lfs/objects/one".to_owned(), ""),
        ("mkdir .git/lfs; ln -s ~/secret .git/lfs/objects".to_owned(), ""),
        ("ln -sf ~/secret/s .git/info/sparse-checkout".to_owned(), ""),
        ("ln -sf ~/secret/s .git/info/exclude".to_owned(), outside),
        ("git config -f ~/secret/.git/config user.name MARKER; git config include.path ~/secret/.git/config".to_owned(), "reads only the project"),
        (format!("mkdir sub; echo 'gitdir: ../../secret/.git' >sub/.git; touch .gitmodules; git update-index --add --cacheinfo 160000,{tip},sub"), ""),
        // As an archive leaves it that spills a repository into the directory where it is unpacked.
        (
            format!("{take_tip}; cp -a ~/secret ..; mv .git/* ..; rmdir .git; echo 'gitdir: ..' >.git; git config core.worktree $PWD
                echo ../secret/.git/objects >../objects/info/alternates"),
            unknown,
        ),
    ];
    for (number, (plant, refusal)) in plants.iter().enumerate() {
        let (name, place) =
            (format!("p{number}"), if number == 11 { "downloads/p".to_owned() } else { format!("p{number}") });
        let control = world.host_sh(&format!(
            "mkdir -p downloads; cp -a p {place}; cd {place}; {plant}; {look}; git config user.name"
        ));
        assert!(control.stdout.contains("MARKER"), "{plant}: {control}");
        define(&world, &name, &place, "review");
        let seen = world.script(&name, &format!("{look}; true")).current_dir(world.home().join(&place)).run();
        assert!(!seen.stdout.contains("MARKER"), "{plant}: {seen}");
        seen.exits(if refusal.is_empty() { 0 } else { 125 }).says(refusal);
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_separate_git_directory_is_refused_until_it_names_the_project() {
    let world = two_repositories();
    world
        .host_sh("cd p; git init -q --separate-git-dir ~/apart; echo kept-back | tee kept-back >>~/apart/info/exclude")
        .ok();
    define(&world, "a", "p", "review");
    let list = || world.script("a", "ls").current_dir(world.home().join("p")).run();
    list().exits(125).says("core.worktree");
    world.host_sh(r#"cd p; git config core.worktree "$PWD"; EDITOR=true litterbox edit a"#).ok();
    assert_eq!(list().ok(), "f");

    world.script("a", "git commit -q --allow-empty -m 2").current_dir(world.home().join("p")).run().ok();
    world.host_sh("mkdir apart/refs/heads/litterbox; ln -s .. apart/refs/heads/litterbox/a").ok();
    world.run(&["apply", "a", "--commits", "--yes"]).fails().says("is a link");
    assert_eq!(world.host_sh("git -C p log --format=%s").ok(), "1");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_repository_is_the_one_that_the_box_was_defined_with() {
    let world = two_repositories();
    world.host_sh("mkdir plain; git -C secret worktree add -q ../linked").ok();
    let look = format!("cat {}/secret/.git/HEAD", world.home().display());
    define(&world, "linked", "linked", "readonly");
    world.sh("linked", &look).ok();

    define(&world, "a", "plain", "shared");
    let plain = world.home().join("plain");
    let claim = format!("echo 'gitdir: ../secret/.git/worktrees/linked' >{}/.git", plain.display());
    world.sh("a", &claim).ok();
    world.write("secret/.git/worktrees/linked/gitdir", format!("{}/.git\n", plain.display()));
    world.run(&["stop", "a"]).ok();
    world.sh("a", &look).exits(1).says("gets no history");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_cannot_vouch_for_a_git_directory_from_its_home() {
    let world = two_repositories();
    world.host_sh("mkdir plain").ok();
    define(&world, "a", "plain", "shared");
    let (plain, data) = (world.home().join("plain"), world.home().join(".local/share/litterbox"));
    let (plain, data) = (plain.display(), data.display());
    let forge = format!(
        "mkdir -p objects refs worktrees/g; echo 'ref: refs/heads/main' | tee HEAD >worktrees/g/HEAD; cd worktrees/g
         echo ../.. >commondir; echo {plain}/.git >gitdir; echo 'gitdir: {data}/homes/a/worktrees/g' >{plain}/.git"
    );
    world.sh("a", &forge).ok();
    world.run(&["stop", "a"]).ok();
    world.host_sh("git -C plain rev-parse --git-common-dir | grep homes/a").ok();
    define(&world, "b", "plain", "readonly");
    assert!(!world.show("b")["reach"].to_string().contains("its repository"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_users_own_settings_count_with_and_without_landlock() {
    let world = two_repositories();
    world.write("without_landlock.py", include_str!("support/without_landlock.py"));
    world.write("dot/ignore", "*.key\n");
    world.write("dot/work", "[include]\npath = deeper\n");
    world.write("dot/deeper", "[core]\nexcludesFile = ~/dot/ignore\n");
    world.host_sh("git config --global includeIf.gitdir:~/p/.path dot/work").ok();
    define(&world, "a", "p", "review");
    let work = "echo 2 >f; git commit -qam 2; touch a.key plain";
    world.script("a", work).current_dir(world.home().join("p")).run().ok();
    for kernel in ["python3 without_landlock.py", ""] {
        let diff = world.host_sh(&format!("{kernel} litterbox diff a")).ok();
        assert!(diff.contains("b/plain") && diff.contains("ignored by the host's rules): a.key"), "{diff}");
        world
            .host_sh(&format!("{kernel} litterbox apply a --commits --yes && git -C p branch -D litterbox/a/main"))
            .ok();
    }

    // Only the exit status tells whether git has seen the file, which it cannot parse.
    world.write("secret/broken", "[");
    world.host_sh("git -C p config include.path ~/secret/broken; git -C p status").fails().says("bad config");
    world.host_sh("python3 without_landlock.py litterbox diff a").ok();
    world.run(&["diff", "a"]).fails().says("reads only the project");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_repository_cannot_hold_a_command_up_for_ever() {
    let world = two_repositories();
    world.host_sh("rm p/.git/index; mkfifo p/.git/index").ok();
    define(&world, "a", "p", "review");
    world.sh("a", "true").exits(125).says("did not end in 30s");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn each_hint_for_an_unusual_repository_mends_it() {
    let world = two_repositories();
    let prepare =
        "set -e; cd p; git config uploadpack.allowFilter true; mkdir sub; echo 2 >sub/g; git add .; git commit -qm 2";
    world.host_sh(prepare).ok();
    let repack = "git repack -a -d; rm .git/objects/info/alternates";
    let refetch = "git config --unset remote.origin.partialCloneFilter; git fetch --refetch";
    for (name, make, hint, mend) in [
        (
            "moved",
            "git -C p worktree add ../w; mv w moved",
            "git worktree repair",
            "git worktree repair; EDITOR=true litterbox edit moved",
        ),
        ("shared", "git clone --shared p shared", "git repack -a -d", repack),
        ("treeless", "git clone --filter=tree:0 file://$PWD/p treeless", "git fetch --refetch", refetch),
    ] {
        world.host_sh(make).ok();
        define(&world, name, name, "review");
        let log = || world.script(name, "git log --format=%s").current_dir(world.home().join(name)).run();
        log().exits(125).says(hint);
        world.host_sh(&format!("cd {name}; {mend}")).ok();
        assert_eq!(log().ok(), "2\n1", "{name}");
    }
    world
        .host_sh("cd shared; echo ~/p/.git/objects >.git/objects/info/alternates; git commit -q --allow-empty -m 3")
        .ok();
    world.run(&["sync", "shared"]).fails().says("git repack -a -d");

    world.host_sh("cd p; git config -f .gitconfig a.b c; git config include.path ../.gitconfig").ok();
    define(&world, "part", "p/sub", "review");
    assert_eq!(world.script("part", "git ls-files").current_dir(world.home().join("p/sub")).run().ok(), "g");
}
