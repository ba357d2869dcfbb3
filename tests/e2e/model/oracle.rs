//! What plain git says of two clones.

use std::collections::BTreeMap;

use super::side::{FILES, Files, Side};
use crate::support::World;

/// A file's content. `None` if it does not exist.
pub type Content = Option<String>;

/// git has no word for uncommitted files that have crossed, so the test remembers them. A path that is not listed
/// has its commit's content as its base. With them goes the branch that the box was last seen on, and the files that the
/// host got by other ways than `apply`, each with its base before that if it was known.
#[derive(Default, Clone)]
pub struct Crossed(BTreeMap<&'static str, Memory>, String, BTreeMap<&'static str, Option<Content>>);

#[derive(Clone)]
enum Memory {
    /// What both sides had, and what their shared commit had then.
    Known([Content; 2]),
    /// Commits have met a file that crossed. Until both sides agree on it again, only its words are checked.
    Doubtful,
}

/// How two clones stand.
pub struct Clones {
    pub branch: String,
    pub host_branch: String,
    pub head: String,
    /// The host's branch of the same name. Empty if it has none.
    pub target: String,
    /// Their newest shared commit, if it is the same with and without what the host has fetched.
    pub shared: Option<String>,
    at_shared: Files,
    pub in_box: Files,
    pub on_host: Files,
    /// The paths that the commits of the box, and those that the host has made or dropped, have changed since.
    pub committed_by: [Vec<String>; 2],
    /// Whether any of the box's commits has reached the host in another.
    pub has_squash: bool,
}

impl Clones {
    pub fn of(copy: &Side, host: &Side) -> Self {
        let script = format!(
            r#"host() {{ git -C {0} "$@"; }}
            read _ branch <.git/HEAD; read _ other <{0}/.git/HEAD; branch=${{branch#refs/heads/}}
            head=$(git rev-parse HEAD); own=$(host rev-list --walk-reflogs refs/heads/$branch --); set -- $own; target=$1
            printf '%s\n' $branch ${{other#refs/heads/}} $head $target
            [ -n "$target" ] || exit 0
            [ $head != $target ] || {{ printf '%s\n\n\n0' $head; exit; }}
            more=$(host rev-parse --revs-only HEAD $branch@{{upstream}})
            export GIT_ALTERNATE_OBJECT_DIRECTORIES={0}/.git/objects
            shared=$(git merge-base --all HEAD $own)
            [ "$shared" = "$(git merge-base HEAD $own $more)" ] || exit 0
            echo $shared
            for tip in $head $target; do
                [ $tip = "$shared" ] || printf '%s ' $(git log -m --raw --no-renames --no-abbrev --format= $shared...$tip)
                echo
            done
            case $shared in $head | $target) echo 0 ;; *) git cherry $target HEAD | grep -c ^- ;; esac"#,
            host.directory.display()
        );
        let printed = copy.try_sh(&script).1;
        let mut lines = printed.lines().map(str::to_owned);
        let [branch, host_branch, head, target, shared, mine, theirs, same] =
            std::array::from_fn(|_| lines.next().unwrap_or_default());
        // Each is a blob and a path.
        let versions = [&mine, &theirs].map(|all| {
            all.split_whitespace()
                .collect::<Vec<_>>()
                .chunks(6)
                .map(|fields| (fields[3], fields[5]))
                .collect::<Vec<_>>()
        });
        let shared = Some(shared).filter(|shared| !shared.is_empty());
        Self {
            at_shared: shared.as_ref().map(|shared| copy.committed(shared)).unwrap_or_default(),
            in_box: copy.files(),
            on_host: host.files(),
            has_squash: same != "0" || versions[0].iter().any(|version| versions[1].contains(version)),
            committed_by: versions.map(|all| all.iter().map(|(_, path)| (*path).to_owned()).collect()),
            branch,
            host_branch,
            head,
            target,
            shared,
        }
    }

    pub fn is_committed_by(&self, side: usize, file: &str) -> bool {
        self.committed_by[side].iter().any(|path| path == file)
    }
}

impl Crossed {
    pub fn doubt(&mut self, file: &'static str) {
        self.0.insert(file, Memory::Doubtful);
    }

    pub fn doubt_all(&mut self) {
        FILES.into_iter().for_each(|file| self.doubt(file));
    }

    pub fn has(&self, file: &str) -> bool {
        self.0.contains_key(file)
    }

    /// The base of each file for which git and this memory leave no doubt.
    pub fn bases(&mut self, clones: &Clones) -> BTreeMap<&'static str, Content> {
        let (mut bases, has_switched) =
            (BTreeMap::new(), std::mem::replace(&mut self.1, clones.branch.clone()) != clones.branch);
        for file in FILES {
            let (committed, is_new_on_host) = (clones.at_shared.get(file).cloned(), clones.is_committed_by(1, file));
            let on_host = clones.on_host.get(file).cloned();
            if let Some(Memory::Known([content, then])) =
                self.0.get(file).cloned().filter(|_| self.2.contains_key(file))
            {
                match self.2[file].clone() {
                    _ if content == on_host => {}
                    // The host has taken it back, so it is the box's work again.
                    Some(before) if before == on_host && then == committed => self.note(file, before, clones),
                    Some(_) => {}
                    None => self.doubt(file),
                }
            }
            match self.0.get(file) {
                known if has_switched && (known.is_some() || clones.is_committed_by(0, file)) => self.doubt(file),
                _ if clones.shared.is_none() || (clones.has_squash && clones.is_committed_by(0, file)) => {
                    self.doubt(file)
                }
                None => _ = bases.insert(file, committed),
                Some(Memory::Known([content, then])) if *then == committed && !is_new_on_host => {
                    bases.insert(file, content.clone());
                }
                Some(_) => self.doubt(file),
            }
        }
        bases
    }

    /// For after a command that has compared the two sides.
    pub fn learn(&mut self, clones: &Clones) {
        for file in FILES
            .into_iter()
            .filter(|file| clones.shared.is_some() && clones.in_box.get(file) == clones.on_host.get(file))
        {
            self.note_arrival(file, clones);
        }
    }

    /// For a file whose change the host turns out to have.
    pub fn note_arrival(&mut self, file: &'static str, clones: &Clones) {
        let before = match self.0.get(file) {
            None => Some(clones.at_shared.get(file).cloned()),
            Some(Memory::Known([content, _])) => Some(content.clone()),
            Some(Memory::Doubtful) => None,
        };
        let (now, earlier) = (clones.in_box.get(file).cloned(), self.2.get(file).cloned());
        self.note(file, now.clone(), clones);
        self.2.extend(if before == Some(now) { earlier } else { Some(before) }.map(|before| (file, before)));
    }

    pub fn note(&mut self, file: &'static str, base: Content, clones: &Clones) {
        self.2.remove(file);
        match clones.at_shared.get(file).cloned() {
            committed if committed == base => self.0.remove(file),
            committed => self.0.insert(file, Memory::Known([base, committed])),
        };
    }
}

/// What git makes of two edits. An error if they conflict.
pub fn merged(world: &World, base: &Content, ours: Option<&String>, theirs: Option<&String>) -> Result<Content, ()> {
    if ours == theirs || theirs == base.as_ref() {
        return Ok(ours.cloned());
    }
    if ours == base.as_ref() {
        return Ok(theirs.cloned());
    }
    let texts = [ours.ok_or(())?, base.as_ref().ok_or(())?, theirs.ok_or(())?];
    let files = [0, 1, 2].map(|side| world.write(format!("merging/{side}"), texts[side]));
    let output = world.command("git").args(["merge-file", "--stdout"]).args(files).output().unwrap();
    if output.status.success() { Ok(Some(String::from_utf8(output.stdout).unwrap())) } else { Err(()) }
}
