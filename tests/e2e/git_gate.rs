//! git over SSH, from a box to a real sshd with two repositories.

use crate::support::sshd::Sshd;
use crate::support::{Outcome, Run, World, peer, wait_until};

const IDENTITY: &str = "git config --global user.name T; git config --global user.email t@example.test";

/// `repo.git` and `other.git` have one commit each.
fn forge(world: &World, sshd: Sshd) -> Sshd {
    let fill = "git init -q -b main seed && git -C seed commit -q --allow-empty -m first &&
        git init -q --bare -b main other.git && git -C seed push -q ../repo.git main && git -C seed push -q ../other.git main";
    world.host_sh(&format!("{IDENTITY}; cd {} && {fill}", sshd.host)).ok();
    world.sh("myproj", IDENTITY).ok();
    sshd
}

fn url(sshd: &Sshd, repository: &str) -> String {
    format!("{}@{}:{}/{repository}.git", sshd.user, sshd.host, sshd.dir.display())
}

fn shown(sshd: &Sshd, repository: &str) -> String {
    format!("{}{}/{repository}", sshd.host, sshd.dir.display())
}

/// A script that must end without any answer. A prompt would hold it until the test's deadline.
fn unasked(world: &World, script: &str) -> Outcome {
    let outcome = world.script("myproj", script).start().finish();
    assert!(!outcome.stderr.contains("waiting for approval"), "{outcome}");
    outcome
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn always_covers_fetches_of_one_repository_and_nothing_else() {
    let world = World::with_key();
    let sshd = forge(&world, Sshd::known(&world));
    let repo = shown(&sshd, "repo");
    let (request, clone) =
        world.answering("myproj", &format!("git clone -q {}", url(&sshd, "repo")), &["approve", "--always"]);
    assert_eq!(request.summary, format!("myproj wants to fetch from {repo} with key work"));
    clone.ok();
    world.run(&["stop", "myproj"]).ok();
    unasked(
        &world,
        "cd repo && for i in $(seq 20); do git fetch -q || exit; done && git archive --remote=origin main >/dev/null",
    )
    .ok();
    unasked(&world, "cd repo && GIT_TRACE_PACKET=1 git fetch && git push").says("< version 2").ok();

    let push = "cd repo && git commit -q --allow-empty -m second && git tag -f v1 && git push -q origin main v1";
    let (request, denied) = world.answering("myproj", push, &["deny"]);
    assert_eq!(
        request.summary,
        format!("myproj wants to push to {repo} with key work: update branch main, create tag v1")
    );
    denied.fails().says("litterbox: the request to push to");
    assert_eq!(sshd.newest_commit(&world), "first");
    let (request, allowed) = world.answering("myproj", push, &["approve"]);
    assert_eq!(request.json["always"], false);
    allowed.ok();
    assert_eq!(sshd.newest_commit(&world), "second");
    assert!(world.log("myproj").lines().any(|line| line.contains(" sent ") && line.contains("update branch main")));

    let (request, other) = world.answering("myproj", &format!("git ls-remote {}", url(&sshd, "other")), &["deny"]);
    assert!(request.summary.contains(&shown(&sshd, "other")) && other.fails().stdout.is_empty());
    let shell = format!("/run/litterbox/guest/bin/git-ssh {}@{} id", sshd.user, sshd.host);
    let (request, shell) = world.answering("myproj", &shell, &["deny"]);
    assert!(request.summary.ends_with("opens every repository there") && request.json["grantable"].is_null());
    shell.fails().says("using plain ssh and the agent");

    world.answering("myproj", "cd repo && git push -q origin :v1", &["approve", "--for", "15m"]).1.ok();
    unasked(&world, push).ok();
    world.run(&["revoke", "--all"]).ok();
    world.answering("myproj", "cd repo && git fetch", &["deny"]).1.fails();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_unknown_host_is_pinned_per_port_and_a_changed_one_refused() {
    let world = World::with_key();
    let sshd = forge(&world, Sshd::start(&world));
    let list = format!("git ls-remote {}", url(&sshd, "repo"));
    let fingerprint = world.host_sh(&format!("ssh-keygen -lf {}/key | cut -d ' ' -f 2", sshd.host)).ok();
    for answer in ["deny", "approve"] {
        let (request, _) = world.answering("myproj", &list, &[answer]);
        assert!(request.json["detail"][0].as_str().unwrap().starts_with(&format!("Unknown host key {fingerprint}")));
    }
    assert!(!world.answering("myproj", &list, &["deny"]).0.json.to_string().contains("Unknown host key"));
    let other_port = format!("git ls-remote ssh://{}@{}:2222{}/repo.git", sshd.user, sshd.host, sshd.dir.display());
    let (request, listed) = world.answering("myproj", &other_port, &["approve"]);
    assert!(request.summary.contains(&format!("{}:2222/", sshd.host)) && listed.ok().contains("refs/heads/main"));
    assert_eq!(request.json["detail"][1], format!("You know this host key as {}.", sshd.host));

    let impostor = format!(
        "ssh-keygen -q -t ed25519 -N '' -f new && mkdir -p .ssh && echo {} $(cat new.pub) >.ssh/known_hosts",
        sshd.host
    );
    world.host_sh(&impostor).ok();
    unasked(&world, &list).fails().says("has changed");
    world.answering("myproj", &other_port, &["approve", "--always"]).1.ok();
    world.run(&["unpin", "myproj", &format!("[{}]:2222", sshd.host)]).ok();
    assert!(world.answering("myproj", &other_port, &["deny"]).0.json.to_string().contains("Unknown host key"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn aliases_keys_and_submodules_lead_to_the_real_repository() {
    let world = World::with_key();
    world.run(&["keys", "generate", "second", "--no-passphrase"]).ok();
    let sshd = forge(&world, Sshd::known(&world));
    world.run(&["keys", "generate", "stranger", "--no-passphrase"]).ok();
    world.run(&["keys", "detach", "work"]).ok();
    for key in ["stranger", "second", "work"] {
        world.run(&["keys", "attach", key, "myproj"]).ok();
    }
    let (Sshd { host, user, .. }, at) = (&sshd, sshd.dir.display());
    world.write(".ssh/config", format!("Host outer\n HostName {host}\n User {user}\n"));
    let inner = format!("Host inner\n HostName {host}\n User {user}\n IdentityFile ~/.ssh/work.pub\n");
    world.sh("myproj", &format!("mkdir -p .ssh && echo '{inner}' >.ssh/config")).ok();
    for (git, alias, key) in
        [("git", "outer", "second"), ("git", "inner", "work"), ("LITTERBOX_KEY=work git", "outer", "work")]
    {
        let (request, listed) =
            world.answering("myproj", &format!("{git} ls-remote {alias}:{at}/repo.git"), &["approve"]);
        assert_eq!(request.summary, format!("myproj wants to fetch from {} with key {key}", shown(&sshd, "repo")));
        listed.ok();
    }
    world.sh("myproj", r"printf 'Host far\n ProxyCommand false\n' >>.ssh/config").ok();
    unasked(&world, "git ls-remote far:repo.git").says("using plain ssh and the agent");

    let nest = format!(
        "cd {host}/seed && git -c protocol.file.allow=always submodule add -q {at}/other.git && \
        git config -f .gitmodules submodule.other.url ../other.git && git commit -qam nest && git push -q ../repo.git main"
    );
    world.host_sh(&nest).ok();
    let clone = world
        .script("myproj", &format!("git clone -q --recursive {} && test -e repo/other/.git", url(&sshd, "repo")))
        .start();
    for repository in ["repo", "other"] {
        let request = world.request();
        assert!(request.summary.contains(&shown(&sshd, repository)));
        world.run(&["approve", &request.id]).ok();
    }
    clone.finish().ok();

    let waiting = world.script("myproj", "cd repo && echo $$ >~/pid && exec git fetch").start();
    world.request();
    world.sh("myproj", "kill -9 $(cat pid)").ok();
    wait_until("the prompt is withdrawn", || world.pending().is_empty());
    waiting.finish().fails();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn hostile_names_and_private_hosts_are_refused_unasked() {
    let world = World::with_key();
    let sshd = forge(&world, Sshd::known(&world));
    let account = format!("{}@{}", sshd.user, sshd.host);
    for (destination, path, cause) in [
        (&*account, "'a'; touch owned; ''", "not a repository path"),
        (&account, "'repo.git/../other.git'", "not a repository path"),
        (&account, "'--upload-pack=id'", "not a repository path"),
        ("git@a<b>.test", "'a'", "not a valid host name"),
        ("a<b>@git.example.test", "'a'", "not a valid user name"),
        ("git@localhost", "'a'", "private network"),
        ("git@203.0.113.2", "'a'", "this machine"),
        ("git@private.example.test", "'a'", "private network"),
    ] {
        let command = format!("git-upload-pack {path}");
        let refused = world.run(&["enter", "myproj", "--", "/run/litterbox/guest/bin/git-ssh", destination, &command]);
        assert!(!refused.fails().says(cause).stderr.contains("waiting for approval"), "{refused}");
    }

    let config = format!("{}/config", sshd.dir.display());
    let mut private = peer::command(&world, "/usr/sbin/sshd");
    world.host_sh(&format!("sed 's/^ListenAddress.*/ListenAddress 192.168.77.10:2299/' {config} >private")).ok();
    let _private = private.args(["-D", "-e", "-f"]).arg(world.home().join("private")).start();
    peer::wait_for_port([192, 168, 77, 10].into(), 2299);
    world.define("myproj", "template: base\nnetwork: {allow: ['private.example.test:2299']}");
    let list = format!("git ls-remote ssh://{}@private.example.test:2299{}/repo.git", sshd.user, sshd.dir.display());
    world.answering("myproj", &list, &["approve"]).1.ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn lfs_shares_the_one_prompt_and_an_upload_is_a_push() {
    let world = World::with_key();
    let sshd = forge(&world, Sshd::known(&world));
    let lfs = peer::Host::reserve();
    let server = include_str!("support/lfs_server.py");
    let _lfs = peer::command(&world, "/usr/bin/python3").args(["-c", server, &lfs.address.to_string()]).start();
    peer::wait_for_port(lfs.address, 80);
    let authenticate = format!("#!/bin/sh\ntest -d \"$1\" && echo '{{\"href\": \"http://{}/\"}}'\n", lfs.address);
    let authenticate = world.write(sshd.dir.join("git-lfs-authenticate"), authenticate);
    world.command("chmod").arg("+x").arg(authenticate).run().ok();
    let commit = |text: &str| {
        format!("cd repo && git lfs track '*.bin' && echo {text} >a.bin && git add . && git commit -qm {text}")
    };

    let clone = format!("git lfs install && git clone -q {} ", url(&sshd, "repo"));
    world.answering("myproj", &clone, &["approve"]).1.ok();
    let (request, push) = world.answering("myproj", &format!("{} && git push -q", commit("large")), &["approve"]);
    assert!(request.json["kind"] == "push" && request.summary.ends_with(": update branch main"), "{}", request.json);
    push.ok();
    let (_, copy) =
        world.answering("myproj", &format!("{clone} copy >/dev/null && cat copy/a.bin"), &["approve", "--always"]);
    assert!(copy.ok().ends_with("large"));

    let (request, upload) =
        world.answering("myproj", &format!("{} && git lfs push origin main", commit("larger")), &["deny"]);
    assert_eq!(request.json["kind"], "push");
    upload.fails();
    world.answering("myproj", "cd repo && git push -q", &["approve"]).1.ok();
    assert_eq!(sshd.newest_commit(&world), "larger");
    assert_eq!(world.log("myproj").matches("answered in a terminal").count(), 5);
}

/// Runs a script, allows each prompt once, and gives what they said of refs.
fn refs_asked(world: &World, script: &str) -> Vec<String> {
    let (mut running, mut asked) = (world.script("myproj", script).start(), Vec::new());
    wait_until("the push ends", || {
        for request in world.pending() {
            asked.push(request.summary.split_once("key work: ").map_or("", |(_, refs)| refs).to_owned());
            world.run(&["approve", &request.id]).ok();
        }
        running.has_ended()
    });
    running.finish().ok();
    asked
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_ordinary_push_is_one_prompt_that_names_its_refs() {
    let world = World::with_key();
    let sshd = forge(&world, Sshd::known(&world));
    world.host_sh(&format!("git -C {}/repo.git config receive.advertisePushOptions true", sshd.host)).ok();
    let url = url(&sshd, "repo");
    world.answering("myproj", &format!("git clone -q {url}"), &["approve"]).1.ok();
    for (push, named) in [
        ("git push", "update branch main"),
        ("mkdir -p d; cd d; git -c alias.up='push -q' up", "update branch main"),
        ("cd /; git -C ~/repo push -f -- origin HEAD", "update branch main"),
        ("git push -u origin main:topic main:doomed", "create or update branch doomed, create or update branch topic"),
        ("git tag v1; git push -o ci.skip --atomic origin v1", "create tag v1, with push options"),
        ("git push -d origin v1 topic", "delete branch topic, delete tag v1"),
        (
            &format!("git remote rename origin gone; git remote set-url gone x:y; git push {url} :doomed"),
            "delete branch doomed",
        ),
        (&format!("git push {url} main"), "create or update branch main"),
    ] {
        assert_eq!(
            refs_asked(&world, &format!("cd repo; git commit -q --allow-empty -m more; {push}")),
            [named],
            "{push}"
        );
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_push_announces_only_the_tags_that_are_new() {
    let world = World::with_key();
    let sshd = forge(&world, Sshd::known(&world));
    world
        .host_sh(&format!(
            "cd {}/repo.git; for n in $(seq 60); do git tag old$n main; done; git branch both main",
            sshd.host
        ))
        .ok();
    world.answering("myproj", &format!("git clone -q {}", url(&sshd, "repo")), &["approve"]).1.ok();
    for (push, named) in [
        ("git tag -m t v1; git push --tags", "create tag v1"),
        ("git commit -q --allow-empty -m x; git push --follow-tags", "update branch main"),
        ("GIT_COMMITTER_DATE=2001-01-01T00:00 git tag -m t early HEAD~; git push --tags", "create tag early"),
        ("git tag -d v1; git push origin --delete v1", "delete tag v1"),
        ("git tag -m t v1; git push --follow-tags", "create tag v1"),
        ("git tag both; git push origin --delete both", "delete branch both"),
        ("git commit -q --allow-empty -m x; cd; git --git-dir repo/.git push", "update branch main"),
        (
            "git tag -d both; for n in $(seq 7); do git tag new$n; done; git push --tags",
            "create tag new1, create tag new2, create tag new3, create 4 more",
        ),
    ] {
        assert_eq!(refs_asked(&world, &format!("cd repo; {push}")), [named], "{push}");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn refs_that_no_prompt_has_named_are_asked_about() {
    let world = World::with_key();
    let sshd = forge(&world, Sshd::known(&world));
    let (url, refs) =
        (url(&sshd, "repo"), || world.host_sh(&format!("git -C {}/repo.git for-each-ref", sshd.host)).ok());
    world.answering("myproj", &format!("git clone -q {url}"), &["approve", "--always"]).1.ok();
    // With a slash at its end it is the same repository, for which the box has no grant.
    let unannounced = format!(
        "cd repo; GIT_SSH_COMMAND=/run/litterbox/guest/bin/git-ssh git send-pack {url}/ main:refs/heads/doomed"
    );
    assert_eq!(refs_asked(&world, &unannounced), ["", "create branch doomed"]);

    // The rehearsal finds no branch `doomed` on the server, and so announces `main` alone.
    let before = refs();
    let pruning =
        format!("cd repo; git commit -q --allow-empty -m x; git push --prune {url}/ 'refs/heads/*:refs/heads/*'");
    let running = world.script("myproj", &pruning).start();
    let announced = world.request();
    assert!(announced.summary.ends_with(": create or update branch main"), "{}", announced.summary);
    world.run(&["approve", &announced.id]).ok();
    let real = world.request();
    assert!(real.summary.ends_with(": update branch main, delete branch doomed"), "{}", real.summary);
    assert_eq!(real.json["detail"][0], "This is not what the box had announced.");
    world.run(&["deny", &real.id]).ok();
    running.finish().fails();
    assert_eq!(refs(), before);

    let many = format!(
        "cd repo; for n in $(seq 300); do git branch b$n; done; git push -q {url} 'refs/heads/b*:refs/heads/b*'"
    );
    let asked = refs_asked(&world, &many);
    assert!(
        asked.len() == 2 && asked[0].ends_with("create 197 more") && asked[1].ends_with("create 97 more"),
        "{asked:?}"
    );
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_refusal_tells_the_user_and_not_the_box_what_the_hosts_ssh_config_says() {
    let world = World::with_key();
    let sshd = forge(&world, Sshd::known(&world));
    let config = format!(
        "Host lan\n HostName private.example.test\nHost stranger\n HostName {}\n User hidden-user\nHost broken\n HostName hidden<>name\n",
        sshd.host
    );
    world.write(".ssh/config", config);
    let heard = |alias: &str| unasked(&world, &format!("git ls-remote {alias}:r.git 2>&1"));
    let plain = heard("unlisted").stdout;
    for (alias, hidden) in [("lan", "private.example.test"), ("stranger", "hidden-user"), ("broken", "hidden<>name")] {
        assert_eq!(heard(alias).fails().says(hidden).stdout, plain);
    }
}
