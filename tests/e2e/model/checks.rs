//! Each command of the review gate, with what must hold after it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::oracle::{Clones, Content, Crossed, merged};
use super::side::{FILES, Files, Side, has_markers, words};
use super::{BOXES, Model};

struct Said {
    has_succeeded: bool,
    stdout: String,
    stderr: String,
}

impl Said {
    fn operation(&self) -> Option<&str> {
        let said = self.stderr.split_once("`litterbox undo ").map(|(_, rest)| &rest[..8]);
        said.or_else(|| self.stdout.split_once("\"id\": \"").map(|(_, rest)| &rest[..8]))
    }
}

fn words_of(files: &Files) -> BTreeSet<String> {
    files.values().flat_map(|text| words(text)).collect()
}

impl Model<'_> {
    fn sides(&self) -> impl Iterator<Item = &Side<'_>> {
        self.boxes.values().map(|(side, _)| side).chain([&self.host]).filter(|side| side.directory.exists())
    }

    fn crossed(&mut self, name: &str) -> &mut Crossed {
        &mut self.boxes.get_mut(name).unwrap().1
    }

    fn clones(&self, name: &str) -> Clones {
        Clones::of(self.side(name), &self.host)
    }

    /// Runs a command, and checks that each word which left a tree can be had back.
    fn litterbox(&mut self, command: &str) -> Said {
        let (before, host_git): (Vec<Files>, _) = (self.sides().map(Side::files).collect(), self.host.fingerprint());
        let mut litterbox = self.world.litterbox(&command.split_whitespace().collect::<Vec<_>>());
        let output = litterbox.current_dir(&self.host.directory).stdin(std::process::Stdio::null()).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        self.story.push(format!("litterbox {command}\n    {}", stderr.trim_end().replace('\n', "\n    ")));
        assert!(matches!(output.status.code(), Some(0 | 1)), "{}", output.status);
        assert!(!stderr.contains("cannot") || stderr.contains("cannot be merged"), "an unforeseen failure");
        assert_eq!(self.host.fingerprint(), host_git, "the host's repository has changed");
        if !command.starts_with("delete") {
            let gone = |(before, side): (&Files, &Side)| &words_of(before) - &words_of(&side.files());
            let gone: BTreeSet<String> = before.iter().zip(self.sides()).flat_map(gone).collect();
            let place = if command.starts_with("restore") { "snapshots" } else { "undo" };
            if !gone.is_empty() {
                let kept =
                    words(&self.host.sh(&format!("grep -rhao 'word-[0-9]*\\.' ~/.local/share/litterbox/{place}")));
                assert!(kept.is_superset(&gone), "lost: {:?}", &gone - &kept);
                self.count("commands whose replaced words were found");
            }
        }
        if stderr.to_lowercase().contains("nothing was")
            || stderr.contains("only host/*")
            || command.contains("--dry-run")
        {
            assert_eq!(self.sides().map(Side::files).collect::<Vec<_>>(), before, "it said that it changed nothing");
        }
        Said { has_succeeded: output.status.success(), stdout, stderr }
    }

    /// What each file without a doubtful base would be on the host after an apply.
    fn expected_on_host(&mut self, name: &str, clones: &Clones) -> BTreeMap<&'static str, Result<Content, ()>> {
        let (world, bases, mut expected) = (self.world, self.crossed(name).bases(clones), BTreeMap::new());
        for (file, base) in bases {
            let result = merged(world, &base, clones.on_host.get(file), clones.in_box.get(file));
            if result == Ok(clones.on_host.get(file).cloned()) {
                self.crossed(name).note_arrival(file, clones);
            }
            expected.insert(file, result);
        }
        self.crossed(name).learn(clones);
        expected
    }

    pub fn diff(&mut self, name: &str) {
        self.checked_diff(name);
    }

    fn checked_diff(&mut self, name: &str) -> (Clones, BTreeMap<&'static str, Result<Content, ()>>, Vec<String>) {
        let clones = self.clones(name);
        let (expected, said) = (self.expected_on_host(name, &clones), self.litterbox(&format!("diff {name} --json")));
        let report: Value = serde_json::from_str(&said.stdout).unwrap();
        let paths = report["changes"].as_array().unwrap().iter().flat_map(|it| [&it["path"], &it["renamed_from"]]);
        let pending: Vec<String> = paths.filter_map(|path| Some(path.as_str()?.to_owned())).collect();
        self.story.push(format!("    pending: {pending:?}"));
        for (file, result) in &expected {
            let is_pending = *result != Ok(clones.on_host.get(file).cloned());
            let seen = [clones.in_box.get(file), clones.on_host.get(file)].map(|text| text.map(|text| words(text)));
            assert_eq!(pending.iter().any(|path| path == file), is_pending, "whether {file} is pending, with {seen:?}");
            self.count(if is_pending { "pending paths as git has them" } else { "settled paths as git has them" });
        }
        assert_eq!(
            [&report["status"]["box_branch"], &report["status"]["host_branch"]],
            [&*clones.branch, &*clones.host_branch]
        );
        (clones, expected, pending)
    }

    pub fn apply(&mut self, name: &str, take: Option<&str>) {
        let ((clones, expected, pending), box_git) = (self.checked_diff(name), self.side(name).fingerprint());
        let flag = take.map(|side| format!("--take {side}")).unwrap_or_default();
        let said = self.litterbox(&format!("apply {name} --yes --risky {flag}"));
        let after = self.host.files();
        assert_eq!((self.side(name).files(), self.side(name).fingerprint()), (clones.in_box.clone(), box_git));
        let is_elsewhere =
            !clones.target.is_empty() && ![&clones.target, &clones.head].contains(&&self.host.sh("git rev-parse HEAD"));
        assert!(!(is_elsewhere && said.has_succeeded), "one branch was written over another");
        if said.stderr.contains("different branches") {
            assert_ne!(clones.branch, clones.host_branch);
            return self.count("applies refused across branches");
        }
        for (file, result) in expected.iter().filter(|(file, _)| !has_markers(clones.in_box.get(*file))) {
            match result {
                Ok(content) if said.has_succeeded => {
                    assert_eq!(after.get(file), content.as_ref(), "{file} on the host");
                    self.count(if after.get(file) == clones.on_host.get(file) {
                        "files left alone"
                    } else {
                        "applied files as git merges them"
                    });
                }
                Ok(_) => assert!(!said.stderr.contains(&format!("  {file}\n")), "a false conflict in {file}"),
                Err(()) => assert!(take.is_some() || !said.has_succeeded, "{file} conflicts for git"),
            }
        }
        assert!(said.has_succeeded || take.is_none(), "--take left a conflict");
        for file in FILES.into_iter().filter(|_| said.has_succeeded) {
            let is_pending = pending.iter().any(|path| path == file);
            assert!(is_pending || after.get(file) == clones.on_host.get(file), "{file} was not shown");
            match is_pending {
                true if expected.contains_key(file) => {
                    self.crossed(name).note(file, clones.in_box.get(file).cloned(), &clones)
                }
                true => self.crossed(name).doubt(file),
                false => {}
            }
        }
        if let Some(id) = said.operation().filter(|_| self.dice.below(6) == 0) {
            self.undo(id);
            assert_eq!(self.host.files(), clones.on_host, "after the undo");
        }
    }

    pub fn sync(&mut self, name: &str, flags: &str) {
        let (clones, box_git) = (self.clones(name), self.side(name).repository());
        self.expected_on_host(name, &clones);
        let (bases, memory) = (self.crossed(name).bases(&clones), self.crossed(name).clone());
        let staged = self.side(name).sh("git diff --cached");
        let staged: String = staged.lines().filter(|line| line.starts_with('+')).collect::<Vec<_>>().join("\n");
        let said = self.litterbox(&format!("sync {name} --json {flags}"));
        let (after, git_after) = (self.clones(name), self.side(name).repository());
        self.story.push(format!("    {:.7} is now {:.7}; shared: {:?}", clones.head, after.head, after.shared));
        if flags == "--dry-run" || said.stdout.is_empty() {
            assert_eq!(git_after, box_git, "the box's repository has changed");
            return self.count("syncs refused or dry");
        }
        let branches = "git for-each-ref --format='%(objectname) %(refname:lstrip=2)'";
        assert_eq!(
            self.side(name).sh(&format!("{branches} refs/host | grep -v HEAD")),
            self.host.sh(&format!("{branches} refs/heads"))
        );
        let others = |git: &str| {
            let own = format!("refs/heads/{}", clones.branch);
            git.lines()
                .filter(|line| !line.starts_with("100644") && !line.ends_with(&own))
                .collect::<Vec<_>>()
                .join("\n")
        };
        assert_eq!(others(&git_after), others(&box_git), "another branch or the stash has changed");
        assert!(
            staged.is_empty() || self.side(name).words_in_git().is_superset(&words(&staged)),
            "staged work is gone"
        );
        if after.head != clones.head {
            self.check_move(name, &clones, flags);
        }

        let is_same_branch = clones.branch == clones.host_branch;
        for (file, base) in bases.iter().filter(|(file, _)| is_same_branch && !has_markers(clones.in_box.get(*file))) {
            // An applied file that the box has committed stays in the box, even if the host drops it.
            if memory.has(file) && clones.is_committed_by(0, file) {
                continue;
            }
            match merged(self.world, base, clones.in_box.get(file), clones.on_host.get(file)) {
                Ok(content) => assert_eq!(after.in_box.get(file), content.as_ref(), "{file} in the box"),
                Err(()) => assert!(flags.contains("--take") || !said.has_succeeded, "{file} conflicts for git"),
            }
            self.count(if after.in_box.get(file) == clones.in_box.get(file) {
                "files left alone"
            } else {
                "synced files as git merges them"
            });
        }
        assert!(said.has_succeeded || !flags.contains("--take"), "--take left a conflict");
        for file in FILES {
            let is_sure =
                is_same_branch && after.shared.is_some() && said.has_succeeded && !after.is_committed_by(0, file);
            match is_sure {
                true => self.crossed(name).note(file, after.on_host.get(file).cloned(), &after),
                false => self.crossed(name).doubt(file),
            }
        }
        if let Some(id) = said.operation().filter(|_| self.dice.below(8) == 0) {
            self.undo(id);
            assert_eq!(
                (self.side(name).files(), self.side(name).sh("git rev-parse HEAD")),
                (clones.in_box, clones.head)
            );
        }
    }

    /// The branch has what a plain rebase gives, and has moved only where that cannot surprise.
    fn check_move(&mut self, name: &str, clones: &Clones, flags: &str) {
        let (Clones { head, target, .. }, copy) = (clones, self.side(name));
        assert_eq!(copy.sh("git rev-parse HEAD@{1}"), *head, "the old commit cannot be found");
        let Some(shared) = &clones.shared else { return };
        copy.sh(&format!("git merge-base --is-ancestor {target} HEAD"));
        if !flags.contains("--rebase") {
            assert_eq!(copy.sh(&format!("git rev-list --merges {target}..{head}")), "", "a merge was rewritten");
            let [own, unpushed] =
                ["", "--not --remotes"].map(|it| copy.sh(&format!("git rev-list {target}..{head} {it}")));
            assert_eq!(own, unpushed, "pushed commits were rewritten");
        }
        let rebase = format!(
            "rm -rf ~/plain; git clone -q --shared . ~/plain; cd ~/plain; git checkout -q --detach {head} &&
             git rebase -q --rebase-merges --onto {target} {shared} && git rev-parse HEAD^{{tree}}"
        );
        if let (true, tree) = copy.try_sh(&rebase)
            && !clones.has_squash
        {
            assert_eq!(copy.sh("git rev-parse HEAD^{tree}"), tree, "the branch differs from git's rebase");
            self.count("branches as git rebases them");
        }
    }

    pub fn bring_commits(&mut self, name: &str) {
        let before = self.host.files();
        assert!(self.litterbox(&format!("apply {name} --commits --yes --risky")).has_succeeded);
        self.host.sh(&format!("git cat-file -e {}", self.side(name).sh("git rev-parse HEAD")));
        assert_eq!(self.host.files(), before);
    }

    fn undo(&mut self, id: &str) {
        assert!(self.litterbox(&format!("undo {id} --yes")).has_succeeded);
        BOXES.iter().for_each(|name| self.crossed(name).doubt_all());
        self.count("operations undone at once");
    }

    pub fn undo_any(&mut self) {
        let listed: Value = serde_json::from_str(&self.litterbox("undo --list --json").stdout).unwrap();
        if let Some(operation) = listed.get(self.dice.below(4) as usize) {
            self.litterbox(&format!("undo {} --yes", operation["id"].as_str().unwrap()));
            self.crossed(operation["box"].as_str().unwrap()).doubt_all();
        }
    }

    pub fn copy(&mut self, name: &str, from: &str, to: &str, is_outward: bool) {
        let (source, target) = if is_outward { (name, "host") } else { ("host", name) };
        self.side(source).drop_markers();
        let (content, before) = (self.side(source).files().get(from).cloned(), self.side(target).files());
        let said = self.litterbox(&if is_outward {
            format!("cp {name}:{from} {to}")
        } else {
            format!("cp {from} {name}:{to}")
        });
        assert_eq!(said.has_succeeded, content.is_some());
        assert!(content.is_none() || self.side(target).files().get(to) == content.as_ref());
        // Lines of another file would make the ways of merging disagree.
        if let Some(id) = said.operation().filter(|_| from != to) {
            assert!(self.litterbox(&format!("undo {id} --yes")).has_succeeded);
            assert_eq!(self.side(target).files(), before);
        }
    }

    pub fn save_or_restore(&mut self, name: &str, command: &str) {
        let tags = self.litterbox(&format!("snapshots {name}")).stdout;
        let (tag, before) = (tags.lines().nth(1).and_then(|line| line.split(' ').next()), self.side(name).files());
        if let ("restore", Some(tag)) = (command, tag) {
            assert!(self.litterbox(&format!("restore {name} {tag}")).has_succeeded);
            return self.crossed(name).doubt_all();
        }
        assert!(self.litterbox(&format!("{} {name}", command.replace("restore", "snapshot"))).has_succeeded);
        assert_eq!(self.side(name).files(), before);
    }

    /// `delete` refuses to drop pending work, and an apply can be undone without its box.
    pub fn delete_and_undo(&mut self) {
        self.side("a").edit("f0", 0, "word-1000000.");
        assert!(self.litterbox("delete a").stderr.contains("unapplied changes:\n"));
        let before = self.host.files();
        self.litterbox("diff a");
        let applied = self.litterbox("apply a f0 --yes --risky --take box");
        assert!(self.litterbox("delete a --yes --home").has_succeeded);
        self.undo(applied.operation().unwrap());
        assert_eq!(self.host.files(), before);
        assert!(self.litterbox("delete b --yes --home").has_succeeded);
    }
}
