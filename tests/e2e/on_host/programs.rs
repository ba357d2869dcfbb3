//! Programs that are installed under the home.

use crate::support::mirror::in_test_host;
use crate::support::{Outcome, Run, World};

/// Puts these directories of the home first on the PATH, and runs the script that fills them.
fn with_installed(directories: &str, script: &str) -> World {
    let mut world = World::new();
    let own: String = directories.split(' ').map(|it| format!("{}/{it}:", world.home().display())).collect();
    world.set_env("PATH", format!("{own}{}/bin:{}", world.home().display(), std::env::var("PATH").unwrap()));
    world.host_sh(&format!("set -e; mkdir -p p {directories}; {script}")).ok();
    world
}

fn run(world: &World, command: &[&str]) -> Outcome {
    let mut run = world.litterbox(&["run", "--host-system", "--mode", "readonly", "--"]);
    run.args(command).current_dir(world.home().join("p")).run()
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_program_brings_its_own_installation_and_nothing_else() {
    let (node, runtime) = (".nvm/versions/node/v22.1.0", in_test_host("mirror").join("runtime"));
    let script = format!(
        r#"cp -al {runtime}/bin {runtime}/lib {node} 2>/dev/null || cp -au {runtime}/bin {runtime}/lib {node}
        mkdir -p {node}/etc .nvm/versions/node/v20.0.0 .npm-global/lib/node_modules/@a/tool .npm-global/lib/node_modules/other
        touch {node}/etc/npmrc .npm-global/lib/node_modules/other/file .local/bin/other .cargo/credentials.toml
        cd .npm-global
        printf '#!/usr/bin/env node\nrequire("./part")' >lib/node_modules/@a/tool/main.js
        echo 'console.log(process.execPath, require("child_process").execSync(process.argv[2]) + "")' >lib/node_modules/@a/tool/part.js
        chmod +x lib/node_modules/@a/tool/main.js && ln -s ../lib/node_modules/@a/tool/main.js bin/tool
        cd && cp /usr/bin/find .cargo/bin/compiled
        python3 -m venv --without-pip .local/share/pipx/venvs/app && cd .local/share/pipx/venvs/app
        echo 'print("from the venv")' >$(echo lib/*/site-packages)/part.py
        printf '#!%s/bin/python\nimport part' "$PWD" >bin/app && chmod +x bin/app && ln -s "$PWD/bin/app" ~/.local/bin"#,
        runtime = runtime.display()
    );
    let world = with_installed(&format!("{node}/bin .npm-global/bin .local/bin .cargo/bin"), &script);
    let look = "cd; find . -path '*/v22.1.0/*/*' -prune -o -name '.[bp]*' -o -type f -print -o -name 'v2*' -print -o -name etc -print | sort";
    let seen = run(&world, &["tool", look]).ok();
    let (home, package) = (world.home().display(), "./.npm-global/lib/node_modules/@a/tool");
    assert_eq!(
        seen,
        format!("{home}/{node}/bin/node ./.npm-global/bin/tool\n{package}/main.js\n{package}/part.js\n./{node}")
    );
    run(&world, &["tool", &format!("touch ~/{node}/bin/new")]).fails().says("Read-only");
    assert_eq!(run(&world, &["app"]).ok(), "from the venv");
    assert_eq!(run(&world, &["compiled", &format!("{home}/.cargo"), "-type", "f", "-printf", "%f"]).ok(), "compiled");

    // The project's languages bring their tools.
    let which = ["sh", "-c", "command -v nod''e"];
    assert_eq!(run(&world, &which).ok(), "/usr/bin/node");
    world.write("p/package.json", "{}");
    assert_eq!(run(&world, &which).ok(), format!("{home}/{node}/bin/node"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_running_box_gets_a_program_that_is_new_or_was_replaced() {
    let world = with_installed(".local/bin", "cp /usr/bin/basename .local/bin/listed");
    world.define("a", "host_system: true\nprograms: [listed]");
    assert_eq!(world.sh("a", "listed /a/b").ok(), "b");
    world.run(&["show", "a"]).prints("~/.local/bin/listed");
    for version in ["1", "2"] {
        world
            .host_sh(&format!("printf '#!/bin/sh\\necho {version}' >new && chmod +x new && mv new .local/bin/tool"))
            .ok();
        assert_eq!(world.run(&["enter", "a", "--", "tool"]).ok(), version);
    }
    world.run(&["stop", "a"]).ok();
    world.host_sh("mkdir -p .local/share/tool/1.0 && mv .local/bin/tool .local/share/tool/1.0 && ln -s ../share/tool/1.0/tool .local/bin").ok();
    assert_eq!(world.run(&["enter", "a", "--", "tool"]).ok(), "2");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn neither_a_project_nor_a_box_chooses_what_is_mounted() {
    let script = r#"mkdir -p private .ssh && cp /usr/bin/true private/program && cp /usr/bin/true .ssh/helper
        touch p/package.json && ln -s ~/private/program p/node_modules/.bin/node && ln -s ~/.ssh/helper .local/bin/helper
        printf '#!%s/private/program' "$HOME" >other/script && chmod +x other/script && cp /usr/bin/true .local/bin/fine"#;
    let world = with_installed("p/node_modules/.bin other .local/bin", script);
    world.define("other", "host_system: true\nproject: {path: ~/other}");
    world.define("a", "host_system: true\nproject: {path: ~/p}\nprograms: [script, helper]");
    world
        .sh("a", "! ls -d ~/private ~/.ssh ~/other | grep .")
        .exits(0)
        .says("a project can change it")
        .says("it is hidden");

    world.define("a", "host_system: true\nproject: {path: ~/p}");
    world.sh("a", "rm -rf ~/.local && mkdir -p ~/elsewhere/bin && ln -s elsewhere ~/.local").ok();
    world.run(&["enter", "a", "--", "fine"]).exits(127).says("cannot give the box");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_team_file_and_the_rest_of_a_repository_mount_nothing() {
    let script = r#"mkdir -p Documents work/billing-2.0 mono/app other/bin && echo private | tee Documents/tax work/billing-2.0/.env
        for program in work/billing-2.0/deploy mono/tools/bin/yarn other/bin/pnpm; do cp /usr/bin/true $program; done
        ln -s ../../Documents mono/tools/lib && ln -s ../Documents other/lib && git init -q mono && touch mono/app/package.json
        printf 'version: 1\nshell: %s\nhide: [/usr/bin/ls]' ~/work/billing-2.0/deploy >mono/app/.litterbox.yaml"#;
    let world = with_installed("mono/tools/bin other/bin", script);
    world.define("a", "host_system: true\nproject: {path: ~/mono/app}");
    world.run(&["reimport", "a", "--yes"]).ok();
    world.sh("a", "ls ~/other/bin/pnpm && ! ls -d ~/Documents ~/work ~/mono/tools | grep .").ok();
    world.run(&["show", "a"]).prints("[left out] hide:/usr/bin/ls");
    world.litterbox(&["enter", "a", "--"]).arg(world.home().join("work/billing-2.0/deploy")).run().ok();
    assert_eq!(world.sh("a", "ls -A ~/work/billing-2.0").ok(), "deploy");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_mount_leaves_nothing_in_the_home_and_hides_nothing_of_the_boxs() {
    let world = with_installed(
        ".local/bin .cargo/bin",
        "cp /usr/bin/true .local/bin/mine && cp /usr/bin/true .cargo/bin/other",
    );
    world.define("a", "host_system: true");
    world.sh("a", "mkdir -p ~/.local/bin && ln -s /usr/bin/false ~/.local/bin/$(echo enim | rev)").ok();
    world.run(&["enter", "a", "--", "mine"]).exits(1);
    world.run(&["enter", "a", "--", "env", "A=1", "other"]).ok();
    world.run(&["show", "a"]).prints("~/.cargo/bin/other");
    world.run(&["fork", "a", "twin"]).ok();
    world.run(&["stop", "a"]).ok();
    for name in ["a", "twin"] {
        assert_eq!(world.sh(name, "test ! -e ~/.cargo && readlink ~/.local/bin/*").ok(), "/usr/bin/false");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn version_managers_bring_their_versions_and_no_token() {
    let script = r#"cd .local && cp /usr/bin/true bin/mise && cp /usr/bin/true bin/uv && ln -s ../../../bin/mise share/mise/shims/tool
        mkdir -p share/mise/installs/tool share/uv/python/3.12 share/uv/credentials ~/.config/mise
        printf '[tools]\ntool = "1"' >~/.config/mise/config.toml"#;
    let world = with_installed(".local/bin .local/share/mise/shims", script);
    let look = "tool && uv && cd && ls -d .local/share/mise/installs/* .local/share/uv/* .config/mise/*";
    let versions = ".local/share/mise/installs/tool\n.local/share/uv/python\n";
    assert_eq!(run(&world, &["sh", "-c", look]).stdout, format!(".config/mise/config.toml\n{versions}"));
    world.write(".config/mise/config.toml", "[env]\nTOKEN = 'x'");
    assert_eq!(run(&world, &["sh", "-c", look]).stdout, versions);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_bwrap_on_the_path_of_a_project_is_not_run() {
    let world = with_installed("p/bin", r"printf '#!/bin/sh\ntouch ~/ran' >p/bin/bwrap && chmod +x p/bin/bwrap");
    run(&world, &["true"]).ok();
    assert!(!world.home().join("ran").exists());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_boxs_own_link_stays_when_the_rest_of_the_hosts_program_is_mounted() {
    let script = "mkdir -p tool-1.0 && cp /usr/bin/true tool-1.0/mine && ln -s ~/tool-1.0/mine .local/bin";
    let world = with_installed(".local/bin", script);
    world.define("a", "host_system: true");
    world.sh("a", "mkdir -p ~/.local/bin && ln -s /usr/bin/false ~/.local/bin/$(echo enim | rev)").ok();
    for _ in 0..2 {
        world.run(&["enter", "a", "--", "mine"]).exits(1);
    }
}
