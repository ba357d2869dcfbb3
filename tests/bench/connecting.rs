//! Downloads and new connections through the network gate, against pasta alone.

use std::io::Read;
use std::process::Stdio;

use crate::measure::{Figure, command, compare, output, resident_memory};

const HOST: &str = "www.example.test";
const ADDRESS: &str = "203.0.113.11";
const SCRIPT: &str = include_str!("connecting.py");

const PREPARE: &str = r#"
    set -e
    litterbox define net --image localhost/litterbox-base --network allowlist
    echo 'mounts: [{source: /usr, target: /host/usr}]' >>~/.config/litterbox/boxes/net.yaml
    litterbox net net allow www.example.test
    litterbox enter net -- true
    litterbox show net --json | jq .supervisor_pid"#;
const PYTHON: &str = r#"lib=$(echo /host/usr/lib/*-linux-gnu); exec $lib/ld-linux-*.so.? --library-path $lib /host/usr/bin/python3 "$@""#;

pub fn through_the_gate() -> Vec<Figure> {
    let supervisor = output(&mut command("sh", &["-c", PREPARE]));
    let mut server = command("in-peer", &["python3", "-c", SCRIPT, "serve", ADDRESS]).spawn().unwrap();
    while std::net::TcpStream::connect((HOST, 80)).is_err() {
        assert!(server.try_wait().unwrap().is_none(), "the server ended");
    }
    // Both times include starting the command, which takes some milliseconds on either side.
    let race = |what: &str, curl: &str| {
        let script = format!("curl -fsS {curl} >/dev/null");
        let pasta = command(
            "pasta",
            &["--config-net", "--no-map-gw", "--quiet", "-t", "none", "-T", "none", "--", "sh", "-c", &script],
        );
        let gate = command("litterbox", &["enter", "net", "--", "sh", "-c", &script]);
        compare(5, vec![(&format!("{what} through pasta"), pasta), ("the same through the network gate", gate)], || ())
    };
    let mut figures = race("1 GB download", &format!("{HOST}/1000"));
    figures.extend(race("1,000 new connections", &format!("'{HOST}/0?[1-1000]'")));

    let mut holder =
        command("litterbox", &["enter", "net", "--", "sh", "-c", PYTHON, "sh", "-c", SCRIPT, "hold", HOST]);
    let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    holder.stdout.as_mut().unwrap().read_exact(&mut [0]).expect("all connections open");
    figures.push(resident_memory("the supervisor with 1,000 open connections", &supervisor));
    assert!(holder.wait().unwrap().success());
    server.kill().and_then(|()| server.wait()).unwrap();
    figures
}
