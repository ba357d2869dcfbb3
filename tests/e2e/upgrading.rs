//! Boxes and stored files of the released build, opened by this one.

use std::fs;
use std::io::Write;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::peer::{self, Host};
use crate::support::requests::sign;
use crate::support::sshd::Sshd;
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Run, World, https, is_alive, send_signal, wait_until};

/// Made by tests/fixtures/make-state.sh.
const RELEASED_STATE: &[u8] = include_bytes!("../fixtures/state-0.1.0.tar.gz");

/// Installs the binary that `LITTERBOX_TEST_OLDER` names, or else a copy of ours, which counts as another build.
fn install_older(world: &World) -> PathBuf {
    let copy = r#"from=$LITTERBOX_TEST_HOST/older; test -e $from || from=$(command -v litterbox); install $from older"#;
    world.host_sh(copy).ok();
    world.home().join("older")
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_that_an_older_build_started_is_entered_served_and_stopped() {
    let (mut world, host) = (World::new(), Host::reserve());
    https::trust(&mut world, &host);
    let (_server, older, site) = (https::serve(&world, &host), install_older(&world), &host.name);
    world.command(&older).args(["keys", "generate", "work", "--no-passphrase"]).run().ok();
    let sshd = Sshd::known(&world);
    let network = format!("network: {{mode: allowlist, allow: [{site}, '{}:22']}}", sshd.host);
    world.define("a", &format!("image: {BASE_IMAGE}\n{network}"));
    let prepare = format!(
        "./older keys attach work a && echo {} | ./older secret set a TOKEN --host {site} --store file &&
         ./older enter a -- sudo touch /installed",
        https::TOKEN
    );
    world.host_sh(&prepare).ok();
    let mut shell = world.command(&older).args(["enter", "a", "--", "cat"]).start();
    let signing = world.command(&older).args(["enter", "a", "--", "sh", "-c", &sign("git")]).start();
    let request = world.request();
    let guest = || world.sh("a", "readlink /run/litterbox/guest").ok();
    let (first_guest, first_supervisor) = (guest(), world.supervisor_pid("a"));

    fs::remove_file(older).unwrap();
    // A start is when builds that no box uses are removed.
    world.define("b", &format!("image: {BUSYBOX_IMAGE}"));
    assert_ne!(world.sh("b", "readlink /run/litterbox/guest").ok(), first_guest);
    world.run(&["approve", &request.id, "--for", "15m"]).ok();
    signing.finish().ok();
    let use_the_gates = |subject: &str| {
        world.sh("a", &sign("git")).ok();
        // The first release's guest announces no refs, so they get a prompt of their own.
        let mut push = world.script("a", &sshd.push(subject)).start();
        wait_until("the push has ended", || {
            for request in world.pending() {
                world.run(&["approve", &request.id]).ok();
            }
            push.has_ended()
        });
        push.finish().ok();
        assert_eq!(sshd.newest_commit(&world), subject);
        world.sh("a", &format!("curl -fsS -H \"Authorization: Bearer $TOKEN\" https://{site}/{subject}")).ok();
        let seen = fs::read_to_string(world.home().join("seen")).unwrap();
        assert!(seen.contains(&format!("/{subject} Bearer {}", https::TOKEN)));
        world.answering("a", &format!("xdg-open https://{site}/"), &["deny"]).1.fails().says("denied");
        assert!(world.sh("a", &format!("curl -sS http://{}/", sshd.host)).ok().contains("not on the allow list"));
    };
    // A build that knows no detached sessions must not run the command attached.
    let detach_or_refuse = || {
        let detached = world.run(&["enter", "a", "--detach", "--", "touch", "detached"]);
        match detached.status.success() {
            true => drop(world.run(&["wait", "a", &detached.ok()]).ok()),
            false => drop(detached.exits(125).says("another version")),
        }
        assert_eq!(world.sh("a", "rm detached").status.success(), detached.status.success());
    };
    use_the_gates("older-supervisor");
    detach_or_refuse();
    world.run(&["fork", "a", "forked"]).ok();
    world.sh("forked", "test -e /installed").ok();
    world.sh("a", "true").exits(0).says("until `litterbox stop a`");
    assert_eq!(world.supervisor_pid("a"), first_supervisor);

    send_signal(first_supervisor, Signal::KILL);
    wait_until("the supervisor has ended", || !is_alive(first_supervisor));
    assert_eq!(guest(), first_guest);
    use_the_gates("older-guest");
    detach_or_refuse();
    shell.send("still here\n");
    shell.expect("still here");

    world.run(&["stop", "a"]).ok();
    shell.finish();
    assert_ne!(guest(), first_guest);
    let restarted = world.sh("a", &format!("test -e /installed && {}", sign("git")));
    assert!(!restarted.exits(0).stderr.contains("litterbox stop"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_running_older_box_is_not_said_to_have_a_protection_that_it_may_lack() {
    let world = World::new();
    install_older(&world);
    world.define("a", &format!("image: {BASE_IMAGE}"));
    let set = "secret set a TOKEN --host a.test --store file";
    world.host_sh(&format!("echo one | ./older {set}; ./older enter a -- true; echo two | litterbox {set}")).ok();
    world.host_sh("./older secret list a").prints("TOKEN");
    let limit = || world.host_sh(&format!("echo three | litterbox {set} --writes deny"));
    limit().fails().says("litterbox stop a");
    world.define("a", &format!("image: {BASE_IMAGE}\nquarantine: 3d"));
    world.sh("a", "true").fails().says("may lack the quarantine");
    world.run(&["stop", "a"]).ok();
    limit().ok();
    world.sh("a", "test $TOKEN").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_running_older_box_keeps_its_copy_record_undo_and_snapshot() {
    let world = World::new();
    install_older(&world);
    world.write(".gitconfig", "[user]\nname = T\nemail = t@example.test\n");
    world.write("image/Containerfile", format!("FROM {BASE_IMAGE}\nVOLUME /data\n"));
    world.define("a", "containerfile: ~/image/Containerfile\nproject: {path: ~/p}");
    let in_project = |script: &str| world.host_sh(&format!("set -e; mkdir -p p; cd p; {script}"));
    in_project(
        "git init -qb main; echo host >f; git add f; git commit -qm first
        write() { ../older enter a -- sh -c \"echo $2 >$1\"; }
        write saved 1; ../older snapshot a old; write f applied; ../older apply a f --yes
        write shown 2; ../older diff a; write shown 3; write later 4; ../older enter a --root -- touch /data/rows",
    )
    .ok();
    let on_host = || in_project("grep '' * | xargs").ok();
    in_project("litterbox apply a --yes").exits(0).says("changed since the diff");
    assert_eq!(on_host(), "f:applied saved:1 shown:2");
    in_project("litterbox undo --yes; litterbox undo --yes; echo new >g; git add g; git commit -qm next").ok();
    assert_eq!(on_host(), "f:host g:new");
    assert_eq!(
        in_project("litterbox sync a; litterbox enter a -- git status -s | xargs").ok(),
        "M f ?? later ?? saved ?? shown"
    );
    in_project("litterbox restore a old; litterbox enter a -- test -e /data -a ! -e later; litterbox apply a --yes")
        .ok();
    assert_eq!(on_host(), "f:host g:new saved:1");
    world.run(&["delete", "a", "--yes", "--home"]).ok();
}

fn frame(message: &Value) -> Vec<u8> {
    let body = message.to_string();
    [&u32::try_from(body.len()).unwrap().to_be_bytes(), body.as_bytes()].concat()
}

/// No build with another protocol exists yet, so the test plays one.
#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_keeper_of_another_protocol_allows_nothing_and_holds_up_no_removal() {
    let world = World::with_key();
    let keeper = UnixListener::bind(world.runtime_dir().join("litterbox/keeper.sock")).unwrap();
    std::thread::spawn(move || keeper.incoming().flatten().for_each(|mut line| _ = line.write_all(&frame(&json!(0)))));
    let how_to_end_it = format!("`kill {}`", std::process::id());
    world.sh("myproj", &sign("git")).fails().says("another version");
    world.run(&["pending"]).fails().says("another version").says(&how_to_end_it);
    world.run(&["keys", "detach", "work"]).ok();
    world.run(&["keys", "attach", "work", "myproj"]).fails().says(&how_to_end_it);
    world.sh("myproj", "ssh-add -L").fails();
    world.run(&["keys", "delete", "work", "--yes"]).ok();
    world.run(&["delete", "myproj", "--yes"]).ok();
}

/// Whether `new` has all that `old` has. It may have more fields.
fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(field, old)| new.get(field).is_some_and(|new| covers(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| covers(new, old))
        }
        _ => new == old,
    }
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn all_that_the_release_stored_opens_whole() {
    let mut world = World::on_disk("released");
    world.command("tar").arg("-xpz").run_with_input(RELEASED_STATE).ok();
    let (home, said) = (world.home().display().to_string(), world.home().join("said"));
    for report in ["keys list", "grants", "secret list a", "snapshots a", "log a", "diff a"] {
        let (mut new, old) =
            (world.host_sh(&format!("litterbox {report} --json")).json(), read_json(&said.join(report)));
        // The log now tells of commits and pending changes too.
        new.as_array_mut()
            .into_iter()
            .for_each(|entries| entries.retain(|entry| entry["kind"] != "files" && entry["outcome"] != "committed"));
        assert!(old != json!([]) && covers(&new, &old), "{report} was {old:#}\nand is {new:#}");
    }
    assert_eq!(world.run(&["diff", "a"]).stdout, fs::read_to_string(said.join("patch")).unwrap());
    let unlock = "litterbox keys export locked exported --passphrase-stdin --no-passphrase && ssh-keygen -yf exported";
    let public = world.command("sh").args(["-c", unlock]).run_with_input("passphrase\n").ok();
    assert_eq!(public, world.run(&["keys", "print", "locked"]).ok());

    // The containers are not in the tarball, so the boxes are made anew around their stored files.
    let site = Host { name: "www.example.test".into(), address: Ipv4Addr::new(203, 0, 113, 11) };
    https::trust(&mut world, &site);
    let _site = https::serve(&world, &site);
    let _sshd = peer::command(&world, "/usr/sbin/sshd").args(["-D", "-f", &format!("{home}/server/config")]).start();
    peer::wait_for_port(Ipv4Addr::new(203, 0, 113, 10), 22);
    assert_eq!(world.sh("b", "echo $WORD").ok(), "imported");
    assert_eq!(world.sh("a", "echo $WORD $(cat note setup)").ok(), "defined box ran");
    let fetch = format!("git ls-remote {}@git.example.test:{home}/server/repo.git", std::env::var("USER").unwrap());
    assert!(world.sh("a", &fetch).ok().contains("refs/heads/main"), "under the grant, at the pinned host key");
    world.sh("a", r#"curl -fsS -H "Authorization: $FETCHED" -H "X-Key: $TOKEN" https://www.example.test/"#).ok();
    assert!(world.host_sh("cat seen").ok().contains(&format!("sk-from-a-command|{}", https::TOKEN)));
    let request = world.answering("a", &sign("git"), &["deny"]).0;
    assert!(!fs::read_to_string(said.join("log a")).unwrap().contains(&format!("(request {},", request.id)));

    let project = || world.host_sh("cd project && grep '' * | xargs").ok();
    world.run(&["apply", "a", "--undo"]).ok();
    assert_eq!(project(), "applied:host edited:host removed:host");
    world.run(&["diff", "a"]).ok();
    world.run(&["apply", "a", "--yes", "--risky"]).ok();
    assert_eq!(project(), "added:box applied:box edited:box");
    world.run(&["apply", "a", "--commits", "--yes", "--risky"]).ok();
    assert_eq!(world.host_sh("git -C project log -1 --format=%s litterbox/a/main").ok(), "made in the box");

    let snapshot = read_json(&world.home().join(".local/share/litterbox/snapshots/a/good/snapshot.json"));
    let image = format!("localhost/litterbox-snapshot:{}", snapshot["container"]["name"].as_str().unwrap());
    let under_lock = "flock $XDG_RUNTIME_DIR/litterbox/image-names.lock";
    world.host_sh(&format!("{under_lock} podman tag {BASE_IMAGE} {image}")).ok();
    world.run(&["restore", "a", "good"]).ok();
    assert_eq!(world.sh("a", &format!("cat note setup {home}/project/applied")).ok(), "saved\nran\nsaved");
    world.run(&["delete", "a", "--yes", "--home"]).ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_dev_container_of_an_older_build_keeps_its_home_and_its_path() {
    let world = World::new();
    let older = install_older(&world);
    let rows = "echo dev:x:1000:1000::/home/dev:/bin/sh >>/etc/passwd";
    world
        .write("p/.devcontainer/Dockerfile", format!("FROM {BUSYBOX_IMAGE}\nRUN mkdir -p /home/dev /root && {rows}\n"));
    for user in ["dev", "root"] {
        let config =
            json!({"build": {"dockerfile": "Dockerfile"}, "remoteUser": user, "mounts": ["source=v,target=/v"]});
        world.write("p/.devcontainer/devcontainer.json", config.to_string());
        world.command(&older).args(["define", user, "--devcontainer", "p"]).run().ok();
        let look = "echo $(id -un) $HOME $(cat ~/file /v/file)";
        let first = format!("echo home >~/file; echo volume >/v/file; {look}");
        let before = world.command(&older).args(["enter", user, "--", "sh", "-c", &first]).run().ok();
        assert_eq!(world.sh(user, look).ok(), before);
        // The first release kept root's home among the container's files, which a build replaces.
        for command in if user == "root" { &["stop"][..] } else { &["stop", "build"] } {
            world.run(&[command, user]).ok();
            assert_eq!(world.sh(user, look).ok(), before);
        }
    }
}
