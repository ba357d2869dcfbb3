//! A box behind a real sshd, under a second account.

use crate::support::peer::{self, Host};
use crate::support::places::{FAR, Place};
use crate::support::{BUSYBOX_IMAGE, Run, World, wait_until};

fn logins(world: &World) -> usize {
    std::fs::read(world.home().join("logins")).unwrap().len()
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn one_login_serves_a_box_and_a_stopped_one_needs_none() {
    let project = Place::Ssh.project("");
    let (world, host) = (&project.world, Host::reserve());
    let tell_caller = "import socket, sys; print(socket.create_server((sys.argv[1], 80)).accept()[1][0])";
    let server = peer::command(world, "python3").args(["-c", tell_caller, &host.address.to_string()]).start();
    project.inside(&format!("echo new >new; curl -s --retry 9 --retry-connrefused {} || true", host.name));
    assert_eq!(server.finish().ok(), "203.0.113.3");
    project.run("cp f b:~/f").ok();
    project.run("stop b").ok();
    project.host("echo more >more");
    assert_eq!((&*project.pending(), &world.run(&["list", "--json"]).json()[0]["state"]), ("new", &"stopped".into()));
    assert_eq!(logins(world), 1);
    wait_until("the link has ended", || world.carriers().is_empty());

    project.run("delete b --yes --home").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_machine_that_is_away_or_has_lost_the_box_costs_no_work() {
    let project = Place::Ssh.project("");
    let (world, id) = (&project.world, project.world.far_id("b"));
    project.inside("echo work >work");
    assert_eq!(project.pending(), "work");
    world.write("offline", "");
    Place::Ssh.cut(world, "b");
    for command in ["enter b -- true", "diff b", "stop b", "delete b --yes"] {
        project.run(command).fails().says("cannot reach ssh://far.example.test: no route to it");
    }
    project.run("net b mode none").fails().says("may not be in force");
    let set = "echo value | litterbox secret set b TOKEN --host a.example.test --store file";
    world.host_sh(set).says("keeps its old network rules").ok();
    project.run("list").prints("unknown").prints("ssh://");
    project.run("show b").prints("b is out of reach").prints("no network").ok();

    project.host("rm ~/offline");
    Place::Ssh.far_sh(world, &format!("rm -r /run/user/*/litterbox-far/boxes/{id}")).ok();
    project.run("net b mode ask").fails().says("taken its sockets away");
    project.run("stop b").ok();
    Place::Ssh.far_sh(world, &format!("rm -r homes/{id} projects/{id}/tree; mkdir projects/{id}/tree")).ok();
    let again = project.try_inside("cat work; git status --short");
    assert_eq!(again.says("has lost the home").says("has lost the project").ok(), "work\n?? work");

    project.run("delete b --yes --home").ok();
    let left =
        Place::Ssh.far_sh(world, &format!("find . -name '*{id}*' ! -name '*.lock'; podman ps --all | grep {id}; true"));
    assert_eq!(left.ok(), "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_whose_machine_is_gone_for_good_can_be_deleted() {
    let mut world = World::new();
    Place::Ssh.prepare(&mut world);
    world.write("offline", "");
    world.run(&["define", "a", "--image", BUSYBOX_IMAGE, "--on", FAR]).ok();
    world.sh("a", "true").fails().says("no route to it");
    world.run(&["delete", "a", "--yes"]).ok();

    world.host_sh("rm offline").ok();
    world.run(&["define", "a", "--image", BUSYBOX_IMAGE, "--on", FAR]).ok();
    world.sh("a", "true").ok();
    world.run(&["stop", "a"]).ok();
    world.write("offline", "");
    world.run(&["delete", "a", "--yes"]).fails().says("take `on:` out");
    world.define("a", &format!("image: {BUSYBOX_IMAGE}"));
    world.sh("a", "true").fails().says("was made with `on: ssh://far.example.test`");
    world.run(&["delete", "a", "--yes"]).fails().says("delete with --home");
    let id = world.far_id("a");
    world.run(&["delete", "a", "--yes", "--home"]).says(&format!("stays there, under the name {id}")).ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_throwaway_fork_keeps_what_it_wrote_among_ignored_files_and_gets_another_project_whole() {
    let project = Place::Ssh.project("");
    project.inside("mkdir -p dist/runs ~/notes; echo old | tee dist/runs/a ~/notes/a");
    let like = |directory: &str, script: &str| {
        project.world.host_sh(&format!("cd {directory}; litterbox run --like b -- sh -c '{script}'"))
    };
    assert!(!like("p", "cat dist/runs/a").prints("old").stderr.contains("kept"));
    like("p", "echo new >dist/runs/a; echo new >~/notes/a").says("dist").says("notes").says("The changes are kept");
    project.world.write("q/own", "");
    let other = like("q", "ls");
    assert!(other.ok() == "own" && !other.stderr.contains("kept"), "{other}");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn no_home_goes_until_all_of_it_is_here_and_zeros_take_no_space() {
    let project = Place::Ssh.project("");
    project
        .inside("truncate -s 100M .git/x; cd; touch -d 2020-02-02 old; mkdir -p $(yes d/ | head -105 | tr -d '\\n')");
    assert_eq!(project.pending(), "");
    assert_eq!(project.host("stat -c '%s %b' ~/.local/share/litterbox/projects/b/tree/.git/x"), "104857600 0");
    project.run("delete b --yes").fails().says("is too deep");
    project.inside("rm -r ~/d");
    project.run("delete b --yes").ok();
    assert_eq!(project.host("cd ~/.local/share/litterbox/homes/b; ls; date -r old +%F"), "old\n2020-02-02");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_machine_that_floods_or_advises_is_cut_short_and_quoted() {
    let mut world = World::new();
    world.run(&["define", "a", "--on", "ssh://mock"]).ok();
    let mock = |frames: &str| format!("echo litterbox-far 1; {frames}; cat >/dev/null");
    world.add_program("ssh", &mock(r"while printf '\0\0\0\3\2\1w'; do :; done"));
    assert!(world.sh("a", "true").fails().says("it says too much").stderr.lines().count() < 110);
    world.add_program("ssh", &mock(r"printf '\0\0\0\11\3\1\1c\1\2\33h\0'"));
    let advised = world.sh("a", "true");
    assert!(
        !advised.fails().says("error: on ssh://mock: c").says("hint: ssh://mock advises: ").stderr.contains('\x1b')
    );
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_talkative_login_works_and_another_architecture_is_told_what_to_install() {
    let mut world = World::new();
    Place::Ssh.prepare(&mut world);
    world.host_sh("mkdir p && mv bin/ssh bin/real-ssh").ok();
    world.add_program("ssh", r#"printf 'Welcome\nno line end'; exec real-ssh "$@""#);
    let run = format!("cd p && litterbox run --image {BUSYBOX_IMAGE} --on {FAR} -- sh -c");
    assert_eq!(world.host_sh(&format!("{run} 'echo ran'")).ok(), "ran");
    assert_eq!(world.run(&["list", "--json"]).ok(), "[]");
    world.host_sh(&format!("{run} 'touch made ~/notes'")).says("made").says("notes").says("The changes are kept");

    world.define("a", &format!("image: {BUSYBOX_IMAGE}\non: {FAR}"));
    world.add_program(
        "ssh",
        r#"exec real-ssh far.example.test "uname() { echo Linux riscv64; }; export -f uname; exec bash""#,
    );
    world.sh("a", "true").fails().says("is Linux riscv64").says("install Litterbox");
}
