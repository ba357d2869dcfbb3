//! Bringing many files and many commits to the host, against what git takes for the same.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use litterbox::for_benchmark::Paths;

use crate::measure::{Figure, command, compare, output};

const FILES: usize = 100_000;
const COMMITS: usize = 1_900;
const NEW_PROJECT: &str = "git init -qb main project && cd project && echo first >README && git add . &&
    git -c user.name=B -c user.email=b@example.test commit -qm first && cd &&
    litterbox define apply --project project && litterbox enter apply -- true";
const CLEAR: &str = "litterbox delete apply --yes --home; rm -rf project plain .local/share/litterbox/undo";

fn sh(script: &str) -> Command {
    command("sh", &["-c", &format!("cd && {script}")])
}

fn source(number: usize) -> (String, String) {
    let lines = (0..40).map(|line| format!("// line {line} of file {number}\n"));
    (format!("src/{}/{}/{number}.rs", number / 5000, number / 50), lines.collect())
}

pub fn new_files() -> Vec<Figure> {
    let paths = Paths::from_env().unwrap();
    output(&mut sh(&format!("{NEW_PROJECT} && git clone -q project plain")));
    for tree in [paths.user_home.join("plain"), paths.private_copy(&"apply".parse().unwrap())] {
        for (path, text) in (0..FILES).map(source) {
            fs::create_dir_all(tree.join(&path).parent().unwrap()).unwrap();
            fs::write(tree.join(path), text).unwrap();
        }
    }
    let add = format!("`git add` of {FILES} new files");
    let contenders = vec![
        (&*add, sh("git -C plain add .")),
        ("`litterbox apply --yes`", sh("litterbox apply apply --yes >/dev/null")),
    ];
    let reset = "rm -rf plain/.git; git init -q plain; [ ! -e project/src ] || litterbox apply apply --undo; sync";
    let figures = compare(3, contenders, || drop(output(&mut sh(reset))));
    assert_eq!(output(&mut sh("find project/src -type f | wc -l")), FILES.to_string());
    output(&mut sh(CLEAR));
    figures
}

/// Each commit edits three of 500 files.
fn history() -> String {
    let mut files: Vec<(String, String)> = (0..500).map(|number| source(number * 7)).collect();
    let commit = |number: usize| {
        let message = format!("Change number {number}\n");
        let mut commit = format!("commit refs/heads/main\ncommitter B <b@example.test> {number} +0000\n");
        commit += &format!("data {}\n{message}{}", message.len(), if number == 0 { "from HEAD^0\n" } else { "" });
        for file in [1, 7, 31].map(|step| number * step % 500) {
            let (path, text) = &mut files[file];
            *text += &format!("// added by commit {number}\n");
            commit += &format!("M 100644 inline {path}\ndata {}\n{text}\n", text.len());
        }
        commit
    };
    (0..COMMITS).map(commit).collect()
}

pub fn commits() -> Vec<Figure> {
    let copy = Paths::from_env().unwrap().private_copy(&"apply".parse().unwrap());
    output(&mut sh(&format!("{NEW_PROJECT} && cp -a project plain")));
    let mut import =
        command("git", &["fast-import", "--quiet"]).current_dir(&copy).stdin(Stdio::piped()).spawn().unwrap();
    import.stdin.take().unwrap().write_all(history().as_bytes()).unwrap();
    assert!(import.wait().unwrap().success());
    output(command("git", &["repack", "-adfq"]).current_dir(&copy));

    let fetch = format!("git -C project -c fetch.fsckObjects=true fetch -q file://{} main:fetched", copy.display());
    let title = format!("`git fetch` of {COMMITS} commits, with fsck");
    let contenders = vec![
        (&*title, sh(&fetch)),
        ("`litterbox apply --commits --yes`", sh("litterbox apply apply --commits --yes --risky >/dev/null")),
    ];
    let reset = "rm -rf project/.git; cp -a plain/.git project; litterbox enter apply -- true";
    let figures = compare(5, contenders, || drop(output(&mut sh(reset))));
    assert_eq!(output(&mut sh("git -C project rev-list --count litterbox/apply/main")), (COMMITS + 1).to_string());
    output(&mut sh(CLEAR));
    figures
}
