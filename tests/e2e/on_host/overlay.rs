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
