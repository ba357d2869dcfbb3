//! What a box has of the host's system, what holds it in, and what `doctor` says of that.

use serde_json::Value;

use crate::support::desktop::Desktop;
use crate::support::{Run, World};

/// Prints the error of each system call, on x86-64 and arm64 alike.
const CALLS: &str = r#"
import ctypes, errno, socket
libc = ctypes.CDLL(None, use_errno=True)
def outcome(status): return 'ok' if status >= 0 else errno.errorcode[ctypes.get_errno()]
keyctl = {'x86_64': 250, 'aarch64': 219}[__import__('os').uname().machine]
print(outcome(libc.syscall(keyctl, 0, -4, 1)), outcome(libc.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)),
      outcome(libc.unshare(0x10020000)))
"#;

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_system_is_read_only_and_etc_holds_only_what_programs_need() {
    let world = World::with_box("a");
    for place in ["/usr/bin", "/usr/local", "/etc", "/etc/ssl/certs", "/", "/var"] {
        world.sh("a", &format!("test -d {place} && ! touch {place}/new")).ok();
    }
    for private in
        ["/etc/subuid", "/etc/apt/sources.list.d", "/etc/ssh/moduli", "/var/lib", "/var/log", "/sys/class/net"]
    {
        world.host_sh(&format!("test -e {private}")).ok();
        world.sh("a", &format!("test -e {private}")).exits(1);
    }
    let who = "echo $(id -un) $(id -u) $HOME; awk 'BEGIN { print 1 }'; date +%Z; python3 -c 'import ssl, os; print(os.cpu_count())'";
    assert_eq!(world.sh("a", who).ok(), world.host_sh(who).ok());
    assert_eq!(world.sh("a", "cut -d : -f 1 /etc/passwd | wc -l").ok(), "3");
    world.sh("a", "mkdir /tmp/a /var/tmp/a /dev/shm/a ~/a ~/b && touch ~/a/f && ln ~/a/f ~/b/f").ok();

    assert_eq!(world.command("python3").args(["-c", CALLS]).run().ok(), "ok EPERM ok");
    assert_eq!(world.run(&["enter", "a", "--", "python3", "-c", CALLS]).ok(), "EPERM EAFNOSUPPORT EPERM");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_link_in_the_home_leads_no_mount_astray() {
    let world = World::new();
    world.write("src/app/file", "");
    let victim = world.write("victim/file", "").with_file_name("");
    world.define("a", "host_system: true\nproject: {path: ~/src/app, mode: shared}");
    world.sh("a", &format!("cd && mv src moved && ln -s /oldroot{} src", victim.display())).ok();
    world.run(&["stop", "a"]).ok();
    world.sh("a", "true").exits(125).says("homes/a/src, which the box may have made");
    assert_eq!(world.host_sh("ls victim && rm .local/share/litterbox/homes/a/src").ok(), "file");
    world.sh("a", "test -e ~/src/app/file").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn doctor_probes_the_box_and_names_what_is_off() {
    let world = World::new();
    world.host_sh("git init -q p && mkdir .ssh").ok();
    let not_holding = |keys: &str| {
        world.define("a", &format!("host_system: true\nnetwork: allowlist\n{keys}"));
        let all = world.run(&["doctor", "a", "--json"]).json();
        world.run(&["stop", "a"]).ok();
        let all = all.as_array().unwrap().iter().filter(|it| it["status"] != "holding");
        Vec::from_iter(all.map(|it| it["check"].as_str().unwrap().to_owned()))
    };
    assert_eq!(not_holding("project: {path: ~/p}"), ["limits"]);
    assert_eq!(not_holding("project: {path: ~/p, mode: shared}\nhome: overlay"), ["home", "project", "limits"]);
    world.run(&["show", "a"]).prints("WEAKER").prints("seccomp filter; Landlock").prints("/usr");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_host_that_forbids_it_is_told_how_to_allow_it() {
    let mut world = World::with_box("a");
    world.run(&["stop", "a"]).ok();
    // In a user namespace of the test's own, which allows none beneath it.
    let forbidding = |command: &str| {
        let script =
            format!("echo 1 >/proc/sys/user/max_user_namespaces && exec unshare --map-user=7 litterbox {command}");
        world.command("unshare").args(["--map-root-user", "sh", "-c", &script]).run()
    };
    forbidding("enter a -- true").exits(125).says("user namespace").says("forbids");
    let finding = |findings: &str, check: &str| {
        let findings: Vec<Value> = serde_json::from_str(findings).unwrap();
        findings.into_iter().find(|it| it["check"] == check).unwrap()["status"].clone()
    };
    assert_eq!(finding(&forbidding("doctor --json").stdout, "namespaces"), "problem");
    let allowed = world.run(&["doctor", "--json"]).ok();
    assert_eq!([finding(&allowed, "namespaces"), finding(&allowed, "podman")], ["ok", "warning"]);
    // `doctor` looks at Podman too.
    std::fs::remove_file(world.runtime_dir().join("podman-calls")).unwrap();

    world.host_sh("mkdir only && ln -s $(command -v litterbox) only").ok();
    world.set_env("PATH", world.home().join("only"));
    world.run(&["enter", "a", "--", "true"]).exits(125).says("install the `bubblewrap` package");
    world.run(&["prune"]).ok();
    world.set_env("PATH", std::env::var("PATH").unwrap());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn windows_pass_the_wayland_gate_and_x11_gets_an_xwayland() {
    let mut world = World::new();
    let _desktop = Desktop::start(&mut world);
    world.add_box("a");
    let (outside, inside) = (world.host_sh("wayland-info").ok(), world.sh("a", "wayland-info").ok());
    assert!(inside.contains("xdg_wm_base") && outside.contains("screencopy") && !inside.contains("screencopy"));
    world.sh("a", "xdotool getdisplaygeometry && test $DISPLAY = :70").ok();
}
