use std::os::unix::fs::symlink;
use std::process::Command;

use super::*;

fn side(kind: Kind, content: &str) -> Option<Side<'_>> {
    Some(Side { kind, content: Some(content.as_bytes()) })
}

fn rules_of(project: &Path) -> Result<Rules> {
    let paths = Paths::beneath(project);
    Rules::load(&paths, &Git::of_box(&paths, &"a".parse().unwrap(), project)?)
}

fn added(rules: &Rules, path: &str, kind: Kind, content: &str) -> String {
    rules.reasons(Path::new(path), None, side(kind, content)).join("; ")
}

#[test]
fn names_match_at_any_depth_in_any_case_and_users_can_only_add() {
    let dir = tempfile::tempdir().unwrap();
    let paths = Paths::beneath(dir.path());
    let load = |text: &str| {
        file::write_atomic(&paths.config.join("risky.yaml"), text.as_bytes(), file::PRIVATE).unwrap();
        rules_of(dir.path())
    };
    let rules = load("\u{feff}version: 1\r\nrules: [{reason: mine, paths: [Deploy/, '!.envrc']}]").unwrap();
    for path in [".envrc", "a/.EnvRC", ".vſcode/tasks.json", ".github/workflows/a.yml", "x/evil.pth", "deploy/a/b"] {
        assert_ne!(added(&rules, path, Kind::File, ""), "", "{path}");
    }
    for path in ["src/main.rs", "README.md", ".github/CODEOWNERS", "deploy"] {
        assert_eq!(added(&rules, path, Kind::File, ""), "", "{path}");
    }
    assert!(added(&rules, ".github", Kind::Link, "docs").contains("CI"));
    assert!(load("version: 2").err().unwrap().cause.contains("version 2"));
    assert!(load("version: 1\nrule: []").err().unwrap().cause.contains("line 2"));
}

#[test]
fn contents_and_links_are_judged() {
    let dir = tempfile::tempdir().unwrap();
    symlink("..", dir.path().join("out")).unwrap();
    let rules = rules_of(dir.path()).unwrap();
    for target in ["/etc", "../..", "../.GIT/config", "self/../x", "../out/x"] {
        assert!(added(&rules, "a/link", Kind::Link, target).contains("link"), "{target}");
    }
    assert_eq!(added(&rules, "a/link", Kind::Link, "../b/c"), "");
    assert!(added(&rules, "tool", Kind::Executable, "\0").contains("new executable; it is binary"));
    let old = r#"{"scripts":{"prepare":"a"}}"#;
    let edit = |new| rules.reasons(Path::new("package.json"), side(Kind::File, old), side(Kind::File, new)).len();
    assert_eq!(edit(r#"{"scripts":{"prepare":"a"},"name":"b"}"#), 0);
    assert_eq!(edit(r#"{"scripts":{"test":"b"}}"#), 0);
    // `prepare` could run it.
    assert_eq!(edit(r#"{"scripts":{"prepare":"a","test":"b"}}"#), 1);
    assert_eq!(edit(r#"{"scripts":{"prepare":"b"}}"#), 1);
    assert_eq!(edit(r#"{"scripts":{"post\u0069nstall":"b"}}"#), 1);
    assert_eq!(edit("{"), 1);
}

#[test]
fn what_the_hosts_git_includes_or_runs_is_risky() {
    let dir = tempfile::tempdir().unwrap();
    let script = r#"git init -q && git config include.path ../team.cfg && git config core.fsmonitor tools/watch &&
        git config filter.x.clean 'sh "my tools/clean" %f' && git config alias.all '!git add .' &&
        mkdir -p .git/hooks && ln -s ../../check .git/hooks/pre-push && echo 'sh $top/lint' >.git/hooks/pre-commit &&
        ln -s env.sh .envrc && git init -q sub && git -C sub config core.hooksPath hk &&
        git config -f .gitmodules submodule.s.path sub &&
        git -c core.fsmonitor= update-index --add --cacheinfo 160000,$(git hash-object .gitmodules),sub"#;
    assert!(Command::new("sh").args(["-c", script]).current_dir(&dir).status().unwrap().success());
    let rules = rules_of(dir.path()).unwrap();
    for path in ["team.cfg", "tools/watch", "my tools/clean", "check", "lint", "env.sh", "sub/hk/pre-commit"] {
        assert_ne!(added(&rules, path, Kind::File, ""), "", "{path}");
    }
    assert_ne!(added(&rules, "tools", Kind::Link, "other"), "");
    assert_eq!(added(&rules, "tools/other", Kind::File, ""), "");
}

#[test]
fn the_target_of_a_risky_link_is_risky_at_any_depth() {
    let dir = tempfile::tempdir().unwrap();
    let script = "mkdir -p a/b/.vscode node_modules && printf '.vscode\\nnode_modules' >.gitignore && cd a/b &&
        ln -s ../../hop .envrc && ln -s ../tasks .vscode/tasks.json && ln -s plain README && cd ../.. &&
        mkdir cfg && ln -s cfg .idea && ln -s ../deeper cfg/run.xml && ln -s pkg.json package.json &&
        ln -s env.sh hop && ln -s ../package node_modules/package";
    assert!(Command::new("sh").args(["-c", script]).current_dir(&dir).status().unwrap().success());
    let mut rules = rules_of(dir.path()).unwrap();
    rules.note_arrival(Path::new("new/.envrc"), side(Kind::Link, "../notes").unwrap());
    for path in ["env.sh", "hop", "a/b/tasks", "notes", "deeper", "pkg.json"] {
        assert!(added(&rules, path, Kind::File, "").contains("links to it"), "{path}");
    }
    for path in ["a/b/plain", "package/index.js"] {
        assert_eq!(added(&rules, path, Kind::File, ""), "", "{path}");
    }
}

#[test]
fn toml_manifests_are_risky_where_they_choose_what_a_build_runs() {
    let dir = tempfile::tempdir().unwrap();
    let rules = rules_of(dir.path()).unwrap();
    for (path, old, new, is_risky) in [
        ("a/Cargo.toml", "", "[package]\nbuild = 'x.rs'", true),
        ("Cargo.toml", "", r#"package = { "l\u0069nks" = "z" }"#, true),
        ("Cargo.toml", "package.build = false", "", true),
        ("Cargo.toml", "", "lib.proc-macro = true", true),
        ("Cargo.toml", "", "lib.crate-type = ['proc-macro']", true),
        ("Cargo.toml", "", "[", true),
        ("Cargo.toml", "package.build = 'x'", "\u{feff}[package]\r\nbuild = 'x'\r\nversion = '2'", false),
        ("pyproject.toml", "build-system.build-backend = 'a'", "build-system.build-backend = 'b'", true),
        ("pyproject.toml", "", "build-system.backend-path = ['.']", true),
        ("pyproject.toml", "", "project.name = 'a'", false),
        ("other.toml", "", "package.build = 'x'", false),
    ] {
        let reasons = rules.reasons(Path::new(path), side(Kind::File, old), side(Kind::File, new));
        assert_eq!(!reasons.is_empty(), is_risky, "{path}: {new}");
    }
}
