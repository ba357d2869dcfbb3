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
    world.write(".ssh/config", format!("Host outer\n HostName {host}\n User {user}\nHost far\n ProxyJump outer\n"));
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
    unasked(&world, "git ls-remote far:repo.git").says("using plain ssh and the agent, because the host's ssh config");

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
        assert_eq!(refused.fails().says(cause).stderr.lines().count(), 1, "{refused}");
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
    assert_eq!(request.json["kind"], "push");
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
