//! The rules of docs/architecture.md about what may use what. These tests only read `src/`.

use std::path::{Path, PathBuf};

/// A module may use those after it.
const LAYERS: &str = "main lib fuzz cli ssh migration sandbox image devcontainer project session supervisor keeper backend \
    gate approval keys definition net host guest protocol nested readiness process progress name error text sync";
const GATES: [&str; 9] = ["packages", "agent", "paste", "git", "network", "secrets", "wayland", "link", "terminal"];

struct Source {
    /// Such as `["gate", "git", "login"]`.
    module: Vec<String>,
    /// Without comments and unit tests.
    code: String,
}

fn files_in(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn sources() -> Vec<Source> {
    let read = |path: PathBuf| {
        let module = path.to_str()?.strip_prefix("src/")?.strip_suffix(".rs")?.trim_end_matches("/mod");
        let text = std::fs::read_to_string(&path).unwrap();
        let lines = text.split("#[cfg(test)]\nmod tests {").next()?.lines();
        let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
        let is_test = module.ends_with("/tests") || module.ends_with("/fuzz");
        (!is_test).then(|| Source { module: module.split('/').map(str::to_owned).collect(), code })
    };
    let all: Vec<Source> = files_in("src".as_ref()).into_iter().filter_map(read).collect();
    assert!(all.len() > 200);
    all
}

/// Adds each path that `text` begins with, as in `a::{b, c::d}`, and returns what follows it.
fn follow<'a>(mut text: &'a str, mut path: Vec<String>, found: &mut Vec<Vec<String>>) -> &'a str {
    loop {
        if let Some(mut list) = text.strip_prefix('{') {
            loop {
                let rest = follow(list.trim_start(), path.clone(), found);
                let rest = &rest[rest.find([',', '}']).unwrap()..];
                let Some(next) = rest.strip_prefix(',') else { return &rest[1..] };
                list = next;
            }
        }
        let (word, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
        match word {
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "" | "self" => {}
            word => path.push(word.to_owned()),
        }
        let Some(rest) = rest.strip_prefix("::") else {
            found.push(path);
            return rest;
        };
        text = rest;
    }
}

impl Source {
    fn uses(&self) -> Vec<Vec<String>> {
        let starts = self.code.match_indices("crate::").chain(self.code.match_indices("super::"));
        let mut found = Vec::new();
        for (at, _) in starts.filter(|(at, _)| !self.code[..*at].ends_with("::")) {
            follow(&self.code[at..], self.module.clone(), &mut found);
        }
        found.retain(|path| !path.is_empty());
        found
    }

    fn is_in(&self, module: &str) -> bool {
        (self.module.join("/") + "/").starts_with(&format!("{module}/"))
    }
}

fn gate_of(path: &[String]) -> Option<&String> {
    path.get(1).filter(|name| path[0] == "gate" && GATES.contains(&name.as_str()))
}

fn forbidden_uses(source: &Source) -> Vec<String> {
    let layer = |path: &[String]| LAYERS.split_whitespace().position(|name| name == path[0]).expect(&path[0]);
    let is_forbidden = |used: &Vec<String>| {
        let joins_gates = source.module == ["gate"];
        layer(used) < layer(&source.module)
            || (source.is_in("gate")
                && !joins_gates
                && gate_of(used).is_some_and(|it| Some(it) != source.module.get(1)))
    };
    let found = source.uses().into_iter().filter(is_forbidden);
    found.map(|used| format!("{} uses {}", source.module.join("::"), used.join("::"))).collect()
}

#[test]
fn imports_point_down_and_no_gate_uses_another() {
    assert_eq!(sources().iter().flat_map(forbidden_uses).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_check_sees_each_way_to_spell_an_import() {
    let code =
        "use crate::{text, host::{file, git::Git}, sandbox as up,};\nuse super::super::secrets;\ncrate::cli::f()";
    let source = Source { module: ["gate", "git", "login"].map(str::to_owned).into(), code: code.to_owned() };
    let expected = ["sandbox", "cli::f", "gate::secrets"].map(|used| format!("gate::git::login uses {used}"));
    assert_eq!(forbidden_uses(&source), expected);
}

#[test]
fn each_of_these_has_one_home() {
    let homes = [
        ("bollard", "backend/podman"),
        ("Command::new(\"podman\")", "backend/podman"),
        ("\"bwrap\"", "backend/bubblewrap"),
        ("move_into_thread_name_spaces", "backend"),
        ("Uplink", "backend"),
        ("runtime::Builder", "cli"),
        ("yamux", "protocol/multiplexer"),
    ];
    let sources = sources();
    for (word, home) in homes {
        let (inside, outside): (Vec<_>, Vec<_>) =
            sources.iter().filter(|source| source.code.contains(word)).partition(|source| source.is_in(home));
        assert!(!inside.is_empty(), "{word} is gone");
        assert_eq!(outside.iter().map(|source| source.module.join("::")).collect::<Vec<_>>(), [""; 0], "{word}");
    }
}
