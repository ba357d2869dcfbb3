//! Many commands and many boxes at once.

use std::collections::BTreeSet;
use std::fs::{self, File};

use crate::support::{BUSYBOX_IMAGE, Run, Running, World, is_alive, wait_until};

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn two_hundred_enters_on_a_stopped_box_all_run() {
    const ENTERS: usize = 200;
    let world = World::with_small_box("a");
    world.sh("a", "mkdir inside && mkfifo door").ok();
    world.run(&["stop", "a"]).ok();

    // A shell starts them, since 600 pipes would not fit this process's limit on descriptors.
    let one = r#"litterbox enter a -- sh -c ": >inside/$n; : <door; echo $n; exit $((n % 100))" </dev/null"#;
    let all = format!("for n in $(seq {ENTERS}); do (said=$({one}); echo $n $said $?) & done; wait");
    let mut all = world.command("sh").args(["-c", &all]).start();
    let home = world.home().join(".local/share/litterbox/homes/a");
    wait_until("all are in the box together", || {
        assert!(!all.has_ended() && all.stdout().is_empty(), "{all}");
        fs::read_dir(home.join("inside")).unwrap().count() == ENTERS
    });
    let _open = File::options().read(true).write(true).open(home.join("door")).unwrap();

    let all = all.finish();
    let expected: BTreeSet<String> = (1..=ENTERS).map(|n| format!("{n} {n} {}", n % 100)).collect();
    assert_eq!(all.ok().lines().map(str::to_owned).collect::<BTreeSet<_>>(), expected);
    assert_eq!(all.stderr, "");
    assert_eq!(world.log("a").matches("the supervisor is serving the box").count(), 2, "one for each start");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn ten_builds_that_end_in_the_same_cached_image_all_succeed() {
    let world = World::new().with_own_store();
    // Only templates share their layers. This base is small, and its shell makes every step succeed.
    world.write("image/Containerfile", format!("FROM {BUSYBOX_IMAGE}\nSHELL [\"/bin/true\"]\n"));
    world.host_sh("podman build --network host --format docker --tag localhost/litterbox-base image").ok();
    let names: Vec<String> = (0..10).map(|number| format!("box{number}")).collect();
    names.iter().for_each(|name| _ = world.define(name, "template: base"));
    world.run(&["build", "box0"]).ok();
    for _ in 0..3 {
        let builds: Vec<Running> = names.iter().map(|name| world.litterbox(&["build", name]).start()).collect();
        builds.into_iter().for_each(|build| _ = build.finish().ok());
    }
    let named =
        world.host_sh("podman images --format '{{.ID}}' --filter reference=litterbox-box | uniq -c | xargs").ok();
    assert!(matches!(named.split_once(' '), Some(("10", id)) if !id.contains(' ')), "{named}");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn ten_boxes_are_made_used_and_stopped_side_by_side() {
    let world = World::new();
    let names: Vec<String> = (0..10).map(|number| format!("box{number}")).collect();
    let on_all = |start: &dyn Fn(&str) -> Running| names.iter().map(|name| start(name)).collect::<Vec<_>>();
    names.iter().for_each(|name| _ = world.define(name, &format!("image: {BUSYBOX_IMAGE}")));
    // Each takes the same port and the same paths.
    let serve = "hostname | tee index.html >/tmp/name && httpd -p 127.0.0.1:3000 -h ~ && echo serving && read -r _ &&
        wget -qO- 127.0.0.1:3000 && cat /tmp/name";
    let sessions = on_all(&|name| world.script(name, serve).start());
    sessions.iter().for_each(|session| session.expect("serving"));
    let supervisors: BTreeSet<u32> = names.iter().map(|name| world.supervisor_pid(name)).collect();
    assert_eq!(supervisors.len(), names.len());

    let links = on_all(&|name| world.script(name, "xdg-open https://www.example.test/$(hostname)").start());
    for request in world.requests(names.len()) {
        let name = request.json["box"].as_str().unwrap();
        assert_eq!(request.json["detail"][0], format!("https://www.example.test/{name}"));
    }
    world.run(&["deny", "--all"]).ok();
    links.into_iter().for_each(|link| _ = link.finish().fails().says("denied"));

    for (name, mut session) in names.iter().zip(sessions) {
        session.send("\n");
        assert_eq!(session.finish().ok(), format!("serving\n{name}\n{name}"));
    }
    on_all(&|name| world.litterbox(&["stop", name]).start()).into_iter().for_each(|stop| _ = stop.finish().ok());
    let listed = world.run(&["list", "--json"]).json();
    assert_eq!(listed.as_array().unwrap().iter().filter(|it| it["state"] == "stopped").count(), names.len());
    wait_until("the supervisors have ended", || !supervisors.iter().copied().any(is_alive));
}
