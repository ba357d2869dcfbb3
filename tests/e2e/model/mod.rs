//! Random work on the host and in two boxes, mixed with every command of the review gate.
//!
//! Plain git says what each command should do. Each edit writes a word that occurs nowhere else, so that any loss shows.

mod checks;
mod oracle;
mod side;

use std::collections::BTreeMap;

use oracle::Crossed;
use side::Side;

use crate::support::killing::setting;
use crate::support::{BASE_IMAGE, World};

const STEPS_IN_A_ROUND: u64 = 500;
const BOXES: [&str; 2] = ["a", "b"];

/// Each with its weight. `$BRANCH` is any of three, and a conflict is given up.
const HABITS: &[(u64, &str)] = &[
    (16, "git add -A && git commit -qm work"),
    (2, "git add $FILE"),
    (1, "git commit -qm part"),
    (1, "git commit -qa --amend -m amended"),
    (5, "git push -qu origin HEAD"),
    (2, "git fetch -q"),
    (5, "git pull -q --rebase --autostash || git rebase --abort"),
    (2, "git pull -q --no-rebase --no-edit || git merge --abort"),
    (2, "git revert --no-edit HEAD || git revert --abort"),
    (2, "git switch -q $BRANCH || git switch -qc $BRANCH"),
    (9, "git switch -q main || git switch -qf main"),
    (1, "git rebase -q main || git rebase --abort"),
    (1, "git merge -q --no-edit $BRANCH || git merge --abort"),
    (2, "git stash -qu"),
    (2, "git stash pop -q"),
    (2, "git reset -q --hard && git clean -qfd"),
    (1, "git reset -q --hard HEAD~"),
    (2, "git fetch -q && git reset -q --hard @{upstream}"),
];
/// What the host does with the branches that `apply --commits` has brought.
const TAKING: [&str; 3] = [
    "git merge -q --no-edit $THEIRS || git merge --abort",
    "git merge -q --squash $THEIRS && git commit -qm squashed",
    "git cherry-pick $THEIRS || git cherry-pick --abort",
];

struct Dice {
    seed: u64,
    rolls: u64,
}

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.rolls += 1;
        let hash = blake3::hash(format!("{} {}", self.seed, self.rolls).as_bytes());
        u64::from_le_bytes(*hash.as_bytes().first_chunk().unwrap()) % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }
}

struct Model<'a> {
    world: &'a World,
    dice: Dice,
    host: Side<'a>,
    boxes: BTreeMap<&'static str, (Side<'a>, Crossed)>,
    /// What was done so far, for a failure.
    story: Vec<String>,
    tally: &'a mut BTreeMap<&'static str, u64>,
}

impl<'a> Model<'a> {
    fn new(world: &'a World, seed: u64, tally: &'a mut BTreeMap<&'static str, u64>) -> Self {
        world.write(".gitconfig", "[user]\nname = T\nemail = t@example.test\n[gc]\nauto = 0\n[core]\nfsync = none\n");
        world
            .host_sh("git init -q --bare -b main origin; git init -q -b main p; git -C p remote add origin ~/origin")
            .ok();
        let host = Side::new(world, world.home().join("p"));
        side::FILES.iter().for_each(|file| host.edit(file, 0, "first"));
        host.sh("git add -A && git commit -qm first && git push -qu origin main");
        let start = |name: &'static str| {
            world.define(name, &format!("image: {BASE_IMAGE}\nproject: {{path: ~/p}}"));
            world.sh(name, "true").ok();
            let copy = world.home().join(format!(".local/share/litterbox/projects/{name}/tree"));
            (name, (Side::new(world, copy), Crossed::default()))
        };
        Self { world, dice: Dice { seed, rolls: 0 }, host, boxes: BOXES.map(start).into(), story: Vec::new(), tally }
    }

    fn side(&self, name: &str) -> &Side<'a> {
        self.boxes.get(name).map_or(&self.host, |(side, _)| side)
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    fn step(&mut self, number: u64) {
        let (who, name, file) =
            (self.dice.pick(&["host", "a", "b"]), self.dice.pick(&BOXES), self.dice.pick(&side::FILES));
        match self.dice.below(1000) {
            0..440 => {
                let slot = self.dice.below(side::SLOTS);
                self.story.push(format!("{who}: {file} gets word-{number}. in slot {slot}"));
                self.side(who).edit(file, slot, &format!("word-{number}."));
            }
            440..455 => self.git(who, &format!("rm -f {file}")),
            455..838 => {
                let mut roll = self.dice.below(HABITS.iter().map(|(weight, _)| weight).sum());
                let habit =
                    HABITS.iter().find(|(weight, _)| roll.checked_sub(*weight).map(|left| roll = left).is_none());
                let branch = self.dice.pick(&["main", "one", "two"]);
                self.git(who, &habit.unwrap().1.replace("$BRANCH", branch).replace("$FILE", file));
            }
            838..840 => self.git(name, "origin=$(git remote get-url origin); rm -rf .git *; git clone -q $origin ."),
            840..850 => {
                self.bring_commits(name);
                let theirs = format!("litterbox/{name}/{}", self.side(name).sh("git branch --show-current"));
                let taking = self.dice.pick(&TAKING).replace("$THEIRS", &theirs);
                self.git("host", &taking);
            }
            850..875 => self.diff(name),
            875..920 => {
                let take = self.dice.pick(&[None, None, None, Some("host"), Some("box")]);
                self.apply(name, take);
            }
            920..980 => {
                let flags = ["", "", "", "--dry-run", "--rebase", "--rebase --take host", "--take host", "--take box"];
                let flags = self.dice.pick(&flags);
                self.sync(name, flags);
            }
            980..989 => self.undo_any(),
            989..999 => {
                let (other, is_outward) = (self.dice.pick(&side::FILES), self.dice.below(2) == 0);
                self.copy(name, file, if is_outward { file } else { other }, is_outward);
            }
            _ => {
                let command = self.dice.pick(&["snapshot", "restore", "restore", "build"]);
                self.save_or_restore(name, command);
            }
        }
    }

    fn git(&mut self, who: &str, script: &str) {
        self.story.push(format!("{who}: {script}"));
        self.side(who).drop_markers();
        let (has_succeeded, _) = self.side(who).try_sh(script);
        if !has_succeeded || script.contains("autostash") {
            self.side(who).sh("[ -z \"$(git ls-files --unmerged)\" ] || git reset -q --hard");
        }
        if script.contains("git clone") {
            self.boxes.get_mut(who).unwrap().1.doubt_all();
        }
    }
}

impl Drop for Model<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("LITTERBOX_TEST_SEED={} LITTERBOX_TEST_ROUNDS=1\n{}", self.dice.seed, self.story.join("\n"));
            for (name, side) in self.boxes.iter().map(|(name, (side, _))| (*name, side)).chain([("host", &self.host)]) {
                eprintln!(
                    "== {name}\n{}",
                    side.try_sh(
                        "git status -sb; git log --graph --oneline --decorate --all -20 --name-status; git reflog -12"
                    )
                    .1
                );
            }
        }
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_private_copy_agrees_with_git_and_loses_nothing() {
    let (first, mut tally) = (setting("LITTERBOX_TEST_SEED"), BTreeMap::new());
    for seed in first..first + setting("LITTERBOX_TEST_ROUNDS") {
        let world = World::new();
        let mut model = Model::new(&world, seed, &mut tally);
        (0..STEPS_IN_A_ROUND).for_each(|number| model.step(number));
        model.delete_and_undo();
        drop(model);
        *tally.entry("steps").or_default() += STEPS_IN_A_ROUND;
        println!("after seed {seed}: {tally:?}");
    }
    for checked in
        ["pending paths as git has them", "applied files as git merges them", "synced files as git merges them"]
    {
        assert!(tally.contains_key(checked), "no {checked} in {tally:?}");
    }
}
