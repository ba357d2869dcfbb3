//! Secrets, from a box to a real HTTPS server.

use std::fs;

use crate::support::https::{self, TOKEN, serve};
use crate::support::peer::Host;
use crate::support::{Outcome, Run, Running, World};

/// A running box `myproj` with the secret TOKEN for a server that the host trusts.
struct Scene {
    _server: Running,
    world: World,
    host: Host,
}

impl Scene {
    fn new(mode: &str) -> Self {
        let (mut world, host) = (World::new(), Host::reserve());
        https::trust(&mut world, &host);
        let name = &host.name;
        let server = serve(&world, &host);
        world.define("myproj", &format!("template: base\nnetwork:\n  mode: {mode}\n  allow: [{name}]"));
        world.sh("myproj", "true").ok();
        let set = ["secret", "set", "myproj", "TOKEN", "--host", name, "--header", "X-Key", "--store", "file"];
        world.litterbox(&set).run_with_input(format!("{TOKEN}\r\n")).ok();
        Self { _server: server, world, host }
    }

    fn script(&self, script: &str) -> String {
        format!("H={}; AUTH=\"Authorization: Bearer $TOKEN\"; {script}", self.host.name)
    }

    fn sh(&self, script: &str) -> Outcome {
        self.world.sh("myproj", &self.script(script))
    }

    fn last_seen(&self) -> String {
        fs::read_to_string(self.world.home().join("seen")).unwrap().lines().last().unwrap().to_owned()
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_server_gets_the_value_and_the_box_never_does() {
    let scene = Scene::new("open");
    let placeholder = scene.sh("echo $TOKEN").ok().trim().to_owned();
    scene.sh(r#"curl -fsSi -H "$AUTH" -H "X-Key: $TOKEN" -H "X-Other: $TOKEN" https://$H/ >echoed"#).ok();
    assert_eq!(scene.last_seen(), format!("/ Bearer {TOKEN}|{TOKEN}|{placeholder}|None"));
    for path in ["gzip", "split", "unframed"] {
        let echo = scene.sh(&format!(r#"curl -fsS -H "$AUTH" https://$H/{path}"#)).ok();
        assert_eq!(echo.trim(), format!("Bearer {placeholder}|None|None|None Bearer {placeholder}"), "{path}");
    }
    scene.sh(r#"curl -fsS -u u:$TOKEN https://$H/ | grep -F "Basic $(printf u:$TOKEN | base64 -w0)""#).ok();
    assert_eq!(scene.last_seen(), format!("/ u:{TOKEN}|None|None|None"));
    scene.sh(r#"curl -sS -H "$AUTH" https://$H/brotli >&2"#).says("an encoding that the gate cannot read");
    let upgrade = "-H 'Connection: Upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Key: a2V5'";
    scene.sh(&format!(r#"curl -sN -H "$AUTH" {upgrade} https://$H/socket | tee frames | grep -ac "$TOKEN|""#)).ok();
    let connections = scene.sh("curl -fsS -w '%{num_connects}' -o /dev/null -o /dev/null https://$H/a https://$H/b");
    assert_eq!(connections.ok(), "10");
    let events = scene.world.script("myproj", &scene.script("curl -fsSN https://$H/events")).start();
    events.expect("data: first");
    let sudo = scene.world.sudo();
    scene.sh(&format!("{sudo}curl -fsS https://$H/release")).ok();
    assert!(events.finish().ok().contains("data: last"));

    let everything = scene.sh(&format!(
        "env; cat /proc/[0-9]*/environ; {sudo}grep -rIhs '' ~ /tmp /etc /run; cat frames | tr -cd '[:print:]'"
    ));
    assert!(everything.stdout.contains(&format!("x-echo: Bearer {placeholder}")));
    assert!(!everything.stdout.contains(TOKEN));
    scene.sh("grep -rs 'PRIVATE KEY' /run/litterbox/*.* /run/litterbox-trust").fails();
    let told = [&["log", "myproj"][..], &["show", "myproj"], &["secret", "list", "myproj", "--json"]];
    for report in told.map(|command| scene.world.run(command).ok()) {
        assert!(report.contains("TOKEN") && !report.contains(TOKEN), "{report}");
    }
    scene.world.run(&["delete", "myproj", "--yes"]).ok();
    scene.world.host_sh(&format!("grep -rs {TOKEN} .local .config")).fails();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_value_goes_only_to_its_own_verified_host() {
    let scene = Scene::new("allowlist");
    let (world, other) = (&scene.world, Host::reserve());
    let _with_the_wrong_certificate = serve(world, &other);
    scene.sh(r#"curl -fsS -H "$AUTH" https://$H/last"#).ok();
    scene.sh(r#"curl -sS -H "$AUTH" -H 'Host: other.example.test' https://$H/ >&2"#).says("names another host");
    scene.sh(r#"curl -fsS -H "$AUTH" http://$H:443/"#).fails();
    scene.sh(r#"curl -fsSk -H "$AUTH" -H "Host: $H" --connect-to ::$H: https://other.example.test/"#).fails();

    world
        .run(&["secret", "set", "myproj", "OTHER", "--host", &other.name, "--command", "echo from-a-command"])
        .says("net myproj allow")
        .ok();
    let both = format!("[{}, {}]", scene.host.name, other.name);
    world.define("myproj", &format!("template: base\nnetwork:\n  mode: allowlist\n  allow: {both}"));
    scene.sh(&format!(r#"curl -sS -u u:$OTHER https://{}/ >&2"#, other.name)).says("cannot verify the server");
    assert_eq!(scene.last_seen(), format!("/last Bearer {TOKEN}|None|None|None"));
    scene.sh(r#"curl -fsS -H "X-Key: $OTHER" https://$H/"#).ok();
    assert!(scene.last_seen().starts_with("/ |litterbox-"));
    let own = "tac $SSL_CERT_FILE | sed '/BEGIN/q' | tac";
    let certificate = scene.world.write("box-ca.pem", scene.sh(own).ok());
    let shown = world.host_sh(&format!("openssl x509 -noout -ext nameConstraints -in {} >&2", certificate.display()));
    shown.says("critical").says(&format!("DNS:{}", other.name)).says("IP:0.0.0.0/0.0.0.0");

    world
        .run(&["secret", "set", "myproj", "TOKEN", "--host", &scene.host.name, "--command", "echo renewed-value"])
        .ok();
    scene.sh(r#"curl -fsS -H "$AUTH" https://$H/"#).ok();
    assert_eq!(scene.last_seen(), "/ Bearer renewed-value|None|None|None");
    world.run(&["secret", "remove", "myproj", "TOKEN"]).ok();
    scene.sh(r#"test -z "$TOKEN" && curl -ksSv https://$H/"#).says("issuer: CN=ca").ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_push_over_https_asks_with_its_refs() {
    let scene = Scene::new("open");
    let world = &scene.world;
    world.host_sh("git init -q --bare -b main repo.git").ok();
    // Large enough for git to probe first and then stream.
    let commit = "git clone -q https://u:$TOKEN@$H/repo.git && cd repo && head -c 2000000 /dev/urandom >big &&
        git add big && git -c user.name=T -c user.email=t@example.test commit -qm first";
    scene.sh(commit).ok();
    let push = scene.script("git -C repo push -q origin HEAD:main");
    let (request, denied) = world.answering("myproj", &push, &["deny"]);
    let action = format!("myproj wants to push to {}/repo with secret TOKEN", scene.host.name);
    assert_eq!(request.summary, format!("{action}: create branch main"));
    denied.fails();
    world.host_sh("git -C repo.git rev-parse --verify main").fails();
    world.answering("myproj", &push, &["approve"]).1.ok();
    assert_eq!(world.host_sh("git -C repo.git log --format=%s main").ok().trim(), "first");

    let batch = |operation: &str| {
        format!(
            r#"curl -fsS -u u:$TOKEN -d '{{"operation":"{operation}"}}' https://$H/repo.git/info/lfs/objects/batch"#
        )
    };
    scene.sh(&batch("download")).ok();
    let (request, denied) = world.answering("myproj", &scene.script(&batch("upload")), &["deny"]);
    assert_eq!(request.summary, action);
    denied.fails();

    // A yes to an LFS upload covers the ref that it names, once, and no other.
    let upload = batch(r#"upload","ref":{"name":"refs/heads/one"},"hash_algo":"sha256"#);
    let allow_upload = || world.answering("myproj", &scene.script(&upload), &["approve"]).0.summary;
    assert_eq!(allow_upload(), format!("{action}: create or update branch one"));
    scene.sh("git -C repo push -q origin HEAD:refs/heads/one").ok();
    allow_upload();
    let (request, denied) =
        world.answering("myproj", &scene.script("git -C repo push -q origin HEAD:refs/heads/two"), &["deny"]);
    assert_eq!(request.summary, format!("{action}: create branch two"));
    denied.fails();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn bad_input_stores_nothing_and_is_not_repeated() {
    let world = World::new();
    world.define("myproj", "template: base");
    let set = |variable, host, value| {
        world.litterbox(&["secret", "set", "myproj", variable, "--host", host]).run_with_input(value)
    };
    set("TOKEN", "a.example.test", "\n").fails().says("empty");
    set("TOKEN", "*.example.test", "hush").fails().says("one host");
    for refused in [set("TOKEN=hush", "a.example.test", ""), set("TOKEN", "a.example.test", "hush\nhush")] {
        assert!(!refused.fails().stderr.contains("hush"));
    }
    world.run(&["secret", "remove", "myproj", "TOKEN"]).fails().says("has no secret");
    assert_eq!(world.run(&["secret", "list", "myproj", "--json"]).json(), serde_json::json!([]));
    set("TOKEN", "a.example.test:8443", "hush").says("in a file").ok();
    assert_eq!(world.host_sh("stat -c %a $(grep -rl hush .local)").ok().trim(), "600");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_range_gives_its_bytes_and_no_part_of_a_value() {
    let scene = Scene::new("open");
    let text = format!("{}{TOKEN}{}", "0123456789".repeat(100), "abcdefghij".repeat(100));
    scene.world.write("file", &text);
    let hidden = text.replace(TOKEN, &"*".repeat(TOKEN.len()));
    for path in ["file", "file-without-ranges", "file-with-status-200"] {
        for (range, span) in [
            ("0-9", 0..10),
            ("995-1004", 995..1005),
            ("1010-1012", 1010..1013),
            ("1020-", 1020..text.len()),
            ("-5", text.len() - 5..text.len()),
        ] {
            let got = scene.sh(&format!("curl -fsS -r {range} -w ' %{{http_code}}' https://$H/{path}")).ok();
            assert_eq!(got, format!("{} 206", &hidden[span]), "{path} {range}");
        }
        assert_eq!(scene.sh(&format!("curl -s -r {}- -w %{{http_code}} https://$H/{path}", text.len())).ok(), "416");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_systems_store_trusts_the_gate_for_as_long_as_there_is_a_secret() {
    let scene = Scene::new("open");
    let (curl, sudo) = ("env -i /usr/bin/curl -fsS https://$H/", scene.world.sudo());
    scene.sh(&format!("{curl} && {sudo}{curl}")).ok();
    if !scene.world.on_host {
        scene.sh(&format!("sudo update-ca-certificates --fresh && {curl}")).ok();
    }
    let count = || scene.sh("grep -c BEGIN /etc/ssl/certs/ca-certificates.crt").ok().parse::<u32>().unwrap();
    let with_secret = count();
    scene.world.host_sh("litterbox secret remove myproj TOKEN && litterbox stop myproj").ok();
    assert_eq!(count(), with_secret - 1);

    if scene.world.on_host {
        return;
    }
    // Where Fedora 44 has its only bundle.
    let fedoras = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem";
    scene
        .sh(&format!(
            "sudo install -D /etc/ssl/certs/ca-certificates.crt {fedoras} && sudo rm /etc/ssl/certs/ca-certificates.crt"
        ))
        .ok();
    scene
        .world
        .host_sh(&format!("echo {TOKEN} | litterbox secret set myproj TOKEN --host {} --store file", scene.host.name))
        .ok();
    assert!(
        scene
            .sh(&format!("curl -fsS --cacert {fedoras} https://$H/ >&2; grep -c BEGIN $PIP_CERT"))
            .ok()
            .parse::<u32>()
            .unwrap()
            >= with_secret
    );
}
