//! `npm install` of a real project, with and without the package gate.

use crate::measure::{Figure, command, compare, output, peak_memory};

const HOST: &str = "www.example.test";

/// Both boxes are in open mode, so the one with no quarantine reaches the registry directly.
const PREPARE: &str = r#"
    set -e
    cd
    request="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    $request -subj /CN=ca -keyout ca.key -out ca.pem
    $request -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=DNS:www.example.test -addext basicConstraints=CA:FALSE
    export SSL_CERT_FILE=~/ca.pem
    podman import --quiet $LITTERBOX_TEST_HOST/node-image.tar localhost/bench-node >/dev/null
    for box in direct:off gated:3d; do
        litterbox define ${box%:*} --image localhost/bench-node
        cat >>~/.config/litterbox/boxes/${box%:*}.yaml <<END
quarantine: ${box#*:}
stop_after: 1h
host_certificates: true
mounts: [{source: $(realpath $LITTERBOX_TEST_HOST/mirror/runtime), target: /node}, {source: $PROJECT, target: /project}]
env: {PATH: "/node/bin:/usr/bin:/bin", NPM_CONFIG_REGISTRY: "https://www.example.test", NPM_CONFIG_UPDATE_NOTIFIER: "false"}
END
        litterbox enter ${box%:*} -- true
    done
    litterbox show gated | grep -q 'npm https://www.example.test'"#;
const SERVE: &str = r#"cd; exec in-peer $LITTERBOX_TEST_HOST/mirror/runtime/bin/node \
    $LITTERBOX_TEST_HOST/checkout/tests/bench/registry.mjs serve $PROJECT 203.0.113.11 www.example.test"#;
/// With an empty cache, and a gate that knows no date yet.
const RESET: &str = r#"for box in direct gated; do
    litterbox stop $box; SSL_CERT_FILE=~/ca.pem litterbox enter $box -- sh -c 'rm -rf ~/.npm ~/p; mkdir ~/p; cp /project/package.json ~/p'
    done"#;

fn shell(script: &str) -> std::process::Command {
    let mut shell = command("sh", &["-c", script]);
    shell.env("PROJECT", "/var/cache/litterbox-test/peers/project");
    shell
}

pub fn npm_project() -> Vec<Figure> {
    output(&mut shell(PREPARE));
    let mut server = shell(SERVE).spawn().unwrap();
    while std::net::TcpStream::connect((HOST, 443)).is_err() {
        assert!(server.try_wait().unwrap().is_none(), "the server ended");
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    let in_box = |name, script: &str| {
        shell(&format!("SSL_CERT_FILE=~/ca.pem litterbox enter {name} -- sh -ec 'cd ~/p; {script}'"))
    };
    let race = |what: &str, script: &str| {
        let contenders =
            vec![(what, in_box("direct", script)), ("the same through the package gate", in_box("gated", script))];
        compare(7, contenders, || drop(output(&mut shell(RESET))))
    };
    let mut figures = race("`npm install` with no lockfile", "npm install --no-audit; cp package-lock.json ~");
    figures.extend(race("`npm ci`", "cp ~/package-lock.json .; npm ci --no-audit"));
    let count = output(&mut shell("litterbox log gated | grep -c ' fetched '"));
    figures.iter_mut().for_each(|figure| figure.note += &format!("; {count} packages"));
    figures.push(peak_memory(
        "the supervisor after that",
        &output(&mut shell("litterbox show gated --json | jq .supervisor_pid")),
    ));
    server.kill().and_then(|()| server.wait()).unwrap();
    output(&mut shell("for box in direct gated; do litterbox delete $box --home --yes; done"));
    figures
}
