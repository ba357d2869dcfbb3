//! Young and malicious versions, from real package managers through the gate.

use serde_json::json;

use crate::support::Run;
use crate::support::https::TOKEN;
use crate::support::registry::{HOURS, Registries};

const CRATE: &str = r#"mkdir -p src; echo 'fn main() { print!("{}", itoa::Buffer::new().format(7)) }' >src/main.rs
    printf '[package]\nname="app"\nversion="1.0.0"\nedition="2021"\n[dependencies]\nitoa={version="1",registry="own"}' >Cargo.toml
    "#;

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn npm_pnpm_and_yarn_resolve_to_the_older_version_until_the_new_one_has_come_of_age() {
    let scene = Registries::with_box("open", "");
    scene.set_ages(
        json!({ "left-pad-1.3.0.tgz": 2 * HOURS, "types-ms-0.7.34.tgz": 71 * HOURS, "ms-2.1.3.tgz": 73 * HOURS }),
    );
    let versions = "grep -ho '\"version\": *\"[0-9.]*' node_modules/left-pad/package.json node_modules/@types/ms/package.json \
        node_modules/ms/package.json | cut -d'\"' -f4 | xargs";
    for install in ["npm install", "pnpm add", "yarn add", "echo 'nodeLinker: node-modules' >.yarnrc.yml; berry add"] {
        scene.sh(&format!("anew; {install} left-pad @types/ms@^0.7.0 ms; {versions}")).prints("1.2.0 0.7.33 2.1.3");
    }
    // Its `latest` does not fit, so npm ranks all versions.
    scene.sh("anew; npm install 'left-pad@>=1.2.0 <2' ms@2.1.2 @types/ms; npm ls").prints("left-pad@1.2.0");
    assert!(!scene.seen().contains("1.3.0.tgz") && scene.world.pending().is_empty());

    assert_eq!(scene.world.log("myproj").matches("left-pad 1.3.0 was published 2 hours ago").count(), 1);

    let pinned = scene.sh("anew; npm install left-pad@1.3.0");
    pinned.fails().says("1.3.0 was published 2 hours ago, and the quarantine is 3 days");
    let ask = pinned.stderr.split_once("To ask for it now, run: ").unwrap().1.lines().next().unwrap();
    scene.answering(&format!("anew; {ask}; npm install left-pad@1.3.0; npm ls"), "approve").1.prints("left-pad@1.3.0");
    scene.set_ages(json!({}));
    scene.sh("anew; npm install @types/ms; npm ls").prints("@types/ms@0.7.34");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_lockfile_is_held_in_one_prompt_and_no_setting_avoids_that() {
    let scene = Registries::with_box("allowlist", "");
    scene.sh("echo {} >package.json; npm install --package-lock-only left-pad ms isarray @types/ms@0.7.33").ok();
    scene.set_ages(json!({ "left-pad-1.3.0.tgz": 2 * HOURS, "ms-2.1.3.tgz": 600, "isarray-2.0.5.tgz": null }));
    scene.forget_answers();
    scene.seen();
    let (request, denied) = scene.answering("npm ci --before=2999-01-01 --no-strict-ssl --prefer-offline", "deny");
    assert_eq!(request.summary, "myproj wants to install 3 packages that are in quarantine");
    let detail = request.json["detail"].to_string();
    assert!(
        detail.contains("ms 2.1.3, published 10 minutes ago")
            && detail.contains("isarray 2.0.5, whose date is not known")
    );
    denied.fails().says("it is in quarantine, and the request was denied");

    for fetch in [
        "curl -fsS http://$H/npm/left-pad/-/left-pad-1.3.0.tgz",
        "curl -fsSk --http1.1 -r 0-99999 'https://'$H'//npm/left%2Dpad/-/left-pad-1.3.0.t%67z/?x'",
        "curl -fsS -X OPTIONS -H 'If-None-Match: *' https://$H./npm/left-pad/-/left-pad-1.3.0.tgz",
    ] {
        scene.forget_answers();
        let (request, denied) = scene.answering(fetch, "deny");
        assert_eq!(request.summary, "myproj wants to install left-pad 1.3.0, published 2 hours ago");
        denied.fails();
    }
    scene.sh("curl -fsS --path-as-is https://$H/npm/ms/-/ms-2.1.2.tgz/../../../left-pad/-/left-pad-1.3.0.tgz").fails();
    let seen = scene.seen();
    assert!(seen.contains("GET /npm/left-pad\n") && !seen.contains("1.3.0") && !seen.contains("2.1.3"), "{seen}");

    scene.forget_answers();
    scene.answering(r#"npm ci; node -p 'require("left-pad")(7, 3, 0)'"#, "approve").1.prints("007");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn pip_and_uv_pass_over_a_young_file_and_ask_for_a_pinned_one() {
    let scene = Registries::with_box("open", "");
    let project =
        r#"printf '[project]\nname="app"\nversion="1"\nrequires-python=">=3.9"\ndependencies=["six"]' >pyproject.toml"#;
    scene.sh(&format!("{project}; uv lock; rm -r ~/.cache")).ok();
    scene.set_ages(json!({ "six-1.17.0-py2.py3-none-any.whl": 2 * HOURS }));
    // Old releases of pip read only HTML.
    scene
        .sh("curl -fsS https://$H/simple/six/ | grep 1.17.0")
        .prints("data-yanked=\"litterbox: it was published 2 hours ago");
    for install in ["pip install", "uv pip install --system"] {
        scene.sh(&format!("anew; {install} --target . six; ls")).prints("six-1.16.0.dist-info");
    }
    for (install, shown) in [
        ("pip install --no-cache-dir --timeout 1 --retries 60 --target pip six==1.17.0", "ls pip"),
        ("uv sync --frozen --no-cache", "ls .venv/lib/*/site-packages"),
    ] {
        scene.forget_answers();
        let (request, denied) = scene.answering(install, "deny");
        assert_eq!(request.summary, "myproj wants to install six 1.17.0, published 2 hours ago");
        denied.fails().says("quarantine");
        scene.forget_answers();
        scene.answering(&format!("{install}; {shown}"), "approve").1.prints("six-1.17.0.dist-info");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_prompt_outlasts_a_client_that_gives_up_and_asks_again() {
    let scene = Registries::with_box("open", "");
    scene.set_ages(json!({ "ms-2.1.3.tgz": HOURS }));
    let fetch = "until curl -fsS -m 2 -o ms.tgz https://$H/npm/ms/-/ms-2.1.3.tgz; do echo again; done";
    let running = scene.script_in("myproj", &format!("{fetch}; cmp ms.tgz /managers/npm/ms-2.1.3.tgz")).start();
    let request = scene.world.request();
    running.expect("again\nagain");
    scene.world.run(&["approve", &request.id]).ok();
    running.finish().ok();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn cargo_passes_over_a_young_crate_and_asks_for_a_locked_one() {
    let scene = Registries::with_box("open", "");
    scene.sh(&format!("{CRATE} cargo generate-lockfile; grep 1.0.11 Cargo.lock; rm -r ~/.cargo")).ok();
    scene.set_ages(json!({ "itoa-1.0.11.crate": 2 * HOURS }));
    scene.sh(&format!("anew; {CRATE} cargo fetch")).says("Downloaded itoa v1.0.10");
    let (request, denied) = scene.answering("cargo fetch --locked", "deny");
    assert_eq!(request.summary, "myproj wants to install itoa 1.0.11, published 2 hours ago");
    denied.exits(101).says("it is in quarantine");
    scene.forget_answers();
    assert_eq!(scene.answering("cargo run --locked", "approve").1.ok(), "7");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn go_passes_over_a_young_module_and_asks_for_a_pinned_one() {
    let scene = Registries::with_box("allowlist", "");
    scene.set_ages(json!({ "v1.10.0": 2 * HOURS }));
    scene.sh("go mod init app; go get example.test/Semver").says("added example.test/Semver v1.9.0");
    let (request, denied) = scene.answering("go get example.test/Semver@v1.10.0", "deny");
    assert_eq!(request.summary, "myproj wants to install example.test/Semver v1.10.0, published 2 hours ago");
    denied.fails().says("it is in quarantine");
    scene.forget_answers();
    scene.answering("go get example.test/Semver@v1.10.0; go mod verify", "approve").1.prints("verified");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_private_registry_gets_its_token_and_exempt_names_do_not_wait() {
    let scene = Registries::with_box("allowlist", "quarantine_exempt: ['@types/*']");
    let world = &scene.world;
    world.write("token", TOKEN);
    scene.set_ages(json!({ "left-pad-1.3.0.tgz": HOURS, "types-ms-0.7.34.tgz": 1 }));
    let set = [
        "secret",
        "set",
        "myproj",
        "NPM",
        "--host",
        &scene.host,
        "--store",
        "file",
        "--writes",
        "deny",
        "--allow-write",
        "POST /npm/-/npm/v1/security/*/*",
    ];
    world.litterbox(&set).run_with_input(TOKEN).ok();
    for token in [TOKEN, "$NPM"] {
        let install = format!(
            "echo //$H/npm/:_authToken={token} >~/.npmrc; echo {{}} >package.json; npm install left-pad @types/ms"
        );
        scene.sh(&format!("{install}; npm ls")).prints("left-pad@1.2.0").prints("@types/ms@0.7.34");
        scene.forget_answers();
        scene.sh("rm -r ~/.npm; npm ci; rm -r ~/.npm ./*").ok();
    }
    assert!(scene.seen().contains("POST /npm/-/npm/v1/security") && !world.log("myproj").contains("refused"));
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_malicious_version_is_refused_with_no_prompt_and_a_damaged_list_lets_nothing_pass() {
    let scene = Registries::with_box("open", "quarantine_exempt: [ms]");
    let entry = json!({ "id": "MAL-2026-1", "affected": [{ "package": { "ecosystem": "npm", "name": "ms" }, "versions": ["2.1.3"] }] });
    let saved = format!("\u{feff}{entry:#}").replace('\n', "\r\n");
    scene.world.write(".config/litterbox/osv/npm/ms/MAL-2026-1.json", saved);
    scene.sh("anew; npm install ms; npm ls").prints("ms@2.1.2");
    scene
        .sh("anew; npm install https://$H/npm/ms/-/ms-2.1.3.tgz")
        .fails()
        .says("ms 2.1.3 is listed as malicious in MAL-2026-1");
    assert!(!scene.seen().contains("ms-2.1.3"));
    scene.world.write(".config/litterbox/osv/cut.json", "{");
    scene
        .sh("while curl -fs https://$H/npm/ms/-/ms-2.1.2.tgz >/dev/null; do :; done; curl -s https://$H/npm/ms")
        .prints("cut.json is no OSV file");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn large_metadata_passes_and_past_the_limit_is_refused() {
    let scene = Registries::with_box("open", "");
    scene.set_ages(json!({ "ms-2.1.3.tgz": HOURS }));
    scene.world.write("padding", (100 << 20).to_string());
    scene.sh("curl -fsS https://$H/npm/ms | grep -o '\"latest\":\"[0-9.]*'").prints("2.1.2");
    scene.world.write("padding", (193 << 20).to_string());
    scene.sh("curl -sS https://$H/npm/ms").prints("over the limit of 192 MiB");
    let status = std::fs::read_to_string(format!("/proc/{}/status", scene.world.supervisor_pid("myproj"))).unwrap();
    let peak: u64 = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    assert!(peak < 400 << 10, "{peak} kB");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_file_gets_no_date_but_its_own() {
    let scene = Registries::with_box("allowlist", "");
    let (world, host) = (&scene.world, &scene.host);
    scene.set_ages(json!({ "ms-2.1.3.tgz": HOURS, "v1.10.0": HOURS }));
    world.run(&["net", "myproj", "registry", "pypi", &format!("https://{host}/npm/ms")]).ok();
    world.run(&["net", "myproj", "registry", "go", &format!("https://{host}/go/example.test")]).ok();
    for (path, shown) in [
        ("npm/ms/-/ms-2.1.3.tgz", "ms 2.1.3, published"),
        ("go/example.test/!semver/@v/v1.10.0.zip", "example.test/Semver v1.10.0, published"),
        ("other/ms/-/ms-2.1.2.tgz", "ms 2.1.2, whose date is not known"),
        ("tarballs/0a1b.tgz", "the file /tarballs/0a1b.tgz"),
    ] {
        let (request, _) = scene.answering(&format!("curl 'https://'$H'/{path}'"), "deny");
        assert!(request.summary.contains(shown), "{}", request.summary);
    }
    // What the server says under another spelling is not believed.
    scene.set_ages(json!({}));
    scene.sh("curl -fsS https://$H/npm/isarray/?x").ok();
    scene.set_ages(json!({ "isarray-2.0.5.tgz": HOURS }));
    scene.answering("curl -f https://$H/npm/isarray/-/isarray-2.0.5.tgz", "deny").1.fails();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_registry_that_has_only_an_address_is_covered_in_open_mode() {
    let scene = Registries::with_box("open", "");
    let url =
        format!("http://{}/npm", scene.world.host_sh(&format!("getent hosts {} | cut -d' ' -f1", scene.host)).ok());
    scene.set_ages(json!({ "ms-2.1.3.tgz": HOURS }));
    scene.world.run(&["net", "myproj", "registry", "npm", &url]).ok();
    scene
        .answering(&format!("curl -f {url}/ms/-/ms-2.1.2.tgz >old; curl -f {url}/ms/-/ms-2.1.3.tgz"), "deny")
        .1
        .fails();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn the_host_of_an_indexs_files_is_known_before_a_lockfile_leads_there() {
    let scene = Registries::with_box("open", "");
    let (world, host) = (&scene.world, &scene.host);
    world.write("no-pip", "");
    scene.set_ages(json!({ "six-1.17.0-py2.py3-none-any.whl": HOURS }));
    world.run(&["net", "myproj", "registry", "cargo", &format!("https://{host}/cargo"), "--remove"]).ok();
    let fetch = "curl -f https://files.$H/packages/six-1.17.0-py2.py3-none-any.whl";
    assert!(scene.answering(fetch, "deny").0.summary.contains("six 1.17.0"));

    let registries = format!("network: {{mode: ask, registries: [{{kind: pypi, url: 'https://{host}/simple'}}]}}");
    world.define("asking", &format!("template: base\nquarantine: 3d\n{registries}"));
    let running = world.script("asking", &format!("H={host}; {fetch}")).start();
    let connecting = world.request();
    assert!(connecting.json["detail"].to_string().contains(&format!("then asks {host} where packages come from")));
    world.run(&["approve", &connecting.id]).ok();
    let installing = world.request();
    assert!(installing.summary.contains("six 1.17.0, published"), "{}", installing.summary);
    world.run(&["deny", &installing.id]).ok();
    running.finish().fails();
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn always_covers_what_a_registry_lists_with_no_date_and_nothing_young_or_unlisted() {
    let scene = Registries::with_box("open", "");
    scene.set_ages(json!({ "ms-2.1.3.tgz": null, "isarray-2.0.5.tgz": null, "left-pad-1.3.0.tgz": HOURS }));
    // As a company's settings have it.
    scene.sh("cp /etc/ssl/certs/ISRG_Root_X1.pem ~/own.pem; echo cafile=$HOME/own.pem >~/.npmrc").ok();
    let running = scene.script_in("myproj", "anew; npm install ms; npm install isarray left-pad").start();
    scene.world.run(&["approve", "--always", &scene.world.request().id]).ok();
    running.finish().exits(0).says("the quarantine hides new versions, such as left-pad 1.3.0");
    for file in ["left-pad/-/left-pad-1.3.0.tgz", "ms/-/ms-9.0.0.tgz"] {
        assert_eq!(scene.answering(&format!("curl https://$H/npm/{file}"), "deny").0.json["always"], false);
    }
}
