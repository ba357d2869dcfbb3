//! Coming from Litterbox 0.5.

use crate::support::{Run, World};

const PASSWORD: &str = "an-old-password";

/// `~/Litterbox`, with the boxes `demo` and `tuned`, and the key `work` attached to the first. Returns the public key.
fn write_old_files(world: &World) -> String {
    let flags = |on: bool| {
        format!(
            "version: 1, support_ping: {on}, support_tuntap: false, packet_forwarding: {on}, expose_pipewire: false,
             keep_groups: false, expose_kfd: false, unconfine_seccomp: {on}"
        )
    };
    let plain = format!("({}, shm_size_gb: None, network_mode: Pasta, custom_podman_args: None)", flags(false));
    let tuned = format!(
        r#"({}, shm_size_gb: Some(2), network_mode: PastaHostToContainer,
            custom_podman_args: Some("--label team=blue -e FOO=1"))"#,
        flags(true)
    );
    for (name, settings) in [("demo", plain), ("tuned", tuned)] {
        world.write(format!("Litterbox/definitions/{name}.ron"), settings);
        world.write(format!("Litterbox/definitions/{name}.Dockerfile"), include_str!("../fixtures/0.5.Dockerfile"));
    }
    let key = russh::keys::decode_secret_key(&world.host_sh("ssh-keygen -qt ed25519 -N '' -f key; cat key").ok(), None);
    let encrypted = russh::keys::pkcs8::encode_pkcs8_encrypted(PASSWORD.as_bytes(), 10, &key.unwrap()).unwrap();
    let key = format!(r#"(name: "work", encrypted_key: {encrypted:?}, attached_litterboxes: ["demo"])"#);
    world.write("Litterbox/keys.ron", format!(r#"(version: 2, password_hash: "unused", keys: [{key}])"#));
    world.host_sh("cut -d ' ' -f 2 key.pub").ok()
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn migrate_carries_boxes_homes_and_keys_once_and_changes_no_original() {
    let world = World::new();
    world.write("secret", "of the host");
    let public_key = write_old_files(&world);
    let old_tree = r#"mkdir -p Litterbox/homes/demo/closed && cd Litterbox/homes/demo && ln -s ~/secret link && mkfifo pipe &&
        echo kept > closed/file && podman unshare sh -c 'chown -R 7:7 closed && chmod 0 closed'"#;
    world.host_sh(old_tree).ok();
    let listing = |tree: &str| {
        world.host_sh(&format!("cd {tree} && podman unshare find . -printf '%p %y %U %m %T@ %l\n' | sort")).ok()
    };
    let before = listing("Litterbox");
    let migrate = |password: &str| world.host_sh(&format!("echo {password} | litterbox migrate --passphrase-stdin"));
    let first = migrate("wrong");
    let report = first.exits(1).to_string();
    assert!(
        ["wrong passphrase", "--label team=blue", "PastaHostToContainer"].iter().all(|it| report.contains(it)),
        "{report}"
    );
    assert!(migrate(PASSWORD).ok().contains("Carried:\n  key work"));
    assert!(world.run(&["keys", "print", "work"]).ok().contains(&public_key));
    assert_eq!(world.show("demo")["keys"][0], "work");
    let tuned = world.run(&["show", "tuned"]).ok();
    assert!(["FOO", "ping", "forwarding", "seccomp", "2G"].iter().all(|word| tuned.contains(word)), "{tuned}");
    assert_eq!(listing(".local/share/litterbox/homes/demo"), listing("Litterbox/homes/demo"));

    world.run(&["keys", "detach", "work", "demo"]).ok();
    assert_eq!(world.run(&["migrate", "--json"]).json()["carried"], serde_json::json!([]));
    assert_eq!(world.show("demo")["keys"], serde_json::json!([]));
    assert_eq!(listing("Litterbox"), before);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_old_spellings_work() {
    let world = World::with_small_box("a");
    let words = ["enter", "-i", "true", "a", "-t", "true", "-w", "/", "echo", "--root", "--", "x"];
    assert_eq!(world.litterbox(&words).run().ok().trim(), "--root -- x");
    let leave = |mode, script| world.run(&["enter", "a", "--wait", mode, "sh", "-c", script]);
    leave("foreground", "(setsid sh -c 'sleep 0.2; touch late' &); exit 33").exits(33);
    leave("kill", "test -e late && (setsid sleep 987 &)").ok();
    world.sh("a", "pidof sleep").exits(1);
    leave("background", "sleep 987 &").ok();
    world.sh("a", "ps | grep 'slee[p] 987'").ok();
    world.run(&["def", "b"]).ok();
    world.run(&["rm", "b", "--yes"]).ok();
    assert_eq!(world.run(&["ls", "--json"]).json().as_array().unwrap().len(), 1);
}
