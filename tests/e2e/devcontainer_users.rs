//! A dev container's user, home and environment, as the specification and its reference tool have them.

use serde_json::{Value, json};

use crate::support::mirror::in_test_host;
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Run, Terminal, World, wait_until};

fn write(world: &World, dockerfile: &str, mut config: Value) {
    config["build"] = json!({"dockerfile": "Dockerfile"});
    world.write("repo/.devcontainer/Dockerfile", dockerfile);
    world.write("repo/.devcontainer/devcontainer.json", config.to_string());
}

fn define(world: &World, name: &str, mode: &str) {
    world.run(&["define", name, "--devcontainer", "repo", "--mode", mode]).ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn user_home_variables_directory_and_order_equal_those_of_the_reference_tool() {
    let world = World::new();
    let log = |what: &str| format!("echo {what} $(id -un) $PWD $FROM_PROFILE $REMOTE >>/log");
    let hooks = |who: &str| {
        let names = ["onCreateCommand", "updateContentCommand", "postCreateCommand", "postStartCommand"];
        Value::from_iter(names.map(|hook| (hook, log(&format!("{who}-{hook}")))))
    };
    let mut feature = hooks("feature");
    let keys =
        json!({"id": "f", "version": "1.0.0", "entrypoint": "/entry", "containerEnv": {"PATH": "/feature:${PATH}"}});
    feature.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    world.write("repo/.devcontainer/f/devcontainer-feature.json", feature.to_string());
    let install = "#!/bin/sh\necho $_REMOTE_USER >$_REMOTE_USER_HOME/by-feature\necho 'id -un >/entered' >/entry; chmod +x /entry\n";
    world.write("repo/.devcontainer/f/install.sh", install);
    let mut config = hooks("file");
    let keys = json!({
        "features": {"./f": {}}, "remoteUser": "dev", "updateRemoteUserUID": false, "runArgs": ["--network=none"],
        "containerEnv": {"CONTAINER": "c"}, "remoteEnv": {"REMOTE": "${containerEnv:CONTAINER}-${localWorkspaceFolderBasename}"},
        "mounts": [format!("type=volume,source=v{},target=/seeded", std::process::id())],
    });
    config.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    let dockerfile = format!(
        "FROM {BASE_IMAGE}\nENV IMAGE=i\nRUN groupadd -g 1500 team && useradd -m -u 1234 -g team -s /bin/bash -d /opt/dev dev && \
         echo 'export FROM_PROFILE=p' >/etc/profile.d/p.sh && echo 'export FROM_BASHRC=b PATH=/rc:$PATH' >>/opt/dev/.bashrc && \
         install -m 666 /dev/null /log && install -d -o dev /seeded && echo s >/seeded/file\n"
    );
    write(&world, &dockerfile, config);
    let look = r#"id -u; id -g; id -un; echo $HOME $PWD $IMAGE $CONTAINER $REMOTE $FROM_PROFILE $FROM_BASHRC
        echo $PATH | tr : '\n' | grep -x -e /rc -e /feature -e /usr/bin; stat -c %U /seeded /seeded/file
        cat ~/by-feature /seeded/file /entered /log"#;

    let reference = |arguments: &[&str]| {
        let mut tool = world.command(in_test_host("mirror/runtime/bin/node"));
        tool.arg(in_test_host("mirror/reference/node_modules/.bin/devcontainer")).arg(arguments[0]);
        tool.args(["--docker-path", "podman", "--workspace-folder", "repo"]).args(&arguments[1..]).run().ok()
    };
    world.host_sh("chmod -R a+rX repo").ok();
    reference(&["up"]);
    let expected = reference(&["exec", "sh", "-c", look]);
    assert!(expected.starts_with("1234\n1500\ndev\n/opt/dev /workspaces/repo i c c-repo p b\n/rc\n"), "{expected}");
    assert_eq!(expected.matches("Command dev /workspaces/repo p c-repo").count(), 8, "{expected}");
    define(&world, "a", "review");
    assert_eq!(world.sh("a", look).ok(), expected);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_users_files_are_the_host_users_whatever_its_id_and_its_home_outlasts_builds() {
    let world = World::new();
    let rows = "RUN mkdir -p /root /home/dev && echo dev:x:1001:0::/home/dev:/bin/sh >>/etc/passwd && echo image | tee /root/f /home/dev/f";
    world.write("data/file", "mounted");
    for (user, expected) in [("root", "0 /root"), ("dev", "1001 /home/dev")] {
        write(&world, &format!("FROM {BUSYBOX_IMAGE}\n{rows}\n"), json!({"remoteUser": user}));
        let project = "project: {path: ~/repo, mode: shared}\nmounts: [{source: ~/data, target: ~/data}]";
        world.define(user, &format!("devcontainer: ~/repo/.devcontainer/devcontainer.json\n{project}"));
        world.run(&["reimport", user, "--yes"]).ok();
        let seen = world.sh(
            user,
            &format!("touch by-{user}; echo $(id -u) $HOME $(cat ~/f ~/data/file); echo mine >~/f; sudo id -u"),
        );
        assert_eq!(seen.ok(), format!("{expected} image mounted\n0"));
        world.host_sh(&format!("test -O repo/by-{user}")).ok();
        world.run(&["doctor", user]).ok();
        world.run(&["build", user]).ok();
        world.run(&["cp", &format!("{user}:~/f"), user]).ok();
        assert_eq!([world.sh(user, "cat ~/f").ok(), world.host_sh(&format!("cat {user}")).ok()], ["mine"; 2]);
        world.run(&["stop", user]).ok();
    }
    // Two of them at once, beside boxes of other ids.
    write(&world, &format!("FROM {BUSYBOX_IMAGE}\n"), json!({}));
    for name in ["a", "b"] {
        define(&world, name, "review");
        assert_eq!(world.sh(name, "id -u").ok(), "0");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_home_that_was_used_at_the_usual_path_stays_there_and_a_containerfiles_is_filled_once() {
    let world = World::new();
    let dockerfile = format!(
        "FROM {BUSYBOX_IMAGE}\nRUN mkdir -p /home/user /home/dev && echo image >/home/user/f && echo dev:x:1000:1000::/home/dev:/bin/sh >>/etc/passwd\n"
    );
    write(&world, &dockerfile, json!({"remoteUser": "dev"}));
    world.define("a", "containerfile: ~/repo/.devcontainer/Dockerfile");
    assert_eq!(world.sh("a", "cat f; echo mine >f").ok(), "image");
    world.run(&["delete", "a", "--yes"]).ok();
    define(&world, "a", "review");
    assert_eq!(world.sh("a", "echo $USER $HOME $(cat ~/f)").ok(), "dev /home/user mine");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_shell_waits_only_for_what_wait_for_names_and_a_command_for_all() {
    let world = World::new();
    let config = json!({
        "waitFor": "onCreateCommand", "userEnvProbe": "none", "onCreateCommand": "touch /tmp/created",
        "postCreateCommand": "until [ -e /tmp/go ]; do sleep 0.1; done; echo late; touch /tmp/late",
    });
    write(
        &world,
        &format!("FROM {BUSYBOX_IMAGE}\nRUN mkdir -p /etc/profile.d && echo export P=1 >/etc/profile.d/p.sh\n"),
        config,
    );
    define(&world, "a", "review");
    let mut terminal = Terminal::start(&world.litterbox(&["enter", "a"]));
    terminal.expect("goes on in the background");
    terminal.expect("[a] ");
    let mut command = world.script("a", "test -e /tmp/late && echo ${P-unset}").start();
    terminal.send("echo $(ls /tmp) only\n");
    terminal.expect("created only");
    assert!(!command.has_ended());
    terminal.send("touch /tmp/go\n");
    assert_eq!(command.finish().ok(), "unset");
    wait_until("the log has the output", || world.log("a").contains("| late"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_image_cannot_fill_a_home_with_the_hosts_names() {
    let world = World::new();
    world.write(
        "c/Containerfile",
        format!("FROM {BUSYBOX_IMAGE}\nRUN mkdir -p /home/user /etc && ln -s /etc /etc/skel\n"),
    );
    world.define("a", "containerfile: ~/c/Containerfile");
    assert_eq!(world.sh("a", "cat hosts resolv.conf").ok(), world.sh("a", "cat /etc/resolv.conf").ok());
}
