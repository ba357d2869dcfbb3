//! What one box's flood costs another box, beside a box that only keeps the processors busy.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use crate::measure::{Figure, command, compare, output};
use crate::signing;

const PREPARE: &str = r#"
    set -e
    litterbox keys generate flooded --no-passphrase
    for name in loud quiet; do
        litterbox define $name --image localhost/litterbox-base --network ask
        echo 'mounts: [{source: /usr, target: /host/usr}]' >>~/.config/litterbox/boxes/$name.yaml
        litterbox keys attach flooded $name
        litterbox enter $name -- sh -c 'ssh-add -L >key.pub'
    done"#;
/// Nothing of this is allowed, so no server is needed.
const GATES: [&str; 7] = ["agent", "known_hosts", "withdrawn_links", "names", "guest", "git", "signatures"];
const SPIN: &str = "for _ in $(seq $(nproc)); do yes >/dev/null & done; head -1; cat; kill 0";

/// Runs in the box `loud` until it is dropped.
struct Load(Child);

impl Load {
    fn start(arguments: &[&str]) -> Self {
        let mut enter = command("litterbox", &[&["enter", "loud", "--", "sh", "-c"], arguments].concat());
        let mut child = enter.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        child.stdin.as_mut().unwrap().write_all(b"begun\n").unwrap();
        let said = BufReader::new(child.stdout.as_mut().unwrap()).lines().next();
        assert_eq!(said.expect("the load runs").unwrap(), "begun");
        Self(child)
    }

    fn flood(mode: &str, gates: &[&str]) -> Self {
        let (python, flood) = (include_str!("../e2e/support/python.sh"), include_str!("../e2e/support/flood.py"));
        Self::start(&[&[python, "sh", "-c", flood, mode, "www.example.test"], gates].concat())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

/// Times `litterbox ARGUMENTS` under each load in turn.
fn under_loads(runs: usize, what: &str, arguments: &[&str]) -> Vec<Figure> {
    let stall = || Load::flood("stall", &["network"]);
    let loads: [(&str, &dyn Fn() -> Vec<Load>); 4] = [
        (what, &Vec::new),
        ("the same while `loud` keeps every core busy", &|| vec![Load::start(&[SPIN])]),
        // With its share of the queue taken, each further request is refused at once.
        ("the same while `loud` floods its gates", &|| vec![stall(), Load::flood("flood", &GATES)]),
        ("the same while `loud` stalls them", &|| vec![Load::flood("stall", &["network", "git", "agent", "guest"])]),
    ];
    let contenders = loads.iter().map(|(what, _)| (*what, command("litterbox", arguments))).collect();
    let (mut turns, mut running) = (loads.iter().cycle(), Vec::new());
    compare(runs, contenders, || {
        running.clear();
        ["loud", "quiet"].iter().for_each(|name| _ = output(&mut command("litterbox", &["enter", name, "--", "true"])));
        running = turns.next().unwrap().1();
        // So that the start of a load, or the end of the last, is not what is measured.
        std::thread::sleep(std::time::Duration::from_millis(300));
    })
}

pub fn beside_a_flood() -> Vec<Figure> {
    output(&mut command("sh", &["-c", PREPARE]));
    let sign = ["enter", "quiet", "--", "ssh-keygen", "-Y", "sign", "-n", "git", "-f", "key.pub"];
    signing::grant(command("litterbox", &sign));
    let enter = ["enter", "quiet", "--", "true"];
    let rows: [(usize, &str, &[&str]); 4] = [
        (20, "`enter quiet -- true`, while the box `loud` is idle", &enter),
        (20, "a signature in `quiet` under a grant, while `loud` is idle", &sign),
        (10, "`stop quiet`, while `loud` is idle", &["stop", "quiet"]),
        (10, "`stop loud`, while it is idle", &["stop", "loud"]),
    ];
    let figures = rows.into_iter().flat_map(|(runs, what, arguments)| under_loads(runs, what, arguments)).collect();
    output(&mut command("litterbox", &["keys", "delete", "flooded", "--yes"]));
    figures
}
