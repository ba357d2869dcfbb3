//! Commands that are killed half way.

use std::fs;

use rustix::process::Signal;

use crate::support::{BUSYBOX_IMAGE, Run, World, send_signal};

const FILES: usize = 600;

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_killed_apply_is_finished_by_the_next_command_and_can_be_undone() {
    let world = World::new();
    let project = world.home().join("project");
    for number in 0..FILES {
        world.write(project.join(format!("{number:03}.txt")), "old\n");
    }
    world.define("a", &format!("image: {BUSYBOX_IMAGE}\nproject: {{path: ~/project}}"));
    world.sh("a", &format!("cd {} && for file in *; do echo new >$file; done", project.display())).ok();
    let holding = |text: &str| {
        fs::read_dir(&project)
            .unwrap()
            .filter(|file| fs::read(file.as_ref().unwrap().path()).unwrap() == text.as_bytes())
            .count()
    };

    for reached in ["000.txt", "150.txt"] {
        world.run(&["diff", "a", "--stat"]).ok();
        let mut apply = world.litterbox(&["apply", "a", "--yes"]).start();
        while fs::read(project.join(reached)).unwrap() != b"new\n" {
            assert!(!apply.has_ended(), "{}", apply.finish());
        }
        send_signal(apply.pid(), Signal::KILL);
        apply.finish();
        world.run(&["diff", "a", "--stat"]).ok();
        assert_eq!((holding("new\n"), fs::read_dir(&project).unwrap().count()), (FILES, FILES));
        world.run(&["apply", "a", "--undo", "--yes"]).ok();
        assert_eq!(holding("old\n"), FILES);
    }
}
