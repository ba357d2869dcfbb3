//! A box's life, from `define` to `delete`, and bad input on the way.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use crate::support::peer::wait_for_port;
use crate::support::web::free_loopback_port;
use crate::support::{BUSYBOX_IMAGE, Run, Running, World, is_alive, wait_until};

fn states(world: &World) -> Vec<String> {
    let listed = world.run(&["list", "--json"]).json();
    let describe = |entry: &serde_json::Value| {
        format!("{}: {}", entry["name"].as_str().unwrap(), entry["state"].as_str().unwrap())
    };
    listed.as_array().unwrap().iter().map(describe).collect()
}

fn container_exists(world: &World, container: &str) -> bool {
    world.command("podman").args(["container", "exists", container]).run().status.success()
}

/// Starts an empty image registry on loopback, and gives its address.
pub fn start_registry(world: &World) -> (String, Running) {
    let port = free_loopback_port();
    let address = format!("127.0.0.1:{port}");
    let storage = world.home().join("registry");
    let storage = format!("storage: {{filesystem: {{rootdirectory: {}}}}}", storage.display());
    let config = world.write("registry.yaml", format!("version: 0.1\n{storage}\nhttp: {{addr: '{address}'}}\n"));
    let registry = world.command("docker-registry").arg("serve").arg(config).start();
    wait_for_port(Ipv4Addr::LOCALHOST, port);
    (address, registry)
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_is_defined_built_entered_stopped_and_deleted() {
    let world = World::new();
    assert!(states(&world).is_empty());
    world.run(&["define", "a", "--image", BUSYBOX_IMAGE]).ok();
    assert_eq!(states(&world), ["a: not built"]);
    world.run(&["build", "a"]).ok();
    assert_eq!(states(&world), ["a: stopped"]);

    let shell = world.script("a", "echo ready; exec sleep 1000").start();
    shell.expect("ready");
    assert_eq!(states(&world), ["a: running"]);
    assert!(world.run(&["list"]).ok().contains(BUSYBOX_IMAGE));
    let shown = world.show("a");
    assert!(world.run(&["show", "a"]).ok().contains("home"));

    let supervisor = world.supervisor_pid("a");
    world.run(&["stop", "a"]).ok();
    shell.finish().fails();
    assert_eq!(states(&world), ["a: stopped"]);
    wait_until("the supervisor ends", || !is_alive(supervisor));
    world.run(&["stop", "a"]).ok();
    assert_ne!(world.run(&["log", "a"]).ok(), "");

    let container = shown["container"].as_str().unwrap();
    world.run(&["delete", "a"]).fails().says("--yes");
    assert!(container_exists(&world, container));
    world.run(&["delete", "a", "--yes"]).ok();
    assert!(states(&world).is_empty());
    assert!(!container_exists(&world, container));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn delete_keeps_the_home_unless_told_and_then_removes_all_of_it() {
    let world = World::with_small_box("a");
    let outside = world.write("outside/file", "");
    let link = format!("ln -s {} link", outside.parent().unwrap().display());
    world.sh("a", &format!("{link}; mkdir -p shut/in; chmod 0 shut; sudo mkdir -p roots/in")).ok();
    let home = world.show("a")["home"].as_str().unwrap().to_owned();

    world.run(&["delete", "a", "--yes"]).ok();
    world.run(&["define", "a", "--image", BUSYBOX_IMAGE]).ok();
    world.sh("a", "test -d roots/in").ok();

    world.run(&["delete", "a", "--yes", "--home"]).ok();
    assert!(!Path::new(&home).exists());
    assert!(outside.exists());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn edit_takes_a_good_change_and_refuses_a_broken_one() {
    let world = World::new();
    let definition = world.define("a", &format!("image: {BUSYBOX_IMAGE}"));
    let edit = |line: &str| {
        let editor = world.write("editor", format!("echo '{line}' >>\"$1\""));
        world.litterbox(&["edit", "a"]).env("EDITOR", format!("sh {}", editor.display())).run()
    };
    edit("env: { EDITED: indeed }").ok();
    let good = fs::read_to_string(&definition).unwrap();
    edit("sudo: maybe").fails();
    assert_eq!(fs::read_to_string(&definition).unwrap(), good);
    assert_eq!(world.sh("a", "echo $EDITED").ok(), "indeed");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_bad_name_is_refused_and_changes_nothing() {
    let world = World::new();
    for name in ["../x", "a b", "", ".", "a/b", "a\nb", &"x".repeat(300)] {
        world.run(&["define", name]).fails().says("name");
        world.run(&["delete", name, "--yes", "--home"]).fails().says("name");
        world.run(&["enter", name, "--create", "--", "true"]).exits(125).says("name");
    }
    assert_eq!(world.host_sh("find . \"$XDG_RUNTIME_DIR\" -type f").ok(), "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_unknown_box_is_not_created_unasked_nor_a_known_one_replaced() {
    let world = World::new();
    let definition = world.define("myproj", "template: base");
    world.sh("myporj", "true").exits(125).says("--create").says("myproj");
    for command in ["build", "show", "stop", "edit", "log"] {
        world.run(&[command, "myporj"]).fails().says("myporj");
    }
    world.run(&["define", "myproj", "--image", BUSYBOX_IMAGE]).fails().says("myproj");
    assert_eq!(fs::read_to_string(definition).unwrap(), "version: 1\ntemplate: base\n");
    assert_eq!(states(&world), ["myproj: not built"]);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_broken_definition_is_named_by_file_and_line_and_spares_other_boxes() {
    let world = World::with_small_box("good");
    for (line, hint) in [("sudo: false: true", ""), ("sudo: maybe", "maybe"), ("suod: false", "sudo")] {
        world.define("bad", &format!("image: {BUSYBOX_IMAGE}\n{line}"));
        let outcome = world.sh("bad", "true");
        outcome.exits(125).says("bad.yaml").says(hint);
        assert!(outcome.stderr.contains("bad.yaml:3") || outcome.stderr.contains("line 3"), "{outcome}");
    }
    assert!(world.run(&["list"]).stdout.contains("good"));
    world.sh("good", "true").ok();
    world.run(&["delete", "bad", "--yes"]).ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_failed_build_leaves_the_old_box_working() {
    let world = World::new();
    let build_step = |step: &str| world.write("image/Containerfile", format!("FROM {BUSYBOX_IMAGE}\nRUN {step}\n"));
    world.litterbox(&["define", "a", "--containerfile"]).arg(build_step("echo old >/version")).run().ok();
    world.sh("a", "sudo touch /installed").ok();
    world.run(&["stop", "a"]).ok();

    build_step("echo reason $((6 * 7)) >&2; false");
    world.run(&["build", "a"]).fails().says("reason 42");
    assert_eq!(world.sh("a", "cat /installed /version").ok(), "old");

    world.run(&["stop", "a"]).ok();
    build_step("echo new >/version");
    world.run(&["build", "a"]).ok();
    assert_eq!(world.sh("a", "cat /version").ok(), "new");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_missing_image_is_pulled_with_progress_on_standard_error() {
    let world = World::new();
    let (address, _registry) = start_registry(&world);
    let image = format!("{address}/tiny:1");
    world.command("podman").args(["push", BUSYBOX_IMAGE, &format!("docker://{image}")]).run().ok();
    world.command("podman").args(["image", "exists", &image]).run().exits(1);

    world.run(&["define", "a", "--image", &image]).ok();
    assert_eq!(world.sh("a", "echo pulled").says(&image).ok(), "pulled");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_failed_pull_names_the_image_and_makes_no_box() {
    let world = World::new();
    let (address, registry) = start_registry(&world);
    let image = format!("{address}/absent:1");
    world.run(&["define", "a", "--image", &image]).ok();
    world.sh("a", "true").exits(125).says(&image).says("manifest unknown");
    drop(registry);
    world.run(&["build", "a"]).fails().says(&image).says("connection refused");
    assert_eq!(states(&world), ["a: not built"]);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_users_own_podman_service_is_used_when_it_answers() {
    let world = World::new();
    let socket = world.runtime_dir().join("podman/podman.sock");
    fs::create_dir(socket.parent().unwrap()).unwrap();
    let url = format!("unix://{}", socket.display());
    let _service = world.command("podman").args(["system", "service", "--time", "0", &url]).start();
    wait_until("the service listens", || socket.exists());

    world.define("a", &format!("image: {BUSYBOX_IMAGE}"));
    world.sh("a", "true").ok();
    assert!(!world.runtime_dir().join("litterbox/podman.sock").exists());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn root_is_refused() {
    let world = World::new();
    let as_root = ["--map-root-user", "litterbox", "enter", "a", "--create", "--", "true"];
    world.command("unshare").args(as_root).run().exits(125).says("root");
    assert!(states(&world).is_empty());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn doctor_passes_here_and_fails_without_podman() {
    let world = World::new();
    let version = world.host_sh("podman --version | cut -d ' ' -f 3").ok();
    assert!(world.run(&["doctor"]).ok().contains(&version));

    let world = World::new();
    let outcome = world.host_sh("PATH=/nowhere \"$(command -v litterbox)\" doctor");
    assert!(outcome.fails().stdout.to_lowercase().contains("podman"), "{outcome}");
}

/// Listens at the user's Podman socket, and answers each request line with what follows the HTTP version.
fn play_engine(world: &World, mut reply: impl FnMut(&str) -> String + Send + 'static) {
    use std::io::{BufRead, BufReader, Write};
    std::fs::create_dir(world.runtime_dir().join("podman")).unwrap();
    let engine = std::os::unix::net::UnixListener::bind(world.runtime_dir().join("podman/podman.sock")).unwrap();
    std::thread::spawn(move || {
        for mut stream in engine.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
            let _ = write!(stream, "HTTP/1.0 {}", reply(&head[0]));
        }
    });
}

/// Podman does that when an image goes in the middle of the listing, which is too rare to bring about.
#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn prune_outlasts_a_listing_that_fails_once() {
    let (world, mut has_failed) = (World::new(), false);
    play_engine(&world, move |request| {
        match request.contains("/images/json") && !std::mem::replace(&mut has_failed, true) {
            true => "500 Internal Server Error\r\n\r\nimage not known".to_owned(),
            false => "200 OK\r\n\r\n[]".to_owned(),
        }
    });
    world.run(&["prune"]).says("Nothing was removed").ok();
}

/// The test account cannot start any of these.
#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_rootful_a_foreign_and_an_old_engine_make_no_container() {
    for (header, rootless, refusal) in [
        ("Libpod-Api-Version: 4.9.3", false, "not rootless Podman"),
        ("Server: Docker", true, "not rootless Podman"),
        ("Libpod-Api-Version: 3.4.4", true, "3.4.4 is too old"),
    ] {
        let world = World::new();
        world.define("a", "image: localhost/busybox");
        let info = serde_json::json!({"Rootless": rootless, "Driver": "overlay"});
        play_engine(&world, move |_| format!("200 OK\r\n{header}\r\n\r\n{info}"));
        world.sh("a", "true").exits(125).says(refusal);
        assert!(world.run(&["doctor"]).exits(1).stdout.contains(refusal));
    }
}
