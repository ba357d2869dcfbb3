//! Mounts, devices, system options and limits.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use crate::support::{BUSYBOX_IMAGE, Terminal, World};

fn define(world: &World, settings: &str) {
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\n{settings}"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn options_take_effect_and_taking_them_back_needs_a_stop() {
    let world = World::new();
    world.write("read/file", "shown");
    let odd = world.write("a  b (c) 'é':,x/file", "");
    let _pipewire = UnixListener::bind(world.runtime_dir().join("pipewire-0")).unwrap();
    define(
        &world,
        r#"mounts:
  - { source: ~/read, target: /read }
  - { source: "~/a  b (c) 'é':,x", target: "/w/a  b (c) 'é':,x", writable: true }
desktop: { audio: true, gpu: true }
system: { ping: true, forwarding: true, shm_size: 32M, unconfined_seccomp: true, keep_groups: true }
limits: { processes: 500 }"#,
    );
    // A node that every host has, under a name that no box has by itself.
    let serial = format!("/dev/shm/{}", world.home().file_name().unwrap().display());
    symlink("/dev/zero", &serial).unwrap();
    world.run(&["dev", "a", &serial]).ok();
    let first = world.sh("a", &format!("test -c {serial} && cat /read/file"));
    fs::remove_file(&serial).unwrap();
    assert_eq!(first.ok().trim(), "shown");
    world.sh("a", r#"echo written > "/w/a  b (c) 'é':,x/file" && test -S $XDG_RUNTIME_DIR/pipewire-0"#).ok();
    assert_eq!(fs::read_to_string(odd).unwrap(), "written\n");
    world.sh("a", "touch /read/new").says("Read-only");
    let facts =
        world.sh("a", "cd /proc; cat sys/net/ipv4/ip_forward sys/net/ipv4/ping_group_range 1/status mounts").ok();
    assert!(
        facts.starts_with("1\n1000\t1000\n") && facts.contains("Seccomp:\t0") && facts.contains("size=32768k"),
        "{facts}"
    );
    let bounding = facts.lines().find_map(|line| line.strip_prefix("CapBnd:\t")).unwrap();
    const NET_ADMIN_AND_RAW: u64 = 0b11 << 12;
    assert_eq!(u64::from_str_radix(bounding, 16).unwrap() & NET_ADMIN_AND_RAW, 0);

    let shown = world.run(&["show", "a"]).ok();
    let is_enforced = world.sh("a", "grep -x 500 /sys/fs/cgroup/pids.max").status.success();
    assert!(shown.contains("microphone") && shown.contains("does not enforce") != is_enforced, "{shown}");
    define(&world, "");
    world.sh("a", "true").exits(125).says("more access");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_mount_that_undoes_the_isolation_must_be_marked() {
    let world = World::new();
    world.write(".ssh/id", "");
    world.write("work/sub/Containerfile", "FROM scratch");
    symlink(".ssh", world.home().join("innocent")).unwrap();
    let _service = UnixListener::bind(world.home().join("engine.sock")).unwrap();
    world
        .define("b", "containerfile: ~/work/sub/Containerfile\nmounts: [{source: ~/work, target: /w, writable: true}]");
    let runtime = world.runtime_dir().to_str().unwrap();
    for source in ["~/", "~/.ssh/id", "~/innocent", "~/.config", "~/engine.sock", runtime, "~/work/sub"] {
        define(&world, &format!("mounts: [{{source: '{source}', target: /m}}]"));
        world.sh("a", "true").exits(125).says("dangerous: true");
        define(&world, &format!("mounts: [{{source: '{source}', target: /m, dangerous: true}}]"));
        assert!(world.run(&["show", "a"]).ok().contains("DANGEROUS"), "{source}");
    }
    define(&world, "mounts: [{source: ~/work, target: /m}]");
    world.run(&["show", "a"]).ok();
    world.run(&["build", "b"]).fails().says("a box can write");
    world.run(&["device", "a", "/dev/uinput"]).fails().says("its own prompts");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_mount_that_is_taken_back_during_the_first_build_is_not_entered() {
    let world = World::new();
    world.write("data/kept", "");
    world.write("context/Containerfile", "FROM localhost/busybox\nRUN echo building && sleep 4\n");
    let source = "containerfile: ~/context/Containerfile";
    world.define("a", &format!("{source}\nmounts: [{{source: ~/data, target: /data, writable: true}}]"));
    let mut first = Terminal::start(&world.script("a", "sleep 600"));
    first.expect("building");
    world.define("a", source);
    world.sh("a", "touch /data/written").exits(125).says("more access");
    assert!(!world.home().join("data/written").exists());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_hosts_certificates_are_those_of_its_bundle_alone() {
    let mut world = World::new();
    let own = "mkdir own; openssl req -x509 -newkey ed25519 -nodes -keyout key -out own/a.pem -subj /CN=a";
    world.host_sh(own).ok();
    world.set_env("SSL_CERT_DIR", world.home().join("own"));
    world.set_env("SSL_CERT_FILE", "");
    world.define("a", "image: localhost/busybox\nhost_certificates: true");
    let in_bundle = world.host_sh("grep -c BEGIN /etc/ssl/certs/ca-certificates.crt").ok();
    assert_eq!(world.sh("a", "grep -c BEGIN $SSL_CERT_FILE").ok(), in_bundle);
}
