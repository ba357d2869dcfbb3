//! Nothing is lost: `undo`, `cp`, operations at the same time, and damaged records.

use std::fs;
use std::io::Write;

use crate::support::project::Project;
use crate::support::{BUSYBOX_IMAGE, Run};

const DATA: &str = "~/.local/share/litterbox";

fn small_project(script: &str) -> Project {
    Project::with(script, &format!("image: {BUSYBOX_IMAGE}\nproject: {{path: ~/p}}"))
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn undo_goes_back_step_by_step_after_a_restore_and_without_the_box() {
    let project = small_project("echo only-copy >thesis; head -c 5M /dev/urandom >large; cp large ~/large");
    project.inside("echo clobbered >thesis; echo small >large");
    project.run("apply b --yes --risky").ok();
    project.run("snapshot b s").ok();
    project.inside("echo 2 >second");
    project.run("apply b --yes").ok();
    project.run("restore b s").ok();
    project.run("undo").fails().says("  second").says("--yes");
    project.run("apply b --undo").ok();
    assert_eq!(project.host("ls | xargs"), "f large thesis");

    project.inside("echo work >wip");
    project.run("diff b").ok();
    project.run("apply b --yes").ok();
    project.host("rm wip");
    project.run("sync b").ok();
    project.inside("test ! -e wip");
    project.run("delete b --yes --home").ok();
    let said = project.run("undo --yes").says("That place is gone").stderr.clone();
    assert_eq!(
        project.host(&format!("cat {}/wip", said.trim_end().trim_end_matches('.').rsplit(' ').next().unwrap())),
        "work"
    );
    project.run("undo --yes").ok();
    project.run("undo --yes").ok();
    assert_eq!(project.host("cmp large ~/large; cat thesis"), "only-copy");
    project.run("undo --yes").fails().says("nothing to undo");

    let last = project.run("undo --list --json").json()[0]["id"].as_str().unwrap().to_owned();
    project.world.run(&["undo", &last, "--yes"]).ok();
    assert_eq!(project.host("cat thesis"), "clobbered");
    project.run("undo ../x").fails().says("no operation");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_undo_keeps_later_edits_or_changes_nothing_and_gives_the_old_files() {
    let project = small_project("");
    project.inside("sed -i 1s/1/box/ f");
    project.run("apply b --yes").ok();
    project.host("sed -i 's/box/later/; s/20/kept/' f");
    project.run("undo --yes").fails().says("nothing was changed").says("recovered");
    assert_eq!(project.host(&format!("head -qn 1 f {DATA}/recovered/*/f; sed -i s/later/box/ f")), "later\n1");
    project.run("undo --yes").ok();
    assert_eq!((project.host("sed -n '1p;$p' f"), project.pending()), ("1\nkept".into(), "f".into()));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn prune_and_list_know_the_undo_history_and_what_cancelled_commands_left() {
    let project = small_project("head -c 1M /dev/urandom >large");
    project.inside("rm large");
    project.run("apply b --yes").ok();
    let listed = project.run("list --size --json").json();
    assert!(["bytes", "undo_bytes"].iter().all(|it| listed[0][it].as_u64().unwrap() > 1 << 20), "{listed}");
    project.host(&format!("mkdir -p {DATA}/scratch/left/deep"));
    assert_eq!(project.run("prune --json").json()["leftovers"], 1);
    project.run("undo --yes").ok();
    project.host("test -s large");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn two_boxes_apply_at_once() {
    let project = small_project("for name in $(seq 100); do echo a$name >a$name; echo b$name >b$name; done");
    project.world.define("a", &format!("image: {BUSYBOX_IMAGE}\nproject: {{path: ~/p}}"));
    for (name, line) in [("a", 1), ("b", 20)] {
        let edit = format!("for file in {name}*; do echo more >>$file; done; sed -i {line}s/.*/{name}/ f");
        project.world.script(name, &edit).current_dir(project.world.home().join("p")).run().ok();
    }
    let both = ["a", "b"].map(|name| project.world.litterbox(&["apply", name, "--yes"]).start());
    both.into_iter().for_each(|apply| drop(apply.finish().ok()));
    let wrong = r#"for file in a* b*; do [ "$(xargs <$file)" = "$file more" ] || echo $file; done"#;
    assert_eq!(project.host(&format!("{wrong}; sed -n '1p;$p' f")), "a\nb");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn lines_written_during_an_apply_or_a_sync_are_kept() {
    let project = small_project("");
    let copy = project.world.home().join(".local/share/litterbox/projects/b/tree");
    let host = project.world.home().join("p");
    for (command, from, to) in [("apply b --yes", &copy, &host), ("sync b", &host, &copy)] {
        let (is_over, file) = (std::sync::atomic::AtomicBool::new(false), to.join("f"));
        let written = std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let lines =
                    (0..).take_while(|_| !is_over.load(std::sync::atomic::Ordering::Relaxed)).inspect(|number| {
                        let line = format!("{command} {number}\n");
                        fs::File::options().append(true).open(&file).unwrap().write_all(line.as_bytes()).unwrap();
                        std::thread::sleep(std::time::Duration::from_micros(500 << (number % 8)));
                    });
                lines.count()
            });
            for round in 0..40 {
                project.host(&format!("sed -i '1s/.*/round {round}/' {}/f", from.display()));
                project.run("diff b");
                project.run(command);
            }
            is_over.store(true, std::sync::atomic::Ordering::Relaxed);
            writer.join().unwrap()
        });
        let kept = project.host(&format!("cat {}/*f | grep '^{command} ' | sort -u | wc -l", to.display()));
        assert_eq!(kept, written.to_string(), "{command}");
        project.run("sync b --take host").ok();
    }

    let open = fs::File::options().append(true).open(host.join("f")).unwrap();
    project.inside("sed -i '2s/.*/box/' f");
    project.run("diff b").ok();
    project.run("apply b --yes").fails().says("open for writing");
    drop(open);
    project.run("apply b --yes").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn cp_goes_both_ways_names_risks_follows_no_link_and_can_be_undone() {
    let project =
        small_project("echo secret >.env; chmod 600 .env; echo mine >~/wheel; echo key >~/key; ln -s ~/key lure");
    project.run("cp .env b:").ok();
    project.run("cp .env b:~/conf/").ok();
    assert_eq!(project.inside("stat -c %a .env; cat .env ~/conf/.env"), "600\nsecret\nsecret");
    project.run("cp lure b:stolen").fails().says("is a link, which");
    project.run("cp .env b:/etc/x").fails().says("neither in the project nor in the home");
    project.run("cp f g").fails().says("exactly one");

    let home = project.world.home().display();
    project.inside(&format!(
        "mkdir -p dist/.git /tmp/out; echo built | tee dist/wheel dist/.envrc dist/.git/config /tmp/out/log >/dev/null
        ln -s {home}/key dist/link; ln -s {home}/key /tmp/out/link; ln -s {home} away"
    ));
    project.run("cp b:dist/wheel ../wheel").says("undo").ok();
    assert_eq!(project.host("cat ~/wheel; litterbox undo --yes; cat ~/wheel"), "built\nmine");
    project.run("cp b:dist .").says("dist/.envrc: your shell").says("(a link): dist/link").says(".git").ok();
    project.run("cp b:/tmp/out ../logs").says("(a link)").ok();
    assert_eq!(project.host("find dist ../logs ! -type d | sort | xargs"), "../logs/log dist/.envrc dist/wheel");
    for path in ["dist/link", "away/key", "/tmp/out/link", "dist/.git/config", "missing"] {
        project.run(&format!("cp b:{path} taken")).fails();
    }
    project.run("cp b:dist/wheel lure").fails().says("is a link, which");
    project.run("cp b:dist/wheel ../.ssh/authorized_keys").says("among your keys");
    assert_eq!(project.host("cat ~/key; ls -d taken ~/.ssh 2>/dev/null || true"), "key");

    let closed = "umask 77; mkdir closed; echo root >closed/file";
    project.world.run(&["enter", "b", "--root", "-w", &format!("{home}/p"), "--", "sh", "-c", closed]).ok();
    project.run("cp b:closed ../closed").ok();
    project.run("cp f b:closed/file").ok();
    project.run("undo --yes").ok();
    assert_eq!(project.host("litterbox cp b:closed/file ~/again; cat ~/closed/file ~/again"), "root\nroot");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn damage_is_named_and_the_work_still_comes_out() {
    for (file, command) in
        [("manifest", "diff b"), ("pack", "diff b"), ("origin", "diff b"), ("record", "apply b --yes")]
    {
        let project = Project::new("");
        project.inside("echo commit >c; git add c; git commit -qm c; echo work >>f");
        project.host(&format!("echo damaged >{DATA}/projects/b/{file}"));
        project.run(command).fails().says(&format!("projects/b/{file} is damaged"));
        project.run("stop b").ok();
        project.run("list").ok();
        project.run("apply b --commits --yes").ok();
        project.run("cp b:. ../rescued").ok();
        assert_eq!(project.host("tail -1 ../rescued/f; git show litterbox/b/main:c"), "work\ncommit");
        project.run("delete b").fails();
        let container = project.world.container("b");
        project.host(&format!("echo damaged >{DATA}/boxes/b/container.json"));
        project.run("delete b --yes").ok();
        project.world.host_sh(&format!("podman container exists {container}")).exits(1);
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn cp_reaches_no_settings_and_follows_no_link_that_a_box_could_plant() {
    let project =
        small_project("mkdir ~/shared ~/closed; echo key >~/key; ln -s ~/key ~/shared/lure; chmod 555 ~/closed");
    project.inside("mkdir -p ~/.config/litterbox/boxes; echo mine | tee ~/.config/litterbox/boxes/b.yaml ~/report");
    project.run("cp b:~/.config ..").says("Litterbox's own files").says("Copied 0 files");
    project.run("cp ../shared/lure b:got").fails().says("is a link");
    project.run("cp b:~/report ../shared/lure").fails().says("is a link");
    project.run("cp b:~/report ../closed/").fails().says("Permission denied");

    project.run("cp b:~/report ../shared/report").ok();
    project.host("mv ~/shared ~/elsewhere; ln -s elsewhere ~/shared");
    project.run("undo --yes").says("That place is gone");
    assert_eq!(project.host("cat ~/key ~/elsewhere/report"), "key\nmine");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_apply_that_fails_keeps_the_undo_of_a_file_that_was_edited_meanwhile() {
    let project =
        small_project("mkdir z; for name in z/z $(seq -f m%g 400); do echo old >$name; done; echo only-copy >a");
    project.inside("for name in a m* z/z; do echo box >$name; done");
    project.host("chmod 555 z");
    let (file, mut apply) =
        (project.world.home().join("p/a"), project.world.litterbox(&["apply", "b", "--yes"]).start());
    while fs::read(&file).unwrap() != b"box\n" {
        assert!(!apply.has_ended(), "{}", apply.finish());
    }
    let open = fs::File::options().append(true).open(&file).unwrap();
    apply.finish().fails().says("except a, edited meanwhile");
    drop(open);
    project.run("undo --yes").ok();
    assert_eq!(project.host("cat a m* | uniq"), "only-copy\nold");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_private_directory_stays_private_and_a_restored_copy_knows_what_was_applied() {
    let project = small_project("mkdir -m 700 private; echo x >private/x");
    project.inside("rm -r private; echo one >>f");
    project.run("snapshot b s").ok();
    project.run("apply b --yes").ok();
    project.inside("echo two >>f");
    project.run("apply b --yes").ok();
    project.run("restore b s").ok();
    assert_eq!(project.pending(), "");
    project.run("sync b").ok();
    assert_eq!(
        project.host("for _ in 1 2; do litterbox apply b --undo; done; stat -c %a private; ls private"),
        "700\nx"
    );
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn cp_sees_what_is_mounted_in_the_home() {
    let mounts = "mounts: [{source: ~/data, target: /home/user/data}]";
    let definition = format!("image: {BUSYBOX_IMAGE}\nproject: {{path: ~/p}}\n{mounts}");
    let project = Project::with("mkdir ~/data; echo rows >~/data/table", &definition);
    project.run("cp f b:~/data/").fails().says("would hide the copy");
    project.run("cp b:~/data/table got").ok();
    assert_eq!(project.host("cat got"), "rows");
}
