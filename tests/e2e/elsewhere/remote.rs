//! What holds on both kinds of other machine.

use crate::support::peer::Host;
use crate::support::places::Place;
use crate::support::project::Project;
use crate::support::web::{PAGE, WebServer};
use crate::support::{Run, wait_until};

fn mirror(project: &Project, script: &str) -> String {
    project.host(&format!("cd ~/.local/share/litterbox/projects/b/tree; {script}"))
}

fn only_changed_files_travel_and_the_host_checks_them(project: &Project) {
    let identity = "stat -c %i.%z .gitignore .git/HEAD";
    let before = mirror(project, identity);
    project.inside(
        "mkdir -p dist/deep node_modules/a .venv/lib .vscode; head -c 30000000 /dev/urandom >dist/deep/large
        cp dist/deep/large node_modules/a; cp dist/deep/large .venv/lib; cp dist/deep/large .env; touch .venv/pyvenv.cfg
        echo {} >.vscode/tasks.json; ln -s ~/.ssh out; mkfifo pipe; echo x >'a b\nc'; rm f; mkdir f; echo in >f/inner",
    );
    assert_eq!(project.pending(), ".vscode/tasks.json out a b\\nc f f/inner");
    assert_eq!(mirror(project, identity), before);
    assert!(mirror(project, "du -sk . | cut -f1").parse::<u32>().unwrap() < 1000);
    project.run("apply b --yes").says("Left 2 risky changes");
    assert_eq!(project.host("cat f/inner; test ! -e .vscode -a ! -L out"), "in");
    project.run("delete b").fails().says("dist").says(".env");
    project.run("cp b:dist/deep/large large").ok();
    assert_eq!(project.host("md5sum <large; rm large"), project.inside("md5sum <.env"));
    project.inside("rm -r .vscode out pipe .env");

    project.host("echo new >new");
    project.run("sync b").ok();
    assert_eq!(project.inside("cat new; stat -c %U new"), "new\nuser");
    project.run("undo --yes").ok();
    project.inside("test ! -e new");
    project.host("rm new");
}

fn a_fork_has_the_home_and_the_ignored_files(project: &Project) {
    let world = &project.world;
    project.inside("echo kept >~/kept; echo work >work");
    project.run("fork b c").ok();
    let in_fork = |script| world.script("c", script).current_dir(world.home().join("p")).run().ok();
    assert_eq!(
        in_fork("echo $(uname -n) $(cat ~/kept work) $(git branch --show-current) $(ls dist/deep)"),
        "c kept work c large"
    );
    in_fork("echo more >>work");
    project.run("diff c --against b").prints("+more");
    assert_eq!(project.inside("cat work"), "work");
    world.run(&["rename", "c", "d"]).ok();
    assert_eq!(world.sh("d", "echo $(uname -n) $(cat ~/kept)").ok(), "d kept");
    world.run(&["delete", "d", "--yes", "--home"]).ok();
}

fn the_usual_commands_work(project: &Project) {
    let world = &project.world;
    assert_eq!(world.run(&["list", "--json"]).json()[0]["state"], "running");
    world.run(&["show", "b"]).prints("has no key or secret");
    assert_eq!(world.run(&["top", "--json"]).json()[0]["pending_changes"], 1);
    wait_until("top knows its memory", || world.run(&["top", "--json"]).json()[0]["memory_bytes"].as_u64() > Some(0));
    let ssh = "litterbox ssh-config >config && /usr/bin/ssh -F config b.litterbox 'cat ~/kept'";
    assert_eq!(world.host_sh(ssh).ok(), "kept");
    world.run(&["snapshot", "b"]).fails().says("is on another machine");
}

fn without_the_link_plain_traffic_goes_on_and_requests_are_refused(project: &Project, place: Place) {
    let (world, allowed, other) = (&project.world, Host::reserve(), Host::reserve());
    let _servers = [&allowed, &other].map(|host| WebServer::on_peer(world, host));
    world.run(&["net", "b", "mode", "ask"]).ok();
    world.run(&["net", "b", "allow", &allowed.name]).ok();
    let (allowed, other) = (&allowed.name, &other.name);
    let script = format!(
        "until ssh-add -l 2>&1 | grep -q refused; do sleep 0.1; done; curl -s {allowed} {other} >~/new; mv ~/new ~/alone"
    );
    let id = world.detach("b", &script);
    place.cut(world, "b");
    let read = format!("cat homes/{0}/alone */homes/{0}/alone 2>/dev/null; true", world.far_id("b"));
    wait_until("the box has tried", || !place.far_sh(world, &read).ok().is_empty());
    place.far_sh(world, &read).prints(PAGE).prints("the desktop is away");
    assert_eq!(world.run(&["list", "--json"]).json()[0]["state"], "running");
    assert_eq!(world.run(&["ps", "b", "--json"]).json()[0]["state"], "exited");
    world.run(&["wait", "b", &id]).ok();
    place.cut(world, "b");
    // A stricter rule does not wait for the next `enter`.
    world.run(&["net", "b", "mode", "none"]).ok();
    assert!(world.show("b")["supervisor_pid"].is_u64());
}

fn is_a_box_like_any_other(place: Place) {
    let project = &place.project("");
    only_changed_files_travel_and_the_host_checks_them(project);
    a_fork_has_the_home_and_the_ignored_files(project);
    the_usual_commands_work(project);
    without_the_link_plain_traffic_goes_on_and_requests_are_refused(project, place);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn over_ssh() {
    is_a_box_like_any_other(Place::Ssh);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn at_length_on_a_cluster() {
    is_a_box_like_any_other(Place::Cluster);
}
