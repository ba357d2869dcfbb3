//! What a box offers inside: a user, a home, sudo, tools and generous limits.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Run, World};

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_default_box_has_its_tools_sudo_and_the_git_identity() {
    let world = World::new();
    world.write(".gitconfig", "[user]\nname = Zoë O'Neil\nemail = zoe@example.test\n[credential]\nhelper = store\n");
    world.run(&["enter", "a", "--create", "--", "true"]).ok();

    world.sh("a", "git --version && git lfs version && ssh -V && curl --version && nano --version && man -w git-commit ls && echo $EDITOR | grep -x nano").ok();
    let sudo = world.sh("a", "sudo -n id -u");
    assert_eq!((sudo.ok().as_str(), sudo.stderr.as_str()), ("0", ""));
    let author =
        world.sh("a", "git init -q r && cd r && git commit -q --allow-empty -m m && git log --format='%an %ae'");
    assert_eq!(author.ok(), "Zoë O'Neil zoe@example.test");
    world.sh("a", "git config credential.helper").exits(1);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_image_with_no_user_gets_one_whose_files_are_the_host_users() {
    let world = World::with_small_box("a");
    assert_eq!(world.sh("a", "echo $(id -u) $(id -un) $USER $HOME").ok(), "1000 user user /home/user");
    assert_eq!(world.sh("a", "sudo id -u").ok(), "0");

    world.sh("a", "touch ~/file").ok();
    let host_uid = rustix::process::getuid().as_raw();
    assert_ne!(host_uid, 1000, "the test account's uid should differ from the box's");
    let home = world.show("a")["home"].as_str().unwrap().to_owned();
    assert_eq!(fs::metadata(format!("{home}/file")).unwrap().uid(), host_uid);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_image_with_its_own_user_1000_and_entrypoint_works() {
    let world = World::new();
    let containerfile = world.write(
        "image/Containerfile",
        format!(
            "FROM {BUSYBOX_IMAGE}\n\
             RUN printf 'root:x:0:0::/root:/bin/sh\\nnode:x:1000:1000::/home/node:/bin/false\\n' >/etc/passwd\n\
             ENV FROM_IMAGE=yes\nUSER node\nENTRYPOINT [\"false\"]\n"
        ),
    );
    world.litterbox(&["define", "a", "--containerfile"]).arg(containerfile).run().ok();
    assert_eq!(world.sh("a", "touch ~/file && echo $(id -u) $HOME $FROM_IMAGE").ok(), "1000 /home/user yes");
    // ssh takes the home from this entry, not from $HOME.
    let entry = world.sh("a", "awk -F : '$3 == 1000 { print $1, $6 }' /etc/passwd").ok();
    assert_eq!(entry, world.sh("a", "echo $USER /home/user").ok());
    assert_eq!(world.litterbox(&["enter", "a"]).run_with_input("echo shell\n").ok(), "shell");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn packages_last_until_build_and_the_home_beyond() {
    let world = World::with_box("a");
    let install = "mkdir -p p/DEBIAN && chmod 755 p/DEBIAN && \
        printf 'Package: mine\\nVersion: 1\\nArchitecture: all\\nMaintainer: me\\nDescription: d\\n' >p/DEBIAN/control && \
        dpkg-deb --build p mine.deb && sudo dpkg --install mine.deb";
    world.sh("a", install).ok();
    world.run(&["stop", "a"]).ok();
    world.sh("a", "dpkg --status mine").ok();

    world.run(&["stop", "a"]).ok();
    world.run(&["build", "a"]).ok();
    world.sh("a", "dpkg --status mine").exits(1);
    world.sh("a", "test -f ~/mine.deb").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn sudo_can_be_turned_off_and_on_without_losing_packages() {
    for image in [BASE_IMAGE, BUSYBOX_IMAGE] {
        let world = World::new();
        let restart_with_sudo = |sudo: bool| {
            world.run(&["stop", "a"]).ok();
            world.define("a", &format!("image: {image}\nsudo: {sudo}"));
        };
        let no_new_privileges = || world.sh("a", "awk '/NoNewPrivs/ { print $2 }' /proc/self/status").ok();
        world.define("a", &format!("image: {image}"));
        world.sh("a", "sudo touch /installed").ok();

        restart_with_sudo(false);
        assert_eq!(no_new_privileges(), "1");
        world.sh("a", "sudo touch /forbidden").fails();
        world.sh("a", "test -e /installed && test ! -e /forbidden").ok();

        restart_with_sudo(true);
        assert_eq!(no_new_privileges(), "0");
        world.sh("a", "sudo rm /installed").ok();
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_defaults_allow_big_builds_and_electron() {
    let world = World::new();
    // The mark of a user's systemd, under which Podman would allow 2048 processes.
    fs::create_dir(world.runtime_dir().join("systemd")).unwrap();
    world.define("a", &format!("image: {BASE_IMAGE}"));
    world.sh("a", "fallocate --length 512M /dev/shm/big && rm /dev/shm/big").ok();
    world.sh("a", "unshare --user --map-root-user --pid --net --fork true").ok();
    // Threads and processes count against the same limits, and the image's perl has no threads.
    let tasks = "pipe R, W; for (1 .. 5000) { defined($p = fork) or die $!; $p or close(W), <R>, exit }";
    world.run(&["enter", "a", "--", "perl", "-e", tasks]).ok();

    // Without delegated cgroups a pids limit has no effect, so ask Podman too.
    let container = world.container("a");
    let limit = world.command("podman").args(["inspect", "--format", "{{.HostConfig.PidsLimit}}", &container]).run();
    assert_eq!(limit.ok(), "-1");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_starts_under_runc_without_delegated_cgroups() {
    let mut world = World::new().with_own_store();
    let usual = world.host_sh("podman unshare sh -c 'grep -v ^runtime ~/.config/containers/containers.conf'").ok();
    let settings = world.write("containers.conf", usual.replace("[engine]\n", "[engine]\nruntime = 'runc'\n"));
    world.set_env("CONTAINERS_CONF", settings);
    world.define("a", &format!("image: {BUSYBOX_IMAGE}"));
    assert_eq!(world.sh("a", "echo inside").ok(), "inside");
    let container = world.container("a");
    assert_eq!(world.command("podman").args(["inspect", "--format", "{{.OCIRuntime}}", &container]).run().ok(), "runc");
}
