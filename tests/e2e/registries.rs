//! Which registries a box has, what it publishes there, and what came from them.

use serde_json::json;

use crate::support::Run;
use crate::support::registry::{HOURS, Registries, node_image, with_managers};

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn init_gives_three_days_and_asks_the_image_before_the_projects_code_runs() {
    let scene = Registries::start();
    let (world, host) = (&scene.world, &scene.host);
    scene.set_ages(json!({ "left-pad-1.3.0.tgz": 2 * HOURS }));
    world.write("dotfiles/.npmrc", format!("@own:registry=https://me:hunter2@{host}/own/"));
    world
        .configure(&format!("defaults:\n  dotfiles: ~/dotfiles\n  env: {{NPM_CONFIG_REGISTRY: 'https://{host}/npm'}}"));
    world.write("app/.npmrc", "@theirs:registry=https://theirs.example.test");
    world.write("app/yarn.lock", "\"@a/b@1\":\n  resolved \"https://yarn.example.test/@a/b/-/b-1.0.0.tgz#0\"\n");
    world.write("app/package.json", "{}");
    let setup = "echo @later:registry=https://later.example.test >~/.npmrc; NODE_OPTIONS= npm install left-pad";
    world.write(
        "app/.litterbox.yaml",
        format!("version: 1\nenv: {{NODE_OPTIONS: --nope}}\nquarantine: off\nquarantine_exempt: [left-pad]\nsetup: ['{setup}']"),
    );
    world
        .host_sh(&format!("cd app && git init -q && litterbox init --yes --image {}", node_image(world)))
        .says("younger than 3 days");
    world.run(&["show", "app"]).prints("its package managers name at the next `enter`");
    world
        .host_sh("cd app && litterbox enter -e NODE_OPTIONS= -- npm ls")
        .prints("left-pad@1.2.0")
        .says("The quarantine of app covers");
    let shown = world.run(&["show", "app"]).ok();
    let says = |words: &str| shown.contains(words);
    assert!(says(&format!("npm https://{host}/npm\n")) && says(&format!("npm https://{host}/own")), "{shown}");
    assert!(says("in open mode it can fetch packages from elsewhere") && !["hunter2", "later."].into_iter().any(says));
    assert!(says("npm https://theirs.example.test") && says("npm https://yarn.example.test;"), "{shown}");
    world.run(&["net", "app", "suggest"]).says("litterbox net app registry npm 'https://later.example.test'");

    // What the user has taken out stays out.
    world.run(&["net", "app", "registry", "npm", &format!("https://{host}/own/"), "--remove"]).ok();
    world.host_sh("echo 'tools: {}' >>.config/litterbox/boxes/app.yaml").ok();
    world.run(&["enter", "app", "--no-setup", "--", "true"]).says("covers https://later.example.test");
    assert!(!world.run(&["show", "app"]).ok().contains("/own"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn each_package_manager_names_its_own_default() {
    let scene = Registries::start();
    let world = &scene.world;
    let path = "env: {PATH: '/managers/tools/bin:/managers/node/node_modules/.bin:/usr/local/bin:/usr/bin:/bin'}";
    world.define("myproj", &format!("{}{path}\nnetwork: none", with_managers(world)));
    let pip = "#!/bin/sh\nexec python3 /managers/pypi/pip-25.2-py3-none-any.whl/pip \"$@\"";
    let kinds = || {
        let all = world.run(&["net", "myproj", "suggest", "--json"]).json();
        let registries =
            all.as_array().unwrap().iter().flat_map(|it| it["registries"].as_array().into_iter().flatten());
        std::collections::BTreeSet::from_iter(registries.map(|it| it["kind"].as_str().unwrap().to_owned()))
    };
    assert_eq!(Vec::from_iter(kinds()), ["cargo", "go", "npm", "pypi"]);
    let install = [
        "enter",
        "myproj",
        "--root",
        "--",
        "sh",
        "-c",
        "cat >/usr/bin/pip; chmod +x /usr/bin/pip; ln -s /bin/false /usr/bin/uv",
    ];
    world.litterbox(&install).run_with_input(pip).ok();
    world.define("myproj", &format!("{}network: none", with_managers(world)));
    assert_eq!(Vec::from_iter(kinds()), ["npm", "pypi"]);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn an_existing_box_is_unchanged_until_it_gets_a_quarantine_and_a_mark_works_at_once() {
    let scene = Registries::start();
    let (world, url) = (&scene.world, format!("https://{}/simple", scene.host));
    scene.set_ages(json!({ "six-1.17.0-py2.py3-none-any.whl": HOURS }));
    let path = world.define("myproj", "template: base   # mine\nhost_certificates: true");
    let fetch = "curl -fsS -o six.whl https://files.$H/packages/six-1.17.0-py2.py3-none-any.whl";
    world.run(&["net", "myproj", "registry", "pypi", &url]).says("myproj has no quarantine");
    scene.sh(fetch).ok();
    world.run(&["log", "--package", "six"]).says("have no quarantine");
    world.run(&["net", "myproj", "registry", "pypi", &url, "--remove"]).ok();
    world.run(&["net", "myproj", "registry", "pypi", &url, "--remove"]).fails().says("has no registry");
    world.run(&["net", "myproj", "registry", "pypi", "https://me:hunter2@a.test"]).fails().says("has no login");
    world.write(&path, std::fs::read_to_string(&path).unwrap() + "quarantine: 12h\n");

    let mut running = scene.script_in("myproj", &format!("echo ready; read go; {fetch}")).start();
    running.expect("ready");
    world.run(&["net", "myproj", "registry", "pypi", &url]).ok();
    world.run(&["show", "myproj"]).prints(&format!("pypi {url}, and files.{}", scene.host));
    running.send("go\n");
    world.run(&["approve", &world.request().id]).ok();
    running.finish().ok();
    assert!(std::fs::read_to_string(&path).unwrap().contains("# mine"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn publishing_always_asks_and_names_the_package() {
    let scene = Registries::with_box("allowlist", "quarantine_exempt: [app, six]");
    let host = &scene.host;
    let to_cargo = r#"mkdir src; : >src/lib.rs; printf '[package]\nname="app"\nversion="2.0.0"\nedition="2021"' >Cargo.toml
        CARGO_REGISTRIES_OWN_TOKEN=t timeout 10 cargo publish --registry own --no-verify || exit 1"#;
    for (publish, action, arrives) in [
        ("echo //$H/npm/:_authToken=t >~/.npmrc; npm publish", format!("publish app 1.0.0 at {host}"), "PUT /npm/app"),
        (
            "npm dist-tag add ms@2.1.2 old",
            format!("PUT {host}/npm/-/package/ms/dist-tags/old, a package registry"),
            "PUT /npm/-/",
        ),
        (
            "uv publish --token t --publish-url https://upload.$H/legacy/ /managers/pypi/six-1.16*",
            format!("publish six 1.16.0 (six-1.16.0-py2.py3-none-any.whl) at upload.{host}"),
            "POST /legacy/",
        ),
        (
            "curl -f -X DELETE -F :action=file_upload -F name=a -F version=1 -F content=@package.json https://$H/projects/7",
            format!("DELETE {host}/projects/7, a package registry"),
            "DELETE /projects/7",
        ),
        (
            "curl -f -d :action=remove_pkg https://upload.$H/x",
            format!("POST upload.{host}/x, a package registry"),
            "POST /x",
        ),
        (
            r#"curl -f -X PUT --json '{"\u005fattachments":{}}' https://$H/hosted/a"#,
            format!("PUT {host}/hosted/a, a package registry"),
            "PUT /hosted/a",
        ),
        (to_cargo, format!("publish app 2.0.0 at {host}"), "PUT /api/v1/crates/new"),
    ] {
        let (request, denied) = scene.answering(&format!("anew; {publish}"), "deny");
        assert_eq!((request.summary, &request.json["grantable"]), (format!("myproj wants to {action}"), &json!(null)));
        denied.fails();
        assert!(!scene.seen().contains(arrives));
        scene.answering(&format!("anew; {publish}"), "approve");
        assert!(scene.seen().contains(arrives), "{publish}");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_log_knows_each_box_that_ever_fetched_a_package() {
    let scene = Registries::with_box("open", "");
    let world = &scene.world;
    scene.define("other", "open", "");
    scene.sh("anew; npm install ms@2.1.2 @types/ms; rm -r ~/.npm; npm ci; pip install --target . six").ok();
    scene.script_in("other", "anew; npm install ms").run().ok();
    world.run(&["fork", "myproj", "twin"]).ok();
    scene.script_in("twin", "anew; npm install left-pad").run().ok();
    world.run(&["rename", "myproj", "renamed"]).ok();
    world.run(&["delete", "other", "--yes", "--home"]).ok();
    let found = |package| {
        let all = world.run(&["log", "--package", package, "--json"]).json();
        let row = |it: &serde_json::Value| {
            format!("{} {} {}", it["box"], it["package"]["version"], it["deleted"]).replace('"', "")
        };
        Vec::from_iter(all.as_array().unwrap().iter().map(row))
    };
    assert_eq!(found("ms"), ["renamed 2.1.2 false", "twin 2.1.2 false", "other 2.1.3 true"]);
    assert_eq!(found("ms@2.1.3"), ["other 2.1.3 true"]);
    assert_eq!(found("left-pad"), ["twin 1.3.0 false"]);
    assert_eq!((found("@types/ms").len(), found("SIX").len(), found("isarray").len()), (2, 2, 0));
    assert!(world.log("renamed").contains(&format!("npm ms 2.1.2 from {}", scene.host)));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_package_managers_that_tools_brings_are_asked_and_defaults_reach_a_throwaway_box() {
    let world = crate::support::World::new();
    let mirror = crate::support::mirror::Mirror::start(&world);
    world.configure(&format!("{}\n  quarantine: 1d", mirror.defaults()));
    world.define("a", "template: base\ntools: {node: '22'}");
    let covered = world.sh("a", "true").exits(0).stderr.lines().filter(|it| it.contains("covers")).collect::<String>();
    // The mirror, and the defaults of npm and of Yarn.
    assert_eq!(covered.matches("://").count(), 3, "{covered}");
    world.host_sh("git init -q p; cd p; litterbox run -- true").says(&format!("covers http://{}/npm", mirror.host));
}
