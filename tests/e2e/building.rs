//! What a build can reach: files, images, caches and hosts.

use std::time::Duration;

use serde_json::json;

use crate::support::site::Site;
use crate::support::sshd::Sshd;
use crate::support::web::PAGE;
use crate::support::{BASE_IMAGE, BUSYBOX_IMAGE, Outcome, Run, Running, World, peer};

/// Defines the box `name` from the repository `~/name`, which has this Dockerfile.
fn define_repository(world: &World, name: &str, dockerfile: &str, flags: &[&str]) -> Outcome {
    world.write(format!("{name}/Dockerfile"), dockerfile);
    world.write(format!("{name}/.devcontainer.json"), r#"{"build": {"dockerfile": "Dockerfile"}}"#);
    world.litterbox(&["define", name, "--devcontainer", name]).args(flags).run()
}

fn define_own(world: &World, name: &str, containerfile: &str, keys: &str) {
    world.write(format!("own-{name}/Containerfile"), containerfile);
    world.define(name, &format!("containerfile: ~/own-{name}/Containerfile\n{keys}"));
}

/// An image in the user's store, whose name no other test uses.
fn local_image(world: &World, registry: &str, steps: &str) -> String {
    let name = format!("{registry}/{}", world.home().file_name().unwrap().to_string_lossy().to_lowercase());
    world.write("local/Dockerfile", format!("FROM {BUSYBOX_IMAGE}\n{steps}\nLABEL for={name}\n"));
    world.host_sh(&format!("podman build --network host --format docker --tag {name} ~/local")).ok();
    name
}

/// The main job on a box whose build outlasts Podman's idle service. Its name makes it start among the first tests.
#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_build_of_over_two_minutes_finishes_and_its_box_pushes_behind_one_prompt() {
    let world = World::new();
    world.run(&["keys", "generate", "work", "--no-passphrase"]).ok();
    let sshd = Sshd::known(&world);
    define_repository(&world, "a", &format!("FROM {BASE_IMAGE}\nRUN sleep 130 && echo built >/slow\n"), &[]).ok();
    world.run(&["keys", "attach", "work", "a"]).ok();
    let build = world.litterbox(&["build", "a"]).start();
    std::thread::sleep(Duration::from_secs(130));
    build.finish().ok();
    let (request, push) = world.answering("a", &sshd.push("$(cat /slow)"), &["approve"]);
    assert!(request.summary.ends_with("branch main"), "{}", request.summary);
    push.ok();
    assert_eq!(sshd.newest_commit(&world), "built");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_build_has_no_file_of_the_host_and_no_other_boxs() {
    let world = World::with_small_box("other");
    world.write("outside/m", "MARKER");
    world.run(&["enter", "other", "--root", "--", "sh", "-c", "echo MARKER >/m-of-a-box"]).ok();
    let store = world.host_sh("podman unshare printenv CONTAINERS_GRAPHROOT").ok();
    let look = format!(
        "cat /b/etc/passwd /b{0}/outside/m /b/proc/*/root{0}/outside/m /b{store}/overlay/*/diff/m-of-a-box /b/proc/1/fd/*/../../../../../../outside/m",
        world.home().display()
    );
    let dockerfile = format!(
        "FROM {BUSYBOX_IMAGE} AS a\nRUN ln -s / /l\nFROM {BUSYBOX_IMAGE}\n\
         RUN --mount=type=bind,from=a,source=/l,target=/b {look} >/got || true\n"
    );
    define_repository(&world, "a", &dockerfile, &[]).ok();
    define_own(&world, "b", &dockerfile, "");
    // Podman 4.3 follows the link. Later ones do not, and then there is nothing to isolate it from.
    let is_fooled = world.host_sh("podman --version").ok().contains(" 4.3.");
    let plain =
        world.host_sh("podman run --rm --network none $(podman build -q --no-cache --network host a) cat /got").ok();
    assert_eq!(plain.matches("MARKER").count() > 1, is_fooled, "{plain}");
    for name in ["a", "b"] {
        let got = world.sh(name, "cat /got").ok();
        assert!(!got.contains("MARKER") && got.contains("root:") == is_fooled, "{got}");
    }

    // Every version takes an image from a file, also through a descriptor that our caller has left open.
    world.host_sh(&format!("podman save -q -o outside/saved.tar {BUSYBOX_IMAGE}")).ok();
    for (name, path) in [("c", world.home().join("outside/saved.tar")), ("d", "/proc/self/fd/7/saved.tar".into())] {
        define_repository(&world, name, &format!("FROM docker-archive:{}\n", path.display()), &[]).ok();
        world.host_sh(&format!("podman build -q {name} 7<outside")).ok();
        world.host_sh(&format!("litterbox build {name} 7<outside")).fails().says("opening file");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn each_box_has_a_cache_of_its_own_until_prune() {
    let world = World::new();
    let using_cache = |script: &str| format!("FROM {BUSYBOX_IMAGE}\nRUN --mount=type=cache,target=/c {script}\n");
    let (write, read) = (using_cache("echo MARKER >/c/m"), using_cache("cat /c/m >/got || true"));
    let got_after_build = |name: &str| {
        world.run(&["build", name]).ok();
        world.sh(name, "cat /got").ok()
    };
    define_own(&world, "mine", &write, "");
    world.run(&["build", "mine"]).ok();
    define_repository(&world, "a", &read, &[]).ok();
    assert_eq!(got_after_build("a"), "");
    define_own(&world, "mine", &read, "");
    assert_eq!(got_after_build("mine"), "MARKER");
    world.run(&["build", "mine"]).exits(0).says("Using cache");
    assert_eq!(world.run(&["prune", "--json"]).json()["build_caches"], json!(["a", "mine"]));
    assert_eq!(got_after_build("mine"), "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_local_image_is_a_request_however_a_repository_spells_it() {
    let world = World::new();
    let image = local_image(&world, "localhost", "RUN echo MARKER >/m");
    let id = world.host_sh(&format!("podman inspect --format '{{{{.Id}}}}' {image}")).ok();
    let copy_from = |origin: &str| format!("FROM {BUSYBOX_IMAGE}\nARG I={image}\nCOPY --from={origin} /m /m\n");
    let short = image.trim_start_matches("localhost/");
    for (name, dockerfile) in [
        ("from", format!("FROM {image}")),
        ("variable", copy_from("$I")),
        ("short", copy_from(short)),
        ("id", copy_from(&id)),
        ("mount", format!("FROM {BUSYBOX_IMAGE}\nRUN --mount=type=bind,from={image},target=/b cp /b/m /m")),
    ] {
        define_repository(&world, name, &dockerfile, &[]).ok();
        world.run(&["build", name]).fails().says("add image:");
        define_own(&world, &format!("own-{name}"), &dockerfile, "");
        assert_eq!(world.sh(&format!("own-{name}"), "cat /m").ok(), "MARKER");
    }
    let grant = format!("image:{image}");
    world.write("plain/.devcontainer.json", json!({"image": image}).to_string());
    world.run(&["define", "plain", "--devcontainer", "plain"]).exits(0).says(&format!("[left out] {grant}"));
    world.run(&["build", "plain"]).fails().says(&grant);
    define_repository(&world, "granted", &copy_from("$I"), &["--grant", &grant]).exits(0).says("[granted] image:");
    assert_eq!(world.sh("granted", "cat /m").ok(), "MARKER");
    world.host_sh("sed -i '/^granted:/d' .config/litterbox/boxes/granted.yaml").ok();
    world.run(&["build", "granted"]).fails().says(&grant);
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_base_images_onbuild_gets_no_other_image() {
    let world = World::new();
    let private = local_image(&world, "localhost/private", "RUN echo MARKER >/m");
    let hostile = local_image(&world, "localhost", &format!("ONBUILD COPY --from={private} /m /m"));
    world.write("control/Dockerfile", format!("FROM {hostile}\nRUN cat /m"));
    assert!(world.host_sh("podman build --no-cache --network host control").ok().contains("MARKER"));
    define_repository(&world, "a", &format!("FROM {hostile}"), &["--grant", &format!("image:{hostile}")]).ok();
    world.define("b", &format!("image: {hostile}\npackages: [any]"));
    for name in ["a", "b"] {
        world.run(&["build", name]).fails().says("no stage or image found");
    }
}

/// A registry on the peer. With `login`, only `me:secret` gets in.
fn registry(world: &World, address: &str, login: bool) -> Running {
    let hash = "import crypt; print('me:' + crypt.crypt('secret', crypt.mksalt(crypt.METHOD_BLOWFISH, rounds=16)))";
    let users = world.write("users", world.command("python3").args(["-c", hash]).run().ok());
    let auth =
        if login { format!("auth: {{htpasswd: {{realm: r, path: {}}}}}", users.display()) } else { String::new() };
    let storage = format!("storage: {{filesystem: {{rootdirectory: {}/registry}}}}", world.home().display());
    let config = world
        .write(format!("{address}.yaml"), format!("version: 0.1\n{storage}\nhttp: {{addr: '{address}'}}\n{auth}\n"));
    let running = peer::command(world, "docker-registry").arg("serve").arg(config).start();
    crate::support::wait_until("the registry listens", || std::net::TcpStream::connect(address).is_ok());
    running
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_repository_pulls_what_is_public_and_needs_a_grant_for_the_users_login() {
    let (mut world, host) = (World::new(), peer::Host::reserve());
    let (public, private) = (format!("{}:5000", host.name), format!("{}:5001", host.name));
    let lan = format!("private.example.test:{}", 5000 + u16::from(host.address.octets()[3]));
    let logins = world.write("docker/config.json", "{}");
    world.set_env("DOCKER_CONFIG", logins.parent().unwrap());
    let servers = [registry(&world, &public, false), registry(&world, &private, true), registry(&world, &lan, false)];
    let image = local_image(&world, "localhost", "RUN echo pulled >/m");
    let digest = world.host_sh(&format!("podman push -q --digestfile digest {image} {public}/i && cat digest")).ok();
    world.host_sh(&format!("podman login --authfile docker/config.json -u me -p secret {private}")).ok();

    define_repository(&world, "public", &format!("FROM {public}/i"), &[]).ok();
    define_repository(&world, "pinned", &format!("FROM {public}/i@{digest}"), &[]).ok();
    define_repository(&world, "lan", &format!("FROM {lan}/i"), &[]).ok();
    define_repository(&world, "private", &format!("FROM {private}/i"), &[]).ok();
    define_repository(&world, "granted", &format!("FROM {private}/i"), &["--grant", &format!("image:{private}/i")])
        .ok();
    world.run(&["build", "lan"]).fails().says(&format!("litterbox net lan allow {lan}"));
    world.run(&["net", "lan", "allow", &lan]).ok();
    for name in ["public", "pinned", "lan", "granted"] {
        assert_eq!(world.sh(name, "cat /m").ok(), "pulled");
    }
    world.run(&["build", "private"]).fails().says(&format!("add image:{private}/i"));
    let names = world.host_sh(&format!("podman image inspect --format '{{{{.RepoTags}}}}' {image}")).ok();
    assert!(!names.contains(&public), "a repository gives no name in the user's store: {names}");
    world.write("plain/.devcontainer.json", json!({"image": format!("{public}/i")}).to_string());
    world.run(&["define", "plain", "--devcontainer", "plain"]).ok();
    assert_eq!(world.sh("plain", "cat /m").ok(), "pulled");

    let helper = world.write(
        "bin/docker-credential-mine",
        r#"#!/bin/sh
        echo '{"Username": "me", "Secret": "secret"}'"#,
    );
    let settings = "credential-helpers = ['mine']\n[[registry]]\nprefix = '*.example.test'\ninsecure = true\n";
    let with_helper = format!(
        "chmod +x {helper:?}; unset DOCKER_CONFIG; export PATH=~/bin:$PATH CONTAINERS_REGISTRIES_CONF={:?}",
        world.write("registries.conf", settings)
    );
    if world.host_sh(&format!("{with_helper}; podman pull -q {private}/i")).status.success() {
        world.host_sh(&format!("{with_helper}; litterbox build private")).fails().says("add image:");
        world.host_sh(&format!("{with_helper}; litterbox build public 2>&1 | grep 'already here'")).exits(1);
    } else {
        assert!(!world.host_sh("podman --version").ok().contains(" 4."), "Podman 4 reads that variable");
    }

    drop(servers);
    for name in ["public", "pinned", "plain"] {
        world.run(&["build", name]).exits(0).says("using the copy that is already here");
    }
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn honest_dockerfiles_build_with_their_shell_and_variables() {
    let world = World::new();
    let locked = "--mount=type=cache,target=/a,sharing=locked --mount=type=cache,sharing=locked,target=/b";
    let dockerfile = format!(
        "# escape=`\nARG OS={BASE_IMAGE}\nFROM {BUSYBOX_IMAGE} AS tools-linux\nRUN echo tool >/tool\n\
         FROM tools-$TARGETOS AS tools\nFROM $OS\nSHELL [\"/bin/bash\", \"-c\"]\nARG STAGE=tools CACHE=/c\n\
         COPY --from=$STAGE /tool /tool\nRUN --mount=type=cache,target=${{CACHE}} `\n [[ -d /c ]] && echo bash >>/tool\n\
         RUN --mount=type=bind,from=${{STAGE}},target=/t --mount=type=bind,target=/src,rw test -e /t/tool && touch /src/made && getent hosts www.example.test\n\
         RUN {locked} true\nRUN {locked} true\n"
    );
    define_repository(&world, "a", &dockerfile, &[]).ok();
    assert_eq!(world.sh("a", "cat /tool").ok(), "tool\nbash");
    assert!(!world.home().join("a/made").exists());
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_repositorys_build_has_no_lan_and_same_applies_the_boxs_mode() {
    let world = World::new();
    let site = Site::start(&world);
    let (port, _private) = site.also_in_private(&world);
    let (public, lan) = (site.name.clone(), format!("{}:{port}", peer::PRIVATE_ADDRESS));
    let fetch = |host: &str| format!("(wget -q -O - http://{host}/ || echo -n refused); echo");
    let dockerfile = format!("FROM {BUSYBOX_IMAGE}\nRUN ({}; {}) >/got\n", fetch(&public), fetch(&lan));
    let got = |name: &str| world.sh(name, "cat /got").ok().replace(PAGE, "page").replace('\n', " ");
    let with_network = |name: &str, keys: &str| {
        define_repository(&world, name, &dockerfile, &[]).ok();
        world.host_sh(&format!("echo 'network: {{{keys}}}' >>.config/litterbox/boxes/{name}.yaml")).ok();
    };
    define_own(&world, "own", &dockerfile, "network: {mode: none}");
    assert_eq!(got("own"), "page page");
    with_network("plain", "mode: none");
    world.run(&["build", "plain"]).exits(0).says(&format!("litterbox net plain allow {lan}"));
    assert_eq!(got("plain"), "page refused");
    assert!(world.run(&["show", "plain"]).ok().contains("its builds reach the Internet"));
    with_network("listed", &format!("allow: [\"{lan}\"]"));
    assert_eq!(got("listed"), "page page");
    world.define("lying-in-a-project", "containerfile: ~/plain/Dockerfile");
    assert_eq!(got("lying-in-a-project"), "page refused");
    world.write("whole/Dockerfile", &dockerfile);
    world.host_sh("git init -q whole; mkdir whole/app").ok();
    let above = ["define", "above", "--containerfile", "whole/Dockerfile", "--project", "whole/app"];
    world.run(&above).exits(0).says("lies in a project");
    assert_eq!(got("above"), "page refused");
    with_network("denying", &format!("mode: allowlist, deny: [{public}]"));
    assert_eq!(got("denying"), "refused refused");
    define_own(&world, "none", &dockerfile, "network: {mode: none, build: same}");
    assert_eq!(got("none"), "refused refused");

    with_network("asking", "mode: ask, build: same");
    let (request, built) = world.answering("asking", "true", &["approve"]);
    assert_eq!(request.summary, format!("asking wants to connect to {public}:80"));
    built.exits(0).says(&format!("litterbox net asking allow {lan}"));
    assert_eq!(got("asking"), "page refused");

    define_repository(&world, "adding", &format!("FROM {BUSYBOX_IMAGE}\nADD http://{lan}/index.html /got\n"), &[]).ok();
    world.run(&["build", "adding"]).fails().says("403");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn all_that_a_build_takes_from_a_project_is_filtered_and_risky_to_change() {
    let world = World::new();
    world.write("outside", "MARKER");
    world.write("p/.gitignore", ".env\n/mine\n");
    world.write("p/Containerfile", format!("FROM {BUSYBOX_IMAGE}\nCOPY . /got\nCOPY set*.sh t*/*/x* /\nRUN --mount=type=bind,source=mounted,target=/m sh /got/tools/run.sh\n"));
    world.write("p/tools/run.sh", "true");
    world.write("p/.devcontainer.json", json!({"image": BUSYBOX_IMAGE, "features": {"./tools/f": {}}}).to_string());
    world.write("p/tools/f/devcontainer-feature.json", "{}");
    world.write("p/tools/f/install.sh", "#!/bin/sh\nmkdir /got; cp -RL . /got\n");
    world.write("p/mine/Containerfile", format!("FROM {BUSYBOX_IMAGE}\nCOPY . /got\n"));
    let fill = "cd p; git init -q; echo MARKER | tee .env tools/f/.env mine/.env .git/m; echo seen | tee setup.sh mine/note other mounted tools/f/x
        cd tools/f; ln -s ../../.env a; ln -s ../../.git/m b; ln -s ~/outside c; ln -s ../../setup.sh d";
    world.host_sh(fill).ok();
    world.run(&["define", "feature", "--devcontainer", "p"]).ok();
    world.define("file", "containerfile: ~/p/Containerfile\nproject: {path: ~/p}");
    world.define("ignored", "containerfile: ~/p/mine/Containerfile");
    for name in ["feature", "file", "ignored"] {
        let got = world.sh(name, "find -L /got -type f -exec cat {} +").ok();
        assert!(got.contains("seen") && !got.contains("MARKER"), "{name}: {got}");
    }
    for target in [".env", ".git/m", "../outside"] {
        world.host_sh(&format!("ln -sf {target} p/Linked")).ok();
        world.define("linked", "containerfile: ~/p/Linked");
        assert!(!world.run(&["build", "linked"]).fails().stderr.contains("Building"), "{target}");
    }

    let edit =
        "echo '# edited' | tee -a Containerfile setup.sh set-new.sh mounted tools/run.sh tools/f/install.sh other";
    world.script("file", edit).current_dir(world.home().join("p")).run().ok();
    world.run(&["apply", "file", "--yes"]).exits(0).says("Left 6 risky changes");
    assert_eq!(world.host_sh("grep -rlx '# edited' p").ok(), "p/other");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_build_outlasts_podmans_service_and_a_failure_gets_no_wrong_hint() {
    let world = World::new();
    define_own(&world, "a", &format!("FROM {BUSYBOX_IMAGE}\nRUN sleep 3.1415\n"), "");
    let service = crate::support::killing::Victim::ApiService.pid(&world).unwrap();
    let build = world.litterbox(&["build", "a"]).start();
    crate::support::wait_until("the step runs", || world.host_sh("pgrep -fx 'sleep 3.1415'").status.success());
    crate::support::send_signal(service, rustix::process::Signal::TERM);
    build.finish().ok();

    let unused = "FROM localhost/absent AS unused";
    define_repository(&world, "b", &format!("{unused}\nFROM {BUSYBOX_IMAGE}\nRUN exit 7\n"), &[]).ok();
    let failed = world.run(&["build", "b"]);
    assert!(!failed.fails().says("exit status 7").stderr.contains("hint:"), "{failed}");
    world.write("c/.gitignore", "wanted");
    world.write("c/wanted", "");
    define_repository(&world, "c", &format!("FROM {BUSYBOX_IMAGE}\nCOPY wanted /\n"), &[]).ok();
    world.run(&["build", "c"]).fails().says("no file that git ignores");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_shared_box_cannot_have_masked_files_built_in() {
    let world = World::new();
    world.write("a/.gitignore", ".env\n");
    for (file, text) in [(".env", "MARKER"), (".netrc", "MARKER"), ("node_modules/m", "MARKER"), ("plain", "seen")] {
        world.write(format!("a/{file}"), text);
    }
    define_repository(&world, "a", &format!("FROM {BUSYBOX_IMAGE}\nCOPY . /got\n"), &["--mode", "shared"]).ok();
    world.sh("a", ": >.gitignore").ok();
    world.run(&["build", "a"]).ok();
    let got = world.sh("a", "find /got -type f -exec cat {} +").ok();
    assert!(got.contains("seen") && !got.contains("MARKER"), "{got}");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_package_manager_that_the_box_may_have_replaced_gets_no_lan() {
    let world = World::new();
    let site = Site::start(&world);
    let (port, _private) = site.also_in_private(&world);
    let lan = format!("{}:{port}", peer::PRIVATE_ADDRESS);
    let manager = format!("printf '#!/bin/sh\\nwget -q -O /got http://{lan}/ || : >/got' >/bin/apk; chmod +x /bin/apk");
    define_own(&world, "a", &format!("FROM {BUSYBOX_IMAGE}\nRUN {manager}\n"), "packages: [one]");
    assert_eq!(world.sh("a", "cat /got").ok(), PAGE);
    world.host_sh("litterbox stop a; sed -i 's/one/one, two/' .config/litterbox/boxes/a.yaml").ok();
    assert_eq!(world.sh("a", "cat /got").ok(), "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn a_deleted_box_leaves_no_image_of_its_builds() {
    let world = World::new();
    let label = format!("for={}", world.home().display());
    let manager = "printf '#!/bin/sh' >/bin/apk; chmod +x /bin/apk";
    define_own(&world, "a", &format!("FROM {BUSYBOX_IMAGE}\nLABEL {label}\nRUN {manager}\n"), "packages: [one]");
    // The listing fails if another test removes an image meanwhile.
    let images = || world.host_sh(&format!("until podman images -aq --filter label={label}; do :; done")).ok();
    for _ in 0..2 {
        world.run(&["build", "a"]).ok();
        assert_eq!(images().lines().count(), 1);
    }
    world.run(&["delete", "a", "--yes"]).ok();
    assert_eq!(images(), "");
}

#[test]
#[ignore = "needs the test host: tests/run.sh"]
fn host_proxy_opens_a_proxy_on_the_lan_in_open_mode_only() {
    let mut world = World::new();
    let site = Site::start(&world);
    let (port, _private) = site.also_in_private(&world);
    let proxy = format!("http://private.example.test:{port}");
    world.set_env("https_proxy", &proxy);
    let fetch = format!("(curl -sk -x {proxy} https://only-the-proxy-knows.example.test/ || echo refused)");
    let got = |name: &str, keys: &str| {
        define_repository(&world, name, &format!("FROM {BASE_IMAGE}\nRUN {fetch} >/got\n"), &[]).ok();
        world.host_sh(&format!("printf '{keys}' >>.config/litterbox/boxes/{name}.yaml")).ok();
        world.sh(name, &format!("echo $(cat /got) $( {fetch})")).ok().replace(PAGE, "page")
    };
    assert_eq!(got("without", ""), "refused refused");
    assert_eq!(got("open", "host_proxy: true\\n"), "page page");
    assert_eq!(got("listing", "host_proxy: true\\nnetwork: {mode: allowlist}\\n"), "page refused");
}
