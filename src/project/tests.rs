use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::definition::project::{Mode, Project};
use crate::host::file;

struct Sides {
    _home: tempfile::TempDir,
    paths: Paths,
    host: PathBuf,
    copy: PathBuf,
}

impl Sides {
    fn new(fill: impl FnOnce(&Path)) -> Self {
        let home = tempfile::tempdir().unwrap();
        let (paths, host, name) = (Paths::beneath(home.path()), home.path().join("project"), "a".parse().unwrap());
        fs::create_dir(&host).unwrap();
        fill(&host);
        let project: Project =
            serde_json::from_value(serde_json::json!({"path": host, "include": ["local/listed"]})).unwrap();
        create(&paths, &name, &project, &Git::of_box(&paths, &name, &host).unwrap()).unwrap();
        Self { copy: paths.private_copy(&name), _home: home, paths, host }
    }

    fn sync(&self, review: &Review) -> sync::Synced {
        let (project, source) = (Project::new(self.host.clone(), Mode::Review), sync::Source::WorkingFiles);
        review.sync_files(&sync::Request { project, source, take: None, is_dry_run: false, moves: Vec::new() }).unwrap()
    }

    fn review(&self) -> Review {
        Review::open(&self.paths, &"a".parse().unwrap()).unwrap()
    }
}

/// Makes way for `path`, whatever stands there or above it.
fn clear(root: &Path, path: impl AsRef<Path>) -> PathBuf {
    let mut at = root.to_owned();
    for part in path.as_ref() {
        if !at.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            let _ = fs::remove_file(&at);
            fs::create_dir(&at).unwrap();
        }
        at.push(part);
    }
    file::remove_if_present(&at).unwrap();
    at
}

fn put(root: &Path, path: &str, content: &str) {
    fs::write(clear(root, path), content).unwrap();
}

fn files(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(root).unwrap().map(Result::unwrap) {
        let (name, found) = (PathBuf::from(entry.file_name()), entry.metadata().unwrap());
        if found.is_dir() {
            all.extend(files(&entry.path()).into_iter().map(|(path, file)| (name.join(path), file)));
        } else {
            let target = fs::read_link(entry.path()).map(|target| bytes_of(&target).to_vec());
            all.insert(name, (found.permissions().mode(), target.or_else(|_| fs::read(entry.path())).unwrap()));
        }
    }
    all
}

type Edit = (Vec<&'static [u8]>, u8, Vec<u8>);

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let path = prop::collection::vec(prop::sample::select(vec![&b"a"[..], b"a.b", b"b c", b"\xff\n"]), 1..4);
    prop::collection::vec((path, 0..4u8, prop::collection::vec(prop::sample::select(b"x\r\n\0".to_vec()), 0..6)), 0..10)
}

fn edit(root: &Path, edits: &[Edit]) {
    for (parts, action, content) in edits {
        let path = clear(root, path_of(&parts.join(&b'/')));
        match action {
            0 => {}
            1 => symlink("../a", path).unwrap(),
            _ => {
                fs::write(&path, content).unwrap();
                fs::set_permissions(&path, fs::Permissions::from_mode(if *action == 2 { 0o644 } else { 0o755 }))
                    .unwrap();
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn apply_makes_the_trees_equal_and_undo_restores_the_hosts(start in edits(), in_box in edits(), on_host in edits()) {
        let sides = Sides::new(|host| edit(host, &start));
        let (original, review) = (files(&sides.host), sides.review());
        edit(&sides.copy, &in_box);
        let record = review.capture(&[]).unwrap();
        let applied = review.apply(&record.changes, &Taken::new()).unwrap();
        prop_assert_eq!(files(&sides.host), files(&sides.copy));
        prop_assert!(review.capture(&[]).unwrap().changes.is_empty());
        if let Some(id) = applied.id {
            review.save_record(&Record::default(), &[]).unwrap();
            undo::reverse_here(&sides.paths, &id).unwrap();
            prop_assert_eq!(files(&sides.host), original);
            prop_assert_eq!(&review.capture(&[]).unwrap(), &record);
            review.apply(&record.changes, &Taken::new()).unwrap();
        }
        edit(&sides.host, &on_host);
        prop_assert!(sides.sync(&review).conflicts.is_empty());
        prop_assert_eq!(files(&sides.copy), files(&sides.host));
        prop_assert!(!review.host_is_ahead().unwrap());
    }
}

#[test]
fn edits_on_both_sides_merge_or_change_nothing() {
    let sides = Sides::new(|host| ["a", "b"].iter().for_each(|name| put(host, name, "1\r\n2\r\n3\r\n4\r\n5")));
    let review = sides.review();
    put(&sides.host, "a", "host\r\n2\r\n3\r\n4\r\n5");
    put(&sides.copy, "a", "1\r\n2\r\n3\r\n4\r\nbox");
    put(&sides.host, "b", "host");
    put(&sides.copy, "b", "box");
    let (before, record) = (files(&sides.host), review.capture(&[]).unwrap());
    assert!(review.apply(&record.changes, &Taken::new()).unwrap_err().cause.ends_with(":\n  b"));
    assert_eq!(files(&sides.host), before);
    put(&sides.copy, "a", "written after the record");
    review.apply(&record.changes[..1], &Taken::new()).unwrap();
    assert_eq!(fs::read(sides.host.join("a")).unwrap(), b"host\r\n2\r\n3\r\n4\r\nbox");
}

#[test]
fn ignored_files_and_repositories_stay_on_their_side() {
    let sides = Sides::new(|host| {
        put(host, ".gitignore", "\u{feff}.env\r\nlocal/\r\n");
        ["local/listed", "local/other", ".env", "half/HEAD"].iter().for_each(|path| put(host, path, "host"));
    });
    assert!(
        sides.copy.join("local/listed").exists()
            && !sides.copy.join("local/other").exists()
            && !sides.copy.join(".env").exists()
    );
    put(&sides.copy, ".gitignore", "");
    for path in ["local/listed", "x/.env", "x/.GiT/config", "x/.git./config", "half/objects/x", "half/config"] {
        put(&sides.copy, path, "box");
    }
    let record = sides.review().capture(&[]).unwrap();
    assert_eq!(record.changes.iter().map(|change| &*change.path).collect::<Vec<_>>(), [Path::new(".gitignore")]);
    assert_eq!(record.held_back.len(), 6);
}

#[test]
fn a_file_that_the_host_ignores_later_stops_crossing_both_ways() {
    let sides =
        Sides::new(|host| ["local.conf", "other.conf", ".hg/hgrc"].iter().for_each(|path| put(host, path, "sample")));
    let review = sides.review();
    put(&sides.copy, "other.conf", "box");
    review.save_record(&review.capture(&[]).unwrap(), &[]).unwrap();
    put(&sides.host, ".gitignore", "*.conf");
    put(&sides.host, "local.conf", "secret");
    assert_eq!(sides.sync(&review).done.changed.len(), 1);
    assert!(fs::read(sides.copy.join("local.conf")).unwrap() == b"sample" && !sides.copy.join(".hg").exists());
    assert!(
        review.saved_record().unwrap().unwrap().changes.is_empty() && review.capture(&[]).unwrap().changes.is_empty()
    );
}

#[test]
fn the_undo_history_drops_its_oldest_to_stay_within_its_size_and_keeps_its_newest() {
    let sides = Sides::new(|host| put(host, "a", "first"));
    let review = sides.review();
    for round in 0..4 {
        put(&sides.copy, "a", &round.to_string().repeat(100_000));
        review.apply(&review.capture(&[]).unwrap().changes, &Taken::new()).unwrap();
    }
    let ids = |all: Vec<undo::Operation>| all.into_iter().map(|operation| operation.id).collect::<Vec<_>>();
    let (all, one) = (ids(undo::list(&sides.paths).unwrap()), undo::list(&sides.paths).unwrap()[0].bytes());
    assert_eq!(ids(undo::expire(&sides.paths, one * 2 + 1000).unwrap()), all[2..]);
    assert_eq!(ids(undo::expire(&sides.paths, 0).unwrap()), all[1..2]);
    assert_eq!(file::names_in(&sides.paths.data.join("undo")).unwrap(), all[..1]);
    undo::reverse_here(&sides.paths, &all[0]).unwrap();
    assert_eq!(fs::read(sides.host.join("a")).unwrap()[0], b'2');
}
