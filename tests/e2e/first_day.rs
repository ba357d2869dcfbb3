//! Getting a box for a project: `init`, the team's file, and commands without a name.

use std::fs;

use crate::support::requests::sign;
use crate::support::web::free_loopback_port;
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Outcome, Run, Terminal, World, wait_until};

fn with_project(files: &[(&str, &str)]) -> World {
    let world = World::new();
    for (path, text) in files {
        world.write(format!("my app/{path}"), text);
    }
    world.host_sh("mkdir -p 'my app/sub' && cd 'my app' && git init -q && git add .").ok();
    world
}

fn in_project(world: &World, arguments: &str) -> std::process::Command {
    let mut command = world.litterbox(&arguments.split(' ').collect::<Vec<_>>());
    command.current_dir(world.home().join("my app/sub"));
    command
}

fn run(world: &World, arguments: &str) -> Outcome {
    in_project(world, arguments).run()
}

fn definition(world: &World, name: &str) -> String {
    fs::read_to_string(world.home().join(format!(".config/litterbox/boxes/{name}.yaml"))).unwrap()
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn init_defines_a_box_from_what_it_finds_and_asks_only_on_a_terminal() {
    let mut world =
        with_project(&[("pyproject.toml", ""), ("package.json", "{}"), (".python-version", "\u{feff}3.13\r\n")]);
    world.set_env("SHELL", "/usr/bin/zsh");
    run(&world, "init").exits(1).says("--yes");
    run(&world, "enter").exits(125).says("litterbox init");
    assert_eq!(world.run(&["list", "--json"]).ok(), "[]");
    world.write(".local/share/litterbox/homes/my-app/earlier", "");

    run(&world, "init --yes").exits(0).says("python 3.13 (.python-version)").says("none found");
    let text = definition(&world, "my-app-2");
    for line in
        ["template: python\n", "tools: project", "packages: [nodejs, npm, ripgrep]\n", "shell: zsh\n", "my app\"\n"]
    {
        assert!(text.contains(line), "{line}: {text}");
    }
    run(&world, "init --yes").exits(1).says("has the box my-app-2 already");
    run(&world, &format!("init second --yes --image {BUSYBOX_IMAGE}")).ok();
    assert!(definition(&world, "second").contains(BUSYBOX_IMAGE));
    world.run(&["init", "--yes"]).exits(1).says("cannot be a project");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_key_in_a_file_keeps_its_passphrase_and_one_in_the_agent_stays_there() {
    let mut world = with_project(&[]);
    let make = "mkdir .ssh && ssh-keygen -qt ed25519 -N 'pass phrase' -f .ssh/id_ed25519 && ssh-keygen -qt ecdsa -N '' -C at-work -f .ssh/work";
    world.host_sh(make).ok();
    run(&world, &format!("init a --yes --image {BASE_IMAGE}")).exits(0).says("Attached key id_ed25519 to a");
    let signing = world.script("a", &sign("file")).start();
    let request = world.request();
    assert_eq!(request.json["locked_key"], "id_ed25519");
    world.litterbox(&["approve", &request.id, "--passphrase-stdin"]).run_with_input("pass phrase").ok();
    signing.finish().ok();

    let socket = world.runtime_dir().join("agent");
    let _agent = world.command("ssh-agent").args(["-D", "-a"]).arg(&socket).start();
    wait_until("the agent", || socket.exists());
    world.set_env("SSH_AUTH_SOCK", socket);
    world.write(".ssh/config", "Host forge.example.test\nIdentityFile ~/.ssh/work\n");
    world.host_sh("ssh-add .ssh/work && git -C 'my app' remote add origin git@forge.example.test:a/b").ok();
    run(&world, "init b --yes").exits(0).says("Attached key at-work to b");
    let keys = world.run(&["keys", "list", "--json"]).json();
    assert_eq!((keys.as_array().unwrap().len(), &keys[0]["in_agent"]), (2, &true.into()));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_teams_file_only_asks_and_its_requests_are_one_question() {
    let ports = [free_loopback_port(), free_loopback_port()];
    let team = format!(
        "\u{feff}version: 1\r\nimage: {BUSYBOX_IMAGE}\r\nenv: {{MODE: 1.10}}\r\nsetup: [touch by-setup]\r\nports: {ports:?}\r\n\
         mounts: [{{source: ~/data, target: /data}}, {{source: ~/.ssh, target: /keys}}, {{source: ~/other, target: /other}}]\r\n\
         network: {{mode: allowlist, allow: [a.example.test, 192.168.77.0/24]}}\r\nproject: {{mode: shared, include: [.env]}}\r\n\
         granted: ['project:shared', 'mount:~/other:/other:ro']\r\nterminal: {{unfiltered: true}}\r\ndotfiles: ~/other"
    );
    let world = with_project(&[(".litterbox.yaml", &team), (".gitignore", ".env"), (".env", "secret")]);
    for file in ["data/file", "other/file", ".ssh/file"] {
        world.write(file, "content");
    }
    let mut terminal = Terminal::start(&in_project(&world, "enter app"));
    terminal.expect("Make the box app? [Y/n]");
    terminal.send("\n");
    terminal.expect(&format!("1. port:{}, port:{}: ", ports[0], ports[1]));
    terminal.expect("2. host:a.example.test public: ");
    terminal.expect("6. mount:~/data:/data:ro");
    terminal.expect("7. mount:~/.ssh:/keys:ro");
    terminal.expect("[1 2] ");
    terminal.send("1 2 6 7\n");
    terminal.expect("mount:~/.ssh:/keys:ro is not granted");
    terminal.expect("[app] ");
    terminal.send("exit\n");
    assert!(terminal.wait().success());

    let look = "echo $MODE $(cat /data/file) $(ls -A | grep -v git) $(ls /keys /other ~/dotfiles ~/other 2>/dev/null)";
    let seen = world.script("app", look).current_dir(world.home().join("my app")).run();
    assert_eq!(seen.ok(), "1.10 content .litterbox.yaml by-setup sub");
    let reach = world.show("app")["reach"].to_string();
    for (text, is_there) in [
        ("allowlist:", true),
        ("a.example.test public", true),
        (&format!("localhost:{}", ports[1]), true),
        ("private copy", true),
        ("192.168", false),
        ("terminal obeys", false),
    ] {
        assert_eq!(reach.contains(text), is_there, "{text}: {reach}");
    }

    world.write(
        "my app/.litterbox.yaml",
        team.replace("1.10", "new").replace("target: /data}", "target: /data, writable: true}"),
    );
    assert_eq!(world.sh("app", "echo $MODE").says("litterbox reimport app").ok(), "1.10");
    assert!(run(&world, "reimport --yes").ok().contains("+env: {MODE: new}"));
    world.sh("app", "true").exits(125).says("more access than");
    run(&world, "stop").ok();
    assert_eq!(world.sh("app", "test ! -e /data/file && echo $MODE").ok(), "new");
    run(&world, "reimport --grant mount:~/data:/data").ok();
    run(&world, "net mode none").ok();
    run(&world, "stop").ok();
    world.sh("app", "touch /data/written").ok();
    assert!(world.show("app")["reach"].to_string().contains("none: no network"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_teams_file_gets_no_local_image_and_no_file_outside_the_project() {
    let world = with_project(&[(".litterbox.yaml", "version: 1\nimage: localhost/litterbox-desktop\nports: [4000]")]);
    run(&world, "init --yes").exits(0).says("[left out] port:4000");
    run(&world, "enter -- true").exits(125).says("asks for your local image");

    world.write("own/Containerfile", format!("FROM {BUSYBOX_IMAGE}"));
    world.write(
        "my app/.litterbox.yaml",
        "version: 1\ncontainerfile: ../own/Containerfile\nnetwork: {mode: host, dangerous: true}",
    );
    run(&world, "reimport --yes").exits(0).says("is not in the project").says("cannot be granted] network:host");
    assert_eq!(world.show("my-app")["source"], "template base");
    run(&world, "reimport --grant network:host").exits(1).says("cannot be granted");

    world.write("own/team.yaml", "version: 1\nenv: {A: private}");
    world.host_sh("ln -sf ../own/team.yaml 'my app/.litterbox.yaml'").ok();
    run(&world, "reimport --yes").exits(1).says("outside the project");
    run(&world, "init other --yes").exits(1).says("outside the project");
    world.run(&["show", "other"]).exits(1);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_name_can_be_left_out_in_a_project_and_the_help_says_where_to_start() {
    let world = with_project(&[]);
    world.run(&[]).exits(2).says("cd YOUR-PROJECT");
    assert!(world.run(&["--help"]).ok().contains("Answer a box:\n  pending "));
    run(&world, "show").exits(2);
    run(&world, &format!("init a --yes --image {BUSYBOX_IMAGE}")).ok();
    run(&world, "keys generate k --no-passphrase").ok();
    let port = format!("port {}", free_loopback_port());
    for command in [
        "build",
        "keys attach k",
        "net allow a.example.test",
        &port,
        "secret list",
        "log",
        "snapshot",
        "restore 1",
        "snapshots --json",
        "stop",
        "rename b",
    ] {
        run(&world, command).ok();
    }
    assert_eq!(run(&world, "show --json").json()["keys"][0], "k");
    run(&world, "export b").exits(2).says("<FILE>");
    run(&world, "enter c --create -- true").ok();
    assert!(!definition(&world, "c").contains("project:"));
    run(&world, "init d --yes").ok();
    run(&world, "stop").exits(2);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_teams_variables_choose_nothing_that_root_runs() {
    let world = World::new();
    let project = world.write("p/sh", "#!/bin/sh\ntouch /ran").with_file_name("");
    world.host_sh("chmod +x p/sh").ok();
    world.write("p/.litterbox.yaml", format!("version: 1\nshell: nosuch\nenv: {{PATH: '{}:/bin'}}", project.display()));
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\nsudo: false\nproject: {{path: ~/p}}"));
    world.run(&["reimport", "a", "--yes"]).ok();
    world.run(&["enter", "a", "--", "test", "!", "-e", "/ran"]).exits(0).says("has no nosuch");
}
