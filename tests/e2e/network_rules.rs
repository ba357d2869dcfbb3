//! The commands that write a box's network rules.

use std::fs;

use serde_json::json;

use crate::support::peer::Host;
use crate::support::web::{PAGE, WebServer};
use crate::support::{BUSYBOX_IMAGE, Outcome, Run, World};

fn run(world: &World, words: &str) -> Outcome {
    world.litterbox(&[]).args(words.split(' ')).run()
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn suggestions_change_nothing_and_a_list_reaches_a_running_box() {
    let (world, host) = (World::new(), Host::reserve());
    let (name, _server) = (&host.name, WebServer::on_peer(&world, &host));
    world.host_sh("git init -q p && git -C p remote add origin git@forge.example.test:p").ok();
    run(&world, &format!("define a --image {BUSYBOX_IMAGE} --project p --mode readonly --network allowlist")).ok();
    let reaches = || world.sh("a", &format!("wget -qO- {name}; true")).ok() == PAGE;
    world.sh("a", "echo registry=https://me:password@mirror.example.test/ >~/.npmrc").ok();
    assert!(!reaches());
    let expected = json!([
        {"host": "forge.example.test:22", "from": ["git remote"]},
        {"host": format!("{name}:80"), "from": ["refused earlier"]},
        {"host": "mirror.example.test:443", "from": ["npm"]},
    ]);
    assert_eq!(run(&world, "net a suggest --json").json(), expected);

    run(&world, "net a use work").fails().says("no list");
    run(&world, "define b --network ask").ok();
    run(&world, &format!("net b allow {name} --list work")).exits(0).says("net b use work");
    assert!(!reaches());
    run(&world, "net a use work").ok();
    assert!(reaches() && !run(&world, "net a suggest").ok().contains(name));
    run(&world, &format!("net b deny {name} --list work")).ok();
    assert!(!reaches());
    run(&world, "net a mode open").fails();
    run(&world, &format!("net b deny {name} --list work --remove")).ok();
    assert!(reaches());
    run(&world, "net a use work --remove").ok();
    assert!(!reaches());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn rules_are_imported_whole_or_not_at_all() {
    let world = World::new();
    let path = world.define("a", "template: base\nnetwork:\n  allow: [Old.Example.test] # mine");
    let text = || fs::read_to_string(&path).unwrap();
    let before = text();
    run(&world, "net a deny 10.0.0.0/8 a.example.test").fails();
    world.write("s.json", r#"{"network": {"allowedDomains": ["a.example.test"], "deniedDomains": ["no host"]}}"#);
    run(&world, "net a import s.json").fails().says("no host");
    assert_eq!(text(), before);

    let network = r#""allowedDomains": ["*.example.test"], "deniedDomains": ["*"], "allowLocalBinding": true"#;
    world.write("s.json", format!("\u{feff}{{\r\n\"network\": {{{network}}}}}"));
    run(&world, "net a import s.json").exits(0).says("allowLocalBinding").says("dead").says("now allowlist");
    run(&world, "net a allow old.example.test --remove").ok();
    run(&world, "net a allow old.example.test --remove").fails().says("no entry");
    assert!(text().contains(r#"allow: ["*.example.test"] # mine"#), "{}", text());

    run(&world, "define b --template codex --network host").fails().says("--dangerous");
    run(&world, "define b --template codex --network host --dangerous").ok();
    assert!(run(&world, "show b").ok().contains("host"));
}
