//! `fork`, `run --like` and `diff --against`.

use serde_json::json;

use crate::support::desktop::Desktop;
use crate::support::https::{self, TOKEN};
use crate::support::peer::Host;
use crate::support::project::Project;
use crate::support::requests::sign;
use crate::support::services::{CLIENTS_IMAGE, POSTGRES_IMAGE, SMALL_IMAGE};
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Run, Terminal, World, wait_until};

impl Project {
    #[track_caller]
    fn in_box(&self, name: &str, script: &str) -> String {
        self.world.script(name, &format!("set -e; {script}")).current_dir(self.world.home().join("p")).run().ok()
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_fork_of_a_running_box_has_its_files_keys_and_secrets_and_none_of_its_grants() {
    let (mut world, host) = (World::new(), Host::reserve());
    https::trust(&mut world, &host);
    let (_server, site) = (https::serve(&world, &host), &host.name);
    world.define(
        "a",
        &format!(
            "# mine\nimage: {BASE_IMAGE}\nports: [{}]\nsetup: ['echo once >>ran']",
            20_000 + u16::from(host.address.octets()[3])
        ),
    );
    world.run(&["keys", "generate", "work", "--no-passphrase"]).ok();
    world.run(&["keys", "attach", "work", "a"]).ok();
    world.litterbox(&["secret", "set", "a", "TOKEN", "--host", site, "--store", "file"]).run_with_input(TOKEN).ok();
    world.answering("a", &sign("git"), &["approve", "--for", "15m"]).1.ok();
    let install = "echo $TOKEN >saved; sudo sh -ec 'install -m 4755 -o games /bin/id /usr/local/bin/tool; rm /usr/bin/nano
        rm -r /usr/share/man; mkdir /usr/share/man; touch /usr/share/man/only; mkdir -m 0 /home/user/sealed; echo x >/home/user/sealed/f'";
    world.sh("a", install).ok();
    let mut running = world.script("a", "cat").start();
    running.send("before\n");
    running.expect("before");

    world.run(&["fork", "a", "b", "c"]).exits(0).says("ports stay with a").says("Made b.").says("Made c.");
    running.send("after\n");
    running.expect("after");
    let check =
        "tool -un; ls /usr/share/man; test ! -e /usr/bin/nano; stat -c '%U %a' sealed; sudo cat sealed/f ran; hostname";
    for name in ["b", "c"] {
        let seen = world.sh(name, &format!("set -e; {check}; echo {name} >>ran; sudo touch /by-{name}"));
        assert_eq!((seen.ok(), &*seen.stderr), (format!("games\nonly\nroot 0\nx\nonce\n{name}"), ""));
    }
    world.sh("b", &format!("curl -fsS -H \"Authorization: Bearer $TOKEN\" https://{site}/first")).ok();
    assert!(world.host_sh("cat seen").ok().contains(&format!("/first Bearer {TOKEN}")));
    assert_eq!(world.sh("a", "cat ran; ls / | grep -c by- || true").ok(), "once\n0");
    assert!(world.host_sh("cat .config/litterbox/boxes/b.yaml").ok().contains("# mine"));

    let set = ["secret", "set", "c", "TOKEN", "--host", site, "--store", "file"];
    world.litterbox(&set).run_with_input("ignored").exits(0).says("stays as it is: a, b");
    let mut terminal = Terminal::start(&world.litterbox(&set));
    terminal.type_secret("Value of TOKEN", "renewed");
    terminal.expect("Set it there too?");
    terminal.send("\r");
    assert!(terminal.wait().success());

    world.run(&["delete", "a", "--yes", "--home"]).ok();
    world.run(&["prune"]).ok();
    world.sh("b", &format!("curl -fsS -H \"Authorization: Bearer $(cat saved)\" https://{site}/b")).ok();
    assert!(world.host_sh("cat seen").ok().contains("/b Bearer renewed"));
    assert_eq!(world.run(&["grants", "--json"]).json(), json!([]));
    assert!(world.answering("b", &sign("git"), &["approve"]).0.summary.starts_with("b wants"));
    // The copied layer is one like any other.
    world.run(&["snapshot", "c"]).ok();
    world.run(&["restore", "c", "1"]).ok();
    assert!(world.sh("c", check).ok().starts_with("games\nonly\n"));

    for (names, why) in
        [(["b", "c", "d"], "already exists"), (["b", "d", "d"], "named twice"), (["none", "d", "e"], "no box")]
    {
        world.litterbox(&["fork"]).args(names).run().exits(1).says(why);
    }
    assert_eq!(world.run(&["list", "--json"]).json().as_array().unwrap().len(), 2);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn each_fork_has_a_branch_on_which_diff_sync_and_apply_work() {
    let project = Project::new("git branch taken");
    project.inside("mkdir dist; echo built >dist/dep; echo 0 >>f; git commit -qam inherited; echo draft >draft; touch .git/index.lock");
    project
        .run("fork one taken")
        .exits(0)
        .says("Made one, on the branch one.")
        .says("Made taken, on the branch taken-2.");
    assert_eq!(
        project.in_box("one", "git branch --format='%(HEAD)%(refname:short)'; cat dist/dep; git status -s"),
        " main\n*one\n taken\nbuilt\n?? draft"
    );
    project.run("diff one --against taken").exits(0).says("do not differ");

    project.in_box("one", "sed -i 1s/1/one/ f; git commit -qam 'By one'; echo new >only-one");
    project.in_box("taken", "sed -i 1s/1/other/ f; rm draft");
    let compared = project.run("diff one --against taken");
    compared.prints("-other\n+one\n").prints("+++ b/only-one").prints("+draft").says("differs from taken in 3 files");
    assert_eq!(project.run("diff taken f --against one --json").json()["changes"][0]["insertions"], 1);
    project.run("diff one typo --against taken").exits(1).says("neither one nor taken has typo");
    project.run("diff one --against none").exits(1).says("no box");
    project.run("diff one --against one").exits(1).says("with itself");

    project.host("echo host >new; git add new; git commit -qm 'By the host'");
    project.run("sync one").ok();
    assert_eq!(project.in_box("one", "git branch --show-current; cat new"), "one\nhost");
    // Their bases differ now.
    project.run("diff one --against taken --stat").prints("added    new");
    project.run("apply one --commits --yes").ok();
    assert_eq!(project.host("git log -1 --format=%s litterbox/one/one"), "By one");
    project.run("apply one --yes").ok();
    assert_eq!(project.host("head -1 f; cat only-one draft"), "one\nnew\ndraft");
    assert!(!project.world.log("taken").contains("inherited"));

    project.world.write("q/file", "");
    project.world.define("other", &format!("image: {BUSYBOX_IMAGE}\nproject: {{path: ~/q}}"));
    project.world.sh("other", "true").ok();
    project.run("diff one --against other").exits(1).says("different projects");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_result_that_is_applied_and_taken_back_hides_nothing_of_the_others() {
    let project = Project::new("echo old >gone; git add .; git commit -qm second");
    project.inside("echo helper >helper; echo 0 >>f; rm gone; echo note >note; git add note; git commit -qm note");
    project.run("fork one two").ok();
    project.in_box("one", "echo one >own");
    let undo = || drop(project.run("undo --yes").ok());
    for take_back in [&undo as &dyn Fn(), &|| drop(project.host("git checkout -q .; git clean -qf"))] {
        project.run("apply two --yes").ok();
        assert_eq!(project.pending(), "");
        project.run("list").ok();
        take_back();
        assert_eq!(project.pending(), "f gone helper note");
    }
    project.run("sync b").ok();
    project.inside("test -e helper -a ! -e gone");
    project.run("apply one --yes").ok();
    assert_eq!(project.host("cat helper note own; tail -1 f; test ! -e gone"), "helper\nnote\none\n0");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_fork_of_a_box_that_shares_its_project_gets_a_private_copy() {
    let project =
        Project::with("echo {} >package.json", &format!("image: {BASE_IMAGE}\nproject: {{path: ~/p, mode: shared}}"));
    project.inside("echo dependency >node_modules/x");
    project.run("fork b c").exits(0).says("gets a private copy").says("on the branch c");
    assert_eq!(project.in_box("c", "echo fork >new; cat node_modules/x"), "dependency");
    project.run("fork d").exits(1).says("several boxes");
    project.host("test ! -e new");
    project.run("diff c").prints("+fork");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_box_that_swaps_directories_for_links_during_a_fork_gets_nothing_of_the_hosts() {
    let world = World::with_box("a");
    (0..200).for_each(|number| drop(world.write(format!("secret/{number}"), "of the host")));
    let swap = format!(
        r#"for place in /home/user /opt; do (cd $place; mkdir d; seq 0 199 | (cd d; xargs touch); ln -s {}/secret l; touch ready
            exec perl -e '($d, $l, $t) = qw(d l t); while (1) {{ rename $d, $t; rename $l, $d; rename $t, $l }}') & done; wait"#,
        world.home().display()
    );
    let _swapping = world.litterbox(&["enter", "a", "--root", "--", "sh", "-c", &swap]).start();
    wait_until("the swapping", || world.sh("a", "test -e ready -a -e /opt/ready").status.success());
    for name in ["b", "c", "d"] {
        world.run(&["fork", "a", name]).exits(0).says("kept writing");
        assert_eq!(world.sh(name, "sudo find ~ /opt -type f -name '[0-9]*' -size +0").ok(), "");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_fork_of_a_dev_container_has_its_user_its_volumes_and_its_own_database() {
    let world = World::new();
    let config = json!({
        "image": CLIENTS_IMAGE, "remoteUser": "root", "forwardPorts": [18431], "mounts": ["source=cache,target=/cache"],
        "postCreateCommand": "echo created >>/cache/log",
    });
    world.write("repo/.devcontainer/devcontainer.json", config.to_string());
    world.run(&["define", "a", "--devcontainer", "--project", "repo"]).ok();
    let services = format!(
        "services:\n  db: {{image: {POSTGRES_IMAGE}, env: {{POSTGRES_PASSWORD: dev}}}}\n  web: {{image: {SMALL_IMAGE}, command: [httpd, -f]}}"
    );
    world.host_sh(&format!("echo '{services}' >>.config/litterbox/boxes/a.yaml")).ok();
    let sql = |name: &str, query: &str| {
        world.sh(name, &format!("PGPASSWORD=dev psql -qtA -h db -U postgres -c '{query}'")).ok()
    };
    sql("a", "create table t (n int); insert into t values (1)");
    world.in_service("a", "web", "echo page >/index.html").ok();

    world.run(&["fork", "a", "b"]).ok();
    assert_eq!(sql("b", "insert into t values (2); select sum(n) from t"), "3");
    assert_eq!(sql("a", "select sum(n) from t"), "1");
    let seen = world.sh("b", "id -u; cat /cache/log; busybox wget -qO- web");
    assert_eq!((seen.ok(), &*seen.stderr), ("0\ncreated\npage".to_owned(), ""));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn run_like_throws_away_what_it_inherited_and_keeps_what_it_made() {
    let project = Project::new("");
    let boxes = || project.run("list --json").json().as_array().unwrap().len();
    project.inside("echo 0 >>f; git commit -qam own; echo draft >draft; mkdir new; touch new/x; sudo mkdir -m 777 /srv/out; touch /srv/out/old; echo key >.env; echo x >~/notes; sudo sh -c 'echo tool >/opt/tool'");
    assert_eq!(project.run("run --like b -- cat draft .env /home/user/notes /opt/tool").ok(), "draft\nkey\nx\ntool");
    assert_eq!(boxes(), 1);

    project.world.write("other/file", "of another project");
    let mut elsewhere = project.world.litterbox(&["run", "--like", "b", "--", "cat", "file", "/opt/tool"]);
    assert_eq!(elsewhere.current_dir(project.world.home().join("other")).run().ok(), "of another projecttool");
    assert_eq!(project.world.run(&["run", "--like", "b", "--", "cat", "notes"]).says("cannot be a project").ok(), "x");
    project.world.run(&["run", "--like", "b", "--mode", "shared", "--", "true"]).exits(125);
    assert_eq!(boxes(), 1);

    let changes = [
        "echo more >>draft",
        "echo other >.env",
        "echo y >>~/notes",
        "git commit -q --allow-empty -m new",
        "rm f",
        "mv new moved",
        "touch /srv/out/new",
    ];
    for (kept, change) in (2..).zip(changes) {
        let mut run = project.world.litterbox(&["run", "--like", "b", "--", "sh", "-c", change]);
        run.current_dir(project.world.home().join("p")).run().exits(0).says("are kept in run-");
        assert_eq!(boxes(), kept);
    }
    project.host("echo newer >newer");
    project.run("run --like b -- touch own").says("lacks your newer work").says("offered too:\n  draft");
    assert_eq!(project.inside("cat draft .env ~/notes"), "draft\nkey\nx");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_secret_in_the_keyring_outlasts_the_box_that_it_was_forked_from() {
    let mut world = World::with_small_box("a");
    let _desktop = Desktop::with_keyring(&mut world);
    let set = ["secret", "set", "a", "TOKEN", "--host", "www.example.test", "--store", "keyring"];
    world.litterbox(&set).run_with_input(TOKEN).ok();
    let in_keyring = || world.host_sh("secret-tool search --all application litterbox").stdout.matches(TOKEN).count();
    world.run(&["fork", "a", "b"]).ok();
    assert_eq!(in_keyring(), 2);
    for (name, left) in [("a", 1), ("b", 0)] {
        world.run(&["delete", name, "--yes"]).ok();
        assert_eq!(in_keyring(), left);
    }
}
