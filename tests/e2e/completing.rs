//! Completion in real shells.

use crate::support::{BUSYBOX_IMAGE, Run, Terminal, World};

/// What is typed before the Tab, and the words that the shell then has.
const CASES: &[(&str, &str)] = &[
    ("ent", "enter"),
    ("superv", "superv"),
    ("enter al", "enter alpha"),
    ("enter --root -e A=b:c be", "enter --root -e A=b:c beta"),
    ("enter -- al", "enter -- al"),
    ("show bro", "show broken"),
    ("stop od", "stop od"),
    ("define al", "define al"),
    ("net al", "net alpha"),
    ("net alpha mode allo", "net alpha mode allowlist"),
    ("secret list al", "secret list alpha"),
    ("revoke --all be", "revoke --all beta"),
    ("keys print ", "keys print work"),
    ("keys generate wo", "keys generate wo"),
    ("keys attach wo", "keys attach work"),
    ("keys attach work be", "keys attach work beta"),
    ("restore alpha ", "restore alpha good"),
    ("restore beta go", "restore beta go"),
    ("run --templ", "run --template"),
    ("run --template=py", "run --template=python"),
    ("keys import new od", "keys import new odd; $(name)"),
    ("define new --containerfile=od", "define new --containerfile=odd; $(name)"),
];

fn furnished() -> World {
    let world = World::new();
    for name in ["alpha", "beta"] {
        world.run(&["define", name, "--image", BUSYBOX_IMAGE]).ok();
    }
    world.define("broken", "{{");
    world.run(&["keys", "generate", "work", "--no-passphrase"]).ok();
    world.run(&["snapshot", "alpha", "good"]).ok();
    world.write("odd; $(name)", "");
    world
}

/// Saves the script at `file` as docs/install.md says, and presses Tab in a new shell.
fn completes_in(shell: &str, file: &str, startup_file: &str, startup: &str) {
    let world = furnished();
    world.write(file, world.run(&["completions", shell]).ok());
    world.write(startup_file, startup);
    let mut terminal = Terminal::start(&world.command(shell));
    for (typed, completed) in CASES {
        terminal.expect("ready>");
        // Ctrl-A goes back to make the line an argument of `echo`.
        terminal.send(&format!("litterbox {typed}\t\x01echo got'': \x05 end\r"));
        terminal.expect("got: ");
        terminal.expect("end\r\n");
        let screen = terminal.screen();
        assert_eq!(screen.rsplit_once("got: litterbox ").unwrap().1.split(" end").next().unwrap(), *completed);
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn bash_completes() {
    let startup = "PS1='ready>'; . /usr/share/bash-completion/bash_completion";
    completes_in("bash", ".local/share/bash-completion/completions/litterbox", ".bashrc", startup);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn zsh_completes_from_fpath_and_when_sourced() {
    for loading in ["fpath+=~/.zfunc; compinit -u", "compinit -u; source ~/.zfunc/_litterbox"] {
        let startup = format!("PS1='ready>'; bindkey -e; autoload -U compinit; {loading}");
        completes_in("zsh", ".zfunc/_litterbox", ".zshrc", &startup);
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn fish_completes() {
    // With this directory there, fish does not start to index the man pages.
    let startup = "mkdir -p ~/.local/share/fish/generated_completions
        set -g fish_autosuggestion_enabled 0; function fish_prompt; echo 'ready>'; end";
    completes_in("fish", ".config/fish/completions/litterbox.fish", ".config/fish/config.fish", startup);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn completing_works_as_root_writes_nothing_and_needs_no_podman() {
    let world = furnished();
    // The test host has no /run/user/0, so any other command would make a directory in /tmp.
    let script = "mount -t tmpfs tmpfs /tmp && unset XDG_RUNTIME_DIR && program=$(command -v litterbox) &&
        files() { find ~ /tmp -printf '%p %T@\n'; } && before=$(files) &&
        PATH= $program completions fish | grep -c complete-word &&
        PATH= $program complete-word -- litterbox enter '' && [ \"$before\" = \"$(files)\" ]";
    let said = world.command("unshare").args(["--map-root-user", "--mount", "sh", "-c", script]).run().ok();
    assert_eq!(said, "1\nalpha\nbeta\nbroken");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_broken_config_directory_gives_no_candidates_and_no_message() {
    let world = World::new();
    world.write(".config/litterbox/boxes", "not a directory");
    world.run(&["list"]).fails();
    let outcome = world.run(&["complete-word", "--", "litterbox", "enter", ""]);
    assert_eq!((outcome.ok().as_str(), outcome.stderr.as_str()), ("", ""));
}
