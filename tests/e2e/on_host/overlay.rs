//! `home: overlay`

use crate::support::{Run, World};

const PRIVATE: [&str; 9] = [
    ".ssh/id_ed25519",
    ".aws/credentials",
    ".bash_history",
    ".node_repl_history",
    ".mozilla/firefox/default/logins.json",
    "dotfiles/config/gh/hosts.yml",
    "Backup/linked-key",
    "keys/named-in-ssh-config",
    "diary/today",
];

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_box_reads_the_real_home_but_for_its_private_places_and_writes_its_own() {
    let world = World::new();
    world
        .host_sh(
            "mkdir -p dotfiles/config .ssh && ln -s dotfiles/config .config && ln -s ../Backup/linked-key .ssh/key",
        )
        .ok();
    for path in PRIVATE {
        world.write(path, "host-only-value");
    }
    world.write(".ssh/config", "Host a\n  IdentityFile ~/keys/named-in-ssh-config\n");
    world.write(".config/tool/settings", "mine");
    world.write("notes", "old");
    world.define("a", "host_system: true\nhome: overlay\nhide: [~/diary]\nenv: {MARK: host-only-value}");
    let search = "grep -rl host-only-[v]alue ~ | wc -l";
    assert_eq!([world.host_sh(search).ok(), world.sh("a", search).ok()], ["10", "0"]);
    world.sh("a", "! ls -d ~/.local/share/litterbox ~/.config/litterbox | grep .").ok();
    // Made while the box runs.
    world.write(".netrc", "host-only-value");
    world.write(".python_history", "host-only-value");
    world.write(".local/state/psql/history", "host-only-value");
    world.write(".kube/config", "host-only-value");
    assert_eq!(world.sh("a", search).ok(), "0");

    world.sh("a", "cd && echo new >>notes && rm .config/tool/settings && mkdir .aws && echo own >.bash_history").ok();
    world.host_sh("test $(cat notes) = old && test -e .config/tool/settings && grep -q only .bash_history").ok();
    world.run(&["stop", "a"]).ok();
    world.run(&["fork", "a", "twin"]).ok();
    for name in ["a", "twin"] {
        assert_eq!(
            world.sh(name, "cd && cat notes .bash_history && ls -A .aws && ls -A .config/tool").ok(),
            "oldnew\nown"
        );
    }

    world.define("a", "host_system: true\nhome: overlay\nhide: [~/diary, ~/notes]");
    world.sh("a", "true").exits(125).says("more access");
    for name in ["a", "twin"] {
        world.run(&["delete", name, "--yes", "--home"]).ok();
    }
    assert_eq!(world.host_sh("ls .local/share/litterbox/homes/.overlays").ok(), "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn commands_that_start_at_once_share_one_overlay() {
    let world = World::new();
    world.write("shared", "host\n");
    world.define("a", "host_system: true\nhome: overlay");
    let script = "cd; for n in $(seq 200); do echo $$ >>shared; done; stat -c %d ~";
    let all = [(); 6].map(|()| world.script("a", script).start());
    let devices = std::collections::BTreeSet::from(all.map(|running| running.finish().ok()));
    assert_eq!(devices.len(), 1);
    world.run(&["stop", "a"]).ok();
    assert_eq!([world.sh("a", "wc -l <~/shared").ok(), world.host_sh("cat shared").ok()], ["1201", "host"]);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn hide_hides_all_that_it_names_or_is_refused() {
    let world = World::new();
    world.host_sh(r"mkdir -p work/a data && touch work/a.pem work/plain work/$(printf '\377').pem").ok();
    world.define("a", "host_system: true\nhome: overlay\nhide: ['~/work/*.pem', '/usr/bin/base3*', '/etc/debian_v*']");
    assert_eq!(world.sh("a", "! base32 </dev/null && test ! -e /etc/debian_version && ls ~/work").ok(), "a\nplain");
    for hidden in ["'~/work/*/.env'", "'~'", "/home", "'~/dat*'"] {
        world.define(
            "b",
            &format!("host_system: true\nhome: overlay\nmounts: [{{source: ~/data, target: /data}}]\nhide: [{hidden}]"),
        );
        world.sh("b", "true").exits(125).says("`hide` cannot hide");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_link_on_the_way_to_the_home_or_the_project_opens_no_second_way_in() {
    let mut world = World::new();
    let fill =
        "mkdir -p real/q .local/bin && echo secret >real/q/.env && ln -s real src && cp /usr/bin/true .local/bin/tool";
    world.host_sh(&format!("{fill} && ln -s $HOME $XDG_RUNTIME_DIR/home")).ok();
    world.define("a", "host_system: true\nhome: overlay\nproject: {path: ~/src/q, mode: shared}");
    world.define("b", "host_system: true");
    let link = world.runtime_dir().join("home");
    world.set_env("PATH", format!("{0}/.local/bin:{0}/bin:{1}", link.display(), std::env::var("PATH").unwrap()));
    world.set_env("HOME", &link);
    world
        .sh(
            "a",
            &format!("! cat ~/src/q/.env ~/real/q/.env {0}/src/q/.env | grep . && touch {0}/src/q/new", link.display()),
        )
        .ok();
    assert!(world.home().join("real/q/new").exists());
    world.run(&["enter", "b", "--", "tool"]).ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn neither_run_nor_cp_loses_a_change_to_the_home() {
    let world = World::new();
    world.host_sh("mkdir p && echo old >notes && echo copied >file").ok();
    world.define("a", "host_system: true\nhome: overlay");
    world
        .host_sh("cd p && litterbox run --like a --mode shared -- sh -c 'echo new >>~/notes'")
        .says("notes")
        .says("kept");
    world.run(&["cp", "a:~/notes", "out"]).ok();
    world.run(&["cp", "file", "a:~/in"]).fails().says("litterbox stop a");
    world.host_sh("litterbox stop a && litterbox cp file a:~/in").ok();
    assert_eq!(world.sh("a", "cat ~/in ~/out").ok(), "copied\nold");
}
