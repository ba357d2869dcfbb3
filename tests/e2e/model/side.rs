//! One working tree: the host's, or a box's copy. The test works in a copy directly, which is quicker than entering.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use crate::support::World;

pub const FILES: [&str; 8] = ["f0", "f1", "f2", "f3", "d/f4", "d/f5", "d/e/f6", "g/f7"];
pub const SLOTS: u64 = 5;

/// The contents of the files that exist.
pub type Files = BTreeMap<&'static str, String>;

pub struct Side<'a> {
    world: &'a World,
    pub directory: PathBuf,
}

pub fn words(text: &str) -> BTreeSet<String> {
    text.split_whitespace().filter(|word| word.starts_with("word-")).map(str::to_owned).collect()
}

pub fn has_markers(text: Option<&String>) -> bool {
    text.is_some_and(|text| text.contains("<<<<<<< box"))
}

impl<'a> Side<'a> {
    pub fn new(world: &'a World, directory: PathBuf) -> Self {
        Self { world, directory }
    }

    /// Whether it succeeded, and what it printed.
    pub fn try_sh(&self, script: &str) -> (bool, String) {
        let output = self.world.command("sh").args(["-c", script]).current_dir(&self.directory).output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let (has_succeeded, printed) = self.try_sh(&format!("exec 2>&1; {script}"));
        assert!(has_succeeded, "{script}: {printed}");
        printed
    }

    pub fn files(&self) -> Files {
        FILES.into_iter().filter_map(|file| Some((file, fs::read_to_string(self.directory.join(file)).ok()?))).collect()
    }

    /// Slots lie so far apart that every way of merging agrees on what conflicts.
    pub fn edit(&self, file: &str, slot: u64, word: &str) {
        self.drop_markers();
        let blank =
            |slot| format!("{file} {slot} a\n{file} {slot} b\nslot{slot} empty\n{file} {slot} c\n{file} {slot} d\n");
        let (path, start) = (self.directory.join(file), format!("slot{slot} "));
        let text = fs::read_to_string(&path).unwrap_or_else(|_| (0..SLOTS).map(blank).collect());
        let line = |line: &str| if line.starts_with(&start) { format!("{start}{word}\n") } else { format!("{line}\n") };
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.lines().map(line).collect::<String>()).unwrap();
    }

    /// Merges by hand: the box's side stays.
    pub fn drop_markers(&self) {
        for (file, _) in self.files().into_iter().filter(|(_, text)| has_markers(Some(text))) {
            self.sh(&format!("sed -i '/^<<<<<<< box$/d; /^=======$/,/^>>>>>>> host$/d' {file}"));
        }
    }

    /// The files of a commit.
    pub fn committed(&self, commit: &str) -> Files {
        let asked: String = FILES.iter().map(|file| format!(" {commit}:{file}")).collect();
        let printed = self.sh(&format!("printf '%s\\n' {asked} | git cat-file --batch=%\\(objectsize\\); echo end"));
        let mut rest = printed.as_str();
        let next = |file| {
            let header;
            (header, rest) = rest.split_once('\n').unwrap();
            let text;
            (text, rest) = rest.split_at(header.parse::<usize>().ok()? + 1);
            Some((file, text[..text.len() - 1].to_owned()))
        };
        FILES.into_iter().filter_map(next).collect()
    }

    /// All that git keeps, apart from the host's branches in a box.
    pub fn repository(&self) -> String {
        self.sh("read head <.git/HEAD; echo $head; git ls-files --stage; [ ! -e .git/logs/refs/stash ] || cat .git/logs/refs/stash
             git for-each-ref refs/heads refs/remotes refs/tags")
    }

    /// Changes with any write to HEAD, the index or a ref, apart from the branches that `apply --commits` makes.
    pub fn fingerprint(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let git = self.directory.join(".git");
        let (mut ahead, mut all) =
            (Vec::from(["HEAD", "index", "packed-refs", "refs"].map(|it| git.join(it))), Vec::new());
        while let Some(path) = ahead.pop() {
            let inside = fs::read_dir(&path).into_iter().flatten().map(|entry| entry.unwrap().path());
            ahead.extend(inside.filter(|path| !path.ends_with("heads/litterbox")));
            all.extend(fs::read(&path).map(|bytes| (path, bytes)));
        }
        all.sort();
        all
    }

    /// The words of the index, and of all commits that a ref or its log leads to.
    pub fn words_in_git(&self) -> BTreeSet<String> {
        words(
            &self
                .sh("git rev-list --objects --all --reflog --indexed-objects --no-object-names | git cat-file --batch"),
        )
    }
}
