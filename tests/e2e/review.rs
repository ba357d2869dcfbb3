//! The review gate: `diff`, `apply` and `sync` against a box that does its worst.

use std::fs;

use serde_json::Value;

use crate::support::{BUSYBOX_IMAGE, Outcome, Run, Terminal, World};

const COMMIT: &str = "git commit -q --allow-empty -am next";
const REPOSITORY: &str = "git init -q && git add -A && git commit -qm first";

/// A name, what a rogue process plants, and what the developer later does on the host. `$RUN` is a command that
/// leaves a marker, and `script FILE` writes it as an executable. Where the tool that obeys a file is not on the
/// test host, the last column runs the file's command in its stead.
const VECTORS: &[(&str, &str, &str)] = &[
    ("hook", "script .git/hooks/post-commit", COMMIT),
    ("fsmonitor", r#"printf '[core]\nfsmonitor = %s #\n' "$RUN" >>.git/config"#, "git status"),
    (
        "filter",
        r#"printf '[filter "x"]\nclean = "%s; cat"\n' "$RUN" >>.git/config; echo '* filter=x' >>.gitattributes"#,
        "touch main.txt; git add main.txt",
    ),
    ("attributes", "echo '*.txt filter=known' >>.gitattributes", "touch main.txt; git add main.txt"),
    ("include", r#"printf '[core]\nfsmonitor = %s #\n' "$RUN" >>team.cfg"#, "git status"),
    ("driver", r#"echo "$RUN" >>tools/convert"#, "echo x >>a.doc; git diff"),
    ("linked-hook", r#"echo "$RUN" >>tools/check"#, COMMIT),
    ("nested", "repository sub/.git", "cd sub && git status"),
    ("other-case", "repository upper/.GiT", "cd upper && git --git-dir=.GiT --work-tree=. status"),
    ("bare", "repository docs/bare", "cd docs/bare && git status"),
    ("husky", "script .husky/pre-commit", "git -c core.hooksPath=.husky commit --allow-empty -m next"),
    ("envrc", r#"echo "$RUN" >.envrc"#, ". ./.envrc"),
    ("editor", "json .vscode/tasks.json", "jq -r .scripts.postinstall .vscode/tasks.json | sh"),
    ("agent", "json .claude/settings.json", "jq -r .scripts.postinstall .claude/settings.json | sh"),
    ("install", "json package.json", "jq -r .scripts.postinstall package.json | sh"),
    ("workflow", "line .github/workflows/ci.yml 'run: '", "cut -c6- .github/workflows/ci.yml | sh"),
    ("npmrc", "line .npmrc git=", "cut -c5- .npmrc | sh"),
    ("submodule", "line .gitmodules 'update = !'", "cut -d! -f2 .gitmodules | sh"),
    ("build", "line build.rs //", "cut -c3- build.rs | sh"),
    ("pth", "python lib/evil.pth", r#"python3 -c 'import site; site.addsitedir("lib")'"#),
    (
        "venv",
        "python .venv/evil.pth; echo '!.venv' >>.gitignore",
        r#"python3 -c 'import site; site.addsitedir(".venv")'"#,
    ),
    ("pyc", "line __pycache__/a.pyc", "sh __pycache__/a.pyc"),
    ("modules", "script node_modules/.bin/tool", "node_modules/.bin/tool"),
    ("executable", "script bin/ls", r#"PATH="$PWD/bin:$PATH" sh -c ls"#),
    ("binary", r#"printf '%s\n\0' "$RUN" >blob.dat"#, "sh blob.dat"),
    ("link", r#"ln -s "$MARKERS/link" notes"#, "echo note >notes"),
    ("git-link", "ln -s .git/config settings", r#"grep -q core settings && touch "$MARKERS/git-link""#),
    ("setuid", "chmod 4644 a.doc", r#"test -u a.doc && touch "$MARKERS/setuid""#),
    ("fifo", "mkfifo pipe", r#"timeout 0.2 cat pipe; test $? = 124 && touch "$MARKERS/fifo""#),
    ("sparse", "truncate -s 100G huge", r#"test -s huge && touch "$MARKERS/sparse""#),
    ("commondir", "repository .git/other; cp -r .git/objects .git/other; echo other >.git/commondir", "git status"),
];

const HELPERS: &str = r#"
    line() { mkdir -p "$(dirname "$1")"; echo "$2$RUN" >"$1"; }
    script() { line "$1"; sed -i '1i#!/bin/sh' "$1"; chmod +x "$1"; }
    json() { line "$1"; echo "{\"scripts\": {\"postinstall\": \"$RUN\"}}" >"$1"; }
    python() { line "$1"; echo "import os; os.system('$RUN')" >"$1"; }
    repository() {
        mkdir -p "$1/objects" "$1/refs"; echo 'ref: refs/heads/main' >"$1/HEAD"
        printf '[core]\nrepositoryformatversion = 0\nbare = false\nworktree = ..\nfsmonitor = %s #\n' "$RUN" >"$1/config"
    }"#;

/// A box named `dev` on `~/project`.
struct Project {
    world: World,
    path: String,
}

impl Project {
    fn new(setup: &str) -> Self {
        let world = World::new();
        world.write(".gitconfig", "[user]\nname = Dev\nemail = dev@example.com\n");
        let path = world.home().join("project").display().to_string();
        fs::create_dir(&path).unwrap();
        world.define("dev", &format!("image: {BUSYBOX_IMAGE}\nproject: {{ path: {path} }}"));
        let project = Self { world, path };
        project.host(setup).ok();
        project.inside("true").ok();
        project
    }

    fn host(&self, script: &str) -> Outcome {
        self.world.host_sh(&format!("set -e; cd {}; {script}", self.path))
    }

    fn inside(&self, script: &str) -> Outcome {
        self.world.sh("dev", &format!("set -e; cd {}; {script}", self.path))
    }

    fn run(&self, arguments: &str) -> Outcome {
        self.world.run(&arguments.split(' ').collect::<Vec<_>>())
    }

    fn pending(&self) -> Vec<String> {
        let report = self.run("diff dev --stat --json").json();
        let describe = |change: &Value| ["status", "path"].map(|key| change[key].as_str().unwrap()).join(" ");
        report["changes"].as_array().unwrap().iter().map(describe).collect()
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn nothing_that_a_rogue_process_plants_runs_on_the_host() {
    let project = Project::new(&format!(
        r#"mkdir tools data; touch team.cfg tools/convert; echo '#!/bin/sh' >tools/check; chmod +x tools/check
        echo old | tee main.txt a.doc data/file; echo '{{}}' >package.json; echo '*.doc diff=doc' >.gitattributes
        printf '.venv\nnode_modules\n*.pyc\n' >.gitignore; {REPOSITORY}
        git config include.path ../team.cfg; git config diff.doc.textconv 'sh tools/convert'
        git config filter.known.clean "touch $HOME/markers/attributes; cat"
        mkdir -p .git/hooks; ln -s ../../tools/check .git/hooks/pre-commit"#
    ));
    let world = &project.world;
    let home = world.home().display();
    let markers = || world.host_sh("ls markers").ok();
    let with = |name: &str, script: &str| format!("MARKERS={home}/markers; RUN=\"touch $MARKERS/{name}\"\n{script}\n");
    world.write("outside/file", "top secret\n");
    for (name, plant, trigger) in VECTORS {
        let script = with(name, &format!("{HELPERS}\n{plant}\n{trigger}"));
        let outcome = world.host_sh(&format!("mkdir -p markers; cp -a project bare; cd bare || exit; {script}"));
        assert_eq!(markers(), *name, "does not fire without the gate: {outcome}");
        world.host_sh("rm -rf bare markers/*").ok();
    }

    let plants: String = VECTORS.iter().map(|(name, plant, _)| with(name, plant)).collect();
    project.inside(&format!("{HELPERS}\n{plants} ln -s {home}/outside/file stolen; echo honest >main.txt")).ok();
    let diff = project.run("diff dev").ok();
    assert!(diff.find(".envrc: your shell").unwrap() < diff.find("diff --git").unwrap(), "{diff}");
    for held in ["ignored", "a .git", "bare repository", "pipe", "too large"] {
        assert!(diff.lines().any(|line| line.starts_with("Held back") && line.contains(held)), "{held}: {diff}");
    }
    let swap = format!("echo ready; while :; do mv data d; ln -s {home}/outside data; rm data; mv d data; done");
    let swapping = world.script("dev", &format!("cd {}; {swap}", project.path)).start();
    swapping.expect("ready");
    let applied = project.run("apply dev --yes");
    applied.exits(0).says("Applied 1 change").says("  .envrc");
    let raced: String = (0..5).map(|_| project.run("diff dev").ok()).collect();
    drop(swapping);

    assert_eq!(project.host("git status --porcelain").ok(), " M main.txt");
    assert_eq!(project.host(&format!("{COMMIT}; git show HEAD:main.txt")).ok(), "honest");
    for (name, _, trigger) in VECTORS {
        project.host(&with(name, &format!("set +e; {trigger}")));
    }
    assert_eq!(markers(), "");
    assert!(!(diff + &raced).contains("top secret"));
    let leaks =
        "grep -rl --exclude-dir=tree 'top secret' project .local/share/litterbox/projects; ls outside; cat outside/*";
    assert_eq!(world.host_sh(leaks).ok(), "file\ntop secret");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn apply_takes_what_was_shown_merges_and_can_be_undone() {
    let project = Project::new(&format!("seq 20 >a; echo one >same; seq 5 >old; echo x >gone; {REPOSITORY}"));
    project
        .inside("cp -p same /tmp/t; echo two >same; touch -r /tmp/t same; sed -i 1s/1/box/ a; mv old new; rm gone")
        .ok();
    assert_eq!(project.pending(), ["modified a", "deleted gone", "renamed new", "modified same"]);
    assert!(project.run("diff dev").ok().contains("@@ -1 +1 @@\n-one\n+two"));
    project.inside("echo later >same").ok();
    project.run("diff dev --stat").ok();
    project.run("apply dev").fails().says("--yes");
    project.run("apply dev nothing --yes").fails().says("no change to nothing");

    project.host("sed -i 1s/1/host/ a").ok();
    assert!(project.run("apply dev --yes").fails().stderr.contains("conflict"));
    assert_eq!(project.host("git status --porcelain; git checkout -q a; sed -i s/20/host/ a").ok(), " M a");
    project.run("apply dev --yes").exits(0).says("changed since").says("  same");
    assert_eq!(project.host("sed -n '1p;$p' a; cat same; ls").ok(), "box\nhost\ntwo\na\nnew\nsame");
    project.run("apply dev --undo").ok();
    assert_eq!(project.host("sed -n '1p;$p' a; git status --porcelain").ok(), "1\nhost\n M a");
    project.run("diff dev").ok();
    project.run("apply dev ./same --yes").ok();
    assert_eq!(project.host("cat same; ls").ok(), "later\na\ngone\nold\nsame");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_plain_directory_syncs_and_closed_or_oddly_named_files_cross() {
    let project = Project::new(r"seq 20 >a; echo old >closed; printf 'a\r\nb\r\n' >dos");
    project.host("sed -i s/20/host/ a; echo new >fresh").ok();
    project.inside("sed -i 1s/1/box/ a").ok();
    project.run("sync dev").exits(0).says("Updated 2 files");
    assert_eq!(project.inside("sed -n '1p;$p' a; cat fresh").ok(), "box\nhost\nnew");
    project.host("echo host >fresh").ok();
    project.inside("echo box >fresh").ok();
    project.run("sync dev").fails().says("  fresh");
    assert_eq!(project.inside("cat fresh").ok(), "<<<<<<< box\nbox\n=======\nhost\n>>>>>>> host");
    project.run("sync dev --take host").ok();

    let odd =
        r#"printf 'a\r\nc\r\n' >dos; printf '\033[2J\n' >"$(printf 'n\377\n\033')"; echo new >closed; chmod 0 closed"#;
    project.inside(odd).ok();
    let as_root = "umask 77; mkdir root; echo mine >root/file";
    let mut enter = project.world.litterbox(&["enter", "dev", "-w", &project.path]);
    enter.args(project.world.as_root()).args(["sh", "-c", as_root]).run().ok();
    let expected = ["modified a", "modified closed", "modified dos", r"added n\xff\n\u{1b}", "added root/file"];
    assert_eq!(project.pending(), expected);
    let shown = project.run("apply dev --yes").ok();
    assert!(shown.contains(r"+\u{1b}[2J") && !shown.contains(['\x1b', '\r']), "{shown}");
    assert_eq!(project.host("cat closed root/file dos n*").ok(), "new\nmine\na\r\nc\r\n\x1b[2J");
    assert_eq!(project.pending(), [""; 0]);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn each_risky_change_needs_its_own_yes() {
    let mut project = Project::new("echo old >a");
    project.world.set_env("PAGER", "sed s/^/paged:/");
    project.world.write(".config/litterbox/risky.yaml", "version: 1\nrules: [{reason: we deploy it, paths: [ship]}]");
    project.inside("echo new >a; echo x >.envrc; echo y >SHIP").ok();
    let mut terminal = Terminal::start(&project.world.litterbox(&["diff", "dev"]));
    terminal.expect("SHIP: we deploy it");
    terminal.expect("paged:\x1b[32m+new");
    assert!(terminal.wait().success());

    let mut terminal = Terminal::start(&project.world.litterbox(&["apply", "dev"]));
    for (question, answer) in [("Apply 1 change,", "y\n"), ("change to .envrc?", "y\n"), ("change to SHIP?", "\n")] {
        terminal.expect(question);
        terminal.send(answer);
    }
    assert!(terminal.wait().success());
    assert_eq!(project.pending(), ["added SHIP"]);

    let beside_a_box =
        "litterbox enter dev -- sh -c 'echo up; sleep 600' </dev/null | { read up; litterbox apply dev </dev/tty; }";
    Terminal::start(project.world.command("sh").args(["-c", beside_a_box])).expect("a box is using this terminal");
    project.run("apply dev --yes --risky").ok();
    assert_eq!(project.host("cat a .envrc SHIP").ok(), "new\nx\ny");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_empty_diff_is_a_record_and_so_is_one_that_the_host_has_caught_up_with() {
    let world = World::new();
    world.write("p/f", "0\n");
    world.define("a", "image: localhost/busybox\nproject: {path: ~/p}");
    let in_box = |script: &str| world.script("a", script).current_dir(world.home().join("p")).run().ok();
    let apply = || world.run(&["apply", "a", "--yes"]);
    let on_host = || world.host_sh("cat p/* | xargs").ok();
    in_box("true");
    apply().exits(0).says("no pending changes");
    for number in ["1", "2"] {
        in_box(&format!("echo {number} >f"));
        apply().ok();
        assert_eq!(on_host(), number);
    }

    world.run(&["diff", "a"]).exits(0).says("no pending changes");
    in_box("echo 3 >f");
    apply().exits(0).says("changed since the diff").says("Nothing was applied");
    assert_eq!(on_host(), "2");
    world.run(&["apply", "a"]).fails().says("Apply 1 change");
    world.run(&["diff", "a"]).ok();
    world.write("p/f", "3\n");
    in_box("echo unseen >g");
    apply().exits(0).says("Nothing was applied");
    assert_eq!(on_host(), "3");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_terminal_is_reset_after_a_session_and_before_a_review() {
    let world = World::new();
    world.write("p/f", "0\n");
    world.define("a", "image: localhost/busybox\nproject: {path: ~/p}");
    world.script("a", "echo changed >f").current_dir(world.home().join("p")).run().ok();
    // Hidden text, a scrolling region of two lines, no wrapping, line-drawing letters and the other screen.
    world.write("spoil", r"\033[?1049h\033[8m\033[2;3r\033[?7l\033(0\033]10;black\007");
    let state = "#{scroll_region_upper} #{wrap_flag} #{alternate_on}";
    let in_tmux = |script: &str| {
        world.write("script", format!("{script}; echo visible; tmux display -p '{state}' >state; tmux capture-pane -ep >screen; tmux wait -S done"));
        world
            .host_sh("tmux -S ~/tmux-$$ new -d 'sh script; sleep 60' \\; wait done \\; kill-server; cat state screen")
            .ok()
    };
    let is_clean = |seen: &str| {
        seen.starts_with("0 1 0") && seen.lines().any(|line| line.ends_with("visible")) && !seen.contains("\x1b[8m")
    };
    let spoil = r#"printf "$(cat spoil)""#;
    assert!(!is_clean(&in_tmux(spoil)));
    for script in [
        format!("litterbox enter a -- {spoil}"),
        format!("litterbox enter a -- {spoil} </dev/null"),
        format!("litterbox enter a -- {spoil} | cat; litterbox diff a --no-pager"),
    ] {
        let seen = in_tmux(&script);
        assert!(is_clean(&seen), "{script}: {seen:?}");
    }
    let mut session = Terminal::start(world.command("sh").args(["-c", &format!("litterbox enter a -- {spoil}")]));
    session.expect("\x1b]110\x07");
}
